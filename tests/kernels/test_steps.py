"""Each kernel's step, held to its model's step in JAX. Numba's bounds checks are on."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from stepping import random_params

from nnlm_jax import UserError
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.rows import Rounds
from nnlm_jax.models import MODELS
from nnlm_jax.training.devices import find_devices
from nnlm_jax.training.step import State, make_step, many, step_key

SIZE, SEED, FIRST, STEPS = 150, 2**31 + 5, 3, 2
VOCAB = Vocab([f"w{i}" * (1 + i % 3) for i in range(SIZE)], 9000 // np.arange(1, SIZE + 1))
FROZEN = np.arange(10_000) % 3 == 0


def blocks(config, random):
    """Frequent words, so that rows repeat; line ends side by side and at the edges; and padding."""
    shape = STEPS, 3 * (config.replicas or 1) * (config.round_size or 96) // 96
    words = 1 + random.zipf(1.3, (*shape, config.centres + 2 * config.window)) % (SIZE - 1)
    words[0, 0, [config.window, 9, 11, 12, -1]], words[0, 1, :3], words[1, 1, -9:] = 1, 0, 0
    words[1, 2] = 0
    position = random.integers(2**32, size=shape, dtype="u4")
    return {"words": words.astype("i"), "position": position, "weight": np.ones(shape, "f")}


def cells(config, random):
    counts = random.uniform(0.1, 19, (STEPS, 5, 16)) * (np.arange(16) < 14)
    word, contexts = (random.integers(2, 9, shape, "i") for shape in ((STEPS, 5), counts.shape))
    weight = np.ones((STEPS, 5), "f")
    return {"word": word, "contexts": contexts, "counts": counts.astype("f"), "weight": weight}


def parts(name, frozen=False, **settings):
    config = MODELS[name](batch_size=96, learning_rate=0.05, **settings)
    model, optimizer = config.build(VOCAB), config.optimizer(VOCAB, 10)
    params = random_params(model, config.dim**-0.25)
    batches = (cells if name == "glove" else blocks)(config, np.random.default_rng(1))
    return model, optimizer, params, batches, FROZEN[: len(params["E"])] if frozen else None


def by_jax(model, optimizer, params, batches, frozen, devices=1):
    steps, devices = many(make_step(model, optimizer, SEED, 1, frozen)), find_devices(devices)
    update = devices.updating(lambda state, shard, count, _: steps(state, shard, count))
    state = State(np.int32(FIRST), jax.tree.map(np.copy, params), optimizer.init(params))
    state, losses = update(state, devices.shard(batches, *batches["weight"].shape), STEPS, None)
    return losses, state.params, state.optimizer


def by_kernel(model, optimizer, params, batches, frozen, **options):
    kernel, steps = replace(model.kernel(optimizer), **options), FIRST + np.arange(STEPS)
    kernel.load(params, jax.device_get(optimizer.init(params)), frozen, batches["weight"].shape[1])
    bits = np.array([jax.random.bits(step_key(SEED, step)) for step in steps])
    return kernel.run(kernel.prepared(batches, steps, bits)), *kernel.unload()


NEGATIVE, TREE = {"head": "negative", "negative": 7}, {"head": "hierarchical"}
ROUNDS = {"replicas": 4, "round_size": 3 * 96}
CASES = [
    ("cbow", NEGATIVE | ROUNDS, 100, True),
    pytest.param("skipgram", TREE | ROUNDS, 7, False, marks=pytest.mark.slow),
    pytest.param("subword", NEGATIVE | ROUNDS, 300, True, marks=pytest.mark.slow),
    ("skipgram", NEGATIVE, 100, False),
    ("skipgram", TREE | {"window": 20}, 7, True),
    ("cbow", NEGATIVE | {"window": 1}, 1, True),
    ("cbow", TREE, 300, False),
    ("subword", NEGATIVE, 100, True),
    ("glove", {}, 100, True),
    ("glove", {"x_max": 5}, 7, False),
]
EVERY = [
    pytest.param(name, head, dim, dim in (7, 300), marks=pytest.mark.slow)
    for name in ("skipgram", "cbow", "subword", "glove")
    for head in ([{}] if name == "glove" else [NEGATIVE, TREE])
    for dim in (1, 7, 100, 300)
]


@pytest.mark.parametrize(("name", "settings", "dim", "frozen"), CASES + EVERY, ids=str)
def test_it_takes_jaxs_step(name, settings, dim, frozen):
    given = parts(name, frozen, dim=dim, **settings)
    found, expected = by_kernel(*given), by_jax(*given)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)
    moved = np.abs(found[1]["E"] - given[2]["E"]).max(1)
    assert moved.max() > 1e-3 and not (frozen and moved[given[4]].any())


@pytest.mark.parametrize(
    ("name", "settings"), [("skipgram", {}), ("cbow", {}), ("cbow", ROUNDS), ("glove", {})], ids=str
)
def test_any_number_of_threads_gives_the_same_bits(name, settings, monkeypatch):
    monkeypatch.setattr("nnlm_jax.kernels.glove._CELLS_A_THREAD", 16)
    given = parts(name, dim=300, **settings)
    one, *more = (by_kernel(*given, threads=n) for n in (1, 2, 3, 16))
    assert all(jax.tree.all(jax.tree.map(np.array_equal, one, other)) for other in more)


def test_a_round_is_each_replicas_own_steps_and_then_the_merge():
    model, optimizer, params, batches, _ = parts("skipgram", dim=7, **ROUNDS)

    def after(optimizer, params, blocks):
        kernel, some = model.kernel(optimizer), {k: x[:1, blocks] for k, x in batches.items()}
        kernel.load(params, (), None, some["weight"].size)
        kernel.run(kernel.prepared(some, np.array([FIRST]), np.uint32([7])))
        return kernel.unload()[0]

    ends = []
    for replica in np.arange(36).reshape(4, 3, 3):
        ends.append(params)
        for blocks in replica:
            ends[-1] = after(replace(optimizer, rounds=Rounds()), ends[-1], blocks)
    for name, found in after(optimizer, params, slice(None)).items():
        moves = np.array([end[name] - params[name] for end in ends])
        total = moves.sum(0)
        s = np.minimum(1, (moves**2).sum((0, 2)) / np.maximum((total**2).sum(1), 1e-30))
        assert s[s > 0].min() < 0.5 and s.max() == 1
        np.testing.assert_allclose(found, params[name] + s[:, None] * total, atol=1e-5)


@pytest.mark.slow
def test_devices_share_the_replicas():
    given = parts("skipgram", dim=7, **ROUNDS)
    found, expected = by_jax(*given, devices=2), by_kernel(*given)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=2e-5), found, expected)


@pytest.mark.parametrize("bad", [-1, SIZE])
@pytest.mark.parametrize(
    ("name", "ids"), [("cbow", "words"), ("glove", "word"), ("glove", "contexts")]
)
def test_an_id_out_of_range_never_reaches_it(name, ids, bad):
    given = parts(name, dim=4)
    given[3][ids].flat[-1] = bad
    with pytest.raises(UserError, match="beyond the vocabulary"):
        by_kernel(*given)


def test_the_bounds_checks_are_on_and_one_threads_fault_frees_the_other():
    model, optimizer, params, *rest = parts("skipgram", dim=100)
    with pytest.raises(IndexError):
        by_kernel(model, optimizer, params | {"U": params["U"][:3]}, *rest)


@pytest.mark.parametrize("name", ["skipgram", "glove"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_shows_in_the_loss(name, value):
    given = parts(name, dim=4)
    given[2]["E"][2:9, 0] = value
    assert not np.isfinite(by_kernel(*given)[0][0])
