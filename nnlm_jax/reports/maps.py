"""The figures of word vectors."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from nnlm_jax.inference.predictor import Predictor
from nnlm_jax.runs.run import Folder, Run, as_run
from nnlm_jax.support.charts import COLOURS, as_text, go, styled
from nnlm_jax.support.errors import UserError, missing_extra
from nnlm_jax.vectors.queries import Vectors
from nnlm_jax.vectors.table import unit, word_list

_MOST_NAMED = 10  # colours that the eye can tell apart
_MAP_SIZE = 700, 620  # a saved figure's width, unless it is given more
FONT_SIZE = 12

_HEIGHT = 1.3 * FONT_SIZE
_GAP = 4  # between a label's point and its text
_SIDES = {
    "top center": (0, 1),
    "bottom center": (0, -1),
    "middle right": (1, 0),
    "middle left": (-1, 0),
}


def word_map(
    run: Run | Vectors | Folder, words: int | Iterable[str] = 1500, punctuation: bool = False
) -> go.Figure:
    """Words laid out by t-SNE: near means alike, but far means little. No labels overlap.

    The colours are clusters in all the dimensions or, for a classifier, each word's own class.

    Args:
        run: A run, its folder, or vectors.
        words: How many of the most frequent to draw, with labels for those that have room. Or a
            list of words, whose labels move aside to find some.
        punctuation: Count tokens that have no letter or digit among the most frequent.
    """
    source = run if isinstance(run, Vectors) else as_run(run)
    wv = source if isinstance(source, Vectors) else source.wv
    if is_count := isinstance(words, int | np.integer):
        wanted = (w for w in wv.index_to_key if punctuation or any(map(str.isalnum, w)))
        drawn = [*islice(wanted, max(words, 0))]
    else:
        drawn = [*dict.fromkeys(word_list(words))]
    dots = _laid_out(unit(wv[drawn]))
    labels = placed(drawn, dots, _MAP_SIZE, reach=0 if is_count else 160)

    names, (x, y) = [as_text(word) for word in drawn], dots.T.round(1).tolist()
    groups, classes = _groups(source, drawn, unit(wv[drawn]))
    colours = [COLOURS[group % len(COLOURS)] for group in groups]
    marker = {"size": 6, "color": colours, "opacity": 0.55 if is_count else 1}
    figure = go.Figure(
        go.Scatter(x=x, y=y, mode="markers", marker=marker, hovertext=names, hoverinfo="text")
    )
    shown = [(i, label) for i, label in enumerate(labels) if label]
    figure.add_scatter(
        x=[round(label.x, 1) for _, label in shown],
        y=[round(label.y, 1) for _, label in shown],
        text=[names[i] for i, _ in shown],
        textposition=[label.side for _, label in shown],
        textfont_size=FONT_SIZE,
        mode="markers+text",
        marker={"size": 5, "opacity": 0},
        hoverinfo="skip",
    )
    for i, label in shown:
        if (label.x, label.y) != tuple(dots[i]):
            line = {"width": 0.5, "color": "grey"}
            figure.add_shape(type="line", x0=x[i], y0=y[i], x1=label.x, y1=label.y, line=line)
    figure.update_traces(showlegend=False)
    for name, colour in zip(classes if len(classes) <= _MOST_NAMED else (), COLOURS, strict=False):
        figure.add_scatter(
            x=[None], y=[None], mode="markers", marker_color=colour, name=as_text(name)
        )
    (width, height), legend = _MAP_SIZE, {"orientation": "h", "y": 0, "yanchor": "bottom"}
    styled(figure, height).update_layout(legend=legend, margin=dict.fromkeys("lrtb", 0))
    figure.update_xaxes(visible=False, range=(0, width))
    return figure.update_yaxes(visible=False, range=(0, height))


def _groups(
    run: Predictor | Vectors, words: list[str], units: np.ndarray
) -> tuple[list[int], list[str]]:
    """Each word's number of a class or a cluster, and the names of any classes."""
    from sklearn.cluster import KMeans

    if isinstance(run, Predictor) and run.vocab.classes:
        found = run.predict_proba([[word] for word in words]).to_numpy()
        return found.argmax(1).tolist(), run.vocab.classes
    if (count := min(len(np.unique(units, axis=0)) // 5, _MOST_NAMED)) < 2:
        return [0] * len(words), []
    return KMeans(count, random_state=0).fit_predict(units).tolist(), []


def _laid_out(units: np.ndarray) -> np.ndarray:
    """In pixels, with room around them for labels."""
    try:
        from sklearn.manifold import TSNE
    except ImportError as error:
        raise missing_extra("A map of words", "plot") from error
    if min(units.shape) > 2:
        places = TSNE(perplexity=min(30, len(units) / 3), random_state=0).fit_transform(units)
    else:
        places = np.pad(units, ((0, 0), (0, 1)))[:, :2]
    places = places.astype(float) - places.min(0, initial=np.inf)
    return 40 + places / (places.max(0, initial=0) + 1e-9) * np.subtract(_MAP_SIZE, 80)


def analogy(run: Run | Vectors | Folder, pairs: Sequence[tuple[str, str]]) -> go.Figure:
    """An arrow for each pair, such as ("man", "woman"), on the words' first two principal axes.

    Parallel arrows mean a shared offset. The title has their mean cosine in all dimensions, since
    two can flatter it.

    Args:
        run: A run, its folder, or vectors.
        pairs: Two or more.
    """
    if len(pairs) < 2 or any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise UserError('Give two or more pairs, as in [("man", "woman"), ("king", "queen")].')
    wv = run if isinstance(run, Vectors) else as_run(run).wv
    words = [word for pair in pairs for word in pair]
    units = unit(wv[words])
    U, S, _ = np.linalg.svd(units - units.mean(0), full_matrices=False)
    x, y = np.pad(U * S, ((0, 0), (0, 1)))[:, :2].T.tolist()
    offsets = unit(units[1::2] - units[::2])
    cosine = (offsets @ offsets.T)[np.triu_indices(len(pairs), 1)].mean()
    figure = styled(go.Figure(), 480)
    for i in range(0, len(words), 2):
        arrow = go.Scatter(
            x=x[i : i + 2],
            y=y[i : i + 2],
            text=[as_text(word) for word in words[i : i + 2]],
            mode="lines+markers+text",
            textposition=["bottom center", "top center"][:: 1 if y[i] < y[i + 1] else -1],
            hoverinfo="text",
            cliponaxis=False,
            line_color=COLOURS[i // 2 % len(COLOURS)],
            marker={"symbol": ["circle", "arrow"], "size": [6, 14], "angleref": "previous"},
        )
        figure.add_trace(arrow)
    figure.update_layout(showlegend=False, title=f"mean cosine of the offsets: {cosine:.2f}")
    return figure.update_xaxes(visible=False).update_yaxes(visible=False, scaleanchor="x")


class Label(NamedTuple):
    x: float
    y: float
    side: str  # of that point, as Plotly's textposition has it


def placed(
    words: Sequence[str], dots: np.ndarray, size: tuple[int, int], reach: int
) -> list[Label | None]:
    """Places labels, in pixels, so that none overlaps another. Earlier words go first.

    A word with no room within `reach` of its dot has no label.
    """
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
