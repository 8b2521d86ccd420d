"""`change`: how far each word has moved between periods, and how often chance moves it as far."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from nnlm_jax.analysis.meaning.study import Sample, Study, check_times
from nnlm_jax.data.read.sources import Data
from nnlm_jax.runs.model_classes import ModelLike
from nnlm_jax.runs.run import Folder
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.queries import Vectors

_NEAREST = 5
_MOST_BANDS, _DRIFTS_A_BAND = 10, 2000
_SPREADS_PRIOR = 10  # in deals: how much like words count towards a word's own spread


def change(
    model: ModelLike,
    data: Data,
    *,
    by: str,
    deals: int = 20,
    out: Folder | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Ranks words by how far they have moved between periods, each with the chance of that.

    There is a row for each word that every period has `min_count` times. `drift` is its cosine
    distance after alignment, as a mean over the pairs of periods. `chance` is its usual drift when
    the documents are dealt out at random, and `p` how often that is as large. `q` is the false
    discovery rate (Benjamini and Hochberg, 1995). Each period has `count_NAME` and `nearest_NAME`.

    Args:
        model: A model of word vectors, as for `train`.
        data: A table with a document in each row, in any form that `train` takes.
        by: The column that names each document's period.
        deals: How many times to deal. Each takes as long as training on the whole text.
        out: A folder that keeps the vectors, so that the same call resumes, or adds more deals.
        **settings: As for `train`.
    """
    check_times("deals", deals)
    study = Study(model, data, by, out, settings)
    if len(names := study.periods.names) < 2:
        raise UserError(
            f"change needs two or more periods, but --by {by} has only {names[0]!r:.60}."
        )
    with study.samples(study.periods.dealt, deals) as each:
        measured = [_measured(study, own := next(each)), *(_measured(study, x) for x in each)]
    drifts, counts = map(np.array, zip(*measured, strict=True))
    chance, p = against_chance(drifts, counts)

    table = pd.DataFrame({"word": study.words, "drift": drifts[0], "chance": chance, "p": p})
    table = table[(common := np.isfinite(drifts[0]))].copy()
    table["q"] = stats.false_discovery_control(table["p"])
    for name, sample in zip(names, own, strict=True):
        table[f"count_{name}"] = sample.counts[common]
    for name, sample in zip(names, own, strict=True):
        wv = _table(study, sample, sample.counts >= study.min_count)
        nearest = wv.neighbours(_NEAREST, table["word"])["neighbour"].to_numpy()
        table[f"nearest_{name}"] = [*map(" ".join, nearest.reshape(len(table), -1))]
    return table.sort_values("drift", ascending=False, kind="stable", ignore_index=True)


def against_chance(drifts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each word's usual drift by chance, and its p.

    A word's own 20 deals could give no p below 1/21, and in none of them need it have its real
    counts. So each log drift becomes a z-score, by what its counts and the word's other deals
    predict, and the real periods' z is ranked among the deals' z of all words of like frequency.

    Args:
        drifts: [1 + deals, words], with the real periods first. NaN where a word is too rare.
        counts: [1 + deals, periods, words].
    """
    dealt = (known := np.isfinite(drifts)) & (np.arange(len(drifts)) > 0)[:, None]
    logs, counts = np.log(np.maximum(drifts, 1e-6)), np.maximum(counts, 1)

    # Noise follows the harmonic mean of a word's counts, up to a few thousand. Their imbalance
    # matters too: without it, most words that have only become rarer seem to have changed.
    frequency = -np.log(np.mean(1 / counts, axis=1))
    powers = np.polynomial.polynomial.polyvander(np.minimum(frequency / 2 - 2, 2), 4)
    imbalance = np.sqrt(np.log(counts).var(axis=1) + 0.1)
    terms = np.concatenate([powers, powers[..., :3] * imbalance[..., None]], axis=-1)

    def fitted(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
        return terms @ np.linalg.lstsq(terms[dealt], values[dealt])[0]

    def other_deals(values: np.ndarray) -> np.ndarray:
        return (values := np.where(dealt, values, 0)).sum(0) - values

    # A word that a few documents have most of moves further, in every deal, than its counts say.
    excess, others = logs - fitted(terms, logs), other_deals(dealt)
    surprise = excess - (usual := other_deals(excess) / (others + 1))
    typical = np.maximum(fitted(powers, surprise**2), np.mean(surprise[dealt] ** 2) / 10 + 1e-12)
    squares = other_deals(excess**2) - (others + 1) * usual**2 + _SPREADS_PRIOR * typical
    z = surprise / np.sqrt(squares / (others + _SPREADS_PRIOR) * (others + 2) / (others + 1))

    count = np.clip(dealt.sum() // _DRIFTS_A_BAND, 1, _MOST_BANDS)
    edges = np.unique(np.quantile(frequency[dealt], np.arange(1, count) / count, method="lower"))
    bands, p = edges.searchsorted(frequency), np.full(drifts.shape[1], np.nan)
    for band in np.unique(bands[0, known[0]]):
        null, words = np.sort(z[dealt & (bands == band)]), known[0] & (bands[0] == band)
        p[words] = 1 - null.searchsorted(z[0, words]) / (len(null) + 1)
    return np.exp(logs[0] - surprise[0]), p


def _measured(study: Study, samples: list[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """Each word's drift, or NaN if it is too rare in a period; and its counts."""
    counts = np.array([sample.counts for sample in samples])
    tables = [_table(study, sample, counts.min(0) >= study.min_count) for sample in samples]
    pairs = pd.DataFrame(pd.Series(dict(a.drift(b))) for a, b in combinations(tables, 2))
    return pairs.mean().reindex(study.words).to_numpy(), counts


def _table(study: Study, sample: Sample, rows: np.ndarray) -> Vectors:
    return Vectors(study.words[rows], sample.vectors[rows])
