"""Each fast path's update, held to `jax.grad` of the plain loss of one pair at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from stepping import KEY, one_step, random_params

import nnlm_jax
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.noise import random_bits
from nnlm_jax.layers.pairs import window_mask
from nnlm_jax.layers.rows import RowAdaGrad, RowSGD
from nnlm_jax.models import MODELS

SIZE, WINDOW, RATE = 150, 3, 0.1
VOCAB = Vocab([f"w{i}" for i in range(SIZE)], 9000 // np.arange(1, SIZE + 1))


def neighbours(words, centre, radius):
    for direction in (-1, 1):
        for distance in range(1, radius + 1):
            if (word := words[centre + direction * distance]) < 2:
                break
            yield word


@pytest.mark.parametrize("head", ["negative", "hierarchical", "full"])
@pytest.mark.parametrize("name", ["skipgram", "cbow"])
def test_word2vec(name, head):
    model = MODELS[name](dim=6, window=WINDOW, head=head, negative=4).build(VOCAB)
    model = model.clone(centres=32)
    params = random_params(model)
    words = np.random.default_rng(1).integers(2, SIZE, (2, 32 + 2 * WINDOW), np.int32)
    words[0, [9, 11, 20]], words[0, :2], words[1, -9], words[1, -8:] = 1, 0, 1, 0
    batch = {"words": words, "position": np.uint32([4, 7]), "weight": np.ones(2, "f")}
    noise = model.lookups(batch, KEY).get("noise" if name == "cbow" else "words")

    bits = random_bits(batch["position"] ^ jax.random.bits(KEY), 32, 2)
    drawn = 1 + np.asarray(bits >> 16) * WINDOW // 2**16

    # One row an example: its input's bag of words, its target and its block.
    examples, eye = [], np.eye(SIZE)
    for block, row in enumerate(words):
        for centre in range(WINDOW, WINDOW + 32):
            radius = drawn[block, centre - WINDOW]
            window = list(neighbours(row, centre, radius)) if row[centre] > 1 else []
            inputs = [[word] for word in window] if name == "skipgram" else [window] * bool(window)
            examples += [(eye[ids].sum(0), row[centre], block) for ids in inputs]
    bags, targets, blocks = map(np.array, zip(*examples, strict=True))

    def pair_loss(h, U, target, block):
        if head == "full":
            return -jax.nn.log_softmax(U[2:] @ h)[target - 2]
        if head == "negative":
            noise_loss = (
                -4 * jax.nn.log_sigmoid(-U[noise.ids[block, -model.head.shared :]] @ h).mean()
            )
            return -jax.nn.log_sigmoid(U[target] @ h) + noise_loss
        nodes, signs = (
            jnp.array(a)[target] for a in (model.head.tree.nodes, model.head.tree.signs)
        )
        return -jnp.sum(jax.nn.log_sigmoid(signs * (U[nodes] @ h)), where=signs != 0)

    def loss(h, U):
        return jax.vmap(pair_loss, (0, None, 0, 0))(h, U, targets, blocks).sum()

    means = bags @ params["E"] / bags.sum(1, keepdims=True)
    expected, (by_h, by_U) = jax.jit(jax.value_and_grad(loss, (0, 1)))(means, params["U"])
    undamped = RowSGD(RATE, 1, {"E": np.zeros(SIZE), "U": np.zeros(SIZE)})
    got, stepped = one_step(model, undamped, params, batch)

    assert got == pytest.approx(float(expected), rel=1e-5)
    np.testing.assert_allclose(stepped["U"], params["U"] - RATE * by_U, atol=1e-4)
    # Each word of a window gets the whole of its mean's gradient.
    np.testing.assert_allclose(stepped["E"], params["E"] - RATE * bags.T @ by_h, atol=1e-4)

    # The paper's form, at the top of the model's file, has the true gradient.
    plain, grads = jax.jit(jax.value_and_grad(model.batch_loss))(params, batch, KEY)
    assert plain == pytest.approx(float(expected), rel=1e-5)
    np.testing.assert_allclose(grads["U"], by_U, atol=1e-3)
    np.testing.assert_allclose(grads["E"], (bags.T / bags.sum(1)) @ by_h, atol=1e-3)


def test_every_radius_is_as_likely_and_each_centre_has_its_own():
    words, noise = np.full((4000, 26), 2), np.arange(4000, dtype="u4")
    radii = np.asarray(window_mask(words, 5, noise).sum(1)) / 2
    np.testing.assert_allclose([np.mean(radii == r) for r in range(1, 6)], 0.2, atol=0.01)
    assert np.abs(np.corrcoef(radii.T) - np.eye(16)).max() < 0.06


def test_noise_words_follow_the_counts_to_the_power_of_three_quarters():
    head = MODELS["skipgram"]().build(VOCAB).head
    drawn = head.ids(jnp.zeros((20_000, 0), int), jnp.arange(20_000, dtype=jnp.uint32))["words"]
    expected = np.r_[0, 0, VOCAB.counts[2:] ** 0.75]
    found = np.bincount(np.ravel(drawn), minlength=SIZE) / drawn.size
    np.testing.assert_allclose(found, expected / expected.sum(), rtol=0.12)


def test_glove():
    model = MODELS["glove"](dim=6, x_max=5).build(VOCAB)
    params, random = random_params(model), np.random.default_rng(1)
    word, contexts = np.int32([2, 3, 9]), random.permutation(SIZE)[:48].astype("i").reshape(3, 16)
    counts = random.uniform(0.1, 9, (3, 16)).astype("f") * (np.arange(16) < 14)
    i, j, X = word.repeat(14), contexts[:, :14].ravel(), counts[:, :14].ravel()

    def loss(p):
        fitted = jnp.sum(p["E"][i] * p["U"][j, :-1], 1) + p["b"][i, 0] + p["U"][j, -1]
        return jnp.sum(np.minimum(1, (X / 5) ** 0.75) * (fitted - np.log(X)) ** 2) / 2

    expected, grads = jax.value_and_grad(loss)(params)
    batch = {"word": word, "contexts": contexts, "counts": counts, "weight": np.ones(3, "f")}
    got, stepped = one_step(model, RowAdaGrad(RATE), params, batch)
    assert got == pytest.approx(float(expected), rel=1e-5)
    plain, plain_grads = jax.jit(jax.value_and_grad(model.batch_loss))(params, batch, KEY)
    assert plain == pytest.approx(float(expected), rel=1e-5)
    for name, grad in grads.items():
        np.testing.assert_allclose(plain_grads[name], grad, atol=1e-5)
        rate = RATE / np.sqrt(1 + np.mean(grad**2, 1, keepdims=True))
        np.testing.assert_allclose(stepped[name], params[name] - rate * grad, atol=1e-5)
    assert np.allclose(model.word_vectors(params), params["E"] + params["U"][:, :-1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["skipgram", "cbow", "glove"])
def test_fifty_words_are_learned_as_well_at_any_batch_size(name, tmp_path):
    random = np.random.default_rng(0)
    lines = [[f"{'abcde'[n % 5]}{i}" for i in random.integers(10, size=20)] for n in range(10_000)]
    losses = []
    for size, epochs in {1000: 5, 65_000: 20}.items():
        settings = {"epochs": 30} if name == "glove" else {"sample": 0, "epochs": epochs}
        run = nnlm_jax.train(name, lines, tmp_path / str(size), dim=16, batch_size=size, **settings)
        for word in run.wv.index_to_key:
            assert {other[0] for other, _ in run.wv.most_similar(word, topn=9)} == {word[0]}
        losses.append(run.metrics[-1]["train_loss"])
    assert losses[0] == pytest.approx(losses[1], rel=0.05, abs=0.05)
