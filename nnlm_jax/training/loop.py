"""The training loop. It knows steps, batches and checkpoints, and nothing of any model."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from nnlm_jax.data.batches.examples import Batches, Examples, batches
from nnlm_jax.models.base import ModelConfig
from nnlm_jax.support.console import log, progress
from nnlm_jax.support.errors import Unworkable
from nnlm_jax.training import hosts
from nnlm_jax.training.capacity import check_step_fits
from nnlm_jax.training.checkpoints import Checkpoints
from nnlm_jax.training.devices import Devices
from nnlm_jax.training.metrics import (
    Metric,
    MetricsLog,
    epoch_summary,
    epochs_since_best,
    ranked_steps,
)
from nnlm_jax.training.signals import Stop, deferred_stop
from nnlm_jax.training.step import State, Step, many

_SECONDS_BETWEEN_SAVES = 600

T = TypeVar("T")


class Diverged(Unworkable):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(
            f"Training diverged: {what} not finite at step {step:,}. Lower --learning-rate. "
            "Earlier checkpoints are kept."
        )


@dataclass(frozen=True)
class Loop:
    step: Step
    examples: Examples
    validate: Callable[[PyTree], Metric]
    devices: Devices
    checkpoints: Checkpoints
    metrics: MetricsLog
    config: ModelConfig
    began: float  # by time.monotonic
    watch: Callable[[Metric], None]  # sees each epoch but the last, once saved; it may raise

    def run(self, state: State) -> None:
        """Trains from `state` until the last epoch, early stopping or a signal."""
        step, per_epoch = int(state.step), self.examples.steps_per_epoch
        state = self.devices.replicate(state)
        latest = self.metrics.lines[-1] if self.metrics.lines else {}
        if step % per_epoch == 0 and latest.get("step") == step and "train_loss" not in latest:
            # A signal cut the epoch's validation short.
            self.metrics.amend(self._epoch_summary(self.metrics.lines, state, Stop()))
            if not self._goes_on(latest):
                return
        if step == self._last or self._out_of_patience():
            log.info("This run has finished already. To train on, use --init-from and a new --out.")
            return
        if step:
            log.info(f"resuming at step {step:,} of {self._last:,}")
        update = self.devices.updater(many(self.step))
        # A call of no steps compiles, so that the clock and the bar see only training.
        no_steps = state, next(self._calls(step))[2], 0
        check_step_fits(update.lower(*no_steps).compile(), self.devices)
        state, _ = update(*no_steps)
        saved_at = time.monotonic()

        with deferred_stop() as stop, progress("training", total=self._last, initial=step) as bar:
            asked = time.monotonic()
            for count, tokens, shards in _one_ahead(self._calls(step)):
                waited = time.monotonic() - asked
                state, losses = update(state, shards, count)
                losses = np.asarray(losses, np.float64)
                if not np.isfinite(losses).all():
                    raise Diverged("the loss is", step + 1 + int(np.isfinite(losses).argmin()))
                step, tokens = step + count, sum(hosts.gather(tokens))
                line = {
                    "step": step,
                    "epoch": math.ceil(step / per_epoch),
                    "loss": losses.sum() / max(tokens, 1),
                    "tokens": tokens,
                    "train_seconds": round(time.monotonic() - asked, 6),
                    "wait_seconds": round(waited, 6),
                }
                speed = tokens / line["train_seconds"]
                bar.set_postfix_str(f"loss {line['loss']:.3f}, {speed:,.0f} tokens/s", False)
                bar.update(count)

                epoch_ended = step % per_epoch == 0
                if epoch_ended:
                    line |= self._epoch_summary([*self.metrics.lines, line], state, stop)
                self.metrics.append(line | {"seconds": round(time.monotonic() - self.began, 3)})
                wishes = hosts.gather([stop.signal, self._save_is_due(step, saved_at)])
                signal, due = map(max, zip(*wishes, strict=True))
                if epoch_ended or signal or due:
                    self._save(state)
                    saved_at = time.monotonic()
                if signal:
                    stop.signal = signal
                    log.info(f"stopped and saved at step {step:,}; the same command resumes")
                    break
                if epoch_ended and not self._goes_on(line):
                    break
                asked = time.monotonic()

    @property
    def _last(self) -> int:
        return self.config.epochs * self.examples.steps_per_epoch

    def _calls(self, step: int) -> Iterator[tuple[int, int, Batches]]:
        """Each call's steps, and this process's tokens and batches for them.

        A call ends with its epoch, or at a checkpoint.
        """
        per_epoch, per_call = self.examples.steps_per_epoch, self.examples.steps_per_call
        size, ends = self.examples.per_step, (per_epoch, self.config.checkpoint_every or per_epoch)
        while step < self._last:
            count = min(per_call - step % per_epoch % per_call, *(n - step % n for n in ends))
            ours = batches(self.examples, step, count, self.devices.share(size))
            tokens = round(ours["weight"].sum(dtype=np.float64))
            yield count, tokens, self.devices.shard(ours, min(per_call, per_epoch), size)
            step += count

    def _epoch_summary(self, lines: list[Metric], state: State, stop: Stop) -> Metric:
        """Of the epoch that ends with `lines`. It is empty if a signal came."""
        scores = stop.unless_signalled(lambda: self.validate(state.params) if hosts.leads() else {})
        if (scores := hosts.gather(scores)[0]) is None:
            return {}
        epoch = lines[-1]["epoch"]
        summary = epoch_summary([line for line in lines if line["epoch"] == epoch])
        if not all(map(math.isfinite, scores.values())):
            raise Diverged("the validation score is", lines[-1]["step"])
        log.info(
            f"epoch {epoch}/{self.config.epochs}: loss {summary['train_loss']:.3f}, "
            + "".join(
                f"{name.replace('_', ' ')} {value:.{2 if value > 1 else 3}f}, "
                for name, value in scores.items()
            )
            + f"{summary['tokens_per_second']:,} tokens/s, {time.monotonic() - self.began:.0f} s"
        )
        return summary | scores

    def _goes_on(self, epochs_end: Metric) -> bool:
        if epochs_end["step"] == self._last:
            return False
        if self._out_of_patience():
            log.info(f"stopping early: no better in {self.config.patience} epochs (--patience)")
            return False
        self.watch(epochs_end)
        return True

    def _out_of_patience(self) -> bool:
        return 0 < self.config.patience <= epochs_since_best(self.metrics.lines)

    def _save_is_due(self, step: int, saved_at: float) -> bool:
        if self.config.checkpoint_every:
            return step % self.config.checkpoint_every == 0
        return time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES

    def _save(self, state: State) -> None:
        state = jax.device_get(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise Diverged("the weights are", int(state.step))
        self.checkpoints.save(
            state, self.config.keep, next(iter(ranked_steps(self.metrics.lines)), None)
        )


def _one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Makes each item in a thread while the caller works on the one before."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, iterator, None)
            yield item
