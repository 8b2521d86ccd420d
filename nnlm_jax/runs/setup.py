"""`Setup`: the corpus, the model, its batches and its optimiser, as `fit` needs them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from nnlm_jax.data.batches.examples import Examples, one_batch
from nnlm_jax.data.corpus import Corpus
from nnlm_jax.data.read.sources import Source
from nnlm_jax.layers.fast_paths import has_declared
from nnlm_jax.models.base import PredictsWords
from nnlm_jax.models.configs import FROZEN, Optimizer, TrainConfig, with_attributes
from nnlm_jax.runs.causality import HonestyCheck
from nnlm_jax.runs.checks import (
    Fingerprint,
    check_parts,
    code_fingerprint,
    made_up_params,
    training_fingerprint,
)
from nnlm_jax.runs.model_classes import blame, is_own
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.runs.warm_start import WarmStart
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.devices import Devices, check_weights_fit
from nnlm_jax.training.schedule import Schedule
from nnlm_jax.training.step import Frozen, State, rounds_of
from nnlm_jax.training.updaters import KernelUpdater, PmapUpdater, Steps, Updater


@dataclass
class Setup:
    """Its parts are made when they are first used. It writes nothing."""

    spec: RunSpec
    source: Source
    corpus: Corpus
    devices: Devices
    warm_start: WarmStart
    resumes: bool
    started: float

    def check(self) -> None:
        """Refuses a model that can't fit or can't be right, and notes a user's code in the spec."""
        spec, kind = self.spec, type(self.spec.config)
        if not issubclass(kind, TrainConfig):
            return check_weights_fit(self.model.shapes(), 0, self.devices)
        with blame(kind):
            _ = self.schedule  # which refuses too many steps
            if is_own(kind):
                check_parts(spec.name, self.model, self.optimizer, len(spec.vocab))
            moments = sum(leaf.size for leaf in jax.tree.leaves(self.shapes.optimizer))
            check_weights_fit(jax.tree.map(jnp.shape, self.shapes.params), moments, self.devices)
            if self._honesty:
                self._honesty.before_training(made_up_params(self.model))
            if is_own(kind):
                outputs = code_fingerprint(self.model, one_batch(self.examples, 0))
                self.spec = replace(spec, code_fingerprint=outputs | self._training_fingerprint())

    def fault(self, params: PyTree) -> str | None:
        """Why these weights of a user's language model would give a false perplexity, if so."""
        return self._honesty.fault(params) if self._honesty else None

    @cached_property
    def _honesty(self) -> HonestyCheck | None:
        if not (is_own(type(self.spec.config)) and isinstance(self.model, PredictsWords)):
            return None
        text = self.corpus.splits.get("valid") or self.corpus.splits["train"]
        return HonestyCheck(self.model, text.ids, np.array(text.starts))

    @cached_property
    def model(self) -> Any:
        """In float32, as it is validated and saved."""
        return self.spec.factory.make_model(self.spec.vocab)

    @cached_property
    def training_model(self) -> Any:
        """With its products in the precision of training."""
        if self.spec.config.precision != "bfloat16":
            return self.model
        return self.spec.factory.make_model(self.spec.vocab, "bfloat16")

    @cached_property
    def examples(self) -> Examples:
        train = self.corpus.splits["train"]
        return self.spec.factory.make_examples(train, self.spec.vocab, len(self.devices))

    @cached_property
    def optimizer(self) -> Optimizer:
        return self.spec.factory.make_optimizer(self.model, self.spec.vocab, self.steps)

    @cached_property
    def schedule(self) -> Schedule:
        earlier = [budget for _, budget in self.spec.extended]
        return Schedule.of(self.spec.config, self.examples, earlier)

    @property
    def steps(self) -> int:
        return self.schedule.last

    @cached_property
    def shapes(self) -> State:
        return jax.eval_shape(lambda: self._state_of(self.model.initial_params(0)))

    @property
    def frozen(self) -> Frozen:
        """The rows of the word vectors that training leaves unchanged."""
        if not self.spec.config.freeze_vectors:
            return None
        words = self.spec.artifacts[FROZEN]
        return np.pad(words, (0, self.shapes.params["E"].shape[0] - len(words)))

    def initial_state(self) -> State:
        return jax.jit(self._state_of)(self.warm_start.params(self.model, self.spec))

    def updater(self) -> Updater:
        config, examples, kernel = self.spec.factory, self.examples, None
        if suits_a_kernel(config, self.devices):
            kernel = self.model.kernel(self.optimizer)
        if kernel:
            return KernelUpdater(kernel, examples, config.seed, self.frozen, self.devices)
        if config.updater == "kernel":
            raise UserError(
                "--updater kernel is for word2vec's and subword's negative and hierarchical heads "
                "and for GloVe, in float32, on one CPU device."
            )
        replicas = rounds_of(self.optimizer).replicas
        if replicas > 1 and replicas % len(self.devices):
            raise UserError(
                f"{len(self.devices)} devices can't share --replicas {replicas} evenly. Choose "
                "--devices, over all processes, so that they can."
            )
        vocab, size = self.spec.vocab, examples.batch_size
        steps = Steps(self.training_model, config, vocab, self.steps, size, self.frozen)
        return PmapUpdater(steps, examples, self.devices)

    def _training_fingerprint(self) -> Fingerprint:
        """The same for all the seeds and lengths of one setting, by which `compare` groups them."""
        config, vocab = with_attributes(self.spec.factory, seed=0), self.spec.vocab
        examples = self.examples
        if self.spec.config.seed:
            examples = config.make_examples(self.corpus.splits["train"], vocab, len(self.devices))
        optimizer = config.make_optimizer(self.model, vocab, 100_000)
        return training_fingerprint(self.model, one_batch(examples, 0), optimizer)

    def _state_of(self, params: PyTree) -> State:
        return State(jnp.int32(0), params, self.optimizer.init(params))


def suits_a_kernel(config: TrainConfig, devices: Devices) -> bool:
    wanted = config.updater != "pmap" and has_declared(type(config), "kernel")
    return wanted and len(devices) == 1 and devices.are_cpus and config.precision == "float32"
