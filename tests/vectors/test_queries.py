import numpy as np
import pytest
from gensim.models import KeyedVectors

import nnlm_jax
from nnlm_jax import UserError, Vectors


def assert_same_ranking(got, expected):
    assert [word for word, _ in got] == [word for word, _ in expected]
    assert dict(got) == pytest.approx(dict(expected), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    "query",
    [
        {"positive": "w3"},
        {"positive": ["w1", "w5"], "negative": ["w0"], "topn": 100},
        {"positive": ["w1", np.ones(12, "f") / 4], "negative": "w7", "topn": 3},
        {"positive": "w3", "topn": 0},
    ],
)
@pytest.mark.parametrize("method", ["most_similar", "most_similar_cosmul"])
def test_rankings_are_gensims(ours, theirs, method, query):
    assert_same_ranking(getattr(ours, method)(**query), getattr(theirs, method)(**query))


@pytest.mark.parametrize(
    "query",
    [
        {"positive": [("w1", 2.0), ("w2", -0.5)]},
        {"negative": ["w1"]},
        {"positive": np.arange(12, dtype="f")},
        {"positive": 4, "restrict_vocab": 9},
        {"positive": "w4", "restrict_vocab": 0},
    ],
)
def test_weights_vectors_and_limits_are_gensims(ours, theirs, query):
    assert_same_ranking(ours.most_similar(**query), theirs.most_similar(**query))


def test_the_rest_is_gensims(ours, theirs):
    assert ours.key_to_index == theirs.key_to_index and len(ours) == len(theirs)
    assert np.array_equal(ours[["w3", "w1"]], theirs[["w3", "w1"]])
    assert ours.similarity("w1", "w9") == pytest.approx(theirs.similarity("w1", "w9"))
    every = [wv.most_similar("w1", topn=None) for wv in (ours, theirs)]
    np.testing.assert_allclose(*every, atol=1e-6)
    for start in range(30):
        words = ["zebra", *ours.index_to_key[start : start + 4]]
        assert ours.doesnt_match(words) == theirs.doesnt_match(words)


def test_an_unknown_word_is_a_key_error_with_near_spellings(ours):
    assert "cafe\u0301" in ours and "cafe" not in ours
    with pytest.raises(KeyError, match="Near spellings: 'café'"):
        ours.most_similar("cafe")


def test_a_vector_of_zeros_is_like_nothing():
    wv = Vectors(["a", "b", "zero"], [[1, 0], [-1, 1], [0, 0]])
    assert wv.similarity("a", "zero") == 0
    assert wv.most_similar("a")[0] == ("zero", 0) and wv.most_similar("zero") == [
        ("a", 0),
        ("b", 0),
    ]


def test_rows_are_read_only_as_in_gensim(ours, theirs):
    for row in (theirs["w1"], ours["w1"], ours[1], ours.vectors, ours.get_normed_vectors()):
        with pytest.raises(ValueError, match="read-only"):
            row -= 1
    given = np.ones((1, 2), np.float32)
    assert Vectors(["a"], given)[["a"]].flags.writeable and given.flags.writeable


def test_restrict_vocab_of_zero_is_all_and_a_negative_one_is_refused(ours):
    assert ours.most_similar_cosmul("w1", restrict_vocab=0) == ours.most_similar_cosmul("w1")
    assert ours.drift(ours, restrict_vocab=0) == ours.drift(ours)
    with pytest.raises(UserError, match="0 for all, not -1"):
        ours.most_similar("w1", restrict_vocab=-1)


def test_integer_items_are_found_as_in_gensim():
    items, rows = [55, 2, 0, -4, 7, 1, "</s>"], np.random.default_rng(0).normal(size=(7, 4))
    ours, theirs = Vectors([*map(str, items)], rows), KeyedVectors(4)
    theirs.add_vectors(items, rows)
    for item in (55, np.int64(2), 0, -4):
        assert item in ours and np.array_equal(ours[item], theirs[item])
        expected = [(str(key), cosine) for key, cosine in theirs.most_similar([item])]
        assert_same_ranking(ours.most_similar(item), expected)
    assert ours.doesnt_match([55, 2, 0, 99]) == theirs.doesnt_match([55, 2, 0, 99])
    assert ours.get_mean_vector([55, 99]) == pytest.approx(theirs.get_mean_vector([55, 99]))
    assert 3 not in ours
    with pytest.raises(KeyError, match="'3' has no vector"):
        ours[3]


def test_among_words_an_integer_is_a_row_as_in_gensim(ours, theirs):
    assert [n in ours for n in (-1, 3, 44)] == [n in theirs for n in (-1, 3, 44)]
    assert Vectors(["the", "0", "of"], [[5], [6], [7]])[0] == [5]


def test_vectors_trained_on_lists_of_integers_answer_for_those(tmp_path):
    sessions = np.random.default_rng(0).integers(50, 60, (40, 6)).tolist()
    wv = nnlm_jax.train("ppmi", sessions, tmp_path, dim=4).wv
    assert 55 in wv and 5 not in wv and wv.most_similar(55) == wv.most_similar("55")


@pytest.mark.parametrize(
    ("size", "topn", "most"), [(1, 3, 0), (5, 9, 0), (700, 4, 0), (700, 20, 130)]
)
def test_neighbours_are_a_plain_sorts_and_most_similars(size, topn, most, monkeypatch):
    monkeypatch.setattr("nnlm_jax.vectors.nearest._SCORES_AT_ONCE", 1)
    # Four of the numbers are ±1, so that the cosines are exact, and tie often. One vector is 0.
    random = np.random.default_rng(0)
    vectors = random.permuted(random.choice([-1, 1], (size, 9)) * (np.arange(9) < 4), axis=1)
    vectors[size // 2] = 0
    wv, expected = Vectors([f"w{n}" for n in range(size)], vectors), []
    for n, cosines in enumerate(vectors @ vectors[: most or None].T / 4):
        rows = [row for row in np.argsort(-cosines, kind="stable") if row != n][:topn]
        expected += [[f"w{n}", f"w{row}", rank, cosines[row]] for rank, row in enumerate(rows, 1)]
    assert wv.neighbours(topn, restrict_vocab=most).to_numpy().tolist() == expected
    one = wv.neighbours(topn, ["w0"], restrict_vocab=most)[["neighbour", "similarity"]]
    assert [*map(tuple, one.to_numpy())] == wv.most_similar("w0", topn=topn, restrict_vocab=most)
    assert wv.neighbours(words=[]).columns.tolist() == ["word", "neighbour", "rank", "similarity"]
