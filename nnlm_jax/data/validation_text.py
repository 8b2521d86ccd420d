"""Divides the training text so that neither a run nor its parents train on what validates it."""

from collections.abc import Iterator, Sequence

import numpy as np

from nnlm_jax.data.holdout import hold_out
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
        return text.rows(~held), text.rows(held)
    if seen is None:
        train, valid = hold_out(text.numbers, text.lines(), share)
        return text.within(train), text.within(valid)
    unseen, held = text.numbers[~seen], np.zeros(len(text), bool)
    chosen = np.zeros(len(unseen), bool)
    for start, stop in hold_out(unseen, int(np.count_nonzero(unseen == EOS_ID)), share)[1]:
        chosen[start:stop] = True
    held[~seen] = chosen
    return text.where(~held), text.where(held)


def without(text: Numbered, seen: Mask) -> Numbered:
    """Labelled text loses each row that has a token that is `seen`."""
    return text.rows(~_seen_rows(text, seen)) if text.labels else text.where(~seen)


def sketched(texts: dict[str, Numbered], types: list[str], drops_copies: bool) -> Hashes:
    """The training text's sketch. With `drops_copies`, that first loses any copies of "valid".

    Otherwise the splits are kept whole, as published figures are on all of them.
    """
    hashes, train, valid = hashes_of(types), texts["train"], texts.get("valid")
    others = [_hashed(text, hashes) for name, text in texts.items() if name != "train"]
    sketch = sketch_of(_hashed(train, hashes), others)
    if drops_copies and valid and leak_into([sketch], valid, types).any():
        copies = copies_in(_hashed(train, hashes), sketch, _hashed(valid, hashes))
        if copies.mean() < 0.5:  # or else to repeat itself is the text's nature
            log.warning(
                f"the text repeats itself, so {copies.sum():,} tokens that copy the held-out part "
                "are left out of training too"
            )
            texts["train"] = without(train, copies)
            return sketched(texts, types, False)
    return sketch


def warn_of_leak(sketch: Hashes, valid: Numbered, types: list[str]) -> None:
    if share := leak_into([sketch], valid, types).mean():
        log.warning(f"{share:.0%} of the validation text is trained on too, which flatters it")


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
    return np.logical_or.reduceat(seen, text.line_edges()[:-1])
