"""The quick recipe beside the defaults: each whole command's time, and its perplexity.

python experiments/benchmarks/quick_recipe.py --data ptb/ --out runs/quick
"""

from pathlib import Path

import tyro
from harness import save_table, timed_training

import nnlm_jax

RECIPE = Path(__file__).parents[1] / "recipes" / "quick.yaml"


def main(data: Path, out: Path, min_count: int = 1) -> None:
    """
    Args:
        data: The text, with train, valid and test files.
        out: A new folder for the runs and the table.
        min_count: Rarer words become <unk>.
    """
    rows = []
    for name, flags in {"defaults": [], "quick": ["--config", RECIPE]}.items():
        seconds = timed_training("nnlm", data, out / name, "--min-count", min_count, *flags).seconds
        run, row = nnlm_jax.load(out / name), {"recipe": name, "seconds": seconds}
        row |= {split: run.evaluate(split=split)["perplexity"] for split in ("valid", "test")}
        rows.append(row | {"ratio": seconds / [*rows, row][0]["seconds"]})
    save_table(rows, out / "quick_recipe.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
