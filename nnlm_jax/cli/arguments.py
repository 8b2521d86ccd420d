"""What the commands share: arguments, opening what they name, and printing a ranking."""

import csv
import sys
from collections.abc import Callable, Iterable, Sequence
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import Positional

import nnlm_jax
from nnlm_jax.config import DataFormat
from nnlm_jax.data.read.hugging_face import names_a_file
from nnlm_jax.support.console import inert
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.outputs import Inputs, check_table, write_table

RunPath = Annotated[
    Positional[str],
    tyro.conf.arg(
        metavar="RUN", help="A folder from `train`, an ARPA file, or hf:NAME, a pretrained model."
    ),
]
VectorsPath = Annotated[
    Positional[str],
    tyro.conf.arg(metavar="RUN_OR_VECTORS", help="A folder from `train`, or a file of vectors."),
]
Step = Annotated[int | None, tyro.conf.arg(help="The checkpoint to use. By default, the best.")]
Format = Annotated[
    DataFormat | None, tyro.conf.arg(help="What the text is, where its name doesn't say it.")
]
ArpaEncoding = Annotated[str, tyro.conf.arg(help="An ARPA file's encoding.")]
Json = Annotated[tyro.conf.FlagCreatePairsOff[bool], tyro.conf.arg(help="Print JSON.")]
Limit = Annotated[int | None, tyro.conf.arg(help="Read only this many rows of a vector file.")]
UnicodeErrors = Annotated[
    Literal["strict", "ignore", "replace"],
    tyro.conf.arg(help="For a vector file's word that was cut inside a character."),
]
Out = Annotated[
    str | None,
    tyro.conf.arg(
        metavar="FILE", help="Write the table to this .csv or .tsv file, and don't print it."
    ),
]
Models = Annotated[
    tyro.conf.UseAppendAction[tuple[str, ...]],
    tyro.conf.arg(
        metavar="FILE.py:CLASS",
        help="The config class, for a run of your own model. Repeat it for several.",
        help_behavior_hint="",
    ),
]


def parse(function: Callable[..., Any], name: str, arguments: Sequence[str], **options: Any) -> Any:
    return tyro.cli(
        function,
        prog=f"nnlm-jax {name}",
        args=arguments,
        config=(tyro.conf.DisallowNone,),
        **options,
    )


def opened(
    path: str, step: int | None, model: Sequence[str], **reading: Any
) -> "nnlm_jax.Run | nnlm_jax.Vectors":
    """`reading` is for a file of vectors."""
    if Path(path).expanduser().is_dir() or (path.startswith("hf:") and not names_a_file(path)):
        if reading["limit"] is not None:
            raise UserError(f"--limit is for a file of vectors, but {path} is a folder.")
        return nnlm_jax.load(path, step, model=model)
    return nnlm_jax.load_vectors(path, **reading)


def vectors_in(
    path: str, step: int | None, model: Sequence[str], **reading: Any
) -> "nnlm_jax.Vectors":
    found = opened(path, step, model, **reading)
    return found if isinstance(found, nnlm_jax.Vectors) else found.wv


def print_rows(rows: Iterable[Iterable[object]]) -> None:
    """As TSV, with its cells quoted as in CSV."""
    table = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    table.writerows([inert(str(cell)) for cell in row] for row in rows)


def table_to(out: str | None, inputs: Inputs) -> Callable[[Any], None]:
    """Gives what writes a DataFrame to `out`, or prints it. A bad `out` is refused at once."""

    def write(table: Any) -> None:
        rows = [table.columns, *table.astype(object).where(table.notna(), "").to_numpy()]
        print_rows(rows) if out is None else write_table(Path(out).expanduser(), rows, inputs)

    if out is not None:
        check_table(Path(out).expanduser(), inputs)
    return write


def print_ranking(ranking: list[tuple[str, float]], json: bool) -> None:
    if json:
        print(dumps(ranking))
    else:
        print_rows((word, f"{x:.4g}") for word, x in ranking)
