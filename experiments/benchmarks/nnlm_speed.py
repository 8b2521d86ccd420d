"""The default NNLM, beside PyTorch and another version. Run nothing else meanwhile.

python experiments/benchmarks/nnlm_speed.py --data ptb/ --other ../0.2.0 --out runs/speed
"""

import json
import math
from pathlib import Path

import tyro
from harness import (
    peers_speeds,
    save_table,
    spread,
    timed_training,
    torch_peer,
    with_fewer_lines,
)

import nnlm_jax

FLAGS = "--min-count", 1
# What the peer changes in the default settings.
RECIPES = {"plain": {"recipe": "plain", "samples": 1024, "epochs": 3, "dropout": 0.1}, "ours": {}}


def peers_best(data: Path, run: Path, out: Path, may_compile: bool) -> tuple[str, ...]:
    """The flags with which it would soonest have trained on two epochs, start-up included."""
    short = with_fewer_lines(data, out / "short")
    more = 2 * words_in(data) - words_in(short)
    found = peers_speeds(short, run, may_compile)
    seconds = {flags: x["seconds"] + more / x["tokens_per_second"] for flags, x in found.items()}
    rows = [{"flags": " ".join(x)} | found[x] | {"projected": seconds[x]} for x in found]
    save_table(rows, out / "peer.csv")
    return min(seconds, key=seconds.get)


def words_in(data: Path) -> int:
    return sum(len(file.read_bytes().split()) for file in data.glob("*train*"))


def seconds_to(goal: float, epochs: list[dict]) -> float:
    return next((x["seconds"] for x in epochs if x["valid_perplexity"] <= goal), math.nan)


def main(
    data: Path,
    out: Path,
    other: Path | None = None,
    goal: float = 148,
    turns: int = 3,
    may_compile: bool = True,
) -> None:
    """
    Args:
        data: A folder with plain train, valid and test files.
        out: A new folder for the runs and the tables.
        other: A checkout of another version, whose whole commands are timed too.
        goal: The validation perplexity to race to.
        turns: How often each side runs.
        may_compile: Try the peer under torch.compile, which needs a C++ compiler.
    """
    whole, races, versions, flags = [], [], [], ()
    for turn in range(turns):
        ours = timed_training("nnlm", data, folder := out / f"default-{turn}", *FLAGS)
        run = nnlm_jax.load(folder)
        figures = {name: run.evaluate(split=name)["perplexity"] for name in ("valid", "test")}
        whole.append(figures | {"seconds": ours.seconds, "peak_gb": ours.peak_gb})
        if other:
            theirs = timed_training("nnlm", data, out / f"other-{turn}", *FLAGS, checkout=other)
            first = [
                timed_training("nnlm", None, out / f"built-in-{turn}-{n}", checkout=checkout)
                for n, checkout in enumerate([None, other])
            ]
            for text, (new, old) in {"this text": (ours, theirs), "built-in": first}.items():
                seconds = {"seconds": new.seconds, "other_seconds": old.seconds}
                versions.append({"text": text, **seconds, "ratio": new.seconds / old.seconds})

        # Both sides are clocked from outside, as each epoch's line appears.
        seen = [at for at, line in ours.lines if line.startswith("epoch ")]
        epochs = [line for line in run.metrics if "valid_perplexity" in line]
        reached = seconds_to(
            goal, [x | {"seconds": at} for at, x in zip(seen, epochs, strict=True)]
        )
        flags = flags or peers_best(data, folder, out, may_compile)
        for name, changes in RECIPES.items():
            peer = torch_peer(
                data, folder, *flags, "--until", goal, "--changes", json.dumps(changes)
            )
            row = {
                "peers_recipe": name,
                "seconds": reached,
                "peers_seconds": seconds_to(goal, peer),
            }
            row["peers_perplexity"] = peer[-1]["valid_perplexity"]
            races.append(row | {"ratio": row["peers_seconds"] / reached})
    save_table(whole, out / "default.csv")
    save_table(spread(races, "peers_recipe"), out / "race.csv")
    if versions:
        save_table(spread(versions, "text"), out / "versions.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
