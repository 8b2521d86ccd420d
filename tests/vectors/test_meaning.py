"""`along`, `weat` and `embed`, against their papers' formulas."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from scipy.spatial.distance import cosine

from nnlm_jax import UserError, Vectors


def words(*numbers):
    return [f"w{n}" for n in numbers]


def association(wv, word, a, b):
    near_a, near_b = (np.mean([1 - cosine(wv[word], wv[x]) for x in some]) for some in (a, b))
    return near_a - near_b


def test_along_is_the_cosine_with_the_axis(ours):
    high, low = (
        np.mean([v / np.linalg.norm(v) for v in ours[pole]], 0) for pole in (words(1, 2), words(9))
    )
    expected = {word: 1 - cosine(ours[word], high - low) for word in words(5, 1, 30)}
    assert dict(ours.along(expected, words(1, 2), "w9")) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("sizes", [(4, 4), (3, 6), (1, 1)])
def test_weat_is_the_papers(ours, sizes):
    x, y = words(*range(sizes[0])), words(*range(10, 10 + sizes[1]))
    a, b = words(4, 20, 21), words(16, 30)
    s = {word: association(ours, word, a, b) for word in x + y}
    effect = (np.mean([s[w] for w in x]) - np.mean([s[w] for w in y])) / stats.tstd([*s.values()])
    each = [sum(s[w] if w in some else -s[w] for w in s) for some in combinations(s, len(x))]
    expected = {"effect_size": effect, "p": np.mean(np.array(each) >= each[0])}
    assert dict(ours.weat(x, y, a, b)) == pytest.approx(expected, abs=1e-5)


def test_weat_samples_the_partitions_of_long_lists(ours):
    x, y, a, b = words(*range(0, 30, 2)), words(*range(1, 30, 2)), words(35), words(36)
    s = [[association(ours, word, a, b) for word in some] for some in (x, y)]
    expected = stats.ttest_ind(*s, alternative="greater").pvalue
    assert ours.weat(x, y, a, b).p == pytest.approx(expected, abs=0.02)


def test_no_word_is_silently_left_out_of_a_list(ours):
    with pytest.raises(KeyError, match="zebra"):
        ours.weat(words(1), words(2), ["w3", "zebra"], words(4))
    with pytest.raises(UserError, match="one is empty"):
        ours.along(words(1), [], words(2))
    with pytest.raises(UserError, match="the same"):
        ours.along(words(1), words(2, 3), words(3, 2))


@pytest.mark.parametrize("counted", [True, False])
def test_sif_is_its_formula(ours, counted):
    counts = np.random.default_rng(0).integers(1, 10, len(ours)) ** 4
    wv = Vectors(ours.index_to_key, ours.vectors, counts=counts if counted else None)
    p = counts if counted else 1 / np.arange(1, len(wv) + 1)
    p = p / p.sum()
    weighted = wv.vectors * (0.001 / (0.001 + p))[:, None]
    u = p @ weighted / np.linalg.norm(p @ weighted)
    rest = weighted - np.outer(weighted @ u, u)
    covariance = rest.T * p @ rest
    ridged = covariance / np.linalg.norm(covariance, 2) + 0.001 * np.eye(12)
    expected = rest[[3, 7, 3]].mean(0) @ linalg.fractional_matrix_power(ridged, -0.25)
    np.testing.assert_allclose(wv.embed(["w3 w7 zebra w3"], "sif")[0], expected, atol=1e-6)


@pytest.mark.parametrize("weighting", ["mean", "sif"])
def test_a_texts_vector_is_its_own(ours, weighting):
    random = np.random.default_rng(0)
    texts = [words(*random.integers(45, size=random.integers(9))) for _ in range(30)]
    together = ours.embed(texts, weighting)
    assert np.array_equal(together, np.vstack([ours.embed([text], weighting) for text in texts]))
    assert together.dtype == np.float32 and ours.embed([], weighting).shape == (0, 12)


def test_a_file_of_vectors_reads_a_string_by_its_own_words(ours, capsys):
    found = ours.embed(pd.Series(["W1 W5,  (w6)\nzebra", None, "</s>"]))
    np.testing.assert_allclose(found[0], ours.get_mean_vector(["W1", "w5", "w6"]), atol=1e-6)
    assert not found[1:].any() and "2 of 3 texts" in capsys.readouterr().err


def test_what_embed_refuses(ours):
    with pytest.raises(UserError, match="list of texts"):
        ours.embed("w1 w2")
    with pytest.raises(UserError, match="mean.*sif"):
        ours.embed(["w1"], "tfidf")
    with pytest.raises(UserError, match="alphabetical"):
        Vectors(sorted(ours.index_to_key), ours.vectors).embed(["w1"], "sif")
