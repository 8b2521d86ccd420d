"""Whether a language model finds each grammatical sentence likelier than its pair."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.minimal_pairs import MinimalPairs
from nnlm_jax.data.vocab import UNK, UNK_ID, lowered
from nnlm_jax.inference.language import lone_lines
from nnlm_jax.inference.reader import Reader
from nnlm_jax.inference.scoring import Penalty, Scorer, Sequences, score
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import listed

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 2e-5  # nats. Two sentences of the same windows may differ by float32's rounding
_OFTEN = 0.05  # of the sentences


@dataclass(frozen=True)
class Trial:
    """The pairs in one model's ids: the good sentences, and then the bad."""

    pairs: MinimalPairs
    text: Sequences

    @classmethod
    def of(cls, pairs: MinimalPairs, reader: Reader) -> "Trial":
        text = lone_lines(reader, pairs.good + pairs.bad)
        _warn_if_misread(text, reader)
        return cls(pairs, text)

    def credit(self, scorer: Scorer, penalty: Penalty) -> NDArray[np.float64]:
        """For each pair: 1, 0, or a half for a tie."""
        good, bad = self._by_sentence(score(scorer, self.text, penalty))
        return np.where(np.abs(good - bad) <= _ROUNDING, 0.5, good > bad)

    @property
    def has_unknown(self) -> NDArray[np.bool_]:
        return self._by_sentence(self.text.ids == UNK_ID).sum(0) > 0

    def table(self, credit: NDArray[np.float64]) -> "pd.DataFrame":
        import pandas as pd

        each = pd.DataFrame({"credit": credit, "tie": credit == 0.5, "unknown": self.has_unknown})
        columns = {
            "pairs": ("credit", "size"),
            "accuracy": ("credit", "mean"),
            "ties": ("tie", "sum"),
            "unknown_share": ("unknown", "mean"),
        }
        groupings = filter(None, [self.pairs.groups, ["total"] * len(each)])
        tables = [each.groupby(pd.Series(x), sort=False).agg(**columns) for x in groupings]
        return pd.concat(tables).rename_axis(self.pairs.by)

    def _by_sentence(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.add.reduceat(values, self.text.starts).reshape(2, -1)


def _warn_if_misread(text: Sequences, reader: Reader) -> None:
    """Of unknown words that the model would know, were they written as its own text was."""
    vocab, words = reader.vocab, [word for word in text.unknown_words if word != UNK]

    def is_joined(word: str) -> bool:
        parts = re.findall(r"\w+|\S", word)
        return not word[-1].isalnum() and len(parts) > 1 and max(parts, key=len) in vocab

    joined = [*filter(is_joined, words)]
    if reader.tokenizer.name == "whitespace" and len(joined) > _OFTEN * len(text.starts):
        log.warning(
            f"the model was trained on text that was split already, so {len(joined):,} words with "
            f"punctuation are unknown to it, such as {listed(dict.fromkeys(joined), 3)}. Split the "
            "sentences as its text was, or train with --tokenizer words"
        )
    cased = [word for word in words if lowered(word) in vocab]
    if len(cased) > _OFTEN * len(text.starts) and all(x == lowered(x) for x in vocab.tokens[:1000]):
        log.warning(
            f"the model's text was in lower case, so {len(cased):,} words with capitals are "
            f"unknown to it, such as {listed(dict.fromkeys(cased), 3)}. Lower-case the sentences, "
            "or train with --lowercase"
        )
