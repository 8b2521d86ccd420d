"""What a sweep varies: for each setting, a list of values or a range."""

import ast
import math
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from nnlm_jax.config import TextConfig
from nnlm_jax.data.read.sources import Data
from nnlm_jax.runs.sweep_folder import COLUMNS, DATA, is_grid
from nnlm_jax.support.errors import UserError, flag, listed
from nnlm_jax.support.settings import as_json, check_names, hashable, specs

MAX_GRID = 100_000

Point = dict[str, Any]

_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Range:
    """The values from `low` to `high`, both included. They are integers if `low` is one."""

    low: float
    high: float
    log: bool

    def __str__(self) -> str:
        return f"{'log:' * self.log}{self.low!r}..{self.high!r}"

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))


class Space:
    """The search space: an axis, which is a list of values or a range, for each setting."""

    def __init__(
        self,
        search: Mapping[str, Any],
        config: type[TextConfig],
        fixed: Point,
        defaults: Point | None = None,
    ) -> None:
        """Checks every value, so that a mistake is reported before any trial is trained.

        A setting in `fixed` can't also be searched, but a setting in `defaults` can.
        """
        if not isinstance(search, Mapping):
            raise UserError("Name the settings to vary, as in --search dim=64,128.")
        self.axes: dict[str, list[Any] | Range] = {}
        self.texts: dict[str, Data] = {}  # by the names that are the values of the axis `data`
        for name, values in search.items():
            if (name := name.lstrip("-").replace("-", "_")) == DATA:
                self.texts = _named_texts(values)
                self.axes[DATA] = [*self.texts]
                continue
            check_names(config, [name])
            if name in config.names("free"):
                raise UserError(f"{flag(name)} doesn't change the model, so it can't be swept.")
            if name in COLUMNS:
                raise UserError(f"{name} is a column of a sweep's table. To search it, rename it.")
            if name in self.axes or name in fixed:
                raise UserError(f"{flag(name)} is given twice. Either fix it or search it, once.")
            self.axes[name] = _axis(name, values, config, fixed | (defaults or {}))
        self.is_grid = not any(isinstance(axis, Range) for axis in self.axes.values())

    def join(self, earlier: Mapping[str, Any]) -> None:
        """Adds the values of an earlier grid over the same settings, ahead of this grid's own."""
        if self.is_grid and is_grid(earlier) and earlier.keys() == self.axes.keys():
            for name, values in earlier.items():
                self.axes[name] = [*dict.fromkeys([*hashable(values), *self.axes[name]])]
        if lacking := [name for name in self.axes.get(DATA, ()) if name not in self.texts]:
            raise UserError(f"The sweep has other texts too: {listed(lacking)}. Give them again.")

    def described(self) -> dict[str, Any]:
        """The axes as JSON values, for the sweep's record."""
        return {
            name: str(a) if isinstance(a, Range) else as_json(a) for name, a in self.axes.items()
        }

    def first(self) -> Point:
        """The point that has the first value of every axis."""
        return {name: next(iter(axis)) for name, axis in self.axes.items()}

    def edges(self) -> Iterator[Point]:
        """The first point, and then its variants with one axis at another listed value or end."""
        yield (first := self.first())
        for name, axis in self.axes.items():
            yield from (first | {name: value} for value in [*axis][1:])

    def neighbours(self, point: Point) -> Iterator[Point]:
        """The points that differ from `point` by 1 in an integer range, or in one listed value."""
        for name, axis in self.axes.items():
            if not isinstance(axis, Range):
                yield from (point | {name: value} for value in axis if value != point[name])
            elif isinstance(axis.low, int):
                steps = point[name] - 1, point[name] + 1
                yield from (point | {name: x} for x in steps if axis.low <= x <= axis.high)

    def grid(self, most: int | None) -> list[Point]:
        """Every combination: in order, or shuffled if only `most` of them are to be tried."""
        size = math.prod(len([*axis]) for axis in self.axes.values())
        if size > MAX_GRID:
            raise UserError(
                f"The grid has {size:,} points, over the limit of {MAX_GRID:,}. "
                "Search ranges instead of lists."
            )
        points = [
            dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values())
        ]
        return random.Random(0).sample(points, size) if (most or size) < size else points


def settings_in(point: Point) -> Point:
    """All of a point but its text."""
    return {name: value for name, value in point.items() if name != DATA}


def _named_texts(given: Any) -> dict[str, Data]:
    """A path is called by its last part, unless another path has the same."""
    if isinstance(given, Mapping) and given and all(x is not None for x in given.values()):
        return {str(name): data for name, data in given.items()}
    paths = given.split(",") if isinstance(given, str) else given
    if not (isinstance(paths, list | tuple) and paths) or not all(
        isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths
    ):
        raise UserError(
            "To search data, list its paths, as in data=full/,filtered/. Data in Python needs "
            'names: {"data": {"full": full, "filtered": filtered}}.'
        )
    paths = [*dict.fromkeys(map(os.fspath, paths))]
    names = [Path(os.path.abspath(path)).name for path in paths]
    return {n if names.count(n) == 1 else path: path for n, path in zip(names, paths, strict=True)}


def _axis(name: str, values: Any, config: type[TextConfig], fixed: Point) -> list[Any] | Range:
    kinds = specs(config)[name].options

    def checked(value: Any) -> Any:
        if isinstance(value, str):
            value = _parsed(value.strip(), kinds)
        return hashable(as_json(getattr(config.of(fixed | {name: value}), name)))

    if isinstance(values, str) and ".." in values and kinds[0] in (int, float):
        ends = values.strip().removeprefix("log:").partition("..")[::2]
        axis = Range(checked(ends[0]), checked(ends[1]), values.strip().startswith("log:"))
        if not axis.low < axis.high or (axis.log and axis.low <= 0):
            raise UserError(
                f"{flag(name)}: {values!r} must run from low to high, and with log: start above 0."
            )
        return axis
    values = _split(values, kinds) if isinstance(values, str) else values
    if not isinstance(values, Iterable) or not (choices := [*dict.fromkeys(map(checked, values))]):
        raise UserError(f"{flag(name)}: expected a list of values, low..high or log:low..high.")
    return choices


def _split(text: str, kinds: tuple[Any, ...]) -> Iterable[Any]:
    """Splits a list of values at its commas. Tuples stand in brackets, as in (2,3),(3,4)."""
    if text.lstrip().startswith(("(", "[")) and str not in kinds:
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(f"[{text}]")
    return text.split(",")


def _parsed(text: str, kinds: tuple[Any, ...]) -> Any:
    """The text as one of these types, or else unchanged, for the setting's own check to refuse."""
    if text == "None" and type(None) in kinds:
        return None
    for kind in kinds:
        if get_origin(kind) is Literal:
            return {str(choice): choice for choice in get_args(kind)}.get(text, text)
        if kind is bool:
            return _TRUTHS.get(text.lower(), text)
        if kind in (int, float):
            with suppress(ValueError):
                return kind(text)
    return text
