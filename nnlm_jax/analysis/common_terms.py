"""The like terms on which `compare` scores models: one text, or one set of questions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS, JOINER, Vocab, for_a_file
from nnlm_jax.evaluation import vector_tests
from nnlm_jax.evaluation.measures import Items, bits_per_byte, passages
from nnlm_jax.evaluation.minimal_pairs import MinimalPairs
from nnlm_jax.evaluation.spelling import unspelt
from nnlm_jax.evaluation.texts import TextChoice, TrainingText, held_out_by_all
from nnlm_jax.evaluation.vector_tests import Table
from nnlm_jax.inference.predictor import Predictor, items_on
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.queries import Vectors, as_in_training
from nnlm_jax.vectors.table import unit


class Terms(ABC):
    """It is shown one model at a time, and keeps none of their weights."""

    @abstractmethod
    def add(self, model: Any) -> None: ...

    @abstractmethod
    def measures(self) -> list[list[Items]]:
        """For each measure under which they compare, every model's items."""


class OnPairs(Terms):
    """Every model spells its unknown words, an ARPA file too."""

    def __init__(self, pairs: MinimalPairs, eos: bool) -> None:
        self.pairs, self._eos, self._items = pairs, eos, list[Items]()

    def add(self, model: Predictor) -> None:
        _ = model.scorer  # any other kind of model is refused before it reads
        test = self.pairs.test_of(model.text)
        self._items.append(test(partial(model.scores, unknown_penalty=True, eos=self._eos)))

    def measures(self) -> list[list[Items]]:
        return [self._items]


class OnWords(Terms):
    """All vectors get the same questions, and the same answers to choose from."""

    def __init__(self, analogies: Any, pairs: Any, encoding: str, column: str | None) -> None:
        self._analogies, self._pairs, self._reading = analogies, pairs, (encoding, column)
        self._tables, self._rated = list[Table](), list[vector_tests.Result]()

    def add(self, model: Predictor | Vectors) -> None:
        wv = model if isinstance(model, Vectors) else model.wv
        if self._analogies:
            rows = slice(vector_tests.ANALOGY_WORDS)
            self._tables.append(Table(wv.index_to_key[rows], unit(wv.vectors[rows]), True))
        self._rated += as_in_training(wv, None, self._pairs, *self._reading)

    def measures(self) -> list[list[Items]]:
        if self._rated:
            log.info(f"{self._pairs}: ratings from column {self._rated[0].details}")
        return [[result.measures[0] for result in results] for results in self.results()]

    def results(self) -> list[list[vector_tests.Result]]:
        """For each file, every model's."""
        tables = vector_tests.with_common_words(self._tables) if self._tables else ()
        answered = [
            vector_tests.analogies(x, Path(self._analogies), self._reading[0]) for x in tables
        ]
        asked: Any = np.array([result.measures[0].asked for result in self._rated]).all(0)
        rated = [
            replace(x, measures=[replace(m, asked=asked) for m in x.measures], covered=asked.sum())
            for x in self._rated
        ]
        return [*filter(None, [answered, rated])]


class OnText(Terms):
    """The chosen text, without any part that one of the models has trained on.

    Attributes:
        split: that text, as the first model reads it.
        names: for each model, that of the text which it is scored on.
    """

    def __init__(
        self, first: Predictor, others: Sequence[TrainingText], choice: TextChoice, own_text: bool
    ) -> None:
        self._first, self._choice, self._own_text = first, choice, own_text
        if not isinstance(first.model, GivesLabels):
            _ = first.scorer  # any other kind of model is refused before it reads
        test, others = first.text.chosen(choice), () if own_text else others
        if choice.data is None and not isinstance(first.model, GivesLabels):
            test = held_out_by_all(test, first.text, others)
        self._test = first.text.along_with(others).unseen(test)
        self.split, self.names = self._test.split, list[str]()
        self._tokens = self.split.spelt(first.vocab)
        self._items, self._are_alike, self._unspelt = list[list[Items]](), True, list[str]()

    def add(self, model: Predictor) -> None:
        first, test, has_classes = self._first, self._test, isinstance(model.model, GivesLabels)
        if not isinstance(first.model, GivesLabels):
            _ = model.scorer
        elif not has_classes:
            raise UserError(f"{model.path} is a {model.name} run, which knows no classes.")
        if self._own_text:
            test = model.text.unseen(model.text.chosen(self._choice))
            self._are_alike &= has_classes or _reads_alike(first, model)
        elif self._choice.data is None and not _may_share_a_text(first, model):
            raise UserError(
                f"{model.path} was trained or validated on other text than {first.path}. Name text "
                "that neither has trained on with --data, or give --own-text."
            )
        text = test.split if self._own_text else self._as_read_by(model)
        self.names.append(test.title)
        found, *others = items_on(model, text)
        if has_classes:
            if self._items and found.name != self._items[0][0].name:
                raise UserError(f"Only one of {first.path} and {model.path} has --multilabel.")
            return self._items.append([found, others[0]])
        self._unspelt += [f"{model.path}: {x}" for x in [unspelt(model.reader, text)] if x]
        bits = bits_per_byte(found.scores, text, model.vocab, test.split.ids)
        self._items.append([replace(found, clusters=passages(text.ids)), bits])

    def measures(self) -> list[list[Items]]:
        if isinstance(self._first.model, GivesLabels):
            return [*map(list, zip(*self._items, strict=True))]
        if self._unspelt and not self._are_alike:
            raise UserError(
                f"{self._unspelt[0]}, so it has no bits per byte, and compares only under the same "
                "vocabulary."
            )
        return [[both[not self._are_alike] for both in self._items]]

    def _as_read_by(self, model: Predictor) -> Split:
        first = self._first
        if isinstance(model.model, GivesLabels):
            if (text := model.text.preparation.encoded(self.split.text)).lines != self.split.lines:
                raise UserError("The runs read different numbers of texts, so they don't compare.")
            return text
        if _reads_alike(first, model):
            return self.split.renumbered(first.vocab, model.vocab)
        text = model.text.preparation.encoded(self.split.text)
        tokens = text.spelt(model.vocab)
        self._are_alike &= tokens == self._tokens and set(model.vocab) == set(first.vocab)
        if _characters(model, tokens) != _characters(first, self._tokens):
            raise UserError(
                f"{first.path} and {model.path} don't see the same characters, so they can't be "
                "compared. Give both the same --lowercase and --stopwords, and tokenizers that "
                "drop nothing."
            )
        return text


def as_its_run_reads(model: Any, texts: Sequence[TrainingText]) -> Any:
    """An ARPA file says nothing of how its text was read, but a run with the same words does."""
    if not (isinstance(model, Predictor) and model.name == "ARPA"):
        return model
    for how in (text.preparation for text in texts if text.fingerprint):
        words = how.reader.vocab
        if set(spellings := {for_a_file(word): word for word in words}) == set(model.vocab):
            vocab = Vocab(
                [*map(spellings.__getitem__, model.vocab)], model.vocab.counts, words.phrases
            )
            text = TrainingText(Preparation(how.config, how.tokenizer, vocab))
            found = Predictor(model.name, model.model, model.params, text, model.path)
            found.is_foreign = True
            return found
    return model


def _reads_alike(first: Predictor, model: Predictor) -> bool:
    one, other = ((x.reader.tokenizer.recipe, x.vocab.phrases, {*x.vocab}) for x in (first, model))
    return one == other


def _may_share_a_text(first: Predictor, model: Predictor) -> bool:
    """Two classifiers' labels may differ. Of a language model, what it has seen must be known."""
    if not isinstance(model.model, GivesLabels):
        is_known = model.is_foreign or model.text.seen[0].hashes is not None
        return is_known or model.text.fingerprint == first.text.fingerprint
    marks = [
        (x.fingerprint, x.source, x.preparation.holdout and x.preparation.holdout.of)
        for x in (first.text, model.text)
    ]
    return any(one and one == other for one, other in zip(*marks, strict=True))


def _characters(model: Predictor, tokens: list[str]) -> str:
    """Without white space, which not every tokenizer keeps."""
    text = model.reader.tokenizer.join([token for token in tokens if token != EOS])
    return "".join(filter(str.isprintable, "".join(text.replace(JOINER, " ").split())))
