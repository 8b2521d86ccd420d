import json
from collections import Counter

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    confusion_matrix,
    f1_score,
    log_loss,
    precision_recall_fscore_support,
    roc_auc_score,
)
from sklearn.pipeline import make_pipeline

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.models.classifier import repeated_ngrams, with_ngrams

SMALL = {"dim": 8, "hidden": 8, "network_rate": 0.01, "dropout": 0.1, "epochs": 5}


@pytest.fixture(scope="module")
def classifier(table, tmp_path_factory):
    return nnlm_jax.train("classifier", table, tmp_path_factory.mktemp("run"), **SMALL)


def test_it_is_its_formula(classifier):
    p, texts = classifier.params["network"], classifier.vocab.counts[1]
    boys = classifier.wv.get_vecattr("boy", "count")  # no line has it twice
    a = [1, *[1 + np.log((1 + texts) / (1 + boys))] * 2]  # every line has "the"
    h = np.maximum(np.average(classifier.wv["the", "boy", "boy"], 0, a) @ p["W"] + p["b1"], 0)
    expected = dict(zip(["boy", "crew", "girl"], softmax(h @ p["U"] + p["b2"]), strict=True))
    found = classifier.classify("The unheard boy\nboy")
    assert dict(found) == pytest.approx(expected, abs=1e-6) and found[0][0] == "boy"


def test_word_ngrams_tell_what_words_alone_cannot(tmp_path):
    labels = {"not good": "no", "not bad": "yes", "very good": "yes", "very bad": "no"}
    (file := tmp_path / "train.txt").write_text(
        "".join(f"__label__{label} it is {text}\n" for text, label in labels.items()) * 20
    )
    run = nnlm_jax.train("classifier", file, tmp_path / "run", word_ngrams=2, dim=16)
    found = nnlm_jax.load(run.path).predict_proba([f"so {text}" for text in labels])
    assert found.idxmax(axis=1).tolist() == [*labels.values()] and len(run.wv) == 6


def test_the_ngrams_are_those_that_a_count_finds():
    ids = np.append(np.random.default_rng(0).integers(6, size=300), 1).astype(np.int32)
    keys, spelt = repeated_ngrams(ids, 6, 3), [(n,) for n in range(6)]
    for key in keys:
        spelt.append((*spelt[key // 6], key % 6))
    ending = [[tuple(ids[max(t - n, 0) : t + 1]) for n in (1, 2) if t >= n] for t in range(301)]
    counts = Counter(gram for some in ending for gram in some if min(gram) > 1)
    expected = [
        g
        for t, some in enumerate(ending)
        for g in [(ids[t],), *some]
        if counts[g] > 1 or len(g) == 1
    ]
    assert [spelt[row] for row in with_ngrams(ids, 6, 3, keys)] == expected


def test_many_texts_at_once(classifier, tmp_path, monkeypatch, capsys):
    texts = pd.Series(["=the girl", None, "their\nsongs", "xyzzy", "his books"], list("abcde"))
    found = classifier.predict_proba(texts)
    assert "2 of 5 texts have no word" in capsys.readouterr().err
    assert found.loc["c"].to_dict() == pytest.approx(
        dict(classifier.classify(texts["c"])), abs=1e-6
    )
    assert classifier.predict_proba([]).columns.tolist() == ["boy", "crew", "girl"]

    monkeypatch.setattr("nnlm_jax.inference.streaming._CHARACTERS_AT_ONCE", 12)
    texts.to_frame("text").assign(girl="?").to_csv(data := tmp_path / "in.csv", index_label="id")
    command = ["classify", str(classifier.path), "--data", str(data), "--out"]
    assert main([*command, str(tmp_path / "out.csv")]) == 0 and main([*command, str(data)]) == 1
    out = pd.read_csv(tmp_path / "out.csv", index_col="id")
    assert [*out] == ["text", "girl_given", "predicted", "blind", "boy", "crew", "girl"]
    np.testing.assert_allclose(out[found.columns], found, atol=2e-6)
    assert out.text["a"] == "'=the girl" and out.index[out.blind].tolist() == ["b", "d"]
    assert out.predicted[~out.blind].tolist() == ["girl", "crew", "boy"]


@pytest.mark.parametrize("more", [{}, {"column": "review"}])
def test_the_training_table_is_classified_without_naming_its_column(tmp_path, more):
    rows = pd.DataFrame({"review": ["a warm film", "a dull film"] * 20})
    rows = rows.assign(Verdict=["liked", "disliked"] * 20, **{"text": "an aside"} if more else {})
    rows.to_csv(data := tmp_path / "films.csv", index=False)
    run = nnlm_jax.train("classifier", data, tmp_path / "run", label="verdict", **more)
    out = tmp_path / "out.csv"
    assert main(["classify", str(run.path), "--data", str(data), "--out", str(out)]) == 0
    assert pd.read_csv(out).predicted.tolist() == rows.Verdict.tolist()


def test_each_class_has_scikit_learns_scores(classifier):
    rows = pd.DataFrame({"text": [*["the girl"] * 4, *["the boy"] * 3]})
    rows["label"] = ["girl", "girl", "boy", "crew", "boy", "crew", "yak"]
    given, names = classifier.predict_proba(rows.text).idxmax(axis=1), ["boy", "crew", "girl"]
    expected = precision_recall_fscore_support(
        rows.label, given, labels=names, zero_division=np.nan
    )
    found = pd.DataFrame(classifier.evaluate(rows)["classes"]).loc[["precision", "recall", "texts"]]
    np.testing.assert_allclose(found.astype(float), np.array(expected)[[0, 1, 3]])
    result = classifier.evaluate(rows.assign(text=["the girl", "the boy"] * 3 + ["the crew"]))
    macro = f1_score(rows.label, ["girl", "boy"] * 3 + ["crew"], average="macro")
    assert (result["macro_f1"], result["majority_share"]) == pytest.approx((macro, 2 / 7))
    drawn = nnlm_jax.plots.confusion(classifier, rows).data[0].z
    np.testing.assert_allclose(
        drawn, confusion_matrix(rows.label, given, labels=names, normalize="true")
    )
    colours = nnlm_jax.plots.word_map(classifier, ["girl", "her", "boy"]).data[0].marker.color
    assert colours[0] == colours[1] != colours[2]


@pytest.mark.slow
def test_the_defaults_learn_many_classes_from_few_texts(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(1500) % 30
    words = np.c_[
        random.zipf(1.5, (1500, 8)) % 200,
        200 + 4 * labels[:, None] + random.integers(4, size=(1500, 1)),
    ]
    rows = pd.DataFrame({"text": [" ".join(map(str, row)) for row in words], "label": labels})
    assert (
        nnlm_jax.train("classifier", rows[:1200], tmp_path).evaluate(rows[1200:])["accuracy"] > 0.9
    )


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


@pytest.mark.slow
def test_the_defaults_rank_a_rare_class_as_logistic_regression_does(tmp_path):
    random = np.random.default_rng(0)
    labels = np.append(random.random(4000) < 0.03, np.arange(2000) % 2).astype(int)
    words = random.zipf(1.3, (6000, 15)) % 3000
    words[:, 0] = np.where(random.random(6000) < 0.05 + 0.6 * labels, 3000 + words[:, 0] % 30, 0)
    rows = pd.DataFrame(
        {"text": [" ".join(f"w{n}" for n in row) for row in words], "label": labels}
    )
    train, test = rows[:4000], rows[4000:]
    peer = make_pipeline(TfidfVectorizer(), LogisticRegression(C=3)).fit(train.text, train.label)
    ours = nnlm_jax.train("classifier", train, tmp_path).predict_proba(test.text)["1"]
    theirs = peer.predict_proba(test.text)[:, 1]
    assert roc_auc_score(test.label, ours) > roc_auc_score(test.label, theirs) - 0.02 > 0.7


def test_characters_get_bigrams_by_default():
    rows = [{"text": text, "label": text} for text in ("上海", "海上")] * 20
    assert nnlm_jax.prepare("classifier", rows, tokenizer="chars").config.word_ngrams == 2


@pytest.fixture(scope="module")
def tagged(lines):
    """Each line has the labels that it names, but for some slips."""
    random, names = np.random.default_rng(0), ["books", "girl", "today"]
    marks = np.array([[name in line for name in names] for line in lines]) ^ (
        random.random((300, 3)) < 0.1
    )
    labels = [[name for name, has in zip(names, row, strict=True) if has] for row in marks]
    texts = [f"{line} n{n}" for n, line in enumerate(lines)]
    return pd.DataFrame({"text": texts, "label": labels}), marks


@pytest.fixture(scope="module")
def several(tagged, tmp_path_factory):
    data, out = {"train": tagged[0][:200], "valid": tagged[0][200:]}, tmp_path_factory.mktemp("a")
    return nnlm_jax.sweep("classifier", {"epochs": [1, 10]}, out, data, dim=8), nnlm_jax.load(out)


def test_several_labels_have_their_formula(several):
    run, words = several[1], ["the", "girl", "girl"]
    a, p = run.model.weights[run.vocab.encode(words)], run.params["network"]
    expected = expit(a @ run.wv[words] / np.linalg.norm(a) @ p["U"] + p["b2"])
    np.testing.assert_allclose(run.predict_proba([words]).iloc[0], expected, atol=1e-6)
    batch = {"words": run.vocab.encode(words)[None], "label": np.int32([[1, -1]])}
    batch |= {"weight": np.ones(1, "f"), "position": np.zeros(1, "u4")}
    loss = run.model.batch_loss(run.params, batch, jax.random.key(0))
    assert loss == pytest.approx(3 * log_loss([0, 1, 0], expected), 1e-4)


def test_several_labels_have_scikit_learns_scores_at_the_best_threshold(several, tagged):
    (table, run), rows, marks = several, tagged[0][200:], tagged[1][200:]
    y, result = run.predict_proba(rows.text), run.evaluate(rows)
    given = y >= result["threshold"]
    for average in "micro", "macro":
        assert result[f"{average}_f1"] == pytest.approx(f1_score(marks, given, average=average))
        assert table[f"valid_{average}_f1"][0] == result[f"{average}_f1"] > 0.7
    others = (f1_score(marks, y >= x, average="micro") for x in np.linspace(0, 1, 30))
    assert result["micro_f1"] >= max(others) - 1e-9
    assert run.predict_labels(rows.text) == [[*y.columns[row]] for row in given.to_numpy()]
    recalls = [each["recall"] for each in result["classes"].values()]
    assert recalls == pytest.approx(precision_recall_fscore_support(marks, given)[1])
    compared = nnlm_jax.compare(run.path.parent, data=rows).sort_values("micro_f1")[::-1]
    assert compared.macro_f1.tolist() == table.valid_macro_f1.tolist() and "macro_f1_p" in compared


def test_the_two_kinds_of_classifier_keep_apart(classifier, several, tagged, table, capsys):
    with pytest.raises(UserError, match="Train it with --multilabel"):
        classifier.evaluate(tagged[0])
    with pytest.raises(UserError, match="Only one of"):
        nnlm_jax.compare(classifier, several[1], data=[{"text": "a girl", "label": "girl"}])
    assert main(["eval", str(several[1].path), "--data", str(table)]) == 0
    assert "micro-F1" in capsys.readouterr().out
