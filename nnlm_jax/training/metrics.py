"""What a run measures: the one table of metrics, and what is read off the lines of its log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Line = dict[str, Any]


@dataclass(frozen=True)
class Metric:
    highest_first: bool = False
    picks_checkpoint: bool = False  # a model has one such at most
    within_vocabulary: bool = False  # whether it compares only on one text, under one vocabulary
    test_set: str | None = None  # the setting that names its file
    coverage: str | None = None  # logged beside it: the share of that file which was scored


METRICS = {
    "valid_perplexity": Metric(picks_checkpoint=True, within_vocabulary=True),
    "valid_accuracy": Metric(highest_first=True),
    "valid_loss": Metric(picks_checkpoint=True),
    "analogy_accuracy": Metric(True, test_set="analogies", coverage="analogy_coverage"),
    "pairs_spearman": Metric(True, test_set="pairs", coverage="pairs_coverage"),
    "pairs_pearson": Metric(True, test_set="pairs", coverage="pairs_coverage"),
}
COVERAGES = {metric.coverage for metric in METRICS.values() if metric.coverage}

# Marks an epoch that is saved, but that `on_epoch` has yet to measure.
PENDING = "on_epoch_pending"
# The rest of a line says how training went, and nothing of how good the model is.
PROGRESS = {
    *("step", "epoch", "seconds", "loss", "tokens", "train_seconds", "wait_seconds"),
    *("train_loss", "tokens_per_second", "data_wait", "first_loss", PENDING),
}

_MANYFOLD = 3


def scores_in(line: Line) -> Line:
    """The table's metrics, their coverages, and the user's own."""
    return {name: value for name, value in line.items() if name not in PROGRESS}


def described(scores: Line) -> str:
    """For a person."""
    return ", ".join(
        f"{name.replace('_', ' ')} "
        + ("not finite" if value is None else f"{value:.{2 if abs(value) > 1 else 3}f}")
        for name, value in scores.items()
    )


def ranked_steps(lines: Sequence[Line]) -> list[int]:
    """The validated steps, best first."""
    scores = [
        (-line[name] if metric.highest_first else line[name], line["step"])
        for name, metric in METRICS.items()
        for line in lines
        if metric.picks_checkpoint and name in line
    ]
    return [step for _, step in sorted(scores)]


def best_steps(lines: Sequence[Line]) -> list[int]:
    """The epochs' ends, best first. Without validation, the later is the better."""
    return ranked_steps(lines) or [line["step"] for line in lines[::-1] if "train_loss" in line]


def growth(lines: Sequence[Line], step: int) -> str | None:
    """Says so if the loss at an epoch's end is many times that of the starting weights."""
    line = next((line for line in lines if line["step"] == step and "train_loss" in line), None)
    if line is None:
        return None
    start = next(line for line in lines if "loss" in line)
    first = start["first_loss" if "first_loss" in start else "loss"]
    now = min(line["loss"], line["train_loss"])
    # From trained weights the first may be near 0, where a ratio means little.
    if first > 0 and now > max(_MANYFOLD * first, first + 1):
        return f"the loss has grown from {first:.3g} to {now:.3g} at step {step:,}"
    return None


def epochs_since_best(lines: Sequence[Line]) -> int:
    ranked = ranked_steps(lines)
    return sum(step > ranked[0] for step in ranked)


def epoch_summary(lines: Sequence[Line]) -> Line:
    """Summed in Python's float64, which keeps moving where a float32 total would stall."""
    tokens = sum(line["tokens"] for line in lines)
    seconds = sum(line["train_seconds"] for line in lines)
    return {
        "train_loss": sum(line["loss"] * line["tokens"] for line in lines) / max(tokens, 1),
        "tokens_per_second": round(tokens / seconds),
        "data_wait": round(sum(line["wait_seconds"] for line in lines) / seconds, 5),
    }
