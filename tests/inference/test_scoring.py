"""The one way to score, under a model that has no window, and a tokenizer of its own."""

import math

import numpy as np
import pytest
from scipy.special import log_softmax

from nnlm_jax.analysis.mixtures import MixtureScorer
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.inference import scoring
from nnlm_jax.inference.language import LanguageQueries
from nnlm_jax.inference.scoring import Scorer, Sequences, score
from nnlm_jax.inference.stimuli import surprisal_table

VOCAB = Vocab(["<unk>", "</s>", *"ab▁"], [0, 2, 5, 4, 3])
E = np.random.default_rng(0).normal(size=(5, 5))


def after(ids):
    """The log-probabilities that follow a sequence."""
    state = np.zeros(5)
    for i in ids:
        state = np.tanh(state / 2 + E[i])
    return log_softmax(state)


class Recurrent(Scorer):
    reader, params = Reader(Tokenizer("chars", False), VOCAB), None
    context_size, across_lines = 50, True

    def log_probs(self, text):
        return np.array([after(self.before(text, at))[text.ids[at]] for at in text.positions])

    def distributions(self, text):
        return np.array([after(self.before(text, at)) for at in text.positions])

    def ngram_lengths(self, text):
        return np.array([len(self.before(text, at)) + 2 for at in text.positions])

    def before(self, text, at):
        return text.ids[text.starts[text.starts <= at][-1] : at]


class Asked(LanguageQueries):
    reader, vocab, scorer = Recurrent.reader, VOCAB, None

    def __init__(self, scorer):
        self.scorer = scorer


def by_hand(line):
    ids = VOCAB.encode([*line.replace(" ", "▁"), "</s>"])
    return [after(ids[:i])[word] for i, word in enumerate(ids)]


@pytest.mark.parametrize("chunk", [1, 4, 1000])
def test_every_question_has_the_same_numbers(monkeypatch, chunk):
    monkeypatch.setattr(scoring, "_CHUNK", chunk)
    lines, mixture = ["ab ba", "", "bbab a"], MixtureScorer([Recurrent()] * 2, Recurrent.reader)
    mixture.params["weights"] = np.array([0.3, 0.7])
    nats = [sum(by_hand(line)) for line in lines]
    for scorer in (Recurrent(), mixture):
        assert Asked(scorer).scores(lines, False) * math.log(10) == pytest.approx(nats)
        table = surprisal_table(scorer, lines, None, "line", None, None, False, False)
        assert table.surprisal.to_numpy() * -math.log(2) == pytest.approx(nats)
        log10s, lengths, _ = zip(*Asked(scorer).full_scores("ab", True, True, False), strict=True)
        assert np.array(log10s) * math.log(10) == pytest.approx(by_hand("ab"))
        assert lengths == (2, 3, 4)


@pytest.mark.parametrize("opening", ["file", "line", "mid-line"])
def test_chunks_and_targets_change_no_score(run, lines, monkeypatch, opening):
    texts = [[*line.split(), "</s>"] * 2 for line in lines[:6]]
    text = Sequences.of_tokens(texts, run.vocab, opening)
    whole, targets = score(run.scorer, text), np.arange(2, len(text), 3)
    monkeypatch.setattr(scoring, "_CHUNK", 5)
    some = Sequences(text.ids, text.starts, opening, targets)
    assert score(run.scorer, some) == pytest.approx(whole[targets], abs=1e-5)
