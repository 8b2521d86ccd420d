"""The devices: data parallelism over them, by the only use of `pmap`, and what fits on them."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import PyTree

from nnlm_jax.support import machine
from nnlm_jax.support.errors import Unworkable, UserError
from nnlm_jax.training import hosts

_AXIS = "devices"
ACCELERATOR_BATCH_MULTIPLIER = 4


def device_count() -> int:
    """Inside a step."""
    return jax.lax.axis_size(_AXIS)


def sum_over_devices(tree: PyTree) -> PyTree:
    # On a single device, psum would still copy every gradient.
    return jax.lax.psum(tree, _AXIS) if device_count() > 1 else tree


def join_over_devices(tree: PyTree) -> PyTree:
    """Every device's arrays, end to end."""
    return jax.lax.all_gather(tree, _AXIS, tiled=True) if device_count() > 1 else tree


def as_on_first_device(tree: PyTree) -> PyTree:
    is_first = jax.lax.axis_index(_AXIS) == 0
    return sum_over_devices(jax.tree.map(lambda array: jax.numpy.where(is_first, array, 0), tree))


@dataclass(frozen=True)
class Devices:
    members: tuple[jax.Device, ...]  # those of one process lie side by side

    def __len__(self) -> int:
        return len(self.members)

    def __str__(self) -> str:
        spread = len(self) // len(self.local)
        hosts = f", in {spread} processes" if spread > 1 else ""
        return f"{len(self)} × {self.members[0].device_kind}{hosts}"

    @property
    def local(self) -> "Devices":
        return Devices(tuple(d for d in self.members if d.process_index == jax.process_index()))

    def with_other_hosts(self) -> "Devices":
        """These devices, and the same number from each other process."""
        if hosts.processes() == 1:
            return self
        each = (jax.local_devices(i)[: len(self)] for i in range(jax.process_count()))
        return Devices(tuple(chain.from_iterable(each)))

    @property
    def are_cpus(self) -> bool:
        return self.members[0].platform == "cpu"

    @property
    def precision(self) -> Literal["float32", "bfloat16"]:
        return "float32" if self.are_cpus else "bfloat16"

    @property
    def batch_multiplier(self) -> int:
        """Their largest default batch, as a multiple of a CPU's."""
        return 1 if self.are_cpus else ACCELERATOR_BATCH_MULTIPLIER

    @property
    def memory(self) -> float:
        """The bytes that each device has."""
        if self.are_cpus:
            return machine.memory() / len(self.local)
        return (self.local.members[0].memory_stats() or {}).get("bytes_limit", math.inf)

    def replicate(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, self._everywhere)

    def replicated(self, shapes: PyTree) -> PyTree:
        """The shapes of what `replicate` would give."""
        each = partial(jax.ShapeDtypeStruct, sharding=self._everywhere)
        return jax.tree.map(lambda leaf: each(leaf.shape, leaf.dtype), shapes)

    @property
    def _everywhere(self) -> jax.NamedSharding:
        mesh = jax.sharding.Mesh(self.local.members, (_AXIS,))
        return jax.NamedSharding(mesh, jax.sharding.PartitionSpec())

    def share(self, examples: int) -> slice:
        """Those of a batch's examples that fall to this process."""
        each, local = -(-examples // len(self)), self.local.members
        first = self.members.index(local[0])
        return slice(each * first, each * (first + len(local)))

    def shard(self, batches: PyTree, steps: int, examples: int) -> PyTree:
        """[steps, share, ...] to [local device, steps, examples / devices, ...], padded with 0."""
        each, local = -(-examples // len(self)), len(self.local)

        def split(array: np.ndarray) -> np.ndarray:
            full = np.zeros((steps, each * local, *array.shape[2:]), array.dtype)
            full[: array.shape[0], : array.shape[1]] = array
            return full.reshape(steps, local, each, *array.shape[2:]).swapaxes(0, 1)

        return jax.tree.map(split, batches)

    def updating(self, update: Callable[..., Any]) -> Any:
        """Compiles `update(state, shard, count, arguments)`, whose result all devices agree on."""
        axes: Any = {"in_axes": (None, 0, None, None), "out_axes": None}
        return jax.pmap(update, _AXIS, **axes, donate_argnums=[0], devices=self.members)

    def mapping(self, function: Callable[..., Any]) -> Any:
        """Compiles `function(params, shard)`, which gives a result for each device."""
        return jax.pmap(function, _AXIS, in_axes=(None, 0), devices=self.members)


def find_devices(count: int | None) -> Devices:
    """The first `count` of this process's devices. By default, all its GPUs or TPUs, or one CPU."""
    if count is not None and count > jax.config.values["jax_num_cpu_devices"]:
        with contextlib.suppress(RuntimeError):  # JAX has started: make do with what it has
            jax.config.update("jax_num_cpu_devices", count)
    found = jax.local_devices()
    on_cpu = found[0].platform == "cpu"
    count = count or (1 if on_cpu else len(found))
    if count > len(found):
        advice = (
            " It makes CPU devices only as it starts: restart Python, and first run "
            f'jax.config.update("jax_num_cpu_devices", {count}).'
        )
        raise UserError(
            f"--devices {count}, but JAX has {len(found)} × {found[0].device_kind}."
            + (advice if on_cpu else "")
        )
    return Devices(tuple(found[:count]))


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
            "Raise --batch-size, or lower --epochs or --max-tokens."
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
