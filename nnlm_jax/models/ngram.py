"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), with KenLM's details.

    p(w | c) = (a(cw) - D(a(cw))) / Σ a(c·) + γ(c) p(w | c without its first word)

a is the count at the top order, and below it the number of different words seen before the n-gram.
D has three values an order, γ(c) is the mass that they free, and below the unigrams p is uniform.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.config import SentenceTests
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.backoff import Params
from nnlm_jax.models.base import BacksOff, CountedModel, Ids
from nnlm_jax.models.configs import CountedConfig
from nnlm_jax.support import machine
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import Unworkable
from nnlm_jax.support.settings import setting

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)

_AT_ONCE = 1 << 20  # n-grams
_BYTES_AN_NGRAM = 30  # at least, while the probabilities are estimated
# A model may have this many n-grams for each token of its text, or in all, whichever is more.
# Beyond that, nearly all of them occur once, and only spell out the text again.
_MOST_A_TOKEN, _MOST_IN_ALL = 16, 50_000_000


class Order(NamedTuple):
    """The distinct n-grams of one length."""

    keys: NDArray[np.int64]  # suffix × (V + 1) + the first word
    prefix: Ids  # this and the suffix index the n-grams that are one word shorter
    counts: Ids


@dataclass(frozen=True)
class NGram(CountedModel, BacksOff):
    vocab: Vocab
    order: int
    across_lines: bool

    def shapes(self) -> dict[str, tuple[None]]:
        return dict.fromkeys(("keys", "log_probs", "backoffs"), (None,))

    def estimate(self, text: Split) -> Params:
        """An order is done as soon as the next is counted, so that only two are in memory."""
        base, fallen, shorter_begin = len(self.vocab) + 1, list[int](), 0
        parts: dict[str, list[np.ndarray]] = {name: [] for name in self.shapes()}
        shorter = np.array([1 / len(self.vocab)])  # the probabilities of the order below
        orders = chain(self._within_limits(self._with_starts(text)), [None])
        for n, (order, longer) in enumerate(pairwise(orders), 1):
            assert order
            if longer:  # an n-gram that nothing precedes begins with <s>
                preceded = np.bincount(longer.keys // base, minlength=len(order.counts))
                np.copyto(order.counts, preceded, "same_kind", where=preceded > 0)
                del preceded
            if (discounts := _discounts(order.counts)) is None:
                discounts, fallen = FALLBACK_DISCOUNTS, [*fallen, n]
            probs, gamma = _interpolated(order, np.r_[0, discounts], shorter, base)
            parts["keys"].append(np.add(order.keys, shorter_begin * base, out=order.keys))
            parts["log_probs"].append(np.log(probs, dtype=np.float32))
            parts["backoffs"] += [np.log(gamma, dtype=np.float32)] if n > 1 else []
            shorter_begin, shorter = shorter_begin + len(shorter), probs
            del gamma
        parts["backoffs"].append(np.zeros(len(shorter), np.float32))
        del order, shorter, probs
        if fallen:
            log.warning(
                "the text has too few n-grams to estimate the discounts of order "
                f"{', '.join(map(str, fallen))}, so they are {FALLBACK_DISCOUNTS}."
            )
        return {name: np.concatenate(parts.pop(name)) for name in self.shapes()}

    def _within_limits(self, ids: NDArray[np.int32]) -> Iterator[Order]:
        """The orders of `_count`, until those so far show that there would be too many n-grams."""
        most = min(max(_MOST_A_TOKEN * len(ids), _MOST_IN_ALL), machine.memory() // _BYTES_AN_NGRAM)
        lengths = np.diff(np.flatnonzero(ids == self.vocab.bos_id), append=len(ids))
        places = np.array([np.maximum(lengths - n, 0).sum() for n in range(self.order)])
        counted = 0
        for n, order in enumerate(_count(ids, self.order, self.vocab.bos_id)):
            # Each n-gram ends a longer one, except where its line is too short.
            ahead = np.maximum(len(order.counts) - (places[n] - places[n + 1 :]), 0)
            counted += len(order.counts)
            if (least := counted + int(ahead.sum())) > most:
                raise Unworkable(
                    f"--order {self.order} would give this text at least {least:,} n-grams, which "
                    f"need over {least * _BYTES_AN_NGRAM / 1e9:.1f} GB. The limit for this text "
                    f"and this machine is {most:,}. Lower --order."
                )
            yield order

    def _with_starts(self, text: Split) -> NDArray[np.int32]:
        lines = text.starts if self.across_lines else np.flatnonzero(text.ids[:-1] == EOS_ID) + 1
        return np.insert(text.ids, np.union1d(text.starts, lines).astype(int), self.vocab.bos_id)


def _count(ids: NDArray[np.int32], longest: int, bos_id: int) -> Iterator[Order]:
    """Each order from 1, until `longest` or until no line is long enough."""
    base = bos_id + 1
    small: type[np.integer] = np.int32 if len(ids) < 2**31 else np.int64
    ends = np.flatnonzero(ids != bos_id).astype(small)  # where the n-grams of this order end
    yield Order(np.arange(base), np.zeros(base, small), np.bincount(ids[ends], None, base))
    index = ids.astype(small)  # of the n-gram that ends at each place
    for n in range(2, longest + 1):
        if not len(ends := ends[ids[ends - n + 2] != bos_id]):
            return
        keys = index[ends] * np.int64(base)
        keys += ids[ends - n + 1]
        ends = ends[keys.argsort()]
        keys.sort()
        is_new = np.append(True, keys[1:] != keys[:-1])
        keys, prefix = keys[is_new], index[ends[is_new] - 1]
        index[ends] = is_new.cumsum(dtype=small) - 1
        yield Order(keys, prefix, np.diff(np.flatnonzero(np.append(is_new, True)).astype(small)))


def _interpolated(
    order: Order, discounts: np.ndarray, shorter: np.ndarray, base: int
) -> tuple[np.ndarray, np.ndarray]:
    """The equation at the top: each n-gram's p, and each context's γ."""
    total, gamma, probs = np.zeros(len(shorter)), np.zeros(len(shorter)), np.empty(len(order.keys))
    pieces = [slice(at, at + _AT_ONCE) for at in range(0, len(probs), _AT_ONCE)]
    for some in pieces:
        prefix, counts = order.prefix[some], order.counts[some]
        np.add.at(total, prefix, counts.astype(float))
        np.add.at(gamma, prefix, discounts[np.minimum(counts, 3)])
    np.divide(gamma, total, out=gamma, where=total > 0)
    gamma[total == 0] = 1
    for some in pieces:
        keys, prefix, counts = (array[some] for array in order)
        kept = counts - discounts[np.minimum(counts, 3)]
        probs[some] = kept / total[prefix] + gamma[prefix] * shorter[keys // base]
    return probs, gamma


def _discounts(counts: Ids) -> Sequence[float] | None:
    """For counts of 1, 2, and 3 or more, from how many n-grams have each count."""
    t = [np.count_nonzero(counts == k) for k in range(5)]
    if not all(t[1:4]):
        return None
    discounts = [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)]
    return discounts if min(discounts) > 0 else None


@dataclass(frozen=True, kw_only=True)
class NGramConfig(SentenceTests, CountedConfig):
    valid_metrics: ClassVar[tuple[str, ...]] = ("valid_perplexity",)

    #: The longest n-gram: the model sees order - 1 tokens before a prediction.
    order: int = setting(5, 1, 256, "shape")
    #: Let an n-gram reach back into earlier lines of the same file.
    across_lines: bool = setting(False, role="shape")

    def build(self, vocab: Vocab) -> NGram:
        return NGram(vocab, self.order, self.across_lines)
