"""`predict`, `score`, `sample` and `classify`: what a run makes of some text."""

import csv
import sys
from pathlib import Path

from tyro.conf import Positional

import nnlm_jax
from nnlm_jax.cli.arguments import (
    Json,
    Models,
    RunPath,
    Step,
    print_ranking,
)
from nnlm_jax.support.console import inert


def predict(
    run: RunPath,
    prompt: Positional[str] = "",
    top: int = 10,
    step: Step = None,
    json: Json = False,
    model: Models = (),
) -> None:
    """The likeliest next tokens, with their probabilities.

    </s> is the end of the line.

    Args:
        prompt: The start of a line, in quotation marks, e.g. "the girl opened her".
        top: How many to show.
    """
    print_ranking(nnlm_jax.load(run, step, model=model).predict(prompt, top), json)


def score(
    run: RunPath,
    file: Positional[str],
    encoding: str = "utf-8",
    step: Step = None,
    model: Models = (),
) -> None:
    """Each token's surprisal in a file.

    It prints a TSV with a row for each token and </s>: line, position, token, surprisal in bits.

    Args:
        file: Plain text, with a sequence on each line; - is standard input.
        encoding: The file's encoding.
    """
    from nnlm_jax.analysis.surprisal import surprisals
    from nnlm_jax.runs.run import snapshot_of

    language = snapshot_of(nnlm_jax.load(run, step, model=model)).abilities.language
    table = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    for *token, bits in surprisals(language, Path(file), encoding):
        table.writerow([*token, f"{bits:.5f}"])


def sample(
    run: RunPath,
    prompt: Positional[str] = "",
    seed: int | None = None,
    temperature: float = 1.0,
    length: int = 100,
    step: Step = None,
    model: Models = (),
) -> None:
    """Write a line, by drawing one token after another.

    <unk> is never drawn.

    Args:
        prompt: The start of the line, in quotation marks.
        seed: The same seed gives the same line. By default, another each time.
        temperature: Below 1 is safer, above 1 wilder; 0 always takes the likeliest token.
        length: The most tokens to add.
    """
    print(inert(nnlm_jax.load(run, step, model=model).sample(prompt, seed, temperature, length)))


def classify(
    run: RunPath, text: Positional[str], step: Step = None, json: Json = False, model: Models = ()
) -> None:
    """A classifier's labels for a text, with their probabilities.

    Args:
        text: In quotation marks, e.g. "a warm and funny film".
    """
    print_ranking(nnlm_jax.load(run, step, model=model).classify(text), json)
