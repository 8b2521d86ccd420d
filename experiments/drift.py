"""Whether `drift` finds words whose meaning has changed, and how far words move by chance.

The text is dealt into two halves, and in the second some pairs of words trade places. The baseline
for chance is another random split of the unchanged text. It resumes.

python experiments/drift.py --data wiki17m.txt --out runs/drift
"""

from collections import Counter
from pathlib import Path

import numpy as np
import tyro
from common import save_table

import nnlm_jax

LINE = 1000  # tokens, which go to the halves in turn


def main(data: Path, out: Path, pairs: int = 20, words: int = 5000, epochs: int = 5) -> None:
    """
    Args:
        data: A plain text file.
        out: The folder for the runs and the table.
        pairs: How many trade places. They are drawn from the ranked words, but for the top tenth.
        words: How many of the most frequent are ranked.
        epochs: Of skip-gram.
    """
    tokens = data.read_text("utf-8-sig").split()
    frequent = [word for word, _ in Counter(tokens).most_common(words)]
    drawn = np.random.default_rng(0).permutation(frequent[len(frequent) // 10 :])[: 2 * pairs]
    swaps = dict(zip(drawn.tolist(), drawn[::-1].tolist(), strict=True))
    lines = [tokens[i : i + LINE] for i in range(0, len(tokens), LINE)]
    changed = [[swaps.get(word, word) for word in line] for line in lines[1::2]]

    def trained(name: str, text: list[list[str]], seed: int) -> nnlm_jax.Vectors:
        wv = nnlm_jax.train("skipgram", text, out / name, seed=seed, epochs=epochs).wv
        known = [word for word in frequent if word in wv]
        return nnlm_jax.Vectors(known, wv[known])

    # Two seeds on one text would share its accidents, and so understate chance.
    dealt, rows = [lines[i] for i in np.random.default_rng(1).permutation(len(lines))], []
    splits = {"with swaps": (lines[::2], changed), "at random": (dealt[::2], dealt[1::2])}
    for name, halves in splits.items():
        one, other = (trained(f"{name} {n}".replace(" ", "-"), halves[n], n) for n in (0, 1))
        drift = dict(one.drift(other))
        swapped, rest = ([d for w, d in drift.items() if (w in swaps) == x] for x in (True, False))
        rows.append(
            {"split": name, "words": len(drift), "swapped": len(swapped)}
            | {"at the head": sum(word in swaps for word in [*drift][: len(swaps)])}
            | {"their least": min(swapped), "their median": np.median(swapped)}
            | {"the rest's median": np.median(rest), "the rest's most": max(rest)}
        )
    save_table(rows, out / "drift.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
