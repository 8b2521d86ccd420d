import json

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main


@pytest.fixture(scope="module")
def bigram(corpus, tmp_path_factory):
    return nnlm_jax.train("ngram", corpus, tmp_path_factory.mktemp("bigram"), order=2)


def perplexities(runs, lines, weights):
    p, q = (10 ** np.array([s[0] for s in run.full_scores("\n".join(lines))]) for run in runs)
    return np.array([np.exp(-np.log(w * p + (1 - w) * q).mean()) for w in weights])


def test_the_weight_is_the_best_on_validation_and_not_on_the_test(run, bigram, lines):
    valid = [*lines[:3], "the girl opened his café", "the crew sang her books"]
    test = lines[9:14]  # too little to count as a leak
    result = nnlm_jax.mix(run, bigram.path, data={"valid": valid, "test": test})
    weights = np.linspace(0, 1, 1001)
    on_valid, on_test = (perplexities((run, bigram), text, weights) for text in (valid, test))
    assert result["weight"] == pytest.approx(weights[on_valid.argmin()], abs=2e-3)
    assert abs(result["weight"] - weights[on_test.argmin()]) > 0.05
    expected = perplexities((run, bigram), test, [result["weight"], 1, 0])
    assert [result["perplexity"], *result["perplexities"]] == pytest.approx(expected, rel=1e-5)


def test_text_without_splits_is_scored_whole_under_the_runs_own_weight(
    run, bigram, unseen, tmp_path, capsys
):
    (text := tmp_path / "a.txt").write_text("\n".join(unseen), "utf-8")
    options = ["--mix", str(bigram.path), "--data", str(text), "--json"]
    assert main(["eval", str(run.path), *options]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["predictions"] == run.evaluate(text)["predictions"]
    assert result["weight"] == nnlm_jax.mix(run, bigram)["weight"]


def test_what_cannot_be_mixed(run, corpus, unseen, tmp_path):
    with pytest.raises(UserError, match="different vocabularies"):
        nnlm_jax.mix(run, nnlm_jax.train("ngram", corpus, tmp_path / "few", max_vocab=9))
    unvalidated = nnlm_jax.train("ngram", corpus, tmp_path / "all", valid_share=0)
    with pytest.raises(UserError, match="fitted on validation text"):
        nnlm_jax.mix(unvalidated, unvalidated, unseen)


def test_a_mixture_answers_as_its_parts_do_together(run, bigram, corpus, lines, tmp_path):
    across = nnlm_jax.train("ngram", corpus, tmp_path / "across", order=4, across_lines=True)
    bigram.export(tmp_path / "a.arpa")
    unigrams, rest = (tmp_path / "a.arpa").read_text("utf-8").split("\n\n\\2")
    head, listed = unigrams.split("\\1-grams:\n")
    shuffled = "\n".join(sorted(listed.split("\n")))  # so that its ids are others
    (tmp_path / "a.arpa").write_text(f"{head}\\1-grams:\n{shuffled}\n\n\\2{rest}", "utf-8")
    parts, weights = (bigram, run, across), [0.2, 0.3, 0.5]
    mixture = nnlm_jax.Mixture([tmp_path / "a.arpa", run, across.path], [2, 3, 5])

    text = "\n".join([*lines[:3], "the zebra sang"])
    for bos in (True, False):
        each = np.array([[s[0] for s in part.full_scores(text, bos)] for part in parts])
        expected = np.log10(weights @ 10**each)
        assert [s[0] for s in mixture.full_scores(text, bos)] == pytest.approx(expected, abs=1e-5)
    within = nnlm_jax.Mixture([run, bigram], [1, 2])
    assert within.evaluate([text])["perplexity"] == pytest.approx(within.perplexity(text, False))
    assert mixture.scores(lines[:3]) == pytest.approx([*map(mixture.score, lines[:3])], abs=1e-5)
    each = [dict(part.predict("the girl\nthe boy", 99)) for part in parts]
    expected = {word: np.dot(weights, [p[word] for p in each]) for word in run.vocab}
    assert dict(mixture.predict("the girl\nthe boy", 99)) == pytest.approx(expected, abs=1e-6)
    assert mixture.sample("the girl opened", temperature=0).startswith("the girl opened her books")


def test_no_other_weights_do_better_on_the_text_that_they_were_fitted_on(
    run, bigram, corpus, tmp_path
):
    parts = [run, bigram, nnlm_jax.train("ngram", corpus, tmp_path, order=1)]
    text = ["the girl opened his café", "her books the crew", "the boy rode his horses at home"]
    fitted = nnlm_jax.Mixture(parts, data=text)
    each = 10 ** np.array([[s[0] for s in part.full_scores("\n".join(text))] for part in parts])
    others = np.random.default_rng(0).dirichlet([1, 1, 1], 2000)
    assert np.log(fitted.weights @ each).mean() >= np.log(others @ each).mean(1).max()
    assert nnlm_jax.compare(run, fitted).model.tolist() == ["nnlm", "mixture"]


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, np.nan]])
def test_weights_that_make_no_distribution_are_refused(run, bigram, weights):
    with pytest.raises(UserError, match="2 weights"):
        nnlm_jax.Mixture([run, bigram], weights)
