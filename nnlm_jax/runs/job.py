"""The stages from a request to all that training needs. None of them writes to the run's folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from nnlm_jax.data.batches.examples import Examples, one_batch
from nnlm_jax.data.corpus import Corpus, Split
from nnlm_jax.inference.validation import validation
from nnlm_jax.models.base import TrainedModel
from nnlm_jax.models.configs import FROZEN, Blueprint, FirstStage, Optimizer, TrainConfig
from nnlm_jax.runs.description import Description
from nnlm_jax.runs.origin import Origin
from nnlm_jax.runs.own_models import check_parts, imprint_of
from nnlm_jax.runs.request import Request, blame, is_own
from nnlm_jax.runs.text import TrainingText
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.capacity import check_steps, check_weights_fit
from nnlm_jax.training.devices import Devices
from nnlm_jax.training.held_out import held_out_fit
from nnlm_jax.training.metrics import Line
from nnlm_jax.training.programs import Shared
from nnlm_jax.training.step import Frozen, State
from nnlm_jax.training.updaters import KernelUpdater, PmapUpdater, Steps, Updater

_SEQUEL_SLOWER = 4


@dataclass
class Job:
    """Make one with `settled`, and then take it through `noted` and `checked`."""

    run: Description
    config: TrainConfig
    corpus: Corpus
    origin: Origin
    given: dict[int, np.ndarray]  # the vectors from a file, by id
    devices: Devices

    @classmethod
    def settled(
        cls, request: Request, text: TrainingText, devices: Devices, begun: Description | None
    ) -> "Job":
        """Reads the text, and fills the settings in."""
        origin = Origin.of(request.going_on(begun.config.as_saved()) if begun else request)
        tokenizer, corpus = text.corpus(origin.config, origin.parent)
        with blame(request.kind):
            config = _suited(origin.config, corpus.splits["train"], devices, begun)
        if origin.parent and "learning_rate" not in request.given:
            config = _gentler(config, origin.parent.saved, corpus.fingerprint, begun)
        address = text.source.address
        run = Description(
            request.name, config, corpus.vocab, tokenizer, address, corpus.fingerprint
        )
        return cls(run, config, corpus, origin, origin.given_rows(corpus.vocab), devices)

    def noted(self, first_stage: Callable[[Request], FirstStage] | None) -> "Job":
        """With the notes that the model is built on: the parent's, or new ones."""
        vocab, notes = self.run.vocab, {}
        if self.config.freeze_vectors:
            notes[FROZEN] = np.isin(np.arange(len(vocab)), list(self.given))
        if self.origin.parent:
            return self.of(replace(self.run, notes={**self.origin.notes(vocab), **notes}))
        first = None
        if first_stage and (settings := self.config.first_stage()):
            first = first_stage(Request(type(settings), self.run.model, settings.as_saved()))
        with blame(type(self.config)):
            made = Blueprint(self.config, vocab, notes).new_notes(
                self.corpus.splits["train"], first
            )
        return self.of(replace(self.run, notes=made))

    def of(self, run: Description) -> "Job":
        """With what `run` has gathered beyond its settings."""
        gathered = replace(self.run, notes=run.notes, imprint=run.imprint, extended=run.extended)
        return replace(self, run=gathered)

    def checked(self) -> "Job":
        """Builds the parts, and refuses what can't fit or can't be right."""
        with blame(kind := type(self.config)):
            check_steps(self.steps)
            if is_own(kind):
                check_parts(self.run.model, self.model, self.optimizer, len(self.run.vocab))
            moments = jax.tree.leaves(self.shapes.optimizer)
            weights = jax.tree.map(jnp.shape, self.shapes.params)
            check_weights_fit(weights, sum(leaf.size for leaf in moments), self.devices)
            if is_own(kind):
                imprint = imprint_of(self.run.blueprint.model(), one_batch(self.examples, 0))
                self.run = replace(self.run, imprint=imprint)
        return self

    @cached_property
    def model(self) -> TrainedModel:
        precision = self.config.precision or self.devices.precision
        return self.run.blueprint.model("float32" if precision == "tf32" else precision)

    @cached_property
    def examples(self) -> Examples:
        return self.run.blueprint.examples(self.corpus.splits["train"], len(self.devices))

    @cached_property
    def optimizer(self) -> Optimizer:
        return self.run.blueprint.optimizer(self.model, self.steps)

    @cached_property
    def shapes(self) -> State:
        return jax.eval_shape(_starting(self.model, self.optimizer), np.uint32(0), None)

    @property
    def steps(self) -> int:
        return self.config.epochs * self.examples.steps_per_epoch

    @property
    def is_sequel(self) -> bool:
        """Whether it starts from weights that were trained on the same text."""
        parent = self.origin.parent
        return parent is not None and parent.saved.fingerprint == self.run.fingerprint

    @property
    def frozen(self) -> Frozen:
        rows = np.arange(self.shapes.params["E"].shape[0])
        return np.isin(rows, list(self.given)) if self.config.freeze_vectors else None

    def updater(self) -> Updater:
        """A kernel knows nothing of a subclass's methods, so only the package's models get one."""
        config, kernel = self.config, None
        suits = len(self.devices) == 1 and self.devices.are_cpus and config.precision == "float32"
        if suits and config.updater != "pmap" and type(config).__module__.startswith("nnlm_jax."):
            kernel = self.model.kernel(self.optimizer)
        if kernel:
            return KernelUpdater(kernel, self.examples, config.seed, self.frozen, self.devices)
        if config.updater == "kernel":
            raise UserError(
                "--updater kernel is for word2vec's and subword's negative and hierarchical heads "
                "and for GloVe, in float32, on one CPU device."
            )
        steps = Steps(
            self.model, self.run.blueprint, self.steps, self.examples.batch_size, self.frozen
        )
        return PmapUpdater(steps, self.examples, self.devices)

    def first_state(self) -> State:
        start = Shared(_starting(self.model, self.optimizer))
        state = start(np.uint32(self.config.seed), self.origin.params(self.model, self.run.vocab))
        if self.given:
            rows = np.array(list(self.given))
            state.params["E"] = state.params["E"].at[rows].set(np.stack([*self.given.values()]))
        return state

    def validation(self) -> Callable[[PyTree], Line]:
        untrained = self.run.abilities(self._exact_model, None, "This", self.devices.local)
        return validation(self.config, untrained, self.corpus.splits.get("valid"))

    def held_out_fit(self) -> Callable[[PyTree], PyTree]:
        return held_out_fit(self._exact_model, self.corpus.splits.get("valid"))

    @cached_property
    def _exact_model(self) -> TrainedModel:
        """In float32, whatever training is in."""
        return self.model if self.config.precision == "float32" else self.run.blueprint.model()


def _starting(model: TrainedModel, optimizer: Optimizer) -> Callable[[Any, PyTree], State]:
    def start(seed: Any, params: PyTree) -> State:
        params = params or model.initial_params(seed)
        return State(jnp.int32(0), params, optimizer.init(params))

    return start


def _suited(
    config: TrainConfig, train: Split, devices: Devices, begun: Description | None
) -> TrainConfig:
    """With its defaults filled in. A run that resumes keeps those of the devices it began on."""
    if begun and isinstance(first := begun.config, TrainConfig):
        config = replace(config, batch_size=config.batch_size or first.batch_size)
        return replace(config, precision=config.precision or first.precision).fitted(train)
    config = replace(config, precision=config.precision or devices.precision)
    return config.fitted(train, devices.room)


def _gentler(
    config: TrainConfig, parent: Description, fingerprint: str, begun: Description | None
) -> TrainConfig:
    """On the parent's own text, the full rate would undo much of what it has learnt."""
    was = (begun or parent).config.as_saved()["learning_rate"]
    if begun:
        return replace(config, learning_rate=was)
    if parent.fingerprint != fingerprint:
        return config
    return replace(config, learning_rate=min(was, config.learning_rate / _SEQUEL_SLOWER))
