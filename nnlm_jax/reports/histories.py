"""What runs were set to and what they measured, read without their weights."""

import os
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.sweep_folder import METRICS, SweepFolder
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.metrics import Metric, ranked_steps, read_metrics

Runs = Run | str | os.PathLike[str]  # a run, its folder, or a sweep's folder


@dataclass(frozen=True)
class History:
    name: str
    path: Path
    settings: dict[str, Any]
    fingerprint: str
    vocab_size: int
    metrics: list[Metric]

    @property
    def objective(self) -> str:
        """Training losses compare only under the same one."""
        return " ".join(filter(None, map(self.settings.get, ("model", "head"))))

    @property
    def scores(self) -> Metric:
        """At the best epoch or, without validation, the last; each beside its coverage."""
        epochs = {line["step"]: line for line in self.metrics if METRICS.keys() & line}
        line = epochs.get(next(iter(ranked_steps(self.metrics)), max(epochs, default=0)), {})
        return {name: x for name, x in line.items() if name in METRICS or "coverage" in name}


def folder_of(run: Runs) -> Path:
    return run.path if isinstance(run, Run) else Path(run).expanduser()


def histories(*runs: Runs) -> list[History]:
    """A sweep stands for its trials, best first."""
    paths: list[Path] = []
    for path in map(folder_of, runs):
        if (sweep := SweepFolder(path)).exists():
            trials = map(sweep.trial, sweep.table()["trial"])
            paths += [trial for trial in trials if (trial / "config.json").exists()]
        else:
            paths.append(path)
    if not paths:
        raise UserError("There is no run to show: name a run, or a sweep that has trials.")
    paths = list(dict.fromkeys(paths))
    uses = Counter(path.resolve().name for path in paths)
    return [_history(p, p.resolve().name if uses[p.resolve().name] == 1 else str(p)) for p in paths]


def _history(path: Path, name: str) -> History:
    folder = RunFolder(path)
    saved = folder.read()
    free = saved.config.names("free")
    settings = {key: value for key, value in asdict(saved.config).items() if key not in free}
    settings = {"model": saved.model, "data": Path(saved.source or "").name} | settings
    metrics = read_metrics(folder.metrics)
    return History(name, path, settings, saved.fingerprint, len(saved.vocab), metrics)
