"""What the experiment scripts share: timed commands, tables and figures."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import psutil
from matplotlib.ticker import LogLocator

import nnlm_jax
from nnlm_jax.messages import as_cell

plt.rcParams["text.parse_math"] = False  # a label may hold a dollar sign

# A process's peak memory starts at its parent's, so a timed command is given a small one.
SMALL_PARENT = """
import pathlib, resource, subprocess, sys

status = subprocess.call(sys.argv[2:])
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)
"""


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_gb: float
    private_gb: float  # of all its processes together, without mapped files; sampled
    lines: list[tuple[float, str]]  # what it printed, each line with the second at which it came


def timed(*command: object, **environment: str) -> Timed:
    """Runs a command with an empty data cache, and times it from outside."""
    with tempfile.TemporaryDirectory() as scratch:
        peak = Path(scratch, "peak")
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-Sc", SMALL_PARENT, peak, *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"HF_DATASETS_CACHE": f"{scratch}/cache"} | environment,
        )
        lines = []
        with ThreadPoolExecutor(1) as thread:
            private = thread.submit(_private_peak, process)
            for line in process.stdout:
                lines.append((time.monotonic() - began, line))
                print(line, end="", file=sys.stderr)
            if process.wait():
                sys.exit(f"failed: {command}")
            seconds = time.monotonic() - began
        unit = 1 if sys.platform == "darwin" else 1024
        return Timed(seconds, int(peak.read_text()) * unit / 1e9, private.result() / 1e9, lines)


def _private_peak(parent: subprocess.Popen) -> int:
    most = 0
    while parent.returncode is None:
        with suppress(psutil.Error):
            sizes = [each.memory_info() for each in psutil.Process(parent.pid).children(True)]
            most = max(most, sum(size.rss - getattr(size, "shared", 0) for size in sizes))
        time.sleep(0.2)
    return most


def timed_training(model: str, data: Path, out: Path, *flags: object) -> Timed:
    if out.exists():
        sys.exit(f"{out} exists, and a resumed run can't be timed. Choose another --out.")
    program = [sys.executable, "-m", "nnlm_jax"]
    return timed(*program, "train", model, "--data", data, "--out", out, *flags)


def torch_peer(data: Path, run: Path, precision: str, *flags: object) -> list[dict]:
    """Each epoch of the run's NNLM in PyTorch."""
    script = Path(__file__).with_name("torch_nnlm.py")
    result = timed(
        *(sys.executable, script, "--data", data, "--config", run / "config.json"),
        *("--precision", precision, *flags),
        # Else glibc returns each step's logits to the system, and page faults halve the speed.
        MALLOC_MMAP_MAX_="0",
        MALLOC_TRIM_THRESHOLD_=str(2**32),
    )
    printed = [(at, json.loads(line)) for at, line in result.lines if line.startswith("{")]
    return [epoch | {"seconds": at} for at, epoch in printed]


def training_seconds(run: nnlm_jax.Run) -> float:
    """Up to the run's checkpoint, without start-up and validation, however often it resumed.

    It includes a first stage. A counted model has no steps, and so is timed whole.
    """
    first = run.path / "first-stage"
    own = sum(m.get("train_seconds", m["seconds"]) for m in run.metrics if m["step"] <= run.step)
    return own + (training_seconds(nnlm_jax.load(first)) if first.exists() else 0)


def vector_scores(wv: nnlm_jax.Vectors, tests: Path) -> dict[str, float]:
    accuracy, sections = wv.evaluate_word_analogies(tests / "questions-words.txt", 30_000)
    found = {"analogies": accuracy}
    grammar = [section for section in sections if section["section"].startswith("gram")]
    right, wrong = (sum(len(s[key]) for s in grammar) for key in ("correct", "incorrect"))
    if right + wrong:
        found["syntactic"] = right / (right + wrong)
    for file in sorted(tests.glob("*.tsv")):
        found[file.stem] = wv.evaluate_word_pairs(file)[1][0]
    return found


def save_table(rows: list[dict], path: Path) -> None:
    table = pd.DataFrame(rows)
    print(table.round(3).to_string(index=False, na_rep=""), end="\n\n", flush=True)
    table.map(as_cell).rename(columns=as_cell).to_csv(path, index=False)


def save_curves(
    curves: dict[str, list[tuple[float, float]]], x: str, y: str, path: Path, **scales: str
) -> None:
    _, axes = plt.subplots(figsize=(6.4, 3.8))
    for label, points in curves.items():
        axes.plot(*zip(*points, strict=True), "o-", label=label, markersize=4)
    axes.set(xlabel=x, ylabel=y, **scales or {"xlim": (0, None)})
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":  # plain numbers, not powers of ten
            few_decades = axis.get_data_interval()[1] < 1000 * axis.get_data_interval()[0]
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if few_decades else (1,)))
            axis.set(major_formatter="{x:,g}", minor_formatter="")
    _save(axes, path)


def save_bars(groups: dict[str, dict[str, float]], x: str, path: Path) -> None:
    table = pd.DataFrame(groups).T
    axes = table.plot.barh(xlabel=x, width=0.8, figsize=(6.4, 1 + 0.13 * (table.size + len(table))))
    axes.invert_yaxis()
    _save(axes, path)


def save_scatter(clouds: dict[str, tuple], x: str, y: str, path: Path) -> None:
    """A panel for each cloud of points, with the line on which they would be equal."""
    size = 3.2 * len(clouds), 3.2
    figure, panels = plt.subplots(
        1, len(clouds), sharex=True, sharey=True, figsize=size, squeeze=False
    )
    for axes, (title, points) in zip(panels[0], clouds.items(), strict=True):
        axes.hexbin(*points, gridsize=60, bins="log", mincnt=1, cmap="Blues")
        axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
        axes.set(title=title, xlabel=x, ylabel=y)
        axes.label_outer()
    figure.savefig(path, dpi=130, bbox_inches="tight")
    plt.close(figure)


def _save(axes: plt.Axes, path: Path) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.figure.savefig(path, dpi=130, bbox_inches="tight")
    plt.close(axes.figure)
