import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError

GROUPS = {group: [f"{group}{i}" for i in range(6)] for group in ("fruit", "tool", "bird")}
SETTINGS = {
    "cbow": {"sample": 0, "epochs": 10},
    "subword": {"sample": 0},
    "glove": {},
    "nnlm": {"context": 3, "tied": False, "epochs": 6},
}
SLOW = [pytest.param(model, marks=pytest.mark.slow) for model in ("subword", "glove", "nnlm")]


def text(*groups):
    random = np.random.default_rng(0)
    return [random.choice(words, 8).tolist() for _ in range(200) for words in groups]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["cbow", *SLOW])
def test_a_new_word_finds_its_neighbours_and_absent_ones_keep_theirs(model, tmp_path, capsys):
    def train(name, data, **more):
        return nnlm_jax.train(model, data, tmp_path / name, **SETTINGS[model] | more)

    old = train("old", text(*GROUPS.values()), dim=8)
    new_text = text(["quince"] * 3 + GROUPS["fruit"], GROUPS["tool"])
    still = train("still", new_text, init_from=old.path, grow_vocab=True, learning_rate=1e-12)
    np.testing.assert_allclose(still.wv[old.wv.index_to_key], old.wv.vectors, atol=1e-6)
    assert (np.diff(still.vocab.counts[2:]) <= 0).all() and len(still.wv) == len(old.wv) + 1
    for word in ("bird0", "tool0", "quince"):  # the NNLM holds a twentieth out
        count = sum(line.count(word) for line in new_text)
        assert 0.9 * count <= still.wv.get_vecattr(word, "count") <= count

    wv = train("grown", new_text, init_from=old.path, grow_vocab=True).wv
    for word, group in {"quince": "fruit", "bird0": "bird"}.items():
        assert {near for near, _ in wv.most_similar(word, topn=3)} < set(GROUPS[group])

    capsys.readouterr()
    assert "quince" not in train("same", new_text, init_from=old.path).vocab
    assert "'quince'. To add them, give --grow-vocab" in capsys.readouterr().err


def test_the_bias_of_a_grown_model_suits_the_new_text(run, lines, tmp_path):
    new_text = [[*line, f"rare{n}"] for n, line in enumerate(text(GROUPS["tool"]))]
    still = {"grow_vocab": True, "learning_rate": 1e-12, "epochs": 1}
    child = nnlm_jax.train("nnlm", new_text, tmp_path, init_from=run, **still)
    shares = dict(zip(child.vocab, np.exp(child.params["head"]["b2"]), strict=True))
    total = sum(shares.values())
    assert sum(shares[word] for word in run.vocab.tokens[2:]) / total < 0.01
    assert shares["<unk>"] / total == pytest.approx(1 / 10, abs=0.02)  # one token of a line's ten

    other = nnlm_jax.load(run.path)
    other.params = other.params | {"E": 0 * other.params["E"]}
    with pytest.raises(UserError, match="has other weights"):
        nnlm_jax.train("nnlm", lines, tmp_path / "other", init_from=other)


def test_a_tree_cannot_grow(corpus, tmp_path):
    nnlm_jax.train("cbow", corpus, tmp_path / "a", head="hierarchical", dim=4, epochs=1)
    with pytest.raises(UserError, match="hierarchical head"):
        nnlm_jax.train("cbow", ["a b"], tmp_path / "b", init_from=tmp_path / "a", grow_vocab=True)
    with pytest.raises(UserError, match="needs --init-from"):
        nnlm_jax.train("cbow", corpus, tmp_path / "b", grow_vocab=True)


def test_vectors_from_python_start_a_run_and_resume_it(run, corpus, tmp_path):
    for wv in (run.wv, nnlm_jax.Vectors(run.wv.index_to_key, run.wv.vectors.copy())):
        new = nnlm_jax.train("cbow", corpus, tmp_path, init_vectors=wv, freeze_vectors=True)
        assert np.array_equal(new.wv["girl"], run.wv["girl"])
    with pytest.raises(UserError, match="--init-vectors is"):
        nnlm_jax.train("cbow", corpus, tmp_path, init_vectors=wv @ (2 * np.eye(16)))
