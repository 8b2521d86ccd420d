"""Finds the text that a model is scored on, and how much of it the model has trained on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnlm_jax.config import RULES, DataFormat
from nnlm_jax.data.corpus import WHOLE_VALID, Corpus, Preparation
from nnlm_jax.data.encode import Split
from nnlm_jax.data.read import no_text, read
from nnlm_jax.data.read.sources import BUILTIN, Data, Source, address_of, open_source
from nnlm_jax.data.read.split_names import SPLITS
from nnlm_jax.data.split.lines import lines_of
from nnlm_jax.data.split.seen import (
    NEXT_TO_NOTHING,
    OTHER_TEXT,
    OWN_SPLITS,
    Overlap,
    Seen,
    counts_in,
    overlap,
)
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed


class TextChoice(NamedTuple):
    """The arguments of `evaluate`. None leaves each to its default."""

    data: Data = None
    split: str | None = None
    encoding: str | None = None
    column: str | None = None
    data_format: DataFormat | None = None
    label: str | None = None


class TestText(NamedTuple):
    name: str  # of its split, or "all"
    split: Split
    tolerated: float  # the share of it that a model may have seen
    source: str

    @property
    def title(self) -> str:
        name = self.source if self.source.startswith("hf:") else Path(self.source).name
        return name if self.name == "all" else f"{name}, {self.name}"


@dataclass(frozen=True)
class TrainingText:
    """All that a model knows of its text. An ARPA file or a pretrained model has only the first.

    Attributes:
        preparation: how it reads and divides a text, under its own vocabulary.
        source: the text's address, unless it came from Python.
        fingerprint: that of its `Corpus`.
        own: what it has trained on itself.
        borrowed: what its starting vectors, or a mixture's members, have trained on.
        name: what a sweep over texts calls it.
        opened: the text itself, while that sweep has it.
    """

    preparation: Preparation
    source: str | None = None
    fingerprint: str | None = None
    own: Seen = Seen()
    borrowed: tuple[Seen, ...] = ()
    name: str | None = None
    opened: Source | None = None

    @property
    def seen(self) -> tuple[Seen, ...]:
        """Every text that has shaped its weights."""
        return self.own, *self.preparation.ancestors, *self.borrowed

    def along_with(self, others: Iterable["TrainingText"]) -> "TrainingText":
        """For several models together, which read text as this one does."""
        seen = self.seen[1 + len(self.preparation.ancestors) :] + tuple(
            x for text in others for x in text.seen
        )
        return TrainingText(
            self.preparation,
            self.source,
            self.fingerprint,
            self.seen[0],
            seen,
            self.name,
            self.opened,
        )

    def for_child(self, source: Source) -> Preparation:
        """How a run that starts from this one's weights divides `source`."""
        return replace(self.preparation, ancestors=(self.own, *self.preparation.ancestors))

    def corpus(self) -> Corpus:
        """The text that trained it, if that is still as it was."""
        if not (self.opened or self.source):
            raise UserError(
                "This model was trained on data from Python, or elsewhere. "
                "Name the text with --data."
            )
        how = self.preparation
        try:
            source = open_source(self.opened or self.source, how.config, how.tokenizer.rules)
        except UserError as error:
            raise UserError(
                f"{error} That was the training data; name the text with --data."
            ) from error
        if (corpus := how.corpus(source)).fingerprint != self.fingerprint:
            raise UserError(
                f"{source.name} has changed since training. To use it, give it as --data."
            )
        return corpus

    def chosen(self, choice: TextChoice, whole: bool = False) -> TestText:
        """If `whole`, ignore `split` for data that has no splits, except the model's own text."""
        if choice.split is not None and choice.split not in SPLITS:
            raise UserError(f"--split must be train, valid or test, not {choice.split!r}.")
        if choice.data is None:
            name = "the built-in text" if self.source == BUILTIN else str(self.source)
            return _split_of(self.corpus(), choice.split, self.name or name)

        config, rules = self.preparation.config, self.preparation.tokenizer.rules
        reading = {name: getattr(choice, name) for name in ("encoding", "column", "data_format")}
        if is_own := self.source is not None and address_of(choice.data) == self.source:
            reading = {name: value for name, value in reading.items() if value}
        else:  # how the training files were saved and named says nothing of other files
            reading |= {"encoding": choice.encoding or "utf-8", "train_share": 1}
            rules = replace(RULES, published_cells=rules.published_cells)  # which spell its classes
        if choice.label and config.label_column:
            reading["label"] = choice.label
        how = replace(self.preparation, config=replace(config, **reading))
        source = open_source(choice.data, how.config, rules)

        splits = source.splits
        if choice.split and "all" in splits and (is_own or not whole):
            splits = {"train": splits["all"]}
        names = {*splits, *(["valid"] if "train" in splits else [])}
        name = "all" if "all" in names else _choose(choice.split, names, source.name)
        if name == "train" or name not in splits:  # as `train` would divide it
            divided: dict[str, Any] = {
                name: splits[name] for name in ("train", "valid") if name in splits
            }
            return _split_of(how.corpus(replace(source, splits=divided)), name, source.name)
        if not len((text := how.encoded(read(source, name))).ids):
            raise no_text(source, name)
        return TestText(name, text, OTHER_TEXT if name == "all" else OWN_SPLITS, source.name)

    def overlap(self, test: TestText) -> Overlap:
        return overlap(self.seen, test.split.text, test.tolerated)

    def share_seen(self, test: TestText, found: Overlap) -> float | None:
        """`evaluate`'s `seen`, which is None if any of the texts is unknown."""
        return round(found.share, 4) if all(x.hashes is not None for x in self.seen) else None

    def unseen(self, test: TestText) -> TestText:
        """Without what has been trained on, unless that is the training split, as asked."""
        if test.name == "train" or not (found := self.overlap(test)).is_leak:
            return test
        share = f"{found.share:.0%}" if found.share > 0.01 else "under 1%"
        said = f"The models have trained on {share} of this text"
        if not found.unseen:
            raise UserError(f"{said}. Name text that none of them has seen, with --data.")
        rest = self.preparation.encoded(found.unseen)
        size = f"{rest.lines:,} texts" if rest.labels else f"{len(rest.ids):,} tokens"
        log.warning(f"{said.lower()}, so only the other {size} are scored")
        return test._replace(split=rest)


def held_out_by_all(test: TestText, own: TrainingText, others: Iterable[TrainingText]) -> TestText:
    """The part of one model's held-out text that the models of other texts hold out too."""
    distinct = {x.fingerprint: x for x in others if x.fingerprint not in (None, own.fingerprint)}
    if not distinct:
        return test
    lines = lines_of(test.split.text)
    shared = np.ones(len(lines), bool)
    for other in distinct.values():
        try:
            theirs = other.chosen(TextChoice(split=test.name)).split.text
        except UserError:  # it is gone, came from Python, or has no such split
            if not _have_trained_alike(own, other):
                raise _unlike(own, other) from None
            continue
        if theirs.digest != test.split.text.digest:
            theirs_lines = lines_of(theirs)
            shared &= Seen.of(theirs_lines).found_in(lines).surely
            least = min(lines.letters.sum(), theirs_lines.letters.sum())
            if lines.letters[shared].sum() < NEXT_TO_NOTHING * least:
                raise _unlike(own, other)
    if shared.all():
        return test
    split = own.preparation.encoded(lines.documents(shared))
    log.info(f"the runs' texts differ, so the {split.lines:,} lines that all hold out are scored")
    return test._replace(split=split, source=f"the part of {Path(test.source).name} that all have")


def _have_trained_alike(*texts: TrainingText) -> bool:
    one, other = (text.seen[0] for text in texts)
    if one.hashes is None or other.hashes is None or one.kind != other.kind:
        return False
    fewer, more = sorted((one.hashes, other.hashes), key=len)
    return float(np.mean(counts_in(more, fewer) > 0)) >= NEXT_TO_NOTHING


def _unlike(*texts: TrainingText) -> UserError:
    one, other = (text.name or text.source or "text from Python" for text in texts)
    return UserError(
        f"The runs on {one} and on {other} hold out next to none of the same text. Name one text "
        "for all with --data, or score each on its own with --own-text."
    )


def _split_of(corpus: Corpus, split: str | None, source: str) -> TestText:
    given = corpus.aside.get(WHOLE_VALID)
    splits = corpus.splits | ({"valid": given} if given else {})
    name = _choose(split, set(splits), source)
    # No published figure is of a text that was held out here, so none of it may have been seen.
    is_ours = name == "valid" and corpus.holdout and corpus.held_out and not given
    return TestText(name, splits[name], 0 if is_ours else OWN_SPLITS, source)


def _choose(split: str | None, names: set[str], source: str) -> str:
    name = SPLITS.get(split, split) if split else "test" if "test" in names else "valid"
    if name not in names:
        raise UserError(
            f"{source} has no {name} split. Choose one of {listed(sorted(names))} with --split, "
            "or other text with --data."
        )
    return name
