import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnlm_jax
from nnlm_jax.training.checkpoints import Checkpoints
from nnlm_jax.training.schedule import snapshot_steps


@pytest.fixture(scope="module")
def kept(corpus, small, tmp_path_factory):
    out = tmp_path_factory.mktemp("kept")
    return nnlm_jax.train("nnlm", corpus, out, snapshots=5, keep=1, output_bias="unigram", **small)


def test_the_steps_are_even_in_log():
    assert snapshot_steps(5, [1000]) == (0, 1, 10, 100, 1000)
    assert snapshot_steps(5, [1000, 100_000]) == (0, 1, 10, 100, 1000, 10_000, 100_000)
    assert snapshot_steps(0, [10, 20]) == ()


@given(st.integers(2, 60), st.integers(1, 5000), st.integers(1, 5000))
def test_there_are_as_many_as_asked_and_an_extension_keeps_them(count, end, more):
    steps, extended = snapshot_steps(count, [end]), snapshot_steps(count, [end, end + more])
    assert (len(steps), steps[0], steps[-1]) == (min(count, end + 1), 0, end)
    assert extended[: len(steps)] == steps and extended[-1] == end + more


def test_they_open_and_leave_training_as_it_was(kept, run, same_bits):
    assert same_bits(kept, run)
    assert kept.steps == list(snapshot_steps(5, [kept.step]))
    start, first = (nnlm_jax.load(kept.path, step) for step in (0, 1))
    np.testing.assert_allclose(start.params["E"], run.model.initial_params(0)["E"], atol=1e-6)
    assert (start.tokens_seen, first.tokens_seen) == (0, 50)
    assert kept.tokens_seen == 3 * kept.vocab.counts.sum()


def test_they_outlast_the_checkpoints(kept, corpus, small, tmp_path):
    copy = shutil.copytree(kept.path, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints")
    (copy / "metrics.jsonl").unlink()
    with pytest.raises(nnlm_jax.UserError, match="checkpoints are gone"):
        nnlm_jax.train("nnlm", corpus, copy, **small)
    assert nnlm_jax.load(copy, 1).steps == kept.steps


def test_a_number_that_comes_too_late_is_refused(kept, run, corpus, small):
    longer = {"extend": True, "epochs": 4}
    for done, count, more in [(run, 3, {}), (run, 3, longer), (kept, 9, {}), (kept, 0, {})]:
        record = (done.path / "config.json").read_bytes()
        with pytest.raises(nnlm_jax.UserError, match=f"too late for --snapshots {count}"):
            nnlm_jax.train("nnlm", corpus, done.path, snapshots=count, **small | more)
        assert (done.path / "config.json").read_bytes() == record


@pytest.mark.slow
def test_an_attempt_that_saved_no_checkpoint_starts_again(corpus, small, tmp_path, monkeypatch):
    def killed(*_):
        raise StopIteration

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr("nnlm_jax.training.loop.Loop._save", killed)  # after the first validation
        nnlm_jax.train("nnlm", corpus, tmp_path, snapshots=5, **small)
    again = nnlm_jax.train("nnlm", corpus, tmp_path, snapshots=2, keep=1, **small)
    assert again.steps == [0, again.step]


@pytest.mark.slow
def test_they_last_through_a_crash_and_an_extension(
    kept, corpus, small, tmp_path, monkeypatch, same_bits
):
    save = Checkpoints.save

    def failing(checkpoints, state, *arguments):
        save(checkpoints, state, *arguments)
        if state.step == kept.steps[3]:
            raise StopIteration

    first = {"snapshots": 5, "checkpoint_every": 4, "output_bias": "unigram"}
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Checkpoints, "save", failing)
        nnlm_jax.train("nnlm", corpus, tmp_path, **first, **small)
    resumed = nnlm_jax.train("nnlm", corpus, tmp_path, keep=1, **small)
    assert resumed.steps == kept.steps
    longer = nnlm_jax.train("nnlm", out=tmp_path, extend=True, epochs=5)
    assert longer.steps[-1] == kept.step // 3 * 5
    for step in kept.steps:
        assert same_bits(nnlm_jax.load(tmp_path, step), nnlm_jax.load(kept.path, step))


@pytest.mark.slow
def test_a_kernel_keeps_them_too(corpus, tmp_path):
    run = nnlm_jax.train("skipgram", corpus, tmp_path, snapshots=4, dim=8, sample=0, keep=1)
    tables = [nnlm_jax.load(tmp_path, step).params for step in run.steps]
    assert len({np.concatenate(jax.tree.leaves(x), None).tobytes() for x in tables}) == 4
