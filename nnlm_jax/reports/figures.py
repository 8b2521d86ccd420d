"""The figures of runs and sweeps, which `plots` makes public."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from nnlm_jax.analysis.comparison import Comparison, extremes
from nnlm_jax.data.read.sources import Data
from nnlm_jax.data.vocab import EOS
from nnlm_jax.reports.histories import Runs, histories, names_of, text_names
from nnlm_jax.runs.run import Folder, Run, as_run
from nnlm_jax.runs.sweep_folder import SweepFolder, rescored
from nnlm_jax.support.charts import COLOURS, as_text, bars, cell, go, panels, styled
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import hashable
from nnlm_jax.training.metrics import COVERAGES, METRICS, MID_EPOCH, PROGRESS

_LOSS_POINTS = 200
_MOST_WITH_COUNTS = 25  # classes, above which a cell has no room for its number


def learning_curves(*runs: Runs) -> go.Figure:
    """Each score over training, and the training loss. Curves share a panel only if they compare.

    Args:
        *runs: Runs, their folders, or sweeps' folders.
    """
    found = histories(*runs)
    texts, drawn = text_names(found), defaultdict(list)
    by_tokens = any(
        each.settings.get("max_tokens") or any(MID_EPOCH in line for line in each.metrics)
        for each in found
    )
    for number, history in enumerate(found):
        text = f"{texts[history.fingerprint]}, " if len(texts) > 1 else ""
        text += f"{history.vocab_size:,} words"
        lines = pd.DataFrame(history.metrics)
        names = [name for name in lines if name not in PROGRESS | COVERAGES]
        x = _progress(lines, by_tokens)
        for metric in names:
            title = metric.replace("_", " ")
            if metric in METRICS and METRICS[metric].within_vocabulary:
                title += f" ({text})"
            scored = lines.dropna(subset=metric)
            drawn[0, title].append((number, x[scored.index], scored[metric], "lines+markers"))
        if "loss" in lines:
            title = f"training loss ({history.objective}, {text})"
            drawn[1, title].append((number, *_smoothed_loss(lines, x), "lines"))
    if not drawn:
        raise UserError("These runs have no measurements to draw.")

    keys = sorted(drawn, key=lambda key: key[0])
    figure, in_legend = panels([as_text(title) for _, title in keys]), set()
    for place, key in enumerate(keys):
        for number, x, y, mode in drawn[key]:
            trace = go.Scatter(x=list(x), y=list(y), mode=mode, name=as_text(found[number].name))
            trace.update(line_color=COLOURS[number % len(COLOURS)], legendgroup=str(number))
            figure.add_trace(trace.update(showlegend=number not in in_legend), *cell(place))
            in_legend.add(number)
    return figure.update_xaxes(title_text="tokens seen" if by_tokens else "epoch")


def settings_table(*runs: Runs) -> pd.DataFrame:
    """A row for each run: the settings in which they differ (for one run, all), and its scores.

    Args:
        *runs: Runs, their folders, or sweeps' folders.
    """
    found = histories(*runs)
    names = [history.name for history in found]
    settings = pd.DataFrame([history.settings for history in found], names, dtype=object)
    if len(found) > 1:  # a setting that only one model has is no difference
        values = {
            name: {h.settings[name] for h in found if name in h.settings} for name in settings
        }
        settings = settings[[name for name in settings if len(values[name]) > 1]]
    scores = pd.DataFrame([history.scores for history in found], names)
    if "valid_perplexity" in scores and len(texts := text_names(found)) > 1:
        scores.insert(0, "text", [texts[history.fingerprint] for history in found])
        scores.insert(1, "vocab_size", [history.vocab_size for history in found])
    return pd.concat([settings, scores], axis=1).rename_axis("run")


def sweep_scores(*sweeps: Folder) -> go.Figure:
    """The score against each swept setting. Hollow marks are pruned trials.

    Trials share a panel only if their scores compare, and each sweep has its own colour.

    Args:
        *sweeps: Their folders.
    """
    folders, drawn = [*map(SweepFolder, sweeps)], defaultdict(list)
    groups: dict[tuple[str, Any], int] = {}
    for number, folder in enumerate(folders):
        record, table = folder.read(), folder.table()
        metric, search = record["plan"]["metric"], record["plan"]["search"]
        if not search:
            raise UserError(f"{folder.path} varies only the seed, so there is no setting to draw.")
        # The table numbers its groups anew for each sweep. The record says what they stand for.
        keys = {row["trial"]: (metric, hashable(row.get("group"))) for row in record["trials"]}
        keys = dict.fromkeys(keys, (metric, folder.path)) if rescored(record) else keys
        table = table.dropna(subset=metric)
        numbers = [groups.setdefault(keys[trial], len(groups) + 1) for trial in table["trial"]]
        for group, trials in table.groupby(np.array(numbers)):
            for name, values in search.items():
                drawn[group, metric, name].append((number, trials, str(values).startswith("log:")))
    if not drawn:
        raise UserError("There is no score to draw: name a sweep that has finished a trial.")

    titles = [name + f" (group {group})" * (len(groups) > 1) for group, _, name in drawn]
    figure, in_legend, names = panels(titles), set(), names_of([each.path for each in folders])
    for place, ((_, metric, name), each) in enumerate(drawn.items()):
        numeric = all(trials[name].dtype.kind in "if" for _, trials, _ in each)
        for number, trials, _ in each:
            trace = go.Scatter(
                x=[value if numeric else as_text(value) for value in trials[name]],
                y=list(trials[metric]),
                text=[f"trial {trial}" for trial in trials["trial"]],
                mode="markers",
                error_y={"array": list(trials["sd"].fillna(0))} if "sd" in trials else None,
                marker_symbol=[
                    "circle" if s == "complete" else "circle-open" for s in trials["status"]
                ],
                marker={"size": 9, "color": COLOURS[number % len(COLOURS)]},
                name=as_text(names[number]),
                legendgroup=str(number),
                showlegend=number not in in_legend,
            )
            figure.add_trace(trace, *cell(place))
            in_legend.add(number)
        scale = "log" if all(is_log for *_, is_log in each) else "linear"
        next(figure.select_xaxes(None, *cell(place))).type = scale if numeric else "category"
        next(figure.select_yaxes(None, *cell(place))).title = as_text(metric.replace("_", " "))
    return figure.update_layout(showlegend=len(folders) > 1)


def gains(*runs: Runs, words: int = 10, **options: Any) -> go.Figure:
    """Where the best of `compare`'s later rows beats its first: by frequency, and by word.

    Args:
        *runs: As for `compare`.
        words: How many to show of those that gain most, and of those that lose most.
        **options: As for `compare`.
    """
    return gains_figure(Comparison(runs, **options), words)


def gains_figure(comparison: Comparison, words: int = 10) -> go.Figure:
    bands, each = comparison.gains("frequency"), extremes(comparison.gains("word"), words)
    figure = panels(["bits a token, by the word's count in training", "bits in all, by word"])
    for place, (labels, bits) in enumerate(
        [(bands["count"], bands["gain"]), (each["word"], each["total"])]
    ):
        places, colours = list(range(len(bits))), [COLOURS[0 if x > 0 else 3] for x in bits]
        figure.add_trace(
            go.Bar(x=places, y=list(bits), marker_color=colours, name=""), *cell(place)
        )
        axis = next(figure.select_xaxes(None, *cell(place)))
        axis.update(tickvals=places, ticktext=[as_text(label) for label in labels])
    title = as_text(f"gain of {comparison.rivals}")
    return figure.update_layout(showlegend=False, title=title, margin_t=80)


def next_words(run: Run | Folder, prompt: str = "", top: int = 10) -> go.Figure:
    """The top of the softmax, as bars.

    Args:
        run: A language model's run, or its folder.
        prompt: The start of a line.
        top: How many words to show.
    """
    words, probabilities = zip(*as_run(run).predict(prompt, top), strict=True)
    return bars(words, probabilities, f"{prompt} _", "probability")


def surprisal(run: Run | Folder, line: str) -> go.Figure:
    """How many bits each token of the line costs.

    Args:
        run: A language model's run, or its folder.
        line: The text.
    """
    model = as_run(run)
    bits = [-log10 * math.log2(10) for log10, _, _ in model.full_scores(line)]
    tokens = model.reader.tokens(line, close=True)
    return bars(tokens or [EOS], bits, line, "surprisal in bits")


def _progress(lines: pd.DataFrame, by_tokens: bool) -> pd.Series:
    """How far a run has come at each line, in tokens or else in epochs."""
    if "loss" not in lines:
        return lines.get("tokens" if by_tokens else "epoch", pd.Series(np.zeros(len(lines))))
    if by_tokens:
        return lines["tokens"].fillna(0).cumsum()
    return lines["step"] / lines["step"][lines["epoch"] == 1].max()


def _smoothed_loss(lines: pd.DataFrame, x: pd.Series) -> tuple[pd.Series, pd.Series]:
    sums = lines.assign(loss=lines["loss"] * lines["tokens"], x=x)
    sums = sums.groupby(np.arange(len(lines)) * _LOSS_POINTS // len(lines))
    return sums["x"].max(), sums["loss"].sum() / sums["tokens"].sum()


def confusion(run: Run | Folder, data: Data = None, most: int = 25, **options: Any) -> go.Figure:
    """How many texts of each class were given each label. The shade is their share of the class.

    Args:
        run: A classifier's run, or its folder.
        data: As for `Run.evaluate`.
        most: Of more classes than this, it shows those that are most often confused.
        **options: As for `Run.evaluate`.
    """
    if not (model := as_run(run)).vocab.classes:
        raise UserError(f"{model.path} is a {model.name} run, which knows no classes.")
    classes = (found := model.evaluate(data, **options))["classes"]
    if "threshold" in found:
        raise UserError("With several labels a text, none is mistaken for another. See evaluate.")
    cells = [(n, name, other) for name in classes for other, n in classes[name]["given"].items()]
    mistakes = sorted((cell for cell in cells if cell[1] != cell[2]), key=lambda cell: -cell[0])
    by_mistakes = dict.fromkeys([*(name for _, *pair in mistakes for name in pair), *classes])
    names = [*classes] if len(classes) <= most else [*by_mistakes][: max(most, 2)]

    counts = [[classes[name]["given"].get(other, 0) for other in names] for name in names]
    sizes = [max(classes[name]["texts"], 1) for name in names]
    cells_drawn = go.Heatmap(
        z=[[n / size for n in row] for row, size in zip(counts, sizes, strict=True)],
        text=[[str(n or "") for n in row] for row in counts],
        texttemplate="%{text}" if len(names) <= _MOST_WITH_COUNTS else None,
        hovertemplate="%{text} texts, %{z:.0%} of the class<extra></extra>",
        colorscale="Blues",
        zmin=0,
        zmax=1,
        showscale=False,
    )
    title = f"accuracy {found['accuracy']:.1%} on {found['texts']:,} texts ({found['split']})"
    if len(names) < len(classes):
        title += f"; the {len(names)} most confused of {len(classes):,} classes"
    figure = styled(go.Figure(cells_drawn), 300 + 20 * len(names)).update_layout(title=title)
    ticks = {"tickvals": [*range(len(names))], "ticktext": [as_text(name) for name in names]}
    figure.update_xaxes(title="the label given", automargin=True, **ticks)
    return figure.update_yaxes(
        title="the true class", automargin=True, autorange="reversed", **ticks
    )
