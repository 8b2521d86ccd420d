import shutil

import jax
import numpy as np
import optax
import pytest
from stepping import KEY, one_step, random_params

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.rows import RowAdamW, TablesApart
from nnlm_jax.models import MODELS

VOCAB = Vocab(["<unk>", "</s>", *(f"w{i}" for i in range(98))], np.arange(100, 0, -1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "devices"), [({}, 1), ({"tied": False}, 3), ({"head": "hierarchical"}, 1)], ids=str
)
def test_a_step_follows_the_dense_gradient(settings, devices):
    config = MODELS["nnlm"](context=7, dim=4, hidden=5, samples=8, table_updates="rows", **settings)
    model, random = config.make_model(VOCAB), np.random.default_rng(0)
    ids = random.integers(0, 30, (10, 8), np.int32)
    ids[0, :3] = VOCAB.bos_id
    batch = {"context": ids[:, :7], "target": ids[:, 7], "weight": np.float32([1] * 9 + [0])}
    batch["position"], params = np.arange(10, dtype=np.uint32), random_params(model)
    batch["step"] = np.full(10, 3, np.int32)
    by_rows = RowAdamW(lambda step: 0.1, 0.99, weight_decay=0.5)
    optimizer = TablesApart(model.large_tables, by_rows, optax.sgd(1.0))

    loss, after = one_step(model, optimizer, params, batch, devices)
    dense_loss, grads = jax.jit(jax.value_and_grad(model.batch_loss))(params, batch, KEY)
    expected = jax.tree.map(np.subtract, params, grads)
    for name in model.large_tables:
        size = np.sqrt(np.mean(np.square(grads[name]), 1, keepdims=True))
        expected[name] = 0.95 * (params[name] - 0.1 * grads[name] / (size + 1e-8))
    assert loss == pytest.approx(float(dense_loss), 1e-5)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), after, expected)


def test_every_row_but_a_frozen_one_decays_once_a_round():
    table, frozen = np.ones((5000, 2), np.float32), np.arange(5000) == 4000
    for step in range(3):
        table = RowAdamW(lambda step: 0.1, 0.99, 1.0).decayed(table, step, frozen)
    np.testing.assert_allclose(table[:, 0], np.where(frozen, 1, 0.9**3), 1e-6)


@pytest.mark.slow
def test_it_learns_as_the_whole_tables_do_and_resumes(run, corpus, small, tmp_path, same_bits):
    settings = small | {"table_updates": "rows"}
    by_rows = nnlm_jax.train(data=corpus, out=tmp_path / "a", **settings)
    assert by_rows.evaluate()["perplexity"] < 1.1 * run.evaluate()["perplexity"]
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    shutil.rmtree(tmp_path / "b" / "checkpoints" / str(by_rows.metrics[-1]["step"]))
    assert same_bits(nnlm_jax.train(data=corpus, out=tmp_path / "b", **settings), by_rows)


@pytest.mark.parametrize(
    ("settings", "tables"),
    [
        ({}, ("E",)),
        ({"batch_size": 50}, ()),
        ({"head": "full"}, ()),
        ({"table_updates": "whole"}, ()),
    ],
    ids=str,
)
def test_by_default_it_is_for_a_large_vocabulary(settings, tables):
    config = MODELS["nnlm"](**{"context": 2, "batch_size": 8, "samples": 8} | settings)
    assert config.make_model(VOCAB).large_tables == tables


def test_the_full_softmax_is_refused(corpus, tmp_path):
    with pytest.raises(UserError, match="is for the hierarchical head"):
        nnlm_jax.train(data=corpus, out=tmp_path, head="full", table_updates="rows")
