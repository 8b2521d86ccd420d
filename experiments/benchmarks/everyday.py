"""Queries of word vectors beside gensim's, an ARPA file beside KenLM, and two commands' memory.

python experiments/benchmarks/everyday.py --data ptb/ --text wiki17m.txt --out runs/everyday
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import kenlm
import numpy as np
import tyro
from gensim.models import KeyedVectors
from harness import read_text, save_table, timed, timed_training

import nnlm_jax

LOOPED = 200  # of gensim's queries, whose time is scaled up


def seconds(work: Callable[[], object], turns: int = 3) -> float:
    each = []
    for _ in range(turns):
        began = time.perf_counter()
        work()
        each.append(time.perf_counter() - began)
    return median(each)


def both(words: int, dim: int) -> tuple[nnlm_jax.Vectors, KeyedVectors]:
    vectors = np.random.default_rng(0).standard_normal((words, dim), np.float32)
    peer = KeyedVectors(dim)
    peer.add_vectors(names := [f"w{n}" for n in range(words)], vectors)
    return nnlm_jax.Vectors(names, vectors), peer


def batched_product(units: np.ndarray, queries: int, size: int = 250) -> list[np.ndarray]:
    """The first rows' ten nearest and themselves, as one would find them in NumPy."""
    products = (units[at : at + size] @ units.T for at in range(0, min(queries, len(units)), size))
    return [np.argpartition(scores, -11, axis=1)[:, -11:] for scores in products]


def main(data: Path, text: Path, out: Path, words: int = 400_000, items: int = 100_000) -> None:
    """
    Args:
        data: A folder with train and test files, for the ARPA file and for `score`.
        text: A long text, for a 5-gram's memory.
        out: A new folder for the runs and the table.
        words: How many vectors of 100 numbers `most_similar` searches.
        items: How many have their neighbours found.
    """
    out.mkdir(parents=True)
    rows = [("5-gram's peak GB", timed_training("ngram", text, out / "long").peak_gb, None)]

    each = (seconds(lambda wv=wv: wv.most_similar("w1"), 31) for wv in both(words, 100))
    rows.append(("most_similar, seconds", *each))
    ours, peer = both(items, 100)
    some = peer.index_to_key[:LOOPED]
    loop = seconds(lambda: [peer.most_similar(word) for word in some]) * items / len(some)
    rows.append(("neighbours, seconds", all_words := seconds(ours.neighbours, 1), loop))
    batched = seconds(lambda: batched_product(peer.get_normed_vectors(), 10 * LOOPED))
    rows.append(
        ("neighbours, beside a batched product", all_words, batched * max(items / (10 * LOOPED), 1))
    )

    nnlm_jax.train("ngram", data, out / "ngram", min_count=1).export(arpa := out / "model.arpa")
    loads = (seconds(lambda load=load: load(str(arpa))) for load in (nnlm_jax.load, kenlm.Model))
    rows.append(("loading ARPA, seconds", *loads))

    test, peaks = read_text(next(data.glob("*test*"))), []
    for copies in 20, 2:
        (lines := out / f"{copies}.txt").write_text(test * copies, "utf-8")
        score = "score", out / "ngram", lines, "--by", "word", "--out", out / "scores.tsv"
        peaks.append(timed(sys.executable, "-m", "nnlm_jax", *score).peak_gb)
    rows.append(("score's peak GB, beside a tenth of the text", *peaks))

    table = [
        {"measure": name, "nnlm-jax": x, "beside": y, "ratio": y and x / y} for name, x, y in rows
    ]
    save_table(table, out / "everyday.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
