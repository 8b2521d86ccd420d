"""A sweep's folder: what it searches, how each trial ended, and their ranks. See docs/sweeps.md."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

import filelock

from nnlm_jax.migration import FORMAT_VERSION, migrated_sweep
from nnlm_jax.support.console import as_cell
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.outputs import replacing
from nnlm_jax.support.settings import hashable
from nnlm_jax.training.metrics import METRICS

if TYPE_CHECKING:
    import pandas as pd

# The table's own, beside the settings that are searched and the metric.
COLUMNS = ("trial", "status", "rank", "group", "seconds", "run", "note", "seeds", "sd")
DATA = "data"  # the axis whose values name texts
# In the record of a setting's later seed: the number of its first trial.
REPEATS = "repeats trial"
_CONTENT = "the content of"  # begins the name of a test set's digest in the plan
_WORSE = ("complete", "unfinished", "pruned", "failed")


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.journal = self.path / "journal.log"
        self._record = self.path / "sweep.json"

    def exists(self) -> bool:
        return self._record.is_file()

    def trial(self, number: int) -> Path:
        return self.path / f"trial-{number:03d}"

    def lock(self, name: object = "sweep") -> filelock.BaseFileLock:
        """It is freed when its holder dies, which tells a killed trial from a running one."""
        return filelock.FileLock(self.path / ".locks" / str(name))

    def claim(self, plan: dict[str, Any]) -> None:
        """Makes the folder for this plan, or checks that it was made for it or for a part of it."""
        if self.path.is_file() or (not self.exists() and any(self.path.glob("[!.]*"))):
            raise UserError(f"{self.path} exists and is not a sweep. Choose another --out.")
        with self.lock():
            if not self.exists():
                self._write({"format_version": FORMAT_VERSION, "plan": plan, "trials": []})
            record = self.read(plan["model"])
            known = {name: plan[name] for name in plan if name.startswith((DATA, _CONTENT))}
            grown = known | record["plan"] | _growth(record["plan"], plan)
            was, now = _flat(grown), _flat(plan)
            # A setting that only one release knows has its default in the other.
            if differences := [
                f"{name} is {now[name]}, was {was[name]}"
                for name in was
                if name in now and name != "seeds" and was[name] != now[name]
            ]:
                raise UserError(
                    f"{self.path} holds another sweep: {'; '.join(differences)}. "
                    "Choose another --out."
                )
            self._write(record | {"plan": grown})

    def read(self, own_class: str | None = None) -> dict[str, Any]:
        try:
            record = json.loads(self._record.read_bytes())
            if record["format_version"] <= FORMAT_VERSION:
                return migrated_sweep(record, any(self.path.glob("*/config.json")), own_class)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.path} is not a sweep, or is damaged: {error!r}.") from error
        raise UserError(f"{self.path} was saved by a newer nnlm-jax. Upgrade to open it.")

    def record(self, trials: list[dict[str, Any]]) -> None:
        """Call it under the lock."""
        self._write(self.read() | {"trials": trials})
        with replacing(self.path / "results.csv") as file:
            table = self.table().map(as_cell).rename(columns=as_cell)
            file.write(table.to_csv(index=False).encode())

    def rescore(self, scores: dict[int, dict[str, float]]) -> None:
        """Keeps each complete trial's scores on the questions that all of them can answer."""
        with self.lock():
            self._write((record := self.read()) | {"rescored": scores})
            self.record(record["trials"])

    def table(self) -> "pd.DataFrame":
        """Best first. Trials are ranked only within a group, whose scores compare."""
        import pandas as pd

        record = self.read()
        metric, search = record["plan"]["metric"], record["plan"]["search"]
        rows, columns = record["trials"], ["trial", "status", "rank", "group", *search, metric]
        if scores := rescored(record):
            rows = [row | {"group": "all"} | scores.get(str(row["trial"]), {}) for row in rows]
        if "seeds" in record["plan"]:
            rows = [_over_seeds(trials, metric, search) for trials in _by_setting(rows).values()]
            columns += ["sd", "seeds"]
        rows = [{name: hashable(cell) for name, cell in row.items()} for row in rows]
        table = pd.DataFrame(rows, dtype=object)
        table = table.reindex(columns=list(dict.fromkeys([*columns, *table])))
        table = table.astype({"trial": int, metric: float}).infer_objects()
        table["group"] = pd.Series(pd.factorize(table["group"])[0] + 1, dtype="Int64").replace(
            0, None
        )
        finished = table[metric].where(table["status"] == "complete").groupby(table["group"])
        ascending = not highest_first(record["plan"])
        table["rank"] = finished.rank("first", ascending=ascending).astype("Int64")
        table = table.sort_values(["group", "rank", "trial"], ignore_index=True)
        return table if table["group"].nunique() > 1 else table.drop(columns="group")

    def settings(self) -> dict[int, list[Path]]:
        """By its first trial's number, the runs of each setting's seeds."""
        return {
            first: [self.trial(row["trial"]) for row in rows]
            for first, rows in _by_setting(self.read()["trials"]).items()
        }

    def names(self, with_seeds: bool) -> dict[str, str]:
        """For each trial's folder in a sweep over texts: its text and other searched values."""
        record = self.read()
        if DATA not in (search := record["plan"]["search"]):
            return {}
        axes = [name for name in search if name not in (DATA, "seed") and len(search[name]) > 1]
        axes += ["seed"] * (with_seeds and (record["plan"].get("seeds", 1) > 1 or "seed" in search))
        first = record["plan"]["settings"].get("seed", 0)
        return {
            self.trial(row["trial"]).name: ", ".join(
                [row[DATA], *(f"{name} {row.get(name, seed)}" for name in axes)]
            )
            for rows in _by_setting(record["trials"]).values()
            for seed, row in enumerate(rows, first)
        }

    def best(self) -> Path:
        """The best setting's first seed, and not its luckiest."""
        table = self.table()
        winners = [self.trial(number) for number in table["trial"][table["rank"] == 1]]
        if not winners:
            raise UserError(f"No trial of {self.path} has finished. See its results.csv.")
        if len(winners) > 1:
            raise UserError(
                f"The trials of {self.path} differ in vocabulary or validation text, so none is "
                f"the best. The best of each group are {listed(path.name for path in winners)}."
            )
        return winners[0]

    def _write(self, record: dict[str, Any]) -> None:
        with replacing(self._record) as file:
            file.write(json.dumps(record, indent=2).encode() + b"\n")


def title_of(run: Path, with_seed: bool = True) -> str:
    """What tables and plots call a run: its folder's name, or in a sweep over texts its text's."""
    run = run.resolve()
    names = sweep.names(with_seed) if (sweep := SweepFolder(run.parent)).exists() else {}
    return names.get(run.name, run.name)


def highest_first(plan: dict[str, Any]) -> bool:
    """Only a metric of the user's own has its direction in the plan."""
    known = METRICS.get(plan["metric"])
    return known.highest_first if known else plan["highest first"]


def rescored(record: dict[str, Any]) -> dict[str, Any]:
    """What `rescore` has kept, unless a trial has finished since."""
    done = {str(row["trial"]) for row in record["trials"] if row["status"] == "complete"}
    return scores if (scores := record.get("rescored", {})).keys() == done else {}


def is_grid(search: Mapping[str, Any]) -> bool:
    return all(isinstance(values, list) for values in search.values())


def _growth(was: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """What a plan may gain: seeds, values in a grid, and a new name for a known test set."""
    gained = {"seeds": max(now["seeds"], was.get("seeds", 1))} if "seeds" in now else {}
    if any(name.startswith(_CONTENT) for name in was):
        gained["test set"] = now["test set"]
    old, new = was["search"], now["search"]
    if is_grid(old) and is_grid(new) and old.keys() == new.keys():
        gained["search"] = {
            name: old[name] + [x for x in new[name] if x not in old[name]] for name in old
        }
    return gained


def _by_setting(trials: list[dict[str, Any]]) -> dict[int, list[dict[str, Any]]]:
    settings: dict[int, list[dict[str, Any]]] = {}
    for row in trials:
        settings.setdefault(row.get(REPEATS, row["trial"]), []).append(row)
    return settings


def _over_seeds(trials: list[dict[str, Any]], metric: str, search: Iterable[str]) -> dict[str, Any]:
    """A setting's row. One seed that failed fails it: the rest alone would flatter it."""
    worst = max(trials, key=lambda row: _WORSE.index(row["status"]))
    done = [row for row in trials if row["status"] == "complete"] or trials[:1]
    scores: dict[str, list[Any]] = {
        name: [row.get(name) for row in done]
        for name in done[0]
        if name not in (*COLUMNS, *search, REPEATS)
    }
    row = trials[0] | {name: None if None in all_ else fmean(all_) for name, all_ in scores.items()}
    row |= {name: worst[name] for name in ("status", "note") if name in worst}
    row["seconds"] = round(sum(trial.get("seconds", 0) for trial in trials), 1)
    spread = stdev(scores[metric]) if len(done) > 1 else math.nan
    return row | {"sd": spread, "seeds": sum(trial["status"] == "complete" for trial in trials)}


def _flat(plan: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in plan.items() if name != "settings"} | plan["settings"]
