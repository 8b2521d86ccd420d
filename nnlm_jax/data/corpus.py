"""A source as a vocabulary and, for each split, a memory-mapped `Dataset` of ids."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nnlm_jax.config import TextConfig
from nnlm_jax.data import cache, mapped
from nnlm_jax.data.holdout import hold_out
from nnlm_jax.data.labels import class_numbers, classes_of, hold_out_by_class
from nnlm_jax.data.numbering import Numbered, Numbering
from nnlm_jax.data.phrases import find_phrases, with_phrases
from nnlm_jax.data.sources import Source
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import (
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
    labels: Sequence[int] = ()  # of labelled text, each line's class

    @cached_property
    def dataset(self) -> "datasets.Dataset":
        """The same file. Indexing `ids` is far faster."""
        import datasets

        return datasets.Dataset.from_file(str(self.file))

    @property
    def tokens(self) -> int:
        return len(self.ids) - self.lines


@dataclass(frozen=True)
class Corpus:
    vocab: Vocab
    splits: dict[str, Split]
    held_out: bool  # whether "valid" was taken from the training text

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
) -> Corpus:
    """Every split of the source, under `vocab` or else under its training split's vocabulary."""
    splits = {"train" if name == "all" else name: parts for name, parts in source.splits.items()}
    if "train" not in splits:
        raise UserError(f"{source.name} has no training text, only the splits {listed(splits)}.")
    key = repr([config.reading, tokenizer.recipe, vocab and vocab_json(vocab), new_words])
    if key not in source.prepared:
        corpus = prepare(replace(source, splits=splits), config, tokenizer, vocab, new_words)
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
) -> Corpus:
    """Reads the source, unless the cache has the same content under the same settings."""
    cache.remove_dead()
    settings = [*config.reading, *tokenizer.recipe, None if vocab is None else vocab_json(vocab)]
    settings.append(vocab and new_words)
    content = cache.content_of(source)
    folder = cache.entry(settings, content)
    if content is not None and folder.exists():
        return _open(folder, warn_again=True)

    numbering = Numbering(tokenizer, cache.cache_root())
    labelled = config.label_column is not None
    with noting_warnings() as warnings:
        texts = {name: numbering.read(parts, labelled) for name, parts in source.splits.items()}
    for name, text in texts.items():
        if not len(text):
            place = source.name if len(texts) == 1 else f"The {name} split of {source.name}"
            raise UserError(f"{place} has no text: it is empty or has only blank lines.")
    held_out = "train" in texts and "valid" not in texts and _hold_out(texts, config.valid_share)
    phrases = _join_phrases(texts, numbering, config, vocab) if config.phrases else []
    types = numbering.types
    if vocab is None:
        classes = classes_of(texts["train"].labels, source.name) if labelled else []
        counts = texts["train"].counts(len(types))
        tokens, kept = _tokens_of(counts, types, config, source.name)
        rare = int(np.count_nonzero(counts[EOS_ID + 1 :])) - len(tokens[EOS_ID + 1 :])
        vocab = Vocab(tokens, kept, phrases, classes, rare)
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
            splits = {name: _write(text, ids, vocab, staged / name) for name, text in texts.items()}
            (staged / "vocab.json").write_text(vocab_json(vocab))
            (staged / "corpus.json").write_text(json.dumps([splits, held_out, warnings]))
    return _open(folder)


def _hold_out(texts: dict[str, Numbered], share: float) -> bool:
    text = texts["train"]
    if text.labels:
        train, valid = hold_out_by_class(text, share)
    else:
        train, valid = map(text.within, hold_out(text.numbers, text.lines(), share))
    if valid:
        texts.update(train=train, valid=valid)
    return bool(valid)


def _join_phrases(
    texts: dict[str, Numbered], numbering: Numbering, config: TextConfig, vocab: Vocab | None
) -> list[frozenset[Pair]]:
    """Joins the phrases of `vocab`, or else those that the training text has, and gives them."""
    rounds = [] if vocab is None else vocab.phrases
    for n in range(_PHRASE_ROUNDS):
        if vocab is None:
            rounds.append(find_phrases(texts["train"], numbering.types, config.phrase_threshold))
        join = partial(with_phrases, rounds=rounds[n : n + 1])
        texts.update({name: numbering.rewrite(text, join) for name, text in texts.items()})
    return rounds


def _tokens_of(
    counts: NDArray[np.int64], types: list[str], config: TextConfig, name: str
) -> tuple[list[str], NDArray[np.int64]]:
    most = int(counts[EOS_ID + 1 :].max(initial=1))
    min_count = config.min_count or min(2, most)
    if min_count > most:
        raise Unworkable(
            f"--min-count {min_count} leaves no word of {name}: the highest count is {most:,}."
            + (f" {_UNSPACED}" if config.tokenizer in ("whitespace", "words") else "")
        )
    return frequent_tokens(types, counts, min_count, config.max_vocab)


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
    with tempfile.TemporaryFile(dir=path.parent) as file:
        for chunk in text.chunks():
            encoded = ids[chunk]
            file.write(encoded.data)
            digest.update(encoded.data)
            unknown += int(np.count_nonzero(encoded == UNK_ID))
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
        return Corpus(read_vocab(folder / "vocab.json"), splits, held_out)
    except (OSError, ValueError, StopIteration) as error:
        raise UserError(f"The cached corpus is damaged ({error}). Delete {folder}.") from error


def _warn_if_unsplit(corpus: Corpus, tokenizer: Tokenizer) -> None:
    splits = corpus.splits.values()
    train = corpus.splits["train"]
    if any(split.unknown > split.tokens / 2 for split in splits):
        log.warning(f"most tokens are unknown, so the model has little to learn. {_UNSPACED}")
    elif tokenizer.name == "whitespace" and train.tokens < 1.5 * train.lines:
        log.warning(f"most lines are one token, so most new text will be unknown. {_UNSPACED}")
