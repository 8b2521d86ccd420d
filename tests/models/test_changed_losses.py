"""A change to a row model's readable loss is what trains."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from stepping import KEY, one_step, random_params

import nnlm_jax
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.rows import NETWORK, Rounds, RowAdaGrad, RowSGD
from nnlm_jax.models import MODELS, word2vec
from nnlm_jax.models.cw import Ranker
from nnlm_jax.models.word2vec import SkipGram

VOCAB = Vocab([f"w{i}" for i in range(40)], 900 // np.arange(1, 41))
RATE, SMALL = 0.1, {"dim": 4, "window": 2}


def changed(name, **methods):
    """The model's config, with a subclass of its module that has these methods."""
    kind = MODELS[name]
    module = type("Changed", (kind.architecture,), methods)
    return type("ChangedConfig", (kind,), {"architecture": module})


def unchanged(name):
    """The same loss, on the plain path."""
    stock = MODELS[name].architecture.batch_loss
    return changed(name, batch_loss=lambda *given: stock(*given))


def blocks(centres):
    words = np.random.default_rng(1).integers(1, len(VOCAB), (4, centres + 4), np.int32)
    return {"words": words, "position": np.arange(4, dtype="u4"), "weight": np.ones(4, "f")}


def sgd(params, **options):
    return RowSGD(RATE, 1, {name: np.zeros(len(rows)) for name, rows in params.items()}, **options)


def hinge(h, U, word, noise, k):
    """It also uses a row that no lookup names."""
    return nn.relu(1 - U[word] @ h + U[noise] @ h).mean() + U[0] @ h


CHANGES = {
    "a pair_loss method": {"pair_loss": lambda self, *pair: hinge(*pair)},
    "inputs": {"inputs": lambda self, e, inside: (jnp.tanh(e), inside)},
    "vectors": {"vectors": lambda self, E, batch, key: 2 * E[batch["words"]]},
}


@pytest.mark.parametrize("change", [*CHANGES, "a pair_loss field"])
def test_the_step_descends_the_changed_loss(change, monkeypatch):
    stock = MODELS["skipgram"](**SMALL).build(VOCAB)
    if change in CHANGES:
        model = changed("skipgram", **CHANGES[change])(**SMALL).build(VOCAB)
    else:
        monkeypatch.setitem(word2vec.PAIR_LOSSES, "negative", hinge)
        model = MODELS["skipgram"](**SMALL).build(VOCAB)
    params, batch = random_params(model), blocks(model.centres)
    expected, grads = jax.jit(jax.value_and_grad(model.batch_loss))(params, batch, KEY)
    assert expected != pytest.approx(float(jax.jit(stock.batch_loss)(params, batch, KEY)), 1e-2)
    loss, stepped = one_step(model, sgd(params), params, batch)
    assert loss == pytest.approx(float(expected), 1e-5) and model.kernel(sgd(params)) is None
    for name, grad in grads.items():
        np.testing.assert_allclose(stepped[name], params[name] - RATE * grad, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "head", "rounds"),
    [("cbow", "hierarchical", Rounds()), ("subword", "negative", Rounds(2, 2))],
)
def test_an_unchanged_loss_takes_the_fast_step(name, head, rounds):
    kinds = MODELS[name], unchanged(name)
    fast, plain = (kind(head=head, **SMALL).build(VOCAB) for kind in kinds)
    assert fast.trains_by_rows() and not plain.trains_by_rows()
    assert plain.row_names(VOCAB) == fast.row_names(VOCAB)
    params, batch = random_params(fast, 0.1), blocks(fast.centres)
    expected, got = (
        one_step(model, sgd(params, rounds=rounds), params, batch, devices)
        for model, devices in ((fast, 1), (plain, 2))
    )
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, 1e-4, 1e-4), got, expected)


def test_any_row_model_trains_by_its_own_batch_loss():
    class Decay(Ranker):
        def batch_loss(self, params, batch, key):
            return jnp.sum(params["E"] ** 2) / 2 + params[NETWORK]["local"]["v"].sum()

    stock = MODELS["cw"](hidden=3, **SMALL).build(VOCAB)
    model = Decay(stock.config, stock.words, stock.noise, stock.dtype)
    params = random_params(model)
    _, stepped = one_step(model, RowAdaGrad(RATE), params, blocks(32))
    E, v = params["E"], params[NETWORK]["local"]["v"]
    expected = E - RATE * E / np.sqrt(1 + np.mean(E**2, 1, keepdims=True))
    np.testing.assert_allclose(stepped["E"], expected, atol=1e-6)
    np.testing.assert_allclose(stepped[NETWORK]["local"]["v"], v - 0.001, atol=1e-6)


def test_a_changed_row_loss_trains_under_optax_too():
    kind = changed("skipgram", row_loss=lambda self, rows, *_: rows["e"].sum())
    model = kind(**SMALL).build(VOCAB)
    params, batch = random_params(model), blocks(model.centres)
    _, stepped = one_step(model, optax.sgd(RATE), params, batch)
    uses = np.bincount(batch["words"].ravel(), minlength=len(VOCAB))[:, None]
    np.testing.assert_allclose(stepped["E"], params["E"] - RATE * uses, atol=1e-5)


@pytest.mark.slow
def test_glove_learns_as_well_on_the_plain_path(corpus, tmp_path):
    fast, plain = (
        nnlm_jax.train(kind, corpus, tmp_path / kind.__name__, dim=8, updater="pmap")
        for kind in (MODELS["glove"], unchanged("glove"))
    )
    assert not plain.model.trains_by_rows()
    assert plain.metrics[-1]["loss"] == pytest.approx(fast.metrics[-1]["loss"], rel=0.2)


@pytest.mark.slow
def test_a_sweep_of_a_changed_loss_with_frozen_vectors(corpus, tmp_path):
    class Hinge(SkipGram):
        def pair_loss(self, h, U, word, noise, k):
            return hinge(h, U, word, noise, k)

    @dataclass(frozen=True, kw_only=True)
    class HingeConfig(MODELS["skipgram"]):
        architecture = Hinge

    given = nnlm_jax.Vectors(["girl"], np.full((1, 4), 0.1))
    given.export(file := tmp_path / "given.txt")
    settings = {"init_vectors": file, "freeze_vectors": True, "epochs": 1, "sample": 0}
    (pairs := tmp_path / "pairs.txt").write_text("girl boy 9\nher his 8\nthe songs 1\nboy at 2\n")
    space = {"learning_rate": [0.001, 0.002]}
    nnlm_jax.sweep(HingeConfig, space, tmp_path / "sweep", corpus, pairs=pairs, **settings)
    runs = [nnlm_jax.load(each.parent, model=HingeConfig) for each in tmp_path.rglob("config.json")]
    assert all((run.wv["girl"] == given["girl"]).all() for run in runs)
    assert len({float(run.params["U"][0, 0]) for run in runs} - {0}) == 2
