"""What runs were set to and what they measured, read without their weights or their code."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnlm_jax.inference.predictor import Predictor
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.spec import inputs_of
from nnlm_jax.runs.sweep_folder import SweepFolder, title_of
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import hashable
from nnlm_jax.training.metrics import MetricsRecord, ranked_steps, scores_in

Runs = Run | str | os.PathLike[str]  # a run, its folder, or a sweep's folder


@dataclass(frozen=True)
class History:
    name: str
    path: Path
    settings: dict[str, Any]
    fingerprint: str
    vocab_size: int
    metrics: list[MetricsRecord]
    inputs: list[str]

    @property
    def objective(self) -> str:
        """Training losses compare only under the same one."""
        return " ".join(filter(None, map(self.settings.get, ("model", "head"))))

    @property
    def scores(self) -> MetricsRecord:
        """At the best epoch or, without validation, the last; each beside its coverage."""
        epochs = {line["step"]: line for line in self.metrics if scores_in(line)}
        line = epochs.get(next(iter(ranked_steps(self.metrics)), max(epochs, default=0)), {})
        return scores_in(line)


def folder_of(run: Runs) -> Path:
    return run.path if isinstance(run, Predictor) else Path(run).expanduser()


def histories(*runs: Runs) -> list[History]:
    """A sweep stands for its trials, best first."""
    paths: list[Path] = []
    for path in map(folder_of, runs):
        if (sweep := SweepFolder(path)).exists():
            settings = sweep.settings()
            trials = (trial for first in sweep.table()["trial"] for trial in settings[first])
            paths += [trial for trial in trials if (trial / "config.json").exists()]
        else:
            paths.append(path)
    if not paths:
        raise UserError("There is no run to show: name a run, or a sweep that has trials.")
    paths = list(dict.fromkeys(paths))
    return [*map(_history, paths, names_of(paths))]


def names_of(paths: list[Path]) -> list[str]:
    """Each run's title, or its whole path where two of them have one title."""
    uses = Counter(titles := [*map(title_of, paths)])
    return [x if uses[x] == 1 else str(path) for x, path in zip(titles, paths, strict=True)]


def text_names(found: list[History]) -> dict[str, str]:
    """By its fingerprint, each text's name, or its first run's where that doesn't tell it apart."""
    firsts = {history.fingerprint: history for history in reversed(found)}
    uses = Counter(history.settings["data"] for history in firsts.values())
    return {
        mark: name
        if (name := history.settings["data"]) and uses[name] == 1
        else f"{history.name}'s text"
        for mark, history in firsts.items()
    }


def _history(path: Path, name: str) -> History:
    folder = RunFolder(path)
    saved = folder.record()
    data, free = saved["data"], (folder.kind() or TrainConfig).names("free")
    settings = {key: hashable(value) for key, value in saved["settings"].items() if key not in free}
    settings = {
        "model": saved["model"],
        "data": data["name"] or Path(data["source"] or "").name,
    } | settings
    inputs = [str(path), *inputs_of(data["source"], saved["settings"])]
    metrics = folder.lines()
    return History(name, path, settings, data["fingerprint"], len(folder.vocab()), metrics, inputs)
