"""`predict`, `score`, `sample`, `classify`, `similar` and `export`: questions to a model."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import Positional

import nnlm_jax
from nnlm_jax.cli.arguments import (
    ArpaEncoding,
    Format,
    Json,
    Limit,
    Models,
    RunPath,
    Step,
    UnicodeErrors,
    VectorsPath,
    opened,
    print_ranking,
    print_rows,
    vectors_in,
)
from nnlm_jax.support.archives import one_file
from nnlm_jax.support.console import each_message_once, inert
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.files import ARROW, FASTTEXT, open_bytes, open_text
from nnlm_jax.support.outputs import Inputs, check_table, write_table

_BLIND_GUESS = 3  # an exit status; 1 is an error, and 2 a wrong flag


def predict(
    run: RunPath,
    prompt: Positional[str] = "",
    top: int = 10,
    step: Step = None,
    json: Json = False,
    model: Models = (),
    encoding: ArpaEncoding = "utf-8",
) -> None:
    """The likeliest next tokens, with their probabilities.

    </s> is the end of the line.

    Args:
        prompt: The start of a line, in quotation marks, e.g. "the girl opened her".
        top: How many to show.
    """
    loaded = nnlm_jax.load(run, step, model=model, encoding=encoding)
    print_ranking(loaded.predict(prompt, top), json)


def score(
    run: RunPath,
    file: Positional[str],
    encoding: str = "utf-8",
    step: Step = None,
    model: Models = (),
    by: Literal["token", "word", "line"] | None = None,
    column: str | None = None,
    data_format: Format = None,
    group: tuple[str, ...] = (),
    order: str | None = None,
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None,
    unknown_penalty: Annotated[str | None, tyro.conf.arg(metavar="true|false|LOG10")] = None,
    entropy: tyro.conf.FlagCreatePairsOff[bool] = False,
) -> None:
    """The surprisal of each token, word or line in a file.

    It prints a TSV with a row for each token and </s>: line, position, token, surprisal in bits.

    With --by, --column, --group, --order, --entropy or --out, the table has a header, keeps the
    file's other columns, and flags unknown words.

    Args:
        file: Plain text, with a sequence on each line, or a table; - is standard input.
        encoding: The file's encoding, and an ARPA file's.
        by: A word is what white space separates, and has the sum of its tokens. By default, word
            if a column is named, and else token.
        column: A table's text column.
        group: For a table with a word a row: the columns that tell texts apart.
        order: The column of numbers that orders such a text's words.
        out: Write the table to this .csv or .tsv file, for a spreadsheet.
        unknown_penalty: What an unknown word costs beyond <unk>. true: the probability of its
            spelling. false: nothing, as in KenLM. A number, below 0, is added to its log10
            probability. By default true, except for an ARPA file.
        entropy: Add the entropy, in bits, of the distribution that each row was predicted from.
    """
    import pandas as pd

    from nnlm_jax.inference.language import penalty_of
    from nnlm_jax.inference.streaming import surprisals, texts_in

    loaded, path = nnlm_jax.load(run, step, model=model, encoding=encoding), Path(file).expanduser()
    penalty = penalty_of(loaded, _penalty(unknown_penalty))
    if not (by or column or group or order or out or entropy):
        scored = surprisals(loaded.scorer, path, encoding, penalty, data_format)
        print_rows((*token, f"{bits:.5f}") for *token, bits in scored)
        return
    inputs = [*loaded.inputs, "/dev/stdin" if file == "-" else file]
    if out is not None:
        check_table(Path(out).expanduser(), inputs)
    by = by or ("word" if column or group or order else "token")
    with each_message_once():
        parts, column, are_lines = texts_in(path, encoding, column, data_format)
        if group or order:  # a text's rows may lie anywhere
            parts = iter([pd.concat(parts, ignore_index=True)])
        options: Any = column, by, group or None, order, penalty, entropy
        dropped = [column] if are_lines and by != "line" else []
        tables = (loaded.surprisal(part, *options).drop(columns=dropped) for part in parts)
        _write((table.round({"surprisal": 5, "entropy": 5}) for table in tables), out, inputs)


def _write(tables: Iterator[Any], out: str | None, inputs: Inputs) -> None:
    """DataFrames with the same columns, as one table."""

    def rows() -> Iterator[Any]:
        for number, table in enumerate(tables):
            yield from [] if number else [table.columns]
            yield from table.astype(object).where(table.notna(), "").itertuples(index=False)

    if out is None:
        print_rows(rows())
    else:
        write_table(Path(out).expanduser(), rows(), inputs)


def _penalty(typed: str | None) -> Any:
    """Text that is no penalty stays text, for `penalty_of` to refuse."""
    with suppress(ValueError):
        return typed and float(typed)
    return {"true": True, "false": False}.get(str(typed).lower(), typed)


def sample(
    run: RunPath,
    prompt: Positional[str] = "",
    seed: int | None = None,
    temperature: float = 1.0,
    length: int = 100,
    step: Step = None,
    model: Models = (),
    encoding: ArpaEncoding = "utf-8",
) -> None:
    """Write a line, by drawing one token after another.

    <unk> is never drawn.

    Args:
        prompt: The start of the line, in quotation marks.
        seed: The same seed gives the same line. By default, another each time.
        temperature: Below 1 is safer, above 1 wilder; 0 always takes the likeliest token.
        length: The most tokens to add.
    """
    loaded = nnlm_jax.load(run, step, model=model, encoding=encoding)
    print(inert(loaded.sample(prompt, seed, temperature, length)))


def classify(
    run: RunPath,
    text: Positional[str | None] = None,
    data: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None,
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None,
    column: str | None = None,
    data_format: Format = None,
    step: Step = None,
    json: Json = False,
    model: Models = (),
    encoding: str = "utf-8",
) -> int:
    """A classifier's labels for a text, or for each text of a file, with their probabilities.

    If the run knows no word of a lone text, the labels are a blind guess, and the exit status is 3.

    With --data it prints a TSV: the file's columns, the `predicted` labels, whether they are a
    `blind` guess, and each class's probability.

    Args:
        text: In quotation marks, e.g. "a warm and funny film". - reads all of standard input as
            one text.
        data: A table, or plain text with a text on each line; - is standard input.
        out: With --data, write the table to this .csv or .tsv file, for a spreadsheet.
        column: The table's text column. By default, as in training.
        encoding: The encoding of the file, or of standard input.
    """
    from nnlm_jax.data.read.text import read_text, with_short_words
    from nnlm_jax.inference.documents import has_known_word
    from nnlm_jax.inference.streaming import texts_in

    if (text is None) == (data is None):
        raise UserError("Give either one text, in quotation marks, or a file of them as --data.")
    loaded = nnlm_jax.load(run, step, model=model)
    if text is not None:
        if out or column or data_format:
            raise UserError("--out, --column and --data-format are for --data.")
        if text == "-":
            text = "".join(with_short_words(read_text(Path(text), encoding), Path(text)))
        print_ranking(loaded.classify(text), json)
        return 0 if has_known_word(loaded.reader, text) else _BLIND_GUESS
    if json:
        raise UserError("--json is for one text. --data gives a table.")
    with each_message_once():
        path = Path(str(data)).expanduser()
        parts, column, _ = texts_in(path, encoding, column, data_format, loaded.config)
        inputs = [*loaded.inputs, "/dev/stdin" if data == "-" else str(data)]
        _write((_labelled(loaded, part, column) for part in parts), out, inputs)
    return 0


def _labelled(run: "nnlm_jax.Run", table: Any, column: str) -> Any:
    from nnlm_jax.data.fit.reader import several
    from nnlm_jax.inference.documents import has_known_word
    from nnlm_jax.inference.stimuli import joined

    found = run.predict_proba(texts := several(table[column]))
    blind = [not has_known_word(run.reader, text) for text in texts]
    labels = {"predicted": [*map(", ".join, run.predict_labels(texts))], "blind": blind}
    found = found.rename(columns={name: f"{name}_class" for name in labels}).round(6)
    return joined(table, found.assign(**labels)[[*labels, *found]])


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
    format: Literal[
        "word2vec", "word2vec-bin", "glove", "projector", "arrow", "arpa", "transformers"
    ]
    | None = None,
    encoding: str = "utf-8",
    step: Step = None,
    model: Models = (),
    limit: Limit = None,
    unicode_errors: UnicodeErrors = "strict",
) -> None:
    """Write the word vectors, an n-gram model as ARPA, or a llama for transformers.

    Args:
        file: The file to write. Another format's suffix, such as .xlsx or .npy, is refused, and so
            is an input or a run's own file. A further .gz, .bz2 or .xz compresses it.
        format: By default, .txt or .vec means word2vec, .bin word2vec-bin, .glove glove, .tsv
            projector, and .arrow arrow. projector, for TensorBoard, also writes the words to a
            .metadata.tsv file. An Arrow file is mapped from disk when it is loaded.
            transformers writes a folder, with the model and its tokenizer.
        encoding: The encoding of a vector file or an ARPA file that is being converted.
    """
    if _is_arpa(Path(run).expanduser(), encoding):
        return nnlm_jax.load(run, step, encoding=encoding).export(file, format)
    found = opened(run, step, model, encoding=encoding, limit=limit, unicode_errors=unicode_errors)
    found.export(file, format)


def _is_arpa(path: Path, encoding: str) -> bool:
    if not path.is_file():
        return False
    with open_bytes(file := one_file(path), FASTTEXT, ARROW) as start:
        if start.read(len(ARROW)).startswith((FASTTEXT, ARROW)):
            return False
    with open_text(file, encoding, "replace") as stream:
        return "\\data\\" in map(str.strip, stream.read(1 << 16).split("\n"))
