"""The heads: perplexity against training time, and a step's cost against the vocabulary's size.

Negative sampling trains no language model, so it meets the others in CBOW, which guesses a word
from two on each side. Run nothing else meanwhile. The same command resumes.

python experiments/heads.py --data ptb/ --out runs/heads
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import tyro
from common import save_curves, save_table
from scipy.special import log_expit, log_softmax

import nnlm_jax

HEADS = {"nnlm": ("full", "sampled", "hierarchical"), "cbow": ("full", "negative", "hierarchical")}
CASES = [(model, head) for model, heads in HEADS.items() for head in heads]
TEXT = {"min_count": 1, "valid_share": 0.05}
# Every head takes the same kind of step: over whole tables, and in XLA.
SETTINGS = {
    "nnlm": {"table_updates": "whole"},
    "cbow": {"window": 2, "sample": 0, "radius": "expected"},
}


def gap_perplexity(run: nnlm_jax.Run, fives: np.ndarray) -> float:
    """CBOW's perplexity for the middle word of each five. Ids 0 and 1 are no words."""
    E, U = np.asarray(run.params["E"]), np.asarray(run.params["U"])
    h, words = E[fives[:, [0, 1, 3, 4]]].mean(1), fives[:, 2]
    if run.config.head == "hierarchical":
        nodes, signs = run.model.head.tree.nodes[words], run.model.head.tree.signs[words]
        scores = np.einsum("nd,npd->np", h, U.take(nodes, 0, mode="clip"))
        return np.exp(-np.mean(np.sum(np.abs(signs) * log_expit(signs * scores), 1)))
    logits = h @ U[2:].T
    if run.config.head == "negative":  # it learns the log odds against the noise, so add that back
        logits += 0.75 * np.log(run.vocab.counts[2:])
    return np.exp(-log_softmax(logits, 1)[np.arange(len(h)), words - 2].mean())


def quality(data: Path, out: Path, epochs: int) -> None:
    valid = nnlm_jax.windows(data, context=4, **TEXT)["valid"].with_format("numpy")[:10_000]
    rows, curves = [], defaultdict(dict)
    for model, head in CASES:
        settings = TEXT | SETTINGS[model] | {"head": head, "epochs": epochs, "keep": epochs}
        run = nnlm_jax.train(model, data, out / f"{model}-{head}", **settings)
        fives = np.c_[valid["context"], valid["target"]]
        fives = fives[((fives > 1) & (fives < len(run.vocab))).all(1)]
        for line in (line for line in run.metrics if "train_loss" in line):
            at_epoch = nnlm_jax.load(run.path, line["step"])
            score = line.get("valid_perplexity") or gap_perplexity(at_epoch, fives)
            curves[model].setdefault(head, []).append((at_epoch.training_seconds, score))
        seconds, score = curves[model][head][-1]
        rows.append({"model": model, "head": head, "seconds": seconds, "valid_perplexity": score})
    save_table(rows, out / "heads.csv")
    for model, by_head in curves.items():
        axes = "seconds of training", f"{model}: validation perplexity"
        save_curves(by_head, *axes, out / f"heads-{model}.png", xscale="log")


def step_cost(out: Path, sizes: tuple[int, ...]) -> None:
    rows, curves = [], defaultdict(list)
    for size in sizes:
        # Every word once, and then words as Zipf's law has them.
        random, chances = np.random.default_rng(0), 1 / np.arange(1, size + 1)
        drawn = random.choice(size, 2 * max(sizes) - size, p=chances / chances.sum())
        text = [random.permutation(np.r_[:size, drawn]).astype(str).tolist()]
        for model, head in CASES:
            settings = {"min_count": 1, "valid_share": 0, "batch_size": 1024, "epochs": 1}
            folder = out / f"{model}-{head}-{size}"
            run = nnlm_jax.train(model, text, folder, head=head, **settings | SETTINGS[model])
            cost = 1000 * run.training_seconds / run.step
            rows.append({"model": model, "head": head, "words": size, "milliseconds": cost})
            curves[f"{model}, {head}"].append((size, cost))
    save_table(rows, out / "step_cost.csv")
    axes = "words in the vocabulary", "milliseconds for a step of 1,024 tokens"
    save_curves(curves, *axes, out / "step_cost.png", xscale="log", yscale="log")


def main(
    data: Path, out: Path, epochs: int = 3, sizes: tuple[int, ...] = (500, 5000, 50_000)
) -> None:
    """
    Args:
        data: The text, in any form that `nnlm-jax train` takes.
        out: The folder for the runs, the tables and the figures.
        epochs: For each head.
        sizes: The vocabularies, of made-up text, at which to time a step.
    """
    quality(data, out, epochs)
    step_cost(out, sizes)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
