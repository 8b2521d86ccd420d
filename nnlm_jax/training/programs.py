"""Lets trainings and runs share compiled programs, without ever mistaking one for another.

JAX knows a function by its identity, so each training would compile its own. Here a function is
traced afresh, and known by what it computes. A key made of the settings would save the tracing, but
would miss an encoder that has been edited in a notebook.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

Function = Callable[..., Any]

# Without these, a GPU adds in whatever order its threads come, and picks kernels by timing them.
_SAME_BITS: Any = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_autotune_level": 0}
_KEPT = 32  # about ten trainings' worth

_programs: dict[bytes, "Program"] = {}


@dataclass(frozen=True)
class Staging:
    """How a function is compiled: by `jax.jit`, here."""

    deterministic: bool = field(default=False, kw_only=True)

    def staged(self, function: Function) -> Any:
        return jax.jit(function)

    def traced(self, function: Function, *arguments: Any) -> tuple[core.ClosedJaxpr, Any]:
        """With the shapes of its result."""
        return jax.make_jaxpr(function, return_shape=True)(*arguments)


class Program:
    """A compiled function, for arguments of one shape."""

    def __init__(self, function: Function, staging: Staging, arguments: tuple[Any, ...]) -> None:
        self.function = function  # the latest to compute this, should JAX ever trace it again
        self.run = staging.staged(lambda *traced: self.function(*traced))
        compiled = self.run.lower(*arguments).compile(_SAME_BITS if staging.deterministic else None)
        if staging.deterministic:  # `pmap` takes no options, so its own call would lack them
            self.run = compiled
        sizes = compiled.memory_analysis()
        self.bytes = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes if sizes else 0


class Shared:
    """As `staging.staged(function)`."""

    def __init__(self, function: Function, staging: Staging | None = None) -> None:
        self.function, self.staging = function, staging or Staging()
        self._by_shapes: dict[Any, Program] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.program(*arguments).run(*arguments)

    def program(self, *arguments: Any) -> Program:
        leaves, structure = jax.tree.flatten(arguments)
        shapes = structure, *((jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        if shapes not in self._by_shapes:
            self._by_shapes[shapes] = self._found(arguments)
        return self._by_shapes[shapes]

    def _found(self, arguments: tuple[Any, ...]) -> Program:
        jaxpr, result = self.staging.traced(lambda *traced: self.function(*traced), *arguments)
        text = repr([jaxpr, jax.tree.structure((arguments, result)), self.staging])
        if "callback" in text:  # whose Python the text doesn't show
            return Program(self.function, self.staging, arguments)
        digest = hashlib.sha256(text.encode())
        for constant in _constants(jaxpr):
            is_key = jnp.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
        if (key := digest.digest()) not in _programs:
            _programs[key] = Program(self.function, self.staging, arguments)
        _programs[key].function = self.function
        return _programs[key]


def forget_if_many() -> None:
    """Between trainings. JAX keeps whatever `pmap` compiles until all its caches are cleared."""
    if len(_programs) > _KEPT:
        _programs.clear()
        jax.clear_caches()


def _constants(node: Any) -> Iterator[Any]:
    """The values in a jaxpr, and in those inside it, of which its text has only the shapes."""
    if isinstance(node, core.ClosedJaxpr):
        yield from node.consts
        node = node.jaxpr
    if isinstance(node, core.Jaxpr):
        parts = [
            *node.outvars,
            *(x for eqn in node.eqns for x in (*eqn.invars, *eqn.params.values())),
        ]
        yield from _constants(parts)
    elif isinstance(node, core.Literal):
        yield node.val
    elif isinstance(node, np.ndarray):
        yield node
    elif isinstance(node, tuple | list):
        for part in node:
            yield from _constants(part)
