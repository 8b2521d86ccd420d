import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax import UserError


def test_it_learns_the_grammar(corpus, small, tmp_path):
    run = nnlm_jax.train(data=corpus, out=tmp_path, **small | {"epochs": 10})
    assert run.predict("the girl opened", top=1)[0][0] == "her"
    assert run.predict("the crew rode their", top=1)[0][0] == "horses"


@pytest.mark.parametrize("prompt", ["", "the", "the girl " * 30, "a zebra", ["the", "girl"]])
def test_any_prompt_gives_a_distribution(run, prompt):
    words, probabilities = zip(*run.predict(prompt, top=10**6), strict=True)
    assert sorted(words) == sorted(run.vocab)
    assert sum(probabilities) == pytest.approx(1, abs=1e-5)
    assert list(probabilities) == sorted(probabilities, reverse=True)


def test_unknown_words_are_named(run, capsys):
    assert run.predict("the zebra") == run.predict("the <unk>")
    assert capsys.readouterr().err.count("'zebra'") == 1


def test_queries_are_tokenised_as_the_training_text_was(lines, small, tmp_path):
    run = nnlm_jax.train(data=lines, out=tmp_path, lowercase=True, tokenizer="words", **small)
    assert run.predict("<s> The BOY drank his CAFE\u0301,") == run.predict(
        "the boy drank his café ,"
    )
    assert run.full_scores("CAFE\u0301")[0][2] is False


def test_scores_follow_the_chain_rule(run):
    tokens = ["the", "girl", "opened", "her", "zebra", "before", "the", "long", "class", "began"]
    expected = [
        math.log10(dict(run.predict(tokens[:i], 100))[word if word in run.vocab else "<unk>"])
        for i, word in enumerate([*tokens, "</s>"])
    ]
    line, unspelt = " ".join(tokens), {"unknown_penalty": False}
    log10s, lengths, unknown = zip(*run.full_scores(line, **unspelt), strict=True)
    assert log10s == pytest.approx(expected, abs=1e-5)
    assert lengths == (2, 3, 4, 5, 6, 7, 8, 8, 8, 8, 8)
    assert np.flatnonzero(unknown).tolist() == [4]
    assert run.score(line) == run.score(tokens) < sum(expected) - 5  # "zebra" is spelt
    assert run.score(line, **unspelt) == pytest.approx(sum(expected))
    assert run.score(line, eos=False, **unspelt) == pytest.approx(sum(expected[:-1]))
    assert run.perplexity(line, **unspelt) == pytest.approx(10 ** -np.mean(expected), rel=1e-5)
    assert run.score("") == pytest.approx(math.log10(dict(run.predict("", 100))["</s>"]))
    assert run.score("the", bos=False, eos=False) < run.score("the", eos=False)


def test_the_flax_model_scores_the_public_windows_as_evaluate_does(run, corpus):
    valid = nnlm_jax.windows(corpus, context=7)["valid"].with_format("numpy")[:]
    log_probs = run.model.apply({"params": run.params}, valid["context"])
    by_hand = np.exp(-np.take_along_axis(log_probs, valid["target"][:, None], 1).mean())
    result = run.evaluate()
    assert (result["split"], result["predictions"]) == ("valid", len(valid["target"]))
    assert result["perplexity"] == pytest.approx(by_hand, rel=1e-5)


def test_a_long_text_is_scored_whole(run, lines):
    once, often = (
        run.evaluate(lines[:7] + ["a zebra"]),
        run.evaluate((lines[:7] + ["a zebra"]) * 1500),
    )
    assert often["perplexity"] == pytest.approx(once["perplexity"], rel=1e-5)
    assert (often["predictions"], often["unknown"]) == (once["predictions"] * 1500, 3000)


def test_evaluate_chooses_the_split(run, lines):
    data = {"train": lines, "dev": ["the boy"], "test": ["the"]}
    assert run.evaluate(data)["predictions"] == 2
    assert run.evaluate(data, "validation")["predictions"] == 3
    assert run.evaluate({"train": lines}, "valid") == run.evaluate()
    for without in (lines, {"train": lines}):
        with pytest.raises(UserError, match="no test split"):
            run.evaluate(without, "test")


@pytest.mark.slow
def test_only_across_lines_sees_earlier_lines(run, small, tmp_path):
    assert run.score("the boy\nthe girl") == pytest.approx(
        run.score("the boy") + run.score("the girl")
    )
    across = nnlm_jax.train(data=["ping", "pong"] * 400, out=tmp_path, across_lines=True, **small)
    assert [across.predict(f"{word}\n")[0][0] for word in ("ping", "pong")] == ["pong", "ping"]


@pytest.mark.parametrize("temperature", [1, 3])
def test_samples_follow_the_distribution(run, temperature):
    drawn = Counter(run.sample("the", seed, temperature, length=1) for seed in range(1000))
    weights = {word: p ** (1 / temperature) for word, p in run.predict("the", 100)}
    weights.pop("<unk>")
    for word in ("girl", "boy", "crew"):
        share = weights[word] / sum(weights.values())
        assert drawn[f"the {word}"] / 1000 == pytest.approx(share, abs=0.045)
    assert "the <unk>" not in drawn


def test_a_sample_is_repeatable_and_ends_with_its_line(run, lines):
    assert run.sample(seed=3) == run.sample(seed=3)
    assert run.sample("the boy sang", temperature=0) in lines


def test_it_answers_with_the_weights_that_it_is_given(run):
    other = nnlm_jax.load(run.path)
    assert other.score("the girl") == run.score("the girl")
    other.params = other.params | {"E": 0 * other.params["E"]}
    biases = np.exp(run.params["head"]["b2"])
    assert other.predict("the girl", 1)[0][1] == pytest.approx(biases.max() / biases.sum())


@pytest.mark.parametrize("make", [list, pd.Series, np.array, iter])
def test_a_list_is_tokens_and_sentences_in_one_are_refused(run, make):
    assert run.score(make(["the", "girl", "sang"])) == run.score("the girl sang")
    for ask in (run.score, run.perplexity, run.predict):
        with pytest.raises(UserError, match="can only be whole texts"):
            ask(make(["the girl sang", "the boy rode", "hello"]))


def test_a_token_may_have_a_space(run, capsys):
    assert run.score(["the", "New York"], unknown_penalty=False) == run.score("the <unk>")
    assert "one unknown token: 'New York'" in capsys.readouterr().err


@pytest.mark.parametrize("text", [[["the", "girl"]], pd.DataFrame({"the": ["girl"]}), None, b"a"])
def test_what_is_neither_text_nor_tokens_is_refused(run, text):
    with pytest.raises(UserError, match="one text, or one list of tokens"):
        run.score(text)


def test_chinese_sentences_in_a_list_are_refused_too(tmp_path):
    run = nnlm_jax.train("ngram", ["女孩打开电脑"] * 9, tmp_path, tokenizer="chars")
    with pytest.raises(UserError, match="can only be whole texts"):
        run.score(["女孩打开", "打开电脑"])
