"""The probability of an unknown word's letters, by which a model is a distribution over all text.

It is a 5-gram model of the UTF-8 bytes of the vocabulary's words, each counted once, with absolute
discounting. Below the single bytes it is uniform, so any character has some probability:

    p(b | c) = (max(n(cb) - D, 0) + D |{b' : n(cb') > 0}| p(b | c without its first byte)) / n(c)
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.encode import Split
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.fit.tokenizer import PRETRAINED
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK, Vocab
from nnlm_jax.support.errors import listed

_ORDER, _DISCOUNT = 5, 0.75
_MOST_WORDS = 100_000  # the rarest, which unknown words are most like
_EDGE = b"\xff"  # before and after a word. UTF-8 never has it


def spelling_log_probs(vocab: Vocab, words: Sequence[str]) -> NDArray[np.float64]:
    """The natural log-probability of each word's spelling. A literal `<unk>` is not spelt."""
    distinct = [word for word in dict.fromkeys(words) if word != UNK]
    found = dict.fromkeys(words, 0.0)
    if distinct:
        grams, starts = _ngrams(distinct)
        p = np.full(len(grams), 1 / 256)
        for n, (keys, totals) in enumerate(_counts(vocab), 1):
            gram = grams & ((1 << 8 * n) - 1)
            # The n-grams of one context lie side by side, as they differ only in their last byte.
            first, last = (
                np.searchsorted(keys, gram & ~255),
                np.searchsorted(keys, gram | 255, "right"),
            )
            count = (
                totals[np.searchsorted(keys, gram, "right")] - totals[np.searchsorted(keys, gram)]
            )
            kept, total = np.maximum(count - _DISCOUNT, 0), totals[last] - totals[first]
            p = np.where(total, (kept + _DISCOUNT * (last - first) * p) / np.maximum(total, 1), p)
        found |= zip(distinct, np.add.reduceat(np.log(p), starts).tolist(), strict=True)
    return np.array([found[word] for word in words], np.float64)


def unspelt(reader: Reader, text: Split) -> str | None:
    """Why a model would get some of the text for free, so that it has no bits per byte."""
    tokenizer = reader.tokenizer
    if tokenizer.lists.dropped:
        return "--stopwords drops words"
    if not tokenizer.name.startswith(("hf:", PRETRAINED)):  # the others keep every letter
        return None

    def letters(parts: Iterable[str]) -> Counter[str]:
        plain = (unicodedata.normalize("NFKD", x.replace(UNK, "")).casefold() for x in parts)
        return Counter(chain.from_iterable(plain))

    spans = text.text.spans.tolist()
    written = letters("".join(piece) for span in spans for piece in text.text.pieces(*span))
    kept = letters([tokenizer.join([x for x in text.spelt(reader.vocab) if x != EOS])])
    # As with capitals, a tokenizer may fold accents and marks that are never seen.
    lost = [x for x, _ in (written - kept).most_common() if unicodedata.category(x)[0] in "LNPS"]
    return f"the tokenizer has no pieces for {listed(lost, 5)}" if lost else None


@lru_cache(4)
def _counts(vocab: Vocab) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """For each order, its n-grams, sorted, and the running total of their counts, from 0."""
    grams, _ = _ngrams(vocab.tokens[EOS_ID + 1 :][-_MOST_WORDS:])
    orders = (
        np.unique(grams & ((1 << 8 * n) - 1), return_counts=True) for n in range(1, _ORDER + 1)
    )
    return [(keys, np.append(0, counts.cumsum())) for keys, counts in orders]


def _ngrams(words: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The n-gram that ends at each byte and word's end, as one number, and each word's first."""
    spelt = [word.encode(errors="surrogatepass") + _EDGE for word in words]
    lengths = np.array([len(word) for word in spelt], np.int64)
    padding = _EDGE * (_ORDER - 1)
    text = np.frombuffer(b"".join(padding + word for word in spelt), np.uint8)
    ends = np.arange(lengths.sum()) + len(padding) * np.arange(1, len(words) + 1).repeat(lengths)
    grams = np.zeros(len(ends), np.int64)
    for back in range(_ORDER):
        grams |= text[ends - back].astype(np.int64) << 8 * back
    return grams, lengths.cumsum() - lengths
