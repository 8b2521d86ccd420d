"""Checkpoints, and the only use of Orbax. They hold NumPy arrays, so they suit any devices."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree
from orbax.checkpoint import checkpoint_managers as policies

from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training import hosts
from nnlm_jax.training.metrics import MetricsRecord
from nnlm_jax.training.step import State

T = TypeVar("T")


_PLAIN_PATH = re.compile(r"[\w ./:+,=@~()-]*")
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._none_yet = self._folder.with_name(f".no-{folder.name}-yet")

    def await_first(self) -> None:
        """Leaves a mark until the first is saved. It tells a killed attempt from a deletion."""
        self._none_yet.touch()

    def are_missing(self) -> bool:
        return not (self._none_yet.exists() or self.steps())

    def steps(self) -> list[int]:
        """Those that are whole: Orbax names a checkpoint for its step only once it is written."""
        return sorted(int(path.name) for path in self._folder.glob("*") if path.name.isdecimal())

    def save(
        self, state: State, keep: int, also: Sequence[int], line: MetricsRecord | None = None
    ) -> None:
        """Saves the state, then deletes all but the latest `keep` and the steps `also`.

        It keeps a copy of `line`, its line of metrics. Every process of a run must call it.
        """
        preserved = [policies.LatestN(keep), policies.CustomSteps(list(also))]
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(preserved),
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            lightweight_initialize=True,
        )
        step, params, optimizer = jax.tree.map(np.asarray, state)
        # As a flat list, so that the format doesn't follow optax's class and field names.
        items = {"params": params, "optimizer": jax.tree.leaves(optimizer)}
        args = {name: ocp.args.PyTreeSave(tree) for name, tree in items.items() if tree}
        types = ocp.type_handlers.create_type_handler_registry(
            # Nothing changes the arrays meanwhile, so Orbax needn't copy them.
            (np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)),
            (jax.Array, ocp.type_handlers.ArrayHandler()),  # unused, but it warns without one
        )
        handlers = {name: ocp.PyTreeCheckpointHandler(type_handler_registry=types) for name in args}
        is_first = not self.steps()
        try:
            with (
                self._plainly_named() as folder,
                ocp.CheckpointManager(folder, options=options, item_handlers=handlers) as manager,
            ):
                composite = ocp.args.Composite(**args)
                manager.save(int(step), args=composite, force=True, custom_metadata=line)
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            full = shutil.disk_usage(self._folder.parent).free < 1 << 20
            raise UserError(
                f"The checkpoint of step {step} can't be written to {self._folder}: "
                f"{'the disk is full' if full else _reason(error)}. Earlier checkpoints are "
                "intact, and the same command resumes from the last."
            ) from error
        self._none_yet.unlink(missing_ok=True)
        if is_first and hosts.leads():
            self._read_back(int(step), params)

    def save_weights(self, state: State) -> None:
        """A snapshot: it has no optimiser's state, and deletes no other."""
        self.save(jax.device_get(state._replace(optimizer=())), 1, self.steps())

    def line(self, step: int) -> MetricsRecord | None:
        """The one that `save` was given."""
        with suppress(OSError, ValueError, KeyError):
            path = self._folder / str(step) / "_CHECKPOINT_METADATA"
            return json.loads(path.read_bytes())["custom_metadata"] or None
        return None

    def params(self, steps: Sequence[int], shapes: PyTree) -> tuple[int, PyTree]:
        """The weights of the first of `steps` that can be read."""
        return self._first_readable(steps, lambda step: self._read(step, "params", shapes))

    def resume(self, like: State, steps: Sequence[int]) -> State:
        """The latest of `steps` that can be read. Later ones are deleted, to be trained again."""
        structure = jax.tree.structure(like.optimizer)
        params, leaves = jax.tree.map(np.shape, (like.params, jax.tree.leaves(like.optimizer)))

        def read(step: int) -> State:
            saved = leaves and self._read(step, "optimizer", leaves)  # some optimisers keep nothing
            optimizer = jax.tree.unflatten(structure, saved)
            return State(jax.numpy.int32(step), self._read(step, "params", params), optimizer)

        step, state = self._first_readable(steps[::-1], read)
        hosts.check_alike({"the checkpoint that they can read": step})
        self.delete_after(step)
        return state

    def delete_after(self, step: int) -> None:
        for later in self.steps():
            if later > step and hosts.leads():
                shutil.rmtree(self._folder / str(later))

    @contextmanager
    def _plainly_named(self) -> Iterator[Path]:
        """Orbax takes `[` for a pattern and a backslash for a slash, and drops `link/..`."""
        folder = self._folder.resolve()
        if _PLAIN_PATH.fullmatch(folder.as_posix()):
            yield folder
            return
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            (link := Path(scratch, self._folder.name)).symlink_to(folder, target_is_directory=True)
            yield link

    def _read_back(self, step: int, params: PyTree) -> None:
        """So that a place where Orbax fails shows at once. The smallest array stands for all."""
        smallest = min(jax.tree.leaves(params), key=np.size)
        shapes = jax.tree.map(lambda leaf: leaf.shape if leaf is smallest else ..., params)
        try:
            self._read(step, "params", shapes)
        except Exception as error:
            raise UserError(
                f"The first checkpoint can't be read back from {self._folder} ({_reason(error)}). "
                "Choose another --out."
            ) from error

    def _first_readable(self, steps: Sequence[int], read: Callable[[int], T]) -> tuple[int, T]:
        faults: list[str] = []
        for step in steps:
            try:
                found = read(step)
            except Exception as error:  # each file that can be cut short fails in its own way
                faults.append(f"{self._folder / str(step)} is damaged ({_reason(error)})")
                continue
            for fault in faults:
                log.warning(f"{fault}; using the checkpoint of step {step}.")
            return step, found
        raise UserError("; ".join(faults) + ".")

    def _read(self, step: int, item: str, shapes: PyTree) -> PyTree:
        """A shape may have None for a length that only the checkpoint knows. `...` skips one."""
        wanted, structure = jax.tree.flatten(shapes, is_leaf=lambda node: isinstance(node, tuple))
        as_numpy = jax.tree.unflatten(structure, [ocp.RestoreArgs(np.ndarray)] * len(wanted))
        like = jax.tree.unflatten(structure, [ocp.PLACEHOLDER if s is ... else 0 for s in wanted])
        # Else Orbax would wait for every other process to open it too.
        alone = ocp.options.MultiprocessingOptions(active_processes={jax.process_index()})
        handler = ocp.PyTreeCheckpointHandler()
        with (
            self._plainly_named() as folder,
            ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
        ):
            tree = checkpointer.restore(folder / str(step) / item, item=like, restore_args=as_numpy)
        # Orbax checks no shape when it restores into NumPy.
        for shape, array in zip(wanted, jax.tree.leaves(tree), strict=True):
            lengths = () if shape is ... else zip(shape, array.shape, strict=True)
            if any(n not in (None, found) for n, found in lengths):
                raise ValueError("its arrays don't fit the run's settings and vocabulary")
        return tree


def _reason(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if no_room := _NO_ROOM.search(str(error)):
        return no_room[0].lower()
    return str(error).partition("\n")[0][:120] or type(error).__name__
