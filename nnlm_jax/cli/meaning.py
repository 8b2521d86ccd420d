"""`change` and `bootstrap`, which take the flags of a model as `train` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import getdoc
from typing import Annotated, Any

import tyro

import nnlm_jax
from nnlm_jax.cli.arguments import print_rows
from nnlm_jax.cli.training import ConfigFile, parse_with_model
from nnlm_jax.support.console import as_cell
from nnlm_jax.support.errors import UserError, flag


@dataclass(frozen=True, kw_only=True)
class _Study:
    #: A table with a document in each row, in any form that `train` takes.
    data: Annotated[str | None, tyro.conf.arg(metavar="SOURCE")] = None
    #: The column that names each document's period.
    by: Annotated[str | None, tyro.conf.arg(metavar="COLUMN")] = None
    #: A folder that keeps the vectors, so that the same command resumes.
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    config: ConfigFile = None


@dataclass(frozen=True, kw_only=True)
class _Change(_Study):
    #: How many times to deal the documents out at random.
    deals: int = 20


@dataclass(frozen=True, kw_only=True)
class _Bootstrap(_Study):
    #: It is given word vectors, and returns a number or a dict of numbers.
    measure: Annotated[str | None, tyro.conf.arg(metavar="FILE.py:FUNCTION")] = None
    #: How many times to draw each period's documents.
    draws: int = 20


def change(arguments: Sequence[str]) -> None:
    """Rank words by how far they have moved between periods, each with its p.

    nnlm-jax change skipgram --data speeches.csv --by period --out runs/periods > change.tsv
    """
    _study(_Change, "change", arguments, getdoc(change), "by")


def bootstrap(arguments: Sequence[str]) -> None:
    """Measure each period's word vectors, with an interval.

    nnlm-jax bootstrap skipgram --data speeches.csv --by period --measure ideas.py:gender
    """
    _study(_Bootstrap, "bootstrap", arguments, getdoc(bootstrap), "measure")


def _study(options: type, name: str, arguments: Sequence[str], about: Any, needed: str) -> None:
    has_file = any(each.partition("=")[0] == "--config" for each in arguments)
    if not has_file and (not arguments or arguments[0].startswith("-")):
        arguments = ["skipgram", *arguments]
    _, kind, given, parsed = parse_with_model(options, name, arguments, about)
    own = {key: value for key, value in vars(parsed).items() if key != "config"}
    if lacking := [flag(key) for key in ("data", needed) if own[key] is None]:
        raise UserError(f"{name} needs {' and '.join(lacking)}. See nnlm-jax {name} --help.")
    table = getattr(nnlm_jax, name)(kind, **own, **given).astype(object).fillna("")
    rows = [table.columns, *table.itertuples(index=False)]
    print_rows(
        [f"{x:.4g}" if isinstance(x, float) and n else as_cell(x) for n, x in enumerate(row)]
        for row in rows
    )
