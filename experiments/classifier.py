"""The classifier at its defaults, beside TF-IDF and logistic regression. It resumes.

`--data` holds banking77/, polarity.csv, wikitext-2/, three-kingdoms.txt, state-of-the-union.jsonl
and goemotions/, or some of them. A set with no test split gives up every fifth row of each class.
The regression chooses its penalty, whether to have bigrams, and any threshold on the validation
split. Without one it chooses on a tenth of the training rows, and is then fitted on all of them.

python experiments/classifier.py --data corpora/ --out runs/classifier
"""

import re
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tyro
from common import read_text, save_table
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

import nnlm_jax


class Task(NamedTuple):
    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    valid: pd.DataFrame | None = None
    tokenizer: str = "words"
    measure: str = "accuracy"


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


def with_a_rare_class(table: pd.DataFrame) -> pd.DataFrame:
    """Of two classes, all of the first, and so few of the second that they are 97 to 3."""
    common, rare = (rows for _, rows in table.groupby("label"))
    return pd.concat([common, rare.sample(len(common) * 3 // 97, random_state=0)])


def tasks(data: Path) -> Iterator[Task]:
    def found(pattern: str) -> list[Path]:
        return sorted(data.glob(f"{pattern}*"))

    for train, test in zip(found("banking77/train"), found("banking77/test"), strict=True):
        yield Task("banking77", table_in(train), table_in(test))
    for file in found("polarity"):
        train, test = divided(table_in(file), 5)
        yield Task("polarity", train, test)
        yield Task("rare", with_a_rare_class(train), test, measure="auc")  # which no share changes
    for file in found("wikitext-2/test"):
        yield Task("articles", *divided(articles(file), 5))
    for file in found("three-kingdoms"):
        yield Task("novel", *divided(parts_of_a_novel(file), 5), tokenizer="chars")
    for file in found("state-of-the-union"):
        yield Task("addresses", *divided(sentences_by_party(file), 5))
    if files := [
        file for name in ("train", "test", "valid") for file in found(f"goemotions/{name}")
    ]:
        train, test, valid = (pd.read_json(file, lines=True) for file in files)
        yield Task("goemotions", train, test, valid, measure="f1")


def sentences_by_party(file: Path) -> pd.DataFrame:
    """Each sentence of ten words or more since 1950, labelled by its speaker's party."""
    table = pd.read_json(file, lines=True).query("year >= 1950")
    table = table.assign(text=table["text"].str.split(r"(?<=[.?!])\s+"), label=table["party"])
    table = table[["text", "label"]].explode("text", ignore_index=True).drop_duplicates("text")
    return table[table["text"].str.split().str.len() >= 10]


def scores(task: Task, y: pd.DataFrame, test: pd.DataFrame, threshold: float | None) -> dict:
    """From each text's probabilities. Both sides are scored by this function."""
    if task.measure == "auc":
        return {"auc": roc_auc_score(test["label"] == y.columns[1], y.iloc[:, 1])}
    if task.measure == "accuracy":
        return {"accuracy": np.mean(y.idxmax(axis=1).to_numpy() == test["label"].astype(str))}
    truth = MultiLabelBinarizer(classes=y.columns).fit_transform(test["label"])
    return {f"{x}_f1": f1_score(truth, y >= threshold, average=x) for x in ("micro", "macro")}


def regression(task: Task) -> dict:
    def fitted(longest: int, C: float, train: pd.DataFrame) -> Callable:
        analyzer = "char" if task.tokenizer == "chars" else "word"
        words = TfidfVectorizer(analyzer=analyzer, ngram_range=(1, longest), min_df=longest)
        model, labels = LogisticRegression(C=C, max_iter=1000), train["label"]
        classes = sorted({*labels.explode().astype(str)})
        if task.measure == "f1":
            labels = MultiLabelBinarizer(classes=classes).fit_transform(labels)
            model = OneVsRestClassifier(model)
        model = make_pipeline(words, model).fit(train["text"], labels)
        return lambda test: pd.DataFrame(model.predict_proba(test["text"]), columns=classes)

    train, valid = divided(task.train, 10) if task.valid is None else (task.train, task.valid)
    found = {}
    for choice in product((1, 2), (3, 30)):
        y = fitted(*choice, train)(valid)
        for threshold in np.arange(0.1, 0.5, 0.025) if task.measure == "f1" else [None]:
            found[*choice, threshold] = [*scores(task, y, valid, threshold).values()][0]
    *choice, threshold = max(found, key=found.get)
    return scores(task, fitted(*choice, task.train)(task.test), task.test, threshold)


def classifier(task: Task, out: Path, seed: int) -> dict:
    data = {"train": task.train} | ({} if task.valid is None else {"valid": task.valid})
    run = nnlm_jax.train("classifier", data, out, seed=seed, tokenizer=task.tokenizer)
    threshold = run.evaluate(task.test).get("threshold")
    return scores(task, run.predict_proba(task.test["text"]), task.test, threshold)


def main(data: Path, out: Path, seeds: int = 3) -> None:
    """
    Args:
        data: A folder with some of those sets.
        out: The folder for the runs and the table.
        seeds: The classifier's figures are means over this many.
    """
    rows = []
    for task in tasks(data):
        facts = {"set": task.name, "classes": task.train["label"].explode().nunique()}
        ours = pd.DataFrame(classifier(task, out / f"{task.name}-{n}", n) for n in range(seeds))
        for measure, theirs in regression(task).items():
            figures = {"measure": measure, "regression": theirs, "classifier": ours[measure].mean()}
            rows.append(facts | {"texts": len(task.train)} | figures)
    save_table(rows, out / "classifier.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
