"""word2vec's replicas: their work, the share of it that is serial, and their vectors' scores.

It keeps to one core, so that its seconds are work and no thread waits for another. What is not
spent on steps counts as serial: building the model, checkpoints, and opening the finished run. The
text is prepared and the kernel compiled beforehand. The last column is only a projection from those
two figures, which assumes that memory keeps up.

python experiments/benchmarks/replicas.py --data wiki17m.txt --tests eval/ --out runs/replicas
"""

import os
import time
from itertools import product
from pathlib import Path

import tyro
from harness import save_table, vector_scores

import nnlm_jax


def main(
    data: Path,
    tests: Path,
    out: Path,
    models: tuple[str, ...] = ("cbow", "skipgram"),
    replicas: tuple[int, ...] = (1, 8, 16),
    head: str = "negative",
    epochs: int = 5,
) -> None:
    """
    Args:
        data: A plain text file.
        tests: A folder with questions-words.txt, and rated word pairs as .tsv files.
        out: A new folder for the runs and the table.
        models: Each at its defaults.
        replicas: One run for each. The work is relative to the first's.
        head: Of the models.
        epochs: Of each run.
    """
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    out.mkdir(parents=True)
    nnlm_jax.prepare(models[0], data)
    rows, first = [], {}
    for model, count in product(models, replicas):
        settings = {"replicas": count, "head": head}
        nnlm_jax.train(model, None, out / f"warm-{model}-{count}", epochs=1, **settings)
        began = time.perf_counter()
        run = nnlm_jax.train(model, data, out / f"{model}-{count}", epochs=epochs, **settings)
        seconds = time.perf_counter() - began
        serial = seconds - run.training_seconds
        row = {"model": model, "replicas": count, "seconds": seconds}
        row |= {"work": seconds / first.setdefault(model, seconds), "serial": serial / seconds}
        row["projected_speed_up"] = first[model] / (serial + run.training_seconds / count)
        rows.append(row | vector_scores(run.wv, tests))
    save_table(rows, out / "replicas.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
