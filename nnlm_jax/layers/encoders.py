"""Fits an encoder in ordinary Flax between a language model's table and its head."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt32

from nnlm_jax.layers.basic import Table, rows
from nnlm_jax.layers.fast_paths import declares, has_declared
from nnlm_jax.layers.fused import as_dot_general, with_fast_gradient
from nnlm_jax.layers.noise import HASHED, key_by_rows
from nnlm_jax.support.errors import Mistake

Starts = Bool[Array, "batch time"] | None  # where each line of a packed segment begins

_LINEAR = nn.Dense, nn.DenseGeneral, nn.Einsum, nn.Conv
_PRODUCTS: ContextVar[DTypeLike] = ContextVar("products", default=jnp.float32)
_SHAPES = {
    False: "An encoder must give one vector an example, [batch, width], as h.reshape(len(e), -1) "
    "does. One that predicts at every place belongs in a SequenceConfig.",
    True: "A SequenceConfig's encoder must give a vector at each place, [batch, time, width].",
}


class Normalised(nn.Module):
    """`network(e, train)` gives h, which is normalised to meet U."""

    network: nn.Module
    dtype: DTypeLike
    at_each_place: bool = False  # else h is one vector for the whole window

    @nn.compact
    def __call__(
        self,
        E: Table,
        context: Int[Array, "batch window"],
        noise: UInt32[Array, " batch"] | None,
        **each: Array,
    ) -> Float[Array, "batch *time dim"]:
        e = rows(E, context)
        with _products_in(self.dtype):
            if noise is None or self.is_initializing():
                h = self._encoded(e)
            else:
                h = self._encoded_in_training(e, noise, each)
        self.sow("intermediates", "e", e)
        self.sow("intermediates", "h", h)
        return nn.RMSNorm(name="norm")(self._of_width(h, E.shape[1]))

    @nn.nowrap
    def _of_width(self, h: Array, dim: int) -> Array:
        return h

    def _encoded(self, e: Array) -> Array:
        arguments, keywords = _with_train(self.network, e, False)
        return self._checked(e, self.network(*arguments, **keywords))

    def _encoded_in_training(self, e: Array, noise: Array, each: dict[str, Any]) -> Any:
        """Each example has a key of its own, so its dropout is the same whichever device has it."""
        network, variables = self.network.unbind()
        if has_declared(type(network), "whole_batches"):
            with nn.intercept_methods(partial(_with_fast_products, self.dtype)):
                return network.apply(
                    variables, e, True, **each, rngs={"params": key_by_rows(noise)}
                )
        variables = jax.tree.map(with_fast_gradient, variables)

        def one(e: Array, seed: Array, own: dict[str, Any]) -> Array:
            arguments, keywords = _with_train(network, e, True)
            # Flax falls back on this stream for "dropout", and for any other name.
            rngs = {"params": jax.random.key(seed, impl=HASHED if self.at_each_place else None)}
            return self._checked(
                e, network.apply(variables, *arguments, **keywords, **own, rngs=rngs)
            )

        return jax.vmap(one)(e[:, None], noise, {k: x[:, None] for k, x in each.items()})[:, 0]

    @nn.nowrap
    def _checked(self, e: Array, h: Any) -> Array:
        kept = e.shape[: 2 if self.at_each_place else 1]
        if isinstance(h, jax.Array) and h.shape[:-1] == kept and h.size:
            return h.astype(jnp.float32)
        found = f"the shape {h.shape}" if isinstance(h, jax.Array) else f"a {type(h).__name__}"
        raise Mistake(
            f"{type(self.network).__name__} gives {found} for e of the shape {e.shape}. "
            + _SHAPES[self.at_each_place]
        )


@declares("row_updates")
class Projected(Normalised):
    """Its h may have any width. As in the NNLM, it is Ph that is normalised."""

    @nn.nowrap
    def _of_width(self, h: Array, dim: int) -> Array:
        return nn.Dense(dim, use_bias=False, dot_general=as_dot_general(self.dtype), name="P")(h)


@contextmanager
def _products_in(dtype: DTypeLike) -> Iterator[None]:
    """Flax's linear layers multiply in `dtype`, and all other arrays stay in float32.

    JAX's own switch for every product, BF16_BF16_F32, makes a step that XLA can't always compile
    for a GPU, and leaves out convolutions.
    """

    def narrowed(call: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
        layer = context.module
        if not (isinstance(layer, _LINEAR) and context.method_name == "__call__"):
            return call(*arguments, **keywords)
        vars(layer)["dtype"] = layer.dtype or dtype
        return call(*arguments, **keywords).astype(jnp.float32)

    before = _PRODUCTS.set(dtype)
    try:
        with nullcontext() if jnp.dtype(dtype) == jnp.float32 else nn.intercept_methods(narrowed):
            yield
    finally:
        _PRODUCTS.reset(before)


def _with_fast_products(
    dtype: DTypeLike, call: Callable, arguments: tuple, keywords: dict, context: Any
) -> Any:
    if isinstance(layer := context.module, nn.Dense):
        vars(layer).update(dtype=jnp.float32, dot_general=as_dot_general(dtype))
    return call(*arguments, **keywords)


def as_a_factor(array: Array) -> Array:
    """In the type of an encoder's products, for one that is not a Flax layer's."""
    return array.astype(_PRODUCTS.get())


def _with_train(network: nn.Module, e: Array, train: bool) -> tuple[tuple, dict[str, Any]]:
    names = list(inspect.signature(network.__call__).parameters)
    if "train" in names:
        return (e,), {"train": train}
    if len(names) < 2 or names[1] in ("deterministic", "kwargs"):  # the first would be inverted
        raise Mistake(
            f"{type(network).__name__}.__call__ takes ({', '.join(names)}), but an encoder is "
            "called with (e, train)."
        )
    return (e, train), {}
