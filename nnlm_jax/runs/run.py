"""`Run` and `load`: a trained model at one checkpoint, and what it can be asked."""

import math
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.config import DataFormat
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.sketch import Hashes
from nnlm_jax.data.sources import Data
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.inference import documents
from nnlm_jax.inference.arpa import write_arpa
from nnlm_jax.inference.networks import scorer_of
from nnlm_jax.inference.reader import Reader, Text, several
from nnlm_jax.inference.scoring import Positions, Scorer
from nnlm_jax.inference.senses import Prototypes, Sense
from nnlm_jax.models.base import BacksOff, GivesLabels, GivesSenses, GivesVectors, PredictsWords
from nnlm_jax.runs.evaluation import evaluation, measure
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.language_queries import LanguageQueries, ranked
from nnlm_jax.runs.model_classes import ModelLike, config_classes
from nnlm_jax.runs.restore import Folder, restore
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.runs.splits import sketches_of, split_to_score
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.devices import Devices
from nnlm_jax.training.metrics import Line, read_metrics
from nnlm_jax.vectors.queries import Vectors

if TYPE_CHECKING:
    import pandas as pd

Models = ModelLike | Iterable[ModelLike] | None

# What a run's message says of a model that lacks each ability.
_LACKING: dict[type, str] = {
    PredictsWords: "has word vectors but gives no probabilities of words. Use {others}similar, "
    "export, or eval with --analogies or --pairs",
    GivesLabels: "knows no classes. Train a classifier",
    GivesSenses: "has one vector a word. Train huang, with --senses",
    GivesVectors: "has no word vectors",
}


def load(
    path: Folder, step: int | None = None, *, model: Models = None, encoding: str = "utf-8"
) -> "Run":
    """Opens a run. It writes nothing, and imports nothing that you don't name.

    Args:
        path: A run's folder, or a sweep's, which stands for its best run. Or an ARPA file,
            plain or compressed, which then answers as a run of `ngram` does. Or "hf:OWNER/NAME"
            or "hf:FOLDER", a causal model of `transformers`, which needs the `pretrained` extra.
        step: One of the run's `steps`. By default, the best one, or without validation the last.
        model: For a model of your own, its config class, or "FILE.py:CLASS". Of a list, the run
            takes the one that it needs; a built-in model's run needs none.
        encoding: An ARPA file's.
    """
    return Run(*restore(path, step, config_classes(model), encoding))


class Run(LanguageQueries):
    """A model at one checkpoint, as `load` and `train` give it.

    Where a method takes text, a string is tokenised as the training text was, and a list is tokens.
    A question that the model can't answer raises `UserError`.

    Attributes:
        model: the Flax module. A language model's `apply({"params": params}, contexts)` gives
            log-probabilities.
        params: its weights, a nested dict of arrays.
        wv: the word vectors, as `Vectors`, without `<unk>` and `</s>`.
        vocab: `tokens`, `counts`, `encode(tokens)`, `decode(ids)`, and `bos_id`, the padding.
        config: every setting, as a frozen dataclass.
        metrics: the lines of metrics.jsonl, ready for `pandas.DataFrame`.
        path: the folder.
        step: the checkpoint.
        steps: all those that `load` can open, in order: the checkpoints and the snapshots.
        tokens_seen: how many tokens it has trained on up to this one, counting each epoch's.
        training_seconds: the time of the steps up to it, without start-up and validation.
    """

    def __init__(
        self,
        spec: RunSpec,
        model: Any,
        params: PyTree,
        path: Path = Path(),
        step: int = 0,
        metrics: Sequence[Line] = (),
        devices: Devices | None = None,
    ) -> None:
        self.spec, self.config, self.vocab = spec, spec.config, spec.vocab
        self.model, self.params, self._devices = model, params, devices
        self.path, self.step, self.metrics = path, step, list(metrics)
        self.reader = Reader(spec.tokenizer, spec.vocab)
        # No export may replace these. A run that is still training has no path.
        self.inputs = [*spec.inputs, *([str(path.absolute())] if path.parts else [])]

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
        lowercase, counts = self.spec.tokenizer.lowercase, vocab.counts[words]
        return Vectors(vocab.tokens[words], table, lowercase, compose, counts, self.inputs)

    @property
    def scorer(self) -> Scorer:
        return self._scorer.with_params(self.params)

    @cached_property
    def sketches(self) -> tuple[Hashes, ...] | None:
        return sketches_of(self.spec)

    @property
    def line(self) -> Line:
        """The metrics that were measured at this checkpoint."""
        return next((line for line in self.metrics if line["step"] == self.step), {})

    @property
    def steps(self) -> list[int]:
        """Read afresh, as training may be going on."""
        return RunFolder(self.path).steps() if self.metrics else []

    @property
    def tokens_seen(self) -> int:
        return sum(line.get("tokens", 0) for line in self.metrics if line["step"] <= self.step)

    @property
    def training_seconds(self) -> float:
        """A first stage counts too. A counted model has no steps, and so is timed whole."""
        lines = [line for line in self.metrics if line["step"] <= self.step]
        lines += read_metrics(RunFolder(RunFolder(self.path).first_stage).metrics) if lines else []
        each = (line["train_seconds" if "train_seconds" in line else "seconds"] for line in lines)
        return sum(each) or math.nan

    def embed(self, texts: Iterable[Text]) -> NDArray[np.float32]:
        """A row for each text, as scikit-learn takes them: the mean of its words' unit vectors.

        A text with no known word has zeros, and a warning counts those.

        Args:
            texts: Strings, or lists of tokens.
        """
        return documents.embed(self.wv, self.reader, several(texts))

    def classify(self, text: Text) -> list[tuple[str, float]]:
        """A classifier's labels with their probabilities, the likeliest first.

        Args:
            text: One text, whatever line breaks it has.
        """
        return ranked(self.vocab.classes, self._classified([text])[0])

    def predict_proba(self, texts: Iterable[Text]) -> "pd.DataFrame":
        """A classifier's probabilities, with a row for each text and a column for each class.

        `.idxmax(axis=1)` gives the labels. A warning counts the texts that have no known word.

        Args:
            texts: Strings, or lists of tokens. A Series gives the result its index.
        """
        import pandas as pd

        index = texts.index if isinstance(texts, pd.Series) else None
        return pd.DataFrame(np.exp(self._classified(several(texts))), index, self.vocab.classes)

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
        `seen` is the share of the text that the model or a parent has trained on, or None if that
        can't be known. A classifier has `accuracy`, `loss` and `texts` in the perplexity's place,
        and in `classes` each one's `precision`, `recall`, `texts`, and the labels `given` to them.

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
            _, label = self.scorer, None  # a model of word vectors is refused before any reading
        name, text = split_to_score(self.spec, data, split, encoding, column, data_format, label)
        targets = self._targets(name, text)
        return evaluation(self, name, text, targets, measure(self, text, targets))

    def export(self, file: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes an n-gram model as an ARPA file, and any other's word vectors as `wv.export` does.

        Args:
            file: The file to write. One of the run's inputs, or any run's own file, is refused.
            format: "arpa", or one of `Vectors.export`'s.
        """
        if isinstance(self.model, BacksOff) and format in (None, "arpa"):
            write_arpa(Path(file).expanduser(), self.model, self.params, self.inputs)
        else:
            self.wv.export(file, format)

    def __repr__(self) -> str:
        line = self.line
        valid = "".join(f", {n}={line[n]:.2f}" for n in self.config.valid_metrics[:1] if n in line)
        return (
            f"Run({str(self.path)!r}, model={self.spec.name!r}, step={self.step}, "
            f"vocab={len(self.vocab)}{valid})"
        )

    def _classified(self, texts: list[Text]) -> NDArray[np.float64]:
        return documents.classify(self._model_that(GivesLabels), self.params, self.reader, texts)

    def _targets(self, name: str, text: Split) -> Positions | None:
        """Those that `evaluate` scores. None stands for all."""
        return None

    @cached_property
    def _scorer(self) -> Scorer:
        return scorer_of(self._model_that(PredictsWords), self.reader, self._devices)

    @cached_property
    def _prototypes(self) -> Prototypes:
        senses = self._model_that(GivesSenses).senses
        return Prototypes(senses, np.asarray(self.params["E"]), self.vocab)

    def _model_that(self, ability: type) -> Any:
        if not isinstance(self.model, ability):
            others = "classify, " if isinstance(self.model, GivesLabels) else ""
            lack = _LACKING[ability].format(others=others)
            raise UserError(f"{self.path} is a {self.spec.name} run, which {lack}.")
        return self.model


def as_run(run: Run | Folder, encoding: str | None = None) -> Run:
    return run if isinstance(run, Run) else load(run, encoding=encoding or "utf-8")
