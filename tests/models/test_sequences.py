"""The LSTM and the two Transformers, beside their papers' formulas in NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

import nnlm_jax
from nnlm_jax.layers.encoders import Projected
from nnlm_jax.layers.fused import recurrence
from nnlm_jax.layers.noise import HASHED
from nnlm_jax.layers.recipes import orthogonalised
from nnlm_jax.models import MODELS
from nnlm_jax.models.lstm import cell

E = np.random.default_rng(0).normal(size=(2, 5, 8)).astype(np.float32)


def outputs(name, **settings):
    """Under random weights, as some layers start at 0."""
    module, random = (
        MODELS[name](dim=8, hidden=6, layers=2, **settings).encoder(),
        np.random.default_rng(1),
    )
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), E, False))
    variables = jax.tree.map(lambda x: np.float32(random.normal(0, 0.4, x.shape)), shapes)
    return variables["params"], jax.jit(lambda: module.apply(variables, E, False))()


def dense(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def test_the_lstm_is_the_formula():
    params, found = outputs("lstm")
    states = list(E.swapaxes(0, 1))
    for n in range(2):
        h = c = np.zeros((2, 6))
        for t, x in enumerate(states):
            i, f, o, g = np.split(dense(params[f"W{n}"], x) + h @ params[f"U{n}"], 4, 1)
            c = expit(f) * c + expit(i) * np.tanh(g)
            states[t] = h = expit(o) * np.tanh(c)
    np.testing.assert_allclose(found, np.stack(states, 1), atol=1e-5)


def test_the_transformer_is_the_formula():
    def norm(n, x):
        return x / np.sqrt(np.mean(x**2, 1, keepdims=True)) * params[f"RMSNorm_{n}"]["scale"]

    params, found = outputs("transformer", heads=2)
    h = E[1] * 8**0.5
    for n in range(2):
        layer, read = params[f"Attention_{n}"], np.zeros((5, 8))
        Q, K, V = (dense(layer[name], norm(2 * n, h)) for name in "QKV")
        for head, slope in (slice(4), 2), (slice(4, 8), 1 / 32):
            for i in range(5):
                scores = [Q[i, head] @ K[j, head] / 2 - slope * (i - j) for j in range(i + 1)]
                read[i, head] = softmax(scores) @ V[: i + 1, head]
        h = h + dense(layer["O"], read)
        x = dense(params[f"FeedForward_{n}"]["W1"], norm(2 * n + 1, h))
        gelu = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        h = h + dense(params[f"FeedForward_{n}"]["W2"], gelu)
    np.testing.assert_allclose(found[1], h, atol=1e-4)


def test_llama_is_the_formula():
    def norm(n, x):
        return x / np.sqrt(np.mean(x**2, 1, keepdims=True)) * params[f"RMSNorm_{n}"]["scale"]

    def turned(x):  # as complex numbers
        return (x[:, :2] + 1j * x[:, 2:]) * np.exp(1j * np.outer(range(5), [1, 100**-0.5]))

    params, found = outputs("llama", heads=2, rotary_base=100)
    h = E[1] * 8**0.5
    for n in range(2):
        layer, read = params[f"RotaryAttention_{n}"], np.zeros((5, 8))
        Q, K, V = (dense(layer[name], norm(2 * n, h)) for name in "QKV")
        for head in slice(4), slice(4, 8):
            scores = (turned(Q[:, head]) @ turned(K[:, head]).conj().T).real / 2
            read[:, head] = softmax(np.where(np.tri(5), scores, -np.inf), 1) @ V[:, head]
        h = h + dense(layer["O"], read)
        layer = params[f"GatedFeedForward_{n}"]
        gate, value = (dense(layer[name], norm(2 * n + 1, h)) for name in ("W1", "W3"))
        h = h + dense(layer["W2"], gate * expit(gate) * value)
    np.testing.assert_allclose(found[1], h, atol=1e-4)


@pytest.mark.parametrize("name", ["lstm", "transformer", "llama"])
def test_a_whole_batch_has_the_gradient_and_dropout_of_one_example_at_a_time(name):
    more = {"recurrent_dropout": 0.3} if name == "lstm" else {"heads": 2}
    network = MODELS[name](dim=8, hidden=12, layers=1, dropout=0.3, **more).encoder()
    undeclared = type("Undeclared", (type(network),), {})(network.config)
    ids, noise = np.int32([[0, 3, 1, 4], [2, 2, 0, 1], [4, 0, 3, 3]]), np.uint32([7, 8, 9])
    fast, plain = (Projected(each, jnp.float32, True) for each in (network, undeclared))
    shapes = jax.eval_shape(lambda: fast.init(jax.random.key(0), E[0], ids, None))
    random = np.random.default_rng(0)
    variables = jax.tree.map(lambda x: np.float32(random.normal(0, 0.4, x.shape)), shapes)

    def gradient(encoder):
        return jax.grad(lambda v: jnp.sin(encoder.apply(v, E[0], ids, noise)).sum())(variables)

    found, expected = jax.jit(lambda: (gradient(fast), gradient(plain)))()
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), found, expected)


@pytest.mark.parametrize("shape", [(12, 30), (30, 12)])
def test_muon_keeps_a_matrixs_directions_and_evens_their_lengths(shape):
    X = np.random.default_rng(0).normal(size=shape).astype("f") * np.geomspace(
        1, 9, shape[1], dtype="f"
    )
    U, lengths, V = np.linalg.svd(X, full_matrices=False)
    found = U.T @ np.asarray(jax.jit(orthogonalised)(X)) @ V.T / max(1, shape[1] / shape[0]) ** 0.5
    np.testing.assert_allclose(found, np.diag(np.diag(found)), atol=1e-3)
    assert lengths[0] > 5 * lengths[-1] and np.abs(np.diag(found) - 1).max() < 0.3


def test_the_recurrence_has_the_plain_scans_gradient():
    U, kept = E[0, :2] / 2, jnp.float32([[2, 0], [2, 2]])
    follows = jnp.float32([[1, 1, 0, 1, 1], [0, 1, 1, 1, 0]])[..., None]

    def gradient(f):
        return jax.jit(jax.grad(lambda x, U: jnp.sin(f(cell, x, U, kept, follows)).sum(), (0, 1)))(
            E, U
        )

    for ours, plain in zip(gradient(recurrence), gradient(recurrence.fun), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)


@pytest.mark.parametrize("name", ["lstm", "transformer", "llama"])
def test_lines_that_share_a_segment_are_read_as_if_alone(name):
    module, (params, _) = MODELS[name](dim=8, hidden=6, layers=2).encoder(), outputs(name)
    starts = np.array([[1, 0, 0, 1, 0]] * 2, bool)

    @jax.jit
    def both_ways():
        read = partial(module.apply, {"params": params})
        return read(E, False, starts), jnp.hstack([read(E[:, :3], False), read(E[:, 3:], False)])

    np.testing.assert_allclose(*both_ways(), atol=1e-5)


def test_hashed_keys_give_independent_uniform_numbers():
    @jax.jit
    @jax.vmap
    def draws(seed):
        key = jax.random.key(seed, impl=HASHED)
        keys = [key, jax.random.fold_in(key, 0), jax.random.fold_in(key, 1), *jax.random.split(key)]
        return jnp.stack([jax.random.uniform(each, (20_000,)) for each in keys])

    found = np.asarray(draws(jnp.arange(4, dtype=jnp.uint32))).reshape(20, -1)
    shifted = np.vstack([found[:, 1:], found[:, :-1]])
    assert np.abs(np.corrcoef(shifted) - np.eye(40)).max() < 0.035
    assert np.abs(np.sort(found) - np.linspace(0, 1, 20_000)).max() < 0.015


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_hashed_keys_serve_other_widths(dtype):
    with jax.enable_x64():
        found = jax.random.uniform(jax.random.key(1, impl=HASHED), (5000,), dtype)
    assert np.abs(np.sort(np.asarray(found)) - np.linspace(0, 1, 5000)).max() < 0.03


def test_the_heads_must_divide_the_vector(corpus, tmp_path):
    with pytest.raises(nnlm_jax.UserError, match="--dim 10 must be a multiple of --heads 4"):
        nnlm_jax.train("transformer", corpus, tmp_path, dim=10)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "head"), [("lstm", "hierarchical"), ("transformer", "sampled")])
def test_row_updates_learn_as_well_as_whole_tables(name, head, corpus, small, tmp_path):
    settings = small | {"head": head, "across_lines": True, "precision": "bfloat16"}
    whole, rows = (
        nnlm_jax.train(name, corpus, tmp_path / kind, table_updates=kind, **settings)
        for kind in ("whole", "rows")
    )
    assert rows.model.large_tables and not whole.model.large_tables
    assert rows.line["valid_perplexity"] < 1.15 * whole.line["valid_perplexity"] < 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_it_sweeps_and_remembers_more_with_a_longer_segment(name, optimised, tmp_path):
    random = np.random.default_rng(0)
    coins = [
        [f"toss{i}{side}" for i, side in enumerate(row)]
        for row in random.integers(2, size=(2000, 8))
    ]
    lines = [
        f"{' '.join(tosses)} hero{n} came to the town and sang song{n}"
        for tosses, n in zip(coins, random.integers(8, size=2000), strict=True)
    ]
    table = nnlm_jax.sweep(name, {"context": [4, 20]}, tmp_path, data=lines).set_index("context")
    # In 17 tokens, eight tosses that keep the lines apart, and then one choice of 8, or two.
    assert table["valid_perplexity"][20] == pytest.approx((256 * 8) ** (1 / 17), 0.03)
    assert table["valid_perplexity"][4] == pytest.approx((256 * 64) ** (1 / 17), 0.03)
