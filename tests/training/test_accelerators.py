"""What can be known of GPUs and TPUs without one."""

import os
import re
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from ideas import Conv, Recurrent

import nnlm_jax
from nnlm_jax.cli.workers import environments_for
from nnlm_jax.data.batches.examples import batches
from nnlm_jax.data.batches.windows import ShuffledWindows, Windows
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.training.cutting import Cut, OnlyPlaces
from nnlm_jax.training.devices import Devices, as_on_first_device, find_devices
from nnlm_jax.training.loop import Loop
from nnlm_jax.training.updaters import PmapUpdater

HEADS = {"nnlm": ["full", "hierarchical"], "skipgram": ["full", "hierarchical"]}
CASES = [
    *((model, {}) for model, config in MODELS.items() if issubclass(config, TrainConfig)),
    *((model, {"head": head}) for model, heads in HEADS.items() for head in heads),
    ("nnlm", {"table_updates": "rows"}),
    ("skipgram", {"replicas": 2, "round_size": 64, "batch_size": 32}),
]


class Lowered(Exception):
    pass


def lowered(monkeypatch, out, model, data, settings):
    train = Loop.run

    def lower(loop, step):
        if loop.metrics._path.parent != out:
            return train(loop, step)  # a first stage
        updater, steps = loop.updater, loop.updater._steps
        state, inputs = jax.device_get((updater.state, updater._inputs))
        update = jax.jit(updater._devices.updating(steps.__call__))
        export = jax.export.export(update, platforms=["cuda", "tpu"])
        raise Lowered(export(state, *updater.feed(0, 1).batches, 1, inputs))

    monkeypatch.setattr(Loop, "run", lower)
    with pytest.raises(Lowered) as caught:
        nnlm_jax.train(model, data, out, **settings)
    return caught.value.args[0]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "settings"), CASES, ids=str)
def test_the_step_lowers_for_cuda_and_tpu(
    corpus, table, tmp_path, monkeypatch, as_on_a_gpu, model, settings
):
    data = table if MODELS[model]().label_column else corpus
    wanted = {"precision": "bfloat16", "devices": 2, "epochs": 1, "samples": 12} | settings
    known = {name: value for name, value in wanted.items() if hasattr(MODELS[model], name)}
    exported = lowered(monkeypatch, tmp_path, model, data, known)
    assert exported.platforms == ("cuda", "tpu") and exported.nr_devices == 2
    assert "all_reduce" in exported.mlir_module() and "callback" not in exported.mlir_module()


@pytest.mark.slow
def test_defaults_suit_the_device_and_stay_with_the_run(lines, tmp_path, monkeypatch):
    def train(out):
        settings = {"context": 1, "dim": 4, "epochs": 2, "valid_share": 0}
        return nnlm_jax.train("lbl", [" ".join(lines)] * 400, tmp_path / out, **settings)

    with monkeypatch.context() as patch:
        patch.setattr(Devices, "are_cpus", False)
        first = train("run")
    assert first.config.batch_size > 2048 and first.config.precision == "bfloat16"
    shutil.rmtree(first.path / "checkpoints" / str(first.step))
    resumed = train("run")
    assert resumed.config == first.config
    np.testing.assert_allclose(resumed.params["E"], first.params["E"], atol=0.01)  # bfloat16's
    on_cpu = train("other").config
    assert (on_cpu.batch_size, on_cpu.precision) == (1024, "float32")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Devices, "are_cpus", False)


@pytest.mark.parametrize(("size", "across_lines"), [(1, False), (1000, False), (70_001, True)])
def test_windows_cut_on_the_device_are_the_hosts(size, across_lines):
    ids = np.random.default_rng(0).integers(1, 9, size, np.int32)
    windows = Windows(ids, np.array([0, size // 3]), 5, across_lines, 9)
    host, device = (kind(windows, 64, seed=7) for kind in (ShuffledWindows, OnlyPlaces))
    places = np.arange(host.steps_per_epoch * 64).reshape(-1, 64)
    cut = jax.jit(Cut(5, across_lines, 9))(device.text(), device.keys(3), device.at(3, places))
    jax.tree.map(np.testing.assert_array_equal, cut, host.at(3, places))
    on_threads = batches(host, 3 * host.steps_per_epoch, len(places), threads=3)
    jax.tree.map(np.testing.assert_array_equal, cut, on_threads)


@pytest.mark.slow
@pytest.mark.parametrize("room_for_text", [0, 0.1])
def test_a_gpus_way_trains_the_same_model(
    run, corpus, small, tmp_path, monkeypatch, as_on_a_gpu, room_for_text
):
    monkeypatch.setattr("nnlm_jax.training.updaters._TEXTS_SHARE", room_for_text)
    settings = {"precision": "float32", "devices": 2, "deterministic": True}
    other = nnlm_jax.train(data=corpus, out=tmp_path, **small | settings)
    np.testing.assert_allclose(other.params["E"], run.params["E"], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "precision"),
    [("nnlm", "float32"), ("nnlm", "tf32")]
    + [
        (model, "bfloat16")
        for model in ("nnlm", "lbl", "lstm", "transformer", "llama", Conv, Recurrent)
    ],
)
def test_every_product_has_the_precision(
    corpus, tmp_path, monkeypatch, as_on_a_gpu, model, precision
):
    mark = {"float32": r"\[HIGHEST, HIGHEST", "tf32": r"\[HIGH, HIGH"}
    mark["bfloat16"] = r"bf16>\) ->|lhs_precision_type = bf16"
    settings = {"context": 7, "dim": 16, "samples": 12, "precision": precision}
    settings["recipe"] = "tuned"  # as Muon's own products are an optimiser's, in float32
    module = lowered(monkeypatch, tmp_path, model, corpus, settings).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", module)
    assert len(products) >= 6 and not [x for x in products if not re.search(mark[precision], x)]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["nnlm", "skipgram"])
def test_a_gpus_plain_forms_and_fixed_loop_take_the_cpus_steps(
    corpus, small, tmp_path, monkeypatch, model
):
    settings = (small if model == "nnlm" else {"dim": 8, "batch_size": 128}) | {"epochs": 1}
    settings |= {"precision": "float32", "updater": "pmap"}
    on_cpu = nnlm_jax.train(model, corpus, tmp_path / "cpu", **settings)
    monkeypatch.setattr(Devices, "are_cpus", False)
    other = nnlm_jax.train(model, corpus, tmp_path / "gpu", **settings)
    np.testing.assert_allclose(other.params["E"], on_cpu.params["E"], atol=3e-4)


def test_devices_that_have_drifted_take_the_first_ones_state():
    def drifted(state, shard, count, inputs):
        return as_on_first_device(state + shard)

    found = find_devices(2).updating(drifted)(np.float32(1), np.float32([0.5, 2]), 0, None)
    assert [shard.data.item() for shard in found.addressable_shards] == [1.5, 1.5]


def test_a_trial_that_runs_out_of_memory_fails_alone(corpus, tmp_path, monkeypatch):
    def full(updater, state):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory for 9 bytes.\nmore")

    monkeypatch.setattr(PmapUpdater, "begin", full)
    table = nnlm_jax.sweep("lbl", {"dim": [4, 8]}, tmp_path, corpus)
    assert table.status.tolist() == ["failed"] * 2
    assert "ran out of memory (Out of memory for 9 bytes.)" in table.note[0]


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, "false"),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "1"}, "1"),
        ({"XLA_CLIENT_MEM_FRACTION": ".3"}, "None"),
    ],
)
def test_a_gpus_memory_is_shared_unless_the_user_says_otherwise(own, expected):
    code = "import os, nnlm_jax; print(os.environ.get('XLA_PYTHON_CLIENT_PREALLOCATE'))"
    clean = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    said = subprocess.check_output([sys.executable, "-c", code], env=clean | own, text=True)
    assert said.strip() == expected


def test_workers_take_the_visible_gpus_in_turn(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert [own["CUDA_VISIBLE_DEVICES"] for own in environments_for(3, "gpu", 2)] == [*"252"]
