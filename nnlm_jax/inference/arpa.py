"""ARPA files, the form in which KenLM, SRILM and speech decoders exchange n-gram models."""

import codecs
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import PyTree

from nnlm_jax.data.vocab import BOS, EOS, EOS_ID, UNK, UNK_ID, Vocab, for_a_file
from nnlm_jax.models.base import BacksOff
from nnlm_jax.support.archives import File, one_file
from nnlm_jax.support.console import each_message_once, log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import NOT_TEXT, NotText, checked, open_bytes, open_text
from nnlm_jax.support.outputs import Inputs, check_suffix, replacing

_NEVER = -99.0  # the format's log10 of 0
_NO_UNKNOWN = -100.0  # what KenLM gives an unknown word where the file has no <unk>
_MAX_LINE = 1 << 20
_BLOCK = 1 << 22  # characters that are parsed at once
_MAX_ORDER = 256
_SUFFIXES = (".arpa", ".lm", ".arpabo", ".txt")

# Other toolkits' model formats, by their first bytes, each with the command that converts it.
_COMPILE_LM = "compile-lm --text yes FILE model.arpa"
_NOT_ARPA = {
    rb"\s*iARPA\s": ("IRSTLM's iARPA format, whose numbers are not yet interpolated", _COMPILE_LM),
    rb"\s*qARPA\s|Q?blmt": ("IRSTLM's quantised or binary format", _COMPILE_LM),
    rb"Trie Language Model|.{4}Darpa Trigram LM": (
        "CMU Sphinx's binary format",
        "sphinx_lm_convert -i FILE -o model.arpa -ofmt arpa",
    ),
    rb"SRILM_BINARY_NGRAM": (
        "SRILM's binary format",
        "ngram -order N -lm FILE -write-lm model.arpa",
    ),
}

Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class Arpa(BacksOff):
    """A back-off model that was read from an ARPA file."""

    vocab: Vocab
    order: int
    across_lines: bool = False


class Block(NamedTuple):
    lines: pa.Array  # with spaces for tabs
    numbers: np.ndarray  # of those lines in the file


class Section(NamedTuple):
    """The n-grams of one length, in the file's order."""

    grams: np.ndarray  # [n-grams, n]
    log10s: np.ndarray  # NaN for an n-gram that the file has only as the suffix of longer ones
    backoffs: np.ndarray

    def with_more(self, grams: np.ndarray, log10: float) -> "Section":
        """This section and further n-grams, which all have one probability and no back-off."""
        more = grams, np.full(len(grams), log10), np.zeros(len(grams))
        return Section(*map(np.concatenate, zip(self, more, strict=True)))


def write_arpa(path: Path, model: BacksOff, params: PyTree, inputs: Inputs) -> None:
    """Writes a back-off model as an ARPA file, in UTF-8.

    Args:
        path: The file to write. A name that ends in .gz, .bz2 or .xz compresses it.
        model: The model, with its vocabulary.
        params: The model's n-grams.
        inputs: The files and folders that the model was made from, which `path` must not replace.
    """
    check_suffix(path, "an ARPA model", _SUFFIXES)
    words = np.array([*map(for_a_file, model.vocab), BOS], object)
    if broken := [word for word in words if re.search(r"[ \t\r\n\f\v]", word)]:
        raise UserError(
            f"ARPA can't hold the white space in {listed(broken)}. Replace it in the text, as in "
            "new_york."
        )
    if "<UNK>" in model.vocab:
        raise UserError(
            "KenLM would take the word <UNK> for <unk>, and give other scores. Write it as <unk> "
            "in the text, or train with --lowercase."
        )
    sizes = model.sizes(params)
    if len(sizes) == 1:  # KenLM needs bigrams, if only an empty section
        sizes.append(0)

    def lines(grams: np.ndarray, log_probs: np.ndarray, backoffs: np.ndarray) -> Iterator[str]:
        log10s = np.where(grams[:, -1] == model.vocab.bos_id, _NEVER, log_probs / math.log(10))
        columns = log10s.tolist(), (backoffs / math.log(10)).tolist(), words[grams].tolist()
        for log10, backoff, gram in zip(*columns, strict=True):
            yield f"{log10:.8g}\t{' '.join(gram)}" + (f"\t{backoff:.8g}\n" if backoff else "\n")

    with replacing(path, inputs) as file:
        header = "".join(f"ngram {n}={size}\n" for n, size in enumerate(sizes, 1))
        file.write(f"\\data\\\n{header}".encode())
        for n in range(1, len(sizes) + 1):
            file.write(f"\n\\{n}-grams:\n".encode())
            for some in model.ngrams(params, n):
                file.write("".join(lines(*some)).encode())
        file.write(b"\n\\end\\\n")
    log.info(f"wrote {sum(sizes):,} n-grams to {path}")


def read_arpa(path: Path, encoding: str = "utf-8") -> tuple[Arpa, PyTree]:
    """The model in an ARPA file and its params, which score a line as KenLM does.

    Args:
        path: The file, plain or compressed.
        encoding: The encoding of the file's words.
    """
    _check_format(file := one_file(path))
    with open_text(file, encoding) as stream:
        numbered = enumerate(checked(stream, file, encoding, _MAX_LINE), 1)
        lines = ((number, line.strip(" \t\n")) for number, line in numbered if line.strip())
        counts, heading = _counts(lines, file)
        blocks = _blocks(stream, heading + 1, file, encoding)
        ids = {UNK: UNK_ID, "<UNK>": UNK_ID, EOS: EOS_ID, BOS: -1}
        sections = [_section(blocks, n, count, ids, file) for n, count in enumerate(counts, 1)]
    vocab = _vocab(ids, file)
    for section in sections:
        section.grams[section.grams < 0] = vocab.bos_id
    if not np.isin([EOS_ID, vocab.bos_id], sections[0].grams).all():
        raise UserError(f"{file} lacks {BOS} or {EOS}, so it can't score a line.")
    model = Arpa(vocab, len(sections))
    with each_message_once():
        return model, _params(model, sections, file)


def _check_format(file: File) -> None:
    with open_bytes(file) as stream:
        start = stream.read(64).removeprefix(codecs.BOM_UTF8)
    for signature, (format, command) in _NOT_ARPA.items():
        if re.match(signature, start, re.DOTALL):
            raise UserError(f"{file} is in {format}. Convert it to ARPA with: {command}")


def _counts(lines: Lines, file: File) -> tuple[list[int], int]:
    """The header's count of n-grams for each length, and the line of the first heading after it."""
    if not any(line == "\\data\\" for _, line in islice(lines, 100)):
        raise UserError(f"{file} is neither a run's folder nor an ARPA file: it has no \\data\\.")
    counts: list[int] = []
    for number, line in islice(lines, _MAX_ORDER + 1):
        if line == "\\1-grams:" and counts:
            return counts, number
        if not (found := re.fullmatch(rf"ngram\s+{len(counts) + 1}\s*=\s*(\d{{1,18}})", line)):
            raise UserError(f"{file}, line {number}: expected 'ngram {len(counts) + 1}=...'.")
        counts.append(int(found[1]))
    raise UserError(f"{file} has no 1-grams.")


def _blocks(stream: TextIO, number: int, file: File, encoding: str) -> Iterator[Block | None]:
    """The rest of the file's filled lines, from line `number`. None stands for a heading."""
    while text := stream.read(_BLOCK) + stream.readline(_MAX_LINE):
        if ("\0" in text or not text.isascii()) and (found := NOT_TEXT.search(text)):
            number += text.count("\n", 0, found.start())
            raise NotText(f"{file}, line {number}", encoding)
        lines = pc.split_pattern(pa.array([text.replace("\t", " ")]), "\n").flatten()
        lines = pc.ascii_trim(lines, " ")
        filled = np.flatnonzero(pc.binary_length(lines))
        lines, numbers, number = lines.take(filled), number + filled, number + len(lines) - 1
        start = 0
        for stop in [*np.flatnonzero(pc.starts_with(lines, "\\")).tolist(), len(lines)]:
            yield from [Block(lines[start:stop], numbers[start:stop])] if start < stop else []
            yield from [None] if stop < len(lines) else []
            start = stop + 1


def _section(
    blocks: Iterator[Block | None], n: int, count: int, ids: dict[str, int], file: File
) -> Section:
    """Reads the n-grams up to the next heading. The unigrams' words are added to `ids`."""
    parts = [Section(np.zeros((0, n), np.int32), *np.zeros((2, 0), np.float32))]
    ended = False
    for block in blocks:
        if ended := block is None:
            break
        assert block
        parts.append(_ngrams(block, n, ids, file))
    section = Section(*map(np.concatenate, zip(*parts, strict=True)))
    if not ended or len(section.grams) != count:
        raise UserError(
            f"{file} is cut off or damaged: it should have {count:,} {n}-grams and then a "
            f"heading, and has {len(section.grams):,}."
        )
    return section


def _ngrams(block: Block, n: int, ids: dict[str, int], file: File) -> Section:
    """A block with a faulty line is halved until that line stands alone."""
    try:
        section = _parsed(block.lines, n, ids)
    except (ValueError, KeyError):
        if half := len(block.lines) // 2:
            for part in slice(half), slice(half, None):
                _ngrams(Block(block.lines[part], block.numbers[part]), n, ids, file)
        raise UserError(
            f"{file}, line {block.numbers[0]}: expected a log10 probability, {n} of the 1-grams' "
            f"words and perhaps a back-off weight, found {block.lines[0].as_py()!r:.60}."
        ) from None
    if len(above := np.flatnonzero(section.log10s > 0)):
        raise UserError(
            f"{file}, line {block.numbers[above[0]]}: the log10 probability "
            f"{block.lines[above[0]].as_py().split()[0]:.60} is above 0, so the probability is "
            "above 1. If that is IRSTLM's rounding error, change it to 0."
        )
    return section


def _parsed(lines: pa.Array, n: int, ids: dict[str, int]) -> Section:
    split = pc.split_pattern(lines, " ")
    fields = split.flatten()
    filled = np.flatnonzero(pc.binary_length(fields))  # two spaces have an empty field between them
    edges = np.searchsorted(filled, split.offsets)
    firsts, sizes = edges[:-1], np.diff(edges)
    if not ((has_backoff := sizes == n + 2) | (sizes == n + 1)).all():
        raise ValueError
    numbers = np.zeros((2, len(lines)), np.float32)
    numbers[0] = fields.take(filled[firsts]).cast(pa.float32())
    numbers[1, has_backoff] = fields.take(filled[firsts[has_backoff] + n + 1]).cast(pa.float32())
    if not (numbers < math.inf).all():
        raise ValueError
    words = fields.take(filled[np.add.outer(firsts, np.arange(n) + 1).ravel()]).dictionary_encode()
    types = words.dictionary.to_pylist()
    for word in types if n == 1 else ():
        ids.setdefault(word, len(ids) - 2)
    grams = np.array([ids[word] for word in types], np.int32)[words.indices]
    return Section(grams.reshape(-1, n), *numbers)


def _vocab(ids: dict[str, int], file: File) -> Vocab:
    """Queries are normalised to NFC, so each word is too, unless the file has both spellings."""
    words = [word for word, i in ids.items() if i > EOS_ID]
    for i, word in enumerate(words):
        if (composed := unicodedata.normalize("NFC", word)) not in ids:
            words[i], ids[composed] = composed, ids[word]
    if lost := [word for word in words if unicodedata.normalize("NFC", word).split() != [word]]:
        log.warning(
            f"{file} has words that a query can't match, as it would in KenLM, because queries "
            f"are normalised to NFC and split at all white space: {listed(lost)}"
        )
    return Vocab([UNK, EOS, *words], np.zeros(len(words) + 2))


def _params(model: Arpa, sections: list[Section], file: File) -> PyTree:
    if UNK_ID not in sections[0].grams:
        log.warning(f"{file} has no {UNK}, so an unknown word scores {_NO_UNKNOWN:g}, as in KenLM")
        sections[0] = sections[0].with_more(np.array([[UNK_ID]]), _NO_UNKNOWN)

    params = {"keys": np.zeros(0, np.int64), "log_probs": np.zeros(0), "backoffs": np.zeros(0)}
    for n, (grams, log10s, backoffs) in enumerate(sections, 1):
        log_probs = log10s.astype(float) * math.log(10)
        if len(blank := grams[np.isnan(log10s)]):
            log_probs[np.isnan(log10s)] = model.score(params, blank[:, :-1], blank[:, -1])[0]
        keys, order = np.unique(model.keys_of(params, grams), return_index=True)
        if (keys < 0).any():  # a suffix is missing, which is rare and slow to mend
            for m in range(len(sections) - 1, 1, -1):
                sections[m - 1] = _with_endings(sections[m - 1], sections[m].grams[:, 1:])
            return _params(model, sections, file)
        if len(keys) < len(grams):
            words = np.array([*model.vocab, BOS], object)[np.delete(grams, order, axis=0)]
            log.warning(
                f"{file} lists these {n}-grams more than once, and the row that KenLM uses is "
                f"kept: {listed(map(' '.join, words))}"
            )
            if n == 1:  # KenLM keeps the first row of every n-gram but <unk>
                order[UNK_ID] = np.flatnonzero(grams == UNK_ID)[-1]
        more = keys, log_probs[order], backoffs[order].astype(float) * math.log(10)
        params = {name: np.append(params[name], x) for name, x in zip(params, more, strict=True)}
    return params


def _with_endings(section: Section, endings: np.ndarray) -> Section:
    """Adds the suffixes that SRILM has pruned, as a lookup reaches an n-gram through its suffix."""

    def whole(grams: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(grams).view(f"V{grams.itemsize * grams.shape[1]}").ravel()

    gaps = np.setdiff1d(whole(endings), whole(section.grams))
    return section.with_more(gaps.view(endings.dtype).reshape(-1, endings.shape[1]), np.nan)
