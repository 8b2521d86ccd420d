"""Whether two settings differ, beyond the luck of their seeds and of the test's sample.

The test is cut into passages, and each run is scored with each passage left out in turn: the
jackknife. Both settings lose the same passage, so what makes it hard for both cancels. Seeds and
passages are then two random factors, as readers and cases are in Hillis (2007):

    variance = Σ sd² / seeds  +  max(jackknife's variance - what the seeds' noise puts into it, 0)

A bootstrap over three seeds would be far too narrow, so the interval is Student's, with
Satterthwaite's degrees of freedom.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats


class Scores(NamedTuple):
    whole: NDArray[np.float64]  # [seeds]
    less_one: NDArray[np.float64]  # [seeds, passages]


class Difference(NamedTuple):
    difference: float
    low: float
    high: float
    p: float


def difference(first: Scores, other: Scores) -> Difference:
    """The mean of `other` less that of `first`, with its 95% interval."""
    gap, passages = other.whole.mean() - first.whole.mean(), first.less_one.shape[1]
    if passages < 2:
        return Difference(gap, math.nan, math.nan, math.nan)
    of_text = _jackknife(other.less_one.mean(0) - first.less_one.mean(0))
    parts = []  # each variance, with its degrees of freedom
    for whole, less_one in (first, other):
        if (seeds := len(whole)) > 1:
            parts.append((whole.var(ddof=1) / seeds, seeds - 1))
            of_text -= sum(map(_jackknife, less_one - less_one.mean(0))) / (seeds - 1) / seeds
    parts.append((max(of_text, 0), passages - 1))
    if not (variance := sum(part for part, _ in parts)):
        return Difference(gap, gap, gap, float(gap == 0))
    t = stats.t(1 / sum((part / variance) ** 2 / freedom for part, freedom in parts))
    margin = t.ppf(0.975) * math.sqrt(variance)
    return Difference(gap, gap - margin, gap + margin, 2 * t.sf(abs(gap) / math.sqrt(variance)))


def means_less_one(values: NDArray, groups: NDArray[np.int64]) -> NDArray[np.float64]:
    """The mean of the values without each group. With only one, there is none."""
    sums, sizes = np.bincount(groups, values), np.bincount(groups)
    return (sums.sum() - sums) / (sizes.sum() - sizes) if len(sizes) > 1 else np.zeros(0)


def _jackknife(less_one: NDArray[np.float64]) -> float:
    return float((len(less_one) - 1) * less_one.var())
