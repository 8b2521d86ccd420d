"""What can be known of GPUs and TPUs without one."""

import shutil

import jax
import pytest

import nnlm_jax
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.training.devices import Devices
from nnlm_jax.training.loop import Loop

HEADS = {"nnlm": ["full", "hierarchical"], "skipgram": ["full", "hierarchical"]}
CASES = [
    *((model, {}) for model, config in MODELS.items() if issubclass(config, TrainConfig)),
    *((model, {"head": head}) for model, heads in HEADS.items() for head in heads),
    ("nnlm", {"table_updates": "rows"}),
]


class Lowered(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(("model", "settings"), CASES, ids=str)
def test_the_step_lowers_for_cuda_and_tpu(corpus, table, tmp_path, monkeypatch, model, settings):
    train = Loop.run

    def lower(loop, step):
        if loop.metrics._path.parent != tmp_path:
            return train(loop, step)  # a first stage
        steps, state = loop.updater._steps, jax.device_get(loop.updater.state)
        arguments = state, *loop.updater.feed(0, 1).batches, 1, steps.arguments()[0]
        update = jax.jit(
            loop.updater._devices.updating(steps).staging.staged(lambda *given: steps(*given))
        )
        raise Lowered(jax.export.export(update, platforms=["cuda", "tpu"])(*arguments))

    monkeypatch.setattr(Loop, "run", lower)
    data = table if MODELS[model]().label_column else corpus
    wanted = {"precision": "bfloat16", "devices": 2, "epochs": 1, "samples": 12} | settings
    with pytest.raises(Lowered) as caught:
        known = {name: value for name, value in wanted.items() if hasattr(MODELS[model], name)}
        nnlm_jax.train(model, data, tmp_path, **known)
    (exported,) = caught.value.args
    assert exported.platforms == ("cuda", "tpu") and exported.nr_devices == 2
    assert "all_reduce" in exported.mlir_module() and "callback" not in exported.mlir_module()


def test_defaults_suit_the_device_and_stay_with_the_run(lines, tmp_path, monkeypatch, same_bits):
    def train(out):
        settings = {"context": 1, "dim": 4, "epochs": 2, "valid_share": 0}
        return nnlm_jax.train("lbl", [" ".join(lines)] * 240, tmp_path / out, **settings)

    with monkeypatch.context() as patch:
        patch.setattr(Devices, "are_cpus", False)
        first = train("run")
    assert (first.config.batch_size, first.config.precision) == (2048, "bfloat16")
    shutil.rmtree(first.path / "checkpoints" / str(first.step))
    resumed = train("run")
    assert resumed.config == first.config and same_bits(resumed, first)
    on_cpu = train("other").config
    assert (on_cpu.batch_size, on_cpu.precision) == (1024, "float32")
