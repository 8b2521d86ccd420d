"""How formats 1 and 2 divided a text: after it was tokenised, by the positions of its tokens.

Their folders don't say what they held out, and the text may have come from Python. So it is worked
out again when the text is next read, and the cache keeps the result. It must stay exactly so.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.corpus import Corpus, Preparation, Tokenised
from nnlm_jax.data.encode import byte_lengths
from nnlm_jax.data.fit import choose_words
from nnlm_jax.data.fit.numbering import CHUNK, Numbered, as_rows, number
from nnlm_jax.data.fit.parallel import BREAK, tokenised
from nnlm_jax.data.fit.phrases import ROUNDS, find_phrases, join_phrases
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.read.documents import Documents, Mask, Places
from nnlm_jax.data.read.sources import Part, Source
from nnlm_jax.data.read.text import Piece
from nnlm_jax.data.split import ALL_SEEN
from nnlm_jax.data.split.holdout import spread
from nnlm_jax.data.split.lines import Hashes, lines_of
from nnlm_jax.data.split.seen import Seen
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.migration import sketch
from nnlm_jax.support.console import each_message_once
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import in_the_background

Span = tuple[int, int]

_PASSAGE, _FEWEST = 1000, 50  # tokens


@dataclass(frozen=True)
class _Text:
    """Spans of a split's tokens."""

    tokens: Numbered
    spans: list[Span]
    labels: Sequence[str]
    split: str

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    def chunks(self) -> Iterator[NDArray[np.int32]]:
        for start, stop in self.spans:
            yield from mapped.chunks(self.tokens.numbers[start:stop], CHUNK)

    def hashes(self) -> Iterator[Hashes]:
        hashes, waiting = sketch.hashes_of(self.tokens.types), []
        for chunk in self.chunks():
            waiting.append(hashes.take(chunk))
            if sum(map(len, waiting)) >= sketch.CHUNK // 2:
                yield np.concatenate(waiting)
                waiting = []
        yield from [np.concatenate(waiting)] if waiting else []

    def leaked(self, sketches: Sequence[Hashes]) -> Mask:
        return sketch.overlap(sketches, self.hashes()).leaked

    def line_edges(self) -> Places:
        return np.flatnonzero(np.concatenate([[True], *(x == EOS_ID for x in self.chunks())]))

    def within(self, spans: Sequence[Span]) -> "_Text":
        """They are cut wherever one of its own begins."""
        starts, cut = np.array([start for start, _ in self.spans]), list[Span]()
        for start, stop in spans:
            inside = starts[np.searchsorted(starts, start, "right") : np.searchsorted(starts, stop)]
            cut += pairwise([start, *inside.tolist(), stop])
        return replace(self, spans=cut)

    def where(self, chosen: Mask) -> "_Text":
        kept = np.zeros(len(self.tokens.numbers), bool)
        for start, stop in self.spans:
            kept[start:stop] = True
        kept[kept] = chosen
        turns = np.flatnonzero(np.diff(kept, prepend=False, append=False))
        return self.within([(a, b) for a, b in turns.reshape(-1, 2).tolist()])

    def rows(self, chosen: Mask) -> "_Text":
        text = self.where(chosen.repeat(np.diff(self.line_edges())))
        return replace(text, labels=list(compress(self.labels, chosen)))

    def rows_with(self, tokens: Mask) -> Mask:
        return np.logical_or.reduceat(tokens, self.line_edges()[:-1])

    def without(self, tokens: Mask) -> "_Text":
        return self.rows(~self.rows_with(tokens)) if self.labels else self.where(~tokens)

    def joined(self, rounds: Sequence[frozenset[tuple[str, str]]]) -> "_Text":
        edges = np.union1d(self.spans, 0)
        tokens = join_phrases(replace(self.tokens, offsets=edges), rounds)
        spans = tokens.offsets[edges.searchsorted(self.spans)].tolist()
        return replace(self, tokens=tokens, spans=spans)

    def numbered(self, ends_lines: bool = False) -> Numbered:
        spool, starts = mapped.Spool(np.int32), []
        for span in self.spans:
            starts.append(spool.size)
            spool.append(some := self.tokens.numbers[slice(*span)])
            spool.append(np.array([EOS_ID] * int(ends_lines and some[-1] != EOS_ID)))
        is_start = np.ones(len(starts), bool)
        return Numbered(spool.array(), self.tokens.types, np.array(starts), is_start, self.labels)

    def lengths(self, places: Places | list[Span]) -> Places:
        """The bytes of all the split's tokens before each of these places."""
        lengths, edges = byte_lengths(self.tokens.types), np.union1d(places, 0)
        between = (mapped.chunks(self.tokens.numbers[a:b], CHUNK) for a, b in pairwise(edges))
        sizes = [sum(lengths.take(chunk).sum() for chunk in chunks) for chunks in between]
        return np.cumsum([0, *sizes])[edges.searchsorted(places)]


@dataclass(frozen=True)
class ByTokens(Preparation):
    division = "tokens"

    def corpus(self, source: Source) -> Corpus:
        for parts in source.splits.values():  # which are read twice
            parts[:] = map(_readable_again, parts)
        with each_message_once():
            return super().corpus(source)

    def stages(self, source: Source, texts: dict[str, Documents]) -> Tokenised:
        if self.tokenizer.must_learn:
            return super().stages(source, texts)
        config, parts = self.config, {name: self._read(source, name) for name in texts}
        wholes, phrases = dict(parts), self.vocab.phrases if self.vocab else []
        held_out = "valid" not in parts and self._hold_out(parts, wholes["train"])
        parts = {name: text.joined(phrases) for name, text in parts.items()}
        for _ in range(ROUNDS if config.phrases and not self.vocab else 0):
            phrases.append(find_phrases(parts["train"].numbered(), config.phrase_threshold))
            parts = {name: text.joined(phrases[-1:]) for name, text in parts.items()}
        self._avoid_ancestors(parts, wholes["train"].joined(phrases) if held_out else None)
        # Copies of the held-out part have left the training text since version 3 of the rules.
        if held_out and config.valid_metrics and self.tokenizer.rules.titles:
            _drop_copies(parts)
        whole = parts["train"].numbered()
        if config.train_share < 1:
            parts["train"] = _share_of(parts["train"], config.train_share)

        splits = {}
        for name, text in parts.items():
            is_cut = name == "train" and config.train_share < 1 and not config.valid_metrics
            placed, size = self._placed(text, wholes[text.split], texts[text.split])
            splits[name] = placed, replace(text.numbered(is_cut), bytes=size)
        vocab, part = self.vocab, splits["train"][1]
        if vocab is None or self.use:
            whole, pieces = whole if config.train_share < 1 else part, self.tokenizer.pieces
            words = choose_words(whole, part, config, pieces, vocab, self.use, source.name)
            vocab = Vocab(words.tokens, words.counts, phrases, words.classes)
        seen = Seen(_sketch(parts), sketch.TOKENS) if config.valid_metrics else Seen()
        return Tokenised(
            Reader(self.tokenizer, vocab), splits, None, in_the_background(lambda: seen)
        )

    def validation_key(self, corpus: Corpus) -> str:
        valid = corpus.splits["valid"]
        digest = hashlib.sha256(json.dumps([sorted(corpus.vocab), valid.starts]).encode())
        digest.update(sketch.hashes_of(valid.spelt(corpus.vocab)).data)
        return digest.hexdigest()

    def _read(self, source: Source, split: str) -> _Text:
        """From the source's own pieces, as the tokens of a very long line depended on those."""
        labels, size, label = [], 0, source.label
        is_first = list[bool]()

        def pieces() -> Iterator[Piece]:
            nonlocal size
            for part in source.splits[split]:
                for row, document in enumerate(part.read()):
                    labels.append(document.columns.get(label))
                    is_first.append(not row)
                    yield BREAK
                    for piece in document.pieces:
                        yield piece
                        if self.tokenizer.name != "whitespace":
                            text = piece if isinstance(piece, str) else " ".join(piece)
                            words = self.tokenizer.normalised(text).split()
                            size += len(" ".join([*words, ""]).encode(errors="surrogatepass"))
                    yield "\n"

        numbers, types, offsets = number(tokenised(pieces(), self.tokenizer))
        tokens = Numbered(numbers, types, offsets, np.array(is_first), (), size)
        tokens = tokens if label is None else as_rows(tokens, np.array(labels))
        spans = [*pairwise([*tokens.starts.tolist(), len(tokens.numbers)])]
        return _Text(tokens, spans, tokens.labels, split)

    def _placed(self, text: _Text, whole: _Text, documents: Documents) -> tuple[Documents, int]:
        """The documents' bytes that the tokens came from, and how many those were counted as."""
        spans, (total,) = text.lengths(text.spans), whole.lengths(np.array([len(whole)]))
        size = round((whole.tokens.bytes or total) / total * np.diff(spans).sum())
        if np.diff(spans).sum() == total:
            return documents, size
        tokens = sketch.by_line(lines := lines_of(documents), self.tokenizer)
        edges = replace(text, tokens=tokens).lengths(np.append(tokens.offsets, len(tokens.numbers)))
        places = np.interp(
            spans * (edges[-1] / total), edges, np.append(lines.spans[:, 0], lines.spans[-1, 1])
        )
        places = [_word_start(documents, round(at)) for at in places.ravel()]
        return documents.within(np.array(places)), size

    def _hold_out(self, parts: dict[str, _Text], text: _Text, seen: Mask | None = None) -> bool:
        share = self.config.valid_share
        if seen is not None:
            share = min(share * len(text) / max(int((~seen).sum()), 1), 0.5)
        if text.labels:
            rows = np.flatnonzero(
                ~text.rows_with(np.zeros(len(text), bool) if seen is None else seen)
            )
            _, classes, sizes = np.unique(np.array(text.labels)[rows], False, True, True)
            rank = (
                np.argsort(np.argsort(classes, kind="stable")) - (sizes.cumsum() - sizes)[classes]
            )
            held = np.zeros(len(text.labels), bool)
            held[rows] = np.floor((rank + 1) * share) > np.floor(rank * share)
            train, valid = text.rows(~held), text.rows(held)
        elif seen is None:
            train, valid = map(text.within, _evenly(text.tokens.numbers, share))
        else:
            held, unseen = np.zeros(len(text), bool), np.flatnonzero(~seen)
            for start, stop in _evenly(text.tokens.numbers[unseen], share)[1]:
                held[unseen[start:stop]] = True
            train, valid = text.where(~held), text.where(held)
        parts.update({"train": train, "valid": valid} if valid or seen is not None else {})
        return bool(valid)

    def _avoid_ancestors(self, parts: dict[str, _Text], whole: _Text | None) -> None:
        seen = [each.hashes for each in self.ancestors if each.hashes is not None]
        if not (seen and "valid" in parts and (leaked := parts["valid"].leaked(seen)).any()):
            return
        if whole is None:
            parts["valid"] = parts["valid"].without(leaked)
        else:  # the eldest first, so that a run on its parent's text holds out the same part
            for eldest in range(1, len(seen) + 1):
                has_valid = self._hold_out(parts, whole, whole.leaked(seen[-eldest:]))
                if not (has_valid and parts["valid"].leaked(seen).any()):
                    break
        if len(parts["valid"]) < _FEWEST:
            raise UserError(ALL_SEEN)


def _readable_again(part: Part) -> Part:
    if part.files or isinstance(getattr(part.read, "__self__", None), list):
        return part
    return replace(part, read=[x._replace(pieces=[*x.pieces]) for x in part.read()].copy)


def _word_start(text: Documents, at: int) -> int:
    return at if text.text[at - 1] in b" \n" else text.boundary(max(at - 20, 0), at)


def _evenly(ids: NDArray[np.int32], share: float) -> tuple[list[Span], list[Span]]:
    """Spans to train on, and evenly spaced ones to validate on."""
    tokens, edges = share * len(ids), [0]
    lines = sum(np.count_nonzero(chunk == EOS_ID) for chunk in mapped.chunks(ids, CHUNK))
    count = max(round(tokens / _PASSAGE), min(20, int(share * lines)), int(tokens >= _FEWEST))
    for i in range(1, count + 1):
        period = len(ids) / count
        for at in (round(period * (i - share)), round(period * i)):
            first = max(at - min(_PASSAGE, int(period / 4)), 0)
            ends = np.flatnonzero(ids[first:at] == EOS_ID)
            edges.append(first + int(ends[-1]) + 1 if len(ends) else at)
    spans = [*pairwise([*edges, len(ids)])]
    return [(a, b) for a, b in spans[::2] if a < b], [(a, b) for a, b in spans[1::2] if a < b]


def _sketch(parts: dict[str, _Text]) -> Hashes:
    others = [text.hashes() for name, text in parts.items() if name != "train"]
    return sketch.sketch_of(parts["train"].hashes(), others)


def _drop_copies(parts: dict[str, _Text]) -> None:
    if parts["valid"].leaked([whole := _sketch(parts)]).any():
        copies = sketch.copies_in(parts["train"].hashes(), whole, parts["valid"].hashes())
        if copies.mean() < 0.5:
            parts["train"] = parts["train"].without(copies)


def _share_of(text: _Text, share: float) -> _Text:
    if text.labels:
        _, classes, sizes = np.unique(text.labels, return_inverse=True, return_counts=True)
        chosen = np.zeros(len(classes), bool)
        for rows in np.split(np.argsort(classes, kind="stable"), sizes.cumsum()[:-1]):
            chosen[rows[spread(len(rows))[: max(round(share * len(rows)), 1)]]] = True
        return text.rows(chosen)
    size, longest = np.clip(len(text) // 256, 1, _PASSAGE), np.clip(0.02 * len(text), 100, _PASSAGE)
    lines, marks = np.union1d(text.line_edges(), [len(text)]), np.arange(0, len(text), size)
    line = np.searchsorted(lines, marks, "right") - 1
    into_line = marks - lines[line]
    back = np.where(np.diff(lines)[line] > longest, into_line % max(size, 25), into_line)
    sizes = np.diff(np.union1d(marks - back, [len(text)]))
    order, chosen = spread(len(sizes)), np.zeros(len(sizes), bool)
    chosen[order[: np.abs(sizes[order].cumsum() - share * len(text)).argmin() + 1]] = True
    return text.where(chosen.repeat(sizes))
