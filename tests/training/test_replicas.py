"""Replicas in whole runs. `tests/kernels` holds a round to its formula."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.models import MODELS

SMALL = {"dim": 8, "epochs": 2, "replicas": 2, "round_size": 64, "batch_size": 32, "sample": 0}


@pytest.mark.parametrize(
    ("tokens", "devices", "replicas"), [(17e6, 1, 1), (17e6, 8, 8), (2e6, 8, 8), (19e5, 8, 1)]
)
def test_they_follow_the_devices_and_the_text(tokens, devices, replicas):
    text, config = SimpleNamespace(ids=range(int(tokens))), MODELS["cbow"](dim=50)
    assert config.with_workers(text, devices).replicas == replicas


def test_a_run_keeps_its_defaults_and_its_bits(corpus, tmp_path, monkeypatch, same_bits):
    def train(name, **settings):
        return nnlm_jax.train("cbow", corpus, tmp_path / name, dim=8, epochs=2, **settings)

    sizes = {"replicas": 3, "round_size": 64, "batch_size": 16}
    whole = train("run", checkpoint_every=1, keep=99, sample=0, **sizes)
    for step in whole.steps[4:]:
        shutil.rmtree(whole.path / "checkpoints" / str(step))
    monkeypatch.setattr("nnlm_jax.models.word2vec._LONG_TEXT", 100)  # as in another release
    assert same_bits(train("run", sample=0), whole)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["skipgram", "subword"])
def test_devices_train_the_kernels_model(corpus, tmp_path, model):
    kernel = nnlm_jax.train(model, corpus, tmp_path / "kernel", **SMALL)
    spread = nnlm_jax.train(model, corpus, tmp_path / "devices", devices=2, **SMALL)
    np.testing.assert_allclose(spread.wv.vectors, kernel.wv.vectors, atol=1e-4)
    with pytest.raises(UserError, match="3 devices can't share --replicas 2"):
        nnlm_jax.train(model, corpus, tmp_path / "odd", devices=3, **SMALL)
    if model == "subword":
        wv = kernel.wv.aligned_to(spread.wv)
        assert (pickle.loads(pickle.dumps(wv))["bookish"] == wv["bookish"]).all()


@pytest.mark.slow
def test_a_round_of_one_step_is_one_large_batch(corpus, tmp_path):
    shared = nnlm_jax.train("cbow", corpus, tmp_path / "a", **SMALL | {"round_size": 32})
    alone = nnlm_jax.train(
        "cbow", corpus, tmp_path / "b", **SMALL | {"replicas": 1, "batch_size": 64}
    )
    np.testing.assert_allclose(shared.wv.vectors, alone.wv.vectors, atol=1e-5)
