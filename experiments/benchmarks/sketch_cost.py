"""What knowing its text costs a run: the time to prepare, and the size. Run nothing else meanwhile.

python experiments/benchmarks/sketch_cost.py --data wiki17m.txt --other ../old --out runs/sketch
"""

import sys
from pathlib import Path
from statistics import median

import tyro
from harness import save_table, timed

import nnlm_jax

# The first call imports and warms up all that the second needs.
PREPARE = """
import sys, time, nnlm_jax

small = {"dim": 2, "hidden": 2, "context": 2}
nnlm_jax.prepare("nnlm", **small)
began = time.monotonic()
nnlm_jax.prepare("nnlm", sys.argv[1], **small)
print(time.monotonic() - began)
"""


def main(data: Path, other: Path, out: Path, turns: int = 5) -> None:
    """
    Args:
        data: The text.
        other: A checkout of a version that keeps no sketch.
        out: The folder for a run and the table.
        turns: How often each version prepares the text, from an empty cache.
    """
    versions, seconds = {"other": {"PYTHONPATH": str(other.absolute())}, "this": {}}, {}
    for _ in range(turns):
        for version, environment in versions.items():
            lines = timed(sys.executable, "-Pc", PREPARE, data, **environment).lines
            seconds.setdefault(version, []).append(float(lines[-1][1]))
    run = nnlm_jax.train("ngram", data, out / "run", order=1)
    size = sum(file.stat().st_size for file in (run.path / "seen").iterdir())
    row = {version: median(each) for version, each in seconds.items()}
    row |= {"ratio": row["this"] / row["other"], "bytes a token": size / run.vocab.counts.sum()}
    save_table([row], out / "sketch_cost.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
