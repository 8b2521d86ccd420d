"""`Run` and `load`: a trained model at one checkpoint, and what it can be asked."""

import math
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.config import DataFormat
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.sketch import Hashes
from nnlm_jax.data.sources import Data
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.inference import documents, language
from nnlm_jax.inference.arpa import write_arpa
from nnlm_jax.inference.explanation import Explanation, explain
from nnlm_jax.inference.networks import scorer_of
from nnlm_jax.inference.reader import Reader, Text, several
from nnlm_jax.inference.scoring import Penalty, Positions, Scorer, perplexity
from nnlm_jax.inference.senses import Prototypes, Sense
from nnlm_jax.models.base import BacksOff, GivesLabels, GivesSenses, GivesVectors, PredictsWords
from nnlm_jax.runs.evaluation import evaluation, measure
from nnlm_jax.runs.folder import RunFolder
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
            plain or compressed, which then answers as a run of `ngram` does.
        step: The checkpoint. By default, the best one, or without validation the last.
        model: For a model of your own, its config class, or "FILE.py:CLASS". Of a list, the run
            takes the one that it needs; a built-in model's run needs none.
        encoding: An ARPA file's.
    """
    return Run(*restore(path, step, config_classes(model), encoding))


class Run:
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
    def training_seconds(self) -> float:
        """A first stage counts too. A counted model has no steps, and so is timed whole."""
        lines = [line for line in self.metrics if line["step"] <= self.step]
        lines += read_metrics(RunFolder(RunFolder(self.path).first_stage).metrics) if lines else []
        each = (line["train_seconds" if "train_seconds" in line else "seconds"] for line in lines)
        return sum(each) or math.nan

    def predict(self, prompt: Text = "", top: int = 10) -> list[tuple[str, float]]:
        """The likeliest next tokens, with their probabilities.

        Args:
            prompt: The start of a line.
            top: How many to give.
        """
        if top < 1:
            raise UserError(f"--top must be at least 1, not {top}.")
        scorer = self.scorer
        log_probs = scorer.distributions(language.after(scorer, self.reader.prompt(prompt)))[0]
        return _ranked(self.vocab.tokens, log_probs, top)

    def context(self, prompt: Text = "") -> NDArray[np.int32]:
        """The window of ids from which `model` predicts.

        Under `across_lines`, a neural model's begins with a stand-in for the line before.

        Args:
            prompt: The start of a line.
        """
        return self.scorer.window(language.after(self.scorer, self.reader.prompt(prompt)))

    def sample(
        self,
        prompt: Text = "",
        seed: int | None = None,
        temperature: float = 1.0,
        length: int = 100,
    ) -> str:
        """The prompt, continued until the line ends. `<unk>` is never drawn.

        Args:
            prompt: The start of the line.
            seed: The same seed gives the same line. By default, another each time.
            temperature: Below 1 is safer, above 1 wilder; 0 always takes the likeliest token.
            length: The most tokens to add.
        """
        return language.sample(self.scorer, prompt, seed, temperature, length)

    def score(
        self, line: Text, bos: bool = True, eos: bool = True, unknown_penalty: Penalty | None = None
    ) -> float:
        """The line's log10 probability. The line stands alone, under `across_lines` too.

        Args:
            line: The text.
            bos: Whether it starts a line. If not, an n-gram model starts with no context, and a
                neural one after unknown words.
            eos: Whether it ends one, so that `</s>` is scored too.
            unknown_penalty: What an unknown word costs beyond `<unk>`. True: the probability of its
                spelling. False: nothing, as in KenLM. A number, below 0, is added to its log10
                probability. By default True, except for an ARPA file.
        """
        return math.fsum(score[0] for score in self.full_scores(line, bos, eos, unknown_penalty))

    def scores(
        self, sentences: Iterable[Text], unknown_penalty: Penalty | None = None
    ) -> NDArray[np.float64]:
        """Each sentence's `score`, many times faster. Each stands alone.

        Args:
            sentences: Strings, or lists of tokens. An empty one has the score of `</s>`.
            unknown_penalty: As for `score`.
        """
        return language.line_scores(
            self.scorer, several(sentences), penalty_of(self, unknown_penalty)
        )

    def surprisal(
        self,
        sentences_or_frame: Any,
        column: str | None = None,
        by: Literal["token", "word", "line"] = "word",
        group: str | Sequence[str] | None = None,
        order: str | None = None,
        unknown_penalty: Penalty | None = None,
    ) -> "pd.DataFrame":
        """The table with `surprisal`, in bits, and `unknown`, for any token outside the vocabulary.

        By token or word, it has a row for each, with its `position` from 1, and `token` or `word`.

        Args:
            sentences_or_frame: A DataFrame, whose columns are kept. Or a list, whose texts get
                their numbers as `line`, from 1.
            column: The one with the text. By default, "text", or else the only one with any.
            by: A word is what white space separates, and has the sum of its tokens, and under
                characters or subwords its end too. A line's end counts by token and by line.
            group: For a table with a word a row: the column, or columns, that tell texts apart.
                The result then has the same rows, in the same order.
            order: The column of numbers that orders such a text's words. By default, the rows do.
            unknown_penalty: As for `score`.
        """
        from nnlm_jax.inference.stimuli import surprisal_table

        scorer, penalty = self.scorer, penalty_of(self, unknown_penalty)
        return surprisal_table(scorer, sentences_or_frame, column, by, group, order, penalty)

    def full_scores(
        self, line: Text, bos: bool = True, eos: bool = True, unknown_penalty: Penalty | None = None
    ) -> list[tuple[float, int, bool]]:
        """As in KenLM, for each token and then `</s>`: (log10 probability, n-gram length, unknown).

        The length is that of the longest n-gram found or, for a neural model, of its whole window.

        Args:
            line: The text.
            bos: As for `score`.
            eos: As for `score`.
            unknown_penalty: As for `score`.
        """
        return language.full_scores(self.scorer, line, bos, eos, penalty_of(self, unknown_penalty))

    def perplexity(self, line: Text, unknown_penalty: Penalty | None = None) -> float:
        """The line's perplexity, `</s>` included.

        Args:
            line: The text.
            unknown_penalty: As for `score`.
        """
        scores = self.full_scores(line, unknown_penalty=unknown_penalty)
        return perplexity(math.fsum(score[0] for score in scores) * math.log(10), len(scores))

    def explain(self, prompt: Text, word: str | None = None) -> Explanation:
        """How much each word of the window moved the probability that `word` comes next.

        The result has `word`, `probability`, `tokens`, `bits` and `plot()`, and a notebook shows it
        as that plot. Under a pointer, `copied` has the probability that it hands to each token.

        Args:
            prompt: The start of a line.
            word: By default, the likeliest.
        """
        return explain(self.scorer, prompt, word)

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
        log_probs = documents.classify(
            self._model_that(GivesLabels), self.params, self.reader, text
        )
        return _ranked(self.vocab.classes, log_probs)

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
        can't be known. A classifier has `accuracy`, `loss` and `texts` in the perplexity's place.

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


def penalty_of(run: Run, given: Penalty | None) -> Penalty:
    if given is None:
        return bool(run.spec.fingerprint)  # an ARPA file has none, and keeps KenLM's numbers
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if not (isinstance(given, Real) and float(given) <= 0):
        raise UserError(f"unknown_penalty must be True, False or below 0, not {given!r:.60}.")
    return float(given)


def _ranked(
    names: Sequence[str], log_probs: NDArray, top: int | None = None
) -> list[tuple[str, float]]:
    probabilities = np.exp(log_probs)
    best = np.argsort(-probabilities, kind="stable")[:top]
    return [(names[i], float(probabilities[i])) for i in best]
