"""`sweep`: trains a run for each trial, on a corpus that is prepared once."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from nnlm_jax.config import TextConfig
from nnlm_jax.data.sources import Data, open_source, readable_again
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.job import Job
from nnlm_jax.runs.origin import with_parents_text
from nnlm_jax.runs.own_metrics import OnEpoch, callback
from nnlm_jax.runs.request import ModelLike, Request, is_own
from nnlm_jax.runs.snapshot import Folder, restore
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.runs.text import TrainingText, default_out
from nnlm_jax.runs.trainer import Training
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import Unworkable, UserError, flag
from nnlm_jax.support.settings import Spec, specs
from nnlm_jax.sweeps.goal import Goal
from nnlm_jax.sweeps.space import MAX_GRID, Space
from nnlm_jax.sweeps.study import Study, Trial
from nnlm_jax.training import hosts
from nnlm_jax.training.devices import find_devices
from nnlm_jax.training.metrics import Line


class _Pruned(Exception):
    pass


def sweep(
    model: ModelLike = "nnlm",
    search: Mapping[str, Any] | None = None,
    out: Folder | None = None,
    data: Data = None,
    *,
    seeds: int | None = None,
    trials: int | None = None,
    metric: str | None = None,
    prune: bool = False,
    on_epoch: OnEpoch | str | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Runs a sweep, or goes on with the same one in `out`, and returns its trials, best first.

    Args:
        model: As for `train`. An instance's settings hold where they aren't searched.
        search: For each setting, a list of values, or a string "a,b,c", "low..high" or
            "log:low..high". Lists alone make a grid, to which a later call may add values.
        out: The sweep's folder. By default, runs/sweep-MODEL-DATA.
        data: As for `train`.
        seeds: Train each setting this many times, from `seed` up. The table then has a row for each
            setting, with the mean, `sd` and `seeds`. It can be raised later.
        trials: How many settings the folder is to have tried in the end. A range needs it.
        metric: What ranks them. By default, the model's validation score, or else that of its
            test set. One that `on_epoch` gives ranks lowest first, or as "max:NAME" highest first.
        prune: Stop a trial that is behind the median of the finished ones at the same epoch.
        on_epoch: As for `train`.
        **settings: As for `train`, for every trial.
    """
    return sweep_as(
        model, settings, search, out, data, seeds, trials, metric, prune, on_epoch
    ).table()


def sweep_as(
    model: ModelLike,
    settings: Mapping[str, Any],
    search: Mapping[str, Any] | None,
    out: Folder | None,
    data: Data,
    seeds: int | None,
    trials: int | None,
    metric: str | None,
    prune: bool,
    on_epoch: OnEpoch | str | None,
) -> SweepFolder:
    request, own_metrics = Request.of(model, settings), callback(on_epoch)
    space = Space(search or {}, request.kind, dict(settings), dict(request.given))
    seeds = _checked_seeds(seeds, space, request)
    goal = Goal.of(metric, request.giving(space.first()).config, has_own=own_metrics is not None)
    if (trials is None and not space.is_grid) or (trials is not None and trials < 1):
        raise UserError("Say how many points of the ranges to try, as in --trials 20.")
    if varied := [name for name in space.axes if name in TextConfig.__annotations__]:
        if goal.metric.within_vocabulary and (prune or not space.is_grid):
            raise UserError(
                f"Perplexities don't compare across {flag(varied[0])}, so they can't steer a "
                "search or prune. Sweep it in a grid of lists without --prune, or fix it."
            )
        data = readable_again(data)

    first_trial = RunFolder(SweepFolder(out).trial(0)) if out else None
    inherited, data = with_parents_text(request.giving(space.first()), data, first_trial)
    request = request.giving({n: v for n, v in inherited.given.items() if n not in space.axes})
    folder = SweepFolder(out or default_out(f"sweep-{request.name}", data))
    if folder.exists():
        earlier = folder.read()["plan"]
        request, seeds = request.going_on(earlier["settings"]), seeds or earlier.get("seeds")
        space.join(earlier["search"])
    grid = space.grid(trials) if space.is_grid else []
    total = min(trials or len(grid), len(grid) or trials or 0)
    first = request.giving(space.first()).config
    text = TrainingText(open_source(data, first))
    text.check_outside(folder.path)
    worker = Worker(request, space, goal, text, folder, own_metrics, prune)
    folder.claim(worker.plan() | ({"seeds": seeds} if seeds else {}))
    worker.check_unedited()

    study = Study(folder, space, goal, first.as_saved().get("seed", 0), seeds or 1)
    with closing(study.trials(total, grid)) as coming:
        for trial in coming:
            point = " ".join(f"{flag(name)} {value}" for name, value in trial.point.items())
            place = f"{trial.number + 1} of {total * (seeds or 1)}"
            log.info(f"\ntrial {trial.number} ({place}): {point}")
            study.finish(trial, *worker.tried(trial))
    return folder


def _checked_seeds(seeds: int | None, space: Space, request: Request) -> int | None:
    if seeds is None:
        if not space.axes:
            raise UserError(
                "Name the settings to vary, as in --search dim=64,128, or give --seeds."
            )
        if "seed" in space.axes:
            log.warning("the luckiest seed will rank first. To rank by their mean, use --seeds.")
        return None
    if "seed" in space.axes:
        raise UserError("Either search --seed or give --seeds.")
    seeds = Spec("seeds", int, True, False, 1, MAX_GRID).checked(seeds)
    if "seed" not in specs(request.kind):
        log.info(f"{request.name} has nothing random in it, so each setting is counted once")
        return 1
    return seeds


@dataclass(frozen=True)
class Worker:
    request: Request
    space: Space
    goal: Goal
    text: TrainingText
    folder: SweepFolder
    on_epoch: OnEpoch | None
    prune: bool

    def plan(self) -> dict[str, Any]:
        """What makes it this sweep and no other. Whatever can be refused now, is."""
        first, kind = self.request.giving(self.space.first()).config, self.request.kind
        parent = None
        if isinstance(first, TrainConfig):
            if first.coordinator or hosts.processes() > 1:
                raise UserError("A trial runs in one process. Start the same sweep on each host.")
            first = replace(
                first, precision=first.precision or find_devices(first.devices).precision
            )
            parent = restore(first.init_from, kinds=[kind]) if first.init_from else None
        corpus = self.text.corpus(first, parent)[1]
        if self.goal.name in first.valid_metrics and "valid" not in corpus.splits:
            raise UserError(
                f"{self.text.source.name} has no validation text to rank the trials by."
            )
        if is_own(kind):
            self._check_some_point_works()
        settings, unfixed = first.as_saved(), [*self.space.axes, *kind.names("free")]
        return {
            "model": self.request.name,
            "search": self.space.described(),
            "metric": self.goal.name,
            "highest first": self.goal.highest_first,
            "data": corpus.fingerprint,
            "test set": settings.get(self.goal.metric.test_set or ""),
            "settings": {name: value for name, value in settings.items() if name not in unfixed},
        }

    def check_unedited(self) -> None:
        """Trials of two versions of one's own model must not be ranked as one model's."""
        folders = (
            RunFolder(self.folder.trial(row["trial"])) for row in self.folder.read()["trials"]
        )
        folder = next((each for each in folders if each.checkpoints.steps()), None)
        if (
            is_own(self.request.kind)
            and folder
            and (begun := folder.read([self.request.kind])).imprint
        ):
            request = self.request.giving(
                {n: getattr(begun.config, n) for n in [*self.space.axes, "seed"]}
            )
            job = Job.settled(request, self.text, find_devices(request.given.get("devices")), begun)
            folder.check_same(begun, job.of(begun).checked().run)

    def tried(self, trial: Trial) -> tuple[str, dict[str, Any]]:
        """Its status, and the rest of its row."""

        def judge(line: Line) -> None:
            if (
                trial.is_poor(line["epoch"], self.goal.score(line))
                and self.prune
                and trial.is_first
            ):
                raise _Pruned(f"behind the median after epoch {line['epoch']}")

        folder, request = (
            RunFolder(self.folder.trial(trial.number)),
            self.request.giving(trial.point),
        )
        training = Training(request, self.text, folder, self.on_epoch, judge)
        status, facts = "complete", dict[str, Any]()
        try:
            try:
                training.run()
            except _Pruned as reason:
                status, facts = "pruned", {"note": str(reason)}
            facts = self.goal.row(restore(folder.path, kinds=[request.kind])) | facts
        except Unworkable as error:
            status, facts = "failed", {"note": str(error)}
        if status != "complete":
            log.info(f"{status}: {facts['note']}")
        seconds = round(time.monotonic() - training.began, 1)
        return status, {"seconds": seconds, "run": folder.path.name} | facts

    def _check_some_point_works(self) -> None:
        """A mistake at some settings only fails their trials. One at all of them is shown now."""
        mistakes = []
        for request in map(self.request.giving, self.space.edges()):
            config = request.config
            if not isinstance(config, TrainConfig) or config.first_stage():
                return
            try:
                job = Job.settled(request, self.text, find_devices(config.devices), None)
                job.noted(None).checked()
                return
            except Unworkable as mistake:
                mistakes.append(mistake)
        raise mistakes[0]
