import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nnlm_jax.layers.fused import weighted_sums
from nnlm_jax.layers.noise import dropout


def test_weighted_sums_and_their_gradient_are_the_einsums():
    random = np.random.default_rng(0)
    table, weights = jnp.array(random.normal(size=(6, 4))), jnp.array(random.normal(size=(2, 5)))
    ids = jnp.array(random.integers(6, size=(9, 5)))

    def fast(table):
        return jnp.sin(jnp.stack(weighted_sums(table, ids, weights))).sum()

    def plain(table):
        return jnp.sin(jnp.einsum("kn,bnd->kbd", weights, table[ids])).sum()

    for got, expected in zip(*(jax.value_and_grad(f)(table) for f in (fast, plain)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_dropout_is_unbiased_and_independent():
    noise = jnp.arange(4000, dtype=jnp.uint32)
    first, second = (np.array(dropout(jnp.ones((4000, 50)), 0.25, noise, n)) for n in (0, 1))
    assert np.unique(first) == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.01)
    between_units = np.corrcoef(np.hstack([first, second, np.roll(first, 1, 0)]).T) - np.eye(150)
    assert np.abs(between_units).max() < 0.08
