import jax
import numpy as np
import pytest
from gensim.models.fasttext_inner import compute_ngrams, compute_ngrams_bytes

import nnlm_jax
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.models import MODELS

WORDS = ["<unk>", "</s>", "a", "café", "cafés", "unbelievable"]
VOCAB = Vocab(WORDS, [0, 9, 8, 7, 6, 5])


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    return nnlm_jax.train("subword", corpus, tmp_path_factory.mktemp("run"), dim=16, sample=0)


def test_the_ngrams_are_fasttexts():
    bags = MODELS["subword"]().build(VOCAB).bags
    for i, word in enumerate(WORDS[2:], 2):
        named = {row: gram for gram, row in bags._rows.items()} | {i: "own"}
        rows = bags.matrix.indices[bags.matrix.indptr[i] : bags.matrix.indptr[i + 1]]
        assert sorted(map(named.get, rows)) == sorted(["own", *compute_ngrams(word, 3, 6)])


def test_the_most_widely_shared_ngrams_are_kept():
    assert [*MODELS["subword"](max_ngrams=2).build(VOCAB).bags._rows] == ["<ca", "caf"]


@pytest.mark.slow
def test_on_average_a_word_is_the_mean_of_its_rows_and_each_gets_its_gradient():
    model = MODELS["subword"](dim=3, window=1, slots=4).build(VOCAB)
    batch = {"words": np.int32([[2, 3, 4, 5]] * 20_000), "position": np.arange(20_000, dtype="u4")}
    key, bags = jax.random.key(0), model.bags.matrix.toarray()[2:]
    ids = np.asarray(model.lookups(batch, key)["e"].ids)
    drawn = np.array([np.bincount(ids[:, i].ravel(), minlength=bags.shape[1]) for i in range(4)])
    np.testing.assert_allclose(drawn / 80_000, bags / bags.sum(1, keepdims=True), rtol=0.1)

    batch, random = jax.tree.map(lambda array: array[:1], batch), np.random.default_rng(0)
    rows = {k: random.normal(size=(*v.ids.shape, 3)) for k, v in model.lookups(batch, key).items()}
    plain = MODELS["skipgram"](dim=3, window=1).build(VOCAB)
    loss, grads = jax.value_and_grad(model.row_loss)(rows, batch, key)
    expected, whole = jax.value_and_grad(plain.row_loss)(
        rows | {"e": rows["e"].mean(2)}, batch, key
    )
    assert loss == pytest.approx(float(expected), 1e-5)
    np.testing.assert_allclose(grads["e"].sum(2), whole["e"] * bags.sum(1)[:, None], 1e-4)


def test_a_misspelt_word_has_a_vector(run):
    assert "horsses" in run.wv and "horsses" not in run.wv.key_to_index
    assert run.wv.most_similar("horsses", topn=1)[0][0] == "horses"
    assert run.wv.similarity("cafe\u0301s", "café") > 0.9
    assert run.wv["horsses", "girl"].shape == (2, 16)


def test_a_word_with_no_known_ngram_has_none(run):
    assert "xyzzy" not in run.wv and "" not in run.wv
    with pytest.raises(KeyError):
        run.wv["xyzzy"]


def test_lengths_in_the_wrong_order():
    with pytest.raises(nnlm_jax.UserError, match="--min-n 7 is above --max-n 6"):
        nnlm_jax.train("subword", min_n=7)


@pytest.mark.slow
def test_a_lone_mark_is_no_ngram(tmp_path):
    text = [["ab", "a<c", "ab"]] * 9
    run = nnlm_jax.train("subword", text, tmp_path, dim=4, min_n=1, max_n=2, epochs=1)
    bags = run.model.bags
    named = {row: gram.encode() for gram, row in bags._rows.items()}
    for word in ("ab", "a<c"):
        expected = compute_ngrams_bytes(word, 1, 2)
        assert sorted(map(named.get, bags.ngram_rows(word))) == sorted(expected)
    assert "xa" in run.wv and "xyz" not in run.wv and "" not in run.wv


def test_a_run_that_was_saved_with_lone_marks_keeps_its_rows(tmp_path, monkeypatch):
    text, settings = [["ab", "b"]] * 9, {"dim": 4, "min_n": 1, "max_n": 1}
    with monkeypatch.context() as patch:
        patch.setattr(
            MODELS["subword"], "make_artifacts", lambda *_: {"lone_marks": np.array(True)}
        )
        nnlm_jax.train("subword", text, tmp_path, epochs=1, **settings)
    np.savez(tmp_path / "artifacts.npz")  # as format 1 had none
    run = nnlm_jax.train("subword", text, tmp_path, epochs=2, extend=True, **settings)
    assert [*run.model.bags] == ["<", "b", ">", "a"]
    rows = np.asarray(run.params["E"])[[run.vocab.tokens.index("b"), 4, 5, 6]]
    np.testing.assert_allclose(run.wv["b"], rows.mean(0), 1e-5)
    assert "xyz" not in run.wv
