"""`train`: takes a request through the stages of its job, and runs the loop in its folder."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from nnlm_jax.data.sources import Data, open_source
from nnlm_jax.inference.abilities import Abilities
from nnlm_jax.inference.validation import validation
from nnlm_jax.models.base import GivesVectors
from nnlm_jax.models.configs import PLACE, TrainConfig
from nnlm_jax.runs.description import Description
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.job import Job
from nnlm_jax.runs.origin import with_parents_text
from nnlm_jax.runs.own_metrics import OnEpoch, callback, measured
from nnlm_jax.runs.request import ModelLike, Request, is_own
from nnlm_jax.runs.run import Run, load, snapshot_of
from nnlm_jax.runs.shortcut import write_shortcut
from nnlm_jax.runs.snapshot import Folder, restore
from nnlm_jax.runs.text import TrainingText, default_out
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training import hosts, programs
from nnlm_jax.training.capacity import check_weights_fit, within_memory
from nnlm_jax.training.devices import find_devices
from nnlm_jax.training.logbook import metrics_log, tensorboard_writer
from nnlm_jax.training.loop import Loop, Watchers
from nnlm_jax.training.metrics import PENDING, Line
from nnlm_jax.training.step import State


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
        extend: Train the run in `out` on to more `epochs`. Its other settings and its data needn't
            be given again.
        **settings: The model's settings, as in `batch_size=512`. They win over an instance's.
    """
    request = Request.of(model, settings)
    return train_as(request, data, out, callback(on_epoch), extend, time.monotonic())


def train_as(
    request: Request,
    data: Data,
    out: Folder | None,
    on_epoch: OnEpoch | None,
    extend: bool,
    began: float,
) -> Run:
    """In step with any other hosts."""
    if extend:
        request, data = _as_begun(request, data, RunFolder(out or default_out(request.name, data)))
    request, data = with_parents_text(request, data, None if out is None else RunFolder(out))
    out = default_out(request.name, data) if out is None else out
    if (folder := RunFolder(out)).checkpoints.steps():
        request = request.going_on(folder.record()["settings"])
    config = request.config
    text = TrainingText(open_source(data, config))
    if isinstance(config, TrainConfig):
        hosts.join(config, os.path.abspath(out))
    with hosts.together():
        Training(request, text, folder, on_epoch, began=began, extend=extend).run()
        run = load(out, model=request.kind)
        can = snapshot_of(run).abilities
        if hosts.leads() and can.has(GivesVectors) and not is_own(request.kind):
            write_shortcut(run.path, can.vectors)
        return run


def _as_begun(request: Request, data: Data, folder: RunFolder) -> tuple[Request, Data]:
    """With the run's own settings and text, where none are given."""
    if (begun := folder.begun(request.name, request.kind)) is None:
        raise UserError(f"{folder.path} holds no run to --extend. Name one with --out.")
    if not isinstance(begun.config, TrainConfig):
        raise UserError(f"{request.name} is counted, so it has no epochs to --extend.")
    if data is None and begun.source is None:
        raise UserError(f"{folder.path} was trained on data from Python. Give that again.")
    was = {name: value for name, value in begun.config.as_saved().items() if name not in PLACE}
    return request.giving(was | dict(request.given)), begun.source if data is None else data


@dataclass(frozen=True)
class Training:
    request: Request
    text: TrainingText
    folder: RunFolder
    on_epoch: OnEpoch | None = None
    judge: Callable[[Line], None] = lambda line: None  # as `Watchers` has it
    began: float = field(default_factory=time.monotonic)
    extend: bool = False

    @within_memory()
    def run(self) -> None:
        programs.forget_if_many()
        self.folder.check_usable()
        self.text.check_outside(self.folder.path)
        if isinstance(config := self.request.config, TrainConfig):
            self._descend(self._job(config))
        else:
            self._count()

    def _job(self, config: TrainConfig) -> Job:
        local = find_devices(config.devices)
        hosts.check_alike({"their devices": str(local)})
        if config.tensorboard:
            tensorboard_writer()
        begun = self.folder.begun(self.request.name, self.request.kind)
        if begun and self.extend:
            begun = begun.extended_to(config.epochs, self.folder.checkpoints.steps()[-1])
        job = Job.settled(self.request, self.text, local.with_other_hosts(), begun)
        if begun:
            self.folder.check_same(begun, job.run)
        return (job.of(begun) if begun else job.noted(self._first_stage)).checked()

    def _first_stage(self, request: Request) -> Abilities:
        log.info("stage 1 of 2")
        Training(request, self.text, RunFolder(self.folder.first_stage), began=self.began).run()
        log.info("\nstage 2 of 2")
        return restore(self.folder.first_stage, kinds=[request.kind]).abilities

    def _descend(self, job: Job) -> None:
        folder, saves = self.folder, self.folder.checkpoints
        watchers = Watchers(job.held_out_fit(), job.validation(), self._measure, self.judge)
        updater = job.updater()
        with folder.training(replace(job.run, updater=updater.name)):
            if job.run.notes and not hosts.leads():  # its own may have been rounded otherwise
                job = job.of(folder.read([self.request.kind]))
                updater = job.updater()
            state = saves.resume(job.shapes) if saves.steps() else job.first_state()
            size = sum(leaf.size for leaf in jax.tree.leaves(state.params))
            facts = {"model": f"{job.run.model}, {size:,} parameters", "devices": updater}
            log.info(self.text.summary(job.corpus, facts | {"run": folder.path}))

            config, step = job.config, int(state.step)
            lines = folder.lines(step) if saves.steps() else []
            since = max((step for step, _ in job.run.extended), default=0)
            with metrics_log(folder.metrics, lines, config.tensorboard) as metrics:
                loop = Loop(
                    updater, job.examples, watchers, saves, metrics, config, self.began, since
                )
                if job.is_sequel and not step:
                    loop.enter_start(state)
                if loop.begins(state):
                    del state  # the updater has its own copy
                    loop.run(step)
                loop.check_outcome()

    def _count(self) -> None:
        """A counted model is one step of one epoch."""
        name, config, folder = self.request.name, self.request.config, self.folder
        if hosts.processes() > 1:
            raise UserError(f"{name} is counted by one process, but this is one of several.")
        tokenizer, corpus = self.text.corpus(config, None)
        address, train = self.text.source.address, corpus.splits["train"]
        run = Description(name, config, corpus.vocab, tokenizer, address, corpus.fingerprint)
        model = run.blueprint.model()
        check_weights_fit(model.shapes(), 0, find_devices(None))
        validate = validation(
            config, run.abilities(model, None, "This"), corpus.splits.get("valid")
        )

        with folder.training(run):
            log.info(self.text.summary(corpus, {"model": name, "run": folder.path}))
            counted = len(folder.checkpoints.steps())
            with metrics_log(folder.metrics, folder.lines(counted), tensorboard=False) as metrics:
                if counted:
                    log.info("This run has finished already.")
                else:
                    params = model.estimate(train)
                    line = {"step": 1, "epoch": 1, "tokens": len(train.ids)} | validate(params)
                    line["seconds"] = round(time.monotonic() - self.began, 3)
                    metrics.append(line | ({PENDING: True} if self.on_epoch else {}))
                    folder.checkpoints.save(State(jnp.int32(1), params, ()), 1, None, line)
                if any(PENDING in line for line in metrics.lines):
                    metrics.amend(self._measure(1) if self._measure else {})

    @property
    def _measure(self) -> Callable[[int], Line] | None:
        if self.on_epoch is None:
            return None
        return partial(measured, self.on_epoch, self.folder.path, self.request.kind)
