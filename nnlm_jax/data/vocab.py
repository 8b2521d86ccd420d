"""The vocabulary: tokens, their ids and their training counts."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, repeat
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNK, EOS, BOS = "<unk>", "</s>", "<s>"
UNK_ID, EOS_ID = 0, 1
JOINER = "_"  # between the words of a phrase
SPACE = "▁"  # the space between words, as a token of `chars`
DOTTED_I = "i\u0307"

Pair = tuple[str, str]


class Vocab:
    """`<unk>`, `</s>`, then the words from most to least frequent.

    `<s>` only pads contexts and is never predicted, so its id lies one past the end.

    Attributes:
        tokens: in the order of their ids.
        counts: how often the training text has each, or after `init_from` the parents' texts.
        own_counts: how often the run's own training text has each.
        phrases: the pairs that each round of joining makes one token of.
        classes: the labels of labelled text.
    """

    def __init__(
        self,
        tokens: Sequence[str],
        counts: ArrayLike,
        phrases: Iterable[Iterable[Sequence[str]]] = (),
        classes: Sequence[str] = (),
        own_counts: ArrayLike | None = None,
    ) -> None:
        self.tokens = list(tokens)
        self.counts = np.asarray(counts, np.int64)
        self.own_counts = self.counts if own_counts is None else np.asarray(own_counts, np.int64)
        self.phrases = [frozenset((a, b) for a, b in pairs) for pairs in phrases]
        self.classes = list(classes)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.tokens, count(), strict=False))

    @property
    def bos_id(self) -> int:
        return len(self)

    def encode(self, tokens: Iterable[str]) -> NDArray[np.int32]:
        return np.fromiter(map(self._ids.get, tokens, repeat(UNK_ID)), np.int32)

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [BOS if i == self.bos_id else self.tokens[i] for i in ids]

    def __len__(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tokens)

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def __repr__(self) -> str:
        return f"Vocab({len(self):,} tokens: {', '.join(map(repr, self.tokens[:6]))}, ...)"


def for_a_file(token: str) -> str:
    """A piece's leading space as ▁, since the files of vectors and of n-grams split at spaces."""
    return JOINER.join(SPACE + x[1:] if x[:1] == " " else x for x in token.split(JOINER))


def lowered(text: str) -> str:
    """`str.lower` leaves the dot of Turkish İ as a character of its own."""
    return text.lower().replace(DOTTED_I, "i")


def frequent_tokens(
    types: Sequence[str], counts: NDArray[np.int64], min_count: int, max_size: int | None
) -> tuple[list[str], NDArray[np.int64]]:
    """`types` starts with `<unk>` and `</s>`. Ties go by spelling, not by order of appearance."""
    words = [i for i in np.flatnonzero(counts >= min_count).tolist() if i > EOS_ID]
    words.sort(key=types.__getitem__)
    words.sort(key=counts.tolist().__getitem__, reverse=True)
    kept = [UNK_ID, EOS_ID, *words][:max_size]
    kept_counts = counts[kept]
    kept_counts[UNK_ID] += counts.sum() - kept_counts.sum()
    return [types[i] for i in kept], kept_counts


def recounted(words: Vocab, types: Sequence[str], counts: NDArray[np.int64]) -> Vocab:
    """The same words, under the counts of a text's types, and in the order of those."""
    return Vocab(*frequent_tokens(words.tokens, counts_of(words, types, counts), 0, None))


def counts_of(words: Vocab, types: Sequence[str], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """How often a text has each of the words, from the counts of its types."""
    return np.bincount(words.encode(types), counts, len(words)).astype(np.int64)


def grown(
    old: Vocab,
    types: Sequence[str],
    counts: NDArray[np.int64],
    trained: NDArray[np.int64],
    least: int,
    most: int | None,
) -> Vocab:
    """Every old word, and those of a new text that have `least`. Their counts gain `trained`."""
    ids = old.encode(types)
    new = [i for i in np.flatnonzero((ids == UNK_ID) & (counts >= least)).tolist() if i > EOS_ID]
    new.sort(key=lambda i: (-counts[i], types[i]))
    new = new[: None if most is None else max(most - len(old), 0)]
    ids[new] = len(old) + np.arange(len(new))
    tokens, totals = [*old, *(types[i] for i in new)], np.pad(old.counts, (0, len(new)))
    np.add.at(totals, ids, trained)
    kept = frequent_tokens(tokens, totals, 0, None) if new else (old.tokens, old.counts)
    return Vocab(*kept, old.phrases, old.classes)


def vocab_json(vocab: Vocab) -> str:
    some = {"phrases": [sorted(pairs) for pairs in vocab.phrases], "classes": vocab.classes}
    some["own_counts"] = [] if vocab.own_counts is vocab.counts else vocab.own_counts.tolist()
    saved = {"tokens": vocab.tokens, "counts": vocab.counts.tolist()}
    return json.dumps(saved | {name: value for name, value in some.items() if value})


def read_vocab(path: Path) -> Vocab:
    saved = json.loads(path.read_bytes())
    more = {name: saved[name] for name in ("phrases", "classes", "own_counts") if name in saved}
    return Vocab(saved["tokens"], saved["counts"], **more)
