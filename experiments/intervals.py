"""How often `compare`'s 95% interval holds the truth, on made-up losses whose truth is known.

A token's loss is the sum of its passage's difficulty, how well that passage suits the setting, the
seed's luck, and noise. The truth is the difference over endless text and endless seeds.

python experiments/intervals.py --out runs/intervals
"""

import itertools
import math
from pathlib import Path

import numpy as np
import tyro
from common import save_table

from nnlm_jax.analysis.significance import Scores, difference, means_less_one

PASSAGES = 50
LOSSES = 4.80, 4.79  # nats a token, for the two settings
DIFFICULTY = 0.3
# The sd, in nats, of a passage's suiting, a seed's luck, and a seed's noise on one passage.
CASES = {
    "text matters most": (0.04, 0.001, 0.02),
    "both matter": (0.02, 0.005, 0.02),
    "seeds matter most": (0.005, 0.02, 0.02),
    "noise alone": (0, 0, 0.02),
}


def covers(
    random: np.random.Generator, seeds: int, suiting: float, luck: float, noise: float
) -> bool:
    hard, settings = random.normal(0, DIFFICULTY, PASSAGES), []
    for loss in LOSSES:
        by_seed = random.normal(0, luck, (seeds, 1)) + random.normal(0, noise, (seeds, PASSAGES))
        losses = loss + hard + random.normal(0, suiting, PASSAGES) + by_seed
        less_one = [means_less_one(row, np.arange(PASSAGES)) for row in losses]
        settings.append(Scores(np.exp(losses.mean(1)), np.exp(less_one)))
    truth = (math.exp(LOSSES[1]) - math.exp(LOSSES[0])) * math.exp(luck**2 / 2)
    found = difference(*settings)
    return found.low <= truth <= found.high


def main(out: Path, repeats: int = 2000, seeds: tuple[int, ...] = (1, 2, 3, 5)) -> None:
    """
    Args:
        out: The folder for the table.
        repeats: How many experiments each figure is a share of.
        seeds: How many each setting is trained with.
    """
    random, rows = np.random.default_rng(0), {case: {"case": case} for case in CASES}
    for case, n in itertools.product(CASES, seeds):
        rows[case][f"{n} seeds"] = np.mean(
            [covers(random, n, *CASES[case]) for _ in range(repeats)]
        )
    out.mkdir(parents=True, exist_ok=True)
    save_table([*rows.values()], out / "intervals.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
