import jax.numpy as jnp
import pytest
from jaxtyping import TypeCheckError

from nnlm_jax.layers.basic import product


def test_the_annotated_shapes_are_checked_while_tests_run():
    with pytest.raises(TypeCheckError, match="dim=3"):
        product(jnp.ones((2, 3)), jnp.ones((5, 4)), jnp.float32)
