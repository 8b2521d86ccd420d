import gc
import os
import subprocess
import sys
from contextlib import contextmanager

import jax
import numpy as np
import pyarrow as pa
import pytest
from ideas import Conv
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import nnlm_jax
from nnlm_jax.support import compilation
from nnlm_jax.training import hosts


def programs():
    return set(compilation.programs_folder().rglob("*-cache"))


@contextmanager
def compilations():
    """The programs that JAX's cache lacked."""
    found = []

    def note(event, **facts):
        found.extend([event] * event.endswith("cache_misses"))

    jax.monitoring.register_event_listener(note)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_listener(note)


@pytest.fixture
def no_cache_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    was = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    reset_cache()
    yield
    jax.config.update("jax_compilation_cache_dir", was)
    reset_cache()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "other"),
    [
        ("lbl", {"weight_decay": 0.2}),
        ("skipgram", {}),
        ("glove", {}),
        ("cw", {"network_rate": 0.1}),
        (Conv, {}),
    ],
)
def test_another_seed_rate_or_length_compiles_nothing(corpus, tmp_path, same_bits, model, other):
    settings = {"data": corpus, "dim": 4, "epochs": 1, "updater": "pmap"}
    other = settings | other | {"seed": 2**32 - 1, "learning_rate": 0.02, "epochs": 2}
    first = nnlm_jax.train(model, out=tmp_path / "first", **settings)
    with compilations() as compiled:
        second = nnlm_jax.train(model, out=tmp_path / "second", **other)
    # A model of the user's own has its optimiser's fingerprint taken, which holds the rate.
    assert len(compiled) == (model is Conv) and not same_bits(first, second)


@pytest.mark.slow
def test_a_sweeps_later_trials_compile_nothing(corpus, small, tmp_path):
    search = {"learning_rate": "log:1e-3..1e-2", "seed": "0..99"}
    nnlm_jax.sweep("nnlm", search, tmp_path, corpus, trials=1, **small)
    with compilations() as compiled:
        table = nnlm_jax.sweep("nnlm", search, tmp_path, corpus, trials=3, **small)
    assert not compiled and table.valid_perplexity.nunique() == 3


def test_training_fills_the_cache_and_load_does_not(corpus, tmp_path, no_cache_of_the_users):
    with compilations() as compiled:
        nnlm_jax.train("lbl", corpus, tmp_path / "run", dim=3, context=2, epochs=1)
    assert compiled and len(kept := programs()) == len(compiled)
    nnlm_jax.load(tmp_path / "run").predict("the")
    assert programs() == kept


@pytest.mark.slow
def test_commands_share_programs_and_survive_a_broken_cache(run, tmp_path, no_cache_of_the_users):
    def predict(**environment):
        command = [sys.executable, "-m", "nnlm_jax", "predict", run.path]
        done = subprocess.run(command, capture_output=True, env=os.environ | environment)
        return done.returncode, done.stdout, done.stderr

    first = predict()
    assert first[::2] == (0, b"") and (kept := list(programs()))
    for file in kept:
        file.write_bytes(file.read_bytes()[:99])
    assert predict() == first == predict(XDG_CACHE_HOME=str(kept[0]))  # a file, so unwritable


@pytest.mark.slow
def test_trainings_leave_no_more_behind_as_they_go_on(corpus, tmp_path, monkeypatch):
    def alive():
        gc.collect()
        return sum(type(each).__name__ == "Vocab" for each in gc.get_objects())

    monkeypatch.setattr("nnlm_jax.training.updaters._TRAININGS_BETWEEN_CLEARINGS", 2)
    counts = []
    for seed in range(6):
        nnlm_jax.train("lbl", corpus, tmp_path / str(seed), dim=4, epochs=1, seed=seed)
        counts.append(alive())
    assert counts[-1] <= counts[-3]


def compiled_by(number):
    """How many programs a training compiles for a function that no earlier call has traced."""
    with compilation.caching_programs(), compilations() as compiled:
        jax.jit(lambda x: x * number)(np.ones(3))
    return len(compiled)


@pytest.mark.parametrize("length", [0, 99, -1])
def test_an_entry_that_was_cut_short_is_written_again(no_cache_of_the_users, length):
    assert [compiled_by(2), compiled_by(2)] == [1, 0]
    (file,) = programs()
    file.write_bytes(file.read_bytes()[:length])
    assert [compiled_by(2), compiled_by(2)] == [1, 0]


def test_a_zstandard_entry_is_checked_too(tmp_path):
    packed = pa.compress(b"program" * 99, "zstd", asbytes=True)
    (tmp_path / "whole").write_bytes(packed)
    (tmp_path / "cut").write_bytes(packed[:-2])
    assert compilation._is_whole(tmp_path / "whole") and not compilation._is_whole(tmp_path / "cut")


def test_the_least_used_programs_go(no_cache_of_the_users, monkeypatch):
    compiled_by(2)
    (old,) = programs()
    compiled_by(3)
    os.utime(old, (0, 0))
    monkeypatch.setattr(compilation, "_MOST_BYTES", old.stat().st_size * 1.5)
    assert compiled_by(3) == 0 and not old.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers pinned")
def test_a_pinned_worker_has_programs_of_its_own(no_cache_of_the_users, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    folders = set()
    for cores in ({0, 1}, {0}):  # the second inherits the environment of the first
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: cores)
        compilation.cache_programs_in_this_process()
        folders.add(os.environ["JAX_COMPILATION_CACHE_DIR"])
        assert compiled_by(2) == 1
    assert len(folders) == 2 and os.environ["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] == "none"


def test_several_hosts_keep_no_programs(no_cache_of_the_users, monkeypatch):
    monkeypatch.setattr(hosts, "_group", hosts._Group(size=2))
    try:
        with hosts.together():
            compiled_by(2)
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    assert not programs()
