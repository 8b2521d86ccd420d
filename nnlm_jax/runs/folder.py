"""A run folder: where each thing lies, and who may write there. See docs/runs.md."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import filelock
import numpy as np

from nnlm_jax.config import RunConfig
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import Vocab, read_vocab, vocab_json
from nnlm_jax.models import config_class
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.training import hosts
from nnlm_jax.training.checkpoints import Checkpoints

FORMAT_VERSION = 1

_LIBRARIES = ("nnlm-jax", "jax", "flax", "optax", "orbax-checkpoint", "datasets", "numpy")
_DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, RecursionError)
_LOCK, _PARTIAL_CONFIG = ".lock", ".config.partial"


@dataclass(frozen=True)
class Description:
    """All that defines a run, but for its weights."""

    model: str
    config: RunConfig
    vocab: Vocab
    tokenizer: Tokenizer
    source: str | None
    fingerprint: str


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.first_stage = self.path / "first-stage"
        self._notes = self.path / "notes.npz"
        self._config = self.path / "config.json"
        self._vocab = self.path / "vocab.json"
        self._tokenizer = self.path / "tokenizer.json"

    def read(self) -> Description:
        if not self._config.is_file():
            if self.first_stage.is_dir():
                raise UserError(f"{self.path} has only its first stage yet: {self.first_stage}.")
            reason = "it has no config.json" if self.path.exists() else "there is no such folder"
            raise UserError(f"{self.path} is not a run: {reason}.")
        try:
            saved = json.loads(self._config.read_bytes())
            if saved["format_version"] > FORMAT_VERSION:
                raise UserError(f"{self.path} was saved by a newer nnlm-jax. Upgrade to open it.")
            config = config_class(saved["model"]).of(saved["settings"])
            hf = self._tokenizer.read_text("utf-8") if config.tokenizer.startswith("hf:") else None
            tokenizer = Tokenizer(config.tokenizer, config.lowercase, hf)
            vocab = read_vocab(self._vocab)
            if saved.get("notes"):
                with np.load(self._notes, allow_pickle=False) as notes:
                    vocab = vocab.noted({name: notes[name] for name in saved["notes"]})
            return Description(saved["model"], config, vocab, tokenizer, **saved["data"])
        except UserError:
            raise
        except _DAMAGE as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"{self.path} is not a run, or is damaged ({cause}).") from error

    def check_usable(self) -> None:
        """Refuses a folder that holds something other than a run, before any long work."""
        if self._config.exists():
            self.read()
            return
        held = {path.name for path in self.path.glob("*")} - {_LOCK, self.first_stage.name}
        if self.path.is_file() or (held and _PARTIAL_CONFIG not in held):
            raise UserError(f"{self.path} exists and is not a run. Choose another --out.")

    @contextmanager
    def training(self, run: Description) -> Iterator[None]:
        """Holds the folder for `run` alone: a new one, or the one that it has already."""
        hosts.check_alike({"--out": str(self.path), "the data": run.fingerprint} | _identity(run))
        with self._claimed(run) if hosts.leads() else nullcontext():
            hosts.gather()
            if not self._config.exists():
                raise UserError(f"{self.path} must be on a disk that all the processes share.")
            yield
            hosts.gather()

    @contextmanager
    def _claimed(self, run: Description) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(f"Another command is training into {self.path}.") from error
        with held:
            # Without a checkpoint there is nothing to lose, as when the first steps diverged.
            if self.checkpoints.steps():
                self.check_same(run)
                self._write_config(run)
            else:
                self._write_all(run)
            yield

    def check_same(self, run: Description) -> None:
        saved = self.read()
        was, now = _identity(saved), _identity(run)
        differences = [
            f"{name} is {now.get(name)}, was {value}"
            for name, value in was.items()
            if now.get(name) != value
        ]
        if saved.fingerprint != run.fingerprint:
            differences.append(f"the data differs from that of {saved.source or 'the first run'}")
        if differences:
            raise UserError(
                f"{self.path} holds another run: {'; '.join(differences)}. Choose another --out."
                + " To start from its weights, add --init-from." * hasattr(run.config, "init_from")
            )

    def _write_all(self, run: Description) -> None:
        (self.path / _PARTIAL_CONFIG).touch()  # marks the folder as ours, should we be killed now
        self._config.unlink(missing_ok=True)
        self._vocab.write_text(vocab_json(run.vocab))
        if run.vocab.notes:
            np.savez(self._notes, allow_pickle=False, **run.vocab.notes)
        if run.tokenizer.saved is not None:
            self._tokenizer.write_text(run.tokenizer.saved, "utf-8")
        self._write_config(run)

    def _write_config(self, run: Description) -> None:
        saved = {
            "format_version": FORMAT_VERSION,
            "model": run.model,
            "settings": asdict(run.config),
            "data": {"source": run.source, "fingerprint": run.fingerprint},
            "notes": list(run.vocab.notes),
            "versions": {name: version(name) for name in _LIBRARIES},
        }
        (self.path / _PARTIAL_CONFIG).write_text(json.dumps(saved, indent=2) + "\n")
        (self.path / _PARTIAL_CONFIG).replace(self._config)


def _identity(run: Description) -> dict[str, Any]:
    free = run.config.names("free")
    settings = {flag(name): value for name, value in asdict(run.config).items() if name not in free}
    return {"the model": run.model} | settings
