"""The last stage: a split's tokens become one flat column of ids, mapped from the cache."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.fit.numbering import CHUNK, Numbered
from nnlm_jax.data.read.documents import Documents, Places
from nnlm_jax.data.read.labels import each_of, is_list
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK_ID, Vocab
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.machine import map_ahead

if TYPE_CHECKING:
    import datasets
    from scipy import sparse

UNKNOWN_CLASS = -1


@dataclass(frozen=True)
class Split:
    file: Path  # of Arrow, with one flat column, "id"
    text: Documents  # that it was made of
    ids: NDArray[np.int32]  # that column, mapped: every token to predict, `</s>` included
    offsets: Places  # where each document begins, or goes on after a gap: see `Documents.parts`
    starts: list[int]  # where a file or a held-out passage begins; no window reaches back past one
    lines: int
    unknown: int
    digest: str
    bytes: int  # of its text in UTF-8, with single spaces
    labels: Sequence[int | list[int]]  # of labelled text, each line's class, or a list of them

    @classmethod
    def open(cls, path: Path, text: Documents) -> "Split":
        """What `encode` has written. `text` is any part of the split that it was made of."""
        file, facts = path.with_suffix(".arrow"), json.loads(path.with_suffix(".json").read_bytes())
        with np.load(path.with_suffix(".npz")) as places:
            text = replace(text, spans=places["spans"])
            return cls(file, text, mapped.column(file), places["offsets"], **facts)

    @cached_property
    def dataset(self) -> "datasets.Dataset":
        """The same file. Indexing `ids` is far faster."""
        import datasets

        return datasets.Dataset.from_file(str(self.file))

    @property
    def tokens(self) -> int:
        return len(self.ids) - self.lines

    @cached_property
    def unknown_words(self) -> list[str]:
        """How each `<unk>` among the ids was spelt."""
        types = np.array(json.loads(self.file.with_suffix(".types").read_bytes()), object)
        return types[np.fromfile(self.file.with_suffix(".unknown"), "i4")].tolist()

    def marks(self, classes: int) -> "sparse.csr_array":
        """[lines, classes + 1]: 1 for each label. The last column counts those of no class."""
        from scipy import sparse

        lists = [each if isinstance(each, list) else [each] for each in self.labels]
        columns = np.array([*chain.from_iterable(lists)], int) % (classes + 1)
        arrays = np.ones(len(columns), np.int32), columns, np.cumsum([0, *map(len, lists)])
        return sparse.csr_array(arrays, (len(lists), classes + 1))

    def spelt(self, vocab: Vocab) -> list[str]:
        """Its tokens, the unknown ones included."""
        tokens = np.array(vocab.tokens, object)[self.ids]
        tokens[self.ids == UNK_ID] = self.unknown_words
        return tokens.tolist()

    def renumbered(self, vocab: Vocab, other: Vocab) -> "Split":
        """The same tokens under another vocabulary, in memory."""
        ids = other.encode(tokens := self.spelt(vocab))
        unknown = [tokens[i] for i in np.flatnonzero(ids == UNK_ID).tolist()]
        vars(split := replace(self, ids=ids, unknown=len(unknown)))["unknown_words"] = unknown
        return split


def encode(text: Documents, tokens: Numbered, vocab: Vocab, path: Path) -> None:
    """Writes the files of a `Split`. Its ids are one Arrow batch, which NumPy can view whole."""
    ids, starts = vocab.encode(tokens.types), tokens.starts.tolist()
    labels = _class_numbers(tokens.labels, vocab.classes, path.name)
    digest, lines, unknown = hashlib.sha256(json.dumps(starts + labels).encode()), 0, 0
    column = mapped.Spool(np.int32)

    def part(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (encoded := ids.take(numbers)), numbers[encoded == UNK_ID]

    with path.with_suffix(".unknown").open("wb") as spelt:
        for encoded, spellings in map_ahead(part, mapped.chunks(tokens.numbers, CHUNK)):
            column.append(encoded)
            digest.update(encoded.data)
            lines += int(np.count_nonzero(encoded == EOS_ID))
            unknown += spelt.write(spellings.data) // spellings.itemsize
    buffers = [None, pa.py_buffer(column.array())]
    batch = pa.record_batch({"id": pa.Array.from_buffers(pa.int32(), column.size, buffers)})
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with pa.ipc.new_stream(
        str(path.with_suffix(".arrow")), batch.schema, options=options
    ) as writer:
        writer.write_batch(batch)

    types = np.where(ids == UNK_ID, np.array(tokens.types, object), "").tolist()
    path.with_suffix(".types").write_text(json.dumps(types))
    np.savez(path.with_suffix(".npz"), spans=text.spans, offsets=tokens.offsets)
    facts = {"starts": starts, "lines": lines, "unknown": unknown, "digest": digest.hexdigest()}
    facts |= {"bytes": tokens.bytes, "labels": labels}
    path.with_suffix(".json").write_text(json.dumps(facts))


def line_edges(ids: NDArray[np.int32]) -> Places:
    return np.append(0, np.flatnonzero(ids == EOS_ID) + 1)


def byte_lengths(types: Sequence[str]) -> NDArray[np.int32]:
    """Each type's bytes, with the space or the line break after it."""
    lengths = np.array([len(token.encode(errors="surrogatepass")) + 1 for token in types], "i4")
    return np.where(np.array(types, object) == EOS, 0, lengths)


def _class_numbers(labels: Sequence[str], classes: Sequence[str], split: str) -> list[Any]:
    numbers = {label: i for i, label in enumerate(classes)}
    if new := sorted(set(each_of(labels)) - set(classes)):
        if split == "train":
            raise UserError(f"The run's classes are {listed(classes)}, without {listed(new)}.")
        log.warning(f"not among the training text's classes, so always wrong: {listed(new)}")
    lists = ([numbers.get(each, UNKNOWN_CLASS) for each in each_of([x])] for x in labels)
    return [some if is_list(x) else some[0] for x, some in zip(labels, lists, strict=True)]
