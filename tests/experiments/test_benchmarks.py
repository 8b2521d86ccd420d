"""The benchmarks, at toy size."""

import importlib.util
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scripts import EXPERIMENTS, experiment

import nnlm_jax
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import TrainConfig

pytestmark = pytest.mark.slow


def test_a_timed_commands_memory_is_its_own():
    from harness import timed

    held = b"x" * 400_000_000
    peak = timed(sys.executable, "-c", "b'x' * 200_000_000").peak_gb
    assert 0.2 < peak < 0.25 < len(held) / 1e9


def test_the_nnlm_and_its_peer(script, data, tmp_path):
    pytest.importorskip("torch")
    flags = "--goal=3", "--turns=1", "--no-may-compile", "--other", EXPERIMENTS.parent
    script("benchmarks/nnlm_speed.py", "--data", data, "--out", out := tmp_path / "out", *flags)
    race = pd.read_csv(out / "race.csv")
    assert race.peers_recipe.tolist() == ["plain", "ours"] and (race.peers_perplexity < 3).all()
    assert race.ratio.tolist() == pytest.approx((race.peers_seconds / race.seconds).tolist())
    assert pd.read_csv(out / "versions.csv").text.tolist() == ["this text", "built-in"]


@pytest.mark.parametrize("model", ["nnlm", "lstm", "transformer"])
def test_a_model_learns_as_its_peer_does(model, tmp_path):
    pytest.importorskip("torch")
    from harness import torch_peer

    random = np.random.default_rng(0)
    (data := tmp_path / "data").mkdir()
    for split, lines in {"train": 3000, "valid": 300}.items():
        walks = random.zipf(1.5, (lines, 12)).cumsum(1) % 200
        (data / f"{split}.txt").write_text("\n".join(" ".join(map(str, x)) for x in walks))
    settings = {"samples": 64, "dim": 32, "hidden": 32, "across_lines": model != "nnlm"}
    run = nnlm_jax.train(model, data, tmp_path / "run", min_count=1, **settings)
    theirs = torch_peer(data, run.path, "float32")[-1]["valid_perplexity"]
    assert run.line["valid_perplexity"] == pytest.approx(theirs, 0.05) and theirs < 40


def test_sequence_speed_and_its_peer(script, data, tmp_path):
    pytest.importorskip("torch")
    flags = "--models=lstm", "--turns=1", "--no-may-compile"
    script("benchmarks/sequence_speed.py", "--data", data, "--out", out := tmp_path / "out", *flags)
    row = pd.read_csv(out / "steps.csv").iloc[0]
    assert row.ours == nnlm_jax.load(out / "lstm-0").metrics[-1]["tokens_per_second"]
    assert row.ratio == pytest.approx(row.ours / row.theirs)


def test_trainer_speed_and_its_peer(script, corpus, tmp_path):
    pytest.importorskip("accelerate")
    run = nnlm_jax.train("llama", corpus, tmp_path / "run", dim=8, hidden=8, epochs=1)
    flags = "--run", run.path, "--data", corpus, "--steps=2", "--turns=1"
    script("benchmarks/trainer_speed.py", *flags, "--out", tmp_path)
    row = pd.read_csv(tmp_path / "trainer.csv").iloc[0]
    assert row.theirs_minutes * 60 * row.theirs == pytest.approx(run.tokens_seen)
    assert row.ratio == pytest.approx(row.ours / row.theirs)


def test_device_speed(script, data, corpus, tests, tmp_path):
    peer = "--peer" if importlib.util.find_spec("torch") else "--no-peer"
    flags = ["--text", corpus, "--tests", tests, "--models", "nnlm", "glove", peer]
    script("benchmarks/device_speed.py", "--data", data, "--out", tmp_path, *flags)
    table = pd.read_csv(tmp_path / "device_speed.csv", index_col="model")
    assert table.valid_perplexity["nnlm"] < 3 and table.device["glove"] == "1 × cpu"


def test_large_corpus(script, corpus, tmp_path):
    choice = ["--copies", "2", "--forms", "lines", "--models", "glove"]
    script("benchmarks/large_corpus.py", "--data", corpus, "--out", tmp_path, *choice)
    table = pd.read_csv(tmp_path / "large_corpus.csv")
    assert table[table.measure == "private GB"].many.between(0.05, 2).tolist() == [True] * 2
    one, two = (nnlm_jax.load(tmp_path / f"lines-{n}" / "glove").vocab for n in (1, 2))
    assert (2 * one.counts == two.counts).all()


def test_soak(script, corpus, tmp_path, as_users_run_it):
    choice = ["--kills", "1", "--jobs", "glove", "--epochs", "30"]
    script("benchmarks/soak.py", "--data", corpus, "--out", tmp_path / "out", *choice)
    stops = pd.read_csv(tmp_path / "out" / "stops.csv")
    assert len(stops) == 5 and stops.same_bits.all()


def test_many_trainings(corpus, tmp_path):
    out = tmp_path / "out"
    # In a process of its own, as it counts all that the process compiles.
    experiment("benchmarks/many_trainings.py", "--data", corpus, "--out", out, "--trainings=3")
    first, *later = pd.read_csv(out / "many_trainings.csv").compilations
    assert first > 0 and later == [0, 0]


def test_planted_groups_are_found_as_gensim_finds_them(script, tmp_path):
    script("benchmarks/planted.py", "--out", tmp_path, "--models=cbow", "--epochs=20", "--groups=4")
    walks, baskets = pd.read_csv(tmp_path / "planted.csv")[["nnlm-jax", "gensim"]].to_numpy()
    assert walks[0] > walks[1] - 0.05 > 0.6 and baskets[0] > baskets[1] - 0.05


def test_replicas(corpus, tests, tmp_path):
    script = EXPERIMENTS / "benchmarks" / "replicas.py"  # which pins its process to one core
    flags = "--models=cbow", "--epochs=1", "--replicas", "1", "2", "--out", tmp_path / "out"
    subprocess.run([sys.executable, script, "--data", corpus, "--tests", tests, *flags], check=True)
    table = pd.read_csv(tmp_path / "out" / "replicas.csv")
    assert nnlm_jax.load(tmp_path / "out" / "cbow-2").config.replicas == 2
    assert table.work[0] == 1 and table.serial.between(0, 1, "neither").all()


def test_gpu_steps_count_of_a_program():
    from gpu_step import counted

    program = """
%fused (a: f32[4]) -> f32[4] {
  ROOT %n = f32[4]{0} negate(%a)
}
%body (t: (f32[4])) -> (f32[4]) {
  %t = (f32[4]{0}) parameter(0)
  %f = f32[4]{0} fusion(%t), calls=%fused
  %s = (bf16[5,2]{1,0}, f32[]) all-reduce-start(%f), to_apply=%fused
  ROOT %d = (bf16[5,2]{1,0}, f32[]) all-reduce-done(%s)
}
ENTRY %main (x: f32[4]) -> f32[4] {
  %c = f32[4]{0} copy(%x)
  ROOT %w = (f32[4]{0}) while(%c), body=%body, backend_config={"known_trip_count":{"n":"3"}}
}
"""
    assert counted(program, 4) == {"launches": 1 + 3 * 2, "bytes": 3 * 2 * 24 * 3 / 4}


def test_everyday(script, data, tmp_path):
    pytest.importorskip("kenlm")
    sizes = "--words=500", "--items=300", "--text", data / "train.txt"
    script("benchmarks/everyday.py", "--data", data, "--out", out := tmp_path / "out", *sizes)
    table = pd.read_csv(out / "everyday.csv")
    assert len(table) == 6 and table.ratio[1:].gt(0).all() and 0.1 < table["nnlm-jax"][0] < 2
    assert len(pd.read_csv(out / "scores.tsv", sep="\t")) > 30 * 5


def test_vector_speed_and_gensim(script, corpus, tests, rated, tmp_path):
    choice = ["--cases", "cbow-negative", "--seeds", "0"]
    out = tmp_path / "out"
    script("benchmarks/vector_speed.py", "--data", corpus, "--tests", tests, "--out", out, *choice)
    table = pd.read_csv(out / "vectors.csv")
    assert table.program.tolist() == ["peer", "nnlm-jax"]
    saved = (out / f"cbow-negative-{program}-0" / "vectors.bin" for program in table.program)
    assert table.pairs.tolist() == [rated(nnlm_jax.load_vectors(file)) for file in saved]
    assert (out / "vectors.png").exists()


def test_device(tmp_path):
    few = "--models", "lbl", "classifier", "--killed", "skipgram", "--timed", "nnlm", "glove"
    # In a process of its own, as it starts workers that import it.
    experiment("benchmarks/device.py", "--out", tmp_path, "--tokens", "20000", *few)
    table = pd.read_csv(tmp_path / "device.csv")
    assert table.ok.dropna().tolist() == [True] * 3
    speeds = table[table.check.str.startswith("M tokens/s on 1 ×")]
    assert speeds.check.str.split().str[-1].tolist() == ["pmap", "kernel"]
    assert (speeds.value > 0).all()
    assert table[table.check == "share waiting for data"].value.between(0, 1).tolist() == [True] * 2


def test_the_device_is_checked_on_every_model_that_has_a_gradient():
    from device import TRAINED

    assert set(TRAINED) == {name for name, kind in MODELS.items() if issubclass(kind, TrainConfig)}


def test_preparing(script, corpus, tmp_path):
    flags = "--data", corpus, "--other", EXPERIMENTS.parent, "--turns=1", "--copies=2"
    script("benchmarks/preparing.py", *flags, "--forms=lines", "--models=nnlm", "--out", tmp_path)
    (_, row), *others = pd.read_csv(tmp_path / "preparing.csv").iterrows()
    assert row.ratio == pytest.approx(row["this seconds"] / row["other seconds"], 0.01)
    assert not others and row["this GB"] > 0.1
