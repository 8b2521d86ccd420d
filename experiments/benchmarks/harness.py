"""What the benchmarks share: commands timed from outside, and the experiments' tables."""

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

import psutil

sys.path.append(str(Path(__file__).parents[1]))

from common import read_text, save_bars, save_table, vector_scores

__all__ = [
    "peers_speeds",
    "read_text",
    "save_bars",
    "save_table",
    "spread",
    "timed",
    "timed_training",
    "torch_peer",
    "vector_scores",
    "with_fewer_lines",
]


# A process's peak memory starts at its parent's, so a timed command is given a small one.
SMALL_PARENT = """
import pathlib, resource, subprocess, sys

status = subprocess.call(sys.argv[2:])
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)
"""
CACHES = "HF_DATASETS_CACHE", "JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"
SAVING = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}  # as a command's own cache does


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_gb: float
    private_gb: float  # of all its processes together, without mapped files; sampled
    lines: list[tuple[float, str]]  # what it printed, each line with the second at which it came


def timed(*command: object, **environment: str) -> Timed:
    """Times a command from outside. Every cache is empty, but for Numba's kernels."""
    with tempfile.TemporaryDirectory() as scratch:
        peak = Path(scratch, "peak")
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-Sc", SMALL_PARENT, peak, *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {name: f"{scratch}/{name}" for name in CACHES} | SAVING | environment,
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
        time.sleep(0.5)  # listing processes takes from the cores that are being timed
    return most


def timed_training(
    model: str, data: Path | None, out: Path, *flags: object, checkout: Path | None = None
) -> Timed:
    """By this version, or else by that of another `checkout`."""
    if out.exists():
        sys.exit(f"{out} exists, and a resumed run can't be timed. Choose another --out.")
    command = [sys.executable, "-Pm", "nnlm_jax", "train", model, "--out", out, *flags]
    version = {"PYTHONPATH": str(checkout.absolute())} if checkout else {}
    return timed(*command, *(["--data", data] if data else []), **version)


def torch_peer(data: Path, run: Path, precision: str, *flags: object) -> list[dict]:
    """Each epoch of the run's model in PyTorch."""
    import nnlm_jax

    script, loaded = Path(__file__).with_name("torch_peer.py"), nnlm_jax.load(run)
    samples = getattr(loaded.model.head, "samples", len(loaded.vocab))
    result = timed(
        *(sys.executable, script, "--data", data, "--config", run / "config.json"),
        *("--samples", samples, "--precision", precision, *flags),
        # Else glibc returns each step's logits to the system, and page faults halve the speed.
        MALLOC_MMAP_MAX_="0",
        MALLOC_TRIM_THRESHOLD_=str(2**32),
    )
    printed = [(at, json.loads(line)) for at, line in result.lines if line.startswith("{")]
    return [epoch | {"seconds": at} for at, epoch in printed]


def peers_speeds(data: Path, run: Path, may_compile: bool) -> dict[tuple[str, ...], dict]:
    """Its first epoch in each precision, and then compiled in the faster, by those flags."""

    def first_epoch(*flags: str) -> dict:
        return torch_peer(data, run, *flags, "--until", "inf")[0]

    found = {(precision,): first_epoch(precision) for precision in ("float32", "bfloat16")}
    (faster,) = max(found, key=lambda flags: found[flags]["tokens_per_second"])
    return found | (
        {(faster, "--compile"): first_epoch(faster, "--compile")} if may_compile else {}
    )


def with_fewer_lines(data: Path, out: Path, lines: int = 8000) -> Path:
    """The start of a corpus, with all its words, so that a step costs what it does on the whole."""
    (train,) = data.glob("*train*")
    text = train.read_text("utf-8").splitlines()
    every_word = " ".join(sorted({word for line in text for word in line.split()}))
    out.mkdir(parents=True)
    (out / "train.txt").write_text("\n".join([*text[:lines], every_word]), "utf-8")
    (out / "valid.txt").write_text(" ".join(text[0].split()[::-1]), "utf-8")
    return out


def spread(rows: list[dict], *keys: str) -> list[dict]:
    """Over the turns, for each value of the keys: each figure's median, and the ratio's range."""
    import pandas as pd

    groups = pd.DataFrame(rows).groupby([*keys], sort=False)
    table = groups.median().assign(lowest=groups["ratio"].min(), highest=groups["ratio"].max())
    return table.reset_index().to_dict("records")
