"""Task-specific vectors: a classifier from random, frozen and fine-tuned word vectors.

Of each class, every tenth row is for the test, and the row after it for validation, which chooses
the learning rate and the epoch.

python experiments/polarity.py --data polarity.csv --vectors vectors.bin --out runs/polarity
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from common import save_bars, save_table

import nnlm_jax


def main(
    data: Path,
    vectors: Path,
    out: Path,
    seeds: tuple[int, ...] = (0, 1, 2),
    rates: tuple[float, ...] = (0.01, 0.03, 0.1),
    opposites: tuple[str, str] = ("good", "bad"),
) -> None:
    """
    Args:
        data: A CSV file with the columns text and label.
        vectors: A file of word vectors, as from `nnlm-jax export`.
        out: The folder for the runs, the table and the figure.
        seeds: The table has the mean over these.
        rates: The word vectors' learning rates to choose from.
        opposites: Two words whose cosine is shown.
    """
    table = pd.read_csv(data, dtype=str, keep_default_na=False)
    fold = table.groupby("label").cumcount() % 10
    test, splits = table[fold == 0], {"valid": table[fold == 1], "train": table[fold > 1]}
    starts = {
        "random": {},
        "frozen": {"init_vectors": vectors, "freeze_vectors": True},
        "fine-tuned": {"init_vectors": vectors},
    }

    def trained(name: str, rate: float, seed: int) -> nnlm_jax.Run:
        settings = starts[name] | {"learning_rate": rate, "seed": seed}
        return nnlm_jax.train("classifier", splits, out / f"{name}-{rate}-{seed}", **settings)

    def mean(runs: list[nnlm_jax.Run], score: str) -> float:
        return np.mean([run.evaluate(splits["valid"])[score] for run in runs])

    rows = []
    for name in starts:
        tried = [[trained(name, rate, seed) for seed in seeds] for rate in rates]
        runs = min(tried, key=lambda runs: mean(runs, "loss"))
        tested = [run.evaluate(test)["accuracy"] for run in runs]
        rows.append(
            {"vectors": name, "rate": runs[0].config.learning_rate, "valid": mean(runs, "accuracy")}
            | {"test": np.mean(tested), "lowest": min(tested), "highest": max(tested)}
            | {"cosine": np.mean([run.wv.similarity(*opposites) for run in runs])}
        )
    save_table(rows, out / "polarity.csv")
    cosine = "cosine of {} and {}".format(*opposites)
    bars = {row["vectors"]: {"test accuracy": row["test"], cosine: row["cosine"]} for row in rows}
    save_bars(bars, "", out / "polarity.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
