"""The figure of `course`'s table."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from nnlm_jax.analysis import course as tables
from nnlm_jax.runs.run import Folder, Models, Run
from nnlm_jax.support.charts import COLOURS, as_text, cell, go, panels
from nnlm_jax.support.errors import UserError

_DASHES = "solid", "dash", "dot", "dashdot", "longdash"
_MARKS = "circle", "square", "diamond", "triangle-up", "x", "star", "cross"


def course(
    measure: Callable[[Run], Any] | pd.DataFrame, *runs: Run | Folder, model: Models = None
) -> go.Figure:
    """A panel for each measure against the tokens seen, with a line for each setting.

    A line is the mean of its seeds, and its band reaches from the lowest to the highest. The axis
    is logarithmic, with the untrained weights set apart at its left, as 0.

    Args:
        measure: The table that `nnlm_jax.course` gave, or else the function to give it.
        *runs: With a function, as for `nnlm_jax.course`.
        model: As for `load`.
    """
    is_table = isinstance(measure, pd.DataFrame) and not runs
    table: Any = measure if is_table else tables.course(measure, *runs, model=model)
    names = [name for name in table if name not in tables.COLUMNS]
    if not ({"run", "seed", "tokens_seen"} <= {*table} and names and len(table)):
        raise UserError("The table needs rows with run, seed, tokens_seen and a measure.")
    seen = [tokens for tokens in table["tokens_seen"] if tokens] or [1]
    zero, figure = min(seen) / 5, panels([as_text(name) for name in names])
    for place, name in enumerate(names):
        for number, (run, rows) in enumerate(table.groupby("run", sort=False)):
            tokens, seeds = _by_seed(rows, name)
            x, colour = [n or zero for n in tokens], COLOURS[number % len(COLOURS)]
            shared = {"name": as_text(run), "legendgroup": str(number), "showlegend": False}
            if len(seeds) > 1:
                y = [*np.nanmin(seeds, 0), *np.nanmax(seeds, 0)[::-1]]
                band = go.Scatter(x=x + x[::-1], y=y, fill="toself", fillcolor=colour, **shared)
                band.update(opacity=0.2, mode="none", hoverinfo="skip")
                figure.add_trace(band, *cell(place))
            line = go.Scatter(x=x, y=[*np.nanmean(seeds, 0)], mode="lines+markers", **shared)
            line.update(customdata=tokens, hovertemplate="%{customdata:,}: %{y:.4g}")
            line.update(line={"color": colour, "dash": _DASHES[number % len(_DASHES)]})
            line.update(marker_symbol=_MARKS[number % len(_MARKS)], showlegend=not place)
            figure.add_trace(line, *cell(place))
        next(figure.select_yaxes(None, *cell(place))).title = as_text(name)
    powers = range(math.ceil(math.log10(min(seen) / 2)), int(math.log10(max(seen))) + 1)
    ticks = ({zero: "0"} if len(seen) < len(table) else {}) | {10**n: f"{10**n:,}" for n in powers}
    figure.update_xaxes(
        type="log", title="tokens seen", tickvals=[*ticks], ticktext=[*ticks.values()]
    )
    return figure.update_layout(showlegend=True)


def _by_seed(rows: pd.DataFrame, name: str) -> tuple[list[int], np.ndarray]:
    """Seeds may have other steps, so each is read at those of the longest, as far as it goes."""
    seeds = [x.sort_values("tokens_seen") for _, x in rows.groupby("seed", dropna=False)]
    tokens = max(seeds, key=lambda x: x["tokens_seen"].max())["tokens_seen"].to_numpy()
    curves = np.array([np.interp(tokens, x["tokens_seen"], x[name]) for x in seeds])
    # Two seeds' tokens differ a little at the same snapshot.
    ends = np.array([[x["tokens_seen"].min() / 1.1, x["tokens_seen"].max() * 1.1] for x in seeds])
    return tokens.tolist(), np.where(
        (ends[:, :1] <= tokens) & (tokens <= ends[:, 1:]), curves, np.nan
    )
