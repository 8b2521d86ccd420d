"""How often `change` finds what isn't there, whether it finds what is, and how long it takes.

The documents are dealt into two periods at random, so no word has changed. Under "planted", pairs
of common words then trade places in the second period, and others only become rarer there. Under
"real", the periods are the earlier and the later documents. It resumes.

python experiments/drift.py --data state-of-the-union.jsonl.xz --out runs/drift
"""

import re
import time
from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro
from common import save_table

import nnlm_jax

Case = Literal["equal", "three-to-one", "planted", "real"]

WORD = re.compile(r"\w+(?:['’-]\w+)*")
BANDS = [5, 10, 20, 50, 100, np.inf]  # of a word's count in the period that has less of it
KEPT = 0.15  # of the occurrences of a word that becomes rarer


def planted(texts: pd.Series, later: np.ndarray, pairs: int, random: np.random.Generator) -> tuple:
    """The texts, the swapped words and the thinned ones, from the top 1,000 but for their tenth."""
    counts = Counter(word for text in texts for word in WORD.findall(text.lower()))
    common = [word for word, _ in counts.most_common(1000)]
    drawn = random.permutation(common[len(common) // 10 :]).tolist()
    swapped, thinned = drawn[: 2 * pairs], set(drawn[2 * pairs : 7 * pairs])
    swaps = dict(zip(swapped, swapped[::-1], strict=True))

    def changed(found: re.Match) -> str:
        word = found[0].lower()
        return "" if word in thinned and random.random() > KEPT else swaps.get(word, word)

    return texts.mask(later, texts[later].map(lambda x: WORD.sub(changed, x))), swapped, thinned


def main(
    data: Path,
    out: Path,
    cases: tuple[Case, ...] = ("equal", "three-to-one", "planted", "real"),
    repeats: int = 3,
    pairs: int = 20,
    year: int = 1900,
    dim: int = 100,
) -> None:
    """
    Args:
        data: JSON Lines with a document's `text` and its `year` in each.
        out: The folder for the vectors and the tables.
        cases: Which to measure.
        repeats: How many random deals are taken for the periods, under "equal" and "three-to-one".
        pairs: How many trade places. Five times as many words become rarer.
        year: The first of the later period, under "real".
        dim: Of skip-gram's vectors.
    """
    table, false = pd.read_json(data, lines=True), []

    def change(name: str, texts: pd.Series, later: np.ndarray) -> pd.DataFrame:
        documents = pd.DataFrame({"text": texts, "period": np.where(later, 2, 1)})
        settings = {"tokenizer": "words", "lowercase": True, "dim": dim}
        return nnlm_jax.change("skipgram", documents, by="period", out=out / name, **settings)

    for case in cases:
        for n in range(repeats if case in ("equal", "three-to-one") else 1):
            random = np.random.default_rng([n, *case.encode()])
            later = random.permutation(len(table)) < len(table) / (4 if "three" in case else 2)
            if case == "real":
                began, words = time.monotonic(), change(case, table.text, table.year >= year)
                row = {"words": len(words), "q < 0.05": (words.q < 0.05).mean()}
                save_table([row | {"seconds": time.monotonic() - began}], out / "real.csv")
            elif case == "planted":
                texts, swapped, thinned = planted(table.text, later, pairs, random)
                words = change(case, texts, later).set_index("word")
                kinds = {"swapped": swapped, "only rarer": [*thinned]}
                kinds["the rest"] = words.index.difference([*swapped, *thinned])
                rows = [
                    {"words": kind, "count": len(some)}
                    | {f"{x} < 0.05": (words[x].reindex(some) < 0.05).mean() for x in "pq"}
                    | {"at the head": words.index[: len(swapped)].isin(some).sum()}
                    for kind, some in kinds.items()
                ]
                save_table(rows, out / "planted.csv")
            else:
                words = change(f"{case}-{n}", table.text, later)
                band = pd.cut(np.minimum(words.count_1, words.count_2), BANDS, right=False)
                shares = (words.p < 0.05).groupby(band, observed=True).mean()
                row = {"periods": case, "deal": n, "words": len(words)}
                row |= {f"from {each.left:g}": share for each, share in shares.items()}
                false.append(row | {"with q < 0.05": (words.q < 0.05).sum()})
    if false:
        save_table(false, out / "false_positives.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
