"""`Run` and `load`: the public front of a trained model."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.data.sources import Data
from nnlm_jax.inference.abilities import Abilities
from nnlm_jax.inference.documents import embedded
from nnlm_jax.inference.explanation import Explanation
from nnlm_jax.inference.reader import Text, several
from nnlm_jax.inference.scoring import perplexity
from nnlm_jax.inference.senses import Sense
from nnlm_jax.runs.request import ModelLike, config_classes
from nnlm_jax.runs.snapshot import Folder, Snapshot, restore
from nnlm_jax.runs.splits import rare_words, split_to_score
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.queries import Vectors

if TYPE_CHECKING:
    import pandas as pd

Models = ModelLike | Iterable[ModelLike] | None


def load(path: Folder, step: int | None = None, *, model: Models = None) -> "Run":
    """Opens a run. It writes nothing, and imports nothing that you don't name.

    Args:
        path: A run's folder, or a sweep's, which stands for its best run. Or an ARPA file,
            plain or compressed, which then answers as a run of `ngram` does.
        step: The checkpoint. By default, the best one, or without validation the last.
        model: For a model of your own, its config class, or "FILE.py:CLASS". Of a list, the run
            takes the one that it needs; a built-in model's run needs none.
    """
    return Run(path, step, model=model)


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
    """

    def __init__(
        self, path: Folder | Snapshot, step: int | None = None, *, model: Models = None
    ) -> None:
        restored = (
            path if isinstance(path, Snapshot) else restore(path, step, config_classes(model))
        )
        self._restored = restored
        self.path, self.step, self.metrics = restored.path, restored.step, restored.metrics
        self.config: Any = restored.saved.config
        self.vocab = restored.saved.vocab
        self.model: Any = restored.abilities.model
        self.params: PyTree = restored.abilities.params

    @cached_property
    def wv(self) -> Vectors:
        return self._can.vectors

    def predict(self, prompt: Text = "", top: int = 10) -> list[tuple[str, float]]:
        """The likeliest next tokens, with their probabilities.

        Args:
            prompt: The start of a line.
            top: How many to give.
        """
        if top < 1:
            raise UserError(f"--top must be at least 1, not {top}.")
        language = self._can.language
        return _ranked(self.vocab.tokens, language.following(language.reader.prompt(prompt)), top)

    def context(self, prompt: Text = "") -> NDArray[np.int32]:
        """The window of ids from which `model` predicts.

        Args:
            prompt: The start of a line.
        """
        return self._can.language.context(self._can.reader.prompt(prompt))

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
        return self._can.language.sample(prompt, seed, temperature, length)

    def score(self, line: Text, bos: bool = True, eos: bool = True) -> float:
        """The line's log10 probability, as in KenLM.

        Args:
            line: The text.
            bos: Whether it starts a line. If not, an n-gram model starts with no context, and a
                neural one after unknown words.
            eos: Whether it ends one, so that `</s>` is scored too.
        """
        return math.fsum(log10 for log10, _, _ in self.full_scores(line, bos, eos))

    def scores(
        self, sentences: Iterable[Text], unknown_penalty: bool | float = False
    ) -> NDArray[np.float64]:
        """Each sentence's `score`, many times faster. Each stands alone.

        Args:
            sentences: Strings, or lists of tokens. An empty one has the score of `</s>`.
            unknown_penalty: `<unk>` is likely, so a misspelt word may beat the right one. True
                divides its probability among the words that it stood for in training. A number,
                below 0, is added to each unknown word's log10 probability.
        """
        language, penalty = self._can.language, unknown_penalty
        if isinstance(penalty, bool | np.bool_):
            penalty = -math.log10(max(rare_words(self._restored.saved), 1)) if penalty else 0
        if not (isinstance(penalty, Real) and float(penalty) <= 0):
            raise UserError(f"unknown_penalty must be True, or below 0, not {penalty!r:.60}.")
        return language.scores(several(sentences), float(penalty))

    def surprisal(
        self,
        sentences_or_frame: Any,
        column: str | None = None,
        by: Literal["token", "word", "line"] = "word",
        group: str | Sequence[str] | None = None,
        order: str | None = None,
    ) -> "pd.DataFrame":
        """The table with `surprisal`, in bits, and `unknown`, for any token outside the vocabulary.

        By token or word, it has a row for each, with its `position` from 1, and `token` or `word`.

        Args:
            sentences_or_frame: A DataFrame, whose columns are kept. Or a list, whose texts get
                their numbers as `line`, from 1.
            column: The one with the text. By default, "text", or else the only one with any.
            by: A word is what white space separates, and has the sum of its tokens. A line's end
                counts by token and by line, and in no word.
            group: For a table with a word a row: the column, or columns, that tell texts apart.
                The result then has the same rows, in the same order.
            order: The column of numbers that orders such a text's words. By default, the rows do.
        """
        from nnlm_jax.inference.stimuli import surprisal_table

        return surprisal_table(self._can.language, sentences_or_frame, column, by, group, order)

    def full_scores(
        self, line: Text, bos: bool = True, eos: bool = True
    ) -> list[tuple[float, int, bool]]:
        """As in KenLM, for each token and then `</s>`: (log10 probability, n-gram length, unknown).

        The length is that of the longest n-gram found or, for a neural model, of its whole window.

        Args:
            line: The text.
            bos: As for `score`.
            eos: As for `score`.
        """
        return self._can.language.full_scores(line, bos, eos)

    def perplexity(self, line: Text) -> float:
        """The line's perplexity, `</s>` included, as in KenLM.

        Args:
            line: The text.
        """
        scores = self.full_scores(line)
        return perplexity(math.fsum(score[0] for score in scores) * math.log(10), len(scores))

    def explain(self, prompt: Text, word: str | None = None) -> Explanation:
        """How much each word of the window moved the probability that `word` comes next.

        The result has `word`, `probability`, `tokens`, `bits` and `plot()`, and a notebook shows it
        as that plot. Under a pointer, `copied` has the probability that it hands to each token.

        Args:
            prompt: The start of a line.
            word: By default, the likeliest.
        """
        return self._can.language.explain(prompt, word)

    def embed(self, texts: Iterable[Text]) -> NDArray[np.float32]:
        """A row for each text, as scikit-learn takes them: the mean of its words' unit vectors.

        A text with no known word has zeros, and a warning counts those.

        Args:
            texts: Strings, or lists of tokens.
        """
        return embedded(self.wv, self._can.reader, several(texts))

    def classify(self, text: Text) -> list[tuple[str, float]]:
        """A classifier's labels with their probabilities, the likeliest first.

        Args:
            text: One text, whatever line breaks it has.
        """
        return _ranked(self.vocab.classes, self._can.labels.of(text))

    def senses(self, word: str, top: int = 10) -> list[Sense]:
        """The word's senses, commonest first: each one's `number`, `share`, `neighbours`, `vector`.

        Args:
            word: One of the vocabulary.
            top: How many neighbours each has.
        """
        return self._can.senses.of(self._can.reader.word(word), top)

    def sense(self, word: str, sentence: Text, top: int = 10) -> Sense:
        """The one of its `senses` that a word has in a sentence.

        Args:
            word: One of the vocabulary.
            sentence: Text that has the word. Its first place there counts.
            top: How many neighbours the sense has.
        """
        senses, reader = self._can.senses, self._can.reader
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
    ) -> dict[str, Any]:
        """Exact `perplexity`, with `predictions`, `unknown`, `vocab_size`, `split` and `step`.

        A classifier's result has `accuracy`, `loss` and `texts` in place of the first two.

        Args:
            data: Text in any form that `train` takes. By default, the source that trained the run.
            split: By default "test", or "valid" if there is none. Data without splits is scored
                whole.
            encoding: The files'. By default, UTF-8.
            column: A table's text column.
            label: For a classifier, the column of labels. By default, the run's.
        """
        task, label = self._can.task, label if self.vocab.classes else None
        name, text = split_to_score(self._restored.saved, data, split, encoding, column, label)
        return task.evaluate(text) | self._restored.circumstances(name, text)

    def export(self, file: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes an n-gram model as an ARPA file, and any other's word vectors as `wv.export` does.

        Args:
            file: The file to write.
            format: "arpa", or one of `Vectors.export`'s.
        """
        self._can.export(Path(file).expanduser(), format)

    def __repr__(self) -> str:
        line = self._restored.line
        valid = "".join(f", {n}={line[n]:.2f}" for n in self.config.valid_metrics[:1] if n in line)
        return (
            f"Run({str(self.path)!r}, model={self._restored.saved.model!r}, step={self.step}, "
            f"vocab={len(self.vocab)}{valid})"
        )

    @property
    def _can(self) -> Abilities:
        """It follows `params`, which a notebook may set to other weights."""
        if self._restored.abilities.params is not self.params:
            abilities = replace(self._restored.abilities, params=self.params)
            self._restored = replace(self._restored, abilities=abilities)
        return self._restored.abilities


def snapshot_of(run: Run | Folder) -> Snapshot:
    """For the package's functions that take a run or its folder."""
    return replace(run._restored, abilities=run._can) if isinstance(run, Run) else restore(run)


def _ranked(
    names: Sequence[str], log_probs: NDArray, top: int | None = None
) -> list[tuple[str, float]]:
    probabilities = np.exp(log_probs)
    best = np.argsort(-probabilities, kind="stable")[:top]
    return [(names[i], float(probabilities[i])) for i in best]
