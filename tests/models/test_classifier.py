import json

import numpy as np
import pytest
from scipy.special import softmax

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main

SMALL = {"dim": 8, "hidden": 8, "network_rate": 0.01, "dropout": 0.1}


@pytest.fixture(scope="module")
def classifier(table, tmp_path_factory):
    return nnlm_jax.train("classifier", table, tmp_path_factory.mktemp("run"), **SMALL)


def test_it_is_its_formula(classifier):
    p = classifier.params["network"]
    h = np.maximum(classifier.wv["the", "boy", "boy"].mean(0) @ p["W"] + p["b1"], 0)
    expected = dict(zip(["boy", "crew", "girl"], softmax(h @ p["U"] + p["b2"]), strict=True))
    found = classifier.classify("the unheard boy\nboy")
    assert dict(found) == pytest.approx(expected, abs=1e-6) and found[0][0] == "boy"


def test_its_evaluation(classifier, capsys):
    line = next(line for line in classifier.metrics if line["step"] == classifier.step)
    assert line["valid_loss"] == min(m.get("valid_loss", 9) for m in classifier.metrics)
    assert classifier.evaluate()["accuracy"] == line["valid_accuracy"] == 1

    rows = [("the girl", "girl"), ("the girl", "boy"), ("the boy", "boy"), ("the boy", "yak")]
    result = classifier.evaluate([{"text": a, "who": b} for a, b in rows], label="who")
    losses = [-np.log(dict(classifier.classify(text))[label]) for text, label in rows[:3]]
    assert (result["accuracy"], result["texts"]) == (0.5, 4)
    assert result["loss"] == pytest.approx(np.mean(losses), 1e-4)
    assert "always wrong: 'yak'" in capsys.readouterr().err
    with pytest.raises(UserError, match="None of these texts"):
        classifier.evaluate([{"text": "the boy", "label": "0"}])


def test_the_commands(classifier, table, capsys):
    path = str(classifier.path)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    assert main(["train", "classifier", "--data", str(table), "--out", path, *flags]) == 0
    assert "crew:   " in capsys.readouterr().out
    assert main(["classify", path, "their songs", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0][0] == "crew"
    assert main(["eval", path]) == 0 and "accuracy     100.0%" in capsys.readouterr().out
    assert main(["classify", path, "xyzzy"]) == 3 and "blind guess" in capsys.readouterr().err
    assert main(["predict", path, "the"]) == 1 and "Use classify" in capsys.readouterr().err


def test_another_model_has_no_classes(run):
    with pytest.raises(UserError, match="knows no classes"):
        run.classify("the girl")


def test_training_on_keeps_the_classes(classifier, tmp_path):
    with pytest.raises(UserError, match="without 'yak'"):
        rows = [{"text": "the boy", "label": "yak"}]
        nnlm_jax.train("classifier", rows, tmp_path, init_from=classifier.path)


def test_a_sweep_ranks_by_accuracy(table, tmp_path):
    settings = {"dim": 8, "hidden": 8, "epochs": 2, "learning_rate": 1e-9}
    found = nnlm_jax.sweep("classifier", {"network_rate": [1e-9, 0.1]}, tmp_path, table, **settings)
    assert (
        found.network_rate.tolist() == [0.1, 1e-9] and found.valid_accuracy.is_monotonic_decreasing
    )
