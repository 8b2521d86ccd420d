"""Checks `compare`'s interval and p on simulated losses, whose true difference is known.

One table has the share of 95% intervals that hold the true difference. The other has the percentage
of trials with p < 0.001 when there is no true difference, which should be at most 0.1.

A token's loss is the sum of its passage's difficulty, how well that passage suits the setting, the
seed's luck, and noise. The true difference is that over endless text and endless seeds.

python experiments/intervals.py --out runs/intervals
"""

import math
from pathlib import Path

import numpy as np
import tyro
from common import save_table

# The one private import in experiments/: this function is what is being checked, and `compare`
# would need trained runs for each of the thousands of simulated trials.
from nnlm_jax.evaluation.significance import Difference, Scores, difference

PASSAGES = 50
LOSSES = 4.80, 4.79  # nats a token, for the two settings
DIFFICULTY = 0.3
# Standard deviations in nats: of how well a passage suits a setting, of a seed's luck, and of a
# seed's noise on one passage.
CASES = {
    "text matters most": (0.04, 0.001, 0.02),
    "both matter": (0.02, 0.005, 0.02),
    "seeds matter more": (0.02, 0.01, 0.02),
    "seeds matter most": (0.005, 0.02, 0.02),
    "noise alone": (0, 0, 0.02),
}


def simulate(
    random: np.random.Generator, case: str, seeds: tuple[int, int], losses: tuple[float, float]
) -> Difference:
    """Compares two settings that have these numbers of seeds and these true losses."""
    suiting, luck, noise = CASES[case]
    hard, settings = random.normal(0, DIFFICULTY, PASSAGES), []
    for n, loss in zip(seeds, losses, strict=True):
        by_seed = random.normal(0, luck, (n, 1)) + random.normal(0, noise, (n, PASSAGES))
        drawn = loss + hard + random.normal(0, suiting, PASSAGES) + by_seed
        less_one = (drawn.sum(1, keepdims=True) - drawn) / (PASSAGES - 1)
        settings.append(Scores(np.exp(drawn.mean(1)), np.exp(less_one)))
    return difference(*settings)


def main(
    out: Path,
    repeats: int = 4000,
    null_repeats: int = 20_000,
    seeds: tuple[str, ...] = ("1", "2", "3", "4", "5", "2+5"),
) -> None:
    """
    Args:
        out: The folder for the tables.
        repeats: The number of simulated experiments behind each figure of coverage.
        null_repeats: The number behind each rate of false positives.
        seeds: The number of seeds of each setting. 2+5 gives one setting two and the other five.
    """
    random, coverage, false_positives = np.random.default_rng(0), [], []
    for case, (_, luck, _) in CASES.items():
        truth = (math.exp(LOSSES[1]) - math.exp(LOSSES[0])) * math.exp(luck**2 / 2)
        covered, significant = {}, {}
        for name in seeds:
            counts = int(name.partition("+")[0]), int(name.rpartition("+")[2])
            trials = (simulate(random, case, counts, LOSSES) for _ in range(repeats))
            covered[f"{name} seeds"] = np.mean([t.low <= truth <= t.high for t in trials])
            same = LOSSES[0], LOSSES[0]
            trials = (simulate(random, case, counts, same) for _ in range(null_repeats))
            significant[f"{name} seeds"] = 100 * np.mean([t.p < 0.001 for t in trials])
        coverage.append({"case": case} | covered)
        false_positives.append({"case": case} | significant)
    out.mkdir(parents=True, exist_ok=True)
    save_table(coverage, out / "intervals.csv")
    save_table(false_positives, out / "false_positives.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
