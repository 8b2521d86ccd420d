"""Word vectors from small and large steps, and how long the analogies take. It resumes.

python experiments/benchmarks/vector_scale.py --data wiki17m.txt --tests eval/ --out runs/scale
"""

import time
from pathlib import Path

import tyro
from harness import save_table, vector_scores

import nnlm_jax


def main(
    data: Path,
    tests: Path,
    out: Path,
    models: tuple[str, ...] = ("skipgram", "cbow"),
    batch_sizes: tuple[int, ...] = (1024, 65_536),
) -> None:
    """
    Args:
        data: The text, in any form that `nnlm-jax train` takes.
        tests: A folder with questions-words.txt, and rated word pairs as .tsv files.
        out: The folder for the runs and the table.
        models: Each at its defaults.
        batch_sizes: Tokens a step.
    """
    rows = []
    for model in models:
        for size in batch_sizes:
            run = nnlm_jax.train(model, data, out / f"{model}-{size}", batch_size=size)
            row = {"model": model, "batch_size": size, "seconds": run.training_seconds}
            began = time.monotonic()
            run.wv.evaluate_word_analogies(tests / "questions-words.txt")  # over every word
            row["analogy_seconds"] = time.monotonic() - began
            rows.append(row | vector_scores(run.wv, tests))
    save_table(rows, out / "vector_scale.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
