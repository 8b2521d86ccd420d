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
    valid, test = [*lines[:9], "the girl opened his café", "the crew sang her books"], lines[9:30]
    result = nnlm_jax.mix(run, bigram.path, data={"valid": valid, "test": test})
    weights = np.linspace(0, 1, 1001)
    on_valid, on_test = (perplexities((run, bigram), text, weights) for text in (valid, test))
    assert result["weight"] == pytest.approx(weights[on_valid.argmin()], abs=2e-3)
    assert abs(result["weight"] - weights[on_test.argmin()]) > 0.05
    expected = perplexities((run, bigram), test, [result["weight"], 1, 0])
    assert [result["perplexity"], *result["perplexities"]] == pytest.approx(expected, rel=1e-5)


def test_text_without_splits_is_scored_whole_under_the_runs_own_weight(run, bigram, corpus, capsys):
    assert (
        main(["eval", str(run.path), "--mix", str(bigram.path), "--data", str(corpus), "--json"])
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["predictions"] == run.evaluate(corpus)["predictions"]
    assert result["weight"] == nnlm_jax.mix(run, bigram)["weight"]


def test_what_cannot_be_mixed(run, corpus, lines, tmp_path):
    with pytest.raises(UserError, match="different vocabularies"):
        nnlm_jax.mix(run, nnlm_jax.train("ngram", corpus, tmp_path / "few", max_vocab=9))
    unvalidated = nnlm_jax.train("ngram", corpus, tmp_path / "all", valid_share=0)
    with pytest.raises(UserError, match="fitted on validation text"):
        nnlm_jax.mix(unvalidated, unvalidated, lines)
