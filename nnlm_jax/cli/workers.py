"""`sweep --workers`: the same command several times, each on a GPU or some cores of its own."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack

import jax
import numpy as np

from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import cores


def run_workers(arguments: Sequence[str], count: int) -> None:
    """Until they have all ended."""
    command = [sys.executable, "-Pm", "nnlm_jax", "sweep", *arguments, "--workers", "1"]
    environments = environments_for(count, jax.default_backend(), jax.local_device_count())
    with ExitStack() as stack:
        workers = []
        for own in environments:
            worker = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | own)
            workers.append(stack.enter_context(worker))
        if sys.platform == "linux" and count <= cores():
            shares = np.array_split(sorted(os.sched_getaffinity(0)), count)
            for worker, share in zip(workers, shares, strict=True):
                os.sched_setaffinity(worker.pid, share.tolist())  # before it has made its threads
        # Ctrl-C reaches them by itself.
        before = signal.signal(signal.SIGTERM, lambda *_: _terminate(workers))
        stack.callback(signal.signal, signal.SIGTERM, before)
        failed = [status for status in [worker.wait() for worker in workers] if status]
    if failed:
        raise UserError(
            f"{len(failed)} of {count} workers stopped early. The same command goes on."
        )


def environments_for(count: int, platform: str, devices: int) -> list[dict[str, str]]:
    """More workers than GPUs take them in turn."""
    if count < 1 or platform == "tpu":
        raise UserError("--workers must be at least 1, and on a TPU at most 1.")
    if platform == "cpu":
        return [{}] * count
    seen = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = seen.split(",") if seen else [str(i) for i in range(devices)]
    return [{"CUDA_VISIBLE_DEVICES": names[i % len(names)]} for i in range(count)]


def _terminate(workers: Sequence[subprocess.Popen]) -> None:
    for worker in workers:
        worker.terminate()
