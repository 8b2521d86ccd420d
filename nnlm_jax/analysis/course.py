"""`course`: any measure over the course of training."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nnlm_jax.analysis.rows import Row, add_to_row, entries
from nnlm_jax.inference.predictor import share_programs
from nnlm_jax.runs.run import Folder, Models, Run, load
from nnlm_jax.support.console import each_message_once, progress
from nnlm_jax.support.errors import UserError

COLUMNS = "run", "seed", "step", "tokens_seen"


def course(
    measure: Callable[[Run], Any], *runs: Run | Folder, model: Models = None
) -> pd.DataFrame:
    """A row for each of every run's `steps`. Train with `snapshots`; `plots.course` draws it.

    It has `run`, `seed`, `step`, `tokens_seen`, and a column for each measure. Runs that differ
    only in seed have the same name in `run`, as they are one row of `compare`.

    Args:
        measure: A function of a `Run`. It gives a dict or a `Series` of numbers, or one number,
            whose column has the function's name.
        *runs: Runs, their folders, or sweeps' folders, which give their finished trials.
        model: As for `load`.
    """
    if not callable(measure) or not (given := list(entries(runs, model, "utf-8", False))):
        raise UserError("Give a function of a run, and then one or more runs.")
    settings, names, rows = list[Row](), list[str](), []
    compiled = None
    with each_message_once(), progress("measuring", total=len(given), unit=" runs") as bar:
        for entry in given:
            if not isinstance(run := entry.open(), Run):
                raise UserError("Only a run that was trained here has a course of training.")
            number = settings.index(add_to_row(settings, entry.name, run))
            if number == len(names):
                names.append(str(run.path) if entry.name in names else entry.name)
            if not compiled or compiled[0] != number or run.spec.artifacts:  # such as a tree
                compiled = number, run
            seed = run.config.as_saved().get("seed")
            for step in run.steps:
                share_programs(then := load(run.path, step, model=type(run.config)), compiled[1])
                facts = zip(COLUMNS, (names[number], seed, step, then.tokens_seen), strict=True)
                rows.append(dict(facts) | _numbers(measure, then))
            bar.update()
    return pd.DataFrame(rows)


def _numbers(measure: Callable[[Run], Any], run: Run) -> dict[Any, float]:
    found, name = measure(run), getattr(measure, "__name__", "")
    if not isinstance(found, Mapping | pd.Series):
        found = {name if name.isidentifier() else "measure": found}
    if any(np.ndim(x) or np.asarray(x).dtype.kind in "OSUc" for _, x in found.items()):
        raise UserError(f"The measure must give a number, or a dict of them, not {found!r:.60}.")
    return {f"{key} measured" if key in COLUMNS else key: float(x) for key, x in found.items()}
