"""An LSTM on Penn Treebank, beside the same one in PyTorch. Run nothing else meanwhile.

python experiments/benchmarks/lstm_speed.py --data ptb/ --out runs/lstm-speed
"""

from pathlib import Path

import tyro
from harness import save_table, timed_training, torch_peer

import nnlm_jax

FLAGS = "--min-count", 1, "--across-lines"


def faster_precision(data: Path, run: Path, out: Path) -> str:
    """The peer's, on a few steps under the whole vocabulary."""
    (train,) = data.glob("*train*")
    lines = train.read_text("utf-8").splitlines()
    out.mkdir()
    (out / "train.txt").write_text(" ".join({word for x in lines for word in x.split()}), "utf-8")
    (out / "valid.txt").write_text(lines[0], "utf-8")
    speeds = {
        precision: torch_peer(out, run, precision, "--until", "inf")[0]["tokens_per_second"]
        for precision in ("float32", "bfloat16")
    }
    save_table([speeds], out / "tokens_per_second.csv")
    return max(speeds, key=speeds.get)


def main(data: Path, out: Path, goal: float = 120, epochs: int = 3) -> None:
    """
    Args:
        data: A folder with plain train, valid and test files.
        out: A new folder for the run and the table.
        goal: The validation perplexity to race to.
        epochs: Those over which both sides' learning rate falls.
    """
    ours = timed_training("lstm", data, run := out / "lstm", *FLAGS, "--epochs", epochs)
    # Both sides are clocked from outside, as each epoch's line appears.
    seen = [at for at, line in ours.lines if line.startswith("epoch ")]
    lines = [line for line in nnlm_jax.load(run).metrics if "valid_perplexity" in line]
    sides = {"nnlm-jax": [line | {"seconds": at} for at, line in zip(seen, lines, strict=True)]}
    precision = faster_precision(data, run, out / "short")
    sides[f"PyTorch, {precision}"] = torch_peer(data, run, precision, "--until", goal)

    rows = []
    for name, lines in sides.items():
        line = next((line for line in lines if line["valid_perplexity"] <= goal), lines[-1])
        shown = ("epoch", "valid_perplexity", "tokens_per_second", "seconds")
        rows.append({"program": name} | {column: line[column] for column in shown})
    if all(row["valid_perplexity"] <= goal for row in rows):
        rows[1]["ratio"] = rows[1]["seconds"] / rows[0]["seconds"]
    save_table(rows, out / "race.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
