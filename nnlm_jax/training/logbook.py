"""metrics.jsonl: a line for each call of the step. An epoch's last line also sums the epoch up."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnlm_jax.support.errors import UserError, missing_extra
from nnlm_jax.support.files import replacing
from nnlm_jax.training import hosts
from nnlm_jax.training.metrics import PENDING, Line


def read_metrics(path: Path) -> list[Line]:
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

    def __init__(self, path: Path, lines: list[Line], events: Any) -> None:
        self._path, self.lines, self._events = path, lines, events
        self._rewrite()

    def append(self, line: Line) -> None:
        self.lines.append(line)
        if hosts.leads():
            with self._path.open("a") as file:
                file.write(json.dumps(line) + "\n")
        self._announce(line)

    def amend(self, more: Line) -> None:
        """Adds to the last line, which then waits for nothing, unless `more` says so."""
        self.lines[-1].pop(PENDING, None)
        self.lines[-1] |= more
        self._rewrite()
        self._announce(more | {"step": self.lines[-1]["step"]})

    def _rewrite(self) -> None:
        if hosts.leads():
            with replacing(self._path) as file:
                file.writelines(json.dumps(line).encode() + b"\n" for line in self.lines)

    def _announce(self, line: Line) -> None:
        if self._events:
            for name in line.keys() - {"step", PENDING}:
                if line[name] is not None:
                    self._events.add_scalar(name, line[name], line["step"])


def tensorboard_writer() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise missing_extra("--tensorboard", "tensorboard") from error
    return SummaryWriter


@contextmanager
def metrics_log(path: Path, lines: list[Line], tensorboard: bool) -> Iterator[MetricsLog]:
    if not (tensorboard and hosts.leads()):
        yield MetricsLog(path, lines, None)
        return
    step = lines[-1]["step"] if lines else 0
    with tensorboard_writer()(str(path.parent / "tensorboard"), purge_step=step + 1) as events:
        yield MetricsLog(path, lines, events)
