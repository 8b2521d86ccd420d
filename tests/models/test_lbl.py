import numpy as np
import pytest
from scipy.special import log_expit, log_softmax

import nnlm_jax
from nnlm_jax.evaluation.texts import TextChoice
from nnlm_jax.models.lbl import mean_predictions

SMALL = {"context": 3, "dim": 8, "batch_size": 50}


def test_lbl_is_its_formula(corpus, tmp_path):
    run = nnlm_jax.train("lbl", corpus, tmp_path, **SMALL)
    R, C = np.asarray(run.params["E"]), np.split(run.params["encoder"]["C"]["kernel"], 3)
    predicted = sum(R[word] @ C[i] for i, word in enumerate(run.context("the girl opened")))
    expected = np.exp(log_softmax(R[:-1] @ predicted + run.params["head"]["b2"]))
    found = dict(run.predict("the girl opened", top=100))
    np.testing.assert_allclose([found[word] for word in run.vocab], expected, rtol=1e-4)


@pytest.mark.parametrize("tree", ["random", "huffman", "learned"])
def test_hlbl_is_its_formula_under_its_saved_tree(corpus, tmp_path, tree):
    run = nnlm_jax.train("hlbl", corpus, tmp_path, tree=tree, **SMALL)
    params, tree = run.params, np.load(tmp_path / "artifacts.npz")
    predicted = np.sum(params["E"][run.context("the girl")] * params["encoder"]["C"], axis=0)
    logits = np.append(params["U"][:-1] @ predicted + params["head"]["b2"], 0)[tree["nodes"]]
    expected = np.exp(np.sum(abs(tree["signs"]) * log_expit(tree["signs"] * logits), axis=1))
    found = dict(run.predict("the girl", top=100))
    np.testing.assert_allclose([found[word] for word in run.vocab], expected, rtol=1e-4)
    assert expected.sum() == pytest.approx(1, 1e-5)


@pytest.mark.slow
def test_the_learned_tree_groups_words_that_follow_the_same_windows(corpus, tmp_path):
    run = nnlm_jax.train("hlbl", corpus, tmp_path, epochs=10, **SMALL | {"context": 1})
    signs = run.model.head.tree.signs

    def shared_steps(*words):
        paths = signs[run.vocab.encode(words)]
        return np.argmin((paths == paths[0]).all(0))

    assert shared_steps("her", "his", "their") > shared_steps("her", "girl")
    assert shared_steps("opened", "rode", "sang") > shared_steps("opened", "books")


def test_a_words_mean_prediction(tmp_path):
    run = nnlm_jax.train("hlbl", ["a b", "c b"], tmp_path, tree="random", min_count=1, context=1)
    text = run.text.chosen(TextChoice(["a b", "c b"])).split
    expected = run.wv["a", "c"].mean(0) * run.params["encoder"]["C"][0]
    b = run.vocab.encode(["b"])[0]
    np.testing.assert_allclose(mean_predictions(run, text)[b], expected, atol=1e-6)
