"""The figure of a classifier's mistakes."""

from typing import Any

from nnlm_jax.data.sources import Data
from nnlm_jax.runs.restore import Folder
from nnlm_jax.runs.run import Run, as_run
from nnlm_jax.support.charts import as_text, go, styled
from nnlm_jax.support.errors import UserError

_MOST_WITH_COUNTS = 25  # classes, above which a cell has no room for its number


def confusion(run: Run | Folder, data: Data = None, most: int = 25, **options: Any) -> go.Figure:
    """How many texts of each class were given each label. The shade is their share of the class.

    Args:
        run: A classifier's run, or its folder.
        data: As for `Run.evaluate`.
        most: Of more classes than this, it shows those that are most often confused.
        **options: As for `Run.evaluate`.
    """
    if not (run := as_run(run)).vocab.classes:
        raise UserError(f"{run.path} is a {run.spec.name} run, which knows no classes.")
    classes = (found := run.evaluate(data, **options))["classes"]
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
