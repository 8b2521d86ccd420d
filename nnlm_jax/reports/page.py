"""`report`: one HTML file, which holds its figures, their library and its data."""

import html
import json
import os
from collections.abc import Sequence
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from nnlm_jax.analysis.comparison import Comparison, extremes
from nnlm_jax.config import SentenceTests, TextConfig, VectorTests
from nnlm_jax.data.read.sources import Data, open_source
from nnlm_jax.reports import figures
from nnlm_jax.reports.histories import History, Runs, folder_of, histories
from nnlm_jax.reports.maps import word_map
from nnlm_jax.reports.tables import shown
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import config_classes
from nnlm_jax.runs.run import Models, Run, load
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.outputs import check_output, check_suffix, replacing
from nnlm_jax.support.settings import hashable
from nnlm_jax.vectors.queries import Vectors

_SEARCHED_WORDS = 20_000
_NEIGHBOURS = 10
_MOST_COMPARED = 60  # runs, each of which must score the text
_SIDE_BY_SIDE = 6  # runs
_PROMPTS = 6


def report(
    *runs: Runs,
    out: str | os.PathLike[str] = "report.html",
    model: Models = None,
    data: Data = None,
    own_text: bool = False,
) -> Path:
    """Writes one HTML file that works offline, and gives its path. It needs the `plot` extra.

    Args:
        *runs: Runs, their folders, or sweeps' folders. The map of words is of the first that has
            vectors and can be opened.
        out: The HTML file to write. A run's input, or any run's own file, is refused.
        model: As for `load`. The comparison and the map need it.
        data: The text on which to compare them. By default, the text that they all validate on.
        own_text: Compare each on its own validation text.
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
        sections += _compared(runs, model, data, own_text)
    if any(history.scores or len(history.metrics) > 1 for history in found):
        sections.append(_section("Learning curves", _figure(figures.learning_curves(*runs))))
    sections.append(_settings(figures.settings_table(*runs), found))
    kinds = config_classes(model) + [type(run.config) for run in runs if isinstance(run, Run)]
    opened = [(history, kind) for history in found if (kind := _kind_of(history, kinds))]
    if first := next((h for h, kind in opened if issubclass(kind, SentenceTests)), None):
        table = _table(_predictions(load(first.path, model=kinds)))
        note = "<p>The prompts are the model's own samples. &lt;/s&gt; ends the line.</p>"
        sections.append(_section(f"Predictions of {first.name}", note, table))
    if mapped := next((h for h, kind in opened if issubclass(kind, VectorTests)), None):
        sections.append(
            _section(f"Word vectors of {mapped.name}", _map(load(mapped.path, model=kinds)))
        )

    title = html.escape(", ".join(folder_of(run).resolve().name for run in runs))
    page = _template("report.html", title=title, plotly=get_plotlyjs(), body="\n".join(sections))
    with replacing(path, inputs) as file:
        file.write(page.encode())
    log.info(f"wrote {path}")
    return path


def _compared(runs: Sequence[Runs], model: Models, data: Data, own_text: bool) -> list[str]:
    """By default on validation text, as a report is for choosing."""
    split = "valid" if data is None or "all" not in open_source(data, TextConfig()).splits else None
    try:
        comparison = Comparison(runs, model=model, own_text=own_text, data=data, split=split)
    except UserError as error:
        if data is not None or own_text:
            raise
        log.info(f"the report has no comparison: {error}")
        return [_section("No comparison", f"<p>{html.escape(str(error))}</p>")]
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


def _settings(table: pd.DataFrame, found: list[History]) -> str:
    """A few runs stand side by side, as there are more settings than the page has room for."""
    if len(found) > 1:
        note = "<p>Perplexities compare only within one text.</p>" if "text" in table else ""
        table = (
            table.T.reset_index(names="setting")
            if len(found) <= _SIDE_BY_SIDE
            else table.reset_index()
        )
        return _section("Settings that differ", note, _table(table))
    kind, rows = RunFolder(found[0].path).kind(), table.T.reset_index(names="setting")
    usual = {f.name: hashable(f.default) for f in fields(kind)} if kind else {}
    is_usual = np.array([name in usual and usual[name] == x for name, x in rows.to_numpy()])
    others = f"<details><summary>At their defaults</summary>{_table(rows[is_usual])}</details>"
    return _section("Settings", _table(rows[~is_usual]), others if is_usual.any() else "")


def _kind_of(history: History, kinds: list[Any]) -> type | None:
    """Its config class, if the run can be opened."""
    folder = RunFolder(history.path)
    if (kind := folder.kind(kinds)) is None:
        log.info(f"no map of {history.name}'s words without its model's class, as --model")
    return kind if folder.checkpoints.steps() else None


def _predictions(run: Run) -> pd.DataFrame:
    prompts = dict.fromkeys(run.sample(seed=n, length=n) for n in range(_PROMPTS))
    rows = [
        [f"{prompt} _", *(f"{w} {p:.1%}" for w, p in run.predict(prompt, 5))] for prompt in prompts
    ]
    return pd.DataFrame(rows, columns=["prompt", *range(1, len(rows[0]))])


def _template(name: str, **parts: str) -> str:
    return Template((files("nnlm_jax.reports") / "templates" / name).read_text("utf-8")).substitute(
        parts
    )


def _section(title: str, *parts: str) -> str:
    return f"<section><h2>{html.escape(title)}</h2>{''.join(parts)}</section>"


def _table(table: pd.DataFrame) -> str:
    def text(cell: Any) -> str:
        return "" if pd.isna(cell) else f"{cell:.5g}" if isinstance(cell, float) else str(cell)

    cells = table.astype(object).map(text).rename_axis(columns=None)  # or that gets a column
    return f'<div class="wide">{cells.to_html(index=False, border=0)}</div>'


def _figure(figure: Any, name: str | None = None) -> str:
    config = {"displaylogo": False, "responsive": True}
    return figure.to_html(config, include_plotlyjs=False, full_html=False, div_id=name)


def _map(run: Run) -> str:
    words = run.wv.index_to_key[:_SEARCHED_WORDS]
    found = Vectors(words, run.wv.vectors[: len(words)]).neighbours(_NEIGHBOURS)
    shape = len(words), min(_NEIGHBOURS, len(words) - 1)
    nearest = found["neighbour"].map(run.wv.key_to_index).to_numpy().reshape(shape)
    cosines = found["similarity"].to_numpy(float).round(2).reshape(shape)
    data = {"words": words, "nearest": nearest.tolist(), "cosines": cosines.tolist()}
    return _template(
        "map.html",
        figure=_figure(word_map(run, punctuation=True), "map"),  # so a dot has its row
        searched=f"{len(words):,}",
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
