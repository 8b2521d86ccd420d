"""What a sweep costs beyond its trials' own training, in time and memory. Run nothing else.

python experiments/benchmarks/sweep_cost.py --data ptb/ --out runs/sweep-cost
"""

import sys
from pathlib import Path

import tyro
from harness import save_table, timed

import nnlm_jax


def sweep(out: Path, *flags: object) -> dict:
    if out.exists():
        sys.exit(f"{out} exists, and a resumed sweep can't be timed. Choose another --out.")
    whole = timed(sys.executable, "-m", "nnlm_jax", "sweep", "--out", out, *flags)
    runs = [nnlm_jax.load(trial) for trial in out.glob("trial-*")]
    # A run's own clock has all that `train` does: compiling, steps, validation and checkpoints.
    trials = sum(run.metrics[-1]["seconds"] for run in runs)
    return {
        "trials": len(runs),
        "seconds": whole.seconds,
        "trial_seconds": trials,
        "overhead": whole.seconds / trials - 1,
        "step_seconds": sum(run.training_seconds for run in runs),
        "peak_gb": whole.peak_gb,
    }


def main(data: Path, out: Path, trials: int = 3, short_trials: tuple[int, ...] = (5, 40)) -> None:
    """
    Args:
        data: The text for the timed sweep, which has the default settings.
        out: A new folder for the sweeps and the table.
        trials: In the timed sweep.
        short_trials: The lengths of sweeps of a small model on the built-in text, for their memory.
    """
    search = ("--search", "learning-rate=log:2e-3..2e-2", "--trials")
    small = ("--epochs", 1, "--context", 2, "--dim", 16, "--hidden", 16, "--batch-size", 1024)
    rows = [sweep(out / "timed", "--data", data, "--min-count", 1, *search, trials)]
    rows += [sweep(out / f"short-{count}", *small, *search, count) for count in short_trials]
    save_table(rows, out / "sweep_cost.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
