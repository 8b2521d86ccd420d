"""What the program tells its user. All of it goes to stderr, so stdout holds results alone."""

import logging
import sys
import unicodedata
from typing import Any

import absl.logging
from tqdm import tqdm


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


log = logging.getLogger("nnlm_jax")
log.addHandler(_AboveProgressBars())
log.setLevel(log.level or logging.INFO)
log.propagate = False


def quieten_orbax() -> None:
    """When a file fails, Orbax raises one error, and its threads and tasks print the others.

    This holds for the whole process, so it is for the command line alone.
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


def inert(text: str) -> str:
    """Without the control characters by which a corpus could command the terminal."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def as_cell(value: object) -> object:
    """So that a spreadsheet takes no text for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith((*"=+-@\t\r",)) else value
