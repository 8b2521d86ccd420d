"""Turian, Ratinov and Bengio's test (2010): do word vectors help a CRF to chunk?

It needs the `chunking` extra. The last tenth of the training sentences is set aside, and chooses
the vectors' scale and the CRF's penalty on the smallest share; the test file chooses nothing.

python experiments/chunking.py --data conll2000/ --vectors runs/words vectors.bin --out runs/chunks
"""

import sys
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import tyro
from common import read_text, save_bars, save_table

import nnlm_jax

Sentence = list[list[str]]  # word, part of speech, chunk tag
Lookup = Callable[[str], list[float]]

NEAR = range(-2, 3)
TEMPLATES = {  # the paper's: for words and for parts of speech, the places that make a feature
    0: [*([n] for n in NEAR), [-1, 0], [0, 1]],
    1: [
        *([n] for n in NEAR),
        *([n, n + 1] for n in NEAR[:-1]),
        *([n - 1, n, n + 1] for n in NEAR[1:-1]),
    ],
}


def sentences(folder: Path, split: str) -> list[Sentence]:
    files = sorted(folder.glob(f"*{split}*"))
    if len(files) != 1:
        raise nnlm_jax.UserError(f"{folder} must have one file with {split!r} in its name.")
    try:
        rows = [line.split() for line in read_text(files[0]).split("\n")]
    except (OSError, UnicodeError) as error:
        raise nnlm_jax.UserError(f"{files[0]} can't be read as UTF-8 text: {error}") from error
    for number, row in enumerate(rows, 1):
        if row and (len(row) != 3 or (row[2] != "O" and row[2][:2] not in ("B-", "I-"))):
            raise nnlm_jax.UserError(
                f"{files[0]}, line {number}: expected a word, its part of speech and a chunk tag "
                "such as B-NP."
            )
    found = [list(sentence) for filled, sentence in groupby(rows, bool) if filled]
    if len(found) < 10:
        raise nnlm_jax.UserError(f"{files[0]} needs ten sentences or more, between blank lines.")
    return found


def scaled(wv: nnlm_jax.Vectors, deviation: float) -> Lookup:
    mean = wv.vectors.mean(0)
    scale = deviation / (wv.vectors - mean).std()

    def lookup(word: str) -> list[float]:
        word = word if word in wv.key_to_index else word.lower()
        return ((wv[word] - mean) * scale).tolist() if word in wv else []

    return lookup


def features(sentence: Sentence, lookup: Lookup | None) -> Iterator[dict[str, float]]:
    padded = [["<s>"] * 2] * 2 + sentence + [["</s>"] * 2] * 2
    vectors = [[], [], *(lookup(row[0]) if lookup else [] for row in sentence), [], []]
    names = {n: [f"e{n}.{d}" for d in range(max(map(len, vectors)))] for n in NEAR}
    for at in range(2, len(sentence) + 2):
        found = {
            f"{column}{places}" + " ".join(padded[at + n][column] for n in places): 1.0
            for column, templates in TEMPLATES.items()
            for places in templates
        }
        for n in NEAR:
            found.update(zip(names[n], vectors[at + n], strict=False))
        yield found


def chunks(tags: list[str]) -> set[tuple[int, int, str]]:
    """(start, stop, type). As in conlleval, an I- tag begins a chunk after any other type."""
    starts = [
        i for i, tag in enumerate(tags) if i == 0 or tag[0] != "I" or tag[2:] != tags[i - 1][2:]
    ]
    spans = zip(starts, [*starts[1:], len(tags)], strict=True)
    return {(start, stop, tags[start][2:]) for start, stop in spans if tags[start] != "O"}


def f1(true: list[list[str]], guessed: list[list[str]]) -> float:
    pairs = [(chunks(a), chunks(b)) for a, b in zip(true, guessed, strict=True)]
    return 200 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)


def trained_f1(
    train: list[Sentence], test: list[Sentence], lookup: Lookup | None, penalty: float, model: Path
) -> float:
    try:
        import pycrfsuite
    except ImportError as error:
        raise nnlm_jax.UserError(
            "Chunking needs CRFsuite. In the project's folder, run: pip install '.[chunking]'"
        ) from error
    settings = {"c2": penalty, "max_iterations": 100, "feature.possible_transitions": True}
    # CRFsuite would else drop each feature whose values sum to less than 0.
    trainer = pycrfsuite.Trainer("lbfgs", settings | {"feature.minfreq": -1e30}, verbose=False)
    for sentence in train:
        trainer.append(list(features(sentence, lookup)), [row[2] for row in sentence])
    trainer.train(str(model))
    tagger = pycrfsuite.Tagger()
    with tagger.open(str(model)):
        guessed = [tagger.tag(list(features(sentence, lookup))) for sentence in test]
    return f1([[row[2] for row in sentence] for sentence in test], guessed)


def main(
    data: Path,
    out: Path,
    vectors: tuple[Path, ...] = (),
    shares: tuple[float, ...] = (0.05, 1.0),
    deviations: tuple[float, ...] = (0.05, 0.1, 0.2),
    penalties: tuple[float, ...] = (0.03, 0.3),
) -> None:
    """
    Args:
        data: A folder with a train and a test file: a word, part of speech and chunk tag a line.
        out: The folder for the table and the figure.
        vectors: Runs, or files of vectors.
        shares: Of the training sentences, evenly spaced.
        deviations: The standard deviations to which the vectors may be scaled.
        penalties: The L2 penalties to choose from.
    """
    if not all(0 < share <= 1 for share in shares):
        raise nnlm_jax.UserError("--shares must be above 0, and at most 1.")
    train, test = sentences(data, "train"), sentences(data, "test")
    sources = {"none": None} | {
        str(path): nnlm_jax.load(path).wv if path.is_dir() else nnlm_jax.load_vectors(path)
        for path in vectors
    }
    out.mkdir(parents=True, exist_ok=True)
    model, cut = out / "last.crfsuite", len(train) * 9 // 10

    def some(pool: list[Sentence], share: float) -> list[Sentence]:
        size = min(max(round(share * len(train)), 1), len(pool))
        return [pool[i] for i in np.arange(size) * len(pool) // size]

    rows, bars = [], {}
    for name, wv in sources.items():
        tuning = some(train[:cut], min(shares)), train[cut:]
        choices = [(d, p) for d in (deviations if wv else [None]) for p in penalties]
        deviation, penalty = max(
            choices, key=lambda c: trained_f1(*tuning, wv and scaled(wv, c[0]), c[1], model)
        )
        for share in shares:
            part = some(train, share)
            score = trained_f1(part, test, wv and scaled(wv, deviation), penalty, model)
            choice = {"deviation": deviation, "penalty": penalty}
            rows.append({"vectors": name, "sentences": len(part)} | choice | {"f1": score})
            bars.setdefault(f"{len(part):,} sentences", {})[name] = 100 - score
            save_table(rows, out / "chunking.csv")
    save_bars(bars, "100 less the test F1", out / "chunking.png")


if __name__ == "__main__":
    try:
        tyro.cli(main, description=__doc__)
    except nnlm_jax.UserError as error:
        sys.exit(f"error: {error}")
