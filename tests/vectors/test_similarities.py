import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

import nnlm_jax
from nnlm_jax import UserError, Vectors
from nnlm_jax.cli import main

POINT = np.arange(12, dtype=np.float32)
CALLS = [
    ("get_vector", "w3"),
    ("get_vector", 3, True),
    ("get_mean_vector", ["w1", "zebra", "w2"]),
    ("get_mean_vector", ["w1", POINT, "w2"], [1, -0.5, 2], False, True),
    ("get_mean_vector", ["zebra"]),
    ("get_normed_vectors",),
    ("has_index_for", "w1"),
    ("has_index_for", "zebra"),
    ("has_index_for", 44),
    ("get_index", "café"),
    ("get_index", "zebra", -7),
    ("n_similarity", ["w1", "w2", "zebra"], ["w9"]),
    ("distance", "w1", "w9"),
    ("distances", "w1"),
    ("distances", POINT, ["w2", "w3"]),
    ("similar_by_word", "w1", 3, 20),
    ("similar_by_key", "w1"),
    ("similar_by_vector", POINT, 4),
    ("most_similar_to_given", "w1", ["w20", "w2", "w33"]),
    ("closer_than", "w1", "w9"),
    ("rank", "w1", "w9"),
    ("wmdistance", ["w1", "w2", "w2", "zebra"], ["w2", "w30"]),
    ("wmdistance", ["w1", "w5"], ["w7"], False),
    ("wmdistance", ["w1"], ["w1"]),
    ("wmdistance", ["zebra"], ["w1"]),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_the_answers_are_gensims(ours, theirs, call):
    found, expected = (getattr(wv, call[0])(*call[1:]) for wv in (ours, theirs))
    if call[0].startswith("similar_by"):
        assert [*dict(found)] == [*dict(expected)]
        found, expected = dict(found), dict(expected)
    assert found == pytest.approx(expected, abs=1e-5)


def test_a_string_is_not_taken_for_its_letters(ours):
    for ask in (ours.n_similarity, ours.wmdistance):
        with pytest.raises(UserError, match="list of words"):
            ask("w1 w2", ["w1"])
    with pytest.raises(KeyError):
        ours.get_mean_vector(["w1", "zebra"], ignore_missing=False)


def test_a_run_has_counts_and_a_file_has_none(run, ours):
    assert run.wv.get_vecattr("girl", "count") == run.vocab.counts[run.vocab.encode(["girl"])[0]]
    with pytest.raises(UserError, match="only a run"):
        ours.get_vecattr("w1", "count")


def test_gensims_keywords_get_ours(capsys):
    for name, ours in {"vector_size": "dim", "sg": "skipgram", "sentences": "data"}.items():
        with pytest.raises(UserError, match=f"gensim's keyword.*{ours}"):
            nnlm_jax.train("cbow", **{name: 1})
    assert main(["train", "cbow", "--alpha", "0.1"]) == 1
    assert "learning_rate" in capsys.readouterr().err


def test_alignment_undoes_a_turn_and_drift_finds_what_moved(ours):
    turned = ours.vectors @ ortho_group.rvs(12, random_state=0)
    turned[[5, 30]] = turned[[30, 5]]
    other = Vectors(["new", *ours.index_to_key[::-1]], np.vstack([POINT, turned[::-1]]))
    rotation, _ = orthogonal_procrustes(
        ours.get_normed_vectors(), other.get_normed_vectors()[:0:-1]
    )
    aligned = ours.aligned_to(other)
    np.testing.assert_allclose(aligned.vectors, ours.vectors @ rotation, atol=1e-4)

    (first, moved), (second, _), (_, third), *_ = ours.drift(other)
    assert {first, second} == {"w5", "w30"} and third < moved / 10
    cosine = aligned.get_vector(first, True) @ other.get_vector(first, True)
    assert math.isclose(moved, 1 - cosine, abs_tol=1e-5)
    with pytest.raises(UserError, match="share 0 words"):
        ours.drift(other, restrict_vocab=13)


def test_drift_is_of_the_words_that_both_texts_have(ours):
    words, counts = ours.index_to_key, np.arange(len(ours))  # the first word is absent
    moved = np.vstack([-ours.vectors[:1], ours.vectors[1:]])
    run = SimpleNamespace(wv=Vectors(words, moved, counts=counts))
    for drift in (ours.drift(run), run.wv.drift(ours)):
        assert dict(drift) == pytest.approx(dict.fromkeys(words[1:], 0), abs=1e-5)
    assert {*dict(run.wv.drift(run, restrict_vocab=20))} == {*words[-20:]}


def test_a_composed_word_turns_with_the_rest(ours):
    wv = Vectors(ours.index_to_key, ours.vectors, compose=lambda word: POINT)
    aligned = wv.aligned_to(Vectors(ours.index_to_key, ours.vectors[:, ::-1]))
    np.testing.assert_allclose(aligned["unseen"], POINT[::-1], atol=1e-3)


def test_a_text_is_its_words_mean(run, capsys):
    rows = run.embed(["the girl zebra\nthe", ["boy"], "zebra", None])
    expected = [run.wv.get_mean_vector(words) for words in (["the", "girl", "the"], ["boy"])]
    np.testing.assert_allclose(rows[:2], expected, atol=1e-6)
    assert rows.dtype == np.float32 and not rows[2:].any()
    assert "2 of 4 texts" in capsys.readouterr().err and run.embed([]).shape == (0, 16)
    copy = pickle.loads(pickle.dumps(run.wv))
    assert np.array_equal(copy.embed(["the girl"], "sif"), run.embed(["the girl"], "sif"))
