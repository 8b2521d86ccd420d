"""Speed and quality at the defaults, on whatever device JAX finds. Run nothing else meanwhile.

The NNLM has PyTorch beside it, on a CUDA GPU if there is one. Speeds leave out start-up and
validation. Word vectors' tokens are the text's, before any are dropped, once for each epoch.

python experiments/benchmarks/device_speed.py --data ptb/ --text wiki17m.txt --tests eval/ \
    --out runs/device
"""

import json
import sys
from pathlib import Path

import numpy as np
import tyro
from harness import save_table, timed, timed_training, torch_peer, vector_scores

import nnlm_jax

DEVICE = "import jax; print(jax.local_device_count(), '×', jax.devices()[0].device_kind)"


def main(
    data: Path,
    text: Path,
    tests: Path,
    out: Path,
    models: tuple[str, ...] = ("nnlm", "skipgram", "cbow", "glove"),
    peer: bool = True,
) -> None:
    """
    Args:
        data: For the NNLM, a folder with plain train, valid and test files.
        text: For the word vectors, in any form that `nnlm-jax train` takes.
        tests: A folder with questions-words.txt, and rated word pairs as .tsv files.
        out: A new folder for the runs and the table.
        models: Those to measure.
        peer: Whether to run PyTorch.
    """
    # Opening a run takes the device, and a TPU serves one process. So all training comes first.
    device, rows = timed(sys.executable, "-c", DEVICE).lines[-1][1].strip(), []
    for model in models:
        source, flags = (data, ["--min-count", 1]) if model == "nnlm" else (text, [])
        timed_training(model, source, out / model, *flags)
    if peer and "nnlm" in models:
        settings = json.loads((out / "nnlm" / "config.json").read_bytes())["settings"]
        epochs = torch_peer(data, out / "nnlm", settings["precision"])
        rows.append(
            {"model": "nnlm in PyTorch", "device": epochs[0]["device"]}
            | {name: settings[name] for name in ("precision", "batch_size")}
            | {"tokens_per_second": np.mean([epoch["tokens_per_second"] for epoch in epochs])}
            | {"valid_perplexity": min(epoch["valid_perplexity"] for epoch in epochs)}
        )

    for model in models:
        run = nnlm_jax.load(out / model)
        epochs = next(line["epoch"] for line in run.metrics if line["step"] == run.step)
        row = {"model": model, "device": device, "precision": run.config.precision}
        row["batch_size"] = run.config.batch_size
        row["tokens_per_second"] = epochs * run.vocab.counts.sum() / run.training_seconds
        if model == "nnlm":
            rows.append(row | {"valid_perplexity": run.evaluate(split="valid")["perplexity"]})
        else:
            rows.append(row | vector_scores(run.wv, tests))
    save_table(rows, out / "device_speed.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
