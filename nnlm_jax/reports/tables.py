"""A table as Markdown, LaTeX or CSV. Whatever its cells hold stays text."""

import re
from typing import Any, Literal

import pandas as pd

from nnlm_jax.support.console import as_cell, inert

Form = Literal["markdown", "latex", "csv"]

_METRICS = (
    *("perplexity", "bits_per_byte", "accuracy", "minimal_pairs_accuracy"),
    *("analogy_accuracy", "pairs_spearman"),
)
_BESIDE_A_METRIC = ("sd", "difference", "low", "high")
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"[": "{[}", "*": "{*}"},  # which would join the \\ before them
}


def formatted(table: pd.DataFrame, form: Form) -> str:
    if form == "csv":
        rows = [[*map(_for_a_spreadsheet, row)] for row in [[*table], *table.astype(object).values]]
        cells = pd.DataFrame(rows, dtype=object)  # or whole numbers beside a gap would turn float
        return cells.to_csv(index=False, header=False, lineterminator="\n").rstrip("\n")
    numeric = [table[name].dtype.kind in "if" for name in table]
    rows = [[*table], *shown(table).to_numpy().tolist()]
    return (_latex if form == "latex" else _markdown)(rows, numeric)


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """Its cells as text, rounded for a person."""
    columns, decimals = {}, {"seconds": 1, "total": 1}
    decimals |= dict.fromkeys(("gain", "tie_share", "unknown_share", "seen_share"), 3)
    for name in table:
        if name in _METRICS:  # five digits, and as many decimals in all that is said of it
            places = 5 - len(f"{table[name].abs().max():.0f}")
            beside = (prefix + each for prefix in ("", "pairs_") for each in _BESIDE_A_METRIC)
            decimals |= dict.fromkeys((name, *beside), max(places, 0))
        columns[name] = [_cell(value, name, decimals.get(name)) for value in table[name]]
    return pd.DataFrame(columns, dtype=object)


def _for_a_spreadsheet(value: Any) -> Any:
    return as_cell(inert(value)) if isinstance(value, str) else value


def _cell(value: Any, column: str, decimals: int | None) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return inert(str(value))
    if column in ("p", "pairs_p"):
        return f"{value:.3f}" if value >= 0.001 else "< 0.001"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,g}" if decimals is None else f"{value:,.{decimals}f}"


def _markdown(rows: list[list[str]], numeric: list[bool]) -> str:
    marks = r"[\\|*`\[\]$~&]|<(?! )|(?<![^\W_])_|_(?![^\W_])"
    rows = [[re.sub(marks, r"\\\g<0>", cell) for cell in row] for row in rows]
    columns = [
        (max(3, *map(len, cells)), right) for *cells, right in zip(*rows, numeric, strict=True)
    ]
    rows.insert(1, ["-" * (width - right) + ":" * right for width, right in columns])
    return "\n".join(
        "| "
        + " | ".join(
            (cell.rjust if right else cell.ljust)(width)
            for cell, (width, right) in zip(row, columns, strict=True)
        )
        + " |"
        for row in rows
    )


def _latex(rows: list[list[str]], numeric: list[bool]) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"^-(?=\d)", "$-$", cell.translate(str.maketrans(_LATEX)))

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    begin = r"\begin{tabular}{" + "".join("lr"[right] for right in numeric) + "}"
    return "\n".join(
        [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )
