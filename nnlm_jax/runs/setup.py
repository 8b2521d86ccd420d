"""`Setup`: the corpus, the model, its batches and its optimiser, checked and ready for `fit`."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from nnlm_jax.config import SentenceTests, VectorTests
from nnlm_jax.data.batches.examples import Examples, one_batch
from nnlm_jax.data.corpus import Corpus, Split
from nnlm_jax.data.minimal_pairs import read_pairs
from nnlm_jax.data.sources import Source
from nnlm_jax.data.vocab import EOS_ID, UNK_ID, Vocab
from nnlm_jax.inference.held_out import held_out_fit
from nnlm_jax.inference.minimal_pairs import Trial
from nnlm_jax.inference.reader import Reader
from nnlm_jax.layers.fast_paths import has_declared
from nnlm_jax.models.configs import FROZEN, Optimizer, TrainConfig, with_attributes
from nnlm_jax.runs.checks import (
    Fingerprint,
    check_honest,
    check_parts,
    code_fingerprint,
    training_fingerprint,
)
from nnlm_jax.runs.evaluation import measure
from nnlm_jax.runs.model_classes import blame, is_own
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.runs.warm_start import WarmStart
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.devices import Devices, check_steps, check_weights_fit
from nnlm_jax.training.metrics import Line
from nnlm_jax.training.snapshots import snapshot_steps
from nnlm_jax.training.step import Frozen, State, rounds_of
from nnlm_jax.training.updaters import KernelUpdater, PmapUpdater, Steps, Updater
from nnlm_jax.vectors.queries import Vectors, benchmarked

ANALOGY_WORDS = 30_000  # as in word2vec's own scoring program
_TOKENS_SHOWN = 12


@dataclass
class Setup:
    """Making one refuses a model that can't fit or can't be right. It writes nothing."""

    spec: RunSpec
    source: Source
    corpus: Corpus
    devices: Devices
    warm_start: WarmStart
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        spec, kind = self.spec, type(self.spec.config)
        if not issubclass(kind, TrainConfig):
            return check_weights_fit(self.model.shapes(), 0, self.devices)
        with blame(kind):
            check_steps(self.steps)
            if is_own(kind):
                check_parts(spec.name, self.model, self.optimizer, len(spec.vocab))
            moments = sum(leaf.size for leaf in jax.tree.leaves(self.shapes.optimizer))
            check_weights_fit(jax.tree.map(jnp.shape, self.shapes.params), moments, self.devices)
            if is_own(kind):
                check_honest(self.model)
                outputs = code_fingerprint(self.model, one_batch(self.examples, 0))
                self.spec = replace(spec, code_fingerprint=outputs | self._training_fingerprint())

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

    @property
    def steps(self) -> int:
        return self.spec.config.epochs * self.examples.steps_per_epoch

    @property
    def snapshot_steps(self) -> tuple[int, ...]:
        """An extension keeps those of the shorter run."""
        epochs = [*(before for _, before in self.spec.extended), self.spec.config.epochs]
        ends = sorted({min(n, epochs[-1]) * self.examples.steps_per_epoch for n in epochs})
        return snapshot_steps(self.spec.config.snapshots or 0, ends)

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

    def held_out_fit(self) -> Callable[[PyTree], PyTree]:
        reader = Reader(self.spec.tokenizer, self.spec.vocab)
        return held_out_fit(self.model, reader, self.corpus.splits.get("valid"), self.devices.local)

    def validation(self) -> Callable[[PyTree], Line]:
        """A function from the weights to their metrics, on validation text and on any test sets."""
        config, valid = self.spec.config, self.corpus.splits.get("valid")
        run = Run(self.spec, self.model, None, devices=self.devices.local)
        if tested := isinstance(config, VectorTests) and (config.analogies or config.pairs):
            words = run.vocab.tokens[EOS_ID + 1 :]  # a bad file fails now, and not after an epoch
            vectors = Vectors(words, np.random.default_rng(0).normal(size=(len(words), 2)))
            results = _on_test_sets(vectors, config)
            if config.pairs:
                log.info(f"{config.pairs}: ratings from column {results[-1].column}")
        trial = None
        if isinstance(config, SentenceTests) and config.minimal_pairs:
            trial = Trial.of(read_pairs(config.minimal_pairs), run.reader)

        def validate(params: PyTree) -> Line:
            run.params, scores = params, {}
            if valid and config.valid_metrics:
                found = measure(run, valid, None)
                scores = {name: found[name.removeprefix("valid_")] for name in config.valid_metrics}
            if trial:
                scores["minimal_pairs_accuracy"] = float(trial.credit(run.scorer, True).mean())
            for result in _on_test_sets(run.wv, config) if tested else ():
                scores |= result.metrics()
            run.params = None  # so that no copy of the weights is held through the next epoch
            return scores

        return validate

    def summary(self, **facts: object) -> str:
        splits = self.corpus.splits
        lines, tokens = (sum(getattr(s, n) for s in splits.values()) for n in ("lines", "tokens"))
        rows = {"data": f"{self.source.name}: {lines:,} lines, {tokens:,} tokens"}
        for name in ("train", "valid", "test"):
            if split := splits.get(name):
                unknown = split.unknown / max(split.tokens, 1)
                rows[f"  {name}"] = (
                    f"{split.lines:,} lines, {split.tokens:,} tokens, {unknown:.1%} unknown"
                    + (", held out" if name == "valid" and self.corpus.held_out else "")
                )
        rows.setdefault("  valid", "none, so the last checkpoint counts as the best")
        rows["first line"] = _first_line(splits["train"], self.corpus.vocab)
        rows["vocabulary"] = f"{len(self.corpus.vocab):,}"
        return "\n".join(f"{label:<12}{text}" for label, text in (rows | facts).items())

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


def _first_line(text: Split, vocab: Vocab) -> str:
    """As tokens, so that a misread file is seen at once."""
    ids = list(takewhile(lambda i: i != EOS_ID, text.ids[: _TOKENS_SHOWN + 1].tolist()))
    unknown = iter(text.unknown_words if UNK_ID in ids else ())
    tokens = [next(unknown) if i == UNK_ID else vocab.tokens[i] for i in ids]
    return " | ".join(token[:30] for token in tokens[:_TOKENS_SHOWN]) + " | ..." * (
        len(ids) > _TOKENS_SHOWN
    )


def _on_test_sets(wv: Vectors, tests: VectorTests) -> list[Any]:
    results = benchmarked(wv, tests.analogies, None, ANALOGY_WORDS)
    return results + benchmarked(wv, None, tests.pairs, None, column=tests.pairs_column)
