"""Many small trainings in one process, as in a notebook: their time, compiling and memory.

python experiments/benchmarks/many_trainings.py --out runs/many
"""

import sys
import time
from pathlib import Path

import jax
import psutil
import tyro
from harness import save_table

import nnlm_jax

SMALL = {"context": 2, "dim": 16, "hidden": 16, "batch_size": 1024}


def main(out: Path, data: Path | None = None, trainings: int = 200, widths: bool = False) -> None:
    """
    Args:
        out: A new folder for the runs and the table.
        data: The text. By default, the built-in one.
        trainings: Each has another seed, rate and weight decay, and one or two epochs.
        widths: Give each another width too, so that none can share its compiled step.
    """
    if out.exists():
        sys.exit(f"{out} exists, and a resumed run can't be timed. Choose another --out.")
    events, rows = [], []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    for n in range(1, trainings + 1):
        varied = {"seed": n, "learning_rate": 0.005 + n / 1e5, "weight_decay": n / 1e3}
        varied |= {"epochs": 1 + n % 2} | ({"hidden": n} if widths else {})
        began = time.monotonic()
        nnlm_jax.train("nnlm", data, out / str(n), **SMALL | varied)
        if n in (1, 2, 10, trainings) or n % 50 == 0:
            compiled = sum(name.endswith("cache_misses") for name in events)
            row = {"training": n, "seconds": time.monotonic() - began, "compilations": compiled}
            rows.append(row | {"resident_mb": psutil.Process().memory_info().rss / 1e6})
        events.clear()
    save_table(rows, out / "many_trainings.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
