"""The fast paths that a class or a method can declare.

A declaration is not inherited by a subclass, nor by a method that overrides the declared one. So
code that changes a model falls back on the plain path, which runs that code as it is written.

kernel        On a config: its model's `kernel` takes the same step as the model's JAX code.
looped_steps  On a config: its step is fast inside a compiled loop on a CPU. A convolution's
              gradient, for one, is 30 times slower there.
packed_lines  On a sequence model's config: its encoder takes `starts`, and sees nothing from before
              the last of those, so one segment can hold several lines.
traced_rates  On a config's `optimizer`: the rates and the number of steps may be tracers, so that
              trials share one compiled step.
row_updates   On a language model, its encoder and its config's `optimizer`: ids only index the
              tables, so a step can work on just the rows in use.
whole_batches On a sequence model's encoder: it keeps its examples apart, and draws only arrays with
              a row for each, so training can give it the batch whole and not an example at a time.
row_form      On a `RowModel`'s `row_loss` and on each part of its `batch_loss`: the two compute the
              same loss, so a step can take the gradient of the first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

FastPath = Literal[
    "kernel",
    "looped_steps",
    "packed_lines",
    "traced_rates",
    "row_updates",
    "whole_batches",
    "row_form",
]
T = TypeVar("T")

# Whether the step that is being traced is for a CPU. Forms that save a CPU passes over memory give
# a GPU more kernels to launch, which at these sizes is what its time goes on.
ON_CPU = ContextVar("on_cpu", default=True)


@contextmanager
def tracing(on_cpu: bool) -> Iterator[None]:
    before = ON_CPU.set(on_cpu)
    try:
        yield
    finally:
        ON_CPU.reset(before)


def declares(*paths: FastPath) -> Callable[[T], T]:
    def mark(owner: Any) -> Any:
        owner.fast_paths = paths
        return owner

    return mark


def has_declared(owner: Any, path: FastPath) -> bool:
    return path in vars(owner).get("fast_paths", ())
