"""Log messages and progress bars. They all go to stderr, so that stdout holds only results."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any

import absl.logging
from tqdm import tqdm

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")
_LIKE_A_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)[-=+@\t\r']")  # but not a negative number


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + inert_lines(record.getMessage()), file=sys.stderr)


log = logging.getLogger("nnlm_jax")
log.addHandler(_AboveProgressBars())
log.setLevel(log.level or logging.INFO)
log.propagate = False


def quieten_orbax() -> None:
    """When a file fails, Orbax raises one error, and its threads and tasks print the others.

    This silences those others for the whole process, so only the command line calls it.
    """

    def unless_loop_closed(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = unless_loop_closed
    absl.logging.set_verbosity("fatal")
    logging.getLogger("asyncio").disabled = True


def progress(description: str, **options: Any) -> tqdm:
    """A progress bar in a terminal or a notebook, and nothing in a log file."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    shown = watched and log.isEnabledFor(logging.INFO)
    return tqdm(desc=description, disable=not shown, leave=False, delay=0.5, **options)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Yields a list that holds the block's warnings once it has ended. They are still printed."""
    noted = BufferingHandler(sys.maxsize)
    noted.setLevel(logging.WARNING)
    log.addHandler(noted)
    try:
        yield (messages := [])
        messages += [record.getMessage() for record in noted.buffer]
    finally:
        log.removeHandler(noted)


@contextmanager
def each_message_once() -> Iterator[None]:
    """For work that is done in parts, each of which would say the same."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        before = len(said)
        said.add(record.getMessage())
        return len(said) > before

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def inert(text: str) -> str:
    """The text with its control characters escaped, so that a corpus can't command the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def inert_lines(text: str) -> str:
    return "\n".join(map(inert, text.split("\n")))


def as_cell(value: object) -> object:
    """Prefixes ' to text that a spreadsheet would take for a formula, or that begins with '."""
    return f"'{value}" if isinstance(value, str) and _LIKE_A_FORMULA.match(value) else value
