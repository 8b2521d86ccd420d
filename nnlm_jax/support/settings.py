"""Settings are the fields of a frozen dataclass: typed, checked, and saved as JSON."""

import math
import numbers
import os
import types
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from nnlm_jax.support.errors import Mistake, UserError, flag

Role = Literal["shape", "free", "rate"]

_ACCEPTED: dict[type, Any] = {
    bool: (bool, np.bool_),
    int: numbers.Integral,
    float: numbers.Real,
    str: (str, os.PathLike),
    Path: (str, os.PathLike),
    type(None): type(None),
}
_SEQUENCES = (tuple, list, Sequence)


def setting(
    default: Any, least: float = -math.inf, most: float = math.inf, role: Role | None = None
) -> Any:
    """A config's field with limits or a role. A plain default, as in `width: int = 3`, works too.

    Args:
        default: Its value where none is given.
        least: The lowest number that it may be.
        most: The highest.
        role: "shape" if saved weights make no sense under another value, so `init_from` fixes it.
            "free" if it doesn't change the model, so a run may resume under another value.
            "rate" if only the optimiser reads it, so all its values share one compiled step.
    """
    return field(default=default, metadata={"least": least, "most": most, "role": role})


@dataclass(frozen=True)
class Spec:
    """The type and the limits of one setting."""

    name: str
    kind: Any
    required: bool
    plain: bool  # whether it was declared without `setting`, so that its role is unknown
    least: float = -math.inf
    most: float = math.inf
    role: Role | None = None

    @property
    def options(self) -> tuple[Any, ...]:
        return _options(self.kind)

    def checked(self, value: Any) -> Any:
        """The value in its declared type: a sweep passes NumPy numbers, and JSON has no tuples."""
        try:
            value = _as_type(value, self.kind)
        except TypeError:
            raise UserError(
                f"{flag(self.name)} must be {_described(self.options[0])}, not {value!r}."
            ) from None
        for number in value if isinstance(value, tuple | list) else [value]:
            if isinstance(number, int | float) and not self.least <= number <= self.most:
                raise UserError(f"{flag(self.name)} must be {self._limits}, not {number}.")
        return value

    @property
    def _limits(self) -> str:
        if self.most < math.inf:
            return f"{self.least:,} to {self.most:,}"
        return f"at least {self.least:,}" if self.least > -math.inf else "a number"


def specs(config: type) -> dict[str, Spec]:
    """A config class's settings. One that a subclass only gives a new default keeps its limits."""
    return _specs(config)


@lru_cache(64)
def _specs(config: type) -> dict[str, Spec]:
    kinds, found = get_type_hints(config), {}
    declared = [each for base in config.__mro__ for each in _own_fields(base) if each.metadata]
    for each in fields(config):
        if not _is_saveable(kinds[each.name]):
            raise Mistake(
                f"{config.__name__}.{each.name} can't be saved with a run. A setting is a bool, "
                "int, float, str, Path or None, a Literal of choices, or a tuple or list of those."
            )
        limits: Mapping[str, Any] = next((d.metadata for d in declared if d.name == each.name), {})
        known = {key: limits[key] for key in ("least", "most", "role") if key in limits}
        required = each.default is MISSING and each.default_factory is MISSING
        found[each.name] = Spec(each.name, kinds[each.name], required, not known, **known)
    return found


def check_names(config: type, given: Iterable[str], also: Iterable[str] = ()) -> None:
    known = [*specs(config), *also]
    for name in set(given).difference(known):
        if name in INSTEAD:
            raise UserError(f"{name} is gensim's keyword. Here, use {INSTEAD[name]}.")
        hint = "".join(f" Did you mean {n!r}?" for n in get_close_matches(name, known, 1))
        raise UserError(f"There is no setting {name!r}.{hint}")


def as_json(value: Any) -> Any:
    """A setting as JSON gives it back."""
    if isinstance(value, tuple | list):
        return [as_json(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def hashable(value: Any) -> Any:
    """A setting from JSON, with its lists as tuples, so that it can be a table's cell."""
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def _own_fields(base: type) -> Iterable[Field[Any]]:
    return vars(base).get("__dataclass_fields__", {}).values()


def _options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def _is_saveable(kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return all(type(choice) in _ACCEPTED for choice in get_args(kind))
    if (get_origin(kind) or kind) in (*_SEQUENCES, Union, types.UnionType):
        return all(_is_saveable(item) for item in get_args(kind) if item is not ...)
    return kind in _ACCEPTED


def _as_type(value: Any, kind: Any) -> Any:
    # Not pydantic's TypeAdapter: its strict mode refuses np.int64(3) and a list for a tuple, its
    # lax mode takes True and "3" for an int, and loading it adds 0.17 s to a 0.35 s command.
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, types.UnionType):
        for option in inner:
            with suppress(TypeError):
                return _as_type(value, option)
    elif origin is Literal:
        if np.ndim(value) == 0 and value in inner:
            return inner[inner.index(value)]
    elif origin in _SEQUENCES:
        if isinstance(value, tuple | list | range | np.ndarray):
            inner = inner or (bool | int | float | str | tuple | None, ...)
            kinds = inner if origin is tuple and ... not in inner else inner[:1] * len(value)
            if len(kinds) == len(value):
                return (list if origin is list else tuple)(map(_as_type, value, kinds))
    elif isinstance(value, _ACCEPTED[kind]) and (kind is bool or not isinstance(value, bool)):
        return None if value is None else kind(value)
    raise TypeError


def _described(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return f"one of {', '.join(map(str, get_args(kind)))}"
    return f"of type {kind if get_args(kind) else kind.__name__}"


# What to use for each keyword of gensim's Word2Vec and FastText that differs here.
INSTEAD = {
    "sentences": "data",
    "corpus_iterable": "data",
    "corpus_file": "data",
    "vector_size": "dim",
    "size": "dim",
    "alpha": "learning_rate",
    "min_alpha": "nothing: the rate falls to 0",
    "sg": "the model's name: skipgram for sg=1, and cbow for sg=0",
    "hs": "head='hierarchical'",
    "iter": "epochs",
    "workers": "nothing: a run takes all its cores. The command sweep has --workers",
    "ns_exponent": "noise_power",
    "max_final_vocab": "max_vocab",
    "max_vocab_size": "max_vocab",
    "shrink_windows": "nothing: each word draws its window's radius",
    "batch_words": "batch_size",
    "bucket": "max_ngrams",
    "callbacks": "on_epoch",
    "compute_loss": "nothing: the loss is always in run.metrics",
    "cbow_mean": "nothing: CBOW takes the mean",
    "update": "init_from, with grow_vocab",
}
