"""`Predictor`: a model with its weights, and all that it can be asked. It needs no folder."""

import copy
import math
import os
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.config import DataFormat, TextConfig
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.encode import Split
from nnlm_jax.data.fit.reader import Text, several
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.sources import Data
from nnlm_jax.data.vocab import EOS_ID, UNK
from nnlm_jax.evaluation import labels, measures
from nnlm_jax.evaluation.measures import Items
from nnlm_jax.evaluation.spelling import unspelt
from nnlm_jax.evaluation.texts import TestText, TextChoice, TrainingText
from nnlm_jax.inference import documents
from nnlm_jax.inference.arpa import write_arpa
from nnlm_jax.inference.language import LanguageQueries, ranked
from nnlm_jax.inference.scorers import scorer_of
from nnlm_jax.inference.scoring import Scorer, Sequences, score
from nnlm_jax.inference.senses import Prototypes, Sense
from nnlm_jax.models.base import BacksOff, GivesLabels, GivesSenses, GivesVectors, PredictsWords
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.devices import Devices
from nnlm_jax.training.metrics import MetricsRecord
from nnlm_jax.vectors.queries import Vectors
from nnlm_jax.vectors.texts import Weighting

if TYPE_CHECKING:
    import pandas as pd

_MANY_UNKNOWN = 0.15  # of a text's tokens
# What a message says of a model that lacks each ability.
_LACKING: dict[type, str] = {
    PredictsWords: "has word vectors but gives no probabilities of words. Use {others}similar, "
    "export, or eval with --analogies or --pairs",
    GivesLabels: "knows no classes. Train a classifier",
    GivesSenses: "has one vector a word. Train huang, with --senses",
    GivesVectors: "has no word vectors",
}


class Predictor(LanguageQueries):
    """A `Run`, a mixture, an ARPA file, a pretrained model, or a model in training."""

    # Only a `Run` has a course of training.
    metrics: Sequence[MetricsRecord] = ()
    steps, tokens_seen, training_seconds = cast(Any, ([], 0, math.nan))

    def __init__(
        self,
        name: str,
        model: Any,
        params: PyTree,
        text: TrainingText,
        path: Path = Path(),
        step: int = 1,
        devices: Devices | None = None,
    ) -> None:
        self.name, self.model, self.params, self.text = name, model, params, text
        self.path, self.step = path, step
        # Made when first needed, and shared by `with_params`, so that each program compiles once.
        self._scorer = cache(partial(scorer_of, model, text.preparation.reader, devices))
        self.reader, self.config = text.preparation.reader, cast(Any, text.preparation.config)
        self.vocab = self.reader.vocab
        self.inputs = [str(path.absolute())] if path.parts else []  # which no export may replace

    @property
    def params(self) -> PyTree:
        return self._params

    @params.setter
    def params(self, params: PyTree) -> None:
        """A notebook may set other weights, and every answer then follows them."""
        self._params = params
        for derived in ("wv", "_prototypes"):
            vars(self).pop(derived, None)

    @cached_property
    def wv(self) -> Vectors:
        model, vocab = self._model_that(GivesVectors), self.vocab
        words = slice(EOS_ID + 1, len(vocab))
        table, compose = (
            np.array(model.word_vectors(self.params))[words],
            model.composer(self.params),
        )
        lowercase, counts = self.reader.tokenizer.lowercase, vocab.own_counts[words]
        tokenize = partial(self.reader.tokens, close=True)
        return Vectors(
            vocab.tokens[words], table, lowercase, compose, counts, self.inputs, tokenize
        )

    @property
    def scorer(self) -> Scorer:
        self._model_that(PredictsWords)
        return self._scorer().with_params(self.params)

    def embed(self, texts: Iterable[Text], weighting: Weighting = "mean") -> NDArray[np.float32]:
        """A row for each text, as scikit-learn takes them. No row depends on the other texts.

        A text with no known word has zeros, and a warning counts those.

        Args:
            texts: Strings, or lists of tokens.
            weighting: "mean" or "sif", as for `Vectors.embed`.
        """
        return self.wv.embed(texts, weighting)

    def classify(self, text: Text) -> list[tuple[str, float]]:
        """A classifier's labels with their probabilities, the likeliest first.

        Args:
            text: One text, whatever line breaks it has.
        """
        return ranked(self.vocab.classes, self._classified([text])[0])

    def predict_proba(self, texts: Iterable[Text]) -> "pd.DataFrame":
        """A classifier's probabilities, with a row for each text and a column for each class.

        A warning counts the texts that have no known word.

        Args:
            texts: Strings, or lists of tokens. A Series gives the result its index.
        """
        import pandas as pd

        index = texts.index if isinstance(texts, pd.Series) else None
        return pd.DataFrame(np.exp(self._classified(several(texts))), index, self.vocab.classes)

    def predict_labels(self, texts: Iterable[Text]) -> list[list[str]]:
        """For each text, its likeliest label, or under `multilabel` all that reach the threshold.

        Args:
            texts: As for `predict_proba`.
        """
        log_y = self._classified(several(texts))
        chosen = labels.given(log_y, self.model.threshold(self.params))
        return [[self.vocab.classes[n] for n in row] for row in chosen.tolil().rows]

    def senses(self, word: str, top: int = 10) -> list[Sense]:
        """The word's senses, commonest first: each one's `number`, `share`, `neighbours`, `vector`.

        Args:
            word: One of the vocabulary.
            top: How many neighbours each has.
        """
        return self._prototypes.of(self.reader.word(word), top)

    def sense(self, word: str, sentence: Text, top: int = 10) -> Sense:
        """The one of its `senses` that a word has in a sentence.

        Args:
            word: One of the vocabulary.
            sentence: Text that has the word. Its first place there counts.
            top: How many neighbours the sense has.
        """
        senses, reader = self._prototypes, self.reader
        number = senses.number_in(reader.word(word), reader.tokens(sentence, close=True))
        return self.senses(word, top)[number]

    def evaluate(
        self,
        data: Data = None,
        split: str | None = None,
        *,
        encoding: str | None = None,
        column: str | None = None,
        label: str | None = None,
        data_format: DataFormat | None = None,
    ) -> dict[str, Any]:
        """Exact `perplexity`, with `predictions`, `unknown`, `vocab_size`, `split` and `step`.

        `bits_per_byte` spells the unknown words, and so compares over vocabularies and tokenizers.
        It is None if the tokenizer drops any of the text.
        `seen` is the share of the text that the model or a parent has trained on, or None if that
        can't be known. Where that is much, `unseen_perplexity` or `unseen_accuracy` is the figure
        on the rest.

        In the perplexity's place a classifier has `accuracy`, `majority_share`, which one label for
        all would get, `macro_f1`, `loss` and `texts`; and in `classes` each one's `precision`,
        `recall`, `texts`, and the labels `given` to them. Under `multilabel`, the first two are
        `micro_f1` and the `threshold`.

        Args:
            data: Text in any form that `train` takes. By default, the source that trained the run.
            split: By default "test", or "valid" if there is none. Data without splits is scored
                whole, unless this asks for the part that `train` would train or validate on.
            encoding: The files'. By default, UTF-8.
            column: A table's text column.
            label: For a classifier, the column of labels. By default, the run's.
            data_format: What the files are, where their names don't say it, as for `train`.
        """
        if not isinstance(self.model, GivesLabels):
            _ = self.scorer  # a model of word vectors is refused before any reading
        return self._report(
            self.text.chosen(TextChoice(data, split, encoding, column, data_format, label))
        )

    def export(self, file: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes an n-gram model as an ARPA file, and any other's word vectors as `wv.export` does.

        Args:
            file: The file to write. One of the run's inputs, or any run's own file, is refused.
            format: "arpa", or one of `Vectors.export`'s. Or "transformers", which writes a whole
                `llama` with its tokenizer, as a folder that `AutoModelForCausalLM` opens.
        """
        path = Path(file).expanduser()
        if format == "transformers":
            from nnlm_jax.inference.exporting import write_transformers

            write_transformers(path, self.config, self.model, self.params, self.reader, self.inputs)
        elif isinstance(self.model, BacksOff) and format in (None, "arpa"):
            write_arpa(path, self.model, self.params, self.inputs)
        else:
            self.wv.export(file, format)

    def __repr__(self) -> str:
        return f"Predictor({str(self.path)!r}, model={self.name!r}, vocab={len(self.vocab)})"

    def _report(self, test: TestText) -> dict[str, Any]:
        """The figures on a text, and the facts that they must be read with."""
        text, items = test.split, items_on(self, test.split)
        found: dict[str, Any] = {each.name: each.figure for each in items}
        if isinstance(self.model, GivesLabels):
            log_y, threshold, marks = _labelled(self, text)
            found |= {name: float(mask.mean()) for name, mask in items[0].beside.items()}
            found |= {} if threshold is None else {"threshold": threshold}
            classes = labels.by_class(log_y, threshold, marks, self.vocab.classes)
            found |= {"texts": text.lines, "classes": classes}
        else:
            bits = measures.bits_per_byte(items[0].scores, text, self.vocab).figure
            if cause := unspelt(self.reader, text):
                log.info(f"there are no bits per byte, as {cause}")
            found |= {"predictions": len(text.ids), "bits_per_byte": None if cause else bits}
            if text.unknown - text.unknown_words.count(UNK) > _MANY_UNKNOWN * len(text.ids):
                log.warning(
                    f"{text.unknown / text.tokens:.0%} of the text is {UNK}, a likely token, which "
                    "flatters the perplexity. bits_per_byte spells those words."
                )
        if (overlap := self.text.overlap(test)).is_leak and test.name != "train":
            log.warning(
                f"the model has trained on {overlap.share:.0%} of this text, which flatters it"
            )
            if overlap.unseen:
                rest = items_on(self, self.text.preparation.encoded(overlap.unseen))[0]
                found[f"unseen_{rest.name}"] = rest.figure
        found |= {"unknown": text.unknown, "vocab_size": len(self.vocab)}
        return found | {
            "seen": self.text.share_seen(test, overlap),
            "split": test.name,
            "step": self.step,
        }

    def _classified(self, texts: list[Text]) -> NDArray[np.float64]:
        return documents.classify(self._model_that(GivesLabels), self.params, self.reader, texts)

    @cached_property
    def _prototypes(self) -> Prototypes:
        senses = self._model_that(GivesSenses).senses
        return Prototypes(senses, np.asarray(self.params["E"]), self.vocab)

    def _model_that(self, ability: type) -> Any:
        if not isinstance(self.model, ability):
            others = "classify, " if isinstance(self.model, GivesLabels) else ""
            lack = _LACKING[ability].format(others=others)
            raise UserError(f"{self.path} is a {self.name} run, which {lack}.")
        return self.model


def items_on(predictor: Predictor, text: Split) -> list[Items]:
    """A classifier's measures on a text, the main one first; or a language model's perplexity."""
    if isinstance(predictor.model, GivesLabels):
        return labels.measures(*_labelled(predictor, text))
    return [measures.perplexity(score(predictor.scorer, Sequences.of_split(text)))]


def _labelled(predictor: Predictor, text: Split) -> tuple[Any, float | None, Any]:
    model, params = predictor.model, predictor.params
    marks = text.marks(len(predictor.vocab.classes))
    return model.classify(params, text.ids), model.threshold(params), marks


def foreign(
    name: str, model: Any, params: PyTree, path: Path, tokenizer: Tokenizer | None = None
) -> Predictor:
    """Another program's language model. Without a tokenizer, it splits at white space."""
    reading = Preparation(TextConfig(), tokenizer or Tokenizer.of(TextConfig()), model.vocab)
    found = Predictor(name, model, params, TrainingText(reading), path)
    found.is_foreign = True
    return found


def with_params(predictor: Predictor, params: PyTree) -> Predictor:
    """The same model under other weights."""
    (other := copy.copy(predictor)).params = params
    return other


def share_programs(predictor: Predictor, like: Predictor) -> None:
    """Lets it score with what has been compiled for another, whose model must be the same."""
    predictor._scorer = like._scorer
