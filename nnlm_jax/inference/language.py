"""What a model that predicts words can be asked. `Run` has the arguments."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK, UNK_ID
from nnlm_jax.inference.explanation import Explanation, effects
from nnlm_jax.inference.reader import Reader, Text
from nnlm_jax.inference.scoring import Scorer, perplexity
from nnlm_jax.models.base import PredictsWords
from nnlm_jax.support.errors import UserError

Ids = NDArray[np.int32]


@dataclass(frozen=True)
class Language:
    model: PredictsWords
    params: PyTree
    reader: Reader
    scorer: Scorer

    def stream(self, ids: Ids, starts: Sequence[int] = (0,)) -> Iterator[NDArray[np.float64]]:
        """Each token's natural log-probability, some thousands at a time. All scores are these."""
        return self.scorer.log_probs(self.params, self.model.windows(ids, starts))

    def log_probs(self, ids: Ids, starts: Sequence[int] = (0,)) -> NDArray[np.float64]:
        """`stream`, as one array."""
        return np.concatenate([[], *self.stream(ids, starts)])

    def apart(self, texts: Sequence[list[str]]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Each token's log-probability, and whether it is unknown. No text sees another."""
        ids = self.model.vocab.encode(chain.from_iterable(texts))
        starts = np.cumsum([0, *map(len, texts[:-1])]).tolist()
        return self.log_probs(ids, starts), ids == UNK_ID

    def scores(self, lines: Iterable[Text], penalty: float) -> NDArray[np.float64]:
        """Each line's log10 probability, with `penalty` added for each unknown token."""
        texts = [self.reader.tokens(line, close=True) or [EOS] for line in lines]
        log_probs, unknown = self.apart(texts)
        log10s = log_probs / math.log(10) + np.where(unknown, penalty, 0)
        lengths = np.fromiter(map(len, texts), int, len(texts))
        return np.bincount(np.arange(len(texts)).repeat(lengths), log10s, len(texts)).astype(float)

    def evaluate(self, text: Split) -> dict[str, float]:
        total = math.fsum(map(np.sum, self.stream(text.ids, text.starts)))
        return {"perplexity": perplexity(total, len(text.ids)), "predictions": len(text.ids)}

    def full_scores(self, line: Text, bos: bool, eos: bool) -> list[tuple[float, int, bool]]:
        tokens = self.reader.tokens(line, close=eos) or ([EOS] if eos else [])
        blanks = np.full(0 if bos else self.model.window, self.model.blank_id, np.int32)
        ids = np.append(blanks, self.model.vocab.encode(tokens))
        lengths = chain.from_iterable(self.scorer.lengths(self.params, self.model.windows(ids)))
        scores = [
            (float(log_prob / math.log(10)), int(n), bool(i == UNK_ID))
            for log_prob, n, i in zip(self.log_probs(ids), lengths, ids, strict=True)
        ]
        return scores[len(blanks) :]

    def context(self, tokens: list[str]) -> Ids:
        ids = self.model.vocab.encode([*tokens[-self.model.window :], UNK])  # it ends in a target
        return self.model.windows(ids).contexts(np.array([len(ids) - 1]))[0]

    def following(self, tokens: list[str]) -> NDArray[np.float64]:
        """Every word's natural log-probability of coming next."""
        return self.scorer.distribution(self.params, self.context(tokens))

    def sample(self, prompt: Text, seed: int | None, temperature: float, length: int) -> str:
        if not 0 <= temperature < math.inf or length < 0 or (seed or 0) < 0:
            raise UserError("--temperature, --length and --seed must be 0 or more.")
        random, tokens = np.random.default_rng(seed), self.reader.prompt(prompt)
        for _ in range(length):
            scores = self.following(tokens)
            scores += temperature * random.gumbel(size=len(scores))
            scores[UNK_ID] = -np.inf
            if (drawn := int(scores.argmax())) == EOS_ID:
                break
            tokens.append(self.model.vocab.tokens[drawn])
        return self.reader.tokenizer.join(tokens)

    def explain(self, prompt: Text, word: str | None) -> Explanation:
        tokens, vocab = self.reader.prompt(prompt), self.model.vocab
        context = self.context(tokens)
        if (context == vocab.bos_id).all():
            raise UserError("The window is empty, so there is nothing to explain. Give a prompt.")
        if word is None:
            target = int(self.following(tokens).argmax())
        else:
            self.reader.warn_of_unknown(named := [self.reader.word(word)])
            target = int(vocab.encode(named)[0])
        p, bits = effects(self.scorer, self.params, vocab, context, target)
        copied = self.model.pointing(self.params, context)
        seen = slice(-len(bits), None)
        return Explanation(vocab.tokens[target], p, tokens[seen], bits, copied and copied[seen])
