"""One training step, without a run around it."""

import jax
import jax.numpy as jnp
import numpy as np

from nnlm_jax.training.devices import find_devices
from nnlm_jax.training.step import State, make_step, many

KEY = jax.random.fold_in(jax.random.key(0), 0)  # the first step's


def random_params(model, scale=0.5):
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: model.initial_params(0))
    return jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype("f") * scale, shapes)


def one_step(model, optimizer, params, batch, devices=1):
    """The summed loss, and the weights after it."""
    steps, devices = many(make_step(model, optimizer, 0, 1, None)), find_devices(devices)
    update = devices.updating(lambda state, shard, count, _: steps(state, shard, count))
    state = State(np.int32(0), jax.tree.map(jnp.array, params), optimizer.init(params))
    shards = devices.shard(jax.tree.map(lambda a: a[None], batch), 1, len(batch["weight"]))
    state, losses = update(state, shards, 1, None)
    return float(losses[0]), state.params
