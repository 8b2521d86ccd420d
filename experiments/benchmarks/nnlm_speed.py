"""The default NNLM on Penn Treebank, beside the same model in PyTorch. Run nothing else meanwhile.

python experiments/benchmarks/nnlm_speed.py --data ptb/ --out runs/speed
"""

import itertools
import json
from pathlib import Path

import tyro
from harness import save_curves, save_table, timed_training, torch_peer

import nnlm_jax

PRECISIONS = ("float32", "bfloat16")


def race(data: Path, out: Path, goal: float) -> None:
    ours = timed_training("nnlm", data, out / "default", "--min-count", 1)
    run = nnlm_jax.load(out / "default")
    epochs = [line for line in run.metrics if "valid_perplexity" in line]
    whole = {"seconds": ours.seconds, "peak_gb": ours.peak_gb}
    whole["data_wait"] = max(epoch["data_wait"] for epoch in epochs)
    save_table([run.evaluate() | whole], out / "default.csv")

    # Both sides are clocked from outside, as each epoch's line appears.
    seen = [at for at, line in ours.lines if line.startswith("epoch ")]
    curves = {"nnlm-jax": [(at, e["valid_perplexity"]) for at, e in zip(seen, epochs, strict=True)]}
    for precision in PRECISIONS:
        theirs = torch_peer(data, out / "default", precision, "--until", goal)
        curves[f"PyTorch, {precision}"] = [(e["seconds"], e["valid_perplexity"]) for e in theirs]
    reached = {
        name: next((at for at, perplexity in curve if perplexity <= goal), float("nan"))
        for name, curve in curves.items()
    }
    rows = [
        {"program": name, "seconds_to_goal": at, "ratio": at / reached["nnlm-jax"]}
        for name, at in reached.items()
    ]
    save_table(rows, out / "race.csv")
    save_curves(
        curves, "seconds since the command began", "validation perplexity", out / "race.png"
    )


def like_for_like(data: Path, out: Path, rounds: int) -> None:
    """Training speed with the full softmax on both sides, in short turns, as machines drift."""
    (train,) = data.glob("*train*")
    lines = train.read_text("utf-8").splitlines()
    every_word = " ".join(sorted({word for line in lines for word in line.split()}))
    (short := out / "short").mkdir()
    (short / "train.txt").write_text("\n".join([*lines[:4000], every_word]), "utf-8")
    (short / "valid.txt").write_text(lines[0], "utf-8")

    rows = []
    for precision, turn in itertools.product(PRECISIONS, range(rounds)):
        folder = out / f"full-{precision}-{turn}"
        flags = ("--min-count", 1, "--head", "full", "--batch-size", 1024, "--epochs", 1)
        timed_training("nnlm", short, folder, *flags, "--precision", precision)
        last_line = (folder / "metrics.jsonl").read_text().splitlines()[-1]
        ours = json.loads(last_line)["tokens_per_second"]
        theirs = torch_peer(short, folder, precision)[0]["tokens_per_second"]
        rows.append({"precision": precision, "ours": ours, "torch": theirs, "ratio": ours / theirs})
    save_table(rows, out / "like_for_like.csv")


def main(data: Path, out: Path, goal: float = 148, rounds: int = 3) -> None:
    """
    Args:
        data: A folder with plain train, valid and test files.
        out: A new folder for the runs, tables and figure.
        goal: The validation perplexity to race to.
        rounds: How many turns each side takes, like for like.
    """
    race(data, out, goal)
    like_for_like(data, out, rounds)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
