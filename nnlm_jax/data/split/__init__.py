"""The second stage: which text is trained on, and which validates. It knows nothing of tokens."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnlm_jax.config import TextConfig
from nnlm_jax.data.read.documents import Documents, Places
from nnlm_jax.data.split.holdout import held_out, take_share
from nnlm_jax.data.split.lines import Lines, lines_of
from nnlm_jax.data.split.seen import (
    FEWEST_LETTERS,
    NEXT_TO_NOTHING,
    OWN_SPLITS,
    Seen,
    found_in,
    overlap,
)
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError

ALL_SEEN = (
    "The run of --init-from has trained on nearly all the text that could be validated on. "
    "Give a valid split that it has not seen, or give none and --valid-share 0."
)


class Holdout(NamedTuple):
    """How a text was divided, as spans of its bytes. A run saves it, and never decides again."""

    of: str  # stands for the text and --valid-share
    whole: Places  # the training text, before --train-share
    valid: Places
    is_held_out: bool  # whether `valid` is of the training text, and not of a valid split
    train_share: float
    train: Places

    def save(self, file: Path) -> None:
        np.savez_compressed(file, allow_pickle=False, **self._asdict())

    @classmethod
    def load(cls, file: Path) -> "Holdout":
        with np.load(file, allow_pickle=False) as saved:
            return cls(**{name: x if x.ndim else x.item() for name, x in saved.items()})


def split(
    texts: Mapping[str, Documents],
    config: TextConfig,
    ancestors: Sequence[Seen] = (),
    decided: Holdout | None = None,
) -> tuple[Holdout, Callable[[], Seen]]:
    """Divides the text so that no line which validates a run has trained it or its ancestors.

    Args:
        texts: The splits that the source has: "train", and perhaps "valid".
        config: The settings, of which the two shares are used.
        ancestors: What the runs before this one have trained on.
        decided: An earlier division, which stands if it is of the same text.

    Returns:
        The division, and a function that hashes the text which it trains on.
    """
    text, given, lines = (
        texts["train"],
        texts.get("valid"),
        cache(partial(lines_of, texts["train"])),
    )
    of = _mark(text, given, config.valid_share)
    if decided is None or decided.of != of:
        whole, valid = text, given
        if given and config.valid_metrics:
            valid = _unseen(given, lines(), ancestors)
        if (is_held_out := not valid) and config.valid_share:
            whole, valid = _hold_out(lines(), config.valid_share, ancestors)
        spans = valid.spans if valid else text.spans[:0]
        decided = Holdout(of, whole.spans, spans, is_held_out, 1, whole.spans)
    if (share := config.train_share) != decided.train_share:
        whole = text.within(decided.whole)
        train = take_share(whole, share) if share < 1 else whole
        decided = decided._replace(train_share=share, train=train.spans)
    trained = text.within(decided.train)
    return decided, lambda: Seen.of(lines(), lines().among(trained))


def following(text: Documents, share: float, held: Documents) -> Holdout | None:
    """Holds out the lines that another text has `held` out, unless it has too few or too many."""
    lines, theirs = lines_of(text), lines_of(held)
    found = Seen.of(theirs).found_in(lines)
    valid = found.surely & np.isin(np.arange(len(lines)), np.unique(lines.hashes, True)[1])
    least = NEXT_TO_NOTHING * min(share * lines.letters.sum(), theirs.letters.sum())
    if (
        lines.letters[valid].sum() <= least
        or np.average(found.perhaps, weights=lines.letters) > 0.5
    ):
        return None
    train = lines.documents(~found.perhaps).spans
    return Holdout(_mark(text, None, share), train, lines.documents(valid).spans, True, 1, train)


def _mark(text: Documents, valid: Documents | None, share: float) -> str:
    return f"{text.digest} {valid and valid.digest} {share}"


def _unseen(valid: Documents, train: Lines, ancestors: Sequence[Seen]) -> Documents | None:
    """A valid split stays whole while it overlaps as little as the splits of public corpora do."""
    found = overlap([Seen.of(train), *ancestors], valid, OWN_SPLITS)
    if not found.is_leak:
        return valid
    if not found.unseen and ancestors and not overlap(ancestors, valid, OWN_SPLITS).unseen:
        raise UserError(ALL_SEEN)
    instead = "only the rest" if found.unseen else "a held-out part of the training text"
    log.warning(f"{found.share:.0%} of the valid split is trained on too, so {instead} validates")
    return found.unseen


def _hold_out(lines: Lines, share: float, ancestors: Sequence[Seen]) -> tuple[Documents, Documents]:
    seen = found_in(ancestors, lines).perhaps
    valid, train = held_out(lines, share, seen)
    wanted = share * lines.letters.sum()
    if seen.any() and lines.letters[valid].sum() < FEWEST_LETTERS <= wanted / 2:
        raise UserError(ALL_SEEN)
    return lines.documents(train), lines.documents(valid)
