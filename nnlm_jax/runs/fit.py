"""`train` resolves its settings, and `fit` trains the `Setup` in a run's folder or resumes it."""

import math
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnlm_jax.config import PLACEMENT
from nnlm_jax.data.corpus import COPIES
from nnlm_jax.data.encode import Split
from nnlm_jax.data.read.sources import BUILTIN, Data, address_of
from nnlm_jax.data.split.seen import OWN_SPLITS, overlap
from nnlm_jax.data.vocab import EOS_ID, UNK_ID, Vocab
from nnlm_jax.models.base import GivesVectors
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.folder import RunFolder, folder_of
from nnlm_jax.runs.model_classes import ModelLike, blame, imported, is_own, name_of
from nnlm_jax.runs.resolve import given_settings, resolve
from nnlm_jax.runs.run import Folder, Run, load
from nnlm_jax.runs.setup import Setup
from nnlm_jax.runs.shortcut import write_shortcut
from nnlm_jax.runs.validation import held_out_fit, validation
from nnlm_jax.support.compilation import caching_programs
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import in_the_background, release_memory
from nnlm_jax.support.settings import hashable
from nnlm_jax.training import hosts
from nnlm_jax.training.devices import within_memory
from nnlm_jax.training.loop import Callbacks, Loop
from nnlm_jax.training.metrics import (
    COVERAGES,
    METRICS,
    PENDING,
    PROGRESS,
    MetricsRecord,
    described,
    metrics_log,
)
from nnlm_jax.training.step import State

OnEpoch = Callable[[Run], Mapping[str, Any] | None]

_TOKENS_SHOWN = 12


def train(
    model: ModelLike = "nnlm",
    data: Data = None,
    out: Folder | None = None,
    *,
    on_epoch: OnEpoch | str | None = None,
    extend: bool = False,
    **settings: Any,
) -> Run:
    """Trains a model, or resumes the same run in `out`, and returns its best checkpoint.

    Args:
        model: A model's name, a config class, an instance of one, or "FILE.py:CLASS".
        data: A file, a folder, an archive, "hf:OWNER/NAME[:CONFIG]", a `Dataset` or `DatasetDict`,
            or an iterable of lines or of token lists. By default, the built-in text, or under
            `init_from` that run's.
        out: The run's folder. By default, runs/MODEL-DATA.
        on_epoch: A function, or "FILE.py:FUNCTION", that is given the `Run` of each epoch's
            checkpoint. A dict of numbers that it returns is logged with the epoch.
        extend: Train the run in `out` on to more `epochs` or `max_tokens`. Its other settings and
            its data needn't be given again.
        **settings: The model's settings, as in `batch_size=512`. They win over an instance's.
    """
    (kind, given), on_epoch = given_settings(model, settings), as_callback(on_epoch)
    folder = RunFolder(default_out(name_of(kind), data, given) if out is None else out)
    if issubclass(kind, TrainConfig):
        placement = TrainConfig.of({name: given[name] for name in PLACEMENT if name in given})
        hosts.join(placement, os.path.abspath(folder.path))
    with hosts.together():
        run = fit(resolve(kind, given, data, folder, extend), folder, on_epoch)
        if hosts.leads() and isinstance(run.model, GivesVectors) and not is_own(kind):
            write_shortcut(run.path, run.wv)
        return run


def default_out(model: str, data: Data, given: dict[str, Any]) -> Path:
    if data is None and given.get("init_from"):
        data = folder_of(given["init_from"]).record()["data"]["source"]
    if (address := address_of(data)) == BUILTIN:
        return Path("runs", model)
    stem = Path(address or "data").name.partition(".")[0]
    return Path("runs", re.sub(r"\W+", "-", f"{model}-{stem}"))


@within_memory()
@caching_programs()
def fit(
    setup: Setup,
    folder: RunFolder,
    on_epoch: OnEpoch | None = None,
    prune: Callable[[MetricsRecord], None] = lambda line: None,
) -> Run:
    """Gives the best checkpoint. `prune` sees each epoch's metrics, and raises to end the run."""
    config, saves = (setup := ready(setup, folder)).spec.config, folder.checkpoints
    measure = partial(_own_metrics, on_epoch, folder, type(config)) if on_epoch else None
    if not isinstance(config, TrainConfig):
        _count(setup, folder, measure)
        return load(folder.path, model=type(config))

    if setup.resumes:
        _check_snapshots(setup, folder)
    if isinstance(config.snapshots, tuple) and (
        late := sorted(config.snapshots)[len(setup.schedule.snapshots) :]
    ):
        log.warning(f"the run ends before {late[0]:,} tokens, so it has no snapshot from there on")
    callbacks = Callbacks(held_out_fit(setup), validation(setup), setup.fault, measure, prune)
    release_memory()
    coming = None if setup.resumes else in_the_background(setup.initial_state)
    updater, parent = setup.updater(), setup.warm_start.parent
    with folder.training(replace(setup.spec, updater=updater.name)):
        if setup.spec.artifacts and not hosts.leads():  # its own may have been rounded otherwise
            setup = replace(setup, spec=folder.read([type(config)]))
            updater, coming = setup.updater(), None
        steps, extended_at = saves.steps(), setup.spec.extended_at
        if extended_at and steps[-1] > setup.steps:
            log.info(
                f"the extension is past that epoch, so it starts again at step {extended_at:,}"
            )
            steps = [extended_at]
        size = sum(leaf.size for leaf in jax.tree.leaves(setup.shapes.params))
        model = f"{setup.spec.name}, {size:,} parameters"
        log.info(_summary(setup, model=model, devices=updater, run=folder.path))
        if steps:
            state = saves.resume(setup.shapes, steps)
        else:
            updater.compile(setup.shapes)
            state = coming.result() if coming else setup.initial_state()
        step, coming = int(state.step), None

        lines = folder.lines(step) if steps else []
        with metrics_log(folder.metrics, lines, config.tensorboard) as metrics:
            folder.snapshots.delete_after(step)  # they are trained again
            parts = updater, setup.examples, callbacks, saves, folder.snapshots, setup.schedule
            loop = Loop(*parts, metrics, config, setup.started, extended_at)
            same_text = parent and parent.text.fingerprint == setup.spec.text.fingerprint
            if not steps and 0 in setup.schedule.snapshots:
                folder.snapshots.save_weights(loop.fitted(state))
            if not step and (same_text or lines):
                loop.validate_start(state)
            if loop.start(state):
                del state  # the updater has its own copy
                loop.run(step)
            loop.check_outcome()
    del loop, updater  # and their weights, before the best are loaded
    release_memory()
    return load(folder.path, model=type(config))


@within_memory()
@caching_programs()
def ready(setup: Setup, folder: RunFolder) -> Setup:
    """With a new run's artifacts, for which a first stage may have to be trained; and checked."""
    spec, splits = setup.spec, setup.corpus.splits
    if isinstance(spec.config, TrainConfig) and not setup.resumes:
        spec = replace(spec, artifacts=setup.warm_start.artifacts(spec))
        if not setup.warm_start.parent:
            first_stage = _first_stage(setup, RunFolder(folder.first_stage))
            with blame(type(spec.config)):
                made = spec.factory.make_artifacts(splits["train"], spec.vocab, first_stage)
            spec = replace(spec, artifacts={**spec.artifacts, **made})
    if spec.text.borrowed and spec.config.valid_metrics and "valid" in splits:
        found = overlap(spec.text.borrowed, splits["valid"].text, OWN_SPLITS)
        if found.is_leak:
            log.warning(
                f"the starting vectors were trained on {found.share:.0%} of the validation text, "
                f"which flatters it. Train them with --valid-share {spec.config.valid_share:g} too."
            )
    (setup := replace(setup, spec=spec)).check()
    return setup


def _check_snapshots(setup: Setup, folder: RunFolder) -> None:
    """A change of --snapshots can apply only to the steps that are yet to be taken."""
    was = hashable(folder.record()["settings"].get("snapshots")) or 0
    now = setup.spec.config.snapshots or 0
    step = folder.checkpoints.steps()[-1]
    missed = {n for n in setup.schedule.snapshots if n <= step} - {*folder.snapshots.steps()}
    if now != was and (missed or setup.spec.has_finished(folder.lines(step))):
        raise UserError(
            f"{folder.path} has trained to step {step:,} under --snapshots {was}, so it is too "
            f"late for --snapshots {now}. Leave the flag out, or choose another --out."
        )


def _first_stage(setup: Setup, folder: RunFolder) -> Run | None:
    if not (config := setup.spec.config.first_stage()):
        return None
    log.info("stage 1 of 2")
    kind, given = given_settings(config, {})
    spec, name = setup.spec, setup.spec.text.name
    words: dict[str, Any] = {"name": name, "first": spec} if name else {}
    run = fit(
        resolve(kind, given, setup.source, folder, like=spec.text.preparation, **words), folder
    )
    log.info("\nstage 2 of 2")
    return run


def as_callback(on_epoch: OnEpoch | str | None) -> OnEpoch | None:
    found = imported(on_epoch) if isinstance(on_epoch, str) else on_epoch
    if found is not None and not callable(found):
        raise UserError(f"on_epoch must be a function of a run, not {found!r:.60}.")
    return found


def _count(setup: Setup, folder: RunFolder, measure: Callable[[int], MetricsRecord] | None) -> None:
    """A counted model's training is one step of one epoch."""
    validate, train = validation(setup), setup.corpus.splits["train"]
    with folder.training(setup.spec):
        log.info(_summary(setup, model=setup.spec.name, run=folder.path))
        counted = len(folder.checkpoints.steps())
        with metrics_log(folder.metrics, folder.lines(counted), tensorboard=False) as metrics:
            if counted:
                log.info("This run has finished already.")
            else:
                params = setup.model.estimate(train)
                line = {"step": 1, "epoch": 1, "tokens": len(train.ids)} | validate(params)
                line["seconds"] = round(time.monotonic() - setup.started, 3)
                metrics.append(line | ({PENDING: True} if measure else {}))
                folder.checkpoints.save(State(jnp.int32(1), params, ()), 1, (), line)
                del params  # before `measure` loads them
            if any(PENDING in line for line in metrics.lines):
                metrics.amend(measure(1) if measure else {})


def _own_metrics(on_epoch: OnEpoch, folder: RunFolder, kind: type, step: int) -> MetricsRecord:
    """A value that isn't finite becomes None, as JSON has no other word for it."""
    found = on_epoch(load(folder.path, step, model=kind))
    if found is None:
        return {}
    if not isinstance(found, Mapping):
        raise UserError(f"on_epoch must return a dict of numbers, or None, not {found!r:.60}.")
    for name, value in found.items():
        if not isinstance(name, str) or name in {*PROGRESS, *METRICS, *COVERAGES}:
            raise UserError(f"on_epoch can't log under the name {name!r}. Choose another.")
        if np.ndim(value) or np.asarray(value).dtype.kind in "OSUc":
            raise UserError(f"on_epoch must give one number for {name!r}, not {value!r:.60}.")
    scores = {name: float(x) if math.isfinite(x) else None for name, x in found.items()}
    if scores:
        log.info(f"  {described(scores)}")
    return scores


def _summary(setup: Setup, **facts: object) -> str:
    splits, copies = setup.corpus.splits, setup.corpus.aside.get(COPIES)
    counted = [*splits.values(), *filter(None, [copies])]
    lines, tokens = (sum(getattr(s, n) for s in counted) for n in ("lines", "tokens"))
    rows = {"data": f"{setup.source.name}: {lines:,} lines, {tokens:,} tokens"}
    for name in ("train", "valid", "test"):
        if split := splits.get(name):
            unknown = split.unknown / max(split.tokens, 1)
            rows[f"  {name}"] = (
                f"{split.lines:,} lines, {split.tokens:,} tokens, {unknown:.1%} unknown"
                + (", held out" if name == "valid" and setup.corpus.held_out else "")
            )
    rows.setdefault("  valid", "none, so the last checkpoint counts as the best")
    if copies:
        rows["  copies"] = f"{copies.lines:,} lines repeat held-out text, and are left out"
    rows["first line"] = _first_line(splits["train"], setup.corpus.vocab)
    rows["vocabulary"] = f"{len(setup.corpus.vocab):,}"
    return "\n".join(f"{label:<12}{text}" for label, text in (rows | facts).items())


def _first_line(text: Split, vocab: Vocab) -> str:
    """As tokens, so that a misread file is seen at once."""
    ids = list(takewhile(lambda i: i != EOS_ID, text.ids[: _TOKENS_SHOWN + 1].tolist()))
    unknown = iter(text.unknown_words if UNK_ID in ids else ())
    tokens = [next(unknown) if i == UNK_ID else vocab.tokens[i] for i in ids]
    return " | ".join(token[:30] for token in tokens[:_TOKENS_SHOWN]) + " | ..." * (
        len(ids) > _TOKENS_SHOWN
    )
