"""Lets trainings and runs share compiled programs, without ever mistaking one for another.

JAX knows a function by its identity, so each training would compile its own. Here a function is
traced afresh, and known by what it computes. A key made of the settings would save the tracing, but
would miss an encoder that has been edited in a notebook.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import jax

_KEPT = 32
# Marks of what a program's text leaves out: constants that JAX has hoisted, and Python to call.
_UNSAID = ("jax.const", "callback")

_programs: dict[bytes, "Program"] = {}  # the last used last


class Program:
    """A staged function, for arguments of one shape."""

    def __init__(self, staged: Any, lowered: jax.stages.Lowered) -> None:
        self.run = staged
        sizes = lowered.compile().memory_analysis()
        self.bytes = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes if sizes else 0


class Shared:
    """As `stage(function)`, where `stage` is `jax.jit`, or a `pmap` over `devices`."""

    def __init__(
        self, function: Callable[..., Any], stage: Callable[..., Any] = jax.jit, devices: Any = ()
    ) -> None:
        self._function, self._stage, self._devices = function, stage, devices
        self._by_shapes: dict[Any, Program] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.program(*arguments).run(*arguments)

    def program(self, *arguments: Any) -> Program:
        leaves, structure = jax.tree.flatten(arguments)
        shapes = structure, *((jax.numpy.shape(x), jax.numpy.result_type(x)) for x in leaves)
        if shapes not in self._by_shapes:
            self._by_shapes[shapes] = self._found(arguments)
        return self._by_shapes[shapes]

    def _found(self, arguments: tuple[Any, ...]) -> Program:
        function, jaxprs = self._function, set()
        inner = jax.jit(lambda *traced: function(*traced), inline=True)  # which needs no hash

        def noting(*traced: Any) -> Any:
            jaxprs.add(str(inner.trace(*traced).jaxpr))
            return inner(*traced)

        staged = self._stage(noting)
        lowered = staged.lower(*arguments)
        text = lowered.as_text()
        if any(mark in text for mark in _UNSAID):
            return Program(staged, lowered)
        # The text has the constants' values, but not which arguments went unused. The jaxpr has.
        known_by = text, jaxprs, lowered.in_tree, lowered.out_tree, self._devices
        key = hashlib.sha256(repr(known_by).encode()).digest()
        program = _programs.pop(key) if key in _programs else Program(staged, lowered)
        _programs[key] = program
        if len(_programs) > _KEPT:
            del _programs[next(iter(_programs))]
        return program
