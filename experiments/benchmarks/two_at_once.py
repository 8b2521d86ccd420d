"""Two trainings at once, over the same two one after the other. Run nothing else meanwhile.

python experiments/benchmarks/two_at_once.py --data wiki17m.txt --out runs/two
"""

import subprocess
import sys
import time
from pathlib import Path

import tyro
from harness import save_table


def main(data: Path, out: Path, model: str = "cbow", epochs: int = 2) -> None:
    """
    Args:
        data: The text. An untimed run first prepares it, and compiles the kernel.
        out: A new folder for the runs and the table.
        model: At its defaults.
        epochs: Of each timed run.
    """
    out.mkdir(parents=True)

    def seconds(*names: str, epochs: int = epochs) -> float:
        command = [sys.executable, "-m", "nnlm_jax", "train", model, f"--data={data}"]
        began = time.monotonic()
        runs = [
            subprocess.Popen([*command, f"--epochs={epochs}", f"--out={out / n}"]) for n in names
        ]
        statuses = [run.wait() for run in runs]
        if any(statuses):
            sys.exit("A training failed.")
        return time.monotonic() - began

    seconds("first", epochs=1)
    in_turn, at_once = seconds("a") + seconds("b"), seconds("c", "d")
    row = {"in_turn": in_turn, "at_once": at_once, "ratio": at_once / in_turn}
    save_table([row], out / "two_at_once.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
