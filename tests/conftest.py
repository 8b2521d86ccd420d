import signal
from pathlib import Path

import datasets
import jax
import numpy as np
import pytest
from hypothesis import settings

import nnlm_jax

jax.config.update("jax_num_cpu_devices", 4)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    # Most tests compile the same few programs.
    jax.config.update("jax_compilation_cache_dir", str(cache / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_DATASETS_CACHE", str(cache))
        patch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", cache)
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        yield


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
def same_bits():
    def compare(one, other):
        return jax.tree.all(jax.tree.map(np.array_equal, one.params, other.params))

    return compare


@pytest.fixture
def shared():
    """Public corpora and awkward files, where they lie beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no ../shared folder")
    return folder
