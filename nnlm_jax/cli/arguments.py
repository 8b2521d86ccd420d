"""What the commands share: arguments, opening what they name, and printing a ranking."""

from collections.abc import Callable, Sequence
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import tyro
from tyro.conf import Positional

import nnlm_jax
from nnlm_jax.support.console import inert

RunPath = Annotated[Positional[str], tyro.conf.arg(metavar="RUN", help="A folder from `train`.")]
VectorsPath = Annotated[
    Positional[str],
    tyro.conf.arg(metavar="RUN_OR_VECTORS", help="A folder from `train`, or a file of vectors."),
]
Step = Annotated[int | None, tyro.conf.arg(help="The checkpoint to use. By default, the best.")]
Json = Annotated[tyro.conf.FlagCreatePairsOff[bool], tyro.conf.arg(help="Print JSON.")]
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
    path: str, step: int | None, encoding: str | None, model: Sequence[str]
) -> "nnlm_jax.Run | nnlm_jax.Vectors":
    if Path(path).expanduser().is_dir():
        return nnlm_jax.load(path, step, model=model)
    return nnlm_jax.load_vectors(path, encoding or "utf-8")


def vectors_in(
    path: str, step: int | None, encoding: str | None, model: Sequence[str]
) -> "nnlm_jax.Vectors":
    found = opened(path, step, encoding, model)
    return found if isinstance(found, nnlm_jax.Vectors) else found.wv


def print_ranking(ranking: list[tuple[str, float]], json: bool) -> None:
    print(dumps(ranking) if json else "\n".join(f"{inert(word)}\t{x:.4g}" for word, x in ranking))
