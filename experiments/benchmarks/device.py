"""Whether all is well on the GPU or TPU that JAX finds, and how fast it is. It needs no data.

Every model is trained there and on the CPU, two are killed and resumed, and four are timed, the
NNLM beside PyTorch if that is installed. It fails if a check does. Run nothing else meanwhile.

python experiments/benchmarks/device.py --out runs/device
"""

import importlib.util
import json
import multiprocessing
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import tyro
from harness import save_table, torch_peer
from soak import Job

import nnlm_jax

TRAINED = (
    *("nnlm", "lstm", "transformer", "llama", "cbow", "skipgram", "glove", "lbl", "hlbl"),
    *("cw", "huang", "subword", "classifier"),
)
TIMED = ("nnlm", "skipgram", "cbow", "glove")
KILLED = ("nnlm", "skipgram")
TOLERANCE = 0.01  # of the loss, between the device and the CPU


def write_text(folder: Path, tokens: int, words: int) -> Path:
    """Words by Zipf's law, each followed by its one partner. A line's label is its first word's."""
    random, chances = np.random.default_rng(0), 1 / np.arange(1, words // 2 + 1)
    first = 2 * random.choice(len(chances), (tokens // 20, 10), p=chances / chances.sum())
    ids = np.stack([first, first + 1], axis=2).reshape(-1, 20)
    lines = [*map(" ".join, np.array([f"w{i}" for i in range(words)], object)[ids].tolist())]
    (text := folder / "text").mkdir(parents=True)
    (text / "train.txt").write_text("\n".join(lines[100:]))
    (text / "valid.txt").write_text("\n".join(lines[:100]))
    rows = (f"{line},{start % 4}\n" for line, start in zip(lines[:1000], ids[:, 0], strict=False))
    (folder / "table.csv").write_text("text,label\n" + "".join(rows))
    return text


def data_for(model: str, text: Path) -> Path:
    return text.with_name("table.csv") if model == "classifier" else text


def last_loss(model: str, text: Path, out: Path) -> float:
    data = data_for(model, text)
    same = {"precision": "float32", "updater": "pmap", "batch_size": 256, "dim": 16, "epochs": 2}
    return nnlm_jax.train(model, data, out / model, **same).metrics[-1]["train_loss"]


def speeds(model: str, text: Path, out: Path) -> tuple[str, float, float]:
    """Where it ran, its tokens a second, and the share of that time spent waiting for batches."""
    run = nnlm_jax.train(model, text, out / model, epochs=1, min_count=1)
    updater = json.loads((run.path / "config.json").read_bytes())["updater"]
    place = f"{jax.local_device_count()} × {jax.devices()[0].device_kind}, by {updater}"
    # Of the text, as users count. A step sees fewer of them, or GloVe's cells.
    tokens = run.vocab.counts.sum()
    return place, tokens / run.training_seconds, run.metrics[-1]["data_wait"]


def process(platform: str | None = None) -> ProcessPoolExecutor:
    """JAX picks its device once, and a TPU takes one process at a time. So this one uses none."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_only, (platform,))


def use_only(platform: str | None) -> None:
    if platform:
        jax.config.update("jax_platforms", platform)


def resumes(model: str, text: Path, out: Path) -> bool:
    flags = ["train", model, "--data", text, "--deterministic", "--dim", "16", "--epochs", "20"]
    flags += ["--patience", "0"]
    unbroken, broken = Job(flags, out / f"{model}-unbroken"), Job(flags, out / f"{model}-killed")
    was_killed = broken.interrupt("training", signal.SIGKILL, 0) is not None
    return was_killed and broken.finish() == unbroken.finish()


def main(
    out: Path,
    tokens: int = 10_000_000,
    models: tuple[str, ...] = TRAINED,
    killed: tuple[str, ...] = KILLED,
    timed: tuple[str, ...] = TIMED,
) -> None:
    """
    Args:
        out: A new folder for the texts, the runs and the table.
        tokens: Of the text that is timed. A CPU wants fewer.
        models: Those to compare with the CPU.
        killed: Those to kill and resume.
        timed: Those to time.
    """
    small, rows = write_text(out / "small", 20_000, 200), []
    with process() as device, process("cpu") as cpu:
        sides = {"device": device, "cpu": cpu}
        losses = {
            model: [side.submit(last_loss, model, small, out / at) for at, side in sides.items()]
            for model in models
        }
        for model, (here, there) in losses.items():
            ratio = here.result() / there.result()
            row = {"model": model, "check": "loss over the CPU's", "value": ratio}
            rows.append(row | {"ok": abs(ratio - 1) < TOLERANCE})

    large = write_text(out / "large", tokens, 10_000)
    with process() as device:
        for model in timed:
            place, speed, waiting = device.submit(speeds, model, large, out / "timed").result()
            rows.append({"model": model, "check": f"M tokens/s on {place}", "value": speed / 1e6})
            rows.append({"model": model, "check": "share waiting for data", "value": waiting})
    if "nnlm" in timed and importlib.util.find_spec("torch"):
        (epoch,) = torch_peer(large, out / "timed" / "nnlm", "bfloat16")
        row = {"model": "nnlm in PyTorch", "check": f"M tokens/s on {epoch['device']}"}
        rows.append(row | {"value": epoch["tokens_per_second"] / 1e6})

    use_only("cpu")  # to read the runs, while the commands have the device
    for model in killed:
        check = "the same bits after a kill"
        rows.append({"model": model, "check": check, "ok": resumes(model, small, out)})
    save_table(rows, out / "device.csv")
    if not all(row.get("ok", True) for row in rows):
        sys.exit("Not all is well: see the rows where ok is False.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
