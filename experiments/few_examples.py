"""Do pretrained vectors help a classifier that has few examples of each class? It resumes.

Every run has the defaults. As many examples again are its validation split.

python experiments/few_examples.py --data banking77/ --label category --vectors vectors.bin \
    --out runs/few
"""

from pathlib import Path

import pandas as pd
import tyro
from common import save_table

import nnlm_jax


def main(
    data: Path,
    vectors: Path,
    out: Path,
    label: str = "label",
    sizes: tuple[int, ...] = (5, 10),
    seeds: int = 3,
) -> None:
    """
    Args:
        data: A folder with a train and a test CSV file.
        vectors: A file of word vectors, as from `nnlm-jax export`.
        out: The folder for the runs and the table.
        label: The column of labels.
        sizes: Examples of each class.
        seeds: How many runs each setting has, all on the same examples.
    """
    train, test = (next(data.glob(f"{split}*")) for split in ("train", "test"))
    table = pd.read_csv(train, dtype=str, keep_default_na=False).sample(frac=1, random_state=0)
    place = table.groupby(label).cumcount()
    starts = {
        "random": {},
        "fine-tuned": {"init_vectors": vectors},
        "frozen": {"init_vectors": vectors, "freeze_vectors": True},
    }
    tables = []
    for size in sizes:
        splits = {"train": table[place < size], "valid": table[place // size == 1]}
        runs = [
            nnlm_jax.train(
                "classifier", splits, out / f"{size}-{name}-{n}", label=label, seed=n, **start
            )
            for name, start in starts.items()
            for n in range(seeds)
        ]
        compared = nnlm_jax.compare(*runs, data=test).loc[:, "accuracy":]
        compared.insert(0, "vectors", list(starts))
        compared.insert(0, "examples", size)
        tables.append(compared)
    save_table(pd.concat(tables).to_dict("records"), out / "few_examples.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
