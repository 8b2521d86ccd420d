"""Data parallelism, and the only use of `pmap`: weights are replicated and batches are split."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import PyTree

from nnlm_jax.support import machine
from nnlm_jax.support.errors import UserError
from nnlm_jax.training import hosts
from nnlm_jax.training.programs import Shared, Staging

_AXIS = "devices"
ACCELERATOR_ROOM = 4


def sum_over_devices(tree: PyTree) -> PyTree:
    # On a single device, psum would still copy every gradient.
    return jax.lax.psum(tree, _AXIS) if jax.lax.axis_size(_AXIS) > 1 else tree


def join_over_devices(tree: PyTree) -> PyTree:
    """Every device's arrays, end to end."""
    return jax.lax.all_gather(tree, _AXIS, tiled=True) if jax.lax.axis_size(_AXIS) > 1 else tree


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
        """These, and as many of each other process's."""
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
    def room(self) -> int:
        """How many times a CPU's largest default batch suits them."""
        return 1 if self.are_cpus else ACCELERATOR_ROOM

    @property
    def memory(self) -> float:
        """The bytes that each has."""
        if self.are_cpus:
            return machine.memory() / len(self.local)
        return (self.local.members[0].memory_stats() or {}).get("bytes_limit", math.inf)

    def replicate(self, tree: PyTree) -> PyTree:
        mesh = jax.sharding.Mesh(self.local.members, (_AXIS,))
        return jax.device_put(tree, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))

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

    def updating(self, update: Callable[..., Any], deterministic: bool = False) -> Shared:
        """Compiles `update(state, shard, count, numbers)`, whose result is alike on each device."""
        return Shared(
            update, Pmap(self.members, arguments=4, updates=True, deterministic=deterministic)
        )

    def mapping(self, function: Callable[..., Any]) -> Shared:
        """Compiles `function(params, shard)`, which gives a result for each device."""
        return Shared(function, Pmap(self.members, arguments=2, updates=False))


@dataclass(frozen=True)
class Pmap(Staging):
    """The second argument is split among the devices, and each has the whole of the others."""

    devices: tuple[jax.Device, ...]
    arguments: int
    updates: bool  # whether one result, for all the devices, takes the first argument's place

    def staged(self, function: Callable[..., Any]) -> Any:
        return jax.pmap(
            function,
            _AXIS,
            in_axes=tuple(0 if n == 1 else None for n in range(self.arguments)),
            out_axes=None if self.updates else 0,
            donate_argnums=[0] if self.updates else [],
            devices=self.devices,
        )

    def traced(self, function: Callable[..., Any], *arguments: Any) -> Any:
        whole, shards, *rest = arguments
        shard = jax.tree.map(lambda array: array[0], shards)
        whole = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), whole)
        axes = [(_AXIS, len(self.devices))]
        return jax.make_jaxpr(function, axis_env=axes, return_shape=True)(whole, shard, *rest)


def find_devices(count: int | None) -> Devices:
    """This process's own."""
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
