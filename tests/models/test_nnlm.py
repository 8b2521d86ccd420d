import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from nnlm_jax.data.vocab import Vocab
from nnlm_jax.models.nnlm import NNLM, NNLMConfig, TunedNNLM
from nnlm_jax.support.errors import UserError

VOCAB = Vocab(["<unk>", "</s>", "the", "girl", "opened", "her", "books"], [1, 5, 9, 4, 3, 2, 2])
PAPER = {"context": 4, "activation": "tanh", "norm": False, "tied": False, "dropout": 0}


def built(**settings):
    """The model, with every weight random, so that none can hide at 0 or 1."""
    model = NNLMConfig(**{"dim": 5, "hidden": 6} | settings).build(VOCAB)
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: model.initial_params(0))
    return model, jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype("f"), shapes)


def probabilities(model, params, ids):
    return np.exp(model.apply({"params": params}, np.array([ids]))[0])


@pytest.mark.parametrize("direct", [False, True])
def test_the_three_lines(direct):
    model, params = built(**PAPER, direct=direct)
    E, U, b2 = params["E"], params["U"], params["head"]["b2"]
    W, b1 = params["encoder"]["W"]["kernel"].T, params["encoder"]["W"]["bias"]
    ids = VOCAB.encode(["the", "girl", "opened", "her"])

    e = np.concatenate([E[i] for i in ids])
    h = np.tanh(W @ e + b1)
    y = softmax(U[:, :6] @ h + U[:, 6:] @ e + b2 if direct else U @ h + b2)

    np.testing.assert_allclose(probabilities(model, params, ids), y, rtol=1e-4)
    assert len(jax.tree.leaves(params)) == 5


def test_the_tuned_network_without_its_additions_is_the_papers():
    model, params = built(**PAPER)
    tuned = model.clone(encoder=TunedNNLM(NNLMConfig(dim=5, hidden=6, **PAPER), np.float32))
    assert type(model.encoder) is NNLM
    assert np.array_equal(*(probabilities(each, params, [2, 3, 4, 5]) for each in (model, tuned)))


def test_the_default_recipe():
    model, params = built(context=7, near=3)
    E, layers = params["E"], params["encoder"]
    ids = [7, 7, 2, 3, 4, 5, 6]

    def norm(x):
        return x / np.sqrt(np.mean(x**2))

    def pool(memory):
        weights = np.exp(-np.array([3, 2, 1, 0]) / memory)
        return weights @ E[ids[:4]] / np.linalg.norm(weights)

    e = np.concatenate([pool(4), pool(2), *E[ids[4:]]])
    a = norm(norm(e) @ layers["W"]["kernel"] + layers["W"]["bias"])
    h = a / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (a + 0.044715 * a**3)))
    y = softmax(
        E[:7] @ (norm(h @ layers["P"]["kernel"]) * layers["norm"]["scale"]) + params["head"]["b2"]
    )

    np.testing.assert_allclose(probabilities(model, params, ids), y, rtol=1e-3)


def test_blocks_and_the_highway():
    model, params = built(context=2, activation="tanh", norm=False, blocks=2, highway=True)
    E, layers = params["E"], params["encoder"]

    def layer(name, x):
        return x @ layers[name]["kernel"] + layers[name].get("bias", 0)

    h = np.tanh(layer("W", E[[4, 5]].ravel()))
    for n in "01":
        h = h + layer("C" + n, np.tanh(layer("A" + n, h)) * layer("B" + n, h))
    y = log_softmax(E[:7] @ (layer("P", h) + layer("G", h) @ E[[4, 5]]) + params["head"]["b2"])

    np.testing.assert_allclose(model.apply({"params": params}, np.array([[4, 5]]))[0], y, atol=1e-3)


def test_no_hidden_layer_leaves_the_direct_connections():
    model, params = built(**PAPER, hidden=0, direct=True)
    y = softmax(params["U"] @ params["E"][2:6].ravel() + params["head"]["b2"])
    np.testing.assert_allclose(probabilities(model, params, [2, 3, 4, 5]), y, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"hidden": 0}, {"hidden": 0, "direct": True, "blocks": 1}, {"highway": True, "tied": False}],
)
def test_shapes_that_make_no_model(settings):
    with pytest.raises(UserError, match=f"--{next(iter(settings))}"):
        NNLMConfig(**settings)


@pytest.mark.parametrize("where", ["input_dropout", "output_dropout"])
def test_dropout_drops_its_share_in_training_only(where):
    model, params = built(**PAPER | {where: 0.25}, hidden=0, direct=True)
    E, context = params["E"], np.tile([2, 3, 4, 5], (500, 1))
    trained, scored = (
        model.encoder.apply({}, E, context, noise)
        for noise in (np.arange(500, dtype=np.uint32), None)
    )
    assert (scored == E[2:6].ravel()).all()
    assert np.mean(trained == 0) == pytest.approx(0.25, abs=0.02)
    np.testing.assert_allclose(trained, np.where(trained == 0, 0, scored / 0.75), rtol=1e-6)


@pytest.mark.parametrize("bad", [-1, 8])
def test_an_id_out_of_range_is_never_another_word(bad):
    assert np.isnan(probabilities(*built(**PAPER), [2, 3, 4, bad])).all()


def test_e_and_h_can_be_looked_at():
    model, params = built(**PAPER)
    _, seen = model.apply({"params": params}, np.array([[2, 3, 4, 5]]), mutable="intermediates")
    (e,), (h,) = (seen["intermediates"]["encoder"][name] for name in "eh")
    assert np.array_equal(e[0], params["E"][2:6].ravel()) and h.shape == (1, 6)
