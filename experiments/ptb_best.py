"""The best fixed-window recipe found, alone and mixed with a 5-gram. The same command resumes.

It was tuned on Penn Treebank's validation split. The network's window crosses line ends.

python experiments/ptb_best.py --data ptb/ --out runs/best

Brown's validation split asks for less training and more restraint:
--min-count 4 --epochs 6 --weight-decay 0.5 --output-dropout 0.2
"""

from pathlib import Path

import tyro
import yaml
from common import save_curves, save_table, training_seconds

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
        out: The folder for the runs `nnlm` and `ngram`, the table and the figure.
        min_count: Rarer words become <unk>.
        epochs: For the network.
        weight_decay: AdamW's.
        output_dropout: The share that training drops of the vector that meets U.
        pointer: How many tokens it sees. The same weights without it are saved as `network`.
        output_temperature: What the logits are divided by, outside training.
    """
    tuned = {"epochs": epochs, "weight_decay": weight_decay, "output_dropout": output_dropout}
    settings = RECIPE | tuned | {"min_count": min_count, "pointer": pointer}
    settings["output_temperature"] = output_temperature
    ngram = nnlm_jax.train("ngram", data, out / "ngram", min_count=min_count, order=5)
    nnlm = nnlm_jax.train(data=data, out=out / "nnlm", **settings)
    # The pointer takes no part in training, so this is the run that had none.
    parts = nnlm_jax.prepare(data=data, **settings | {"pointer": 0})
    network = parts.save({name: nnlm.params[name] for name in parts.params}, out / "network")

    rows = [{"model": name} for name in ("NNLM", "Kneser-Ney 5-gram", "mixed", "no pointer")]
    for split in ("valid", None):  # None: the test split, where there is one
        mixture = nnlm_jax.mix(nnlm, ngram, split=split)
        scores = [*mixture["perplexities"], mixture["perplexity"]]
        scores.append(network.evaluate(split=split)["perplexity"])
        for row, score in zip(rows, scores, strict=True):
            row |= {mixture["split"]: score, "ratio": score / scores[1]}
    rows[0] |= {"seconds": training_seconds(nnlm), "weight": mixture["weight"]}
    save_table(rows, out / "ptb_best.csv")
    parts_gains = nnlm_jax.compare(network, nnlm, nnlm_jax.Mixture([nnlm, ngram]))
    columns = ["run", "perplexity", "difference", "low", "high", "p"]
    save_table(parts_gains[columns].to_dict("records"), out / "parts.csv")

    curve = [(m["epoch"], m["valid_perplexity"]) for m in nnlm.metrics if "valid_perplexity" in m]
    counted = [(epoch, rows[1]["valid"]) for epoch in (curve[0][0], curve[-1][0])]
    curves = {"Kneser-Ney 5-gram": counted, "NNLM": curve}
    save_curves(curves, "epoch", "validation perplexity", out / "ptb_best.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
