"""Hands out a sweep's trials, to any number of workers. The only use of Optuna."""

import json
import re
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import filelock
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from nnlm_jax.runs.sweep_folder import REPEATS, SweepFolder
from nnlm_jax.support.files import replacing
from nnlm_jax.sweeps.goal import Goal
from nnlm_jax.sweeps.space import Point, Range, Space

_NAME = "sweep"
_RANDOM_TRIALS = 6  # before the sampler follows the scores
_TRIALS_BEFORE_PRUNING = 3
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass(frozen=True)
class Trial:
    number: int
    point: Point  # with the seed, if it isn't the sweep's own
    is_first: bool  # of its setting's seeds. Pruning a later one would flatter their mean
    _handle: optuna.Trial

    def is_poor(self, epoch: int, score: float) -> bool:
        """Whether it is behind the median of the finished trials at the same epoch."""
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
            # The first release did so. Each record begins alike, so the last of a line is whole.
            log = self._path.read_bytes()
            if (mended := re.sub(rb'(?m)^.+(?=\{"op_code":.*\n)', b"", log)) != log:
                with replacing(self._path) as file:
                    file.write(mended)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with self._held, self._path.open("r+b") as file:
            file.seek(max(self._path.stat().st_size - 1, 0))
            if file.read() != b"\n":
                file.truncate(self._path.read_bytes().rfind(b"\n") + 1)
            super().append_logs(logs)


class Study:
    """Each seed of a setting is a trial. A later one has the first one's number as "of"."""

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
        """Those that a kill left unfinished, then new ones, until there are `total` settings."""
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
            elif grid:
                tried = {repr(sorted(_values(trial).items())) for trial in trials}
                points = ({name: _stored(value) for name, value in point.items()} for point in grid)
                self._study.enqueue_trial(
                    next(p for p in points if repr(sorted(p.items())) not in tried)
                )
        return self._take(self._study.ask().number)

    def _lacks_seeds(self, trials: list[FrozenTrial]) -> bool:
        lost = any(trial.state in (TrialState.PRUNED, TrialState.FAIL) for trial in trials)
        return len(trials) < self._seeds and not lost

    def _take(self, number: int) -> tuple[Trial, filelock.BaseFileLock]:
        lock = self._folder.lock(number)
        lock.acquire(blocking=False)
        # A seed for each trial: one for the sweep would repeat its first draws after a restart.
        seed, at_random = (self._seed * 1_000_003 + number) % 2**32, _RANDOM_TRIALS * self._seeds
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random)
        study_id = self._storage.get_study_id_from_name(_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        handle = optuna.Trial(self._study, trial_id)
        if not self._space.is_grid:  # Optuna wouldn't let a grid's lists grow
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
    """Those that it was queued with, or else has drawn."""
    return trial.system_attrs.get("fixed_params") or trial.params


def _stored(value: Any) -> Any:
    """Optuna's choices can't be tuples."""
    return json.dumps(value) if isinstance(value, tuple) else value


def _meant(axis: list[Any] | Range, stored: Any) -> Any:
    return next((value for value in axis if _stored(value) == stored), stored)


def _suggest(trial: optuna.Trial, name: str, axis: list[Any] | Range) -> None:
    """A trial that has the value already keeps that."""
    if not isinstance(axis, Range):
        trial.suggest_categorical(name, [*map(_stored, axis)])
    elif isinstance(axis.low, int):
        trial.suggest_int(name, axis.low, int(axis.high), log=axis.log)
    else:
        trial.suggest_float(name, axis.low, axis.high, log=axis.log)
