"""What a language model can be asked, in terms of its scorer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.fit.reader import Reader, Text, several
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK_ID, Vocab
from nnlm_jax.evaluation import measures
from nnlm_jax.evaluation.minimal_pairs import BAD, GOOD, read_pairs
from nnlm_jax.evaluation.texts import TrainingText
from nnlm_jax.inference.explanation import Explanation, explain
from nnlm_jax.inference.scoring import Penalty, Scorer, Sequences, after, score
from nnlm_jax.support.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


class LanguageQueries(ABC):
    vocab: Vocab
    reader: Reader
    text: TrainingText
    #: Whether another program made it. It then keeps that program's numbers for unknown words.
    is_foreign = False

    @property
    @abstractmethod
    def scorer(self) -> Scorer: ...

    def predict(self, prompt: Text = "", top: int = 10) -> list[tuple[str, float]]:
        """The likeliest next tokens, with their probabilities.

        Args:
            prompt: The start of a line.
            top: How many to give.
        """
        if top < 1:
            raise UserError(f"--top must be at least 1, not {top}.")
        scorer = self.scorer
        log_probs = scorer.distributions(after(scorer, self.reader.prompt(prompt)))[0]
        return ranked(self.vocab.tokens, log_probs, top)

    def context(self, prompt: Text = "") -> NDArray[np.int32]:
        """The window of ids from which `model` predicts.

        Under `across_lines`, a neural model's begins with a stand-in for the line before.

        Args:
            prompt: The start of a line.
        """
        return self.scorer.window(after(self.scorer, self.reader.prompt(prompt)))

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
        if not 0 <= temperature < math.inf or length < 0 or (seed or 0) < 0:
            raise UserError("--temperature, --length and --seed must be 0 or more.")
        scorer, random, tokens = (
            self.scorer,
            np.random.default_rng(seed),
            self.reader.prompt(prompt),
        )
        for _ in range(length):
            scores = scorer.distributions(after(scorer, tokens))[0]
            scores += temperature * random.gumbel(size=len(scores))
            scores[UNK_ID] = -np.inf
            if (drawn := int(scores.argmax())) == EOS_ID:
                break
            tokens.append(self.vocab.tokens[drawn])
        return self.reader.tokenizer.join(tokens)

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
        return math.fsum(each[0] for each in self.full_scores(line, bos, eos, unknown_penalty))

    def scores(
        self, sentences: Iterable[Text], unknown_penalty: Penalty | None = None, eos: bool = True
    ) -> NDArray[np.float64]:
        """Each sentence's `score`, many times faster. Each stands alone.

        Args:
            sentences: Strings, or lists of tokens. An empty one has the score of `</s>`.
            unknown_penalty: As for `score`.
            eos: As for `score`.
        """
        scorer, text = self.scorer, self._alone(lines := several(sentences))
        log10s = score(scorer, text, penalty_of(self, unknown_penalty)) / math.log(10)
        if lines and not eos:
            log10s[np.append(text.starts[1:], 0) - 1] = 0
        return np.add.reduceat(log10s, text.starts[: len(lines)])

    def surprisal(
        self,
        sentences_or_frame: Any,
        column: str | None = None,
        by: Literal["token", "word", "line"] = "word",
        group: str | Sequence[str] | None = None,
        order: str | None = None,
        unknown_penalty: Penalty | None = None,
        entropy: bool = False,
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
            entropy: Add `entropy`, in bits: that of the distribution from which the token, or the
                word's first token, was predicted.
        """
        from nnlm_jax.inference.stimuli import surprisal_table

        scorer, penalty = self.scorer, penalty_of(self, unknown_penalty)
        return surprisal_table(
            scorer, sentences_or_frame, column, by, group, order, penalty, entropy
        )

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
        scorer, tokens = self.scorer, self.reader.tokens(line, close=eos) or [EOS] * eos
        text = Sequences.of_tokens([tokens], self.vocab, "line" if bos else "mid-line")
        chunks = text.chunks(scorer.context_size)
        lengths = [n for chunk in chunks for n in scorer.ngram_lengths(chunk).tolist()]
        log10s = (score(scorer, text, penalty_of(self, unknown_penalty)) / math.log(10)).tolist()
        return list(zip(log10s, lengths, (text.ids == UNK_ID).tolist(), strict=True))

    def perplexity(self, line: Text, unknown_penalty: Penalty | None = None) -> float:
        """The line's perplexity, `</s>` included.

        Args:
            line: The text.
            unknown_penalty: As for `score`.
        """
        scores = self.full_scores(line, unknown_penalty=unknown_penalty)
        return measures.perplexity(np.array([each[0] for each in scores]) * math.log(10)).figure

    def explain(self, prompt: Text, word: str | None = None) -> Explanation:
        """How much each word of the window moved the probability that `word` comes next.

        The result has `word`, `probability`, `tokens`, `bits` and `plot()`, and a notebook shows it
        as that plot. Under a pointer, `copied` has the probability that it hands to each token.

        Args:
            prompt: The start of a line.
            word: By default, the likeliest.
        """
        return explain(self.scorer, prompt, word)

    def states(self, sentences: Iterable[Text]) -> list[NDArray[np.float32]]:
        """For each sentence, [tokens, width]: the encoder's output after each token, for probing.

        That is h, before any projection to the word vectors' size. `</s>` has no row.

        Args:
            sentences: Strings, or lists of tokens. Each stands alone.
        """
        scorer, text = self.scorer, self._alone(lines := several(sentences))
        # The state after a token is the one from which the next is predicted.
        found = np.concatenate(
            [scorer.encoded(chunk) for chunk in text.chunks(scorer.context_size)]
            or [np.zeros(0, np.float32)]
        )
        return [each[1:] for each in np.split(found, text.starts[1:])][: len(lines)]

    def evaluate_minimal_pairs(
        self,
        pairs: Any,
        by: str | None = None,
        good: str = GOOD,
        bad: str = BAD,
        *,
        encoding: str = "utf-8",
        unknown_penalty: Penalty = True,
        eos: bool = True,
    ) -> "pd.DataFrame":
        """How often the good sentence has the higher `score`: a row for each group, and the total.

        A row has its number of `pairs`, their `accuracy`, the number of `ties`, which count as
        half, `unknown_share`, the share of pairs with a word outside the vocabulary, and
        `seen_share`, the share whose good sentence was trained on, if that can be known.

        Args:
            pairs: A table's file, such as one of BLiMP's; a folder or an archive of such files;
                "hf:OWNER/NAME[:CONFIG]"; a DataFrame; or a `Dataset`.
            by: The column to group by. By default, BLiMP's "linguistics_term", if there is one,
                or else "file". BLiMP's paradigms are in "UID".
            good: The column of acceptable sentences.
            bad: The column of their unacceptable twins.
            encoding: The files'.
            unknown_penalty: As for `score`, but True for an ARPA file too.
            eos: Score each sentence's `</s>` too. minicons and lm-evaluation-harness don't.
        """
        _, read = self.scorer, read_pairs(pairs, by, good, bad, encoding)
        scores = partial(self.scores, unknown_penalty=unknown_penalty, eos=eos)
        return read.table(read.test_of(self.text)(scores))

    def score_pairs(
        self,
        pairs: Any,
        good: str = GOOD,
        bad: str = BAD,
        *,
        encoding: str = "utf-8",
        unknown_penalty: Penalty = True,
        eos: bool = True,
    ) -> "pd.DataFrame":
        """The pairs' own table, with `score_good` and `score_bad`, in log10, and `correct`.

        That is 1 or 0, or 0.5 for a tie, so its mean is the accuracy. Several files add `file`.

        Args:
            pairs: As for `evaluate_minimal_pairs`.
            good: As there.
            bad: As there.
            encoding: As there.
            unknown_penalty: As there.
            eos: As there.
        """
        _, read = self.scorer, read_pairs(pairs, None, good, bad, encoding)
        scores = partial(self.scores, unknown_penalty=unknown_penalty, eos=eos)
        return read.by_pair(read.test_of(self.text)(scores))

    def _alone(self, lines: list[Text]) -> Sequences:
        """Each line as a sequence of its own. An empty one still has its `</s>`."""
        texts = [self.reader.tokens(line, close=True) or [EOS] for line in lines]
        return Sequences.of_tokens(texts, self.vocab)


def penalty_of(run: LanguageQueries, given: Penalty | None) -> Penalty:
    if given is None:
        return not run.is_foreign
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if not (isinstance(given, Real) and float(given) <= 0):
        raise UserError(f"unknown_penalty must be True, False or below 0, not {given!r:.60}.")
    return float(given)


def ranked(
    names: Sequence[str], log_probs: NDArray, top: int | None = None
) -> list[tuple[str, float]]:
    probabilities = np.exp(log_probs)
    best = np.argsort(-probabilities, kind="stable")[:top]
    return [(names[i], float(probabilities[i])) for i in best]
