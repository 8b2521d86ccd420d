"""Hands out a sweep's trials to any number of workers. No other module uses Optuna."""

import json
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import filelock
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from nnlm_jax.migration import repaired_journal
from nnlm_jax.runs.sweep_folder import REPEATS, SweepFolder
from nnlm_jax.support.console import log
from nnlm_jax.support.outputs import replacing
from nnlm_jax.sweeps.goal import Goal
from nnlm_jax.sweeps.space import Point, Range, Space

_NAME = "sweep"
_RANDOM_TRIALS = 6  # points drawn at random before the sampler follows the scores
_TRIALS_BEFORE_PRUNING = 3
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass(frozen=True)
class Trial:
    """One training of a sweep: a point of the search space, with one seed."""

    number: int
    point: Point  # includes the seed, if that differs from the sweep's own
    is_first: bool  # whether it has its point's first seed. Pruning later seeds would bias the mean
    _handle: optuna.Trial

    def is_poor(self, epoch: int, score: float) -> bool:
        """Whether the trial is behind the median of the finished trials at the same epoch."""
        self._handle.report(score, epoch)
        return self._handle.should_prune()


class _Journal(JournalFileBackend):
    """Optuna would append to a line that a kill or a full disk has torn, and never read on."""

    def __init__(self, folder: SweepFolder) -> None:
        # Optuna's own lock is a file that a kill leaves behind.
        lock: Any = folder.lock("journal")
        super().__init__(str(folder.journal), lock)
        self._path, self._held = folder.journal, lock
        with lock:
            log = self._path.read_bytes()
            if (mended := repaired_journal(log)) != log:
                with replacing(self._path) as file:
                    file.write(mended)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with self._held, self._path.open("r+b") as file:
            file.seek(max(self._path.stat().st_size - 1, 0))
            if file.read() != b"\n":
                file.truncate(self._path.read_bytes().rfind(b"\n") + 1)
            super().append_logs(logs)


class Study:
    """A sweep's Optuna study, in which each seed of each point is a trial.

    The trial of a later seed has the number of its point's first trial as the attribute "of".
    """

    def __init__(
        self, folder: SweepFolder, space: Space, goal: Goal, seed: int, seeds: int
    ) -> None:
        self._seeds = seeds
        self._folder, self._space, self._metric, self._seed = folder, space, goal.name, seed
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with folder.lock():
            self._storage = JournalStorage(_Journal(folder))
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=_NAME,
                direction="maximize" if goal.highest_first else "minimize",
                pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING),
                load_if_exists=True,
            )

    def trials(self, total: int, grid: list[Point]) -> Generator[Trial, None, None]:
        """The trials that a kill left unfinished, and then new trials.

        They end when `total` points have been tried, or when the space has no untried point left.
        """
        while True:
            with self._folder.lock():
                taken = self._abandoned() or self._new(total, grid)
                self._publish()
            if not taken:
                return
            trial, lock = taken
            try:
                yield trial
            finally:
                lock.release()

    def finish(self, trial: Trial, status: str, facts: dict[str, Any]) -> None:
        """Records how a trial ended, with the `facts` for its row of the table."""
        with self._folder.lock():
            trial._handle.set_user_attr("facts", facts)
            score = facts[self._metric] if status == "complete" else None
            self._study.tell(trial.number, score, _STATES[status])

    def _abandoned(self) -> tuple[Trial, filelock.BaseFileLock] | None:
        for running in self._study.get_trials(False, [TrialState.RUNNING]):
            with suppress(filelock.Timeout):
                return self._take(running.number)
        return None

    def _new(self, total: int, grid: list[Point]) -> tuple[Trial, filelock.BaseFileLock] | None:
        trials = self._study.get_trials(False)
        if not any(trial.state == TrialState.WAITING for trial in trials):
            settings: dict[int, list[FrozenTrial]] = {}
            for trial in trials:
                settings.setdefault(trial.user_attrs.get("of", trial.number), []).append(trial)
            if short := next(filter(self._lacks_seeds, settings.values()), None):
                repeat = {"of": short[0].number, "seed": self._seed + len(short)}
                self._study.enqueue_trial(_values(short[0]), repeat)
            elif len(settings) >= total:
                return None
            else:
                tried = {_identity(_values(trial)) for trial in trials}
                points = grid or self._around(self._drawn(trials))
                point = next((p for p in points if _identity(p) not in tried), None)
                if point is None:
                    log.info(f"the sweep ends, as all {len(tried):,} points have been tried")
                    return None
                self._study.enqueue_trial({name: _stored(value) for name, value in point.items()})
        return self._take(self._study.ask().number)

    def _drawn(self, trials: list[FrozenTrial]) -> Point:
        """The sampler's next point. It is drawn in a copy of the study, as it may be a repeat."""
        copy = optuna.create_study(
            direction=self._study.direction, sampler=self._sampler(len(trials))
        )
        copy.add_trials(trials)
        trial = copy.ask()
        for name, axis in self._space.axes.items():
            _suggest(trial, name, axis)
        return {name: _meant(self._space.axes[name], x) for name, x in trial.params.items()}

    def _around(self, start: Point) -> Iterator[Point]:
        """A point and then those around it, the nearest first: TPE repeats an integer range's."""
        queue, seen = deque([start]), {_identity(start)}
        while queue:
            yield (point := queue.popleft())
            for neighbour in self._space.neighbours(point):
                if _identity(neighbour) not in seen:
                    seen.add(_identity(neighbour))
                    queue.append(neighbour)

    def _sampler(self, number: int) -> optuna.samplers.TPESampler:
        # Each trial has its own seed: a single seed would repeat its first draws after a restart.
        seed, at_random = (self._seed * 1_000_003 + number) % 2**32, _RANDOM_TRIALS * self._seeds
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random)

    def _lacks_seeds(self, trials: list[FrozenTrial]) -> bool:
        lost = any(trial.state in (TrialState.PRUNED, TrialState.FAIL) for trial in trials)
        return len(trials) < self._seeds and not lost

    def _take(self, number: int) -> tuple[Trial, filelock.BaseFileLock]:
        lock = self._folder.lock(number)
        lock.acquire(blocking=False)
        self._study.sampler = self._sampler(number)
        study_id = self._storage.get_study_id_from_name(_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        handle = optuna.Trial(self._study, trial_id)
        if not self._space.is_grid:  # Optuna would refuse a later change to a grid's lists
            for name, axis in self._space.axes.items():
                _suggest(handle, name, axis)
        trial = self._storage.get_trial(trial_id)
        repeat = {"seed": trial.user_attrs["seed"]} if "of" in trial.user_attrs else {}
        return Trial(number, self._point(trial) | repeat, not repeat, handle), lock

    def _point(self, trial: FrozenTrial) -> Point:
        return {name: _meant(self._space.axes[name], x) for name, x in _values(trial).items()}

    def _publish(self) -> None:
        statuses = {state: status for status, state in _STATES.items()}
        self._folder.record(
            [
                {"trial": trial.number, "status": statuses.get(trial.state, "unfinished")}
                | self._point(trial)
                | trial.user_attrs.get("facts", {})
                | ({REPEATS: trial.user_attrs["of"]} if "of" in trial.user_attrs else {})
                for trial in self._study.get_trials(False)
            ]
        )


def _values(trial: FrozenTrial) -> Point:
    """The values that the trial was queued with, or else the values that it has drawn."""
    return trial.system_attrs.get("fixed_params") or trial.params


def _identity(point: Point) -> str:
    return repr(sorted((name, _stored(value)) for name, value in point.items()))


def _stored(value: Any) -> Any:
    """The value as Optuna stores it. A tuple becomes JSON, since a choice can't be a tuple."""
    return json.dumps(value) if isinstance(value, tuple) else value


def _meant(axis: list[Any] | Range, stored: Any) -> Any:
    return next((value for value in axis if _stored(value) == stored), stored)


def _suggest(trial: optuna.Trial, name: str, axis: list[Any] | Range) -> None:
    """Draws the trial's value on one axis, unless the trial has that value already."""
    if not isinstance(axis, Range):
        trial.suggest_categorical(name, [*map(_stored, axis)])
    elif isinstance(axis.low, int):
        trial.suggest_int(name, axis.low, int(axis.high), log=axis.log)
    else:
        trial.suggest_float(name, axis.low, axis.high, log=axis.log)
