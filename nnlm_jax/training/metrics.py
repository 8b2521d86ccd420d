"""metrics.jsonl, with a line for each call of the step: its metrics, and what is read off them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnlm_jax.support.errors import UserError, missing_extra
from nnlm_jax.support.outputs import replacing
from nnlm_jax.training import hosts

MetricsRecord = dict[str, Any]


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
    "valid_micro_f1": Metric(highest_first=True),
    "valid_macro_f1": Metric(highest_first=True),
    "valid_loss": Metric(picks_checkpoint=True),
    "minimal_pairs_accuracy": Metric(True, test_set="minimal_pairs"),
    "analogy_accuracy": Metric(True, test_set="analogies", coverage="analogy_coverage"),
    "pairs_spearman": Metric(True, test_set="pairs", coverage="pairs_coverage"),
    "pairs_pearson": Metric(True, test_set="pairs", coverage="pairs_coverage"),
}
COVERAGES = {metric.coverage for metric in METRICS.values() if metric.coverage}

# Marks an epoch that is saved, but that `on_epoch` has yet to measure.
PENDING = "on_epoch_pending"
# Marks a validation of --validate-every that doesn't end an epoch.
MID_EPOCH = "mid_epoch"
# Stands in the place of an epoch's scores, and says why they would be false.
FAULT = "failed_check"
# The rest of a line says how training went, and nothing of how good the model is.
PROGRESS = {
    *("step", "epoch", "seconds", "loss", "tokens", "train_seconds", "wait_seconds"),
    *("train_loss", "tokens_per_second", "data_wait", "first_loss", MID_EPOCH, PENDING, FAULT),
}

_MANYFOLD = 3


def scores_in(line: MetricsRecord) -> MetricsRecord:
    """The table's metrics, their coverages, and the user's own."""
    return {name: value for name, value in line.items() if name not in PROGRESS}


def tokens_until(lines: Sequence[MetricsRecord], step: int) -> int:
    return sum(line.get("tokens", 0) for line in lines if line["step"] <= step)


def fault_in(lines: Sequence[MetricsRecord]) -> str | None:
    return next((line[FAULT] for line in lines if FAULT in line), None)


def trusted(lines: list[MetricsRecord]) -> list[MetricsRecord]:
    """After a failed check, they lose every epoch's scores, as the same code gave them all."""
    if not fault_in(lines):
        return lines
    return [{name: x for name, x in line.items() if name in PROGRESS} for line in lines]


def described(scores: MetricsRecord) -> str:
    """For a person."""
    return ", ".join(
        f"{name.replace('_', ' ')} "
        + ("not finite" if value is None else f"{value:.{2 if abs(value) > 1 else 3}f}")
        for name, value in scores.items()
    )


def ranked_steps(lines: Sequence[MetricsRecord]) -> list[int]:
    """The validated steps, best first."""
    scores = [
        (-line[name] if metric.highest_first else line[name], line["step"])
        for name, metric in METRICS.items()
        for line in lines
        if metric.picks_checkpoint and name in line
    ]
    return [step for _, step in sorted(scores)]


def best_steps(lines: Sequence[MetricsRecord]) -> list[int]:
    """The epochs' ends, best first. Without validation, the later is the better."""
    return ranked_steps(lines) or [line["step"] for line in lines[::-1] if "train_loss" in line]


def growth(lines: Sequence[MetricsRecord], step: int) -> str | None:
    """Says so if the loss at an epoch's end is many times that of the starting weights."""
    line = next((line for line in lines if line["step"] == step and "train_loss" in line), None)
    if line is None:
        return None
    first = next(line["first_loss"] for line in lines if "first_loss" in line)
    now = min(line["loss"], line["train_loss"])
    # From trained weights the first may be near 0, where a ratio means little.
    if first > 0 and now > max(_MANYFOLD * first, first + 1):
        return f"the loss has grown from {first:.3g} to {now:.3g} at step {step:,}"
    return None


def is_out_of_patience(lines: Sequence[MetricsRecord], patience: int, since: int) -> bool:
    """Whether so many epochs have passed since the best of those after the step `since`."""
    ranked = ranked_steps([line for line in lines if line["step"] > since])
    ends = {line["step"] for line in lines if MID_EPOCH not in line}
    return 0 < patience <= sum(step > ranked[0] and step in ends for step in ranked)


def epoch_summary(lines: Sequence[MetricsRecord]) -> MetricsRecord:
    """Summed in Python's float64, which keeps moving where a float32 total would stall."""
    tokens = sum(line["tokens"] for line in lines)
    seconds = sum(line["train_seconds"] for line in lines)
    return {
        "train_loss": sum(line["loss"] * line["tokens"] for line in lines) / max(tokens, 1),
        "tokens_per_second": round(tokens / seconds),
        "data_wait": round(sum(line["wait_seconds"] for line in lines) / seconds, 5),
    }


def read_metrics(path: Path) -> list[MetricsRecord]:
    # What follows the last line break is nothing, or a line that is still being written.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        metrics = [json.loads(line) for line in lines if line.strip()]
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    if not all(isinstance(line, dict) and "step" in line for line in metrics):
        raise UserError(f"{path} is damaged: a line has no step.")
    return metrics


class MetricsLog:
    """Begins the file again with `lines`, and appends to it."""

    def __init__(self, path: Path, lines: list[MetricsRecord], events: Any) -> None:
        self._path, self.lines, self._events = path, lines, events
        self._rewrite()

    def append(self, line: MetricsRecord) -> None:
        self.lines.append(line)
        if hosts.leads():
            with self._path.open("a") as file:
                file.write(json.dumps(line) + "\n")
        self._announce(line)

    def amend(self, more: MetricsRecord) -> None:
        """Adds to the last line, which then waits for nothing, unless `more` says so."""
        self.lines[-1].pop(PENDING, None)
        self.lines[-1] |= more
        self._rewrite()
        self._announce(more | {"step": self.lines[-1]["step"]})

    def withdraw_scores(self) -> None:
        self.lines = trusted(self.lines)
        self._rewrite()

    def _rewrite(self) -> None:
        if hosts.leads():
            with replacing(self._path) as file:
                file.writelines(json.dumps(line).encode() + b"\n" for line in self.lines)

    def _announce(self, line: MetricsRecord) -> None:
        if self._events:
            for name in line.keys() - {"step", MID_EPOCH, PENDING, FAULT}:
                if line[name] is not None:
                    self._events.add_scalar(name, line[name], line["step"])


def tensorboard_writer() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise missing_extra("--tensorboard", "tensorboard") from error
    return SummaryWriter


@contextmanager
def metrics_log(path: Path, lines: list[MetricsRecord], tensorboard: bool) -> Iterator[MetricsLog]:
    if not (tensorboard and hosts.leads()):
        yield MetricsLog(path, lines, None)
        return
    step = lines[-1]["step"] if lines else 0
    with tensorboard_writer()(str(path.parent / "tensorboard"), purge_step=step + 1) as events:
        yield MetricsLog(path, lines, events)
