"""The LSTM and the Transformer, beside PyTorch and another version. Run nothing else meanwhile.

python experiments/benchmarks/sequence_speed.py --data ptb/ --other ../0.2.0 --out runs/sequences
"""

import json
from pathlib import Path

import tyro
from harness import peers_speeds, save_table, spread, timed_training, torch_peer, with_fewer_lines

# Across lines, neither side has padding, so both do the same work.
STEPS = "--min-count", 1, "--across-lines", "--batch-size", 1024, "--epochs", 1


def last_line(run: Path) -> dict:
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])


def steps(model: str, short: Path, out: Path, turns: int, may_compile: bool) -> list[dict]:
    """Tokens a second, without start-up, compiling or validation."""
    rows, flags = [], ()
    for turn in range(turns):
        timed_training(model, short, run := out / f"{model}-{turn}", *STEPS)
        if flags:
            theirs = torch_peer(short, run, *flags)[0]["tokens_per_second"]
        else:
            found = peers_speeds(short, run, may_compile)
            theirs, flags = max((found[flags]["tokens_per_second"], flags) for flags in found)
        ours = last_line(run)["tokens_per_second"]
        row = {"model": model, "peer": " ".join(flags), "ours": ours, "theirs": theirs}
        rows.append(row | {"ratio": ours / theirs})
    return rows


def whole_commands(model: str, data: Path, other: Path, out: Path) -> dict:
    """At each version's defaults, within lines."""
    row = {"model": model}
    for name, checkout in {"this": None, "other": other}.items():
        run = out / f"{model}-{name}"
        result = timed_training(model, data, run, "--min-count", 1, checkout=checkout)
        row[f"{name}_seconds"] = result.seconds
        row[f"{name}_perplexity"] = last_line(run)["valid_perplexity"]
    return row | {"ratio": row["this_seconds"] / row["other_seconds"]}


def main(
    data: Path,
    out: Path,
    other: Path | None = None,
    models: tuple[str, ...] = ("lstm", "transformer"),
    turns: int = 3,
    may_compile: bool = True,
) -> None:
    """
    Args:
        data: A folder with plain train, valid and test files.
        out: A new folder for the runs and the tables.
        other: A checkout of another version, whose whole commands are timed too.
        models: Those to time.
        turns: How often each side's steps are timed.
        may_compile: Try the peer under torch.compile, which needs a C++ compiler.
    """
    short = with_fewer_lines(data, out / "short")
    rows = [row for model in models for row in steps(model, short, out, turns, may_compile)]
    save_table(spread(rows, "model", "peer"), out / "steps.csv")
    if other:
        save_table([whole_commands(x, data, other, out) for x in models], out / "versions.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
