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
    nearest = ((item, wv.most_similar(item, topn=5)) for item in wv.index_to_key)
    return np.mean([int(a) // GROUP == int(b) // GROUP for a, found in nearest for b, _ in found])


def main(
    out: Path,
    models: tuple[str, ...] = ("cbow", "skipgram"),
    epochs: tuple[int, ...] = (5, 20),
    groups: int = 10,
) -> None:
    """
    Args:
        out: The folder for the runs and the table.
        models: Each at its defaults, and gensim at the same rate.
        epochs: One run for each.
        groups: Of 50 items each.
    """
    rows = []
    for make, model, passes in product((walks, baskets), models, epochs):
        lines = make(groups * GROUP, np.random.default_rng(0))
        run = nnlm_jax.train(model, lines, out / f"{make.__name__}-{model}-{passes}", epochs=passes)
        rate = run.config.learning_rate
        peer = Word2Vec(lines, sg=model == "skipgram", alpha=rate, epochs=passes, workers=1)
        case = {"data": make.__name__, "model": model, "epochs": passes}
        rows.append(case | {"nnlm-jax": purity(run.wv), "gensim": purity(peer.wv)})
    save_table(rows, out / "planted.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
