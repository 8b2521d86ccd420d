from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from ideas import Conv

import nnlm_jax
from nnlm_jax.training import programs
from nnlm_jax.training.programs import Shared


@contextmanager
def compilations():
    """Programs that come from JAX's cache on disk count too."""
    found = []

    def note(event, seconds, **facts):
        if event.endswith("backend_compile_duration"):
            found.append(facts)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


class BySGD(Conv):
    def optimizer(self, vocab, steps):
        return optax.sgd(self.learning_rate)


@pytest.mark.parametrize(
    ("model", "other"),
    [
        ("lbl", {"weight_decay": 0.2}),
        ("skipgram", {}),
        ("glove", {}),
        ("cw", {"network_rate": 0.1}),
        (BySGD, {}),
    ],
)
def test_another_seed_rate_or_length_compiles_nothing(corpus, tmp_path, same_bits, model, other):
    settings = {"data": corpus, "dim": 4, "epochs": 1}
    other = settings | other | {"seed": 2**32 - 1, "learning_rate": 0.02, "epochs": 2}
    first = nnlm_jax.train(model, out=tmp_path / "first", **settings)
    with compilations() as compiled:
        second = nnlm_jax.train(model, out=tmp_path / "second", **other)
    assert not compiled and not same_bits(first, second)

    programs._programs.clear()
    with compilations() as compiled:
        assert same_bits(nnlm_jax.train(model, out=tmp_path / "alone", **other), second)
    assert compiled


def test_a_sweeps_later_trials_compile_nothing(corpus, small, tmp_path):
    search = {"learning_rate": "log:1e-3..1e-2", "seed": "0..99"}
    nnlm_jax.sweep("nnlm", search, tmp_path, corpus, trials=1, **small)
    with compilations() as compiled:
        table = nnlm_jax.sweep("nnlm", search, tmp_path, corpus, trials=3, **small)
    assert not compiled and table.valid_perplexity.nunique() == 3


@pytest.mark.parametrize("hoisted", [False, True])
def test_functions_that_differ_only_in_a_large_constant_are_told_apart(hoisted):
    was = jax.config.values["jax_use_simplified_jaxpr_constants"]
    jax.config.update("jax_use_simplified_jaxpr_constants", hoisted)
    try:
        for value in (1, 2):
            table = np.arange(100_000, dtype="f")
            table[50_000] = value
            assert Shared(lambda i, table=table: jnp.asarray(table)[i])(50_000) == value
    finally:
        jax.config.update("jax_use_simplified_jaxpr_constants", was)


def test_functions_that_differ_only_in_the_argument_they_use_are_told_apart():
    assert [Shared(lambda *both, i=i: 2 * both[i])(3.0, 5.0) for i in (0, 1)] == [6, 10]


def test_only_the_last_used_are_kept(monkeypatch):
    monkeypatch.setattr(programs, "_programs", {})
    monkeypatch.setattr(programs, "_KEPT", 2)
    one, _, again, _, last = (Shared(lambda x, n=n: x + n).program(0) for n in (1, 2, 1, 3, 1))
    assert one is again is last and len(programs._programs) == 2
