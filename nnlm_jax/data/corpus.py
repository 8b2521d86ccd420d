"""The way from a source to a `Corpus`: read -> Documents -> split -> fit -> encode."""

import hashlib
import json
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from nnlm_jax.config import TextConfig
from nnlm_jax.data import cache
from nnlm_jax.data.encode import Split, encode
from nnlm_jax.data.fit import UNSPACED, VocabUse, fit, tokens_of
from nnlm_jax.data.fit.numbering import Numbered
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read import no_text, read
from nnlm_jax.data.read.documents import Documents
from nnlm_jax.data.read.labels import NoLabels, check_single, each_of
from nnlm_jax.data.read.sources import Source
from nnlm_jax.data.split import Holdout, split
from nnlm_jax.data.split.seen import Seen
from nnlm_jax.data.vocab import Vocab, read_vocab, vocab_json
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.machine import in_the_background

# Text that is set aside: a valid split as it was given, where only a part of it validates; and the
# lines that copy held-out ones.
WHOLE_VALID, COPIES = "whole-valid", "copies"


@dataclass(frozen=True)
class Corpus:
    reader: Reader
    splits: dict[str, Split]
    aside: dict[str, Split]
    held_out: bool  # whether "valid" was taken from the training text
    holdout: Holdout | None
    seen: Seen  # the training text

    @property
    def vocab(self) -> Vocab:
        return self.reader.vocab

    @property
    def fingerprint(self) -> str:
        """Stands for all that training sees, whichever files it came from."""
        seen = [self.splits[name].digest for name in ("train", "valid") if name in self.splits]
        return hashlib.sha256(
            json.dumps([self.vocab.tokens + self.vocab.classes, seen]).encode()
        ).hexdigest()


class Tokenised(NamedTuple):
    """What the stages before `encode` give."""

    reader: Reader
    splits: dict[str, tuple[Documents, Numbered]]
    holdout: Holdout | None
    seen: Future[Seen]


@dataclass(frozen=True)
class Preparation:
    """How a source becomes ids, with whatever an earlier run has settled.

    Attributes:
        vocab: another run's or a list's, or None to take the training text's own.
        use: what is done with that.
        holdout: an earlier division, which stands if it is of the same text.
        ancestors: what the runs before this one have trained on, which must not validate it.
    """

    #: The name under which a run records how its text was divided.
    division: ClassVar[str] = "passages"

    config: TextConfig
    tokenizer: Tokenizer
    vocab: Vocab | None = None
    use: VocabUse = None
    holdout: Holdout | None = None
    ancestors: tuple[Seen, ...] = ()

    def stages(self, source: Source, texts: dict[str, Documents]) -> Tokenised:
        """Splits the documents, and fits the reader on the training part."""
        config, train = self.config, texts["train"]
        holdout, seen = split(texts, config, self.ancestors, self.holdout)
        coming = in_the_background(seen)  # as the later stages leave a core idle
        whole, train = train.within(holdout.whole), train.within(holdout.train)
        reader, tokens = fit(
            whole, train, config, self.tokenizer, self.vocab, self.use, source.name
        )

        others = {name: text for name, text in texts.items() if name not in ("train", "valid")}
        if valid := texts["train" if holdout.is_held_out else "valid"].within(holdout.valid):
            others["valid"] = valid
        if (given := texts.get("valid")) and (holdout.is_held_out or len(valid) < len(given)):
            others[WHOLE_VALID] = given
        if holdout.is_held_out and (copies := texts["train"].without(whole, valid)):
            others[COPIES] = copies
        splits = {name: (text, tokens_of(text, reader, config)) for name, text in others.items()}
        return Tokenised(reader, {"train": (train, tokens)} | splits, holdout, coming)

    def corpus(self, source: Source) -> Corpus:
        """Every split of the source. The cache keeps it, by the text and all that is given here."""
        splits = {"train" if name == "all" else name: x for name, x in source.splits.items()}
        if "train" not in splits:
            raise UserError(
                f"{source.name} has no training text, only the splits {listed(splits)}."
            )
        source = replace(source, splits=splits)
        texts = self._texts(source)
        key = self.key, {name: text.folder.name for name, text in texts.items()}
        about = f"ids of {source.address or source.name}"
        with cache.opening(folder := cache.kept(key, about, partial(self._write, source, texts))):
            return self._open(folder, texts)

    def encoded(self, text: Documents) -> Split:
        """Any text, whole, under the vocabulary that is given."""
        reader = self.reader

        def write(folder: Path) -> None:
            encode(text, tokens_of(text, reader, self.config), reader.vocab, folder / "text")

        key = self.key, text.folder.name, _digest(text.spans)
        with cache.opening(folder := cache.kept(key, "ids of a text to score", write)):
            return Split.open(folder / "text", text)

    def validation_key(self, corpus: Corpus) -> str:
        """Stands for the words and the validation text, whichever ids training has given them."""
        valid = corpus.splits["valid"]
        both = sorted(corpus.vocab), valid.starts, valid.spelt(corpus.vocab)
        return hashlib.sha256(json.dumps(both).encode()).hexdigest()

    @property
    def reader(self) -> Reader:
        assert self.vocab is not None
        return Reader(self.tokenizer, self.vocab)

    @property
    def key(self) -> list[object]:
        earlier = [*map(_digest, [*(self.holdout or ()), *(x.hashes for x in self.ancestors)])]
        words = self.vocab and vocab_json(self.vocab), self.use
        return [self.division, self.config.reading, self.tokenizer.recipe, words, earlier]

    def _texts(self, source: Source) -> dict[str, Documents]:
        """The splits, less any whose labels are hidden, as those of a benchmark's test are."""
        texts, rules = {"train": read(source, "train")}, self.tokenizer.rules
        for name in (name for name in source.splits if name != "train"):
            with suppress(NoLabels):
                text = read(source, name)
                # A hidden label may be -1 or `?`. An earlier run goes on validating as it began.
                is_checked = source.label and (name == "test" or rules.published_cells)
                if not is_checked or {*each_of(text.labels)} & {*each_of(texts["train"].labels)}:
                    texts[name] = text
            if name not in texts:
                log.warning(
                    f"the {name} split is left out, as its labels are missing or are none of the "
                    f"training text's: {listed((part.name for part in source.splits[name]), 3)}"
                )
        return texts

    def _write(self, source: Source, texts: dict[str, Documents], folder: Path) -> None:
        if source.label and self.tokenizer.rules.published_cells:
            check_single(np.unique(texts["train"].labels).tolist(), source.name)
        reader, splits, holdout, coming = self.stages(source, texts)
        for name, (text, tokens) in splits.items():
            if not len(tokens.numbers):
                raise no_text(source, name)
            encode(text, tokens, reader.vocab, folder / name)
        (folder / "vocab.json").write_text(vocab_json(reader.vocab))
        if holdout:
            holdout.save(folder / "held-out.npz")
        if (seen := coming.result()).hashes is not None:
            np.save(folder / "seen.npy", seen.hashes)
        origins = {
            name: "train" if text.text is texts["train"].text else name.removeprefix("whole-")
            for name, (text, _) in splits.items()
        }
        learnt = reader.tokenizer.saved if self.tokenizer.must_learn else None
        (folder / "corpus.json").write_text(json.dumps([origins, learnt, seen.kind]))
        if self.vocab is None or self.use:
            _warn_if_unsplit(self._open(folder, texts), self.config)

    def _open(self, folder: Path, texts: dict[str, Documents]) -> Corpus:
        origins, learnt, kind = json.loads((folder / "corpus.json").read_bytes())
        splits = {name: Split.open(folder / name, texts[origins[name]]) for name in origins}
        tokenizer = self.tokenizer.having(learnt) if learnt else self.tokenizer
        reader = Reader(tokenizer, read_vocab(folder / "vocab.json"))
        holdout = Holdout.load(file) if (file := folder / "held-out.npz").exists() else None
        seen = Seen(np.load(file, "r") if (file := folder / "seen.npy").exists() else None, kind)
        aside = {name: splits.pop(name) for name in (WHOLE_VALID, COPIES) if name in splits}
        return Corpus(reader, splits, aside, origins.get("valid") == "train", holdout, seen)


def _digest(value: object) -> object:
    return (
        hashlib.sha256(value.ravel().data).hexdigest() if isinstance(value, np.ndarray) else value
    )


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
