"""`prepare`. The models' contract has each of them trained through it."""

import jax
import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def parts(corpus, small):
    return nnlm_jax.prepare("nnlm", corpus, **small | {"dropout": 0, "head": "full"})


def test_the_loss_is_the_mean_over_the_batchs_real_examples(parts):
    *_, last = batches = list(parts.batches())
    real = last["weight"] > 0
    assert len(batches) == parts.steps_per_epoch and 0 < real.sum() < len(real)
    log_y = parts.model.apply({"params": parts.params}, last["context"][real])
    expected = -log_y[np.arange(real.sum()), last["target"][real]].mean()
    assert parts.loss(parts.params, last, KEY) == pytest.approx(float(expected), 1e-5)
    assert not np.array_equal(next(parts.batches(1))["target"], batches[0]["target"])


def test_saving_again_replaces_the_weights_even_with_worse(parts, corpus, tmp_path):
    first = parts.save(parts.params, tmp_path)
    assert first.evaluate()["perplexity"] == first.metrics[-1]["valid_perplexity"]
    parts.save(jax.tree.map(lambda weights: 9 * weights, parts.params), tmp_path)
    run = nnlm_jax.load(tmp_path)
    assert np.array_equal(run.params["E"], 9 * parts.params["E"])
    assert run.metrics[-1]["valid_perplexity"] > first.metrics[-1]["valid_perplexity"]
    with pytest.raises(UserError, match="from a loop of your own"):
        nnlm_jax.train(parts.config, corpus, tmp_path)


def test_what_is_not_saved(parts, run, corpus, small, tmp_path):
    for params, cause in [
        ({"params": parts.params}, "shaped as"),
        (parts.params | {"E": parts.params["E"] / 0}, "not finite"),
    ]:
        with pytest.raises(UserError, match=cause):
            parts.save(params, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    same = nnlm_jax.prepare("nnlm", corpus, **small)
    with pytest.raises(UserError, match="it is from train"):
        same.save(same.params, run.path)


def test_frozen_vectors_get_no_gradient(corpus, tmp_path):
    nnlm_jax.Vectors(["girl"], np.ones((1, 4))).export(given := tmp_path / "given.txt")
    parts = nnlm_jax.prepare("lbl", corpus, init_vectors=given, freeze_vectors=True)
    grads = jax.grad(parts.loss)(parts.params, next(parts.batches()), KEY)["E"]
    girl, boy = parts.vocab.encode(["girl", "boy"])
    assert (parts.params["E"][girl] == 1).all() and not grads[girl].any() and grads[boy].all()


def test_a_counted_model_has_no_parts():
    with pytest.raises(UserError, match="no gradient"):
        nnlm_jax.prepare("ngram")
