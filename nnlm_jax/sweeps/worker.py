"""`sweep`: trains a run for each trial, on a corpus that is prepared once."""

import gc
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

import jax
import pandas as pd

from nnlm_jax.config import RunConfig, TextConfig, TrainConfig
from nnlm_jax.data.sources import Data, open_source
from nnlm_jax.models import config_class
from nnlm_jax.runs.run import Run, load
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.runs.trainer import Out, Text, default_out, launch
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import Unworkable, UserError, flag, listed
from nnlm_jax.sweeps.space import Space
from nnlm_jax.sweeps.study import Study, Trial
from nnlm_jax.training import hosts
from nnlm_jax.training.devices import find_devices
from nnlm_jax.training.metrics import Metric

_TEST_SETS = {"analogy_accuracy": "analogies", "pairs_spearman": "pairs", "pairs_pearson": "pairs"}


class _Pruned(Exception):
    pass


def sweep(
    model: str = "nnlm",
    search: Mapping[str, Any] | None = None,
    out: Out = None,
    data: Data = None,
    *,
    trials: int | None = None,
    metric: str | None = None,
    prune: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Runs a sweep, or goes on with the same one in `out`, and returns its trials, best first.

    `search` gives each setting a list of values, or a string "a,b,c", "low..high" or
    "log:low..high". Lists alone make a grid; a range needs `trials`, the number that the folder is
    to have in the end. `settings` are those of `train`, for every trial.
    """
    kind = config_class(model)
    space = Space(search or {}, kind, settings)
    first = kind.of(settings | space.first())
    metric = _metric(first, metric)
    if (trials is None and not space.is_grid) or (trials is not None and trials < 1):
        raise UserError("Say how many points of the ranges to try, as in --trials 20.")
    grid = space.grid(trials) if space.is_grid else []
    total = min(trials or len(grid), len(grid) or trials or 0)

    if varied := [name for name in space.axes if name in TextConfig.__annotations__]:
        if metric == "valid_perplexity" and (prune or not space.is_grid):
            raise UserError(
                f"Perplexities don't compare across {flag(varied[0])}, so they can't steer a "
                "search or prune. Sweep it in a grid of lists without --prune, or fix it."
            )
        data = _readable_again(data)
    text = Text(open_source(data, first))
    folder = SweepFolder(out or default_out(f"sweep-{model}", text.source))
    text.check_outside(folder.path)
    parent = getattr(first, "init_from", None)
    corpus = text.corpus(first, load(parent) if parent else None)[1]
    if metric in first.valid_metrics and "valid" not in corpus.splits:
        raise UserError(f"{text.source.name} has no validation text to rank the trials by.")

    if isinstance(first, TrainConfig):
        if first.coordinator or hosts.processes() > 1:
            raise UserError("A trial runs in one process. Start the same sweep on each host.")
        first = replace(first, precision=first.precision or find_devices(first.devices).precision)
    fixed = asdict(first).items()
    folder.claim(
        {
            "model": model,
            "search": space.described(),
            "metric": metric,
            "data": corpus.fingerprint,
            "test set": getattr(first, _TEST_SETS.get(metric, ""), None),
            "settings": {k: v for k, v in fixed if k not in [*space.axes, *kind.names("free")]},
        }
    )
    study = Study(folder, space, metric, getattr(first, "seed", 0))
    with closing(study.trials(total, grid)) as coming:
        for trial in coming:
            point = " ".join(f"{flag(name)} {value}" for name, value in trial.point.items())
            log.info(f"\ntrial {trial.number} ({trial.number + 1} of {total}): {point}")
            config = kind.of(settings | trial.point)
            study.finish(trial, *_try(trial, model, config, text, folder, metric, prune))
            # Each trial compiles programs of its own, which JAX would keep for good.
            jax.clear_caches()
            gc.collect()
    return folder.table()


def _try(
    trial: Trial,
    model: str,
    config: RunConfig,
    text: Text,
    folder: SweepFolder,
    metric: str,
    prune: bool,
) -> tuple[str, dict[str, Any]]:
    """Its status, and the rest of its row."""

    def watch(line: Metric) -> None:
        if trial.is_poor(line["epoch"], line[metric]) and prune:
            raise _Pruned(f"behind the median after epoch {line['epoch']}")

    path, began = folder.trial(trial.number), time.monotonic()
    try:
        status, facts = "complete", _scores(launch(model, config, text, path, began, watch), metric)
    except _Pruned as reason:
        status, facts = "pruned", _scores(load(path), metric) | {"note": str(reason)}
    except Unworkable as error:
        status, facts = "failed", {"note": str(error)}
    if status != "complete":
        log.info(f"{status}: {facts['note']}")
    return status, {"seconds": round(time.monotonic() - began, 1), "run": path.name} | facts


def _scores(run: Run, metric: str) -> dict[str, Any]:
    """Those of the checkpoint that `load` opens."""
    line = next((line for line in run.metrics if line["step"] == run.step), {})
    if metric not in line:
        raise UserError(f"{run.path} has no {metric}: is there text to validate on?")
    coverage = metric.partition("_")[0] + "_coverage"
    scores = {name: line[name] for name in (metric, coverage) if name in line}
    return scores | {"group": run._saved.fingerprint if metric == "valid_perplexity" else "all"}


def _metric(config: RunConfig, name: str | None) -> str:
    possible = list(config.valid_metrics)
    possible += [metric for metric, file in _TEST_SETS.items() if getattr(config, file, None)]
    if not possible:
        raise UserError("Word vectors are ranked on a test set: give --analogies or --pairs.")
    if name is not None and name not in possible:
        needs = f" It needs {flag(_TEST_SETS[name])}." if name in _TEST_SETS else ""
        raise UserError(f"--metric must be one of {listed(possible)} here, not {name!r}.{needs}")
    return name or possible[0]


def _readable_again(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {split: _readable_again(rows) for split, rows in data.items()}
    return list(data) if isinstance(data, Iterator) else data
