"""Formats 1 and 2 to format 3. No other part of the package knows that they existed.

A folder is migrated as it is read, and nothing is written. A run or sweep that resumes then saves
its record in format 3. Checkpoints and vocabularies are the same in all three.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnlm_jax.config import Rules
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.read.sources import Source
from nnlm_jax.data.split.seen import Overlap, Seen
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.evaluation.texts import TestText, TrainingText
from nnlm_jax.migration.division import ByTokens
from nnlm_jax.migration.sketch import TOKENS, Sketch, share_seen
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import Artifacts
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError

Record = dict[str, Any]

FORMAT_VERSION = 3
# The version of a run's `text_rules` from which each rule has held.
_SINCE = dict.fromkeys(("long_split_names", "hub_cells_as_typed", "invisible_marks", "dotted_i"), 2)
_SINCE |= dict.fromkeys(("titles", "published_formats", "all_pieces"), 3)
_SINCE |= {"published_cells": 4}


def migrated_run(record: Record, own_class: str | None = None) -> Record:
    """From a config.json. `own_class` names the user's config class, if they have given one."""
    if (version := record["format_version"]) >= FORMAT_VERSION:
        return record
    record = dict(record, format_version=FORMAT_VERSION, settings=dict(record["settings"]))
    if version == 1:
        record |= _without_dropped_settings(record["settings"])
        record["artifacts"] = "notes.npz" if record.pop("notes", None) else None
        if "own_model" not in record and record["model"] not in MODELS:
            # A script added it to MODELS, under a name that says nothing of its class.
            record |= {"own_model": {}, "model": own_class or record["model"]}
    _with_new_settings(record["settings"])
    rules, sketches = record.pop("text_rules"), [TOKENS] * record.pop("sketches", 0)
    borrowed = [None] * bool(record["settings"].get("init_vectors"))
    return record | {
        "rules": asdict(Rules(**{name: rules >= since for name, since in _SINCE.items()})),
        "division": ByTokens.division,
        "seen": {"own": [*sketches, None][:1], "ancestors": sketches[1:], "borrowed": borrowed},
    }


def migrated_sweep(record: Record, has_trials: bool, own_class: str | None = None) -> Record:
    """From a sweep.json. Later trials divide the text as its earlier ones have."""
    if (version := record["format_version"]) >= FORMAT_VERSION:
        return record
    plan = dict(record["plan"], settings=dict(record["plan"]["settings"]))
    if version == 1:
        _without_dropped_settings(plan["settings"], plan["search"])  # which `settings` leaves out
        if plan["model"] not in MODELS and "highest first" not in plan:
            plan["model"] = own_class or plan["model"]
    _with_new_settings(plan["settings"], plan["search"])
    gone = ["text_rules"] if has_trials else ["text_rules", "data"]
    plan = {name: value for name, value in plan.items() if name not in gone}
    return record | {"format_version": FORMAT_VERSION, "plan": plan}


def migrated_text(
    text: TrainingText, division: str, parent: Callable[[], TrainingText]
) -> TrainingText:
    """With the old ways of dividing a text and of knowing it, where the record names them."""
    how, reader = text.preparation, text.preparation.reader
    own, *ancestors = (
        Sketch(each.hashes, TOKENS, reader) if each.kind == TOKENS else each
        for each in (text.own, *how.ancestors)
    )
    if division != ByTokens.division:
        return replace(text, preparation=replace(how, ancestors=tuple(ancestors)))
    how = ByTokens(how.config, how.tokenizer, how.vocab, ancestors=tuple(ancestors))
    return _ReleasedText(how, text.source, text.fingerprint, own, text.borrowed, parent=parent)


@dataclass(frozen=True)
class _ReleasedText(TrainingText):
    parent: Callable[[], TrainingText] | None = None  # reads the run of --init-from

    @cached_property
    def seen(self) -> tuple[Seen, ...]:
        """Format 1 saved no sketch, so it is made again from the text, if that is still there."""
        config = self.preparation.config
        if self.own.hashes is not None or not config.valid_metrics:
            return super().seen
        try:
            own = Sketch(self.corpus().seen.hashes, TOKENS, self.preparation.reader)
            has_parent = self.parent and config.as_saved().get("init_from")
            return own, *(self.parent().seen if self.parent and has_parent else self.borrowed)
        except UserError:
            log.warning(
                "a run has no sketch of its training text, and that text or its parent run has "
                "gone or changed, so it can't tell whether it has trained on this one"
            )
            return super().seen

    def for_child(self, source: Source) -> Preparation:
        """On its own text a child keeps its split. Any other text is divided as a new run's is."""
        how = replace(self.preparation, ancestors=self.seen)
        with suppress(UserError):
            if self.preparation.corpus(source).fingerprint == self.fingerprint:
                return how
        return Preparation(how.config, how.tokenizer, how.vocab, ancestors=how.ancestors)

    def share_seen(self, test: TestText, found: Overlap) -> float | None:
        if super().share_seen(test, found) is None:
            return None
        return round(share_seen(self.seen, test.split.spelt(self.preparation.reader.vocab)), 4)


def migrated_artifacts(artifacts: Artifacts, settings: Record, vocab: Vocab) -> Artifacts:
    """With those that a model was built without, before it had them."""
    if "max_ngrams" in settings and "min_n" in settings:
        return {"lone_marks": np.array("no_lone_marks" not in artifacts), **artifacts}
    if "network_rate" in settings and "word_ngrams" in settings:  # a classifier weighed all alike
        alike = (np.arange(len(vocab)) > EOS_ID).astype(np.float32)
        even = np.ones(len(vocab.classes)) / len(vocab.classes)
        return {"weights": alike, "ngrams": np.zeros(0, np.int64), "shares": even, **artifacts}
    return artifacts


def migrated_metrics(records: list[Record]) -> list[Record]:
    """Format 1 logged no loss of the starting weights, and the first one stands in for it."""
    if first := next((record for record in records if "loss" in record), None):
        first.setdefault("first_loss", first["loss"])
    return records


def repaired_journal(journal: bytes) -> bytes:
    """Format 1's first release appended records to a torn line. Each line's last one is whole."""
    return re.sub(rb'(?m)^.+(?=\{"op_code":.*\n)', b"", journal)


def _with_new_settings(settings: Record, searched: Any = ()) -> None:
    """Those whose default is not what older runs did."""
    if {"head", "samples", "context"} <= {*settings, *searched}:
        settings |= {"output_bias": "unigram", "recipe": "plain"}


def _without_dropped_settings(settings: Record, searched: Any = ()) -> Record:
    """Changes `settings` in place, and gives the record's new keys. An absent one had a default."""
    names, retired = {*settings, *searched}, {}
    if {"head", "samples", "context"} <= names and "table_updates" not in names:
        settings["table_updates"] = "whole"
    is_word2vec = {"head", "negative", "noise_power"} <= names
    if is_word2vec and settings.pop("radius", "expected") == "expected":
        retired["radius"] = "expected"
        if not searched:
            _keep_epochs_length(settings)
    return {"text_rules": settings.pop("text_rules", 1), "retired": retired}


def _keep_epochs_length(settings: Record) -> None:
    """The expected radius rounded a batch up to blocks of 32, where CBOW's now have 16."""
    if settings["head"] == "negative" and 0 < (settings["batch_size"] or 0) % 32 <= 16:
        settings["batch_size"] += 32 - settings["batch_size"] % 32
