"""Whether sentences that are scored alone get fair scores: with a typo, and under --across-lines.

python experiments/lone_sentences.py --brown brown/ --ptb ptb/ --out runs/lone
"""

import random
import string
from pathlib import Path

import numpy as np
import tyro
from common import read_text, save_table

import nnlm_jax

MODELS = {
    "trigram": ("ngram", {"order": 3}),
    "nnlm": ("nnlm", {}),
    "nnlm-pointer": ("nnlm", {"context": 32, "pointer": 512}),
}


def lines_of(data: Path, split: str) -> list[str]:
    (file,) = data.glob(f"*{split}*")
    return [line for line in read_text(file).splitlines() if line.strip()]


def with_typo(line: str, draw: random.Random) -> str | None:
    """One letter of one word is another."""
    words = line.split()
    if not (places := [i for i, word in enumerate(words) if word.isalpha() and len(word) > 3]):
        return None
    word = words[place := draw.choice(places)]
    at = draw.randrange(len(word))
    letter = draw.choice(string.ascii_lowercase.replace(word[at].lower(), ""))
    words[place] = word[:at] + letter + word[at + 1 :]
    return " ".join(words)


def typos(data: Path, split: str, out: Path) -> None:
    draw, rows = random.Random(0), []
    pairs = [(line, typo) for line in lines_of(data, split) if (typo := with_typo(line, draw))]
    for min_count in (1, 2, 20):
        run = nnlm_jax.train(
            "ngram", data, out / f"typos-{min_count}", order=3, min_count=min_count
        )
        found = run.evaluate(split=split)
        row = {"min_count": min_count} | {n: found[n] for n in ("perplexity", "bits_per_byte")}
        for name, penalty in {"typo wins, unspelt": False, "typo wins": True}.items():
            right, wrong = (run.scores(lines, penalty) for lines in zip(*pairs, strict=True))
            row[name] = np.mean(wrong > right)
        rows.append(row)
    save_table(rows, out / "typos.csv")


def across_lines(data: Path, split: str, models: tuple[str, ...], out: Path) -> None:
    lines, rows = lines_of(data, split), []
    predictions = sum(len(line.split()) + 1 for line in lines)
    for name in models:
        model, settings = MODELS[name]
        settings = settings | {"min_count": 1}
        within = nnlm_jax.train(model, data, out / name, **settings)
        across = nnlm_jax.train(model, data, out / f"{name}-across", across_lines=True, **settings)
        alone = [10 ** (-run.scores(lines, False).sum() / predictions) for run in (within, across)]
        row = {"model": name, "running text": across.evaluate(split=split)["perplexity"]}
        rows.append(
            row | {"alone": alone[1], "within lines": alone[0], "ratio": alone[1] / alone[0]}
        )
    save_table(rows, out / "across_lines.csv")


def main(
    brown: Path, ptb: Path, out: Path, split: str = "test", models: tuple[str, ...] = tuple(MODELS)
) -> None:
    """
    Args:
        brown: For the typos, a folder with a file for each split. It should have no <unk>.
        ptb: Such a folder for --across-lines.
        out: The folder for the runs and the tables.
        split: The one that is scored.
        models: Those to train within and across lines.
    """
    typos(brown, split, out)
    across_lines(ptb, split, models, out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
