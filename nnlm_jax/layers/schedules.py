"""Learning rates by the share of a run that is done, so that its length need not be compiled in."""

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

_WARM_UP_SHARE = 0.03


def falling(rate: ArrayLike, steps: ArrayLike) -> optax.Schedule:
    """From `rate` to 0, in a straight line."""
    by_share = optax.linear_schedule(rate, 0.0, 1)
    return lambda step: by_share(step / jnp.float32(steps))


def rising_then_falling(rate: ArrayLike, steps: ArrayLike) -> optax.Schedule:
    """`falling`, after a short warm-up."""
    rise, fall = optax.linear_schedule(0.0, rate, 1), falling(rate, steps)
    warm_up = _WARM_UP_SHARE * jnp.float32(steps)
    return lambda step: jnp.minimum(rise((step + 1) / warm_up), fall(step))
