"""C&W and Huang, held to the plain score of one whole window at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from stepping import one_step

from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.rows import RowAdaGrad
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import with_attributes

SIZE, DIM, REACH = 40, 4, 6
IDF = np.linspace(0, 2, SIZE, dtype="f") * (np.arange(SIZE) > 1)
VOCAB = Vocab([f"w{i}" for i in range(SIZE)], 900 // np.arange(1, SIZE + 1))


def in_line(row, centre, offset):
    """The word that far from the centre, or 0 past the line's end."""
    between = row[min(centre, centre + offset) : max(centre, centre + offset) + 1]
    return row[centre + offset] * (between > 1).all()


@pytest.mark.parametrize(("name", "corrupt"), [("cw", "middle"), ("cw", "last"), ("huang", "last")])
def test_a_step_descends_the_ranking_loss(name, corrupt):
    settings = {"reach": REACH, "senses": 1} if name == "huang" else {}
    config = MODELS[name](dim=DIM, hidden=5, window=2, negative=3, corrupt=corrupt, **settings)
    model = with_attributes(config, artifacts={"idf": IDF}).build(VOCAB)
    random = np.random.default_rng(0)
    params = jax.tree.map(
        lambda a: random.normal(size=a.shape).astype("f"), model.initial_params(0)
    )
    words = random.integers(2, SIZE, (2, 32 + 2 * config.margin), np.int32)
    words[0, [9, 11, 20]], words[1, -9], words[1, -8:] = 1, 1, 0
    batch = {"words": words, "position": np.uint32([4, 7]), "weight": np.ones(2, "f")}
    noise = model.lookups(batch, jax.random.fold_in(jax.random.key(0), 0))["noise"].ids

    offsets = {"middle": [-2, -1, 1, 2], "last": [-4, -3, -2, -1]}[corrupt]
    around = [n for n in range(-REACH, REACH + 1) if n and name == "huang"]
    examples = [
        ([in_line(row, at, n) for n in offsets + around], row[at], other)
        for row, others in zip(words, np.asarray(noise), strict=True)
        for at in range(config.margin, config.margin + 32)
        for other in others
        if row[at] > 1
    ]
    near, true, corrupted = map(np.array, zip(*examples, strict=True))

    def loss(params):
        E = params["E"] * (np.arange(SIZE) > 1)[:, None]
        line = jnp.einsum("nw,nwd->nd", IDF[near[:, 4:]], E[near[:, 4:]])
        contexts = {
            "local": E[near[:, :4]].reshape(len(near), -1),
            "global": line / jnp.sqrt(jnp.mean(line**2, 1, keepdims=True) + 1e-6),
        }

        def score(word):
            return sum(
                (jnp.c_[contexts[k], E[word]] @ jnp.r_[p["W_context"], p["W_word"]] + p["b"]).clip(
                    -1, 1
                )
                @ p["v"]
                for k, p in params["network"].items()
            )

        return jnp.sum(jnp.maximum(0, 1 - score(true) + score(corrupted))) / 3

    expected, grads = jax.jit(jax.value_and_grad(loss))(params)
    optimizer = RowAdaGrad(1e4, 1e10, network_rate=0.01)  # so large a sum makes it SGD at 0.1
    got, stepped = one_step(model, optimizer, params, batch, devices=2)

    assert got == pytest.approx(float(expected), rel=1e-5)
    np.testing.assert_allclose(stepped["E"], params["E"] - 0.1 * grads["E"], atol=1e-4)
    for scorer, weights in params["network"].items():
        for key, before in weights.items():  # Adam's first step is the gradient's sign
            grad, after = grads["network"][scorer][key], stepped["network"][scorer][key]
            steep = np.abs(grad) > 0.01
            np.testing.assert_allclose((before - after)[steep], 0.01 * np.sign(grad)[steep], 0.01)
