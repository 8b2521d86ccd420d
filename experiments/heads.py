"""The heads: perplexity against training time, and a step's cost against the vocabulary's size.

Negative sampling trains no language model, so it meets the others in CBOW, which guesses a word
from up to two on each side. Run nothing else meanwhile. The same command resumes.

python experiments/heads.py --data ptb/ --out runs/heads
"""

from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
import tyro
from common import save_curves, save_table

import nnlm_jax

HEADS = {"nnlm": ("full", "sampled", "hierarchical"), "cbow": ("full", "negative", "hierarchical")}
CASES = [(model, head) for model, heads in HEADS.items() for head in heads]
TEXT = {"min_count": 1, "valid_share": 0.05}
# A model takes the same kind of step under every head: in XLA, and the NNLM over whole tables.
SETTINGS = {
    "nnlm": {"table_updates": "whole"},
    "cbow": {"window": 2, "sample": 0, "updater": "pmap"},
}


def gap_perplexity(run: nnlm_jax.Run, parts: nnlm_jax.Parts) -> float:
    """CBOW's perplexity for each word of the text of `parts`, given that word's neighbours."""
    params = run.params
    if run.config.head == "negative":
        # It learns the log odds against the noise. One more dimension adds the noise back, as a
        # bias under the full softmax.
        noise = run.config.noise_power * np.log(np.maximum(run.vocab.counts, 1))
        params = {"E": np.c_[params["E"], np.ones(len(noise))], "U": np.c_[params["U"], noise]}
    batches, key = list(parts.batches()), jax.random.key(0)
    losses = [parts.loss(params, batch, key) for batch in batches]
    return np.exp(np.average(losses, weights=[batch["weight"].sum() for batch in batches]))


def quality(data: Path, out: Path, epochs: int) -> None:
    valid = nnlm_jax.windows(data, context=1, **TEXT)["valid"]
    text = [valid.features["target"].int2str(valid[:100_000]["target"])]
    rows, curves = [], defaultdict(dict)
    for model, head in CASES:
        settings = TEXT | SETTINGS[model] | {"head": head, "epochs": epochs, "keep": epochs}
        run = nnlm_jax.train(model, data, out / f"{model}-{head}", **settings)
        if model == "cbow":  # the validation text, under this vocabulary and an exact head
            exact = out / "cbow-full" if head == "negative" else run.path
            parts = nnlm_jax.prepare(model, text, init_from=str(exact), **SETTINGS[model])
        for line in (line for line in run.metrics if "train_loss" in line):
            at_epoch = nnlm_jax.load(run.path, line["step"])
            score = line.get("valid_perplexity") or gap_perplexity(at_epoch, parts)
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
