"""The best fixed-window recipe found, alone and mixed with a 5-gram. The same command resumes.

It was tuned on Penn Treebank's validation split. The network's window crosses line ends. Each row
of the table adds one part, and is compared with the first.

python experiments/ptb_best.py --data ptb/ --out runs/best
"""

from pathlib import Path

import tyro
import yaml
from common import save_curves, save_table

import nnlm_jax

RECIPE = yaml.safe_load((Path(__file__).parent / "recipes" / "ptb_best.yaml").read_bytes())


def main(
    data: Path,
    out: Path,
    min_count: int = RECIPE["min_count"],
    epochs: int = RECIPE["epochs"],
    weight_decay: float = RECIPE["weight_decay"],
    output_dropout: float = RECIPE["output_dropout"],
    pointer: int = RECIPE["pointer"],
    output_temperature: float = RECIPE["output_temperature"],
) -> None:
    """
    Args:
        data: The text, with train, valid and test files.
        out: The folder for the table, the figure, and the runs `nnlm` and `ngram`. `network` has
            the first one's weights without the pointer, and `plain` without the temperature too.
        min_count: Rarer words become <unk>.
        epochs: For the network.
        weight_decay: AdamW's.
        output_dropout: The share that training drops of the vector that meets U.
        pointer: How many tokens it sees.
        output_temperature: What the logits are divided by, outside training.
    """
    settings = RECIPE | {
        "min_count": min_count,
        "epochs": epochs,
        "weight_decay": weight_decay,
        "output_dropout": output_dropout,
        "pointer": pointer,
        "output_temperature": output_temperature,
    }
    ngram = nnlm_jax.train("ngram", data, out / "ngram", min_count=min_count, order=5)
    nnlm = nnlm_jax.train(data=data, out=out / "nnlm", **settings)

    def without(name: str, **parts_off: float) -> nnlm_jax.Run:
        """Neither the pointer nor the temperature takes part in training."""
        parts = nnlm_jax.prepare(data=data, **settings | parts_off)
        return parts.save({key: nnlm.params[key] for key in parts.params}, out / name)

    plain = without("plain", pointer=0, output_temperature=1)
    network = without("network", pointer=0)
    fit = nnlm_jax.mix(nnlm, ngram, split="valid")
    runs = {
        "the network": plain,
        "with its temperature": network,
        "and its pointer": nnlm,
        "mixed": nnlm_jax.Mixture([nnlm, ngram], [fit["weight"], 1 - fit["weight"]]),
        "Kneser-Ney 5-gram": ngram,
    }
    valid = [run.metrics[-1]["valid_perplexity"] for run in (plain, network)]
    valid += [fit["perplexities"][0], fit["perplexity"], fit["perplexities"][1]]

    table = nnlm_jax.compare(*runs.values())[["perplexity", "difference", "low", "high"]]
    table = table.rename(columns={"perplexity": "test"})
    table.insert(0, "model", list(runs))
    table.insert(1, "valid", valid)
    table.loc[0, "seconds"], table.loc[3, "weight"] = nnlm.training_seconds, fit["weight"]
    save_table(table.to_dict("records"), out / "ptb_best.csv")

    curve = [(m["epoch"], m["valid_perplexity"]) for m in nnlm.metrics if "valid_perplexity" in m]
    counted = [(epoch, valid[-1]) for epoch in (curve[0][0], curve[-1][0])]
    curves = {"Kneser-Ney 5-gram": counted, "NNLM": curve}
    save_curves(curves, "epoch", "validation perplexity", out / "ptb_best.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
