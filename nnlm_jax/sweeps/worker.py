"""`sweep`: trains a run for each trial, on a corpus that is prepared once."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from nnlm_jax.config import TextConfig
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.read import read
from nnlm_jax.data.read.sources import Data, Source, open_source
from nnlm_jax.data.split import following
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.fit import OnEpoch, as_callback, default_out, fit, ready
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import Kind, ModelLike, config_of, is_own, name_of
from nnlm_jax.runs.resolve import Settings, given_settings, resolve, with_saved
from nnlm_jax.runs.run import Folder, Run, load
from nnlm_jax.runs.setup import Setup
from nnlm_jax.runs.sweep_folder import DATA, SweepFolder, rescored
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import Unworkable, UserError, flag
from nnlm_jax.support.settings import Spec, specs
from nnlm_jax.sweeps.goal import Goal, test_sets
from nnlm_jax.sweeps.space import MAX_GRID, Space, settings_in
from nnlm_jax.sweeps.study import Study, Trial
from nnlm_jax.training import hosts
from nnlm_jax.training.metrics import MetricsRecord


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
            "log:low..high". Lists alone make a grid, to which a later call may add values. "data"
            takes a list of paths, or a dict from names to any data. All the runs then have the
            first text's tokenizer, vocabulary and defaults.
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
    (kind, given), on_epoch = given_settings(model, settings), as_callback(on_epoch)
    space = Space(search or {}, kind, dict(settings), given)
    if space.texts and data is not None:
        raise UserError("--data is given twice. Either fix it or search it, once.")
    seeds = _checked_seeds(seeds, space, kind)
    goal = Goal.of(
        metric, config_of(kind, given | settings_in(space.first())), has_own=on_epoch is not None
    )
    if (trials is None and not space.is_grid) or (trials is not None and trials < 1):
        raise UserError("Say how many points of the ranges to try, as in --trials 20.")
    if (apart := _unlike_axes(space, goal)) and (prune or not space.is_grid):
        raise UserError(
            f"The trials' scores don't compare across {flag(apart[0])}, so they can't steer a "
            "search or prune. Sweep it in a grid of lists without --prune, or fix it."
        )

    name = name_of(kind)
    folder = SweepFolder(
        out
        or default_out(
            f"sweep-{name}", "texts" if space.texts else data, given | settings_in(space.first())
        )
    )
    if folder.exists():
        earlier = folder.read(name)["plan"]
        given, seeds = with_saved(kind, given, earlier["settings"]), seeds or earlier.get("seeds")
        space.join(earlier["search"])
    grid = space.grid(trials) if space.is_grid else []
    total = min(trials or len(grid), len(grid) or trials or 0)
    first = config_of(kind, given | settings_in(space.first()))
    if isinstance(first, TrainConfig) and (first.coordinator or hosts.processes() > 1):
        raise UserError("A trial runs in one process. Start the same sweep on each host.")
    begun = map(RunFolder, sorted(record.parent for record in folder.path.glob("*/config.json")))
    like = next(
        (run.read([kind]).text.preparation for run in begun if run.kind([kind]) is kind), None
    )
    texts: Mapping[Any, Data] = space.texts or {None: data}
    setup = resolve(
        kind, given | settings_in(start := space.first()), texts[start.get(DATA)], like=like
    )
    if metric is None or goal.name in first.valid_metrics:  # which the labels may have narrowed
        goal = Goal.of(metric, setup.spec.config, has_own=False)
    # Data is opened once, as a generator gives its text only once.
    sources = {
        name: setup.source if name == start.get(DATA) else open_source(text, setup.spec.config)
        for name, text in texts.items()
        if text is not None
    }
    for source in setup.source, *sources.values():
        RunFolder(folder.path).check_outside(source)
    worker = Worker(kind, given, sources, like, space, goal, folder, on_epoch, prune)
    folder.claim(plan := worker.plan(setup) | ({"seeds": seeds} if seeds else {}))
    worker.check_unedited()

    study = Study(folder, space, goal, first.as_saved().get("seed", 0), seeds or 1)
    with closing(study.trials(total, grid)) as coming:
        for trial in coming:
            point = " ".join(f"{flag(name)} {value}" for name, value in trial.point.items())
            place = f"{trial.number + 1} of {total * (seeds or 1)}"
            log.info(f"\ntrial {trial.number} ({place}): {point}")
            folder.claim(plan | test_sets(first))  # which may have been edited overnight
            study.finish(trial, *worker.train(trial))
    if apart and goal.is_of_vectors:
        worker.rank_together(partial(goal.on_like_terms, config=first))
    elif apart == [DATA] and goal.metric.within_vocabulary:
        worker.rank_together(goal.on_common_text)
    return folder


def _unlike_axes(space: Space, goal: Goal) -> list[str]:
    """The searched settings that change what a trial is scored on."""
    unlike = {DATA, "valid_share"} if goal.name.startswith("valid_") else set()
    if goal.metric.within_vocabulary or goal.is_of_vectors:
        unlike |= TextConfig.__annotations__.keys() - {"train_share"}
    return [name for name in space.axes if name in unlike]


def _digest(source: Source) -> str:
    """Stands for a text. Reading it now shows any fault in it before a trial has trained."""
    digests = (read(source, split).digest for split in source.splits if split != "test")
    return " ".join(digest[:12] for digest in digests)


def _checked_seeds(seeds: int | None, space: Space, kind: Kind) -> int | None:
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
    if "seed" not in specs(kind):
        log.info(f"{name_of(kind)} has nothing random in it, so each setting is counted once")
        return 1
    return seeds


@dataclass(frozen=True)
class Worker:
    kind: Kind
    given: Settings
    sources: dict[str | None, Source]  # by name, if texts are searched
    like: Preparation | None  # how the trials so far have divided it
    space: Space
    goal: Goal
    folder: SweepFolder
    on_epoch: OnEpoch | None
    prune: bool

    def plan(self, first: Setup) -> dict[str, Any]:
        """What tells this sweep from any other. It also refuses whatever mistakes it can find."""
        kind, resolved = self.kind, first.spec.config
        if self.goal.name in resolved.valid_metrics and "valid" not in first.corpus.splits:
            raise UserError(f"{first.source.name} has no validation text to rank the trials by.")
        if is_own(kind):
            self._check_some_point_works()
        settings = config_of(kind, self.given | settings_in(self.space.first())).as_saved()
        settings |= {"precision": resolved.precision} if "precision" in settings else {}
        unfixed = [*self.space.axes, *kind.names("free")]
        return (
            {
                "model": name_of(kind),
                "search": self.space.described(),
                "metric": self.goal.name,
                "highest first": self.goal.highest_first,
                "data": first.corpus.fingerprint,
                "test set": settings.get(self.goal.metric.test_set or ""),
                "settings": {
                    name: value for name, value in settings.items() if name not in unfixed
                },
            }
            | test_sets(resolved)
            | {f"{DATA} {name!r}": _digest(source) for name, source in self.sources.items() if name}
        )

    def rank_together(self, scores: Callable[[Iterable[Run]], list[dict[str, float]]]) -> None:
        """Trials of different words or texts are scored again, on what they have in common."""

        def opened(row: dict[str, Any]) -> Run:
            run = load(self.folder.trial(row["trial"]), model=self.kind)
            run.text = replace(run.text, opened=self.sources.get(row.get(DATA)))
            return run

        record = self.folder.read()
        done = [row for row in record["trials"] if row["status"] == "complete"]
        if done and not rescored(record) and (found := scores(map(opened, done))):
            self.folder.rescore({row["trial"]: x for row, x in zip(done, found, strict=True)})

    def check_unedited(self) -> None:
        """Trials of two versions of one's own model must not be ranked as one model's."""
        folders = (
            RunFolder(self.folder.trial(row["trial"])) for row in self.folder.read()["trials"]
        )
        folder = next((each for each in folders if each.checkpoints.steps()), None)
        if is_own(self.kind) and folder and (saved := folder.read([self.kind])).code_fingerprint:
            settings = vars(saved.config) | {DATA: saved.text.name}
            point = {name: settings[name] for name in [*self.space.axes, "seed"]}
            folder.check_same(saved, ready(self._setup(point, folder), folder).spec)

    def train(self, trial: Trial) -> tuple[str, dict[str, Any]]:
        """Trains the trial, and gives its status and the rest of its row."""

        def prune(line: MetricsRecord) -> None:
            if (
                trial.is_poor(line["epoch"], self.goal.score(line))
                and self.prune
                and trial.is_first
            ):
                raise _Pruned(f"behind the median after epoch {line['epoch']}")

        folder, started = RunFolder(self.folder.trial(trial.number)), time.monotonic()
        status, facts = "complete", dict[str, Any]()
        try:
            setup = self._setup(trial.point, folder)
            try:
                run = fit(setup, folder, self.on_epoch, prune)
            except _Pruned as reason:
                status, facts = "pruned", {"note": str(reason)}
                run = load(folder.path, model=self.kind)
            facts = self.goal.row(run) | {"group": self._group(setup)} | facts
        except Unworkable as error:
            status, facts = "failed", {"note": str(error)}
        if status != "complete":
            log.info(f"{status}: {facts['note']}")
        seconds = round(time.monotonic() - started, 1)
        return status, {"seconds": seconds, "run": folder.path.name} | facts

    def _group(self, setup: Setup) -> str:
        """Trials are ranked within a group, whose scores compare."""
        if not self.goal.metric.within_vocabulary:
            valid, settings = setup.corpus.splits.get("valid"), setup.spec.config.as_saved()
            settings[DATA] = valid and [valid.text.digest, valid.lines]
            return str([settings[x] for x in _unlike_axes(self.space, self.goal)] or "all")
        if {DATA, "train_share"}.isdisjoint(self.space.axes):  # which give the same words other ids
            return setup.corpus.fingerprint
        return setup.spec.text.preparation.validation_key(setup.corpus)

    def _setup(self, point: Settings, folder: RunFolder | None) -> Setup:
        on = partial(resolve, self.kind, self.given | settings_in(point), like=self.like)
        name, leader = point.get(DATA), self.space.first().get(DATA)
        if name == leader:
            return on(self.sources.get(name), folder, name=name)
        first, source = on(self.sources[leader]), self.sources[name]
        like, valid = first.spec.text.preparation, first.corpus.splits.get("valid")
        whole = next((x for x in ("all", "train") if x in source.splits), None)
        if valid and whole and first.corpus.held_out and "valid" not in source.splits:
            share = first.spec.config.valid_share
            like = replace(like, holdout=following(read(source, whole), share, valid.text))
        return on(source, folder, like=like, name=name, first=first.spec)

    def _check_some_point_works(self) -> None:
        """A mistake at some settings only fails their trials. One at all of them is shown now."""
        mistakes = []
        for point in self.space.edges():
            config = config_of(self.kind, self.given | settings_in(point))
            if not isinstance(config, TrainConfig) or config.first_stage():
                return
            try:
                ready(self._setup(point, None), RunFolder(self.folder.path))
                return
            except Unworkable as mistake:
                mistakes.append(mistake)
        raise mistakes[0]
