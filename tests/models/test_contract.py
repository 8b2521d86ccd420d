"""What every model in MODELS that is trained, and not counted, must do."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

import nnlm_jax
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.training.checkpoints import Checkpoints

OTHER_HEADS = [("nnlm", "hierarchical"), ("skipgram", "hierarchical"), ("cbow", "full")]
CASES = [(model, {}) for model, config in MODELS.items() if issubclass(config, TrainConfig)] + [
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

    trained.prepare = lambda: nnlm_jax.prepare(model, data, **known)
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


@pytest.mark.slow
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
@pytest.mark.parametrize("train", [("hlbl", {}), ("huang", {})], ids=str, indirect=True)
def test_a_crash_in_a_first_stage_resumes(train, unbroken, same_bits, tmp_path, monkeypatch):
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


@pytest.mark.slow
def test_frozen_vectors_stay_and_the_rest_learn(train, unbroken, tmp_path, capsys):
    given = nnlm_jax.Vectors(["girl", "café", "zebra"], np.eye(3, 16) / 4)
    given.save_word2vec_format(tmp_path / "given.txt")
    run = train(init_vectors=tmp_path / "given.txt", freeze_vectors=True)
    assert f"covers 2 of {len(run.wv)} words" in capsys.readouterr().err
    assert np.array_equal(run.wv["girl", "café"], given["girl", "café"])
    # Through `word_vectors`, as a word may be more than its row of E.
    boy = run.vocab.encode(["boy"])[0]
    start = run.model.word_vectors(run.model.initial_params(0))[boy]
    assert np.linalg.norm(run.wv["boy"] - start) > 0.1 * np.linalg.norm(start)
    losses = [line["train_loss"] for line in run.metrics if "train_loss" in line]
    assert losses[-1] < 0.95 * losses[0]


def test_it_is_plain_flax_and_optax_can_train_it(train, unbroken, tmp_path):
    parts, adam, key = train.prepare(), optax.adam(0.03), jax.random.key(0)
    assert parts.config == replace(unbroken.config, **unbroken.config.in_own_loop)
    batches = list(parts.batches(epoch=0))
    tokens = sum(line["tokens"] for line in unbroken.metrics if line["epoch"] == 1)
    assert sum(batch["weight"].sum() for batch in batches) == tokens

    def mean_loss(params, batch):
        loss = parts.model.apply({"params": params}, batch, key, method="loss")
        return (jax.numpy.vdot(loss, batch["weight"]) if loss.ndim else loss) / batch[
            "weight"
        ].sum()

    @jax.jit
    def step(params, moments, batch):
        updates, moments = adam.update(jax.grad(mean_loss)(params, batch), moments)
        return optax.apply_updates(params, updates), moments

    params, moments = parts.params, adam.init(parts.params)
    for batch in [*batches, *parts.batches(epoch=1)]:
        params, moments = step(params, moments, batch)
    before, after = (parts.loss(each, batches[0], key) for each in (parts.params, params))
    assert after < 0.9 * before
    made = jax.eval_shape(lambda: parts.model.init(key, batches[0], key, method="loss"))
    assert jax.tree.map(np.shape, made["params"]) == jax.tree.map(np.shape, params)
    assert np.allclose(parts.save(params, tmp_path).params["E"], params["E"])
