"""The segments in which text is scored. A span that is too long for one is read in several.

Those overlap by half. So a token has more than half a segment before it, and its score depends on
nothing but its own span.
"""

import numpy as np

from nnlm_jax.data.batches.segments import Segments
from nnlm_jax.inference.scoring import Ids, Positions, Sequences


class Overlapping:
    """The segments that hold a text's targets, each up to its last target.

    Attributes:
        firsts, lengths: each segment's position in the text, and how many places it has.
        rows, places: each target's segment, and its place there.
    """

    def __init__(self, text: Sequences, length: int, across_lines: bool, bos_id: int) -> None:
        self._segments = Segments(text.ids, text.starts, length, across_lines, bos_id)
        positions, stride = text.positions, max(length // 2, 1)
        starts = self._segments.edges[self._segments.span_of(positions)]
        starts -= text.skipped_before(starts, across_lines)
        firsts = starts + np.maximum((positions - starts - length) // stride + 1, 0) * stride
        self.firsts, self.rows, counts = np.unique(firsts, return_inverse=True, return_counts=True)
        self.places = positions - firsts
        self.lengths = self.places[counts.cumsum() - 1] + 1

    def inputs(self, rows: Positions | slice, width: int) -> Ids:
        firsts = self.firsts[rows]
        return self._segments.inputs(firsts, firsts + self.lengths[rows], width)
