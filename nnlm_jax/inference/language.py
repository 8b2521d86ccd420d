"""What a language model can be asked, in terms of its scorer. `Run` has the arguments."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK, UNK_ID
from nnlm_jax.inference.reader import Text
from nnlm_jax.inference.scoring import Ids, Scorer, Sequences, perplexity, score, score_in_chunks
from nnlm_jax.support.errors import UserError


def evaluate(scorer: Scorer, text: Split) -> dict[str, float]:
    total = math.fsum(map(np.sum, score_in_chunks(scorer, Sequences.of_split(text))))
    return {"perplexity": perplexity(total, len(text.ids)), "predictions": len(text.ids)}


def line_scores(scorer: Scorer, lines: Iterable[Text], penalty: float) -> NDArray[np.float64]:
    """Each line's log10 probability, with `penalty` added for each unknown token."""
    texts = [scorer.reader.tokens(line, close=True) or [EOS] for line in lines]
    text = Sequences.of_tokens(texts, scorer.vocab)
    log10s = score(scorer, text) / math.log(10) + np.where(text.ids == UNK_ID, penalty, 0)
    return np.add.reduceat(log10s, text.starts[: len(texts)])


def full_scores(scorer: Scorer, line: Text, bos: bool, eos: bool) -> list[tuple[float, int, bool]]:
    tokens = scorer.reader.tokens(line, close=eos) or ([EOS] if eos else [])
    text = Sequences.of_tokens([tokens], scorer.vocab, "file" if bos else "mid-line")
    lengths = [
        n for c in text.chunks(scorer.context_size) for n in scorer.ngram_lengths(c).tolist()
    ]
    log10s = (score(scorer, text) / math.log(10)).tolist()
    return list(zip(log10s, lengths, (text.ids == UNK_ID).tolist(), strict=True))


def after(scorer: Scorer, prompt: Sequence[str]) -> Sequences:
    """A sequence whose only target is the place after the prompt."""
    text = Sequences.of_tokens([[*prompt[-scorer.context_size :], UNK]], scorer.vocab)
    return replace(text, targets=np.array([len(text) - 1]))


def window(scorer: Scorer, prompt: Sequence[str]) -> Ids:
    """The ids that the prediction after the prompt depends on, padded with `<s>`."""
    text, bos_id = after(scorer, prompt), scorer.vocab.bos_id
    windows = Windows(text.ids, text.starts, scorer.context_size, scorer.across_lines, bos_id)
    return windows.contexts(text.positions)[0]


def sample(scorer: Scorer, prompt: Text, seed: int | None, temperature: float, length: int) -> str:
    if not 0 <= temperature < math.inf or length < 0 or (seed or 0) < 0:
        raise UserError("--temperature, --length and --seed must be 0 or more.")
    random, tokens = np.random.default_rng(seed), scorer.reader.prompt(prompt)
    for _ in range(length):
        scores = scorer.distribution(after(scorer, tokens))
        scores += temperature * random.gumbel(size=len(scores))
        scores[UNK_ID] = -np.inf
        if (drawn := int(scores.argmax())) == EOS_ID:
            break
        tokens.append(scorer.vocab.tokens[drawn])
    return scorer.reader.tokenizer.join(tokens)
