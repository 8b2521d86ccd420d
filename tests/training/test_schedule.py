"""Budgets, order, snapshots and validation, all in tokens."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.data.batches.examples import batches, tokens_seen
from nnlm_jax.data.batches.segments import PackedSegments, Segments, ShuffledSegments
from nnlm_jax.data.batches.windows import ShuffledWindows, Windows
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.training.checkpoints import Checkpoints
from nnlm_jax.training.metrics import tokens_until

STREAM = {"max_tokens": 5000, "snapshots": [0, 1000, 3000], "validate_every": 1500}


@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=30),
    st.sampled_from(["windows", "segments", "across", "packed"]),
    st.integers(1, 20),
    st.booleans(),
)
def test_tokens_are_counted_as_batches_have_them_and_keep_their_order(lengths, kind, size, shuffle):
    ids = np.arange(2, 2 + sum(lengths) + len(lengths), dtype=np.int32)
    ids[np.cumsum(np.add(lengths, 1)) - 1] = EOS_ID
    text = ids, np.zeros(1, int), 5, kind == "across", 999
    rows = PackedSegments(Segments(*text), not shuffle) if kind == "packed" else Segments(*text)
    examples = ShuffledSegments(rows, size, 0, shuffle)
    if kind == "windows":
        examples = ShuffledWindows(Windows(*text), size, 0, shuffle)
    steps = examples.steps_per_epoch
    epochs = [batches(examples, n * steps, steps) for n in range(2)]
    expected = np.cumsum([step.sum() for each in epochs for step in each["weight"]])
    found = np.concatenate([*islice(tokens_seen(examples), 2 * steps)])
    assert found[: 2 * steps].tolist() == expected.tolist() and expected[-1] == 2 * len(ids)
    for each in epochs:
        assert shuffle or each["target"][each["weight"] > 0].tolist() == ids.tolist()


@pytest.fixture(scope="module")
def budgeted(corpus, small, tmp_path_factory):
    return nnlm_jax.train("nnlm", corpus, tmp_path_factory.mktemp("run"), **small, **STREAM)


def validated(run):
    return [tokens_until(run.metrics, x["step"]) for x in run.metrics if "valid_perplexity" in x]


def test_it_validates_keeps_and_ends_at_the_first_step_with_so_many_tokens(budgeted):
    epoch = budgeted.vocab.counts.sum()
    wanted = sorted([1500, 3000, 4500, 5000, epoch, 2 * epoch])
    assert np.all((late := np.subtract(validated(budgeted), wanted)) >= 0) and late.max() < 50
    kept = [nnlm_jax.load(budgeted.path, step).tokens_seen for step in budgeted.steps[:3]]
    assert kept[:2] == [0, 1000] and 3000 <= kept[2] < 3050
    assert budgeted.spec.has_finished(budgeted.metrics)
    assert not budgeted.spec.has_finished(budgeted.metrics[:-1])


def test_a_budget_of_whole_epochs_trains_as_those_do(run, corpus, small, tmp_path, same_bits):
    more = {"max_tokens": run.tokens_seen, "validate_every": 700, "epochs": 1}
    assert same_bits(nnlm_jax.train("nnlm", corpus, tmp_path, **small | more), run)


def test_patience_counts_epochs_and_a_budget_has_none(corpus, small, tmp_path, validated_as):
    validated_as(9.0, 5.0, *range(6, 99))
    run = nnlm_jax.train("nnlm", corpus, tmp_path / "a", **small, validate_every=500, patience=2)
    assert 1000 <= run.tokens_seen < 1050 and run.metrics[-1]["epoch"] == 2
    assert "mid_epoch" not in run.metrics[-1]
    run = nnlm_jax.train("nnlm", corpus, tmp_path / "b", **small, max_tokens=12_000)
    assert validated(run)[-1] >= 12_000


def test_the_curves_of_a_budget_are_over_tokens(budgeted):
    figure = nnlm_jax.plots.learning_curves(budgeted)
    assert [*figure.data[0].x] == validated(budgeted)
    assert figure.layout.xaxis.title.text == "tokens seen"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"snapshots": 1_000_000}, "to give tokens, list two or more"),
        ({"snapshots": [-1, 5]}, "at least 0"),
        ({"max_tokens": 0}, "at least 1"),
        ({"max_tokens": 10**15}, "the limit is"),
        ({"validate_every": 1, "epochs": 1000}, "is in tokens"),
    ],
)
def test_a_mistake_is_named(corpus, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        nnlm_jax.train("nnlm", corpus, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_what_comes_last_in_a_curriculum_is_learnt_best(small, tmp_path):
    early, late = ([f"w{n} is {end}" for n in range(400)] for end in ("early", "late"))
    settings = small | {"epochs": 1, "shuffle": False, "valid_share": 0, "min_count": 3}
    for name, text in {"late": early + late, "early": late + early}.items():
        run = nnlm_jax.train("nnlm", text, tmp_path / name, **settings)
        assert dict(run.predict("<unk> is"))[name] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("model", "devices"), [("llama", 1), ("llama", 2), ("nnlm", 4)])
def test_it_all_resumes(model, devices, corpus, small, tmp_path, monkeypatch, same_bits):
    def train(name, **more):
        return nnlm_jax.train(
            model, corpus, tmp_path / name, shuffle=False, **small, **STREAM, **more
        )

    def failing(checkpoints, *arguments):
        save(checkpoints, *arguments)
        if "mid_epoch" in arguments[-1]:
            raise StopIteration

    save, unbroken = Checkpoints.save, train("unbroken")
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Checkpoints, "save", failing)
        train("broken")
    resumed = train("broken", devices=devices)
    assert validated(resumed) == validated(unbroken) and resumed.steps == unbroken.steps
    np.testing.assert_allclose(resumed.wv.vectors, unbroken.wv.vectors, atol=2e-3)
    assert devices > 1 or same_bits(resumed, unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lstm", "skipgram"])
def test_a_budget_extends(model, corpus, tmp_path):
    settings = {"dim": 8, "batch_size": 64, "snapshots": [100, 900]}
    short = nnlm_jax.train(model, corpus, tmp_path, max_tokens=500, **settings)
    assert 500 <= short.tokens_seen < 600
    with pytest.raises(UserError, match="add --extend"):
        nnlm_jax.train(model, corpus, tmp_path, max_tokens=1500, **settings)
    with pytest.raises(UserError, match="--epochs is 9"):
        nnlm_jax.train(model, out=tmp_path, extend=True, epochs=9)
    longer = nnlm_jax.train(model, out=tmp_path, extend=True, max_tokens=1500)
    seen = [nnlm_jax.load(tmp_path, step).tokens_seen // 100 for step in longer.steps]
    assert {1, 9, 15} <= {*seen}
