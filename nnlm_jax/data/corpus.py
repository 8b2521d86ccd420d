"""A source as a vocabulary and, for each split, a memory-mapped `Dataset` of ids."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nnlm_jax.config import TextConfig
from nnlm_jax.data import cache, mapped
from nnlm_jax.data.holdout import FEWEST_TOKENS
from nnlm_jax.data.labels import class_numbers, classes_of
from nnlm_jax.data.numbering import Numbered, Numbering
from nnlm_jax.data.phrases import find_phrases, with_phrases
from nnlm_jax.data.sketch import CHUNK, Hashes, hashes_of
from nnlm_jax.data.sources import Source
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.validation_text import divided, leak_into, sketched, without
from nnlm_jax.data.vocab import (
    EOS,
    EOS_ID,
    UNK_ID,
    Pair,
    Vocab,
    frequent_tokens,
    grown,
    read_vocab,
    vocab_json,
)
from nnlm_jax.support.console import log, noting_warnings
from nnlm_jax.support.errors import Unworkable, UserError, listed

if TYPE_CHECKING:
    import datasets

# What becomes of the training text's frequent words that a given vocabulary lacks.
NewWords = Literal["add", "name"] | None

_UNKNOWN_TYPES, _SKETCH = "unknown.json", "sketch.npy"
_PHRASE_ROUNDS = 2  # so a phrase has up to four words
_UNSPACED = "If the text has no spaces between words, use --tokenizer chars or --tokenizer jieba."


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


def training_corpus(
    source: Source,
    config: TextConfig,
    tokenizer: Tokenizer,
    vocab: Vocab | None = None,
    new_words: NewWords = None,
    seen: Sequence[Hashes] = (),
) -> Corpus:
    """Every split of the source, under `vocab` or else under its training split's vocabulary.

    Its validation split has none of the text of the sketches `seen`.
    """
    splits = {"train" if name == "all" else name: parts for name, parts in source.splits.items()}
    if "train" not in splits:
        raise UserError(f"{source.name} has no training text, only the splits {listed(splits)}.")
    key = repr(
        [config.reading, tokenizer.recipe, vocab and vocab_json(vocab), new_words, _key_of(seen)]
    )
    if key not in source.prepared:
        corpus = prepare(replace(source, splits=splits), config, tokenizer, vocab, new_words, seen)
        _warn_if_unsplit(corpus, tokenizer)
        source.prepared.clear()  # the others are in the cache on disk
        source.prepared[key] = corpus
    return source.prepared[key]


def prepare(
    source: Source,
    config: TextConfig,
    tokenizer: Tokenizer,
    vocab: Vocab | None,
    new_words: NewWords = None,
    seen: Sequence[Hashes] = (),
) -> Corpus:
    """Reads the source, unless the cache has the same content under the same settings."""
    cache.remove_dead()
    settings = [*config.reading, *tokenizer.recipe, None if vocab is None else vocab_json(vocab)]
    settings += [vocab and new_words, _key_of(seen)]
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

    held_out, phrases = _divide(texts, numbering, config, vocab, seen)
    sketch = np.zeros(0, np.uint64)
    if "train" in texts and config.valid_metrics:
        with noting_warnings() as more:  # a run of earlier rules must find its text as it was
            sketch = sketched(texts, numbering.types, held_out and tokenizer.rules >= 3)
        warnings += more
    keeps_pieces = vocab is None and config.min_count is None and tokenizer.pieces
    numbering.add(tokenizer.pieces if keeps_pieces else [])
    types = numbering.types
    if vocab is None:
        classes = classes_of(texts["train"].labels, source.name) if labelled else []
        counts = texts["train"].counts(len(types))
        least = 0 if keeps_pieces else _min_count(counts, config, source.name)
        vocab = Vocab(*frequent_tokens(types, counts, least, config.max_vocab), phrases, classes)
    elif new_words:
        with noting_warnings() as more:
            vocab = _with_new_words(
                vocab, types, texts["train"].counts(len(types)), config, new_words
            )
        warnings += more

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


def _divide(
    texts: dict[str, Numbered],
    numbering: Numbering,
    config: TextConfig,
    vocab: Vocab | None,
    seen: Sequence[Hashes],
) -> tuple[bool, list[frozenset[Pair]]]:
    """Gives `texts` its validation split and joins its phrases. Says whether that is held out."""
    whole, held_out = texts.get("train"), False
    if whole and "valid" not in texts:
        train, valid = divided(whole, config.valid_share)
        if held_out := bool(valid):
            texts.update(train=train, valid=valid)
    phrases = _join_phrases(texts, numbering, config, vocab)
    if not (seen and "valid" in texts):
        return held_out, phrases

    leaked = leak_into(seen, texts["valid"], numbering.types)
    if leaked.any() and whole and held_out:
        _join_phrases(again := {"train": whole}, numbering, config, vocab)
        # The eldest ancestors first, so that a run on its parent's text holds out the same part.
        for eldest in range(1, len(seen) + 1):
            known = leak_into(seen[-eldest:], again["train"], numbering.types)
            texts["train"], texts["valid"] = divided(again["train"], config.valid_share, known)
            if not texts["valid"] or not leak_into(seen, texts["valid"], numbering.types).any():
                break
    elif leaked.any():
        texts["valid"] = without(texts["valid"], leaked)
    if leaked.any() and len(texts["valid"]) < FEWEST_TOKENS:
        raise UserError(
            "The run of --init-from has trained on nearly all the text that could be validated on. "
            "Give a valid split that it has not seen, or give none and --valid-share 0."
        )
    return held_out, phrases


def _join_phrases(
    texts: dict[str, Numbered], numbering: Numbering, config: TextConfig, vocab: Vocab | None
) -> list[frozenset[Pair]]:
    """Joins the phrases of `vocab`, or else those that the training text has, and gives them."""
    rounds = vocab.phrases if vocab and config.phrases else []
    for n in range(_PHRASE_ROUNDS if config.phrases else 0):
        if vocab is None:
            rounds.append(find_phrases(texts["train"], numbering.types, config.phrase_threshold))
        join = partial(with_phrases, rounds=rounds[n : n + 1])
        texts.update({name: numbering.rewrite(text, join) for name, text in texts.items()})
    return rounds


def _min_count(counts: NDArray[np.int64], config: TextConfig, name: str) -> int:
    most = int(counts[EOS_ID + 1 :].max(initial=1))
    min_count = config.min_count or min(2, most)
    if min_count > most:
        raise Unworkable(
            f"--min-count {min_count} leaves no word of {name}: the highest count is {most:,}."
            + (f" {_UNSPACED}" if config.tokenizer in ("whitespace", "words") else "")
        )
    return min_count


def _with_new_words(
    old: Vocab, types: list[str], counts: NDArray[np.int64], config: TextConfig, new_words: NewWords
) -> Vocab:
    larger = grown(old, types, counts, least := config.min_count or 2, config.max_vocab)
    new = [word for word in larger if word not in old]
    if new_words == "add":
        if not new:
            log.warning(f"no word is added: none is new, has {least} or more, and fits --max-vocab")
        return larger
    if new:
        log.warning(
            f"{len(new):,} words that the text has {least} times or more are dropped, as the run "
            f"lacks them: {listed(new, 5)}. To add them, give --grow-vocab."
        )
    return old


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


def _warn_if_unsplit(corpus: Corpus, tokenizer: Tokenizer) -> None:
    splits = corpus.splits.values()
    train = corpus.splits["train"]
    if any(split.unknown > split.tokens / 2 for split in splits):
        log.warning(f"most tokens are unknown, so the model has little to learn. {_UNSPACED}")
    elif tokenizer.name == "whitespace" and train.tokens < 1.5 * train.lines:
        log.warning(f"most lines are one token, so most new text will be unknown. {_UNSPACED}")
