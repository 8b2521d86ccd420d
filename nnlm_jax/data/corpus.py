"""A source as a vocabulary and, for each split, a memory-mapped `Dataset` of ids."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nnlm_jax.config import TextConfig
from nnlm_jax.data import cache, mapped
from nnlm_jax.data.dividing import NO_SKETCH, divide, narrow
from nnlm_jax.data.labels import class_numbers, classes_of
from nnlm_jax.data.numbering import Numbered, Numbering
from nnlm_jax.data.sketch import CHUNK, Hashes, hashes_of
from nnlm_jax.data.sources import Source
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import EOS, UNK_ID, Vocab, read_vocab, vocab_json
from nnlm_jax.data.word_choice import UNSPACED, VocabUse, counted, own_words, with_new_words
from nnlm_jax.support.console import log, noting_warnings
from nnlm_jax.support.errors import UserError, listed

if TYPE_CHECKING:
    import datasets

_UNKNOWN_TYPES, _SKETCH = "unknown.json", "sketch.npy"


@dataclass(frozen=True)
class Split:
    file: Path  # of Arrow, with one flat column, "id"
    ids: NDArray[np.int32]  # that column, mapped: every token to predict, `</s>` included
    starts: list[int]  # where a file or a held-out passage begins; no window reaches back past one
    lines: int
    unknown: int
    digest: str
    bytes: int | None  # of its text in UTF-8, with single spaces. None if words are dropped
    labels: Sequence[int] = ()  # of labelled text, each line's class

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
        types = json.loads(self.file.with_name(_UNKNOWN_TYPES).read_bytes())
        return np.array(types, object)[
            np.fromfile(self.file.with_suffix(".unknown"), "i4")
        ].tolist()

    def hashes(self, vocab: Vocab) -> Iterator[Hashes]:
        """Its tokens' hashes, for a sketch, a chunk at a time."""
        known, unknown, done = hashes_of(vocab), hashes_of(self.unknown_words), 0
        for ids in mapped.chunks(self.ids, CHUNK):
            hashes, places = known.take(ids), np.flatnonzero(ids == UNK_ID)
            hashes[places] = unknown[done : (done := done + len(places))]
            yield hashes


@dataclass(frozen=True)
class Corpus:
    vocab: Vocab
    splits: dict[str, Split]
    held_out: bool  # whether "valid" was taken from the training text
    sketch: Hashes  # of the training text. It is empty for a model that is never validated

    @property
    def fingerprint(self) -> str:
        """Stands for all that training sees, whichever files it came from."""
        seen = [self.splits[name].digest for name in ("train", "valid") if name in self.splits]
        return hashlib.sha256(
            json.dumps([self.vocab.tokens + self.vocab.classes, seen]).encode()
        ).hexdigest()

    @property
    def validation_fingerprint(self) -> str:
        """Stands for the words and the validation text, whichever ids training has given them."""
        valid = self.splits["valid"]
        digest = hashlib.sha256(json.dumps([sorted(self.vocab), valid.starts]).encode())
        for hashes in valid.hashes(self.vocab):
            digest.update(hashes.data)
        return digest.hexdigest()


def training_corpus(
    source: Source,
    config: TextConfig,
    tokenizer: Tokenizer,
    vocab: Vocab | None = None,
    use: VocabUse = None,
    seen: Sequence[Hashes] = (),
) -> Corpus:
    """Every split of the source, under `vocab` or else under its training split's vocabulary.

    Its validation split has none of the text of the sketches `seen`.
    """
    splits = {"train" if name == "all" else name: parts for name, parts in source.splits.items()}
    if "train" not in splits:
        raise UserError(f"{source.name} has no training text, only the splits {listed(splits)}.")
    key = repr([config.reading, tokenizer.recipe, vocab and vocab_json(vocab), use, _key_of(seen)])
    if key not in source.prepared:
        corpus = prepare(replace(source, splits=splits), config, tokenizer, vocab, use, seen)
        _warn_if_unsplit(corpus, config)
        source.prepared.clear()  # the others are in the cache on disk
        source.prepared[key] = corpus
    return source.prepared[key]


def prepare(
    source: Source,
    config: TextConfig,
    tokenizer: Tokenizer,
    vocab: Vocab | None,
    use: VocabUse = None,
    seen: Sequence[Hashes] = (),
) -> Corpus:
    """Reads the source, unless the cache has the same content under the same settings."""
    cache.remove_dead()
    settings = [*config.reading, *tokenizer.recipe, None if vocab is None else vocab_json(vocab)]
    settings += [vocab and use, _key_of(seen)]
    content = cache.content_of(source)
    folder = cache.entry(settings, content)
    if content is not None and folder.exists():
        return _open(folder, warn_again=True)

    numbering = Numbering(tokenizer, cache.cache_root())
    labelled = config.label_column is not None
    texts, sizes = {}, {}
    with noting_warnings() as warnings:
        for name, parts in source.splits.items():
            numbering.bytes = 0
            texts[name], sizes[name] = numbering.read(parts, labelled), numbering.bytes
    for name, text in texts.items():
        if not len(text):
            place = source.name if len(texts) == 1 else f"The {name} split of {source.name}"
            raise UserError(f"{place} has no text: it is empty or has only blank lines.")
    # Bytes for each unit of `byte_lengths`, by which a held-out part gets its share of them.
    lengths = byte_lengths(numbering.types)
    scales = {n: size / _length(texts[n], lengths) if size else 1 for n, size in sizes.items()}
    scales.setdefault("valid", scales.get("train", 1))

    held_out, phrases = divide(texts, numbering, config, vocab, seen)
    keeps_pieces = vocab is None and config.min_count is None and bool(tokenizer.pieces)
    numbering.add(tokenizer.pieces if keeps_pieces else [])
    types, sketch = numbering.types, NO_SKETCH
    if "train" in texts:
        is_new = vocab is None or use == "count"
        classes = classes_of(texts["train"].labels, source.name) if labelled and is_new else []
        with noting_warnings() as more:  # a run of earlier rules must find its text as it was
            whole, sketch = narrow(texts, numbering, config, held_out and tokenizer.rules >= 3)
            if is_new or use:
                counts = whole.counts(len(types))
                part = counts if texts["train"] is whole else texts["train"].counts(len(types))
            if is_new:
                words = vocab or own_words(types, counts, config, keeps_pieces, source.name)
                if vocab or part is not counts:
                    words = counted(words, types, part, config, source.name)
                vocab = Vocab(words.tokens, words.counts, phrases, classes)
            elif vocab and use:
                vocab = with_new_words(vocab, types, counts, part, config, use == "add")
        warnings += more
    assert vocab is not None  # only a source with training text comes without one

    if content is None:
        folder = cache.entry(settings, types, {name: _digest(text) for name, text in texts.items()})
    if not folder.exists():
        with cache.filling(folder, f"ids of {source.address or source.name}") as staged:
            ids = vocab.encode(types)
            lengths = np.append(lengths, byte_lengths(types[len(lengths) :]))
            splits = {name: _write(text, ids, vocab, staged / name) for name, text in texts.items()}
            for name, text in texts.items():
                size = round(scales[name] * _length(text, lengths))
                splits[name]["bytes"] = None if config.stopwords else size
            unknown = np.where(ids == UNK_ID, np.array(types, object), "").tolist()
            (staged / _UNKNOWN_TYPES).write_text(json.dumps(unknown))
            (staged / "vocab.json").write_text(vocab_json(vocab))
            np.save(staged / _SKETCH, sketch)
            (staged / "corpus.json").write_text(json.dumps([splits, held_out, warnings]))
    return _open(folder)


def byte_lengths(types: Sequence[str]) -> NDArray[np.int32]:
    """Each type's bytes, with the space or the line break after it."""
    lengths = np.array([len(token.encode(errors="surrogatepass")) + 1 for token in types], "i4")
    return np.where(np.array(types, object) == EOS, 0, lengths)


def _length(text: Numbered, lengths: NDArray[np.int32]) -> int:
    return sum(int(lengths.take(chunk).sum()) for chunk in text.chunks())


def _key_of(sketches: Sequence[Hashes]) -> list[int]:
    return [int(sketch.sum()) for sketch in sketches]


def _digest(text: Numbered) -> str:
    digest = hashlib.sha256(json.dumps([text.spans, text.labels]).encode())
    for chunk in text.chunks():
        digest.update(chunk.data)
    return digest.hexdigest()


def _write(text: Numbered, ids: NDArray[np.int32], vocab: Vocab, path: Path) -> dict[str, object]:
    """Writes the text's ids as a single Arrow batch, which NumPy can view as one array."""
    starts = np.cumsum([0, *(stop - start for start, stop in text.spans[:-1])]).tolist()
    labels = class_numbers(text.labels, vocab.classes, path.name)
    digest, unknown = hashlib.sha256(json.dumps(starts + labels).encode()), 0
    with tempfile.TemporaryFile(dir=path.parent) as file, open(f"{path}.unknown", "wb") as spelt:
        for chunk in text.chunks():
            encoded = ids[chunk]
            file.write(encoded.data)
            digest.update(encoded.data)
            unknown += spelt.write(chunk[encoded == UNK_ID].data) // chunk.itemsize
        file.flush()
        buffers = [None, pa.py_buffer(np.memmap(file, np.int32, "r"))]
        batch = pa.record_batch({"id": pa.Array.from_buffers(pa.int32(), len(text), buffers)})
        options = pa.ipc.IpcWriteOptions(allow_64bit=True)
        with pa.ipc.new_stream(f"{path}.arrow", batch.schema, options=options) as writer:
            writer.write_batch(batch)
    return {
        "starts": starts,
        "lines": text.lines(),
        "unknown": unknown,
        "digest": digest.hexdigest(),
        "labels": labels,
    }


def _open(folder: Path, warn_again: bool = False) -> Corpus:
    try:
        facts, held_out, warnings = json.loads((folder / "corpus.json").read_bytes())
        for warning in warnings if warn_again else ():
            log.warning(warning)
        files = {name: folder / f"{name}.arrow" for name in facts}
        splits = {
            name: Split(file, mapped.column(file), **facts[name]) for name, file in files.items()
        }
        return Corpus(
            read_vocab(folder / "vocab.json"), splits, held_out, np.load(folder / _SKETCH)
        )
    except (OSError, ValueError, EOFError, StopIteration) as error:
        raise UserError(f"The cached corpus is damaged ({error}). Delete {folder}.") from error


def _warn_if_unsplit(corpus: Corpus, config: TextConfig) -> None:
    splits = corpus.splits.values()
    train = corpus.splits["train"]
    if any(split.unknown > split.tokens / 2 for split in splits):
        advice = f"Does --vocab {config.vocab} suit this text and --tokenizer?"
        log.warning(
            "most tokens are unknown, so the model has little to learn. "
            + (advice if config.vocab else UNSPACED)
        )
    elif config.tokenizer == "whitespace" and train.tokens < 1.5 * train.lines:
        log.warning(f"most lines are one token, so most new text will be unknown. {UNSPACED}")
