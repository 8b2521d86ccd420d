"""Every model's word vectors from one text, at its defaults, side by side. It resumes.

python experiments/vectors.py --data wikitext-2/ --out runs/vectors --pairs wordsim353.tsv
"""

from itertools import islice
from pathlib import Path

import numpy as np
import tyro
from common import save_bars, save_table

import nnlm_jax

MODELS = {
    "nnlm": ("nnlm", {}),
    "cbow": ("cbow", {}),
    "cbow-hierarchical": ("cbow", {"head": "hierarchical"}),
    "skipgram": ("skipgram", {}),
    "skipgram-hierarchical": ("skipgram", {"head": "hierarchical"}),
    **{model: (model, {}) for model in ("glove", "ppmi", "subword", "cw", "huang", "lbl", "hlbl")},
}
TEXT = {"lowercase": True, "min_count": 5, "valid_share": 0}  # so that all have the same words


def main(
    data: Path,
    out: Path,
    analogies: Path | None = None,
    pairs: tuple[Path, ...] = (),
    words: tuple[str, ...] = (),
    labelled: Path | None = None,
) -> None:
    """
    Args:
        data: The text, in any form that `nnlm-jax train` takes.
        out: The folder for the runs, the tables and the figure.
        analogies: A file of analogies to score.
        pairs: Files of rated word pairs to score.
        words: Whose neighbours to show. By default, a few of middling frequency.
        labelled: A table of text and labels. A classifier fine-tunes skip-gram's vectors on it.
    """
    runs = {
        name: nnlm_jax.train(model, data, out / name, **TEXT | settings)
        for name, (model, settings) in MODELS.items()
    }
    if labelled:
        runs["skipgram"].export(start := out / "skipgram.bin")
        settings = {"lowercase": True, "init_vectors": start}
        runs["classifier"] = nnlm_jax.train("classifier", labelled, out / "classifier", **settings)
    common = (w for w in runs["nnlm"].wv.index_to_key if all(w in r.wv for r in runs.values()))
    frequent = list(islice(common, 1000))
    neighbours = {
        name: {
            word: [near for near, _ in run.wv.most_similar(word)] for word in [*frequent, *words]
        }
        for name, run in runs.items()
    }
    shown = words or frequent[len(frequent) // 2 :][:4]
    save_table(
        [{"model": name} | {w: " ".join(neighbours[name][w][:3]) for w in shown} for name in runs],
        out / "neighbours.csv",
    )

    rows, scores = [], {}
    for name, run in runs.items():
        # The share of a word's ten nearest that another model has too. It needs no test set.
        shared = [
            np.isin(neighbours[name][word], neighbours[other][word]).mean()
            for other in runs.keys() - {name}
            for word in frequent
        ]
        scores[name], coverage = {"shared neighbours": np.mean(shared)}, {}
        if analogies:
            scores[name]["analogies"], sections = run.wv.evaluate_word_analogies(analogies, 30_000)
            coverage["analogies asked"] = len(sections[-1]["correct"] + sections[-1]["incorrect"])
        for file in pairs:
            _, (scores[name][file.stem], _), unknown = run.wv.evaluate_word_pairs(file)
            coverage[f"{file.stem} coverage"] = 1 - unknown / 100
        rows.append({"model": name, "seconds": run.training_seconds} | scores[name] | coverage)
    save_table(rows, out / "vectors.csv")
    save_bars(scores, "share, or Spearman's correlation", out / "vectors.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
