"""Fast training steps for a CPU, in NumPy and Numba. Tests compare each with its step in JAX.

This module is their interface to the updater, and doesn't import Numba.
"""

from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import cores

Tables = dict[str, np.ndarray]
Floats = NDArray[np.float32]
Places = NDArray[np.uint32]

STRIP_WIDTH = 64  # columns that a kernel holds in its registers

# A kernel's share of the cores, where several models train at once.
THREADS: ContextVar[int] = ContextVar("threads", default=0)


def own_cores() -> int:
    return THREADS.get() or cores()


class Kernel(Protocol):
    @property
    def feeders(self) -> int:
        """How many threads should prepare its batches, beside its own."""

    def size(self, params: Tables, examples: int) -> int:
        """The bytes of memory that `load` would allocate."""

    def load(self, params: Tables, moments: Any, frozen: np.ndarray | None, examples: int) -> None:
        """Copies the state into the kernel's layout, with buffers for `examples` in a step."""

    def unload(self) -> tuple[Tables, Any]:
        """A copy of the weights and of the optimiser's state, in JAX's layout."""

    def prepared(self, batches: Tables, steps: NDArray[np.int64], bits: NDArray[np.uint32]) -> Any:
        """The argument of `run`, made from these steps' batches and their keys' random bits."""

    def run(self, prepared: Any) -> NDArray[np.float64]:
        """Takes the training steps, and returns each step's summed loss."""


def checked_ids(ids: np.ndarray, rows: int) -> NDArray[np.uint32]:
    """Kernels don't check bounds, so every id must pass this check first."""
    ids = np.ascontiguousarray(ids, np.int32).view(np.uint32)
    if ids.max(initial=0) >= rows:
        raise UserError(
            f"The text has an id beyond the vocabulary's {rows:,}, so its cache is damaged. "
            "Delete nnlm_jax/ in the datasets cache."
        )
    return ids
