import numpy as np
import pytest

from nnlm_jax import Vectors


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


def test_an_integer_is_a_row_and_says_so_where_the_words_are_numbers(capsys):
    wv = Vectors(["1", "0"], [[5.0], [6.0]])
    assert (wv[1], wv["1"]) == ([6], [5]) and "For the word, write '1'" in capsys.readouterr().err
