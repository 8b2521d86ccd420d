"""What every model in MODELS that is trained, and not counted, must do."""

import shutil

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax.models import MODELS
from nnlm_jax.models.base import ModelConfig
from nnlm_jax.training.checkpoints import Checkpoints

OTHER_HEADS = [("nnlm", "hierarchical"), ("skipgram", "hierarchical"), ("cbow", "full")]
CASES = [(model, {}) for model, config in MODELS.items() if issubclass(config, ModelConfig)] + [
    pytest.param((model, {"head": head}), marks=pytest.mark.slow) for model, head in OTHER_HEADS
]


@pytest.fixture(
    scope="module", params=CASES, ids=lambda case: "-".join([case[0], *case[1].values()])
)
def train(request, corpus, table, small, tmp_path_factory):
    model, variant = request.param
    wanted = small | {"sample": 0, "window": 3, "network_rate": 0.01, "senses": 2} | variant
    known = {name: value for name, value in wanted.items() if hasattr(MODELS[model], name)}
    data = table if MODELS[model]().label_column else corpus

    def trained(out=None, **settings):
        out = out or tmp_path_factory.mktemp("run")
        return nnlm_jax.train(model, data, out, **known | settings)

    return trained


@pytest.fixture(scope="module")
def unbroken(train):
    return train()


def crash(train, out, stage, monkeypatch):
    """At the third save into the folder `stage`."""
    save = Checkpoints.save

    def failing(checkpoints, *arguments):
        if len(list(stage.glob("checkpoints/*"))) == 2:
            raise StopIteration
        save(checkpoints, *arguments)

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Checkpoints, "save", failing)
        train(out, checkpoint_every=5)


def test_it_learns(unbroken):
    losses = [line["train_loss"] for line in unbroken.metrics if "train_loss" in line]
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.slow
def test_another_seed_gives_another_model(train, unbroken, same_bits):
    assert not same_bits(train(seed=1), unbroken)


def test_its_vectors_are_the_words_alone(unbroken, lines):
    assert set(unbroken.wv.index_to_key) == set(" ".join(lines).split())
    assert unbroken.wv.vectors.shape == (len(unbroken.vocab) - 2, 16)


@pytest.mark.parametrize("devices", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 4))])
def test_a_crash_resumes_on_any_devices(train, unbroken, same_bits, tmp_path, monkeypatch, devices):
    """It ends as the unbroken run on one device: to the bit on one, and to rounding on more."""
    crash(train, tmp_path, tmp_path, monkeypatch)
    assert 0 < nnlm_jax.load(tmp_path).step <= 10

    resumed = train(tmp_path, devices=devices)
    steps = [line["step"] for line in resumed.metrics]
    assert steps == sorted(set(steps))
    assert sum(m["tokens"] for m in resumed.metrics) == sum(m["tokens"] for m in unbroken.metrics)
    assert resumed.metrics[-1]["train_loss"] == pytest.approx(
        unbroken.metrics[-1]["train_loss"], 1e-4
    )
    np.testing.assert_allclose(resumed.wv.vectors, unbroken.wv.vectors, atol=1e-3)
    assert devices > 1 or same_bits(resumed, unbroken)


@pytest.mark.slow
def test_a_crash_in_a_first_stage_resumes(train, unbroken, same_bits, tmp_path, monkeypatch):
    if unbroken.config.first_stage() is None:
        assert not (unbroken.path / "first-stage").exists()
        return
    crash(train, tmp_path, tmp_path / "first-stage", monkeypatch)
    with pytest.raises(nnlm_jax.UserError, match="only its first stage"):
        nnlm_jax.load(tmp_path)
    assert same_bits(train(tmp_path), unbroken)
    shutil.rmtree(tmp_path / "first-stage")  # the run needs it no longer
    assert same_bits(train(tmp_path), unbroken)
    assert not (tmp_path / "first-stage").exists()


@pytest.mark.slow
def test_it_trains_on_from_a_run(train, unbroken):
    rates = {
        name: 1e-9 for name in ("learning_rate", "network_rate") if name in vars(unbroken.config)
    }
    child = train(init_from=unbroken.path, seed=1, **rates)
    np.testing.assert_allclose(child.wv.vectors, unbroken.wv.vectors, atol=1e-5)


def test_frozen_vectors_stay_and_the_rest_learn(train, unbroken, tmp_path, capsys):
    given = nnlm_jax.Vectors(["girl", "café", "zebra"], np.eye(3, 16) / 4)
    given.save_word2vec_format(tmp_path / "given.txt")
    run = train(init_vectors=tmp_path / "given.txt", freeze_vectors=True)
    assert f"covers 2 of {len(run.wv)} words" in capsys.readouterr().err
    assert np.array_equal(run.wv["girl", "café"], given["girl", "café"])
    start = run.model.initial_params(0)["E"][run.vocab.encode(["boy"])[0]]
    assert not np.allclose(run.wv["boy"], start, atol=1e-3)
