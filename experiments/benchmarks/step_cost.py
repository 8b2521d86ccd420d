"""The NNLM's step: its cost by the vocabulary's size, and beside its matrix products alone.

The text has every word once. The rest is drawn by Zipf's law, or is the start of --data. Run
nothing else meanwhile.

python experiments/benchmarks/step_cost.py --out runs/step
"""

import itertools
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

import jax
import numpy as np
import tyro
from harness import save_table

import nnlm_jax

BATCH = 1024
SETTINGS = {"min_count": 1, "valid_share": 0, "batch_size": BATCH, "epochs": 1}


def made_up(words: int, tokens: int) -> list[list[str]]:
    random, chances = np.random.default_rng(0), 1 / np.arange(1, words + 1)
    drawn = random.choice(words, tokens - words, p=chances / chances.sum())
    ids = random.permutation(np.r_[:words, drawn]).astype(str)
    return [line.tolist() for line in np.array_split(ids, tokens // 25)]


def abridged(text: list[str], words: int, tokens: int) -> list[list[str]]:
    """Any but the most frequent words are <unk>."""
    kept = dict(Counter(text).most_common(words))
    if len(kept) < words:
        sys.exit(f"The text has only {len(kept):,} words. Lower --sizes.")
    start = [word if word in kept else "<unk>" for word in text[: tokens - words]]
    return [start, list(kept)]


def step_seconds(text: list[list[str]], **settings: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        lines = nnlm_jax.train("nnlm", text, folder, **SETTINGS | settings).metrics
    return median(BATCH * line["train_seconds"] / line["tokens"] for line in lines)


def product_seconds(config: nnlm_jax.LanguageConfig) -> float:
    """The sampled step has three products, and two more for each one's gradient."""
    layers = [
        ((config.near + config.pools) * config.dim, config.hidden),
        (config.hidden, config.dim),
        (config.dim, config.samples),
    ]
    shapes = [[(BATCH, n), (n, m), (BATCH, m)] for n, m in layers]
    arrays = [[jax.numpy.ones(shape) for shape in some] for some in shapes]
    products = jax.jit(lambda arrays: [(x @ W, g @ W.T, x.T @ g) for x, W, g in arrays])
    seconds = []
    for _ in range(200):
        began = time.perf_counter()
        jax.block_until_ready(products(arrays))
        seconds.append(time.perf_counter() - began)
    return median(seconds)


def main(
    out: Path,
    sizes: tuple[int, ...] = (10_000, 50_000, 250_000),
    tokens: int = 500_000,
    whole: bool = False,
    data: Path | None = None,
) -> None:
    """
    Args:
        out: The folder for the table.
        sizes: The vocabularies. Each step is set against the first's.
        tokens: The text's length.
        whole: Time --table-updates whole, in the default's place.
        data: A plain text file, with white space between its words.
    """
    out.mkdir(parents=True, exist_ok=True)
    make = partial(abridged, data.read_text("utf-8").split()) if data else made_up
    texts, rows = {size: make(size, tokens) for size in sizes}, []
    for head, size in itertools.product(("sampled", "hierarchical"), sizes):
        seconds = step_seconds(texts[size], head=head, table_updates="whole" if whole else None)
        row = {"head": head, "words": size, "milliseconds": 1000 * seconds}
        first = next((each for each in rows if each["head"] == head), row)
        rows.append(row | {"ratio": row["milliseconds"] / first["milliseconds"]})
    products = 1000 * product_seconds(nnlm_jax.prepare("nnlm", texts[sizes[0]], **SETTINGS).config)
    rows.append({"head": "sampled, its products alone", "milliseconds": products})
    rows[-1]["ratio"] = products / rows[0]["milliseconds"]
    save_table(rows, out / "step_cost.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
