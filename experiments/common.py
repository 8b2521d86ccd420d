"""What the experiment scripts share: scores, tables and figures."""

import bz2
import gzip
import lzma
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.ticker import LogLocator

import nnlm_jax

plt.rcParams["text.parse_math"] = False  # a label may hold a dollar sign

Curves = dict[str, list[tuple[float, float]]]


def read_text(file: Path) -> str:
    """A UTF-8 file, plain or compressed."""
    opener = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}.get(file.suffix, open)
    with opener(file, "rt", encoding="utf-8-sig") as stream:
        return stream.read()


def vector_scores(wv: nnlm_jax.Vectors, tests: Path) -> dict[str, float]:
    accuracy, sections = wv.evaluate_word_analogies(tests / "questions-words.txt", 30_000)
    found = {"analogies": accuracy}
    grammar = [section for section in sections if section["section"].startswith("gram")]
    right, wrong = (sum(len(s[key]) for s in grammar) for key in ("correct", "incorrect"))
    if right + wrong:
        found["syntactic"] = right / (right + wrong)
    for file in sorted(tests.glob("*.tsv")):
        found[file.stem] = wv.evaluate_word_pairs(file)[1][0]
    return found


def as_cell(value: object) -> object:
    """A corpus's token, such as =1+1, must not run as a formula in a spreadsheet."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[-=+@\t\r']", value) else value


def save_table(rows: list[dict], path: Path) -> None:
    table = pd.DataFrame(rows)
    print(table.round(3).to_string(index=False, na_rep=""), end="\n\n", flush=True)
    table.map(as_cell).rename(columns=as_cell).to_csv(path, index=False)


def save_curves(curves: Curves, x: str, y: str, path: Path, **scales: str) -> None:
    _, axes = plt.subplots(figsize=(6.4, 3.8))
    draw_curves(axes, curves, x, y, **scales)
    _save(axes, path)


def draw_curves(axes: plt.Axes, curves: Curves, x: str, y: str, **scales: str) -> None:
    for label, points in curves.items():
        axes.plot(*zip(*points, strict=True), "o-", label=label, markersize=4)
    axes.set(xlabel=x, ylabel=y, **scales or {"xlim": (0, None)})
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":  # plain numbers, not powers of ten
            few_decades = axis.get_data_interval()[1] < 1000 * axis.get_data_interval()[0]
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if few_decades else (1,)))
            axis.set(major_formatter="{x:,g}", minor_formatter="")


def save_bars(groups: dict[str, dict[str, float]], x: str, path: Path) -> None:
    table = pd.DataFrame(groups).T
    axes = table.plot.barh(xlabel=x, width=0.8, figsize=(6.4, 1 + 0.13 * (table.size + len(table))))
    axes.invert_yaxis()
    _save(axes, path)


def save_scatter(clouds: dict[str, tuple], x: str, y: str, path: Path) -> None:
    """A panel for each cloud of points, with the line on which they would be equal."""
    size = 3.2 * len(clouds), 3.2
    figure, panels = plt.subplots(
        1, len(clouds), sharex=True, sharey=True, figsize=size, squeeze=False
    )
    for axes, (title, points) in zip(panels[0], clouds.items(), strict=True):
        axes.hexbin(*points, gridsize=60, bins="log", mincnt=1, cmap="Blues")
        axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
        axes.set(title=title, xlabel=x, ylabel=y)
        axes.label_outer()
    figure.savefig(path, dpi=130, bbox_inches="tight")
    plt.close(figure)


def _save(axes: plt.Axes, path: Path) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.figure.savefig(path, dpi=130, bbox_inches="tight")
    plt.close(axes.figure)
