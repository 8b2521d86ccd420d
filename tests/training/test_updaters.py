import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from ideas import Conv

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.models.word2vec import SkipGram, SkipGramConfig
from nnlm_jax.runs.setup import Setup

SMALL = {"dim": 16, "epochs": 3, "keep": 3}


def updater_of(run):
    return json.loads((run.path / "config.json").read_text())["updater"]


@pytest.mark.parametrize("model", ["cbow", "glove"])
@pytest.mark.parametrize(("first", "then"), [(None, "pmap"), ("pmap", None)])
def test_a_run_goes_on_under_the_other_updater(corpus, tmp_path, model, first, then):
    unbroken = nnlm_jax.train(model, corpus, tmp_path / "a", updater=first, **SMALL)
    out = shutil.copytree(unbroken.path, tmp_path / "b")
    for epoch in (2, 3):
        shutil.rmtree(out / "checkpoints" / str(unbroken.step // 3 * epoch))
    resumed = nnlm_jax.train(model, corpus, out, updater=then, **SMALL)
    assert [updater_of(unbroken), updater_of(resumed)] == [first or "kernel", then or "kernel"]
    np.testing.assert_allclose(resumed.wv.vectors, unbroken.wv.vectors, atol=1e-4)
    losses = [[line["loss"] for line in run.metrics] for run in (resumed, unbroken)]
    assert losses[0] == pytest.approx(losses[1], 1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "nnlm"},
        {"head": "full"},
        {"devices": 2},
        {"precision": "bfloat16"},
    ],
    ids=str,
)
def test_a_kernel_that_there_is_not(corpus, tmp_path, settings):
    with pytest.raises(UserError, match="--updater kernel is for"):
        nnlm_jax.train(**{"model": "cbow"} | settings, data=corpus, out=tmp_path, updater="kernel")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_subclass_is_trained_by_its_own_loss(corpus, tmp_path):
    class Idle(SkipGram):
        def row_loss(self, rows, batch, key):
            return 0 * super().row_loss(rows, batch, key)

    @dataclass(frozen=True, kw_only=True)
    class IdleConfig(SkipGramConfig):
        architecture = Idle

    run = nnlm_jax.train(IdleConfig, corpus, tmp_path, dim=4, epochs=1)
    assert updater_of(run) == "pmap" and not np.any(run.params["U"])


@pytest.mark.parametrize("model", ["skipgram", "glove"])
def test_a_kernel_that_diverges_says_so(corpus, tmp_path, model):
    nnlm_jax.Vectors(["the"], np.full((1, 4), 3e38)).export(given := tmp_path / "given.txt")
    with pytest.raises(UserError, match="diverged"):
        nnlm_jax.train(model, corpus, tmp_path / "run", init_vectors=given)


@pytest.mark.slow
def test_a_step_is_looped_only_if_declared_and_ends_the_same(corpus, tmp_path, monkeypatch):
    updater = Setup.updater
    monkeypatch.setattr(Setup, "updater", lambda setup: made.append(updater(setup)) or made[-1])
    made, settings = [], {"epochs": 1, "batch_size": 50}
    singly = nnlm_jax.train(Conv, corpus, tmp_path / "a", **settings)
    Looped = declares("looped_steps")(type("Looped", (Conv,), {}))
    looped = nnlm_jax.train(Looped, corpus, tmp_path / "b", **settings)
    assert [len(each.feed(0, 5).batches) for each in made] == [5, 1]
    np.testing.assert_allclose(singly.wv.vectors, looped.wv.vectors, atol=1e-3)
