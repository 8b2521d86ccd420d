"""What a language model can be asked, in terms of its scorer. `Run` has the arguments."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from nnlm_jax.data.corpus import Split, byte_lengths
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK, UNK_ID, Vocab
from nnlm_jax.inference.reader import Reader, Text
from nnlm_jax.inference.scoring import (
    Penalty,
    Positions,
    Scorer,
    Sequences,
    perplexity,
    score,
    score_in_chunks,
    unknown_log_probs,
)
from nnlm_jax.support.errors import UserError


def evaluate(scorer: Scorer, text: Sequences) -> dict[str, float]:
    """The literature's perplexity, in which an unknown word is `<unk>` and no more."""
    total = math.fsum(map(np.sum, score_in_chunks(scorer, text)))
    return {"perplexity": perplexity(total, len(text)), "predictions": len(text)}


def bits_per_byte(
    perplexity: float, split: Split, vocab: Vocab, targets: Positions | None
) -> float | None:
    """With unknown words spelt, so that it compares over vocabularies and tokenizers."""
    if split.bytes is None:
        return None
    text = replace(Sequences.of_split(split, targets), unknown_words=split.unknown_words)
    nats = len(text) * math.log(perplexity) - unknown_log_probs(vocab, text, True).sum()
    size = split.bytes if targets is None else token_bytes(split, vocab)[targets].sum()
    return float(nats / math.log(2) / size)


def token_bytes(split: Split, vocab: Vocab) -> NDArray[np.float64]:
    """Each token's share of the split's bytes."""
    lengths = byte_lengths(vocab.tokens)[split.ids]
    lengths[split.ids == UNK_ID] = byte_lengths(split.unknown_words)
    return lengths * ((split.bytes or 0) / lengths.sum())


def lone_lines(reader: Reader, lines: Iterable[Text]) -> Sequences:
    """Each line as a sequence of its own. An empty one still has its `</s>`."""
    texts = [reader.tokens(line, close=True) or [EOS] for line in lines]
    return Sequences.of_tokens(texts, reader.vocab)


def line_scores(scorer: Scorer, lines: list[Text], penalty: Penalty) -> NDArray[np.float64]:
    """Each line's log10 probability."""
    text = lone_lines(scorer.reader, lines)
    return np.add.reduceat(score(scorer, text, penalty) / math.log(10), text.starts[: len(lines)])


def line_states(scorer: Scorer, lines: list[Text]) -> list[NDArray[np.float32]]:
    """The state after a token is the one from which the next is predicted."""
    text = lone_lines(scorer.reader, lines)
    found = [scorer.encoded(chunk) for chunk in text.chunks(scorer.context_size)]
    return [each[1:] for each in np.split(np.concatenate(found), text.starts[1:])] if lines else []


def entropies(scorer: Scorer, text: Sequences) -> NDArray[np.float64]:
    """Of each target's distribution, in bits."""
    return scorer.summarised(text, lambda log_y, _: entr(np.exp(log_y)).sum(1)) / math.log(2)


def full_scores(
    scorer: Scorer, line: Text, bos: bool, eos: bool, penalty: Penalty
) -> list[tuple[float, int, bool]]:
    tokens = scorer.reader.tokens(line, close=eos) or ([EOS] if eos else [])
    text = Sequences.of_tokens([tokens], scorer.vocab, "line" if bos else "mid-line")
    lengths = [
        n for c in text.chunks(scorer.context_size) for n in scorer.ngram_lengths(c).tolist()
    ]
    log10s = (score(scorer, text, penalty) / math.log(10)).tolist()
    return list(zip(log10s, lengths, (text.ids == UNK_ID).tolist(), strict=True))


def after(scorer: Scorer, prompt: Sequence[str]) -> Sequences:
    """A sequence whose only target is the place after the prompt."""
    text = Sequences.of_tokens([[*prompt, UNK]], scorer.vocab)
    return next(replace(text, targets=np.array([len(prompt)])).chunks(scorer.context_size))


def sample(scorer: Scorer, prompt: Text, seed: int | None, temperature: float, length: int) -> str:
    if not 0 <= temperature < math.inf or length < 0 or (seed or 0) < 0:
        raise UserError("--temperature, --length and --seed must be 0 or more.")
    random, tokens = np.random.default_rng(seed), scorer.reader.prompt(prompt)
    for _ in range(length):
        scores = scorer.distributions(after(scorer, tokens))[0]
        scores += temperature * random.gumbel(size=len(scores))
        scores[UNK_ID] = -np.inf
        if (drawn := int(scores.argmax())) == EOS_ID:
            break
        tokens.append(scorer.vocab.tokens[drawn])
    return scorer.reader.tokenizer.join(tokens)
