import numpy as np
import pytest
from scipy import stats

from nnlm_jax.analysis.measures import passages
from nnlm_jax.analysis.significance import Scores, difference, means_less_one


def scores(values):
    groups = np.arange(values.shape[1])
    return Scores(values.mean(1), np.array([means_less_one(row, groups) for row in values]))


def test_with_one_seed_it_is_the_paired_t_test():
    a, b = np.random.default_rng(0).normal(size=(2, 1, 30))
    found, peer = difference(scores(a), scores(b)), stats.ttest_rel(b[0], a[0])
    assert found[1:] == pytest.approx((*peer.confidence_interval(), peer.pvalue))


def test_where_only_seeds_differ_it_is_welchs():
    a, b = np.array([1.0, 1.2, 0.9]), np.array([1.5, 1.1, 2.0, 1.7])
    text = np.random.default_rng(0).normal(size=20)
    found = difference(scores(a[:, None] + text), scores(b[:, None] + text))
    peer = stats.ttest_ind(b, a, equal_var=False)
    assert found[1:] == pytest.approx((*peer.confidence_interval(), peer.pvalue))


def test_it_covers_the_truth_where_both_matter():
    random = np.random.default_rng(0)

    def setting():
        return scores(
            sum(random.normal(0, sd, n) for sd, n in [(4, 20), (1, (3, 1)), (3, (3, 20))])
        )

    assert 0.93 < np.mean([difference(setting(), setting()).p > 0.05 for _ in range(600)]) < 0.98


def test_passages_are_whole_lines_unless_those_are_long():
    lines = np.tile([5, 5, 5, 5, 5, 5, 1], 120)
    cuts = np.flatnonzero(np.diff(passages(lines)))
    assert len(cuts) == 49 and (lines[cuts] == 1).all()
    assert np.bincount(passages(np.r_[np.full(9999, 5), 1])).tolist() == [1000] * 10
    assert not passages(np.array([5, 5, 1])).any()
