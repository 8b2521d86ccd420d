"""What the Plotly figures have in common."""

import html
from collections.abc import Sequence

from nnlm_jax.support.console import inert
from nnlm_jax.support.errors import missing_extra

try:
    import plotly.graph_objects as go
    from plotly.colors import qualitative
    from plotly.subplots import make_subplots
except ImportError as error:
    raise missing_extra("Plotting", "plot") from error

COLOURS = qualitative.D3 + qualitative.Dark24


def as_text(value: object) -> str:
    """Escapes a label, in which Plotly would read HTML tags and, in a notebook, $TeX$."""
    return html.escape(inert(str(value)), quote=False).replace("$", "&#36;")


def styled(figure: go.Figure, height: int) -> go.Figure:
    margin = {"l": 60, "r": 20, "t": 40, "b": 50}
    return figure.update_layout(template="simple_white", height=height, margin=margin)


def panels(titles: list[str]) -> go.Figure:
    rows, columns = -(-len(titles) // 2), min(len(titles), 2)
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=0.3 / rows)
    return styled(figure, 40 + 340 * rows).update_annotations(font_size=13)


def cell(place: int) -> tuple[int, int]:
    return place // 2 + 1, place % 2 + 1


def bars(labels: Sequence[str], heights: Sequence[float], title: str, unit: str) -> go.Figure:
    # x is the index, as Plotly would merge the bars of a repeated word, and sort numerals.
    places, texts = list(range(len(labels))), [as_text(label) for label in labels]
    trace = go.Bar(x=places, y=heights, marker_color=COLOURS[0])
    figure = styled(go.Figure(trace), 340).update_layout(title=as_text(title), yaxis_title=unit)
    return figure.update_xaxes(tickvals=places, ticktext=texts)


def with_dots(figure: go.Figure, heights: Sequence[float], unit: str) -> go.Figure:
    """Adds dots over a bar chart, on a second y axis."""
    dots = go.Scatter(y=heights, mode="markers", marker_color=COLOURS[1], yaxis="y2")
    title = {"text": unit, "font": {"color": COLOURS[1]}}
    axis = {"title": title, "overlaying": "y", "side": "right", "rangemode": "tozero"}
    axis |= {"tickmode": "auto", "tickformat": ".2~p"}
    return figure.add_trace(dots).update_layout(yaxis2=axis, showlegend=False, margin_r=60)
