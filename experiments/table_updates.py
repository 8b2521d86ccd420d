"""What the NNLM's perplexity pays for a step that goes by rows. It resumes.

python experiments/table_updates.py --data wiki17m.txt --out runs/tables
"""

from pathlib import Path

import tyro
from common import save_table

import nnlm_jax


def main(
    data: Path,
    out: Path,
    heads: tuple[str, ...] = ("sampled", "hierarchical"),
    min_count: int = 1,
    epochs: int = 1,
) -> None:
    """
    Args:
        data: The text, in any form that `nnlm-jax train` takes.
        out: The folder for the runs and the table.
        heads: Each is trained both ways.
        min_count: Rarer words become <unk>.
        epochs: Of each run.
    """
    rows = []
    for head in heads:
        settings = {"head": head, "min_count": min_count, "epochs": epochs, "valid_share": 0.01}
        for way in ("whole", "rows"):
            run = nnlm_jax.train("nnlm", data, out / f"{head}-{way}", table_updates=way, **settings)
            row = {"head": head, "updates": way, "words": len(run.vocab)}
            row["milliseconds"] = 1000 * run.training_seconds / run.step
            rows.append(row | {"valid": run.evaluate(split="valid")["perplexity"]})
    save_table(rows, out / "table_updates.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
