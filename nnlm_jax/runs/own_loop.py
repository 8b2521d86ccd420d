"""`prepare`: a model's parts, for a training loop of one's own."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from nnlm_jax.data.batches.examples import batches
from nnlm_jax.data.read.sources import Data
from nnlm_jax.models.base import Batch
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.fit import ready
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import ModelLike, name_of
from nnlm_jax.runs.resolve import given_settings, resolve
from nnlm_jax.runs.run import Folder, Run, load
from nnlm_jax.runs.setup import Setup
from nnlm_jax.runs.validation import held_out_fit, validation
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import Spec, as_json
from nnlm_jax.training.loop import FailedCheck
from nnlm_jax.training.metrics import FAULT, metrics_log
from nnlm_jax.training.step import State, with_step

_LOOP_SETTING = Spec("settings", bool | int | float | str | tuple | None, True, True)


def prepare(model: ModelLike = "nnlm", data: Data = None, **settings: Any) -> "Parts":
    """The `Parts` that `train` would start from. A model of two stages has its first trained here.

    Args:
        model: As for `train`: any that has a gradient.
        data: As for `train`.
        **settings: As for `train`. Those of its loop, such as `epochs`, are yours to use or not.
    """
    kind, given = given_settings(model, settings)
    if not issubclass(kind, TrainConfig):
        raise UserError(f"{name_of(kind)} is counted, so it has no gradient. Use train.")
    with tempfile.TemporaryDirectory() as scratch:  # for any first stage
        return Parts(ready(resolve(kind, given, data, own_loop=True), RunFolder(scratch)))


class Parts:
    """What a training loop needs, as `prepare` gives it.

    Attributes:
        params: the starting weights, a nested dict of arrays.
        model: the Flax module.
        config: every setting, with the defaults that depend on the text filled in.
        vocab: as a `Run` has it.
        steps_per_epoch: how many batches an epoch has, for a schedule.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup, self._validate = setup, validation(setup)
        self._loss, self.model = jax.jit(self._mean_loss), setup.training_model
        self.config, self.vocab = setup.spec.config, setup.spec.vocab
        self.params: PyTree = setup.warm_start.params(setup.model, setup.spec)
        self.steps_per_epoch = setup.examples.steps_per_epoch

    def batches(self, epoch: int = 0) -> Iterator[dict[str, np.ndarray]]:
        """An epoch's batches, in the order that `train` takes them: dicts of arrays of one shape.

        "weight" says how many tokens each example counts for. It is 0 where a batch is filled up.
        "step" is the batch's number in the run, from which the sampled head takes its words.

        Args:
            epoch: From 0. Each has its own order.
        """
        if epoch < 0:
            raise UserError(f"epoch must be 0 or more, not {epoch}.")
        examples, last = self._setup.examples, (epoch + 1) * self.steps_per_epoch
        for step in range(epoch * self.steps_per_epoch, last, examples.steps_per_call):
            some = batches(examples, step, count := min(examples.steps_per_call, last - step))
            for i in range(count):
                yield with_step({name: array[i] for name, array in some.items()}, step + i)

    def loss(self, params: PyTree, batch: Batch, key: Array) -> Array:
        """The batch's mean loss, a scalar, in the unit of a run's `loss`. It is compiled.

        Args:
            params: The weights. Vectors under `freeze_vectors` get no gradient.
            batch: One of `batches`.
            key: For dropout and noise words. Give each step another.
        """
        return self._loss(params, batch, key)

    def save(self, params: PyTree, out: Folder, **settings: Any) -> Run:
        """Validates the weights, and saves them as a run.

        If a language model of your own fails its check, they are saved with no score, and this
        raises `UserError`.

        Args:
            params: Shaped as `params` is.
            out: A new folder, or one that `save` has written under the same settings, whose
                weights it then replaces.
            **settings: Those of your loop, such as `optimizer="adam"`, as numbers or strings.
                `compare` shows them, and takes runs that agree in them for seeds of one row.
        """
        params, folder = jax.device_get(params), RunFolder(out)
        if jax.tree.map(np.shape, params) != (shapes := self.model.shapes()):
            raise UserError(f"The weights must be shaped as parts.params is: {shapes}.")
        params = jax.tree.map(
            lambda new, old: np.asarray(new, old.dtype), params, self._setup.shapes.params
        )
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
            raise UserError("Some of the weights are not finite, so nothing was saved.")
        settings = {name: as_json(_LOOP_SETTING.checked(x)) for name, x in settings.items()}
        folder.check_usable()
        folder.check_outside(self._setup.source)
        params = jax.device_get(held_out_fit(self._setup)(params))
        fault = self._setup.fault(params)
        scores = {FAULT: fault} if fault else self._validate(params)
        with folder.training(replace(self._setup.spec, own_loop=True, loop_settings=settings)):
            step = max(folder.checkpoints.steps(), default=0) + 1
            seconds = round(time.monotonic() - self._setup.started, 3)
            line = {"step": step, "epoch": step, "seconds": seconds} | scores
            folder.checkpoints.save(State(jnp.int32(step), params, ()), 1, (), line)
            with metrics_log(folder.metrics, [], tensorboard=False) as metrics:
                metrics.append(line)
        if fault:
            raise FailedCheck(fault)
        return load(folder.path, model=type(self.config))

    def __repr__(self) -> str:
        return (
            f"Parts(model={self._setup.spec.name!r}, vocab={len(self.vocab)}, "
            f"steps_per_epoch={self.steps_per_epoch})"
        )

    def _mean_loss(self, params: PyTree, batch: Batch, key: Array) -> Array:
        if (frozen := self._setup.frozen) is not None:
            E = params["E"]
            params = params | {"E": jnp.where(frozen[:, None], jax.lax.stop_gradient(E), E)}
        return self.model.batch_loss(params, batch, key) / jnp.maximum(batch["weight"].sum(), 1)
