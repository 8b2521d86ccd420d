"""The first stage: any source becomes `Documents`. It knows nothing of tokenizers."""

import hashlib
import json
import mmap
import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from nnlm_jax.data import cache
from nnlm_jax.data.read.documents import ESCAPE, TOKEN, Documents, Places
from nnlm_jax.data.read.sources import Part, Source
from nnlm_jax.data.read.text import PIECE_CHARS, as_tokens, with_plain_spaces
from nnlm_jax.support.archives import File, reading
from nnlm_jax.support.console import progress
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import map_ahead

_NEW_DOCUMENT = "\n\0"  # text never has NUL
_LINE_MARKER = re.compile(f"(?<![^ \n\0]){TOKEN}?<(/?)s>(?![^ \n])")
_NOT_IN_A_TOKEN = re.compile("[\\s\0\ud800-\udfff]")


def read(source: Source, split: str) -> Documents:
    """One split of the source. A file that the cache has, under any name, is not read again."""
    parts, label = source.splits[split], source.label
    if parts[0] in source.documents:
        return source.documents[parts[0]]
    key = None
    if all(part.files for part in parts):
        key = source.reading, [[*map(_file_key, part.files)] for part in parts]
    about = f"text of {source.address or source.name}"
    folder = cache.kept(key, about, partial(_write, parts, label))
    with cache.opening(folder), (folder / "text").open("rb") as file:
        text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        firsts, files = np.load(folder / "firsts.npy", "r"), np.load(folder / "files.npy")
        digest = (folder / "digest").read_text()
    if len(text) == 1:
        raise no_text(source, split)
    spans, names = np.array([[1, len(text)]]), [part.name for part in parts]
    source.documents[parts[0]] = Documents(text, spans, firsts, files, names, digest, label, folder)
    return source.documents[parts[0]]


def no_text(source: Source, split: str) -> UserError:
    place = source.name if len(source.splits) == 1 else f"The {split} split of {source.name}"
    return UserError(f"{place} has no text: it is empty or has only blank lines.")


def _write(parts: list[Part], label: str | None, folder: Path) -> list[str]:
    """Writes the files that `Documents` maps, and returns a key for their content."""
    firsts, counts, labels = array("q"), list[int](), list[str]()
    digest = hashlib.sha256()
    with (
        (folder / "text").open("wb") as text,
        (folder / "columns.jsonl").open("w") as columns,
        progress("reading", unit="B", unit_scale=True) as bar,
    ):
        blocks = _blocks(_strings(parts, label, columns, counts, labels))
        for tidy, starts in map_ahead(_tidied, blocks):
            firsts.frombytes((starts + text.tell()).tobytes())
            bar.update(text.write(tidy))
            digest.update(tidy)
        files = np.append(firsts, text.tell()).astype(np.int64)[counts]
    np.save(folder / "firsts.npy", np.array(firsts, np.int64))
    np.save(folder / "files.npy", files)
    rows = [firsts.tolist(), labels] if labels else []
    digest.update(json.dumps([files.tolist(), *rows]).encode())
    (folder / "digest").write_text(digest.hexdigest())
    return [_file_key(folder / name)[1] for name in ("digest", "firsts.npy", "columns.jsonl")]


def _strings(
    parts: list[Part], label: str | None, columns: IO[str], counts: list[int], labels: list[str]
) -> Iterator[str]:
    """The documents' text. It notes their columns and labels, and the count before each part."""
    count = 0
    for part in parts:
        counts.append(count)
        for document in part.read():
            count += 1
            columns.write(_as_json(document.columns) if document.columns else "{}\n")
            labels += [] if label is None else [document.columns[label]]
            yield _NEW_DOCUMENT
            for piece in document.pieces:
                yield piece if isinstance(piece, str) else _marked(piece)


def _as_json(row: Mapping[Any, Any]) -> str:
    """A cell that is neither one value nor a list of tokens, such as an image, is left empty."""

    def plain(cell: Any) -> Any:
        if isinstance(cell := cell.item() if isinstance(cell, np.generic) else cell, str):
            return cell
        return as_tokens(cell) if isinstance(cell, Iterable) else cell

    return json.dumps({str(name): plain(cell) for name, cell in row.items()}, default=str) + "\n"


def _marked(tokens: list[str]) -> str:
    if _NOT_IN_A_TOKEN.search("".join(tokens)):
        tokens = [_NOT_IN_A_TOKEN.sub(lambda c: f"{ESCAPE}{ord(c[0])}{ESCAPE}", x) for x in tokens]
    return "".join(f"{TOKEN}{token} " for token in tokens if token)


def _blocks(strings: Iterable[str]) -> Iterator[str]:
    """Normalised text in long strings. No run of white space reaches from one into the next."""
    waiting, size = ["\n"], 0
    for string in strings:
        waiting.append(string)
        if (size := size + len(string)) >= PIECE_CHARS:
            block = _normalised("".join(waiting))
            yield (body := block.rstrip(" \n\0"))
            waiting, size = [block[len(body) :]], 0
    yield _normalised("".join(waiting)) + "\n"


def _normalised(text: str) -> str:
    # Files joined with `cat` keep their byte-order marks.
    text = unicodedata.normalize("NFC", with_plain_spaces(text).replace("\ufeff", ""))
    return _LINE_MARKER.sub(lambda end: "\n" * len(end[1]), text) if ">" in text else text


def _tidied(block: str) -> tuple[bytes, Places]:
    """With one byte for each run of white space; and the places at which documents then begin."""
    raw = np.frombuffer(spelt := block.encode(errors="surrogateescape"), np.uint8)
    is_gap = (raw == 32) | (raw == 10) | (raw == 0)
    if not len(extra := np.flatnonzero(is_gap[1:] & is_gap[:-1]) + 1):
        return spelt, extra
    breaks, starts = (
        at - np.searchsorted(extra, at, "right")
        for at in map(np.flatnonzero, (raw == 10, raw == 0))
    )
    (tidy := np.delete(raw, extra))[breaks] = 10
    return tidy.tobytes(), starts + 1


def _file_key(file: File) -> tuple[list[str], str]:
    with reading(file), file.open("rb") as stream:  # the suffixes choose the reader
        digest = hashlib.file_digest(cast(BufferedIOBase, stream), "sha256")
    return Path(file.name).suffixes[-2:], digest.hexdigest()
