"""Training beside another checkout: the steps' time, and the weights. Run nothing else meanwhile.

python experiments/benchmarks/regression.py --data ptb/ --text wiki17m.txt --other ../released \
    --out runs/regression
"""

import sys
from pathlib import Path
from statistics import mean

import numpy as np
import tyro
from harness import save_table, timed

import nnlm_jax

CASES = {
    "nnlm": "nnlm --min-count 1",
    "skipgram-negative": "skipgram --epochs 1",
    "skipgram-hierarchical": "skipgram --epochs 1 --head hierarchical",
    "cbow-negative": "cbow --epochs 1",
    "cbow-hierarchical": "cbow --epochs 1 --head hierarchical",
    "glove": "glove --epochs 2",
}


def main(
    data: Path,
    text: Path,
    other: Path,
    out: Path,
    cases: tuple[str, ...] = tuple(CASES),
    turns: int = 1,
) -> None:
    """
    Args:
        data: The NNLM's text.
        text: The word vectors' text.
        other: A checkout of another version, whose runs this one can open.
        out: A new folder for the runs and the table.
        cases: Those to train.
        turns: How often each version trains each case, in turn with the other.
    """
    out.mkdir(parents=True)
    versions, rows = {"other": {"PYTHONPATH": str(other.absolute())}, "this": {}}, []
    for case in cases:
        runs = {version: [] for version in versions}
        for turn in range(turns):
            for version, environment in versions.items():
                folder, source = out / f"{case}-{version}-{turn}", data if case == "nnlm" else text
                flags = [*CASES[case].split(), "--data", source, "--out", folder]
                timed(sys.executable, "-Pm", "nnlm_jax", "train", *flags, **environment)
                runs[version].append(nnlm_jax.load(folder))
        seconds = {name: mean(run.training_seconds for run in runs[name]) for name in versions}
        gap = np.abs(runs["this"][0].wv.vectors - runs["other"][0].wv.vectors).max()
        ratio = seconds["this"] / seconds["other"]
        rows.append({"case": case, **seconds, "ratio": ratio, "largest gap in a vector": gap})
        save_table(rows, out / "regression.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
