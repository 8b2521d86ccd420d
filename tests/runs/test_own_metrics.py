import ideas
import numpy as np
import pandas as pd
import pytest
from ideas import pronoun

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main


def logged(run, name):
    return {line["step"]: line[name] for line in run.metrics if name in line}


def test_it_is_logged_with_each_epoch_and_changes_nothing(run, corpus, small, tmp_path, same_bits):
    watched = nnlm_jax.train(data=corpus, out=tmp_path, on_epoch=pronoun, keep=3, **small)
    assert same_bits(watched, run)
    assert logged(watched, "her") == {
        step: pronoun(nnlm_jax.load(tmp_path, step))["her"] for step in logged(run, "train_loss")
    }
    assert watched.metrics[-1].keys() - run.metrics[-1].keys() == {"her"}
    assert "her" in [
        note.text for note in nnlm_jax.plots.learning_curves(tmp_path).layout.annotations
    ]


@pytest.mark.parametrize(("model", "epochs"), [("nnlm", 3), ("ngram", 1)])
@pytest.mark.parametrize("fault", [ZeroDivisionError, KeyboardInterrupt])
def test_a_fault_in_it_loses_nothing(corpus, small, tmp_path, model, epochs, fault):
    settings, steps = small if model == "nnlm" else {}, []

    def measure(run):
        steps.append(run.step)
        if len(steps) == epochs:
            raise fault
        return {"calls": np.int64(len(steps))}

    with pytest.raises(fault):
        nnlm_jax.train(model, corpus, tmp_path, on_epoch=measure, **settings)
    assert nnlm_jax.load(tmp_path).step == steps[-1]
    run = nnlm_jax.train(model, corpus, tmp_path, on_epoch=measure, **settings)
    assert list(logged(run, "calls").values()) == [*range(1, epochs), epochs + 1]


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (3.0, "a dict"),
        ({"loss": 1}, "the name 'loss'"),
        ({"a": "1"}, "one number"),
        ({"a": [1, 2]}, "one number"),
    ],
)
def test_what_it_cannot_return(corpus, tmp_path, returned, cause):
    with pytest.raises(UserError, match=cause):
        nnlm_jax.train("ngram", corpus, tmp_path, on_epoch=lambda run: returned)


@pytest.mark.parametrize(("metric", "orders"), [("max:her", [3, 1]), ("her", [1, 3])])
def test_a_sweep_ranks_by_it_and_says_which_way(corpus, tmp_path, capsys, metric, orders):
    flags = [f"--on-epoch={ideas.__file__}:pronoun", f"--metric={metric}", f"--data={corpus}"]
    assert main(["sweep", "ngram", "--search", "order=1,3", f"--out={tmp_path}", *flags]) == 0
    assert ("the lowest her ranks first" in capsys.readouterr().err) == (metric == "her")
    table, best = pd.read_csv(tmp_path / "results.csv"), nnlm_jax.load(tmp_path)
    assert table.order.tolist() == orders and best.config.order == orders[0]
    assert table.her[0] == pytest.approx(pronoun(best)["her"])


def test_a_trial_without_a_finite_score_fails_and_a_misspelt_name_stops_the_sweep(corpus, tmp_path):
    def measure(run):
        return {"mine": np.nan if run.config.order == 1 else 1}

    options = {"search": {"order": [1, 2]}, "data": corpus, "on_epoch": measure}
    table = nnlm_jax.sweep("ngram", out=tmp_path / "a", metric="mine", **options)
    assert table.status.tolist() == ["complete", "failed"] and "not finite" in table.note[1]
    with pytest.raises(UserError, match="has no mien.*'mine'"):
        nnlm_jax.sweep("ngram", out=tmp_path / "b", metric="mien", **options)
