"""Where one language model beats another: by word, by its count, or by how far back it stood."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.support.errors import UserError

By = Literal["frequency", "word", "distance"]


def gains_table(
    bits: NDArray[np.float64], text: Split, targets: NDArray[np.int64], vocab: Vocab, by: By
) -> pd.DataFrame:
    """`bits` has the gain on each target."""
    if by not in get_args(By):
        raise UserError(f"by must be frequency, word or distance, not {by!r}.")
    ids, words = text.ids[targets], np.array(vocab.tokens, object)
    tokens = pd.DataFrame({"word": words[ids], "count": vocab.counts[ids], "total": bits}, ids)
    sums = {"occurrences": ("total", "size"), "total": ("total", "sum")}
    if by == "word":
        table = tokens.groupby(level=0).agg(
            word=("word", "first"), count=("count", "first"), **sums
        )
        table = table.sort_values("total", ascending=False).reset_index(drop=True)
    else:
        if by == "frequency":
            bands = _bands(tokens["count"].to_numpy(), 10, "0")
        else:
            bands = _bands(distances(text)[targets], 4, "never")
        # `<unk>` and `</s>` are no words, and each stands alone.
        bands = bands.add_categories(words[: EOS_ID + 1])
        bands[ids <= EOS_ID] = words[ids[ids <= EOS_ID]]
        table = tokens.groupby(bands, observed=True).agg(words=("word", "nunique"), **sums)
        table = table.set_axis(table.index.astype(str))
        table = table.rename_axis("count" if by == "frequency" else by).reset_index()
    table.insert(3, "gain", table["total"] / table["occurrences"])
    return table


def extremes(words: pd.DataFrame, most: int = 10) -> pd.DataFrame:
    """Of the gains by word, those that gain most, and those that lose most."""
    return pd.concat([words.query("total > 0").head(most), words.query("total < 0").tail(most)])


def distances(text: Split) -> NDArray[np.int64]:
    """How many tokens back each one last stood in its file or passage, or 0 if it didn't."""
    positions = pd.Series(np.arange(len(text.ids)))
    sequences = np.searchsorted(text.starts, positions, "right")
    return positions.groupby([sequences, text.ids]).diff().fillna(0).to_numpy(np.int64)


def _bands(values: NDArray[np.int64], base: int, zero: str) -> pd.Categorical:
    """By powers of the base."""
    edges = [base**n for n in range(int(values.max()).bit_length())]
    names = [zero, *(f"{n:,} to {base * n - 1:,}" for n in edges)]
    return pd.Categorical.from_codes(np.searchsorted(edges, values, "right"), names)
