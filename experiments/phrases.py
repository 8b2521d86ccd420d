"""Analogies between phrases, as in boston : boston_bruins :: detroit : detroit_red_wings.

python experiments/phrases.py --data wiki17m.txt --analogies questions-phrases.txt --out runs/joined
"""

from pathlib import Path

import tyro
from common import save_bars, save_table

import nnlm_jax


def main(data: Path, analogies: Path, out: Path, threshold: float = 100, epochs: int = 5) -> None:
    """
    Args:
        data: The text, in any form that `nnlm-jax train` takes.
        analogies: A file of analogies, with underscores inside its phrases.
        out: The folder for the run, the table and the figure.
        threshold: As --phrase-threshold.
        epochs: Of skip-gram.
    """
    settings = {"phrase_threshold": threshold, "lowercase": True, "epochs": epochs}
    wv = nnlm_jax.train("skipgram", data, out / "skipgram", phrases=True, **settings).wv
    phrases = [word for word in wv.index_to_key if "_" in word]
    print(f"{len(phrases):,} phrases, such as {', '.join(phrases[:10])}\n")

    _, sections = wv.evaluate_word_analogies(analogies)
    _, whole = wv.evaluate_word_analogies(analogies, dummy4unknown=True)
    rows = [
        {"section": part["section"], "questions": len(every["correct"] + every["incorrect"])}
        | {"asked": len(part["correct"] + part["incorrect"]), "right": len(part["correct"])}
        for part, every in zip(sections, whole, strict=True)
    ]
    save_table(rows, out / "phrases.csv")
    save_bars({row.pop("section"): row for row in rows}, "questions", out / "phrases.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
