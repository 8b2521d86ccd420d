"""The recipes of the LSTM and the Transformers: alone, with a pointer, and mixed. It resumes.

They were tuned on Penn Treebank's validation split, and read across line ends.

python experiments/baselines.py --data ptb/ --window runs/best/nnlm --out runs/baselines
"""

from pathlib import Path

import tyro
import yaml
from common import save_table

import nnlm_jax

RECIPES = Path(__file__).parent / "recipes"


def main(
    data: Path,
    out: Path,
    window: Path | None = None,
    recipes: tuple[str, ...] = ("lstm", "transformer"),
    pointer: int = 1024,
    epochs: int | None = None,
) -> None:
    """
    Args:
        data: The text, with train, valid and test files.
        out: The folder for the table and the runs.
        window: The run `nnlm` of ptb_best.py on the same text, to take into the mixtures.
        recipes: The names of files in recipes/.
        pointer: How many tokens it sees. 0 leaves out the pointers and the mixtures.
        epochs: By default, each recipe's own.
    """
    runs, pointing = {}, {}
    for name in recipes:
        recipe = yaml.safe_load((RECIPES / f"{name}.yaml").read_bytes())
        recipe["epochs"] = epochs or recipe["epochs"]
        runs[name] = run = nnlm_jax.train(data=data, out=out / name, **recipe)
        if pointer:  # it takes no part in training, and `save` fits it
            parts = nnlm_jax.prepare(data=data, **recipe, pointer=pointer)
            pointing[name] = parts.save(parts.params | run.params, out / f"{name}-pointer")
            runs[f"{name}, with a pointer"] = pointing[name]

    if pointer:
        others = [nnlm_jax.train("ngram", data, out / "ngram", min_count=recipe["min_count"])]
        others += [nnlm_jax.load(window)] if window else []
        unrolled = [run for name, run in pointing.items() if "lstm" not in name]
        runs["mixed, without recurrence"] = nnlm_jax.Mixture([*unrolled, *others])
        runs["all mixed"] = nnlm_jax.Mixture([*pointing.values(), *others])

    rows = []
    for name, run in runs.items():
        row = {"model": name}
        row |= {split: run.evaluate(split=split)["perplexity"] for split in ("valid", "test")}
        if isinstance(run, nnlm_jax.Mixture):
            row["weights"] = " ".join(f"{weight:.2f}" for weight in run.weights)
        elif not run.config.pointer:
            row["minutes"] = run.training_seconds / 60
        rows.append(row)
    save_table(rows, out / "baselines.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
