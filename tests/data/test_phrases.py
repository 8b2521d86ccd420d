from collections import Counter
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnlm_jax
from nnlm_jax.cli import main
from nnlm_jax.data.fit import phrases
from nnlm_jax.data.fit.numbering import Numbered
from nnlm_jax.data.fit.phrases import find_phrases, with_phrases


@pytest.fixture(scope="module")
def text(lines):
    return [
        *lines,
        *["New York Times , they read"] * 30,
        *["New York at home", "Times at home"] * 20,
    ]


@pytest.fixture(scope="module")
def run(text, tmp_path_factory):
    settings = {"phrases": True, "phrase_threshold": 18, "lowercase": True, "valid_share": 0}
    return nnlm_jax.train("ngram", text, tmp_path_factory.mktemp("run"), **settings)


def test_the_score_is_the_papers(monkeypatch):
    monkeypatch.setattr(phrases, "CHUNK", 7)
    types = ["<unk>", "</s>", *"abcdefgh"]
    ids = np.random.default_rng(0).integers(1, 10, 3000, np.int32)
    tokens = [types[i] for i in ids]
    count, size = Counter(tokens), sum(ids > 1)
    expected = {
        (a, b)
        for (a, b), n in Counter(pairwise(tokens)).items()
        if "</s>" not in (a, b) and (n - 5) * size / count[a] / count[b] > 0.8
    }
    assert 5 < len(expected) < 50
    assert find_phrases(Numbered(ids, types, np.array([0]), np.array([True])), 0.8) == expected


@given(st.lists(st.lists(st.sampled_from("abc"))))
def test_joining_is_from_the_left_wherever_the_text_is_cut(pieces):
    whole = " ".join(chain(*pieces))
    joined = chain(*with_phrases(pieces, [{("a", "a")}, {("b", "c")}]))
    assert " ".join(joined) == whole.replace("a a", "a_a").replace("b c", "b_c")


def test_queries_are_joined_as_the_text_was(run, text, tmp_path, capsys):
    counts = dict(zip(run.vocab, run.vocab.counts, strict=True))
    assert (counts["new_york_times"], counts["new_york"], counts["times"]) == (30, 20, 20)
    assert run.predict("New York Times", 1)[0][0] == ","
    assert run.evaluate(text)["predictions"] == run.vocab.counts.sum()

    (tmp_path / "a.txt").write_text("new york times\n\nnew\nyork new")
    assert main(["score", str(run.path), str(tmp_path / "a.txt")]) == 0
    rows = [line.split("\t")[:3] for line in capsys.readouterr().out.splitlines()]
    assert [" ".join(row) for row in rows if row[2] != "</s>"] == [
        *("1 1 new_york_times", "3 1 new", "4 1 york", "4 2 new")
    ]


def test_a_phrase_has_a_vector_under_either_spelling(text, tmp_path):
    wv = nnlm_jax.train("ppmi", text, tmp_path, phrases=True, phrase_threshold=18, dim=4).wv
    assert np.array_equal(wv["New York Times"], wv["New_York_Times"])
