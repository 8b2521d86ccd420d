"""A sequence model's answers, beside its module run on one token's segment at a time."""

import math

import jax
import numpy as np
import pytest
from ideas import Recurrent

import nnlm_jax
from nnlm_jax.inference import scoring, streaming

SETTINGS = {"epochs": 2, "batch_size": 60}


@pytest.fixture(scope="module", params=[pytest.param(False, marks=pytest.mark.slow), True])
def recurrent(request, corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("recurrent")
    return nnlm_jax.train(Recurrent, corpus, out, across_lines=request.param, **SETTINGS)


@pytest.fixture(scope="module")
def long_line(unseen):
    return " ".join(unseen[:3])


def by_hand(run, tokens, first):
    """Segments of 6 begin at every third token, and a token takes the first that holds it."""
    ids = run.vocab.encode(tokens).tolist()
    inputs, apply = [first, *ids], jax.jit(run.model.apply)
    found = []
    for position, target in enumerate(ids):
        start = next(s for s in range(0, len(ids), 3) if position < s + 6)
        assert position - start >= min(position, 3)
        segment = np.resize(inputs[start : position + 1], (1, 6))
        found.append(float(apply({"params": run.params}, segment)[0, position - start, target]))
    return np.array(found)


def line_start(run):
    return run.vocab.encode(["</s>"])[0] if run.config.across_lines else run.vocab.bos_id


@pytest.mark.parametrize("chunk", [7, 1000])
def test_a_text_has_the_same_perplexity_in_any_chunks(
    recurrent, unseen, long_line, monkeypatch, chunk
):
    lines, bos = [unseen[5], long_line, "the girl", long_line], recurrent.vocab.bos_id
    spans = [[*line.split(), "</s>"] for line in lines]
    spans = [sum(spans, [])] if recurrent.config.across_lines else spans
    expected = np.concatenate([by_hand(recurrent, tokens, bos) for tokens in spans])
    monkeypatch.setattr(scoring, "_CHUNK", chunk)
    found = recurrent.evaluate(lines)
    assert found["predictions"] == sum(len(line.split()) + 1 for line in lines)
    assert found["perplexity"] == pytest.approx(math.exp(-expected.mean()), 1e-5)


def test_every_way_of_asking_gives_one_answer(recurrent, long_line):
    tokens = long_line.split()
    expected = by_hand(recurrent, [*tokens, "</s>"], line_start(recurrent))
    scores = recurrent.full_scores(long_line)
    np.testing.assert_allclose([s[0] * math.log(10) for s in scores], expected, atol=1e-4)
    assert [s[1] for s in scores[:10]] == [2, 3, 4, 5, 6, 7, 5, 6, 7, 5]
    assert recurrent.scores(["the", long_line, ""])[1] == pytest.approx(
        expected.sum() / math.log(10)
    )
    for n in 0, 4, 13, 14, 15:
        prompt, p = " ".join(tokens[:n]), pytest.approx(math.exp(expected[n]), 1e-4)
        assert dict(recurrent.predict(prompt, 100))[tokens[n]] == p
        log_y = recurrent.model.apply({"params": recurrent.params}, recurrent.context(prompt)[None])
        assert math.exp(log_y[0, -1, recurrent.vocab.encode(tokens)[n]]) == p


@pytest.mark.slow
def test_only_a_tokens_own_segment_explains_it(recurrent, long_line):
    tokens = long_line.split()
    why = recurrent.explain(" ".join(tokens[:12]), tokens[12])
    expected = by_hand(recurrent, tokens, line_start(recurrent))[12]
    assert why.probability == pytest.approx(math.exp(expected), 1e-4)
    assert why.tokens == tokens[6:12]
    assert [abs(bits) > 1e-5 for bits in why.bits] == [False] * 2 + [True] * 4


def test_a_line_that_is_read_in_pieces_is_scored_as_one(recurrent, long_line, monkeypatch):
    tokens = [*long_line.split(), "</s>"]
    rows = [(line, n, token) for line in (1, 2) for n, token in enumerate(tokens, 1)]
    pieces = [rows[at : at + 10] for at in range(0, len(rows), 10)]
    monkeypatch.setattr(streaming, "read_lines", lambda *_, **__: [])
    monkeypatch.setattr(streaming, "_placed_tokens", lambda *_: pieces)
    bits = [row[3] for row in streaming.surprisals(recurrent.scorer, None, "utf-8", False)]
    expected = by_hand(recurrent, tokens, line_start(recurrent)) / -math.log(2)
    np.testing.assert_allclose(bits, np.tile(expected, 2), atol=1e-4)


@pytest.mark.slow
def test_it_mixes_and_compares_with_an_ngram(recurrent, corpus, long_line, tmp_path):
    counted = nnlm_jax.train("ngram", corpus, tmp_path, order=3)
    assert recurrent.evaluate()["predictions"] == counted.evaluate()["predictions"]
    each = [10 ** np.array(run.full_scores(long_line))[:, 0] for run in (recurrent, counted)]
    mixed = nnlm_jax.Mixture([recurrent, counted], [1, 3]).full_scores(long_line)
    np.testing.assert_allclose(10 ** np.array(mixed)[:, 0], (each[0] + 3 * each[1]) / 4, 1e-5)
    table = nnlm_jax.compare(recurrent, counted)
    alone = sorted(run.evaluate()["perplexity"] for run in (recurrent, counted))
    assert sorted(table["perplexity"]) == pytest.approx(alone)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["sampled", "full", "hierarchical"])
def test_a_pointer_longer_than_a_segment_copies_under_every_head(head, tmp_path):
    random = np.random.default_rng(0)
    heroes = [f"hero{n}" for n in random.integers(60, size=1400)]
    lines = [
        f"{hero} came to the old town and then {hero} sang {random.integers(99)}" for hero in heroes
    ]
    settings = SETTINGS | {"head": head, "samples": 20, "context": 4}
    run = nnlm_jax.train(Recurrent, lines, tmp_path, pointer=12, valid_share=0.5, **settings)
    prompt = "hero7 came to the old town and then"
    found = run.predict(prompt, len(run.vocab))
    assert found[0][0] == "hero7"
    assert sum(p for _, p in found) == pytest.approx(1, 1e-4)
    assert 10 ** run.full_scores(f"{prompt} hero7")[-2][0] == pytest.approx(found[0][1], 1e-4)
    assert found[0][1] > 0.3
    why = run.explain(prompt)
    assert why.tokens[np.argmax(why.copied)] == why.tokens[np.argmax(why.bits)] == "hero7"
