"""`similar` and `export`: a run's word vectors, or a file's."""

from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from nnlm_jax.cli.arguments import (
    Json,
    Limit,
    Models,
    Step,
    UnicodeErrors,
    VectorsPath,
    opened,
    print_ranking,
    vectors_in,
)
from nnlm_jax.support.errors import UserError


def similar(
    run: VectorsPath,
    words: Positional[list[str]],
    minus: tuple[str, ...] = (),
    top: int = 10,
    encoding: str = "utf-8",
    step: Step = None,
    json: Json = False,
    model: Models = (),
    limit: Limit = None,
    unicode_errors: UnicodeErrors = "strict",
) -> None:
    """The nearest words by cosine, or the answer to an analogy.

    For an analogy: nnlm-jax similar RUN king woman --minus man

    Args:
        words: The words whose vectors are added.
        minus: The words whose vectors are subtracted.
        top: How many to show.
        encoding: A vector file's encoding.
    """
    if top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    from nnlm_jax.runs.shortcut import read_shortcut

    wv = read_shortcut(Path(run).expanduser()) if step is None and limit is None else None
    if wv is None or not all(word in wv for word in (*words, *minus)):
        wv = vectors_in(
            run, step, model, encoding=encoding, limit=limit, unicode_errors=unicode_errors
        )
    print_ranking(wv.most_similar(words, minus, top), json)


def export(
    run: VectorsPath,
    file: Positional[str],
    format: Literal["word2vec", "word2vec-bin", "glove", "projector", "arpa"] | None = None,
    encoding: str = "utf-8",
    step: Step = None,
    model: Models = (),
    limit: Limit = None,
    unicode_errors: UnicodeErrors = "strict",
) -> None:
    """Write the word vectors, or an n-gram model as ARPA, to a file in UTF-8.

    Args:
        file: The file to write. A name in .gz, .bz2 or .xz compresses it.
        format: By default, word2vec-bin for a name with .bin, and else word2vec. projector, for
            TensorBoard, also writes the words to a .metadata.tsv beside it.
        encoding: The encoding of a vector file that is being converted.
    """
    found = opened(run, step, model, encoding=encoding, limit=limit, unicode_errors=unicode_errors)
    found.export(file, format)
