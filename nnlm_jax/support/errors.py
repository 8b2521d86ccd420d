"""The errors that a user can mend, their messages, and libraries that may be absent."""

import sys
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


class Unworkable(UserError):
    """These settings can't train on this text, though others may. A sweep goes on past it."""


class Mistake(Unworkable):
    """The fault lies in the user's own code, such as their model."""


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def listed(names: Iterable[object], most: int = 12) -> str:
    """Names for a message: quoted, so that control characters in users' text stay inert."""
    quoted = [repr(str(name)[:60]) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def missing_extra(feature: str, extra: str) -> UserError:
    return UserError(
        f"{feature} needs the '{extra}' extra. "
        f'In the project\'s folder, run: pip install ".[{extra}]"'
    )


def is_a(value: object, library: str, kind: str) -> bool:
    """As `isinstance`, without the import: nothing can be of a class that hasn't been loaded."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))
