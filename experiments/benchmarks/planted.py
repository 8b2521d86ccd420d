"""word2vec beside gensim on sequences that are no text, and whose true groups are known.

Random walks on a graph of communities, as node2vec trains on, and shoppers' baskets, as item2vec
does. The score is the share of an item's five nearest that are in its group.

python experiments/benchmarks/planted.py --out runs/planted
"""

from itertools import product
from pathlib import Path

import numpy as np
import tyro
from gensim.models import Word2Vec
from harness import save_table

import nnlm_jax

RATES = {"cbow": 0.05, "skipgram": 0.025}  # gensim's, but for CBOW the C program's, which is better
GROUP = 50  # items, which are numbered group by group


def walks(items: int, random: np.random.Generator) -> list[list[str]]:
    """Each node sends out four edges, a quarter of them anywhere, and starts ten walks of 40."""
    sources = np.arange(items).repeat(4)
    ends = _mostly_near(sources, items, 0.25, random)
    sources, ends = np.r_[sources, ends], np.r_[ends, sources]
    ends, degrees = ends[np.argsort(sources)], np.bincount(sources)
    firsts, steps = degrees.cumsum() - degrees, [random.permutation(np.arange(items).repeat(10))]
    for _ in range(39):
        steps.append(ends[firsts[steps[-1]] + random.integers(degrees[steps[-1]])])
    return np.stack(steps, 1).astype(str).tolist()


def baskets(items: int, random: np.random.Generator) -> list[list[str]]:
    """Of 2 to 12 items, 70% of them from anywhere, and the rest from the basket's own group."""
    homes = random.integers(items, size=(16 * items, 1)).repeat(12, axis=1)
    full = _mostly_near(homes, items, 0.7, random).astype(str).tolist()
    return [basket[: random.integers(2, 13)] for basket in full]


def _mostly_near(
    homes: np.ndarray, items: int, strays: float, random: np.random.Generator
) -> np.ndarray:
    near = homes - homes % GROUP + random.integers(GROUP, size=homes.shape)
    anywhere = random.integers(items, size=homes.shape)
    return np.where(random.random(homes.shape) < strays, anywhere, near)


def purity(wv: nnlm_jax.Vectors) -> float:
    groups = wv.neighbours(5)[["word", "neighbour"]].astype(int) // GROUP
    return (groups["word"] == groups["neighbour"]).mean()


def main(
    out: Path,
    models: tuple[str, ...] = ("cbow", "skipgram"),
    epochs: tuple[int, ...] = (5, 20),
    groups: int = 10,
    replicas: tuple[int, ...] = (1, 8),
) -> None:
    """
    Args:
        out: The folder for the runs and the table.
        models: Each at its defaults.
        epochs: One run for each.
        groups: Of 50 items each.
        replicas: One run of ours for each.
    """
    rows = []
    for make, model, passes in product((walks, baskets), models, epochs):
        lines = make(groups * GROUP, np.random.default_rng(0))
        row = {"data": make.__name__, "model": model, "epochs": passes}
        for count in replicas:
            folder = out / f"{make.__name__}-{model}-{passes}-{count}"
            run = nnlm_jax.train(model, lines, folder, epochs=passes, replicas=count)
            row["nnlm-jax" if count == 1 else f"{count} replicas"] = purity(run.wv)
        peer = Word2Vec(lines, sg=model == "skipgram", alpha=RATES[model], epochs=passes, workers=1)
        rows.append(
            row | {"gensim": purity(nnlm_jax.Vectors(peer.wv.index_to_key, peer.wv.vectors))}
        )
    save_table(rows, out / "planted.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
