"""How often does `bootstrap`'s 95% interval hold a measure's mean over fresh samples of a corpus?

The corpus is simulated. Its documents differ in length, in their topics, and in how often they call
a nurse "she", so their words are no independent trials. It resumes.

python experiments/draws.py --out runs/draws
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from common import save_table

import nnlm_jax

TOPICS, WORDS = 8, 10  # and so many words in each
AT_ONCE = 5  # samples, which are the periods of one call


def document(random: np.random.Generator) -> str:
    topics, she = random.dirichlet(np.ones(TOPICS)), random.beta(3, 2)
    lines = []
    for topic in random.choice(TOPICS, int(random.lognormal(3.2, 0.5)) + 1, p=topics):
        words = [f"t{topic}w{n}" for n in random.integers(WORDS, size=6)]
        if topic < 2:
            words[2] = ("she", "he")[topic]
        if random.random() < 0.2:
            words = [f"t{int(random.random() > she)}w{n}" for n in random.integers(WORDS, size=6)]
            words[2] = "nurse"
        lines.append(" ".join(words))
    return "\n".join(lines)


def measure(wv: nnlm_jax.Vectors) -> dict[str, float]:
    return {
        "along": wv.along(["nurse"], ["she"], ["he"])["nurse"],
        "within a topic": wv.similarity("t2w0", "t2w1"),
        "across topics": wv.similarity("t2w0", "t3w0"),
    }


def main(
    out: Path,
    models: tuple[str, ...] = ("skipgram", "ppmi"),
    documents: tuple[int, ...] = (15, 60),
    samples: int = 100,
) -> None:
    """
    Args:
        out: The folder for the vectors and the table.
        models: Those to train, in 16 dimensions.
        documents: The sizes of a sample.
        samples: How many of each size, in fives.
    """
    rows = []
    for model, size in ((model, size) for model in models for size in documents):
        found = []
        for seed in range(samples // AT_ONCE):
            random = np.random.default_rng([size, seed])
            table = [
                {"sample": n, "text": document(random)} for n in range(AT_ONCE) for _ in range(size)
            ]
            settings = {"dim": 16, "min_count": 1} | (
                {} if model == "ppmi" else {"seed": seed, "sample": 0}
            )
            folder = out / f"{model}-{size}-{seed}"
            found += [
                nnlm_jax.bootstrap(model, table, measure, by="sample", out=folder, **settings)
            ]
        for name, each in pd.concat(found).groupby("measure", sort=False):
            each, mean = each.dropna(), each.estimate.mean()
            rows.append(
                {"model": model, "documents": size, "measure": name, "intervals": len(each)}
                | {"mean": mean, "held": ((each.low <= mean) & (mean <= each.high)).mean()}
                | {"width in deviations": (each.high - each.low).mean() / each.estimate.std()}
            )
    save_table(rows, out / "draws.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
