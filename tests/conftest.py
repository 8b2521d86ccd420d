import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import nnlm_jax  # which imports nothing until it is used

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Through the environment, before JAX and datasets are imported, so that commands share it too.
SCRATCH = tempfile.TemporaryDirectory(prefix="nnlm-jax-tests-")
os.environ.update(
    JAX_PLATFORMS="cpu",
    # The tests' time goes into compiling the same few programs, and hardly into running them.
    JAX_DISABLE_MOST_OPTIMIZATIONS="1",
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    NUMBA_BOUNDSCHECK="1",
    HF_DATASETS_CACHE=f"{SCRATCH.name}/data",
    XDG_CACHE_HOME=f"{SCRATCH.name}/cache",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
)
if "PYTEST_XDIST_WORKER" not in os.environ:  # the workers share their parent's
    os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{SCRATCH.name}/programs"
    os.environ["NUMBA_CACHE_DIR"] = f"{SCRATCH.name}/kernels"

import jax  # noqa: E402
from jaxtyping import install_import_hook  # noqa: E402

jax.config.update("jax_num_cpu_devices", 4)
install_import_hook(
    ["nnlm_jax.layers", "nnlm_jax.models", "nnlm_jax.training.step"], "shapes.checked"
)


def pytest_unconfigure():
    SCRATCH.cleanup()


@pytest.fixture(scope="session")
def lines():
    """300 sentences in which the subject decides the pronoun, and the verb the object."""
    random = np.random.default_rng(0)
    people = [("girl", "her"), ("boy", "his"), ("crew", "their")]
    deeds = [("opened", "books"), ("drank", "café"), ("rode", "horses"), ("sang", "songs")]
    endings = ["", " today", " at home", " before the long class began again"]
    sentences = []
    for _ in range(300):
        (who, whose), (verb, what) = people[random.integers(3)], deeds[random.integers(4)]
        sentences.append(f"the {who} {verb} {whose} {what}{endings[random.integers(4)]}")
    return sentences


@pytest.fixture(scope="session")
def unseen(lines):
    """Sentences of the same words, of which no model of `lines` has trained on any."""
    return [" ".join(["today", *line.split()[:5], "at", "class"]) for line in lines]


@pytest.fixture(scope="session")
def corpus(lines, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


@pytest.fixture(scope="session")
def table(lines, tmp_path_factory):
    """The sentences, labelled by their subjects."""
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text("text,label\n" + "".join(f"{s},{s.split()[1]}\n" for s in lines), "utf-8")
    return path


@pytest.fixture(scope="session")
def small():
    """Settings that train in a moment, yet use the pools, dropout and sampling."""
    return {"context": 7, "dim": 16, "hidden": 24, "samples": 12, "epochs": 3, "batch_size": 50}


@pytest.fixture(scope="session")
def run(corpus, small, tmp_path_factory):
    """Shared by many tests: copy its folder before changing it."""
    return nnlm_jax.train(data=corpus, out=tmp_path_factory.mktemp("run"), **small)


@pytest.fixture
def validated_as(monkeypatch):
    """Makes these the validation perplexities, one after another."""

    def use(*figures):
        coming = (Items("perplexity", "", np.array([figure])) for figure in figures)
        monkeypatch.setattr("nnlm_jax.runs.validation.items_on", lambda *_: [next(coming)])

    from nnlm_jax.evaluation.measures import Items

    return use


@pytest.fixture
def same_bits():
    def compare(one, other):
        return jax.tree.all(jax.tree.map(np.array_equal, one.params, other.params))

    return compare


@pytest.fixture
def as_users_run_it(monkeypatch):
    """Commands are compiled afresh, with all of XLA's optimisations."""
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    monkeypatch.delenv("NUMBA_BOUNDSCHECK")
    monkeypatch.setenv("NUMBA_CACHE_DIR", f"{os.environ['NUMBA_CACHE_DIR']}-unchecked")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")


@pytest.fixture
def optimised(monkeypatch):
    """For tests that train for long enough to repay XLA's optimisations."""
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def shared():
    """Public corpora and awkward files, where they lie beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no ../shared folder")
    return folder
