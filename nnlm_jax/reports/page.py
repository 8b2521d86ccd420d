"""`report`: one HTML file, which holds its figures, their library and its data."""

import html
import json
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from nnlm_jax.analysis.comparison import Comparison
from nnlm_jax.analysis.gains import extremes
from nnlm_jax.config import VectorTests
from nnlm_jax.reports import figures
from nnlm_jax.reports.histories import History, Runs, folder_of, histories
from nnlm_jax.reports.tables import shown
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import config_classes
from nnlm_jax.runs.run import Models, Run, load
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.files import check_output, check_suffix, replacing
from nnlm_jax.vectors.queries import Vectors
from nnlm_jax.vectors.table import unit

_SEARCHED_WORDS = 20_000
_NEIGHBOURS = 10
_MOST_COMPARED = 60  # runs, each of which must score the text
_WORDS_AT_ONCE = 512


def report(*runs: Runs, out: str | os.PathLike[str] = "report.html", model: Models = None) -> Path:
    """Writes one HTML file that works offline, and gives its path. It needs the `plot` extra.

    Args:
        *runs: Runs, their folders, or sweeps' folders. The map of words is of the first that has
            vectors and can be opened.
        out: The HTML file to write. A run's input, or any run's own file, is refused.
        model: As for `load`. The comparison and the map need it.
    """
    from plotly.offline import get_plotlyjs

    found, sections = histories(*runs), []
    inputs = [*map(str, map(folder_of, runs)), *(file for run in found for file in run.inputs)]
    check_output(path := Path(out).expanduser(), inputs := [*dict.fromkeys(inputs)])
    check_suffix(path, "an HTML page", (".html", ".htm"), "A browser can print it as a PDF.")
    for sweep in (s for s in map(SweepFolder, map(folder_of, runs)) if s.exists()):
        table = _table(sweep.table().drop(columns="run", errors="ignore"))
        title = f"Sweep {sweep.path.resolve().name}"
        drawn = _figure(figures.sweep_scores(sweep.path)) if sweep.read()["plan"]["search"] else ""
        sections.append(_section(title, table, drawn))
    if 1 < len(found) <= _MOST_COMPARED:
        sections += _compared(runs, model)
    if any(history.scores or len(history.metrics) > 1 for history in found):
        sections.append(_section("Learning curves", _figure(figures.learning_curves(*runs))))
    settings = figures.settings_table(*runs)
    if len(found) == 1:
        sections.append(_section("Settings", _table(settings.T.reset_index(names="setting"))))
    else:
        note = "<p>Perplexities compare only within one text.</p>" if "text" in settings else ""
        sections.append(_section("Settings that differ", note, _table(settings.reset_index())))
    kinds = config_classes(model) + [type(run.config) for run in runs if isinstance(run, Run)]
    if mapped := next((history for history in found if _has_vectors(history, kinds)), None):
        wv = load(mapped.path, model=kinds).wv
        sections.append(_section(f"Word vectors of {mapped.name}", _map(wv)))

    title = html.escape(", ".join(folder_of(run).resolve().name for run in runs))
    page = _template("report.html", title=title, plotly=get_plotlyjs(), body="\n".join(sections))
    with replacing(path, inputs) as file:
        file.write(page.encode())
    log.info(f"wrote {path}")
    return path


def _compared(runs: Sequence[Runs], model: Models) -> list[str]:
    """On validation text, as a report is for choosing."""
    try:
        comparison = Comparison(runs, split="valid", model=model)
    except UserError as error:
        log.info(f"the report has no comparison: {error}")
        return []
    if len(comparison) < 2:
        return []
    note = "Each row's difference from the first, with its 95% interval. No test split is scored."
    table = _table(shown(comparison.table()))
    sections = [_section("Comparison", f"<p>{note} {html.escape(comparison.caveat)}</p>", table)]
    if comparison.has_gains:
        tables = comparison.gains("frequency"), extremes(comparison.gains("word"))
        drawn = _figure(figures.gains_figure(comparison))
        sections.append(_section("Where it gains", drawn, *map(_table, tables)))
    return sections


def _has_vectors(history: History, kinds: list[Any]) -> bool:
    folder = RunFolder(history.path)
    if (kind := folder.kind(kinds)) is None:
        log.info(f"no map of {history.name}'s words without its model's class, as --model")
    return bool(kind and issubclass(kind, VectorTests) and folder.checkpoints.steps())


def _template(name: str, **parts: str) -> str:
    return Template((files("nnlm_jax.reports") / "templates" / name).read_text("utf-8")).substitute(
        parts
    )


def _section(title: str, *parts: str) -> str:
    return f"<section><h2>{html.escape(title)}</h2>{''.join(parts)}</section>"


def _table(table: pd.DataFrame) -> str:
    def text(cell: Any) -> str:
        return "" if pd.isna(cell) else f"{cell:.5g}" if isinstance(cell, float) else str(cell)

    cells = table.astype(object).map(text)
    return f'<div class="wide">{cells.to_html(index=False, border=0)}</div>'


def _figure(figure: Any, name: str | None = None) -> str:
    config = {"displaylogo": False, "responsive": True}
    return figure.to_html(config, include_plotlyjs=False, full_html=False, div_id=name)


def _map(wv: Vectors) -> str:
    units, nearest, cosines = unit(wv.vectors[:_SEARCHED_WORDS]), [], []
    count = min(_NEIGHBOURS, len(units) - 1)
    for start in range(0, len(units), _WORDS_AT_ONCE):
        distances = units[start : start + _WORDS_AT_ONCE] @ -units.T
        np.fill_diagonal(distances[:, start:], np.inf)
        near = np.argpartition(distances, count, axis=1)[:, :count]
        near = np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(1), 1)
        nearest += near.tolist()
        cosines += (-np.take_along_axis(distances, near, 1)).astype(float).round(2).tolist()
    data = {"words": wv.index_to_key[: len(units)], "nearest": nearest, "cosines": cosines}
    return _template(
        "map.html",
        figure=_figure(figures.word_map(wv, punctuation=True), "map"),  # so a dot has its row
        searched=f"{len(units):,}",
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
