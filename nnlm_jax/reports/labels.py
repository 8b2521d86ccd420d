"""Places labels beside their dots so that none overlaps another. All is in pixels."""

import itertools
import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

FONT_SIZE = 12

_HEIGHT = 1.3 * FONT_SIZE
_GAP = 4  # between a label's point and its text
_SIDES = {
    "top center": (0, 1),
    "bottom center": (0, -1),
    "middle right": (1, 0),
    "middle left": (-1, 0),
}


class Label(NamedTuple):
    x: float
    y: float
    side: str  # of that point, as Plotly's textposition has it


def placed(
    words: Sequence[str], dots: np.ndarray, size: tuple[int, int], reach: int
) -> list[Label | None]:
    """Earlier words go first. One with no room within `reach` of its dot has no label."""
    boxes = np.zeros((0, 4))  # each one's centre, and half its size
    if reach:  # where all are to be labelled, no label may hide a dot either
        boxes = np.c_[dots, np.full(dots.shape, 2)]
    labels: list[Label | None] = []
    for word, dot in zip(words, dots, strict=True):
        half = np.array([_width(word), _HEIGHT]) / 2
        labels.append(None)
        for point, side in _candidates(dot, reach):
            centre = point + np.multiply(_SIDES[side], half + _GAP)
            is_inside = (half <= centre).all() and (centre + half <= size).all()
            if is_inside and (abs(boxes[:, :2] - centre) >= boxes[:, 2:] + half).any(1).all():
                boxes = np.vstack([boxes, [*centre, *half]])
                labels[-1] = Label(point[0], point[1], side)
                break
    return labels


def _candidates(dot: np.ndarray, reach: int) -> Iterator[tuple[np.ndarray, str]]:
    yield from ((dot, side) for side in _SIDES)
    for distance, twelfth in itertools.product(range(16, reach + 1, 16), range(12)):
        x, y = math.cos(twelfth * math.pi / 6), math.sin(twelfth * math.pi / 6)
        side = max(_SIDES, key=lambda side: np.dot(_SIDES[side], (x, y)))
        yield dot + distance * np.array([x, y]), side


def _width(word: str) -> float:
    """A little over that in a usual sans-serif."""
    wide = (unicodedata.east_asian_width(c) in "WF" or c in "mwMW@%" for c in word)
    return FONT_SIZE * (0.3 + sum(1 if is_wide else 0.66 for is_wide in wide))
