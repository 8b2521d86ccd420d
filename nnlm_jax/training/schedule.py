"""The steps at which a run validates, keeps a snapshot, and ends."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nnlm_jax.data.batches.examples import Examples, tokens_seen
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.devices import check_steps

_MOST_VALIDATIONS = 100_000


@dataclass(frozen=True)
class Schedule:
    """It follows from the examples alone, so a run that resumes has the same one on any devices."""

    per_epoch: int
    last: int
    validations: tuple[int, ...]  # besides those at the epochs' ends
    snapshots: tuple[int, ...]

    @classmethod
    def of(cls, config: TrainConfig, examples: Examples, earlier: Sequence[int] = ()) -> "Schedule":
        """`earlier` has the run's budget before each --extend, as it keeps those snapshots."""
        budgets = sorted({min(n, config.budget[1]) for n in (*earlier, config.budget[1])})
        ends = [n * examples.steps_per_epoch for n in budgets]
        if config.max_tokens:
            check_steps(config.max_tokens // examples.batch_size)
            ends = _steps_at(budgets, examples)
        check_steps(last := ends[-1])
        validations = []
        if every := config.validate_every:
            if last * examples.batch_size > every * _MOST_VALIDATIONS:
                raise UserError(f"--validate-every {every} is in tokens, and is far too few.")
            validations = _steps_at(range(every, 2**63, every), examples, last)
        if isinstance(config.snapshots, tuple):
            snapshots = _steps_at(sorted(config.snapshots), examples, last)
        else:
            snapshots = [*snapshot_steps(config.snapshots or 0, ends)]
        return cls(examples.steps_per_epoch, last, tuple(validations), tuple(snapshots))

    def ends_epoch(self, step: int) -> bool:
        """The run's end does, even if that epoch is not whole."""
        return step % self.per_epoch == 0 or step == self.last

    def validates(self, step: int) -> bool:
        return self.ends_epoch(step) or step in self.validations

    def next_stop(self, step: int) -> int:
        """The first later step at which there is more to do than to train."""
        each = self.validations, self.snapshots
        later = (n for steps in each for n in steps[bisect_right(steps, step) :][:1])
        return min(self.last, step - step % self.per_epoch + self.per_epoch, *later)


def _steps_at(amounts: Iterable[int], examples: Examples, last: float = math.inf) -> list[int]:
    """For each rising number of tokens, the first step that has seen so many, up to `last`."""
    chunks, steps, before = tokens_seen(examples), [], 0
    totals = next(chunks)
    for amount in amounts:
        while totals[-1] < amount and before + len(totals) <= last:
            before, totals = before + len(totals), next(chunks)
        if (step := amount and before + int(totals.searchsorted(amount)) + 1) > last:
            break
        steps.append(step)
    return steps


def snapshot_steps(count: int, ends: list[int]) -> tuple[int, ...]:
    """Step 0, and then evenly in log steps to the first end, as far as whole steps allow.

    Each later end is an extension's, which goes on at about the same ratio.
    """
    steps, ratio = [0, 1][:count], 1.0
    for left in reversed(range(count - 2)):
        ratio = (ends[0] / steps[-1]) ** (1 / (left + 1))
        steps.append(min(max(round(steps[-1] * ratio), steps[-1] + 1), ends[0]))
    if count == 2:
        steps[1] = ends[0]
    for start, end in zip(ends, ends[1:] if count > 1 else (), strict=False):
        more = math.ceil(math.log(end / start) / math.log(ratio)) if ratio > 1 else 1
        steps += [round(start * (end / start) ** ((n + 1) / more)) for n in range(more)]
    return tuple(sorted(set(steps)))
