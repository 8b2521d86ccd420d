"""`scores` on many sentences, beside `evaluate` on the same ones and a loop over `score`.

python experiments/benchmarks/bulk_scoring.py --data ptb/ --out runs/bulk
"""

import time
from pathlib import Path
from statistics import median

import numpy as np
import tyro
from harness import save_table

import nnlm_jax

WORDS = 20
LOOPED = 200  # sentences, whose time is scaled up


def main(data: Path, out: Path, sentences: int = 10_000, turns: int = 5) -> None:
    """
    Args:
        data: Text to train on.
        out: The folder for the runs and the table.
        sentences: How many to score. Their words are drawn by frequency, anew for each turn.
        turns: How often each is timed, after once that compiles.
    """
    random, rows = np.random.default_rng(0), []
    for model, settings in {"nnlm": {"epochs": 1}, "ngram": {}}.items():
        run = nnlm_jax.train(model, data, out / model, **settings)
        words, counts = np.array(run.vocab.tokens[2:], object), run.vocab.counts[2:]
        ways = {
            "evaluate": run.evaluate,
            "scores": run.scores,
            "loop": lambda text, run=run: [run.score(line) for line in text[:LOOPED]],
        }
        seconds = {way: [] for way in ways}
        for _ in range(turns + 1):
            drawn = random.choice(words, (sentences, WORDS), p=counts / counts.sum())
            text = [" ".join(sentence) for sentence in drawn]
            for way, work in ways.items():
                began = time.perf_counter()
                work(text)
                seconds[way].append(time.perf_counter() - began)
        row = {way: median(each[1:]) for way, each in seconds.items()}
        row["loop"] *= max(sentences / LOOPED, 1)
        rows.append({"model": model} | row | {"ratio": row["scores"] / row["evaluate"]})
    save_table(rows, out / "bulk_scoring.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
