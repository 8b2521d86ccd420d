"""Refuses a run that can't fit, before it has taken the memory."""

from typing import Any

import jax

from nnlm_jax.models.base import Model
from nnlm_jax.support.errors import Unworkable
from nnlm_jax.training.devices import Devices

MAX_STEPS = 2**31 - 1  # the step, and optax's count, are int32


def check_fits(model: Model, optimizer: Any, steps: int, devices: Devices) -> None:
    if steps > MAX_STEPS:
        raise Unworkable(
            f"This run would take {steps:,} steps, and the limit is {MAX_STEPS:,}. "
            "Raise --batch-size, or lower --epochs."
        )
    params = jax.eval_shape(lambda: model.initial_params(0))
    # Twice the weights: the second copy is a gradient, or a checkpoint being written.
    arrays = jax.tree.leaves([params, params, jax.eval_shape(optimizer.init, params)])
    needed = sum(4 * array.size for array in arrays)
    _check(needed, devices, "its weights alone", "--dim or --max-vocab")


def check_step_fits(compiled: jax.stages.Compiled, devices: Devices) -> None:
    if sizes := compiled.memory_analysis():
        needed = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
        _check(needed, devices, "a step", "--batch-size")


def _check(needed: int, devices: Devices, what: str, flags: str) -> None:
    if needed > devices.memory:
        raise Unworkable(
            f"Training this model needs {needed / 1e9:,.1f} GB for {what}, but a device "
            f"has {devices.memory / 1e9:,.1f} GB. Lower its sizes, such as {flags}."
        )
