"""How often does a test text's nearest training text have its label? It resumes.

The vectors are skip-gram's, at its defaults, from the training texts alone.

python experiments/text_vectors.py --data banking77/ --label category --out runs/texts
"""

from pathlib import Path

import pandas as pd
import tyro
from common import save_table
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier

import nnlm_jax


def main(data: Path, out: Path, label: str = "label", seeds: int = 3) -> None:
    """
    Args:
        data: A folder with a train and a test CSV file.
        out: The folder for the runs and the table.
        label: The column of labels.
        seeds: How many runs there are.
    """
    files = (next(data.glob(f"{split}*")) for split in ("train", "test"))
    train, test = (pd.read_csv(file, dtype=str, keep_default_na=False) for file in files)

    def accuracy(embed, **options) -> float:
        nearest = KNeighborsClassifier(1, metric="cosine")
        nearest.fit(embed(train.text, **options), train[label])
        return nearest.score(embed(test.text, **options), test[label])

    rows, tfidf = [], accuracy(TfidfVectorizer().fit(train.text).transform)
    for seed in range(seeds):
        settings = {"tokenizer": "words", "lowercase": True, "seed": seed}
        run = nnlm_jax.train("skipgram", train.text, out / f"seed-{seed}", **settings)
        run.export(file := out / f"seed-{seed}.bin")
        row = {name: accuracy(run.wv.embed, weighting=name) for name in ("mean", "sif")}
        row["sif, from a file"] = accuracy(nnlm_jax.load_vectors(file).embed, weighting="sif")
        rows.append({"seed": seed} | row | {"TF-IDF": tfidf})
    save_table(rows, out / "text_vectors.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
