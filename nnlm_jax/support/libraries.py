"""For libraries that take a second to import, and that most commands never need."""

import sys


def is_a(value: object, library: str, kind: str) -> bool:
    """As `isinstance`, without the import: nothing can be of a class that hasn't been loaded."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))
