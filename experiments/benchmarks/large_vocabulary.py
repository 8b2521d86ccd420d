"""Trains and evaluates on a made-up text with a million different words.

The text has every word once, and as many tokens again in which a Zipfian word is followed by its
one partner. So there is something to learn: a perplexity far below the unigram's.

python experiments/benchmarks/large_vocabulary.py --out runs/million
"""

import time
from pathlib import Path

import numpy as np
import tyro
from harness import save_table, timed_training

import nnlm_jax

SETTINGS = {
    "nnlm": "--context 2 --dim 16 --hidden 32 --batch-size 8192 --epochs 1 --learning-rate 0.03",
    "ngram": "--order 2",
    "skipgram": "--epochs 1",
    "glove": "--epochs 1",
}


def write_text(words: int, folder: Path) -> None:
    random = np.random.default_rng(0)

    def pairs(tokens: int) -> np.ndarray:
        first = 2 * (random.zipf(1.3, tokens // 2) % (words // 2))
        return np.c_[first, first + 1].reshape(-1, 20)

    train = random.permutation(np.r_[pairs(words), np.arange(words).reshape(-1, 20)])
    folder.mkdir(parents=True)
    for split, lines in {"train": train, "valid": pairs(2000)}.items():
        np.savetxt(folder / f"{split}.txt", lines, "w%d")


def main(out: Path, words: int = 1_000_000, models: tuple[str, ...] = tuple(SETTINGS)) -> None:
    """
    Args:
        out: A new folder for the text, the runs and the table.
        words: A multiple of 20.
        models: Language models are scored on validation text, and the others asked for a neighbour.
    """
    write_text(words, out / "text")
    rows = []
    for model in models:
        flags = ["--min-count", 1, *SETTINGS[model].split()]
        result = timed_training(model, out / "text", out / model, *flags)
        began, run = time.monotonic(), nnlm_jax.load(out / model)
        row = {"model": model, "words": len(run.vocab), "seconds": result.seconds}
        row["private_gb"] = result.private_gb
        if run.config.valid_metrics:
            row["perplexity"] = run.evaluate()["perplexity"]
        else:
            row["nearest_to_w0"] = run.wv.most_similar("w0")[0][0]
        rows.append(row | {"seconds_to_open_and_ask": time.monotonic() - began})
        save_table(rows, out / "large_vocabulary.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
