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

from common import read_text, save_bars, save_curves, save_table, vector_scores

__all__ = [
    "read_text",
    "save_bars",
    "save_curves",
    "save_table",
    "timed",
    "timed_training",
    "torch_peer",
    "vector_scores",
]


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
        time.sleep(0.5)  # listing processes takes from the cores that are being timed
    return most


def timed_training(model: str, data: Path, out: Path, *flags: object) -> Timed:
    if out.exists():
        sys.exit(f"{out} exists, and a resumed run can't be timed. Choose another --out.")
    program = [sys.executable, "-m", "nnlm_jax"]
    return timed(*program, "train", model, "--data", data, "--out", out, *flags)


def torch_peer(data: Path, run: Path, precision: str, *flags: object) -> list[dict]:
    """Each epoch of the run's NNLM in PyTorch."""
    script = Path(__file__).with_name("torch_peer.py")
    result = timed(
        *(sys.executable, script, "--data", data, "--config", run / "config.json"),
        *("--precision", precision, *flags),
        # Else glibc returns each step's logits to the system, and page faults halve the speed.
        MALLOC_MMAP_MAX_="0",
        MALLOC_TRIM_THRESHOLD_=str(2**32),
    )
    printed = [(at, json.loads(line)) for at, line in result.lines if line.startswith("{")]
    return [epoch | {"seconds": at} for at, epoch in printed]
