"""Weights from along the course of training, for study. Unlike checkpoints, none is deleted."""

import math
from dataclasses import dataclass

import jax

from nnlm_jax.training.checkpoints import Checkpoints
from nnlm_jax.training.step import State


@dataclass(frozen=True)
class Snapshots:
    saved: Checkpoints
    planned: tuple[int, ...]  # their steps, in order

    def steps_to_next(self, step: int) -> float:
        return next((later - step for later in self.planned if later > step), math.inf)

    def save(self, state: State) -> None:
        self.saved.save(jax.device_get(state._replace(optimizer=())), 1, self.saved.steps())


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
