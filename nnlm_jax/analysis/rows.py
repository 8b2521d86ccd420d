"""What `compare` is given, and which of those runs share a row, as seeds of one setting."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax

from nnlm_jax.evaluation.texts import TrainingText
from nnlm_jax.inference.predictor import Predictor
from nnlm_jax.runs.checks import Fingerprint, is_edited
from nnlm_jax.runs.folder import folder_of
from nnlm_jax.runs.model_classes import config_classes
from nnlm_jax.runs.run import Models, Run, has_folder, load
from nnlm_jax.runs.sweep_folder import DATA, SweepFolder, title_of
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import hashable
from nnlm_jax.training.metrics import best_steps
from nnlm_jax.vectors.queries import Vectors, load_vectors


@dataclass
class Row:
    name: str
    settings: dict[str, Any]
    text: str | None  # the fingerprint of what it was trained on
    parameters: int
    code: Fingerprint  # of a user's model, without what the seed changes
    seeds: list[int | None] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)  # their numbers in the comparison


class Entry(NamedTuple):
    """A model that is yet to be opened. What it has trained on can be read without its weights."""

    name: str
    open: Callable[[], Any]
    texts: Callable[[], list[TrainingText]] = list


def add_to_row(rows: list[Row], name: str, run: Predictor | Vectors) -> Row:
    """To the row of its other seeds, or else to a new one."""
    if not isinstance(run, Run):
        settings = (
            {"model": "vectors", "dim": run.vector_size}
            if isinstance(run, Vectors)
            else {"model": run.name}
        )
        size = _size(run.vectors if isinstance(run, Vectors) else run.params)
        rows.append(Row(name, settings, None, size, {}, [None], [math.nan]))
        return rows[-1]
    saved = run.spec
    settings = _settings(run)
    seed: Any = settings.pop("seed", None)
    code = {part: x for part, x in (saved.code_fingerprint or {}).items() if part != "loss"}
    same = (r for r in rows if (r.settings, r.text) == (settings, run.text.fingerprint))
    alike = (r for r in same if r.code.keys() == code.keys() and not is_edited(r.code, code))
    # The same seed twice is no evidence of how seeds differ.
    if (row := next((r for r in alike if seed not in r.seeds), None)) is None:
        rows.append(row := Row(name, settings, run.text.fingerprint, _size(run.params), code))
    row.seeds.append(seed)
    row.seconds.append(run.training_seconds)
    return row


def entries(runs: Sequence[Any], model: Models, encoding: str, of_vectors: bool) -> Iterator[Entry]:
    """With `of_vectors`, a file holds vectors, and else n-grams."""
    kinds = config_classes(model) + [type(run.config) for run in runs if isinstance(run, Run)]

    def of_folder(name: str, path: Any) -> Entry:
        return Entry(
            name, partial(load, path, model=kinds), lambda: [folder_of(path).read(kinds).text]
        )

    def opened(name: str, run: Predictor | Vectors) -> Entry:
        return Entry(name, lambda: run, lambda: [run.text] if isinstance(run, Predictor) else [])

    for number, run in enumerate(runs, 1):
        if isinstance(run, list | tuple):
            yield from entries(run, kinds, encoding, of_vectors)
        elif isinstance(run, Predictor):
            yield opened("mixture" if run.name == "mixture" else title_of(run.path, False), run)
        elif isinstance(run, Vectors):
            yield opened(f"vectors {number}", run)
        elif not isinstance(run, str | os.PathLike):
            raise UserError(f"compare takes runs, Vectors and their paths, not {run!r:.60}.")
        elif of_vectors and not Path(run).expanduser().is_dir():
            yield Entry(Path(run).name, partial(load_vectors, run, encoding))
        elif not has_folder(run):
            yield Entry(Path(run).name, partial(load, run, encoding=encoding))
        elif (sweep := SweepFolder(run)).exists():
            table, settings = sweep.table().sort_values("trial"), sweep.settings()
            finished = table["trial"][table["status"] == "complete"].tolist()
            if len(finished) < len(table):
                log.warning(f"left out: {len(table) - len(finished)} incomplete trials of {run}")
            named = sweep.names(with_seeds=False)
            for first in finished:
                name = sweep.path.resolve().name
                if len(table) > 1:
                    name += f"/{settings[first][0].name}"
                name = named.get(settings[first][0].name, name)
                yield from (of_folder(name, path) for path in settings[first])
        else:
            yield of_folder(title_of(Path(run).expanduser(), False), run)


def _size(params: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params) if leaf.dtype.kind == "f")


def _settings(run: Run) -> dict[str, Any]:
    saved = run.spec
    free, settings = saved.config.names("free"), saved.config.as_saved()
    own = {name: hashable(value) for name, value in settings.items() if name not in free}
    earlier = tuple(budget for _, budget in saved.extended)
    best = best_steps(run.metrics)[:1] or [run.step]
    is_whole = saved.has_finished(run.metrics) and [run.step] == best
    history: dict[str, Any] = {"extended_from": earlier or None}
    history["at_step"] = None if is_whole else run.step
    # Of a loop that names no settings, nothing shows that two runs are seeds of the same one.
    history["own_loop"] = saved.own_loop and (bool(saved.loop_settings) or run.path.resolve().name)
    loop = {f"loop_{name}": hashable(value) for name, value in saved.loop_settings.items()}
    text = {DATA: saved.text.name} if saved.text.name else {}
    return {"model": saved.name} | text | own | saved.retired | history | loop
