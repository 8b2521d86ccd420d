"""The training loop. It knows steps, epochs and checkpoints, and nothing of models or devices."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from nnlm_jax.data.batches.examples import Examples
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.support.console import log, progress
from nnlm_jax.support.errors import Mistake, Unworkable, flag
from nnlm_jax.support.machine import release_memory
from nnlm_jax.training import hosts
from nnlm_jax.training.checkpoints import Checkpoints
from nnlm_jax.training.metrics import (
    FAULT,
    MID_EPOCH,
    PENDING,
    MetricsLog,
    MetricsRecord,
    best_steps,
    described,
    epoch_summary,
    fault_in,
    growth,
    is_out_of_patience,
    ranked_steps,
)
from nnlm_jax.training.schedule import Schedule
from nnlm_jax.training.signals import Stop, deferred_stop
from nnlm_jax.training.step import State
from nnlm_jax.training.updaters import Feed, Updater

_SECONDS_BETWEEN_SAVES = 600
_TOKENS_OF_FIRST_LOSS = 32  # or a step's, if it has more

T = TypeVar("T")


class Diverged(Unworkable):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"Training diverged: {what}. Lower --learning-rate. Earlier checkpoints are kept."
        )


class FailedCheck(Mistake):
    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The trained model failed its check. {fault} The run reports no score, but its "
            "weights are kept, and load opens them. Mend the model, and train into another --out."
        )


def _not_finite(what: str, step: int) -> Diverged:
    return Diverged(f"{what} not finite at step {step:,}")


@dataclass(frozen=True)
class Callbacks:
    """What is called at each validation, in this order."""

    fit_held_out: Callable[[PyTree], PyTree]  # gives the weights that are validated and saved
    validate: Callable[[PyTree], MetricsRecord]
    fault: Callable[[PyTree], str | None]  # why their scores would be false, if they would
    on_epoch: Callable[[int], MetricsRecord] | None  # the user's own metrics of a checkpoint
    prune: Callable[[MetricsRecord], None]  # after each epoch but the last; it raises to stop


@dataclass(frozen=True)
class Loop:
    updater: Updater
    examples: Examples
    callbacks: Callbacks
    checkpoints: Checkpoints
    snapshots: Checkpoints
    schedule: Schedule
    metrics: MetricsLog
    config: TrainConfig
    started: float  # by time.monotonic
    extended_at: int = 0  # the step of the last --extend. Patience counts only later epochs

    def validate_start(self, state: State) -> None:
        """Lets the starting weights compete for the best checkpoint, so that none is worse."""
        if not self.metrics.lines:
            scores = _by_leader(lambda: self._scores(state), Stop()) or {}
            if not ranked_steps([line := {"step": 0, "epoch": 0, "seconds": 0.0} | scores]):
                return
            log.info(f"at the start: {described(scores)}")
            self.metrics.append(line | ({PENDING: True} if self.callbacks.on_epoch else {}))
            self._save(state)
        self._measure(Stop())

    def start(self, state: State) -> bool:
        """Hands the state to the updater. Returns False instead if the run has ended."""
        step = int(state.step)
        was_measuring = self._finish_epoch(state)
        self._stop_at_fault()
        if was_measuring and not self._continues(self.metrics.lines[-1]):
            return False
        if step == self.schedule.last or self._out_of_patience():
            more = flag(self.config.budget[0])
            log.info(f"This run has finished already. To train on, give more {more} and --extend.")
            return False
        if step:
            log.info(f"resuming at step {step:,} of {self.schedule.last:,}")
        self.updater.begin(state)
        return True

    def run(self, step: int) -> None:
        """Trains from the state's step until the last epoch, early stopping or a signal."""
        with (
            deferred_stop() as stop,
            progress("training", total=self.schedule.last, initial=step) as bar,
        ):
            saved_at = time.monotonic()
            for line in self._calls(step):
                speed = line["tokens"] / line["train_seconds"]
                bar.set_postfix_str(f"loss {line['loss']:.3f}, {speed:,.0f} tokens/s", False)
                bar.update(line["step"] - step)
                step = line["step"]

                validates = self.schedule.validates(step)
                if fitted := self.fitted(self.updater.state) if validates else None:
                    line |= self._summary([*self.metrics.lines, line], fitted, stop)
                self.metrics.append(line | {"seconds": round(time.monotonic() - self.started, 3)})
                if step in self.schedule.snapshots:  # first, so that no checkpoint is ahead of it
                    self.snapshots.save_weights(fitted := fitted or self.fitted(self.updater.state))
                wishes = hosts.gather([stop.signal, self._save_is_due(step, saved_at)])
                stop_signal, due = map(max, zip(*wishes, strict=True))
                if validates or stop_signal or due:
                    self._save(fitted or self.fitted(self.updater.state))
                    saved_at = time.monotonic()
                    self._stop_at_fault()
                if stop_signal := stop_signal or self._measure(stop):
                    stop.signal = stop_signal
                    log.info(f"stopped and saved at step {step:,}; the same command resumes")
                    break
                if validates and not self._continues(self.metrics.lines[-1]):
                    break

    def check_outcome(self) -> None:
        """A loss may shoot up and come down as the rate falls, so only the end can tell."""
        lines = self.metrics.lines
        ended = lines and (lines[-1]["step"] == self.schedule.last or self._out_of_patience())
        if not (ended and (best := best_steps(lines))):
            return
        if grown := growth(lines, best[0]):
            raise Diverged(grown)
        if best[0] <= self.extended_at:
            log.warning(f"no later epoch beat the weights of step {best[0]:,}, which stay the best")

    def fitted(self, state: State) -> State:
        return state._replace(params=self.callbacks.fit_held_out(state.params))

    def _calls(self, step: int) -> Iterator[MetricsRecord]:
        """Takes the steps of one call at a time, and yields each call's line of metrics."""
        asked = time.monotonic()
        for feed in _one_ahead(self._feeds(step)):
            waited = time.monotonic() - asked
            losses = self.updater.update(feed)
            if not np.isfinite(losses).all():
                raise _not_finite("the loss is", step + 1 + int(np.isfinite(losses).argmin()))
            by_step = np.sum(hosts.gather(feed.tokens), axis=0)
            tokens = round(by_step.sum())
            start = {} if step else {"first_loss": _first_loss(losses, by_step)}
            step += feed.steps
            yield {
                "step": step,
                "epoch": math.ceil(step / self.examples.steps_per_epoch),
                "loss": losses.sum() / max(tokens, 1),
                "tokens": tokens,
                "train_seconds": round(time.monotonic() - asked, 6),
                "wait_seconds": round(waited, 6),
            } | start
            asked = time.monotonic()

    def _feeds(self, step: int) -> Iterator[Feed]:
        """A call ends at a validation, a checkpoint or a snapshot."""
        per_epoch, per_call = self.examples.steps_per_epoch, self.examples.steps_per_call
        saves = self.config.checkpoint_every
        while step < self.schedule.last:
            count = min(
                per_call - step % per_epoch % per_call, self.schedule.next_stop(step) - step
            )
            count = min(count, saves - step % saves) if saves else count
            yield self.updater.feed(step, count)
            step += count

    def _finish_epoch(self, state: State) -> bool:
        """Whether the run stopped at a validation with measuring left to do, which this does."""
        latest, step = self.metrics.lines[-1] if self.metrics.lines else {}, int(state.step)
        if not step or not self.schedule.validates(step) or latest.get("step") != step:
            return False
        if "train_loss" not in latest:
            self.metrics.amend(self._summary(self.metrics.lines, state, Stop()))
        elif PENDING not in latest:
            return False
        self._measure(Stop())
        return True

    def _summary(self, lines: list[MetricsRecord], state: State, stop: Stop) -> MetricsRecord:
        """The summary of the epoch so far, and the scores now; empty if a signal came."""
        if (scores := _by_leader(lambda: self._scores(state), stop)) is None:
            return {}
        epoch, step, schedule = lines[-1]["epoch"], lines[-1]["step"], self.schedule
        summary = epoch_summary([line for line in lines if line["epoch"] == epoch])
        summary |= {} if schedule.ends_epoch(step) else {MID_EPOCH: True}
        if FAULT in scores:
            return summary | scores
        if not all(map(math.isfinite, scores.values())):
            raise _not_finite("the validation score is", step)
        now, end = (f"{round(n / schedule.per_epoch, 2):g}" for n in (step, schedule.last))
        log.info(
            f"epoch {now}/{end}: loss {summary['train_loss']:.3f}, "
            + (f"{described(scores)}, " if scores else "")
            + f"{summary['tokens_per_second']:,} tokens/s, {time.monotonic() - self.started:.0f} s"
        )
        if grown := growth([*lines[:-1], lines[-1] | summary], step):
            log.warning(f"{grown}; --learning-rate may be too high")
        return summary | scores | ({PENDING: True} if self.callbacks.on_epoch else {})

    def _scores(self, state: State) -> MetricsRecord:
        """Those that aren't finite mean divergence, which leaves the earlier epochs valid."""
        scores = self.callbacks.validate(state.params)
        fault = all(map(math.isfinite, scores.values())) and self.callbacks.fault(state.params)
        return {FAULT: fault} if fault else scores

    def _stop_at_fault(self) -> None:
        if fault := fault_in(self.metrics.lines):
            self.metrics.withdraw_scores()
            raise FailedCheck(fault)

    def _measure(self, stop: Stop) -> int:
        """Adds any metrics of the user's that are due, or gives the signal that cut them short.

        The epoch is saved by now, so a fault in their code loses nothing.
        """
        latest, measure = self.metrics.lines[-1], self.callbacks.on_epoch
        if PENDING not in latest:
            return 0
        scores = _by_leader(lambda: measure(latest["step"]) if measure else {}, stop)
        if scores is None:
            return max(hosts.gather(stop.signal))
        self.metrics.amend(scores)
        return 0

    def _continues(self, validated: MetricsRecord) -> bool:
        if MID_EPOCH in validated:
            return True
        if validated["step"] == self.schedule.last:
            return False
        if self._out_of_patience():
            log.info(f"stopping early: no better in {self.config.patience} epochs (--patience)")
            return False
        self.callbacks.prune(validated)
        return True

    def _out_of_patience(self) -> bool:
        return is_out_of_patience(self.metrics.lines, self.config.patience, self.extended_at)

    def _save_is_due(self, step: int, saved_at: float) -> bool:
        if self.config.checkpoint_every:
            return step % self.config.checkpoint_every == 0
        return time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES

    def _save(self, state: State) -> None:
        state = jax.device_get(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise _not_finite("the weights are", int(state.step))
        lines, steps = self.metrics.lines, [*self.checkpoints.steps(), int(state.step)]
        kept = [step for step in ranked_steps(lines) if step in steps][:1]
        if (
            self.extended_at and steps[-1] < self.schedule.last
        ):  # the finished run, until this one is
            kept.append(self.extended_at)
        release_memory()
        self.checkpoints.save(state, self.config.keep, kept, lines[-1])


def _first_loss(losses: np.ndarray, tokens: np.ndarray) -> float:
    """Estimates the starting weights' loss. The mean of a whole call may have shot up already."""
    steps = tokens.cumsum().searchsorted(_TOKENS_OF_FIRST_LOSS) + 1
    return float(losses[:steps].sum() / max(tokens[:steps].sum(), 1))


def _by_leader(work: Callable[[], MetricsRecord], stop: Stop) -> MetricsRecord | None:
    """Process 0 does the work, and all get its result, or None if a signal interrupted it."""
    return hosts.gather(stop.unless_signalled(lambda: work() if hosts.leads() else {}))[0]


def _one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Makes each item in a thread while the caller works on the one before."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, iterator, None)
            yield item
