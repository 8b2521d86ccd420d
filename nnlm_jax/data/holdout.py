"""Chooses the validation text of a source that has none."""

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.vocab import EOS_ID

Span = tuple[int, int]

_SPAN_TOKENS = 1000
_SPANS_OF_A_SHORT_TEXT = 20
FEWEST_TOKENS = 50


def hold_out(ids: NDArray[np.int32], lines: int, share: float) -> tuple[list[Span], list[Span]]:
    """Spans to train on and spans to validate on, which together cover `ids`.

    Evenly spaced passages are held out. Unlike scattered lines, passages keep their context for
    `--across-lines`, and have less in common with the training text. Only a very long line is cut.
    """
    tokens = share * len(ids)
    count = max(
        round(tokens / _SPAN_TOKENS),
        min(_SPANS_OF_A_SHORT_TEXT, int(share * lines)),
        int(tokens >= FEWEST_TOKENS),
    )
    edges = [0]
    for i in range(1, count + 1):
        period = len(ids) / count
        reach = min(_SPAN_TOKENS, int(period / 4))
        edges += [_line_start(ids, round(period * at), reach) for at in (i - share, i)]
    edges.append(len(ids))
    spans = list(zip(edges, edges[1:], strict=False))
    return [(a, b) for a, b in spans[::2] if a < b], [(a, b) for a, b in spans[1::2] if a < b]


def _line_start(ids: NDArray[np.int32], position: int, reach: int) -> int:
    """The start of the line that holds `position`, if within `reach`; else `position`."""
    first = max(position - reach, 0)
    ends = np.flatnonzero(ids[first:position] == EOS_ID)
    return first + int(ends[-1]) + 1 if len(ends) else position
