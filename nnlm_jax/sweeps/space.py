"""What a sweep varies: for each setting, a list of values or a range."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import product
from typing import Any, get_args

from nnlm_jax.config import RunConfig
from nnlm_jax.support.errors import UserError, flag

MAX_GRID = 100_000

Point = dict[str, Any]

_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool

    def __str__(self) -> str:
        return f"{'log:' * self.log}{self.low!r}..{self.high!r}"

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))


class Space:
    def __init__(self, search: Mapping[str, Any], config: type[RunConfig], fixed: Point) -> None:
        """Checks every value, so that a mistake shows now and not in the night."""
        if not isinstance(search, Mapping) or not search:
            raise UserError("Name the settings to vary, as in --search dim=64,128.")
        self.axes: dict[str, list[Any] | Range] = {}
        for name, values in search.items():
            name = name.lstrip("-").replace("-", "_")
            config.check_names([name])
            if name in config.names("free"):
                raise UserError(f"{flag(name)} doesn't change the model, so it can't be swept.")
            if name in self.axes or name in fixed:
                raise UserError(f"{flag(name)} is given twice. Either fix it or search it, once.")
            self.axes[name] = _axis(name, values, config, fixed)
        self.is_grid = not any(isinstance(axis, Range) for axis in self.axes.values())

    def described(self) -> dict[str, Any]:
        return {name: str(a) if isinstance(a, Range) else a for name, a in self.axes.items()}

    def first(self) -> Point:
        return {name: next(iter(axis)) for name, axis in self.axes.items()}

    def grid(self, most: int | None) -> list[Point]:
        """Every combination: in order, or shuffled if only `most` of them are to be tried."""
        size = math.prod(len([*axis]) for axis in self.axes.values())
        if size > MAX_GRID:
            raise UserError(
                f"The grid has {size:,} points, over the limit of {MAX_GRID:,}. Search ranges."
            )
        points = [
            dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values())
        ]
        return random.Random(0).sample(points, size) if (most or size) < size else points


def _axis(name: str, values: Any, config: type[RunConfig], fixed: Point) -> list[Any] | Range:
    (kind,) = (spec.type for spec in fields(config) if spec.name == name)
    kinds = get_args(kind) or (kind,)

    def checked(value: Any) -> Any:
        if isinstance(value, str):
            value = _parsed(value.strip(), kinds[0])
        return getattr(config.of(fixed | {name: value}), name)

    if isinstance(values, str) and ".." in values and kinds[0] in (int, float):
        ends = values.strip().removeprefix("log:").partition("..")[::2]
        axis = Range(checked(ends[0]), checked(ends[1]), values.strip().startswith("log:"))
        if not axis.low < axis.high or (axis.log and axis.low <= 0):
            raise UserError(
                f"{flag(name)}: {values!r} must run from low to high, and with log: start above 0."
            )
        return axis
    values = values.split(",") if isinstance(values, str) else values
    if not isinstance(values, Iterable) or not (choices := [*dict.fromkeys(map(checked, values))]):
        raise UserError(f"{flag(name)}: expected a list of values, low..high or log:low..high.")
    return choices


def _parsed(text: str, kind: Any) -> Any:
    """Text that is no value of this kind stays text, for the setting's own check to refuse."""
    if kind is bool:
        return _TRUTHS.get(text.lower(), text)
    try:
        return kind(text) if kind in (int, float) else text
    except ValueError:
        return text
