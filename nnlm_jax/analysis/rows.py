"""What `compare` is given, and which of those runs share a row, as seeds of one setting."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nnlm_jax.analysis.mixtures import Mixture
from nnlm_jax.analysis.significance import Scores
from nnlm_jax.runs.checks import Fingerprint, is_edited
from nnlm_jax.runs.model_classes import config_classes
from nnlm_jax.runs.run import Models, Run, load
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import hashable
from nnlm_jax.training.metrics import best_steps
from nnlm_jax.vectors.queries import Vectors, load_vectors


@dataclass
class Row:
    name: str
    settings: dict[str, Any]
    text: str  # the fingerprint of what it was trained on
    parameters: int
    code: Fingerprint  # of a user's model, without what the seed changes
    seeds: list[int | None] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    scored: list[list[Any]] = field(default_factory=list)  # by seed, then by measure

    def scores(self, measure: int) -> Scores:
        each = [scored[measure] for scored in self.scored]
        return Scores(np.array([s.whole for s in each]), np.array([s.less_one for s in each]))


def add_to_row(rows: list[Row], name: str, run: Run | Vectors) -> Row:
    """To the row of its other seeds, or else to a new one."""
    if isinstance(run, Vectors):
        settings = {"model": "vectors", "dim": run.vector_size}
        rows.append(Row(name, settings, "", run.vectors.size, {}, [None], [math.nan]))
        return rows[-1]
    saved = run.spec
    settings = _settings(run)
    seed = settings.pop("seed", None)
    code = {part: x for part, x in (saved.code_fingerprint or {}).items() if part != "loss"}
    same = (r for r in rows if (r.settings, r.text) == (settings, saved.fingerprint))
    alike = (r for r in same if r.code.keys() == code.keys() and not is_edited(r.code, code))
    # The same seed twice is no evidence of how seeds differ.
    if (row := next((r for r in alike if seed not in r.seeds), None)) is None:
        leaves = jax.tree.leaves(run.params)
        size = sum(leaf.size for leaf in leaves if leaf.dtype.kind == "f")
        rows.append(row := Row(name, settings, saved.fingerprint, size, code))
    row.seeds.append(seed)
    row.seconds.append(run.training_seconds)
    return row


def named(
    runs: Sequence[Any], model: Models, encoding: str, of_vectors: bool
) -> Iterator[tuple[str, Run | Vectors]]:
    """Each is opened in its turn. With `of_vectors`, a file holds vectors, and else n-grams."""
    kinds = config_classes(model) + [type(run.config) for run in runs if isinstance(run, Run)]
    for number, run in enumerate(runs, 1):
        if isinstance(run, list | tuple):
            yield from named(run, kinds, encoding, of_vectors)
        elif isinstance(run, Run):
            yield "mixture" if isinstance(run, Mixture) else run.path.resolve().name, run
        elif isinstance(run, Vectors):
            yield f"vectors {number}", run
        elif not isinstance(run, str | os.PathLike):
            raise UserError(f"compare takes runs, Vectors and their paths, not {run!r:.60}.")
        elif str(run).startswith("hf:") and not of_vectors:
            yield Path(str(run)).name, load(run)
        elif of_vectors and not Path(run).expanduser().is_dir():
            yield Path(run).name, load_vectors(run, encoding)
        elif (sweep := SweepFolder(run)).exists():
            table, settings = sweep.table().sort_values("trial"), sweep.settings()
            finished = table["trial"][table["status"] == "complete"].tolist()
            if len(finished) < len(table):
                log.warning(f"left out: {len(table) - len(finished)} incomplete trials of {run}")
            for first in finished:
                name = sweep.path.resolve().name
                if len(table) > 1:
                    name += f"/{settings[first][0].name}"
                yield from ((name, load(path, model=kinds)) for path in settings[first])
        else:
            yield Path(run).expanduser().resolve().name, load(run, model=kinds, encoding=encoding)


def _settings(run: Run) -> dict[str, Any]:
    """A mixture or an ARPA file has no metrics, and no settings of its own."""
    saved = run.spec
    if not run.metrics:
        return {"model": saved.name}
    free, settings = saved.config.names("free"), saved.config.as_saved()
    own = {name: hashable(value) for name, value in settings.items() if name not in free}
    earlier = tuple(epochs for _, epochs in saved.extended)
    best = best_steps(run.metrics)[:1] or [run.step]
    is_whole = saved.has_finished(run.metrics) and [run.step] == best
    history: dict[str, Any] = {"extended_from": earlier or None}
    history["at_step"] = None if is_whole else run.step
    # Of a loop that names no settings, nothing shows that two runs are seeds of the same one.
    history["own_loop"] = saved.own_loop and (bool(saved.loop_settings) or run.path.resolve().name)
    loop = {f"loop_{name}": hashable(value) for name, value in saved.loop_settings.items()}
    return {"model": saved.name} | own | saved.retired | history | loop
