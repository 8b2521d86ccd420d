"""The benchmarks, at toy size."""

import importlib.util
import itertools
import subprocess
import sys
from types import SimpleNamespace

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


def test_speed_and_its_peer(script, data, tmp_path):
    pytest.importorskip("torch")
    out = tmp_path / "out"
    script("benchmarks/nnlm_speed.py", "--data", data, "--out", out, "--goal", "2", "--rounds", "1")
    assert pd.read_csv(out / "race.csv").seconds_to_goal.notna().tolist() == [True] * 3
    assert len(pd.read_csv(out / "like_for_like.csv")) == 2


def test_the_lstm_and_its_peer(script, data, tmp_path):
    pytest.importorskip("torch")
    script("benchmarks/lstm_speed.py", "--data", data, "--out", tmp_path / "out", "--goal", "1")
    ours, theirs = pd.read_csv(tmp_path / "out" / "race.csv").valid_perplexity
    assert ours == pytest.approx(theirs, 0.15)


def test_pair_speed(script, run, blimp, tmp_path):
    script("benchmarks/pair_speed.py", "--pairs", blimp, "--run", run.path, "--out", tmp_path)
    assert pd.read_csv(tmp_path / "pair_speed.csv").ratio.item() > 0


def test_vector_scale(script, corpus, tests, rated, tmp_path):
    choice = ["--models", "cbow", "--batch-sizes", "64"]
    script(
        "benchmarks/vector_scale.py", "--data", corpus, "--tests", tests, "--out", tmp_path, *choice
    )
    run = nnlm_jax.load(tmp_path / "cbow-64")
    assert pd.read_csv(tmp_path / "vector_scale.csv").pairs.item() == rated(run.wv)
    assert run.config.batch_size == 64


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


def test_large_vocabulary(script, tmp_path):
    script(
        "benchmarks/large_vocabulary.py", "--out", tmp_path, "--words", "2000", "--models", "ngram"
    )
    table = pd.read_csv(tmp_path / "large_vocabulary.csv")
    assert table.words.item() == 2002 and table.perplexity.item() < 100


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
    assert len(table) == 5 and table.ratio[1:].gt(0).all() and 0.1 < table["nnlm-jax"][0] < 2
    assert len(pd.read_csv(out / "scores.tsv", sep="\t")) > 30 * 5


def test_two_at_once(script, corpus, tmp_path):
    script("benchmarks/two_at_once.py", "--data", corpus, "--out", out := tmp_path / "out")
    row = pd.read_csv(table := out / "two_at_once.csv").iloc[0]
    # The times of the runs' first and last files bound each figure from both sides.
    began, ended = (
        {run: (out / run / file).stat().st_mtime for run in ("first", *"abcd")}
        for file in ("vocab.json", "metrics.jsonl")
    )
    pair_began, pair_ended = min(began["c"], began["d"]), max(ended["c"], ended["d"])
    assert ended["a"] < began["b"]
    assert ended["b"] - began["a"] < row.in_turn < pair_began - ended["first"]
    assert pair_ended - pair_began < row.at_once < table.stat().st_mtime - ended["b"]
    assert (row.ratio < 1) == (row.at_once < row.in_turn)
    assert len({nnlm_jax.load(out / name).wv.vectors.tobytes() for name in "abcd"}) == 1


def test_start_up(script, corpus, tmp_path):
    out = tmp_path / "out"
    script("benchmarks/start_up.py", "--data", corpus, "--out", out, "--turns=1")
    assert pd.read_csv(out / "start_up.csv").command[0] == "train"
    assert len({nnlm_jax.load(out / name).wv.vectors.tobytes() for name in ("run", "this-0")}) == 1


def test_sweep_cost(script, data, tmp_path):
    script(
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


def test_vector_speed_and_gensim(script, corpus, tests, rated, tmp_path):
    choice = ["--cases", "cbow-negative", "--seeds", "0"]
    out = tmp_path / "out"
    script("benchmarks/vector_speed.py", "--data", corpus, "--tests", tests, "--out", out, *choice)
    table = pd.read_csv(out / "vectors.csv")
    assert table.program.tolist() == ["peer", "nnlm-jax"]
    saved = (out / f"cbow-negative-{program}-0" / "vectors.bin" for program in table.program)
    assert table.pairs.tolist() == [rated(nnlm_jax.load_vectors(file)) for file in saved]
    assert (out / "vectors.png").exists()


def test_bulk_scoring_under_a_clock_of_known_costs(corpus, tmp_path, monkeypatch):
    import bulk_scoring

    spent = []

    def charge(name, cost):
        method = getattr(nnlm_jax.Run, name)

        def charged(run, text):
            spent.append(cost(text) if spent else 1e6)  # the very first call compiles
            return method(run, text)

        monkeypatch.setattr(nnlm_jax.Run, name, charged)

    charge("evaluate", lambda lines: 2 * len(lines))
    charge("scores", lambda lines: 3 * len(lines))
    charge("score", lambda line: 50)
    monkeypatch.setattr(bulk_scoring, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    monkeypatch.setattr(bulk_scoring, "LOOPED", 5)
    bulk_scoring.main(corpus, tmp_path, sentences=20, turns=1)
    table = pd.read_csv(tmp_path / "bulk_scoring.csv")
    assert table.values.tolist() == [[model, 40, 60, 1000, 1.5] for model in ("nnlm", "ngram")]


def test_a_text_is_abridged_to_its_frequent_words():
    from step_cost import abridged

    assert abridged(list("cabbab"), 2, 5) == [["<unk>", "a", "b"], ["b", "a"]]


def test_step_cost_under_a_clock_of_known_costs(tmp_path, monkeypatch):
    import step_cost

    train, milliseconds = nnlm_jax.train, {"sampled": 4, "hierarchical": 3}

    def retimed(*arguments, **settings):
        run = train(*arguments, **settings)
        assert len(run.wv) == 1100
        for line in run.metrics:
            line["train_seconds"] = line["tokens"] / 1024 * milliseconds[run.config.head] / 1000
        return run

    monkeypatch.setattr(nnlm_jax, "train", retimed)
    ticks = itertools.count(step=0.001)
    monkeypatch.setattr(step_cost, "time", SimpleNamespace(perf_counter=ticks.__next__))
    step_cost.main(tmp_path, sizes=(1100,), tokens=3000)
    table = pd.read_csv(tmp_path / "step_cost.csv")
    assert table.milliseconds.tolist() == pytest.approx([4, 3, 1])
    assert table.ratio.tolist() == pytest.approx([1, 1, 0.25])


def test_quick_recipe(script, data, tmp_path):
    script("benchmarks/quick_recipe.py", "--data", data, "--out", tmp_path / "out")
    quick = nnlm_jax.load(tmp_path / "out" / "quick")
    table = pd.read_csv(tmp_path / "out" / "quick_recipe.csv")
    assert quick.config.pointer and table.test[1] == pytest.approx(quick.evaluate()["perplexity"])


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


def test_regression_finds_another_versions_weights(script, corpus, tmp_path):
    """The other version differs from this one in its seed alone."""
    (other := tmp_path / "other").mkdir()
    (other / "sitecustomize.py").write_text("import sys\nsys.argv += ['--seed', '1']\n")
    flags = "--data", corpus, "--text", corpus, "--other", other, "--cases", "cbow-negative"
    script("benchmarks/regression.py", *flags, "--out", out := tmp_path / "out")
    row = pd.read_csv(out / "regression.csv").iloc[0]
    this, that = (nnlm_jax.load(out / f"cbow-negative-{name}-0") for name in ("this", "other"))
    assert (this.config.seed, that.config.seed) == (0, 1)
    assert [row.this, row.other] == pytest.approx([this.training_seconds, that.training_seconds])
    gap = max(abs(this.wv[word] - that.wv[word]).max() for word in this.wv.index_to_key)
    assert row["largest gap in a vector"] == pytest.approx(gap) and gap > 0


def test_preparing(script, corpus, tmp_path):
    flags = "--data", corpus, "--other", EXPERIMENTS.parent, "--turns=1", "--copies=2"
    script("benchmarks/preparing.py", *flags, "--forms=lines", "--models=nnlm", "--out", tmp_path)
    (_, row), *others = pd.read_csv(tmp_path / "preparing.csv").iterrows()
    assert row.ratio == pytest.approx(row["this seconds"] / row["other seconds"], 0.01)
    assert not others and row["this GB"] > 0.1
