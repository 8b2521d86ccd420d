"""Where words lie between two poles, and whether two sets of words lie differently."""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.table import Key, WordTable, unit, word_list

if TYPE_CHECKING:
    import pandas as pd

Words = Key | Iterable[Key]

_MOST_PARTITIONS = 200_000  # which are all those of ten words and ten


class Associations(WordTable):
    def along(self, words: Words, positive: Words, negative: Words) -> "pd.Series":
        """Each word's cosine with the axis from one pole to the other (An, Kwak and Ahn, 2018).

        A pole is the mean of its words' unit vectors. An unknown word raises `KeyError`.

        Args:
            words: The words to place, which index the result.
            positive: The words of the pole at which the cosine is high, such as she and her.
            negative: Those of the other pole.
        """
        import pandas as pd

        keys = _keys(words)
        return pd.Series(self._unit_rows(keys) @ unit(self._axis(positive, negative)), keys)

    def weat(self, x: Words, y: Words, a: Words, b: Words) -> "pd.Series":
        """The word embedding association test's `effect_size` and `p` (Caliskan et al., 2017).

        A word's association is its mean cosine with `a` less that with `b`. The effect size is its
        mean over `x` less that over `y`, in sample standard deviations over both. `p` is the share
        of the partitions of those words with as high an effect: of all, or of 200,000 random ones.
        It allows for the choice of words, and not for that of the text, as `bootstrap` does.

        Args:
            x: The target words that are expected to lie nearer to `a`, such as flowers.
            y: The other targets, such as insects.
            a: The words of one attribute, such as pleasant ones.
            b: Those of the other. An unknown word in any of the four raises `KeyError`.
        """
        import pandas as pd

        first, second = (self._unit_rows(words) @ self._axis(a, b) for words in (x, y))
        both, size = np.append(first, second), len(first)
        if is_exact := math.comb(len(both), size) <= _MOST_PARTITIONS:
            sums = np.fromiter(map(sum, combinations(both.tolist(), size)), float)
        else:
            shuffle, rows = np.random.default_rng(0).permuted, np.tile(both, (1000, 1))
            blocks = range(_MOST_PARTITIONS // len(rows))
            sums = np.ravel([shuffle(rows, axis=1)[:, :size].sum(1) for _ in blocks])
        # The real partition counts, whatever the rounding, so p is never 0.
        p = (np.sum(sums >= first.sum() - 1e-12) + (not is_exact)) / (len(sums) + (not is_exact))
        effect = (first.mean() - second.mean()) / both.std(ddof=1)
        return pd.Series({"effect_size": effect, "p": np.nan if np.isnan(effect) else p})

    def _axis(self, positive: Words, negative: Words) -> np.ndarray:
        axis = self._unit_rows(positive).mean(0) - self._unit_rows(negative).mean(0)
        if np.linalg.norm(axis) < 1e-9:
            raise UserError("The two poles are the same, so no axis lies between them.")
        return axis

    def _unit_rows(self, words: Words) -> np.ndarray:
        if not (keys := _keys(words)):
            raise UserError("Each list needs at least one word, and one is empty.")
        return unit(self[keys].astype(float))


def _keys(words: Words) -> list[Key]:
    return [words] if isinstance(words, Key) else word_list(words)
