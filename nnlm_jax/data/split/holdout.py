"""Chooses the lines to hold out, by their own hashes, so that a like text holds out like lines.

A line's hash decides whether a passage begins there, and that passage's rank. The passages of the
lowest ranks are held out. Unlike scattered lines, passages keep their context for `--across-lines`.
Each row of labelled text is a passage, and each class gives its share.

`--train-share` then takes a part of the rest, spread over it, that lies within any larger part.
"""

import math
from collections import Counter

import numpy as np

from nnlm_jax.data.read.documents import Documents, Mask, Places
from nnlm_jax.data.read.labels import each_of
from nnlm_jax.data.split.lines import Hashes, Lines, lines_of, longest_line, mixed
from nnlm_jax.data.split.seen import FAR_COMMONER, FEWEST_LETTERS, counts_in
from nnlm_jax.support.console import log

_PASSAGE = 1024  # letters, on average
# A line that, with its copies, is more than this share of its text or class is needed for training.
_MOST_OF_ONE_LINE = 0.3
_SHARES_PASSAGE, _PASSAGES_OF_A_SHORT_TEXT = 4096, 256  # bytes at most, and passages at least
_SHORTEST_CUT = 64  # bytes of a long line
_TOLERANCE = 0.1
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def held_out(lines: Lines, share: float, seen: Mask) -> tuple[Mask, Mask]:
    """The lines to validate on, and the lines to train on, which have no copy of those.

    A line's other copies count towards the share, and belong to neither part. A line that is far
    commoner than the rest is never held out, and nor is one that a parent run has `seen`.
    """
    _, kinds, counts = np.unique(lines.hashes, return_inverse=True, return_counts=True)
    times, common = counts[kinds], FAR_COMMONER * np.median(counts)
    valid = np.zeros(len(lines), bool)
    if lines.text.label is not None:
        for rows in rows_by_class(lines):
            order = _firsts(rows[np.argsort(lines.hashes[rows], kind="stable")], kinds)
            most = min(
                FAR_COMMONER * np.median(times[order]), max(share, _MOST_OF_ONE_LINE) * len(rows)
            )
            order = order[(times[order] <= most) & ~seen[order]]
            budget = min(share * len(rows), np.count_nonzero(~seen[rows]) / 2)
            count = np.searchsorted(times[order].cumsum(), budget + 1e-9)
            valid[order[: max(count, int(budget >= 1))]] = True
    elif share * len(lines) >= 1 or share * lines.letters.sum() >= FEWEST_LETTERS:
        costs, total = lines.letters * times, lines.letters.sum()
        may_go = (times <= common) & (costs <= max(share, _MOST_OF_ONE_LINE) * total) & ~seen
        order = np.argsort(_passage_ranks(lines, times <= common), kind="stable")
        order = _firsts(order[may_go[order]], kinds)
        budget = min(share * total, lines.letters[~seen].sum() / 2)
        count = np.searchsorted(costs[order].cumsum() - costs[order] / 2, budget)
        valid[order[: max(count, 1)]] = True
    taken = np.isin(kinds, kinds[valid])
    return valid, ~(taken | _rewrapped(lines, taken, common))


def rows_by_class(lines: Lines) -> list[Places]:
    """A row with several labels goes with its rarest."""
    labels = lines.text.labels[lines.text.numbers(lines.spans[:, 0])].tolist()
    counts = Counter(each_of(labels))
    labels = [min(each_of([label]), key=counts.__getitem__, default="") for label in labels]
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.split(np.argsort(classes, kind="stable"), sizes.cumsum()[:-1])


def _passage_ranks(lines: Lines, may_begin: Mask) -> Hashes:
    """A longer line is likelier to begin a passage. A short text needs shorter passages."""
    size = min(_PASSAGE, 2 * math.sqrt(lines.letters.sum()))
    begins = may_begin & (lines.hashes / 2**63 * size < lines.letters)
    begins[0] = True
    return mixed(lines.hashes[begins])[begins.cumsum() - 1]


def _firsts(order: Places, kinds: Places) -> Places:
    """These lines in the same order, without the later copies of any."""
    return order[np.sort(np.unique(kinds[order], return_index=True)[1])]


def _rewrapped(lines: Lines, taken: Mask, common: float) -> Mask:
    """The lines that copy a stretch of the taken ones, unless that is common boilerplate."""
    is_ours = lines.touching(taken)
    ours = np.sort(lines.stretches[is_ours])
    copies = np.flatnonzero((counts_in(ours, lines.stretches) > 0) & ~is_ours)
    copies = copies[counts_in(np.sort(lines.stretches[copies]), lines.stretches[copies]) <= common]
    return lines.covers(lines.firsts[copies], lines.stops[copies]) > 0


def take_share(text: Documents, share: float) -> Documents:
    """That share of the bytes, in passages. Of labelled text, that share of each class's rows."""
    if text.label is None:
        passages = text.parts(_passage_starts(text))
        passages = passages[spread(len(passages))]
        part = passages[: np.abs(np.diff(passages).cumsum() - share * len(text)).argmin() + 1]
        found = np.diff(part).sum() / len(text)
    else:
        classes = rows_by_class(lines := lines_of(text))
        chosen = [rows[spread(len(rows))[: max(round(share * len(rows)), 1)]] for rows in classes]
        part = lines.spans[np.concatenate(chosen)]
        found = len(part) / len(lines)
    if abs(found - share) > _TOLERANCE * share:
        log.warning(f"the text is too short for --train-share {share:g}, so it is {found:.2g}")
    return text.within(part)


def spread(count: int) -> Places:
    """An order whose every prefix is evenly spread. Unlike every n-th, it follows no period."""
    return np.argsort(np.arange(count) * _GOLDEN_RATIO % 1, kind="stable")


def _passage_starts(text: Documents) -> Places:
    """They depend on the text alone, so that all shares choose among the same passages."""
    size, longest = (
        min(len(text) // _PASSAGES_OF_A_SHORT_TEXT + 1, _SHARES_PASSAGE),
        longest_line(text),
    )
    starts = []
    for at, stop in text.spans.tolist():
        while at + size < stop:
            if end := text.text.find(b"\n", at + size, at + size + longest) + 1:
                at = end
            else:
                at = text.boundary(at, min(at + max(size, _SHORTEST_CUT), stop))
            starts.append(at)
    return np.array(starts, np.int64)
