"""Refuses a run that can't fit, before it has taken the memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jaxtyping import PyTree

from nnlm_jax.support.errors import Unworkable
from nnlm_jax.training.devices import Devices

MAX_STEPS = 2**31 - 1  # the step, and optax's count, are int32


@contextmanager
def within_memory() -> Iterator[None]:
    """For what the checks below can't foresee, such as another process on the same GPU."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)[:200]):
            raise
        detail = str(error).partition("\n")[0].removeprefix("RESOURCE_EXHAUSTED: ")[:120]
        raise Unworkable(
            f"Training ran out of memory ({detail or 'on the host'}). Lower --batch-size, --dim or "
            "--max-vocab, or stop other processes on the device. Earlier checkpoints are kept."
        ) from error


def check_steps(steps: int) -> None:
    if steps > MAX_STEPS:
        raise Unworkable(
            f"This run would take {steps:,} steps, and the limit is {MAX_STEPS:,}. "
            "Raise --batch-size, or lower --epochs."
        )


def check_weights_fit(shapes: PyTree, optimizer_size: int, devices: Devices) -> None:
    each = jax.tree.leaves(shapes, is_leaf=lambda node: isinstance(node, tuple))
    weights = sum(math.prod(shape) for shape in each if None not in shape)
    # Twice the weights: the second copy is a gradient, or a checkpoint being written.
    needed = 4 * (2 * weights + optimizer_size)
    _check(needed, devices, "its weights alone", "--dim or --max-vocab")


def check_step_fits(needed: int, devices: Devices) -> None:
    _check(needed, devices, "a step", "--batch-size")


def _check(needed: int, devices: Devices, what: str, flags: str) -> None:
    if needed > devices.memory:
        raise Unworkable(
            f"Training this model needs {needed / 1e9:,.1f} GB for {what}, but a device "
            f"has {devices.memory / 1e9:,.1f} GB. Lower its sizes, such as {flags}."
        )
