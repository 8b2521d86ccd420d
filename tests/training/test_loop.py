import math
import signal

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.data.batches.windows import ShuffledWindows
from nnlm_jax.runs import validation
from nnlm_jax.training.metrics import MetricsLog, epoch_summary
from nnlm_jax.training.step import State
from nnlm_jax.training.updaters import Feed


def epochs(run):
    return [line for line in run.metrics if "train_loss" in line]


def test_metrics(run):
    assert [line["epoch"] for line in epochs(run)] == [1, 2, 3]
    assert np.all(np.diff([line["seconds"] for line in run.metrics]) > 0)
    best = min(line["valid_perplexity"] for line in epochs(run))
    assert run.evaluate()["perplexity"] == pytest.approx(best)


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "devices"), [(1, 4), (3, 2), (64, 1)])
def test_seven_predictions_at_any_batch_size_and_device_count(tmp_path, small, batch_size, devices):
    settings = small | {"batch_size": batch_size, "devices": devices, "epochs": 2}
    run = nnlm_jax.train(data=iter(["a b c", "d e"]), out=tmp_path, **settings)
    assert [line["tokens"] for line in run.metrics] == [7, 7]
    assert run.evaluate(["a b c\nd e"])["predictions"] == 7
    assert run.step == 2 * math.ceil(7 / batch_size)


def test_early_stopping_keeps_the_best_and_the_latest(
    corpus, small, tmp_path, validated_as, capsys
):
    validated_as(9.0, 5.0, 6.0, 7.0, 8.0)
    settings = small | {"epochs": 20, "patience": 3, "keep": 1}
    run = nnlm_jax.train(data=corpus, out=tmp_path, **settings)
    steps = [line["step"] for line in epochs(run)]
    assert len(steps) == 5 and run.step == steps[1]
    assert {int(path.name) for path in (tmp_path / "checkpoints").iterdir()} == {steps[1], steps[4]}
    assert nnlm_jax.train(data=corpus, out=tmp_path, **settings).metrics == run.metrics
    assert "finished already" in capsys.readouterr().err


def test_nan_stops_at_once_and_the_last_checkpoint_stays(corpus, small, tmp_path, monkeypatch):
    at = ShuffledWindows.at

    def poisoned(self, epoch, places):
        made = at(self, epoch, places)
        made["context"][places // self.per_step == 22] = -1
        return made

    monkeypatch.setattr(ShuffledWindows, "at", poisoned)
    with pytest.raises(UserError, match="step 23. Lower --learning-rate"):
        nnlm_jax.train(data=corpus, out=tmp_path, checkpoint_every=10, **small)
    assert nnlm_jax.load(tmp_path).step == 20


def test_a_run_that_diverged_before_saving_can_be_started_again(corpus, small, tmp_path):
    with pytest.raises(UserError, match="diverged"):
        nnlm_jax.train(data=corpus, out=tmp_path, learning_rate=1e20, **small)
    assert nnlm_jax.train(data=corpus, out=tmp_path, **small).evaluate()["perplexity"] < 3


@pytest.mark.slow
def test_ctrl_c_saves_first(run, corpus, small, tmp_path, monkeypatch, same_bits):
    append = MetricsLog.append
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MetricsLog, "append", lambda *a: (append(*a), signal.raise_signal(2)))
        nnlm_jax.train(data=corpus, out=tmp_path, **small)
    assert nnlm_jax.load(tmp_path).step == 32
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4')
    assert same_bits(nnlm_jax.train(data=corpus, out=tmp_path, **small), run)


@pytest.mark.parametrize("epoch", [1, 3])
def test_a_signal_does_not_wait_for_validation(run, corpus, small, tmp_path, monkeypatch, epoch):
    evaluate, calls = validation.items_on, []

    def interrupted(*arguments):
        calls.append("began")
        if calls.count("began") == epoch:
            signal.raise_signal(signal.SIGINT)
            calls.append("went on")
        return evaluate(*arguments)

    monkeypatch.setattr(validation, "items_on", interrupted)
    with pytest.raises(KeyboardInterrupt):
        nnlm_jax.train(data=corpus, out=tmp_path, **small)
    assert "went on" not in calls
    assert (tmp_path / "checkpoints" / str(epochs(run)[epoch - 1]["step"])).is_dir()
    resumed = nnlm_jax.train(data=corpus, out=tmp_path, **small)
    curves = [[(m["step"], m.get("valid_perplexity")) for m in r.metrics] for r in (resumed, run)]
    assert curves[0] == curves[1] and resumed.step == run.step


def test_the_mean_loss_keeps_moving_after_a_billion_tokens():
    line = {"loss": 5.0, "tokens": 32_768, "train_seconds": 1, "wait_seconds": 0}
    summary = epoch_summary([line] * 40_000 + [line | {"loss": 1.0}])
    assert summary["train_loss"] == pytest.approx(5 - 4 / 40_001, abs=1e-9)


@pytest.mark.slow
def test_bfloat16_trains_about_as_well(run, corpus, small, tmp_path, same_bits):
    other = nnlm_jax.train(data=corpus, out=tmp_path, precision="bfloat16", **small)
    assert other.evaluate()["perplexity"] == pytest.approx(run.evaluate()["perplexity"], rel=0.05)
    assert other.params["E"].dtype == np.float32 and not same_bits(other, run)


def test_tensorboard_gets_the_metrics(corpus, small, tmp_path):
    run = nnlm_jax.train(data=corpus, out=tmp_path, tensorboard=True, **small)
    (file,) = (tmp_path / "tensorboard").iterdir()
    records, found = file.read_bytes(), {}
    while records:  # each: a length, its checksum, an event, its checksum
        length = int.from_bytes(records[:8], "little")
        event, records = Event.FromString(records[12 : 12 + length]), records[16 + length :]
        found.update((event.step, v.simple_value) for v in event.summary.value if v.tag == "loss")
    assert found == pytest.approx({line["step"]: line["loss"] for line in run.metrics})


def test_too_many_devices_get_advice(corpus, tmp_path):
    with pytest.raises(UserError, match="restart Python"):
        nnlm_jax.train(data=corpus, out=tmp_path, devices=64)


class Halving:
    """An updater with no XLA in it: each step halves the weights."""

    name = "halving"

    def compile(self, shapes):
        pass

    def begin(self, state):
        self.state = jax.device_get(state)

    def feed(self, step, count):
        return Feed(count, tokens=[1] * count, batches=None)

    def update(self, feed):
        params = jax.tree.map(lambda weights: weights / 2**feed.steps, self.state.params)
        self.state = State(self.state.step + feed.steps, params, self.state.optimizer)
        return np.ones(feed.steps)


def test_another_updater_can_take_pmaps_place(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("nnlm_jax.runs.setup.Setup.updater", lambda job: Halving())
    run = nnlm_jax.train("skipgram", corpus, tmp_path, dim=4, epochs=2, checkpoint_every=3)
    start = run.model.initial_params(0)["E"]
    np.testing.assert_allclose(run.params["E"] * 2.0**run.step, start, 1e-5)
    assert [line["train_loss"] for line in epochs(run)] == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "own"),
    [("nnlm", {"learning_rate": 20, "weight_decay": 0}), ("glove", {"learning_rate": 300})],
)
def test_a_loss_that_grows_manyfold_is_a_failure(corpus, tmp_path, capsys, model, own):
    for _ in range(2):  # the same command again is no success either
        with pytest.raises(UserError, match="diverged: the loss has grown from"):
            nnlm_jax.train(model, corpus, tmp_path, dim=8, epochs=1, **own)
    capsys.readouterr()
    nnlm_jax.load(tmp_path)
    assert "diverged" in capsys.readouterr().err


@pytest.mark.parametrize("first", [0, 3, 500])
def test_the_first_loss_is_per_real_token(corpus, tmp_path, monkeypatch, first):
    class Padded(Halving):
        """Each token costs 7 nats, and the first step has another number of them than the rest."""

        def feed(self, step, count):
            return Feed(count, [100 if step + i else first for i in range(count)], None)

        def update(self, feed):
            return 7 * super().update(feed) * feed.tokens

    monkeypatch.setattr("nnlm_jax.runs.setup.Setup.updater", lambda job: Padded())
    run = nnlm_jax.train("skipgram", corpus, tmp_path, dim=4, epochs=1, batch_size=100)
    assert run.metrics[0]["step"] > 1 and run.metrics[0]["first_loss"] == pytest.approx(7)


def test_a_loss_that_comes_down_again_is_none(corpus, tmp_path, monkeypatch, capsys):
    class Spiking(Halving):
        def update(self, feed):
            return super().update(feed) * next(losses)

    losses = iter([1, 50, 1])
    monkeypatch.setattr("nnlm_jax.runs.setup.Setup.updater", lambda job: Spiking())
    run = nnlm_jax.train("skipgram", corpus, tmp_path, dim=4, epochs=3)
    assert [line["train_loss"] for line in epochs(run)] == [1, 50, 1]
    assert capsys.readouterr().err.count("the loss has grown from 1 to 50") == 1
