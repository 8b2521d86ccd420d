"""BLiMP's accuracy for the 5-gram, the NNLM, the LSTM and the Transformer, beside GPT-2.

The four are trained on one text with their defaults. The same command resumes their training.

python experiments/minimal_pairs.py --data brown/ --pairs blimp/ --out runs/pairs
"""

from pathlib import Path

import pandas as pd
import tyro
from common import save_bars, save_table

import nnlm_jax

MODELS = {"5-gram": "ngram", "NNLM": "nnlm", "LSTM": "lstm", "Transformer": "transformer"}


def main(
    data: Path, pairs: Path, out: Path, pretrained: tuple[str, ...] = ("openai-community/gpt2",)
) -> None:
    """
    Args:
        data: Text to train on, with a sentence on each line.
        pairs: BLiMP's files, or some of them.
        out: The folder for the runs, the tables and the figure.
        pretrained: Models of the Hub, or their folders. They need the `pretrained` extra.
    """
    runs = {
        name: nnlm_jax.train(model, data, out / model, tokenizer="words", lowercase=True)
        for name, model in MODELS.items()
    }
    intervals = nnlm_jax.compare(*runs.values(), minimal_pairs=pairs)
    intervals = intervals.loc[:, "minimal_pairs_accuracy":].drop(columns="sd")
    intervals.insert(0, "model", list(runs))
    save_table(intervals.to_dict("records"), out / "intervals.csv")

    runs |= {Path(name).name: nnlm_jax.load(f"hf:{name}") for name in pretrained}
    table = pd.DataFrame(
        {name: run.evaluate_minimal_pairs(pairs, "UID")["accuracy"] for name, run in runs.items()}
    )
    save_table(table.reset_index().to_dict("records"), out / "minimal_pairs.csv")
    save_bars(table.to_dict("index"), "accuracy", out / "minimal_pairs.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
