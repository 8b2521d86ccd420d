"""`--train-share`: a part of the training text, spread over it, that lies within any larger one."""

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.numbering import Numbered, Numbering, Stream
from nnlm_jax.data.sketch import Mask
from nnlm_jax.data.vocab import EOS, EOS_ID
from nnlm_jax.support.console import log

_PASSAGE_TOKENS, _PASSAGES_OF_A_SHORT_TEXT = 1000, 256
# A short text's line is cut if it has over this share of the text, and over so many tokens.
_LONG_LINE_SHARE, _LONG_LINE_TOKENS = 0.02, 100
_SHORTEST_CUT = 25
_TOLERANCE = 0.1
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def share_of(text: Numbered, share: float) -> Numbered:
    """That share of the tokens, in passages, or of labelled text that share of each class."""
    if text.labels:
        part = text.rows(_of_each_class(np.array(text.labels), share))
        found = len(part.labels) / len(text.labels)
    else:
        sizes = np.diff(_passage_edges(text))
        order, chosen = _spread(len(sizes)), np.zeros(len(sizes), bool)
        last = np.abs(sizes[order].cumsum() - share * len(text)).argmin()
        chosen[order[: last + 1]] = True
        part = text.where(chosen.repeat(sizes))
        found = len(part) / len(text)
    if abs(found - share) > _TOLERANCE * share:
        log.warning(f"the text is too short for --train-share {share:g}, so it is {found:.2g}")
    return part


def with_line_ends(text: Numbered, numbering: Numbering) -> Numbered:
    """A passage that stops inside a line gains a `</s>`, for windows that stop only at those."""

    def ended(stream: Stream) -> Stream:
        for tokens in stream:
            yield tokens
        yield [] if tokens[-1] == EOS else [EOS]

    is_cut = any(text.numbers[stop - 1] != EOS_ID for _, stop in text.spans)
    return numbering.rewrite(text, ended) if is_cut else text


def _spread(count: int) -> NDArray[np.int64]:
    """An order whose every prefix is evenly spread. Unlike every n-th, it follows no period."""
    return np.argsort(np.arange(count) * _GOLDEN_RATIO % 1, kind="stable")


def _of_each_class(labels: NDArray[np.str_], share: float) -> Mask:
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    chosen = np.zeros(len(labels), bool)
    for rows in np.split(np.argsort(classes, kind="stable"), sizes.cumsum()[:-1]):
        chosen[rows[_spread(len(rows))[: max(round(share * len(rows)), 1)]]] = True
    return chosen


def _passage_edges(text: Numbered) -> NDArray[np.int64]:
    """They depend on the text alone, so that all shares choose among the same passages."""
    size = np.clip(len(text) // _PASSAGES_OF_A_SHORT_TEXT, 1, _PASSAGE_TOKENS)
    longest = np.clip(_LONG_LINE_SHARE * len(text), _LONG_LINE_TOKENS, _PASSAGE_TOKENS)
    lines, marks = np.union1d(text.line_edges(), [len(text)]), np.arange(0, len(text), size)
    line = np.searchsorted(lines, marks, "right") - 1
    into_line = marks - lines[line]
    is_long = np.diff(lines)[line] > longest
    back = np.where(is_long, into_line % max(size, _SHORTEST_CUT), into_line)
    return np.union1d(marks - back, [len(text)])
