"""A run folder: where each thing lies, and who may write there. See docs/runs.md."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from importlib.metadata import version
from itertools import chain, count
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import filelock
import numpy as np

from nnlm_jax import migration
from nnlm_jax.config import Rules, TextConfig
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.fit.word_lists import WordLists
from nnlm_jax.data.read.sources import Source
from nnlm_jax.data.split import Holdout
from nnlm_jax.data.split.seen import Seen
from nnlm_jax.data.vocab import Vocab, read_vocab, vocab_json
from nnlm_jax.evaluation.texts import TrainingText
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.checks import is_edited
from nnlm_jax.runs.model_classes import Kind, config_of, is_own, name_of
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.support.console import inert, log
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.outputs import replacing
from nnlm_jax.support.settings import specs
from nnlm_jax.training import hosts
from nnlm_jax.training.checkpoints import Checkpoints
from nnlm_jax.training.metrics import MetricsRecord, read_metrics, scores_in, trusted

_LIBRARIES = ("nnlm-jax", "jax", "flax", "optax", "orbax-checkpoint", "datasets", "numpy")
_DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, RecursionError)
_LOCK, _PARTIAL_CONFIG, _ARTIFACTS = ".lock", ".config.partial", "artifacts.npz"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.snapshots = Checkpoints(self.path / "snapshots")
        self.first_stage = self.path / "first-stage"
        self._seen = self.path / "seen"
        self._holdout = self.path / "held-out.npz"
        self._config = self.path / "config.json"
        self._vocab = self.path / "vocab.json"
        self._tokenizer = self.path / "tokenizer.json"
        self._lists = self.path / "word-lists.json"

    def record(self, offered: Sequence[Kind] = ()) -> dict[str, Any]:
        """config.json, which can be read without the class of a user's model."""
        if not self._config.is_file():
            if self.first_stage.is_dir():
                raise UserError(f"{self.path} has only its first stage yet: {self.first_stage}.")
            reason = "it has no config.json" if self.path.exists() else "there is no such folder"
            raise UserError(f"{self.path} is not a run: {reason}.")
        with self._reading():
            saved = json.loads(self._config.read_bytes())
            if saved["format_version"] > migration.FORMAT_VERSION:
                raise UserError(f"{self.path} was saved by a newer nnlm-jax. Upgrade to open it.")
            saved = migration.migrated_run(saved, next(map(name_of, filter(is_own, offered)), None))
            parts = {"model": str(saved["model"]), "settings": dict(saved["settings"])}
            data = {name: saved["data"][name] for name in ("source", "fingerprint")}
            data["name"] = saved["data"].get("name")
            return saved | parts | {"data": data}

    def vocab(self) -> Vocab:
        with self._reading():
            return read_vocab(self._vocab)

    def tokenizer_json(self) -> str:
        with self._reading():
            return self._tokenizer.read_text("utf-8")

    def seen(self) -> dict[str, tuple[Seen, ...]]:
        """The texts that have shaped its weights: its own, its ancestors', and borrowed ones."""
        kinds, files = self.record()["seen"], (self._seen / f"{n}.npy" for n in count())
        with self._reading():
            return {
                whose: tuple(
                    Seen(np.load(next(files), "r").view(np.uint64), kind) if kind else Seen()
                    for kind in kinds[whose]
                )
                for whose in ("own", "ancestors", "borrowed")
            }

    def steps(self) -> list[int]:
        """All those whose weights can be read."""
        return sorted({*self.checkpoints.steps(), *self.snapshots.steps()})

    def lines(self, until: float = math.inf) -> list[MetricsRecord]:
        """The metrics up to a step, with any that the file has lost and a checkpoint has kept."""
        steps, lines = self.checkpoints.steps(), read_metrics(self.metrics)
        if lost := sorted(set(steps) - {line["step"] for line in lines}):
            kept = [line for line in map(self.checkpoints.line, lost) if line]
            log.warning(
                f"{self.metrics} is cut short, and lacks step {lost[0]:,}. "
                + (
                    "Each checkpoint's own line is used."
                    if kept
                    else "The best may be passed over."
                )
            )
            lines = sorted(lines + kept, key=lambda line: line["step"])
        return trusted([x for x in migration.migrated_metrics(lines) if x["step"] <= until])

    def kind(self, offered: Sequence[Kind] = ()) -> Kind | None:
        """The run's config class. A user's class must be `offered`: nothing is ever imported."""
        saved = self.record(offered)
        if "own_model" in saved:
            return next((kind for kind in offered if kind.__name__ == saved["model"]), None)
        return MODELS.get(saved["model"])

    def read(self, offered: Sequence[Kind] = ()) -> RunSpec:
        saved, kind = self.record(offered), self.kind(offered)
        if kind is None:
            name = inert(saved["model"][:60])
            instead = f", not of {offered[0].__name__}" if offered else ""
            raise UserError(
                f"{self.path} is a run of your own model {name}{instead}. Give its class, as in "
                f"load(..., model={name}), or --model FILE.py:{name}."
            )
        with self._reading():
            try:
                config = config_of(kind, saved["settings"])
            except UserError as error:
                raise UserError(
                    f"{self.path}'s settings don't suit {kind.__name__}: {error}"
                ) from error
            text, artifacts = self._text(saved, config), {}
            if saved["artifacts"]:
                with np.load(self.path / Path(saved["artifacts"]).name, allow_pickle=False) as file:
                    artifacts = dict(file)
            vocab = text.preparation.reader.vocab
            return RunSpec(
                *(saved["model"], config, text),
                artifacts=migration.migrated_artifacts(artifacts, config.as_saved(), vocab),
                retired=saved.get("retired", {}),
                code_fingerprint=saved.get("own_model"),
                loop_settings=saved.get("loop_settings", {}),
                own_loop=saved.get("own_loop", False),
                extended=tuple((step, budget) for step, budget in saved.get("extended", ())),
            )

    def _text(self, saved: dict[str, Any], config: Any) -> TrainingText:
        lists, recipe = WordLists(), None
        if config.user_dict or config.stopwords:
            lists = WordLists(*map(tuple, json.loads(self._lists.read_bytes())))
        if config.tokenizer.startswith(("hf:", "bpe")) or self._tokenizer.exists():
            recipe = self.tokenizer_json()
        tokenizer = Tokenizer.of(config, recipe, lists, Rules(**saved["rules"]))
        holdout = Holdout.load(self._holdout) if saved["division"] == Preparation.division else None
        (own,), ancestors, borrowed = self.seen().values()
        how = Preparation(config, tokenizer, self.vocab(), None, holdout, ancestors)
        text = TrainingText(how, **saved["data"], own=own, borrowed=borrowed)
        return migration.migrated_text(
            text, saved["division"], lambda: folder_of(config.init_from).read([type(config)]).text
        )

    def saved_run(self, kind: Kind) -> RunSpec | None:
        """The run that has a checkpoint here, if any. A run of another model is refused."""
        if not self.checkpoints.steps():
            return None
        if self.kind([kind]) is not kind:
            name, was = name_of(kind), self.record()["model"]
            raise self._another([f"the model is {name}, was {inert(was[:60])}"], "")
        return self.read([kind])

    def check_usable(self) -> None:
        """Refuses a folder that holds what a new run would destroy, before any long work."""
        if self._config.exists():
            self.record()
            if self.checkpoints.are_missing() and (
                self.snapshots.steps()
                or any("train_loss" in x or scores_in(x) for x in read_metrics(self.metrics))
            ):
                raise UserError(
                    f"{self.path} holds a run whose checkpoints are gone. It can't be resumed, and "
                    "a new run would delete its metrics and snapshots. Choose another --out."
                )
            return
        held = {path.name for path in self.path.glob("*") if not path.name.startswith(".secret")}
        held -= {_LOCK, self.first_stage.name}
        if self.path.is_file() or (held and _PARTIAL_CONFIG not in held):
            raise UserError(f"{self.path} exists and is not a run. Choose another --out.")

    def check_outside(self, source: Source) -> None:
        if source.address and self.path.resolve().is_relative_to(Path(source.address).resolve()):
            raise UserError(f"--out {self.path} lies inside the data. Choose a folder outside it.")

    @contextmanager
    def training(self, run: RunSpec) -> Iterator[None]:
        """Locks the folder for `run`, which must be new here, or the run that the folder holds."""
        hosts.check_alike(
            {"--out": str(self.path), "the data": run.text.fingerprint} | run.identity
        )
        with self._claimed(run) if hosts.leads() else nullcontext():
            hosts.gather()
            if not self._config.exists():
                raise UserError(f"{self.path} must be on a disk that all the processes share.")
            yield
            hosts.gather()

    @contextmanager
    def _claimed(self, run: RunSpec) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(f"Another command is training into {self.path}.") from error
        with held:
            # Without a checkpoint there is nothing to lose, as when the first steps diverged.
            if saved := self.saved_run(type(run.config)):
                self.check_same(saved, run)
                self._write_config(run, self.record()["artifacts"])
            else:
                self._write_all(run)
            yield

    def check_same(self, saved: RunSpec, run: RunSpec) -> None:
        now, is_extension = run.identity, run.extended != saved.extended
        budget = flag(saved.config.budget[0]) if isinstance(saved.config, TrainConfig) else None
        differences = [
            f"{name} is {now.get(name)}, was {value}"
            for name, value in saved.identity.items()
            if now.get(name) != value and not (name == budget and is_extension)
        ]
        # The fingerprint is of the ids, which other text settings would change too.
        reads_alike = all(
            flag(name) not in map(_name_in, differences) for name in specs(TextConfig)
        )
        if reads_alike and saved.text.fingerprint != run.text.fingerprint:
            differences.append(
                f"the words of --vocab {run.config.vocab} have changed"
                if run.config.vocab and set(run.vocab) != set(saved.vocab)
                else f"the data differs from that of {saved.text.source or 'the first run'}"
            )
        if saved.own_loop != run.own_loop:
            differences.append(f"it is from {'a loop of your own' if saved.own_loop else 'train'}")
        if not differences and is_edited(saved.code_fingerprint or {}, run.code_fingerprint or {}):
            differences.append(f"the code of {run.name} has changed since")
        if differences:
            can_start = isinstance(run.config, TrainConfig)
            advice = " To start from its weights, add --init-from." if can_start else ""
            if [*map(_name_in, differences)] == [budget]:
                advice = " To train it for longer, add --extend."
            raise self._another(differences, advice)

    def _another(self, differences: list[str], advice: str) -> UserError:
        listing = "; ".join(differences)
        return UserError(f"{self.path} holds another run: {listing}. Choose another --out.{advice}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except _DAMAGE as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"{self.path} is not a run, or is damaged ({cause}).") from error

    def _write_all(self, run: RunSpec) -> None:
        (self.path / _PARTIAL_CONFIG).touch()  # marks the folder as ours, should we be killed now
        self._config.unlink(missing_ok=True)
        self.checkpoints.await_first()
        self.snapshots.delete_after(-1)  # of an attempt that reached no checkpoint
        self._vocab.write_text(vocab_json(run.vocab))
        if run.artifacts:
            np.savez(self.path / _ARTIFACTS, allow_pickle=False, **run.artifacts)
        self._seen.mkdir(exist_ok=True)
        seen = (each.hashes for each in chain(*_seen_by(run.text).values()))
        for n, hashes in enumerate(each for each in seen if each is not None):
            with replacing(self._seen / f"{n}.npy") as file:  # the old one may be mapped
                np.save(file, hashes)
        self._holdout.unlink(missing_ok=True)
        if holdout := run.text.preparation.holdout:
            holdout.save(self._holdout)
        self._tokenizer.unlink(missing_ok=True)
        if run.tokenizer.saved is not None:
            self._tokenizer.write_text(run.tokenizer.saved, "utf-8")
        if any(run.tokenizer.lists):
            self._lists.write_text(json.dumps(run.tokenizer.lists))
        self._write_config(run, _ARTIFACTS if run.artifacts else None)

    def _write_config(self, run: RunSpec, artifacts: str | None) -> None:
        saved: dict[str, Any] = {
            "format_version": migration.FORMAT_VERSION,
            "model": run.name,
            "settings": run.config.as_saved(),
            "data": {"source": run.text.source, "fingerprint": run.text.fingerprint}
            | ({"name": run.text.name} if run.text.name else {}),
            "rules": asdict(run.tokenizer.rules),
            "division": run.text.preparation.division,
            "seen": {
                whose: [None if each.hashes is None else each.kind for each in texts]
                for whose, texts in _seen_by(run.text).items()
            },
            "artifacts": artifacts,
            "versions": {name: version(name) for name in _LIBRARIES},
        }
        if is_own(type(run.config)):
            saved["own_model"] = run.code_fingerprint or {}
        history = {
            name: getattr(run, name)
            for name in ("updater", "own_loop", "loop_settings", "extended", "retired")
        }
        saved |= {name: value for name, value in history.items() if value}
        (self.path / _PARTIAL_CONFIG).write_text(json.dumps(saved, indent=2) + "\n")
        (self.path / _PARTIAL_CONFIG).replace(self._config)


def folder_of(path: str | os.PathLike[str]) -> RunFolder:
    """A sweep's folder stands for its best run."""
    sweep = SweepFolder(path)
    return RunFolder(sweep.best() if sweep.exists() else path)


def _seen_by(text: TrainingText) -> dict[str, tuple[Seen, ...]]:
    return {"own": (text.own,), "ancestors": text.preparation.ancestors, "borrowed": text.borrowed}


def _name_in(difference: str) -> str:
    return difference.split()[0]
