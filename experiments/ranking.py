"""Collobert and Weston's vectors, with the middle word corrupted and with the last.

python experiments/ranking.py --data wikitext-2/ --out runs/ranking --tests eval/
"""

import calendar
from pathlib import Path

import numpy as np
import tyro
from common import save_bars, save_table, vector_scores

import nnlm_jax

MONTHS = tuple(month.lower() for month in calendar.month_name[1:])


def main(
    data: Path,
    out: Path,
    tests: Path | None = None,
    kin: tuple[str, ...] = MONTHS,
    corruptions: tuple[str, ...] = ("middle", "last"),
) -> None:
    """
    Args:
        data: The text, in any form that `nnlm-jax train` takes.
        out: The folder for the runs, the table and the figure.
        tests: A folder with questions-words.txt, and rated word pairs as .tsv files.
        kin: Words of one kind. The table has the share of their five nearest that are such too.
        corruptions: One run for each.
    """
    rows, scores = [], {}
    for corrupt in corruptions:
        run = nnlm_jax.train("cw", data, out / corrupt, lowercase=True, corrupt=corrupt)
        nearest = [[word for word, _ in run.wv.most_similar(one, topn=5)] for one in kin]
        scores[corrupt] = {"kin": np.isin(nearest, kin).mean()}
        scores[corrupt] |= vector_scores(run.wv, tests) if tests else {}
        facts = {"corrupt": corrupt, "seconds": run.training_seconds}
        rows.append(facts | scores[corrupt] | {f"near {kin[0]}": " ".join(nearest[0])})
    save_table(rows, out / "ranking.csv")
    save_bars(scores, "share, or Spearman's correlation", out / "ranking.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
