"""The Brown table of Bengio, Ducharme, Vincent and Jauvin (2003). The same command resumes.

The paper's tokenisation can't be recovered, so compare the ratios to the 5-gram.

python experiments/bengio2003.py --data brown/ --out runs/bengio
"""

from pathlib import Path

import tyro
from common import save_bars, save_table

import nnlm_jax

# The paper's Table 1. Its n-grams back off, and its mixtures are half deleted interpolation.
NGRAMS = {3: 323, 4: 321, 5: 321}
MLPS = [  # number, context, hidden, dim, direct; test perplexity alone and mixed
    (1, 4, 50, 60, True, 268, 257),
    (3, 4, 0, 60, True, 310, 272),
    (5, 4, 50, 30, True, 279, 259),
    (7, 2, 50, 30, True, 293, 270),
    (9, 4, 100, 30, False, 276, 252),
]
ARCHITECTURE = {"activation": "tanh", "norm": False, "tied": False, "dropout": 0}
TRAINING = {"learning_rate": 0.016, "weight_decay": 0.1, "recipe": "plain", "samples": 1024}


def main(data: Path, out: Path, min_count: int = 4, epochs: int = 6) -> None:
    """
    Args:
        data: The text, with train, valid and test files. Windows don't cross its line ends.
        out: The folder for the runs, the table and the figure.
        min_count: Rarer words become <unk>.
        epochs: For each network.
    """
    scores = []
    for order, published in NGRAMS.items():
        run = nnlm_jax.train(
            "ngram", data, out / f"ngram-{order}", min_count=min_count, order=order
        )
        scores.append((f"Kneser-Ney {order}-gram", {}, run.evaluate(), published))

    for number, context, hidden, dim, direct, alone, mixed in MLPS:
        shape = {"context": context, "hidden": hidden, "dim": dim, "direct": direct}
        settings = ARCHITECTURE | TRAINING | shape | {"min_count": min_count, "epochs": epochs}
        run = nnlm_jax.train("nnlm", data, out / f"mlp-{number}", **settings)
        mixture = nnlm_jax.mix(run, out / "ngram-3")
        scores.append((f"MLP{number}", shape, run.evaluate(), alone))
        scores.append((f"MLP{number + 1} (MLP{number} + 3-gram)", shape, mixture, mixed))

    five_gram = nnlm_jax.load(out / "ngram-5").evaluate()["perplexity"]
    rows = [
        {"model": name, "split": result["split"], "perplexity": result["perplexity"]}
        | {"ratio": result["perplexity"] / five_gram, "published_ratio": published / NGRAMS[5]}
        | shape
        for name, shape, result, published in scores
    ]
    save_table(rows, out / "bengio2003.csv")
    ratios = {
        row["model"]: {"here": row["ratio"], "published": row["published_ratio"]} for row in rows
    }
    save_bars(ratios, "perplexity over the Kneser-Ney 5-gram's", out / "bengio2003.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
