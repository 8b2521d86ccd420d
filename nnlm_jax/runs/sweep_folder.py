"""A sweep's folder: what it searches, how each trial ended, and their ranks. See docs/sweeps.md."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from nnlm_jax.support.console import as_cell
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import replacing
from nnlm_jax.support.settings import hashable
from nnlm_jax.training.metrics import METRICS

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1

# The table's own, beside the settings that are searched and the metric.
COLUMNS = ("trial", "status", "rank", "group", "seconds", "run", "note")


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
        """Makes the folder for this plan, or checks that it was made for it."""
        if self.path.is_file() or (not self.exists() and any(self.path.glob("[!.]*"))):
            raise UserError(f"{self.path} exists and is not a sweep. Choose another --out.")
        with self.lock():
            if not self.exists():
                self._write({"format_version": FORMAT_VERSION, "plan": plan, "trials": []})
            was, now = (_flat(each) for each in (self.read()["plan"], plan))
        # A setting that only one release knows has its default in the other.
        if differences := [
            f"{name} is {now[name]}, was {was[name]}"
            for name in was
            if name in now and was[name] != now[name]
        ]:
            raise UserError(
                f"{self.path} holds another sweep: {'; '.join(differences)}. Choose another --out."
            )

    def read(self) -> dict[str, Any]:
        try:
            record = json.loads(self._record.read_bytes())
            newer = record["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.path} is not a sweep, or is damaged: {error!r}.") from error
        if newer:
            raise UserError(f"{self.path} was saved by a newer nnlm-jax. Upgrade to open it.")
        return record

    def record(self, trials: list[dict[str, Any]]) -> None:
        """Call it under the lock."""
        self._write(self.read() | {"trials": trials})
        with replacing(self.path / "results.csv") as file:
            table = self.table().map(as_cell).rename(columns=as_cell)
            file.write(table.to_csv(index=False).encode())

    def table(self) -> "pd.DataFrame":
        """Best first. Trials are ranked only within a group, whose scores compare."""
        import pandas as pd

        record = self.read()
        metric, search = record["plan"]["metric"], record["plan"]["search"]
        rows = [{name: hashable(cell) for name, cell in row.items()} for row in record["trials"]]
        columns = ["trial", "status", "rank", "group", *search, metric]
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

    def best(self) -> Path:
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


def highest_first(plan: dict[str, Any]) -> bool:
    """Only a metric of the user's own has its direction in the plan."""
    known = METRICS.get(plan["metric"])
    return known.highest_first if known else plan["highest first"]


def _flat(plan: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in plan.items() if name != "settings"} | plan["settings"]
