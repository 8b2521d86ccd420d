"""Skip-gram's dot products approach PMI - log k (Levy and Goldberg, 2014).

That holds under unigram noise, with the PMI of the pairs as the trainer weights them, and where the
vectors are large enough to fit every pair. So the vocabulary is small, and the dimension varies.

python experiments/pmi.py --data wiki17m.txt --out runs/pmi
"""

from pathlib import Path

import numpy as np
import tyro
from common import save_scatter, save_table

import nnlm_jax

WINDOW, NEGATIVE = 5, 5


def pair_weights(ids: np.ndarray, size: int) -> np.ndarray:
    """Within a line, (window - d + 1) / window for two known words d apart."""
    ids = ids[ids != 0].astype(np.int64)
    line, weights = np.cumsum(ids == 1), np.zeros(size * size)
    for d in range(1, WINDOW + 1):
        pairs = (ids[:-d] * size + ids[d:])[line[:-d] == line[d:]]
        weights += np.bincount(pairs, minlength=size * size) * (WINDOW - d + 1) / WINDOW
    weights = weights.reshape(size, size)[2:, 2:]
    return weights + weights.T


def main(
    data: Path,
    out: Path,
    words: int = 500,
    dims: tuple[int, ...] = (10, 50, 200),
    least: float = 20,
) -> None:
    """
    Args:
        data: The text, in any form that `nnlm-jax train` takes.
        out: The folder for the runs, the table and the figure.
        words: How many of the most frequent words are kept.
        dims: One run for each.
        least: The weight that a pair needs for its PMI to be known well enough to compare.
    """
    text = {"max_vocab": words + 2, "min_count": 1, "valid_share": 0}
    windows = nnlm_jax.windows(data, context=1, **text)["train"]
    ids = windows.data["target"].to_numpy()
    X = pair_weights(ids, windows.features["target"].num_classes - 1)
    counts, known = np.bincount(ids)[2:], least <= X
    # The noise is drawn by a word's count, which is its share of the pairs but for line ends.
    shifted = np.log((X / X.sum(1, keepdims=True) / (counts / counts.sum()))[known] / NEGATIVE)

    rows, clouds = [], {}
    for dim in dims:
        settings = {"dim": dim, "window": WINDOW, "negative": NEGATIVE, "sample": 0}
        run = nnlm_jax.train("skipgram", data, out / f"dim-{dim}", noise_power=1, **text | settings)
        dots = np.asarray(run.params["E"][2:] @ run.params["U"][2:].T)[known]
        slope, correlation = np.polyfit(shifted, dots, 1)[0], np.corrcoef(shifted, dots)[0, 1]
        errors = {
            "mean_gap": np.mean(dots - shifted),
            "rms_gap": np.mean((dots - shifted) ** 2) ** 0.5,
        }
        fit = {"pairs": len(dots), "correlation": correlation, "slope": slope}
        rows.append({"dim": dim} | fit | errors)
        clouds[f"{dim} dimensions: r = {correlation:.3f}"] = shifted, dots
    save_table(rows, out / "pmi.csv")
    save_scatter(clouds, "PMI − log k", "u · v", out / "pmi.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
