"""`fit`: trains a `Setup` in a run's folder, or resumes it there."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import imported
from nnlm_jax.runs.run import Run, load
from nnlm_jax.runs.setup import Setup
from nnlm_jax.support.compilation import caching_programs
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import release_memory
from nnlm_jax.training import hosts
from nnlm_jax.training.devices import within_memory
from nnlm_jax.training.loop import Callbacks, Loop
from nnlm_jax.training.metrics import (
    COVERAGES,
    METRICS,
    PENDING,
    PROGRESS,
    Line,
    described,
    metrics_log,
)
from nnlm_jax.training.snapshots import Snapshots
from nnlm_jax.training.step import State

OnEpoch = Callable[[Run], Mapping[str, Any] | None]


@within_memory()
@caching_programs()
def fit(
    setup: Setup,
    folder: RunFolder,
    on_epoch: OnEpoch | None = None,
    prune: Callable[[Line], None] = lambda line: None,
) -> Run:
    """Gives the best checkpoint. `prune` sees each epoch's metrics, and raises to end the run."""
    config, saves = setup.spec.config, folder.checkpoints
    measure = partial(_own_metrics, on_epoch, folder, type(config)) if on_epoch else None
    if not isinstance(config, TrainConfig):
        _count(setup, folder, measure)
        return load(folder.path, model=type(config))

    callbacks = Callbacks(setup.held_out_fit(), setup.validation(), measure, prune)
    release_memory()
    updater, parent = setup.updater(), setup.warm_start.parent
    with folder.training(replace(setup.spec, updater=updater.name)):
        if setup.spec.artifacts and not hosts.leads():  # its own may have been rounded otherwise
            setup = replace(setup, spec=folder.read([type(config)]))
            updater = setup.updater()
        steps, extended_at = saves.steps(), setup.spec.extended_at
        if extended_at and steps[-1] > setup.steps:
            log.info(
                f"the extension is past that epoch, so it starts again at step {extended_at:,}"
            )
            steps = [extended_at]
        state = saves.resume(setup.shapes, steps) if steps else setup.initial_state()
        step, size = int(state.step), sum(leaf.size for leaf in jax.tree.leaves(state.params))
        model = f"{setup.spec.name}, {size:,} parameters"
        log.info(setup.summary(model=model, devices=updater, run=folder.path))

        lines = folder.lines(step) if steps else []
        with metrics_log(folder.metrics, lines, config.tensorboard) as metrics:
            folder.snapshots.delete_after(step)  # they are trained again
            snapshots = Snapshots(folder.snapshots, setup.snapshot_steps)
            parts = updater, setup.examples, callbacks, saves, snapshots, metrics
            loop = Loop(*parts, config, setup.started, extended_at)
            same_text = parent and parent.spec.fingerprint == setup.spec.fingerprint
            if not steps and snapshots.planned:
                snapshots.save(loop.fitted(state))
            if not step and (same_text or lines):
                loop.validate_start(state)
            if loop.start(state):
                del state  # the updater has its own copy
                loop.run(step)
            loop.check_outcome()
    del loop, updater  # and their weights, before the best are loaded
    release_memory()
    return load(folder.path, model=type(config))


def as_callback(on_epoch: OnEpoch | str | None) -> OnEpoch | None:
    found = imported(on_epoch) if isinstance(on_epoch, str) else on_epoch
    if found is not None and not callable(found):
        raise UserError(f"on_epoch must be a function of a run, not {found!r:.60}.")
    return found


def _count(setup: Setup, folder: RunFolder, measure: Callable[[int], Line] | None) -> None:
    """A counted model's training is one step of one epoch."""
    validate, train = setup.validation(), setup.corpus.splits["train"]
    with folder.training(setup.spec):
        log.info(setup.summary(model=setup.spec.name, run=folder.path))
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


def _own_metrics(on_epoch: OnEpoch, folder: RunFolder, kind: type, step: int) -> Line:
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
