"""Pseudo-words: two unrelated words are merged into one, and Huang's senses must tell them apart.

Each sense is named for the word that it mostly is in the training text. The accuracy is that of
`run.sense` on the last tenth of the text, which the model never saw.

python experiments/senses.py --data wiki17m.txt --out runs/senses
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import tyro
from common import read_text, save_bars, save_table

import nnlm_jax

# Nouns from different fields, with like counts in Wikipedia. The defaults were chosen on others.
PAIRS = """
river+computer island+science battle+function league+culture aircraft+education
emperor+television album+market software+college football+carbon parliament+temperature
election+color philosophy+climate blood+award engine+treaty museum+reaction
disease+fiction marriage+hydrogen guitar+ocean brain+railway baseball+equation
"""
MOST_CONTEXTS = 1000


def accuracy(run: nnlm_jax.Run, word: str, train: list, test: list) -> dict[str, object]:
    """Each example is a context, and which of the two words stood in it."""

    def table(examples: list) -> np.ndarray:
        counts = np.zeros((run.config.senses, 2))
        for tokens, which in examples[:: len(examples) // MOST_CONTEXTS + 1]:
            counts[run.sense(word, tokens).number, which] += 1
        return counts

    named, tested = table(train), table(test)
    return {
        "word": word,
        "tested": int(tested.sum()),
        "always_the_commoner": tested[:, named.sum(0).argmax()].sum() / tested.sum(),
        "accuracy": tested[range(len(named)), named.argmax(1)].sum() / tested.sum(),
    }


def main(
    data: Path, out: Path, pairs: tuple[str, ...] = tuple(PAIRS.split()), senses: int = 4
) -> None:
    """
    Args:
        data: A plain text file, with spaces between its tokens.
        out: The folder for the run, the tables and the figure.
        pairs: The words to merge, as in guitar+protein.
        senses: The prototypes a word.
    """
    merged = {word: (pair, i) for pair in pairs for i, word in enumerate(pair.split("+"))}
    text = read_text(data).lower().replace("\n", " </s> ").split()
    tokens = [merged[word][0] if word in merged else word for word in text]
    cut = len(tokens) * 9 // 10
    run = nnlm_jax.train("huang", [tokens[:cut]], out / f"senses-{senses}", senses=senses)

    examples, reach = defaultdict(list), run.config.reach
    for at in (at for at, word in enumerate(text) if word in merged):
        pair, which = merged[text[at]]
        before = ["<unk>" if token == pair else token for token in tokens[max(at - reach, 0) : at]]
        examples[pair, at >= cut].append((before + tokens[at : at + reach + 1], which))
    rows = [accuracy(run, pair, examples[pair, False], examples[pair, True]) for pair in pairs]
    scores = ("always_the_commoner", "accuracy")
    rows.append({"word": "mean"} | {name: np.mean([row[name] for row in rows]) for name in scores})
    save_table(rows, out / "senses.csv")
    bars = {row["word"]: {name: row[name] for name in scores} for row in rows}
    save_bars(bars, "share of held-out occurrences", out / "senses.png")
    neighbours = [
        {"word": pair, "share": sense.share, "neighbours": " ".join(sense.neighbours)}
        for pair in pairs
        for sense in run.senses(pair, top=5)
    ]
    save_table(neighbours, out / "neighbours.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
