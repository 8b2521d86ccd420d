"""Divides the training text so that neither a run nor its parents train on what validates it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from nnlm_jax.data.holdout import Span, hold_out
from nnlm_jax.data.labels import line_edges
from nnlm_jax.data.numbering import Numbered
from nnlm_jax.data.sketch import CHUNK, Hashes, Mask, copies_in, hashes_of, overlap, sketch_of
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.support.console import log


def divided(text: Numbered, share: float, seen: Mask | None = None) -> tuple[Numbered, Numbered]:
    """Text to train on, and text to validate on. The second has no token that is `seen`.

    At most half of the unseen text is held out, as the rest is what the run is to learn from.
    """
    if seen is not None:
        share = min(share * len(text) / max(int((~seen).sum()), 1), 0.5)
    if text.labels:
        held = _evenly_by_class(text, share, seen)
        return _rows(text, ~held), _rows(text, held)
    if seen is None:
        train, valid = hold_out(text.numbers, text.lines(), share)
    else:
        unseen, held = text.numbers[~seen], np.zeros(len(text), bool)
        chosen = np.zeros(len(unseen), bool)
        for start, stop in hold_out(unseen, int(np.count_nonzero(unseen == EOS_ID)), share)[1]:
            chosen[start:stop] = True
        held[~seen] = chosen
        train, valid = _spans(~held), _spans(held)
    return text.within(train), text.within(valid)


def without(text: Numbered, seen: Mask) -> Numbered:
    """Labelled text loses each row that has a token that is `seen`."""
    kept, labels = np.zeros(len(text.numbers), bool), text.labels
    for start, stop in text.spans:
        kept[start:stop] = True
    if labels:
        edges = line_edges(text.numbers[kept])
        rows = np.logical_or.reduceat(seen, edges[:-1])
        seen, labels = np.repeat(rows, np.diff(edges)), list(compress(labels, ~rows))
    kept[kept] = ~seen
    return replace(text.within(_spans(kept)), labels=labels)


def sketched(texts: dict[str, Numbered], types: list[str], drops_copies: bool) -> Hashes:
    """The training text's sketch. With `drops_copies`, that first loses any copies of "valid".

    Otherwise the splits are kept whole, as published figures are on all of them.
    """
    hashes, train, valid = hashes_of(types), texts["train"], texts.get("valid")
    others = [_hashed(text, hashes) for name, text in texts.items() if name != "train"]
    sketch = sketch_of(_hashed(train, hashes), others)
    if not valid or not (leaked := overlap([sketch], _hashed(valid, hashes)).leaked).any():
        return sketch
    if drops_copies:
        copies = copies_in(_hashed(train, hashes), sketch, _hashed(valid, hashes))
        if copies.mean() < 0.5:  # or else to repeat itself is the text's nature
            log.warning(
                f"the text repeats itself, so {copies.sum():,} tokens that copy the held-out part "
                "are left out of training too"
            )
            texts["train"] = without(train, copies)
            return sketched(texts, types, False)
    log.warning(f"{leaked.mean():.0%} of the validation text is trained on too, which flatters it")
    return sketch


def leak_into(sketches: Sequence[Hashes], text: Numbered, types: list[str]) -> Mask:
    return overlap(sketches, _hashed(text, hashes_of(types))).leaked


def _hashed(text: Numbered, hashes: Hashes) -> Iterator[Hashes]:
    """Short spans are joined, as each chunk has a fixed cost."""
    waiting: list[Hashes] = []
    for chunk in text.chunks():
        waiting.append(hashes.take(chunk))
        if sum(map(len, waiting)) >= CHUNK // 2:
            yield np.concatenate(waiting)
            waiting = []
    yield from [np.concatenate(waiting)] if waiting else []


def _evenly_by_class(text: Numbered, share: float, seen: Mask | None) -> Mask:
    """Evenly spaced rows of each class."""
    rows = np.arange(len(text.labels)) if seen is None else np.flatnonzero(~_seen_rows(text, seen))
    _, classes, sizes = np.unique(np.array(text.labels)[rows], False, True, True)
    rank = np.argsort(np.argsort(classes, kind="stable")) - (sizes.cumsum() - sizes)[classes]
    held = np.zeros(len(text.labels), bool)
    held[rows] = np.floor((rank + 1) * share) > np.floor(rank * share)
    return held


def _seen_rows(text: Numbered, seen: Mask) -> Mask:
    return np.logical_or.reduceat(seen, line_edges(text.numbers)[:-1])


def _rows(text: Numbered, chosen: Mask) -> Numbered:
    edges = line_edges(text.numbers).tolist()
    spans = [(edges[first], edges[last]) for first, last in _spans(chosen)]
    return replace(text.within(spans), labels=list(compress(text.labels, chosen)))


def _spans(chosen: Mask) -> list[Span]:
    turns = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return [(start, stop) for start, stop in turns.reshape(-1, 2).tolist()]
