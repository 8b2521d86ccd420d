"""Whether two settings differ, beyond the luck of their seeds and of the test's sample.

The test text is cut into passages, and each run is scored with each passage left out in turn: the
jackknife. Both settings lose the same passage, so that passage's difficulty cancels. Seeds and
passages are then two random factors, as readers and cases are in Hillis (2007):

    S = Σ sd² / seeds, summed over the two settings
    J = the jackknife's variance of the difference
    T = max(J - the part of J that the seeds' noise accounts for, 0)

    margin² = max(t_seeds² S + t_text² T,  t_text² J)

Each variance is multiplied by Student's quantile for its own degrees of freedom, as in Banerjee's
interval. Satterthwaite's pooled degrees of freedom would be too many whenever a few seeds happen to
agree, which makes p < 0.001 up to ten times too frequent. The second term is the interval of the
text alone, and the result is never narrower than that. p is the level at which the interval
reaches 0.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import stdtrit

from nnlm_jax.evaluation.measures import Items
from nnlm_jax.support.errors import UserError

# A perplexity's relative error is its loss's absolute error, and a loss may be some 16 nats.
_ROUNDING = 16 * float(np.finfo(np.float32).eps)
_GROUPS = 200  # the most that are left out in turn
_SMALLEST_P = 1e-100  # a smaller p is given as 0


class Scores(NamedTuple):
    """One setting's scores on the whole test, and with each passage left out."""

    whole: NDArray[np.float64]  # [seeds]
    less_one: NDArray[np.float64]  # [seeds, passages]


class Difference(NamedTuple):
    """A difference between two means, the ends of its 95% interval, and its two-sided p."""

    difference: float
    low: float
    high: float
    p: float


def difference(first: Scores, other: Scores) -> Difference:
    """The mean score of `other` minus that of `first`, with its 95% interval and p.

    A difference no larger than float32's rounding is given as 0, with p = 1.

    Args:
        first: The baseline's scores.
        other: The scores to compare with them, on the same passages.
    """
    gap, passages = other.whole.mean() - first.whole.mean(), first.less_one.shape[1]
    rounding = _ROUNDING * abs(first.whole.mean())
    gap = 0.0 if abs(gap) <= rounding < math.inf else gap
    if passages < 2:
        return Difference(gap, math.nan, math.nan, math.nan)
    text_alone = _jackknife(other.less_one.mean(0) - first.less_one.mean(0))
    seeded = [scores for scores in (first, other) if len(scores.whole) > 1]
    of_seeds, seeds_freedom = _between_seeds([scores.whole for scores in seeded])
    if not math.isfinite(gap + text_alone + of_seeds):
        return Difference(gap, math.nan, math.nan, math.nan)
    if math.sqrt(text_alone + of_seeds) <= rounding and not gap:
        return Difference(0.0, 0.0, 0.0, 1.0)
    of_text = max(text_alone - sum(_seed_noise(scores.less_one) for scores in seeded), 0)

    def margin(level: float) -> float:
        t_seeds, t_text = stdtrit([seeds_freedom, passages - 1], level / 2) ** 2
        return math.sqrt(max(t_seeds * of_seeds + t_text * of_text, t_text * text_alone))

    return Difference(gap, gap - margin(0.05), gap + margin(0.05), _p_value(margin, abs(gap)))


def jackknifed(tests: Sequence[Items]) -> Scores:
    """Several models' figures. Where their texts differ, each loses a like part of its own."""
    rows = [x.scores if x.asked is None else x.scores[x.asked] for x in tests]
    if tests[0].asked is not None and len(rows[0]) < (4 if tests[0].unit == "pairs" else 1):
        raise UserError(
            f"All the vectors know only {len(rows[0])} {tests[0].unit}, too few for an interval."
        )
    clusters = [_numbered_clusters(items) for items in tests]
    count = min(each.max() + 1 for each in clusters)
    # At random, as a file may be sorted, and then neighbours make no fair group.
    deal = np.random.default_rng(0).permutation(count) % _GROUPS
    left_out, figures = range(-1, deal.max() + 1 if count > 1 else 0), []
    for items, scores, each in zip(tests, rows, clusters, strict=True):
        groups = deal[each * count // (each.max() + 1)]
        figures.append([items.summary(scores[groups != group]) for group in left_out])
    return Scores(np.array(figures, float)[:, 0], np.array(figures, float)[:, 1:])


def _numbered_clusters(items: Items) -> NDArray[np.int64]:
    clusters = np.arange(len(items.scores)) if items.clusters is None else items.clusters
    return np.unique(clusters[... if items.asked is None else items.asked], return_inverse=True)[1]


def _between_seeds(settings: list[NDArray[np.float64]]) -> tuple[float, float]:
    """The variance that the seeds give to the difference, and its degrees of freedom.

    Those are Welch's, but at most as many as equal spreads would give. Otherwise two seeds that
    happen to agree would take on the degrees of freedom of the other setting's five.
    """
    seeds = np.array([len(scores) for scores in settings])
    variances = np.array([scores.var(ddof=1) for scores in settings]) / seeds
    if not variances.any():
        return 0.0, 1.0
    welch = (1 / np.sum((v / v.sum()) ** 2 / (seeds - 1)) for v in (variances, 1 / seeds))
    return variances.sum(), min(welch)


def _seed_noise(less_one: NDArray[np.float64]) -> float:
    """The part of the jackknife's variance that comes from each seed's noise on each passage."""
    seeds = len(less_one)
    return sum(map(_jackknife, less_one - less_one.mean(0))) / (seeds - 1) / seeds


def _p_value(margin: Callable[[float], float], gap: float) -> float:
    """The level at which the margin equals the gap."""
    if margin(1) >= gap:
        return 1.0
    if margin(_SMALLEST_P) <= gap:
        return 0.0
    return math.exp(brentq(lambda log_p: margin(math.exp(log_p)) - gap, math.log(_SMALLEST_P), 0))


def _jackknife(less_one: NDArray[np.float64]) -> float:
    return float((len(less_one) - 1) * less_one.var())
