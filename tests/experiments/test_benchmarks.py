"""The benchmarks, at toy size."""

import importlib.util
import sys

import pandas as pd
import pytest
from scripts import EXPERIMENTS, experiment

import nnlm_jax

pytestmark = pytest.mark.slow


def test_a_timed_commands_memory_is_its_own(monkeypatch):
    monkeypatch.syspath_prepend(EXPERIMENTS / "benchmarks")
    from harness import timed

    held = b"x" * 400_000_000
    peak = timed(sys.executable, "-c", "b'x' * 200_000_000").peak_gb
    assert 0.2 < peak < 0.25 < len(held) / 1e9


def test_speed_and_its_peer(data, tmp_path):
    pytest.importorskip("torch")
    out = tmp_path / "out"
    experiment(
        "benchmarks/nnlm_speed.py", "--data", data, "--out", out, "--goal", "2", "--rounds", "1"
    )
    assert pd.read_csv(out / "race.csv").seconds_to_goal.notna().tolist() == [True] * 3
    assert len(pd.read_csv(out / "like_for_like.csv")) == 2


def test_vector_scale(corpus, tests, rated, tmp_path):
    choice = ["--models", "cbow", "--batch-sizes", "64"]
    experiment(
        "benchmarks/vector_scale.py", "--data", corpus, "--tests", tests, "--out", tmp_path, *choice
    )
    run = nnlm_jax.load(tmp_path / "cbow-64")
    assert pd.read_csv(tmp_path / "vector_scale.csv").pairs.item() == rated(run.wv)
    assert run.config.batch_size == 64


def test_device_speed(data, corpus, tests, tmp_path):
    peer = "--peer" if importlib.util.find_spec("torch") else "--no-peer"
    flags = ["--text", corpus, "--tests", tests, "--models", "nnlm", "glove", peer]
    experiment("benchmarks/device_speed.py", "--data", data, "--out", tmp_path, *flags)
    table = pd.read_csv(tmp_path / "device_speed.csv", index_col="model")
    assert table.valid_perplexity["nnlm"] < 3 and table.device["glove"] == "1 × cpu"


def test_large_corpus(corpus, tmp_path):
    choice = ["--copies", "2", "--forms", "lines", "--models", "glove"]
    experiment("benchmarks/large_corpus.py", "--data", corpus, "--out", tmp_path, *choice)
    table = pd.read_csv(tmp_path / "large_corpus.csv")
    assert table[table.measure == "private GB"].many.between(0.05, 2).tolist() == [True] * 2
    one, two = (nnlm_jax.load(tmp_path / f"lines-{n}" / "glove").vocab for n in (1, 2))
    assert (2 * one.counts == two.counts).all()


def test_large_vocabulary(tmp_path):
    experiment(
        "benchmarks/large_vocabulary.py", "--out", tmp_path, "--words", "2000", "--models", "ngram"
    )
    table = pd.read_csv(tmp_path / "large_vocabulary.csv")
    assert table.words.item() == 2002 and table.perplexity.item() < 100


def test_soak(corpus, tmp_path, as_users_run_it):
    choice = ["--kills", "1", "--jobs", "glove", "--epochs", "30"]
    experiment("benchmarks/soak.py", "--data", corpus, "--out", tmp_path / "out", *choice)
    stops = pd.read_csv(tmp_path / "out" / "stops.csv")
    assert len(stops) == 5 and stops.same_bits.all()


def test_many_trainings(corpus, tmp_path):
    out = tmp_path / "out"
    experiment("benchmarks/many_trainings.py", "--data", corpus, "--out", out, "--trainings=3")
    first, *later = pd.read_csv(out / "many_trainings.csv").compilations
    assert first > 0 and later == [0, 0]


def test_planted_groups_are_found_as_gensim_finds_them(tmp_path):
    experiment(
        "benchmarks/planted.py", "--out", tmp_path, "--models=cbow", "--epochs=20", "--groups=4"
    )
    walks, baskets = pd.read_csv(tmp_path / "planted.csv")[["nnlm-jax", "gensim"]].to_numpy()
    assert walks[0] > walks[1] - 0.05 > 0.6 and baskets[0] > baskets[1] - 0.05


def test_two_at_once(corpus, tmp_path):
    experiment("benchmarks/two_at_once.py", "--data", corpus, "--out", out := tmp_path / "out")
    row = pd.read_csv(out / "two_at_once.csv").iloc[0]
    assert row.ratio == pytest.approx(row.at_once / row.in_turn)
    assert len({nnlm_jax.load(out / name).wv.vectors.tobytes() for name in "abcd"}) == 1


def test_start_up(corpus, tmp_path):
    out = tmp_path / "out"
    experiment("benchmarks/start_up.py", "--data", corpus, "--out", out, "--turns=1")
    assert pd.read_csv(out / "start_up.csv").command[0] == "train"
    assert len({nnlm_jax.load(out / name).wv.vectors.tobytes() for name in ("run", "this-0")}) == 1


def test_sweep_cost(data, tmp_path):
    experiment(
        "benchmarks/sweep_cost.py",
        "--data",
        data,
        "--out",
        tmp_path,
        "--trials=1",
        "--short-trials=2",
    )
    table = pd.read_csv(tmp_path / "sweep_cost.csv")
    assert table.trials.tolist() == [1, 2] and (table.trial_seconds > table.step_seconds).all()


def test_vector_speed_and_gensim(corpus, tests, rated, tmp_path):
    choice = ["--cases", "cbow-negative", "--seeds", "0"]
    out = tmp_path / "out"
    experiment(
        "benchmarks/vector_speed.py", "--data", corpus, "--tests", tests, "--out", out, *choice
    )
    table = pd.read_csv(out / "vectors.csv")
    assert table.program.tolist() == ["peer", "nnlm-jax"]
    saved = (out / f"cbow-negative-{program}-0" / "vectors.bin" for program in table.program)
    assert table.pairs.tolist() == [rated(nnlm_jax.load_vectors(file)) for file in saved]
    assert (out / "vectors.png").exists()


def test_bulk_scoring(corpus, tmp_path):
    flags = ["--sentences", "20", "--turns", "1"]
    experiment("benchmarks/bulk_scoring.py", "--data", corpus, "--out", tmp_path, *flags)
    table = pd.read_csv(tmp_path / "bulk_scoring.csv")
    assert table.ratio.tolist() == pytest.approx((table.scores / table.evaluate).tolist())


def test_a_text_is_abridged_to_its_frequent_words(monkeypatch):
    monkeypatch.syspath_prepend(EXPERIMENTS / "benchmarks")
    from step_cost import abridged

    assert abridged(list("cabbab"), 2, 5) == [["<unk>", "a", "b"], ["b", "a"]]


def test_step_cost(tmp_path):
    sizes = "--sizes", "1100", "--tokens", "3000"
    experiment("benchmarks/step_cost.py", "--out", tmp_path, *sizes)
    table = pd.read_csv(tmp_path / "step_cost.csv")
    assert table.ratio[2] == pytest.approx(table.milliseconds[2] / table.milliseconds[0])


def test_quick_recipe(data, tmp_path):
    experiment("benchmarks/quick_recipe.py", "--data", data, "--out", tmp_path / "out")
    quick = nnlm_jax.load(tmp_path / "out" / "quick")
    table = pd.read_csv(tmp_path / "out" / "quick_recipe.csv")
    assert quick.config.pointer and table.test[1] == pytest.approx(quick.evaluate()["perplexity"])


def test_device(tmp_path):
    few = "--models", "lbl", "classifier", "--killed", "skipgram", "--timed", "nnlm", "glove"
    experiment("benchmarks/device.py", "--out", tmp_path, "--tokens", "20000", *few)
    table = pd.read_csv(tmp_path / "device.csv")
    assert table.ok.dropna().tolist() == [True] * 3 and (table.value.dropna() > 0).sum() >= 6


def test_feed(tmp_path):
    experiment(
        "benchmarks/feed.py", "--out", tmp_path, "--tokens=20000", "--models", "nnlm", "cbow"
    )
    table = pd.read_csv(tmp_path / "feed.csv", index_col="model")
    assert table["cut on the device"].notna().tolist() == [True, False, True]
    assert (table["one thread"] > 0).all()
