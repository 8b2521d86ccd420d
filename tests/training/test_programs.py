import gc
from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock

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
def test_another_seed_rate_or_length_compiles_nothing(
    corpus, tmp_path, same_bits, monkeypatch, model, other
):
    settings = {"data": corpus, "dim": 4, "epochs": 1, "updater": "pmap"}
    other = settings | other | {"seed": 2**32 - 1, "learning_rate": 0.02, "epochs": 2}
    first = nnlm_jax.train(model, out=tmp_path / "first", **settings)
    with compilations() as compiled:
        second = nnlm_jax.train(model, out=tmp_path / "second", **other)
    assert not compiled and not same_bits(first, second)

    monkeypatch.setattr(programs, "_programs", {})
    with compilations() as compiled:
        assert same_bits(nnlm_jax.train(model, out=tmp_path / "alone", **other), second)
    assert compiled


def test_a_sweeps_later_trials_compile_nothing(corpus, small, tmp_path):
    search = {"learning_rate": "log:1e-3..1e-2", "seed": "0..99"}
    nnlm_jax.sweep("nnlm", search, tmp_path, corpus, trials=1, **small)
    with compilations() as compiled:
        table = nnlm_jax.sweep("nnlm", search, tmp_path, corpus, trials=3, **small)
    assert not compiled and table.valid_perplexity.nunique() == 3


def ending_in(value):
    return np.r_[np.zeros(99_999, "f"), np.float32(value)]


FUNCTIONS = {
    "a large constant": lambda n: lambda *_: jnp.asarray(ending_in(n))[-1],
    "one inside a jit": lambda n: jax.jit(lambda x, _: (x * ending_in(n)).sum()),
    "one inside a branch": lambda n: (
        lambda x, _: jax.lax.cond(x > 0, lambda: jnp.sum(ending_in(n)), lambda: x)
    ),
    "a number's last bit": lambda n: lambda x, _: x * np.float32(1 + n * 2**-23),
    "a key": lambda n: partial(lambda key, *_: jax.random.bits(key), jax.random.key(n)),
    "the argument used": lambda n: lambda *both: 2 * both[n],
    "the result's name": lambda n: lambda x, _: {"ab"[n]: x},
    "a callback": lambda n: lambda x, _: jax.pure_callback(lambda: np.float32(n), x),
}


@pytest.mark.parametrize("difference", FUNCTIONS)
def test_functions_that_hardly_differ_are_told_apart(difference):
    first, second = (Shared(FUNCTIONS[difference](n))(1.0, 5.0) for n in (0, 1))
    assert first != second


@pytest.mark.slow
def test_a_training_leaves_nothing_of_its_own_behind(corpus, tmp_path):
    def alive():
        gc.collect()
        return sum(type(each).__name__ in ("Vocab", "Jaxpr") for each in gc.get_objects())

    counts = []
    for seed in range(4):
        nnlm_jax.train("lbl", corpus, tmp_path / str(seed), dim=4, epochs=1, seed=seed)
        counts.append(alive())
    assert counts[-1] <= counts[1]


def test_too_many_programs_are_forgotten_between_trainings(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_programs", {})
    monkeypatch.setattr(programs, "_KEPT", 1)
    monkeypatch.setattr(jax, "clear_caches", cleared := Mock())
    for n in (1, 2):
        Shared(lambda x, n=n: x + n)(0)
        nnlm_jax.train("ngram", corpus, tmp_path)
        assert cleared.call_count == n - 1 == 1 - len(programs._programs)
