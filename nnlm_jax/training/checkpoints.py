"""Checkpoints, and the only use of Orbax. They hold NumPy arrays, so they suit any devices."""

import shutil
from collections.abc import Callable, Sequence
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
from nnlm_jax.training.step import State

T = TypeVar("T")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def steps(self) -> list[int]:
        """Those that are whole: Orbax names a checkpoint for its step only once it is written."""
        return sorted(int(path.name) for path in self._folder.glob("*") if path.name.isdecimal())

    def save(self, state: State, keep: int, best: int | None) -> None:
        """Saves the state, and then deletes all but the latest `keep` and the step `best`.

        Every process of a run must call it.
        """
        preserved = [policies.LatestN(keep), policies.CustomSteps([] if best is None else [best])]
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
        # Nothing changes the arrays meanwhile, so Orbax needn't copy them.
        as_they_are = np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)
        types = ocp.type_handlers.create_type_handler_registry(as_they_are)
        handlers = {name: ocp.PyTreeCheckpointHandler(type_handler_registry=types) for name in args}
        try:
            with ocp.CheckpointManager(
                self._folder, options=options, item_handlers=handlers
            ) as manager:
                manager.save(int(step), args=ocp.args.Composite(**args), force=True)
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            full = shutil.disk_usage(self._folder.parent).free < 1 << 20
            raise UserError(
                f"The checkpoint of step {step} can't be written to {self._folder}: "
                f"{'the disk is full' if full else _reason(error)}. Earlier checkpoints are "
                "intact, and the same command resumes from the last."
            ) from error

    def params(self, steps: Sequence[int], shapes: PyTree) -> tuple[int, PyTree]:
        """The weights of the first of `steps` that can be read."""
        return self._first_readable(steps, lambda step: self._read(step, "params", shapes))

    def resume(self, like: State) -> State:
        """The latest state that can be read. Later ones are deleted, to be trained again."""
        structure = jax.tree.structure(like.optimizer)
        params, leaves = jax.tree.map(np.shape, (like.params, jax.tree.leaves(like.optimizer)))

        def read(step: int) -> State:
            saved = leaves and self._read(step, "optimizer", leaves)  # some optimisers keep nothing
            optimizer = jax.tree.unflatten(structure, saved)
            return State(jax.numpy.int32(step), self._read(step, "params", params), optimizer)

        step, state = self._first_readable(self.steps()[::-1], read)
        hosts.check_alike({"the checkpoint that they can read": step})
        for later in self.steps():
            if later > step and hosts.leads():
                shutil.rmtree(self._folder / str(later))
        return state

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
        """A shape may have None for a length that only the checkpoint knows."""
        wanted, structure = jax.tree.flatten(shapes, is_leaf=lambda node: isinstance(node, tuple))
        as_numpy = jax.tree.unflatten(structure, [ocp.RestoreArgs(np.ndarray)] * len(wanted))
        # Else Orbax would wait for every other process to open it too.
        alone = ocp.options.MultiprocessingOptions(active_processes={jax.process_index()})
        handler = ocp.PyTreeCheckpointHandler()
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            tree = checkpointer.restore(
                self._folder / str(step) / item, item=as_numpy, restore_args=as_numpy
            )
        # Orbax checks no shape when it restores into NumPy.
        for shape, array in zip(wanted, jax.tree.leaves(tree), strict=True):
            if any(n not in (None, found) for n, found in zip(shape, array.shape, strict=True)):
                raise ValueError("its arrays don't fit the run's settings and vocabulary")
        return tree


def _reason(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0][:120] or type(error).__name__
