"""Two ways to train a finished NNLM on, beside one that was to be that long from the start.

python experiments/longer.py --data ptb/ --out runs/longer
"""

import shutil
from pathlib import Path

import tyro
from common import save_table

import nnlm_jax


def main(data: Path, out: Path, epochs: int = 3, min_count: int = 1) -> None:
    """
    Args:
        data: The text, in any form that `nnlm-jax train` takes.
        out: The folder for the runs and the table.
        epochs: Of the first run. The others have as many again.
        min_count: Rarer words become <unk>.
    """
    first = nnlm_jax.train("nnlm", data, out / "first", epochs=epochs, min_count=min_count)
    if not (out / "extended").exists():
        shutil.copytree(first.path, out / "extended")
    runs = [
        first,
        nnlm_jax.train(out=out / "extended", epochs=2 * epochs, extend=True),
        nnlm_jax.train(out=out / "init-from", epochs=epochs, init_from=first.path),
        nnlm_jax.train("nnlm", data, out / "fresh", epochs=2 * epochs, min_count=min_count),
    ]
    rows = [{"run": run.path.name} for run in runs]
    for split in ("valid", None):  # None: the test split, where there is one
        for row, run in zip(rows, runs, strict=True):
            result = run.evaluate(split=split)
            row[result["split"]] = result["perplexity"]
    save_table(rows, out / "longer.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
