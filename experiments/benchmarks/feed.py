"""How many tokens a second the host can cut into a GPU's batches. Run nothing else meanwhile.

It needs no data, and no GPU. Tokens are the text's: a step sees fewer of them, or GloVe's cells.

python experiments/benchmarks/feed.py --out runs/feed
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import tyro
from device import TRAINED, data_for, write_text
from harness import save_table

import nnlm_jax
from nnlm_jax.data.batches.examples import Examples, batches
from nnlm_jax.data.batches.windows import ShuffledWindows
from nnlm_jax.kernels.windows import CompiledWindows
from nnlm_jax.support.machine import cores
from nnlm_jax.training.cutting import OnlyPlaces
from nnlm_jax.training.devices import ACCELERATOR_ROOM


def gpus_examples(model: str, data: Path, **settings: object) -> tuple[Examples, int]:
    """With the text's length."""
    job = nnlm_jax.prepare(model, data, **settings)._job
    text = job.corpus.splits["train"]
    size = type(job.config)().fitted(text, ACCELERATOR_ROOM).batch_size
    return nnlm_jax.prepare(model, data, batch_size=size, **settings)._job.examples, len(text.ids)


def epoch_seconds(examples: Examples, threads: int) -> float:
    steps, per_call = examples.steps_per_epoch, examples.steps_per_call
    batches(examples, steps, 1)  # compiles, in another epoch
    began = time.perf_counter()
    for step in range(0, steps, per_call):
        batches(examples, step, min(per_call, steps - step), threads=threads)
    return time.perf_counter() - began


def main(out: Path, tokens: int = 10_000_000, models: tuple[str, ...] = TRAINED) -> None:
    """
    Args:
        out: The folder for the table.
        tokens: Of the made-up text.
        models: Those to feed.
    """
    # A first stage would only take time: it changes no example.
    plain = {"hlbl": {"tree": "huffman"}, "huang": {"senses": 1}}
    cases = {model: (model, plain.get(model, {})) for model in models}
    if "nnlm" in models:
        cases["nnlm, 64 words"] = "nnlm", {"context": 64, "across_lines": True}
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        text = write_text(Path(scratch), tokens, 10_000)
        for name, (model, settings) in cases.items():
            examples, length = gpus_examples(model, data_for(model, text), **settings)
            ways = {"one thread": (examples, 1)}
            if isinstance(examples, ShuffledWindows):
                fast = replace(examples, windows=CompiledWindows(**vars(examples.windows)))
                ways = {"one thread": (fast, 1), f"{cores()} threads": (fast, cores())}
                ways["cut on the device"] = OnlyPlaces(**vars(examples)), 1
            speeds = {way: length / epoch_seconds(*how) / 1e6 for way, how in ways.items()}
            rows.append({"model": name, "batch_size": examples.batch_size} | speeds)
    out.mkdir(parents=True, exist_ok=True)
    print("M tokens a second")
    save_table(rows, out / "feed.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
