"""Imports the user's own code, and reports its exceptions with the line that raised them."""

import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from nnlm_jax.support.errors import Mistake, UserError

_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_LIBRARIES.append(str(Path(__file__).parents[1]))


def imported(address: str) -> Any:
    """The object that "FILE.py:NAME" names. The file is run every time, so no edit is missed."""
    file, _, name = address.rpartition(":")
    path = Path(file).expanduser().absolute()
    if path.suffix != ".py" or not name.isidentifier():
        raise UserError(
            f"Name a Python file and a name in it, as in ideas.py:Conv, not {address!r}."
        )
    if not path.is_file():
        raise UserError(f"{file}: no such file.")
    # The prefix keeps a file such as random.py from shadowing a library.
    module = sys.modules[f"own_{path.stem}"] = ModuleType(f"own_{path.stem}")
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:  # so that it can import the files beside it
        sys.path.append(str(path.parent))
    with blamed(f"{file} can't be imported"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if not hasattr(module, name):
        raise UserError(f"{file} defines no {name}.")
    return getattr(module, name)


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Turns an exception into a message that names the innermost line of the user's code."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = [*filter(_is_own, traceback.extract_tb(error.__traceback__))]
        place = "".join(
            f"\n  {frame.filename}, line {frame.lineno}, in {frame.name}: {frame.line}"
            for frame in frames[-1:]
        )
        cause = str(error).partition("\n")[0]
        raise Mistake(f"{what}: {type(error).__name__}: {cause}{place}") from error


def _is_own(frame: traceback.FrameSummary) -> bool:
    return bool(frame.line) and not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))
