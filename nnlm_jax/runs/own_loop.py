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
from nnlm_jax.data.sources import Data, open_source
from nnlm_jax.inference.abilities import Abilities
from nnlm_jax.models.base import Batch
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.job import Job
from nnlm_jax.runs.origin import with_parents_text
from nnlm_jax.runs.request import ModelLike, Request
from nnlm_jax.runs.run import Run, load
from nnlm_jax.runs.snapshot import Folder, restore
from nnlm_jax.runs.text import TrainingText
from nnlm_jax.runs.trainer import Training
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.devices import find_devices
from nnlm_jax.training.logbook import metrics_log
from nnlm_jax.training.step import State


def prepare(model: ModelLike = "nnlm", data: Data = None, **settings: Any) -> "Parts":
    """The `Parts` that `train` would start from. A model of two stages has its first trained here.

    Args:
        model: As for `train`: any that has a gradient.
        data: As for `train`.
        **settings: As for `train`. Those of its loop, such as `epochs`, are yours to use or not.
    """
    request, data = with_parents_text(Request.of(model, settings), data, None)
    if not isinstance(config := request.config, TrainConfig):
        raise UserError(f"{request.name} is counted, so it has no gradient. Use train.")
    text = TrainingText(open_source(data, config))

    def first_stage(first: Request) -> Abilities:
        log.info("training the first stage, which the model is built on")
        with tempfile.TemporaryDirectory() as folder:
            Training(first, text, RunFolder(folder)).run()
            return restore(folder, kinds=[first.kind]).abilities

    job = Job.settled(request, text, find_devices(config.devices), None)
    return Parts(job.noted(first_stage).checked(), text)


class Parts:
    """What a training loop needs, as `prepare` gives it.

    Attributes:
        params: the starting weights, a nested dict of arrays.
        model: the Flax module.
        config: every setting, with the defaults that depend on the text filled in.
        vocab: as a `Run` has it.
        steps_per_epoch: how many batches an epoch has, for a schedule.
    """

    def __init__(self, job: Job, text: TrainingText) -> None:
        self._job, self._text, self._began = job, text, time.monotonic()
        self._validate, self._loss = job.validation(), jax.jit(self._mean_loss)
        self.model, self.config, self.vocab = job.model, job.config, job.run.vocab
        self.params: PyTree = job.first_state().params
        self.steps_per_epoch = job.examples.steps_per_epoch

    def batches(self, epoch: int = 0) -> Iterator[dict[str, np.ndarray]]:
        """An epoch's batches, in the order that `train` takes them: dicts of arrays of one shape.

        "weight" says how many tokens each example counts for. It is 0 where a batch is filled up.

        Args:
            epoch: From 0. Each has its own order.
        """
        if epoch < 0:
            raise UserError(f"epoch must be 0 or more, not {epoch}.")
        examples, last = self._job.examples, (epoch + 1) * self.steps_per_epoch
        for step in range(epoch * self.steps_per_epoch, last, examples.steps_per_call):
            some = batches(examples, step, count := min(examples.steps_per_call, last - step))
            yield from ({name: array[i] for name, array in some.items()} for i in range(count))

    def loss(self, params: PyTree, batch: Batch, key: Array) -> Array:
        """The batch's mean loss, a scalar, in the unit of a run's `loss`. It is compiled.

        Args:
            params: The weights. Vectors under `freeze_vectors` get no gradient.
            batch: One of `batches`.
            key: For dropout and noise words. Give each step another.
        """
        return self._loss(params, batch, key)

    def save(self, params: PyTree, out: Folder) -> Run:
        """Validates the weights, and saves them as a run.

        Args:
            params: Shaped as `params` is.
            out: A new folder, or one that `save` has written under the same settings, whose
                weights it then replaces.
        """
        params, folder = jax.device_get(params), RunFolder(out)
        if jax.tree.map(np.shape, params) != (shapes := self.model.shapes()):
            raise UserError(f"The weights must be shaped as parts.params is: {shapes}.")
        params = jax.tree.map(
            lambda new, old: np.asarray(new, old.dtype), params, self._job.shapes.params
        )
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
            raise UserError("Some of the weights are not finite, so nothing was saved.")
        folder.check_usable()
        self._text.check_outside(folder.path)
        params = jax.device_get(self._job.held_out_fit()(params))
        scores = self._validate(params)
        with folder.training(replace(self._job.run, own_loop=True)):
            step = max(folder.checkpoints.steps(), default=0) + 1
            seconds = round(time.monotonic() - self._began, 3)
            line = {"step": step, "epoch": step, "seconds": seconds} | scores
            folder.checkpoints.save(State(jnp.int32(step), params, ()), 1, None, line)
            with metrics_log(folder.metrics, [], tensorboard=False) as metrics:
                metrics.append(line)
        return load(folder.path, model=type(self.config))

    def __repr__(self) -> str:
        return (
            f"Parts(model={self._job.run.model!r}, vocab={len(self.vocab)}, "
            f"steps_per_epoch={self.steps_per_epoch})"
        )

    def _mean_loss(self, params: PyTree, batch: Batch, key: Array) -> Array:
        if (frozen := self._job.frozen) is not None:
            E = params["E"]
            params = params | {"E": jnp.where(frozen[:, None], jax.lax.stop_gradient(E), E)}
        return self.model.batch_loss(params, batch, key) / jnp.maximum(batch["weight"].sum(), 1)
