"""Kills training again and again, and checks that it still ends with an unbroken run's bits.

Each round takes one job through a kill at each moment and a SIGTERM, and then lets it finish.

python experiments/benchmarks/soak.py --data ptb/valid.txt --out runs/soak
"""

import hashlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jax
import pandas as pd
import tyro
from harness import save_table

import nnlm_jax

JOBS = {
    "nnlm": "train nnlm --dim 16 --hidden 32 --samples 64 --patience 0 --checkpoint-every 150",
    "skipgram": "train skipgram --dim 32 --checkpoint-every 150",
    "replicas": "train skipgram --dim 32 --checkpoint-every 20 --replicas 4 --round-size 1024",
    "glove": "train glove --checkpoint-every 150",
    "skipgram-pmap": "train skipgram --dim 32 --checkpoint-every 150 --updater pmap",
    "sweep": "sweep lbl --samples 64 --context 2 --patience 0 --search dim=8,16 --seeds 2",
    "extend": "train lbl --samples 64 --context 2 --dim 8 --patience 0 --checkpoint-every 150",
}
# How long after each moment is seen to begin the kill may come, in seconds.
MOMENTS = {"preparing": 0.1, "compiling": 1.0, "training": 0.2, "saving": 0.03}


@dataclass(frozen=True)
class Job:
    arguments: list[object]
    folder: Path

    def start(self) -> subprocess.Popen:
        """With an empty cache, so that each start prepares the text."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "nnlm_jax", *self.arguments, "--out", self.folder / "out"]
        environment = os.environ | {"HF_DATASETS_CACHE": str(self.folder / "cache")}
        with (self.folder / "log").open("w") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def watcher(self, moment: str) -> Callable[[], bool]:
        def written(pattern: str, since: float) -> bool:
            with suppress(FileNotFoundError):
                return any(p.stat().st_mtime > since for p in self.folder.glob(f"out/**/{pattern}"))
            return False

        def summarised() -> bool:
            return b"\ndevices " in (self.folder / "log").read_bytes()

        began = time.time()
        return {
            "preparing": (self.folder / "cache").exists,
            "compiling": summarised,
            "training": lambda: summarised() and written("checkpoints/*[0-9]", began),
            "saving": lambda: written("checkpoints/*tmp*", began),
        }[moment]

    def interrupt(self, moment: str, number: int, delay: float) -> float | None:
        """The seconds that it took to exit, or None if it had finished first."""
        process, has_come = self.start(), self.watcher(moment)
        while process.poll() is None and not has_come():
            time.sleep(0.005)
        time.sleep(delay)
        sent = time.monotonic()
        process.send_signal(number)
        if process.wait() not in (0, -number):
            sys.exit(f"failed: see {self.folder / 'log'}")
        return time.monotonic() - sent if process.returncode else None

    def finish(self) -> list[object]:
        """Each run's curve, and its last weights."""
        if self.start().wait():
            sys.exit(f"failed: see {self.folder / 'log'}")
        found = []
        for config in sorted(self.folder.glob("out/**/config.json")):
            metrics = nnlm_jax.load(config.parent).metrics
            weights = jax.tree.leaves(nnlm_jax.load(config.parent, metrics[-1]["step"]).params)
            found.append([(m["step"], m["loss"], m.get("valid_perplexity")) for m in metrics])
            found.append([hashlib.sha256(array.tobytes()).hexdigest() for array in weights])
        return found


def ready(name: str, data: Path, epochs: int, folder: Path) -> Job:
    """The job "extend" first has a run of one epoch."""
    arguments = [*JOBS[name].split(), "--data", data]
    if name == "extend":
        Job([*arguments, "--epochs", "1"], folder).finish()
        arguments.append("--extend")
    return Job([*arguments, "--epochs", str(epochs)], folder)


def main(
    data: Path,
    out: Path,
    kills: int = 50,
    jobs: tuple[str, ...] = tuple(JOBS),
    epochs: int = 6,
    seed: int = 0,
) -> None:
    """
    Args:
        data: A text of some tens of thousands of words.
        out: A new folder for the runs and the table.
        kills: Rounds go on until there have been this many, not counting SIGTERM.
        jobs: They take turns.
        epochs: Of each run.
        seed: Chooses the moments.
    """
    out.mkdir(parents=True)
    chance, rows, unbroken = random.Random(seed), [], {}
    for turn, name in enumerate(itertools.cycle(jobs)):
        if name not in unbroken:
            unbroken[name] = ready(name, data, epochs, out / name).finish()
        job, stops = ready(name, data, epochs, out / f"{name}-{turn}"), []
        plan = [*((moment, signal.SIGKILL) for moment in MOMENTS), ("training", signal.SIGTERM)]
        for moment, number in chance.sample(plan, len(plan)):
            if seconds := job.interrupt(moment, number, chance.uniform(0, MOMENTS[moment])):
                stops.append({"signal": number.name, "moment": moment, "seconds_to_exit": seconds})
        same = job.finish() == unbroken[name]
        rows += [{"job": name, "round": turn} | stop | {"same_bits": same} for stop in stops]
        if sum(row["signal"] == "SIGKILL" for row in rows) >= kills:
            break

    table = pd.DataFrame(rows)
    table.to_csv(out / "stops.csv", index=False)
    summary = table.groupby(["signal", "moment"], as_index=False).agg(
        stops=("job", "size"), same_bits=("same_bits", "sum"), slowest=("seconds_to_exit", "max")
    )
    save_table(summary.to_dict("records"), out / "soak.csv")
    if not table.same_bits.all():
        sys.exit(f"Some runs ended otherwise than the unbroken one: see {out / 'stops.csv'}.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
