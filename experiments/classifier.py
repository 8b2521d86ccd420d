"""The classifier at its defaults, beside TF-IDF and logistic regression. It resumes.

`--data` holds banking77/, polarity.csv, wikitext-2/ and three-kingdoms.txt, or some of them.
A set with no test split gives up every fifth row of each class. The regression chooses its penalty
and whether to have bigrams on a tenth of the training rows, and is then fitted on all of them.

python experiments/classifier.py --data corpora/ --out runs/classifier
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from common import read_text, save_table
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import nnlm_jax

Task = tuple[str, pd.DataFrame, pd.DataFrame, str]  # its name, training and test rows, tokenizer


def table_in(file: Path) -> pd.DataFrame:
    table = pd.read_csv(file, dtype=str, keep_default_na=False)
    return table.rename(columns={"category": "label"})


def divided(table: pd.DataFrame, every: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    held = table.groupby("label").cumcount() % every == every - 1
    return table[~held], table[held]


def articles(file: Path) -> pd.DataFrame:
    """Each sentence of five words or more, labelled by its article."""
    rows, title = [], None
    for line in map(str.strip, read_text(file).splitlines()):
        if re.fullmatch("= [^=].* =", line):
            title = line
        elif not line.startswith("="):
            rows += [(text, title) for text in line.split(" . ") if len(text.split()) >= 5]
    return pd.DataFrame(rows, columns=["text", "label"])


def parts_of_a_novel(file: Path) -> pd.DataFrame:
    """Each sentence of twenty characters or more, labelled by its eighth of the book."""
    texts = [text for text in "".join(read_text(file).split()).split("。") if len(text) >= 20]
    return pd.DataFrame({"text": texts, "label": np.arange(len(texts)) * 8 // len(texts)})


def tasks(data: Path) -> Iterator[Task]:
    def found(pattern: str) -> list[Path]:
        return sorted(data.glob(f"{pattern}*"))

    for train, test in zip(found("banking77/train"), found("banking77/test"), strict=True):
        yield "banking77", table_in(train), table_in(test), "words"
    for file in found("polarity"):
        yield "polarity", *divided(table_in(file), 5), "words"
    for file in found("wikitext-2/test"):
        yield "articles", *divided(articles(file), 5), "words"
    for file in found("three-kingdoms"):
        yield "novel", *divided(parts_of_a_novel(file), 5), "chars"


def regression(train: pd.DataFrame, test: pd.DataFrame, tokenizer: str) -> float:
    def accuracy(longest: int, C: float, train: pd.DataFrame, test: pd.DataFrame) -> float:
        analyzer = "char" if tokenizer == "chars" else "word"
        words = TfidfVectorizer(analyzer=analyzer, ngram_range=(1, longest), min_df=longest)
        model = make_pipeline(words, LogisticRegression(C=C, max_iter=1000))
        return model.fit(train["text"], train["label"]).score(test["text"], test["label"])

    choices = [(longest, C) for longest in (1, 2) for C in (3, 30)]
    return accuracy(
        *max(choices, key=lambda both: accuracy(*both, *divided(train, 10))), train, test
    )


def main(data: Path, out: Path, seeds: int = 3) -> None:
    """
    Args:
        data: A folder with some of those sets.
        out: The folder for the runs and the table.
        seeds: The classifier's accuracy is the mean over this many.
    """
    rows = []
    for name, train, test, tokenizer in tasks(data):
        row = {"set": name, "classes": train["label"].nunique(), "texts": len(train)}
        row["regression"] = regression(train, test, tokenizer)
        for column, longest in ("classifier", 1), ("with bigrams", 2):
            settings = {"tokenizer": tokenizer, "word_ngrams": longest}
            folders = {seed: out / f"{name}-{longest}-{seed}" for seed in range(seeds)}
            runs = [
                nnlm_jax.train("classifier", train, folders[n], seed=n, **settings) for n in folders
            ]
            row[column] = np.mean([run.evaluate(test)["accuracy"] for run in runs])
        rows.append(row)
    save_table(rows, out / "classifier.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
