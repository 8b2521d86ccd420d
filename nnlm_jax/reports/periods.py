"""The figure of a measure over periods."""

from itertools import cycle, groupby

import pandas as pd

from nnlm_jax.support.charts import COLOURS, as_text, go, styled
from nnlm_jax.support.errors import UserError


def periods(table: pd.DataFrame) -> go.Figure:
    """Each measure over the periods, in the band of its interval. A gap is a missing value.

    Args:
        table: What `bootstrap` returned, or some of its rows. The first column has the periods.
    """
    needed = {"measure", "estimate", "low", "high"}
    if not isinstance(table, pd.DataFrame) or not needed <= {*table.columns[1:]}:
        raise UserError("Give a table from bootstrap: periods, measure, estimate, low and high.")
    if table.duplicated([by := table.columns[0], "measure"]).any():
        raise UserError(f"A measure has several rows for one {by!r}. The periods must come first.")
    names, figure = table[by].unique(), styled(go.Figure(), 420)
    # Years keep their distances. Plotly would read other names as numbers or dates, and sort them.
    is_numeric = table[by].dtype.kind in "iuf"
    places = pd.Series(names if is_numeric else range(len(names)), [*names]).sort_values()
    for (measure, rows), colour in zip(table.groupby("measure", sort=False), cycle(COLOURS)):
        rows = rows.set_index(by).reindex(places.index).assign(x=places)
        common = {"legendgroup": (name := as_text(measure)), "line_color": colour}
        for has_band, run in groupby(rows.itertuples(), lambda row: pd.notna(row.low)):
            x, low, high = zip(*((row.x, row.low, row.high) for row in run), strict=True)
            if has_band:  # which for a lone period is a bar
                band = go.Scatter(x=x + x[::-1], y=low + high[::-1], mode="lines", **common)
                band.update(fill="toself", fillcolor=colour, opacity=0.2, hoverinfo="skip")
                figure.add_trace(band.update(line_width=8 * (len(x) == 1), showlegend=False))
        marker = {
            "size": 8,
            "symbol": ["circle-open" if pd.isna(y) else "circle" for y in rows.low],
        }
        line = go.Scatter(x=[*rows.x], y=[*rows.estimate], mode="lines+markers", marker=marker)
        figure.add_trace(line.update(name=name, **common))
    figure.update_layout(yaxis_title="estimate, with its 95% interval")
    ticks = [*map(as_text, places.index)]
    return figure.update_xaxes(title=as_text(by), tickvals=[*places], ticktext=ticks)
