"""Any measure of a run along the course of its training."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nnlm_jax.reports.histories import names_of
from nnlm_jax.runs.model_classes import config_classes
from nnlm_jax.runs.restore import Folder, folder_of
from nnlm_jax.runs.run import Models, Run, load
from nnlm_jax.support.charts import COLOURS, as_text, go, styled
from nnlm_jax.support.errors import UserError


def course(measure: Callable[[Run], Any], *runs: Run | Folder, model: Models = None) -> go.Figure:
    """A measure against the tokens seen, at each of a run's `steps`. Train with `snapshots`.

    The axis is logarithmic, with the untrained weights set apart at its left, as 0.

    Args:
        measure: A function of a `Run`. It gives a number, or a dict or a `Series` of them, of which
            each gets a line.
        *runs: Runs, or their folders.
        model: As for `load`.
    """
    if not callable(measure) or not runs:
        raise UserError("Give a function of a run, and then one or more runs.")
    given = [run for run in runs if isinstance(run, Run)]
    if not all(run.steps for run in given):
        raise UserError("Only a run that was trained here has a course of training.")
    kinds = config_classes(model) + [type(run.config) for run in given]
    folders = [folder_of(run.path if isinstance(run, Run) else run) for run in runs]
    tables = {}
    for name, folder in zip(names_of([each.path for each in folders]), folders, strict=True):
        steps = folder.steps() or [1]  # for `load` to say why there are none
        each = (load(folder.path, step, model=kinds) for step in steps)
        tables[name] = pd.DataFrame({run.tokens_seen: _numbers(measure(run)) for run in each}).T

    seen = [tokens for table in tables.values() for tokens in table.index if tokens] or [1]
    zero = min(seen) / 5
    figure = styled(go.Figure(), 420)
    for name, table in tables.items():
        for column in table:
            label = ": ".join(filter(None, [name if len(tables) > 1 else "", str(column)]))
            trace = go.Scatter(x=[tokens or zero for tokens in table.index], y=list(table[column]))
            trace.update(name=as_text(label or name), mode="lines+markers")
            trace.update(customdata=list(table.index), hovertemplate="%{customdata:,}: %{y:.4g}")
            figure.add_trace(trace.update(line_color=COLOURS[len(figure.data) % len(COLOURS)]))
    powers = range(math.ceil(math.log10(min(seen) / 2)), int(math.log10(max(seen))) + 1)
    ticks = {zero: "0"} | {10**n: f"{10**n:,}" for n in powers}
    return figure.update_xaxes(
        type="log", title="tokens seen", tickvals=[*ticks], ticktext=[*ticks.values()]
    )


def _numbers(found: Any) -> dict[Any, float]:
    named = dict(found.items()) if isinstance(found, Mapping | pd.Series) else {"": found}
    if any(np.ndim(x) or np.asarray(x).dtype.kind in "OSUc" for x in named.values()):
        raise UserError(f"The measure must give a number, or a dict of them, not {found!r:.60}.")
    return {name: float(x) for name, x in named.items()}
