import numpy as np
import pytest
from scipy import stats

import nnlm_jax
from nnlm_jax.evaluation.measures import Items, passages
from nnlm_jax.evaluation.significance import difference, jackknifed


def scores(values):
    return jackknifed([Items("mean", "items", row) for row in values])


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


def test_seeds_that_agree_leave_the_interval_as_wide_as_the_texts_own():
    a, b = np.random.default_rng(0).normal(size=(2, 2, 30))
    a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True) + 0.5
    found, peer = difference(scores(a), scores(b)), stats.ttest_rel(b.mean(0), a.mean(0))
    assert found[1:] == pytest.approx((*peer.confidence_interval(), peer.pvalue))


def test_each_variance_has_its_own_quantile():
    text = np.random.default_rng(0).normal(size=30)
    a, b = np.array([[-0.1], [0.1]]) + 0 * text, np.array([[0.9], [1.1]]) + text
    found = difference(scores(a), scores(b))

    def margin(level):
        quantiles = stats.t.isf(level / 2, [2, 29])
        return np.hypot(*quantiles * [0.02**0.5, stats.sem(text)])

    assert found.high - found.difference == pytest.approx(margin(0.05))
    assert margin(found.p) == pytest.approx(found.difference)


@pytest.mark.parametrize("seeds", [(2, 2), (2, 5)])
def test_a_small_p_is_rare_without_a_true_difference(seeds):
    random = np.random.default_rng(0)

    def setting(n):
        return scores(random.normal(0, 0.02, 50) + random.normal(0, 0.01, (n, 1)))

    assert sum(difference(*map(setting, seeds)).p < 0.001 for _ in range(2000)) <= 3


def test_rounding_is_no_difference():
    a = np.random.default_rng(0).normal(140, 10, (1, 50))
    assert difference(scores(a), scores(a * (1 + 2e-7))) == (0, 0, 0, 1)
    assert difference(scores(a), scores(a * (1 + 1e-5))).p < 1e-9


def test_a_run_does_not_differ_from_its_own_arpa_export(corpus, lines, tmp_path):
    run = nnlm_jax.train("ngram", corpus, tmp_path / "run", order=3)
    run.export(tmp_path / "a.arpa")
    text = [" ".join(line.split()[::-1]) for line in lines]
    row = nnlm_jax.compare(run, tmp_path / "a.arpa", data=text).iloc[1]
    assert (row.difference, row.low, row.high, row.p) == (0, 0, 0, 1)


def test_it_covers_the_truth_where_both_matter():
    random = np.random.default_rng(0)

    def setting():
        return scores(
            sum(random.normal(0, sd, n) for sd, n in [(4, 20), (1, (3, 1)), (3, (3, 20))])
        )

    assert 0.94 < np.mean([difference(setting(), setting()).p > 0.05 for _ in range(600)]) < 0.995


def test_passages_are_whole_lines_unless_those_are_long():
    lines = np.tile([5, 5, 5, 5, 5, 5, 1], 120)
    cuts = np.flatnonzero(np.diff(passages(lines)))
    assert len(cuts) == 49 and (lines[cuts] == 1).all()
    assert np.bincount(passages(np.r_[np.full(9999, 5), 1])).tolist() == [1000] * 10
    assert not passages(np.array([5, 5, 1])).any()
