"""Format 1 to format 2. No other file knows that there was a format 1.

A record is migrated as it is read, and nothing is written. A run or sweep that resumes then saves
its record in format 2. Checkpoints, vocabularies and metrics are the same in both formats.
"""

import re
from typing import Any

from nnlm_jax.models import MODELS

Record = dict[str, Any]

FORMAT_VERSION = 2


def migrated_run(record: Record, own_class: str | None = None) -> Record:
    """From a config.json. `own_class` names the user's config class, if they have given one."""
    if record["format_version"] > 1:
        return record
    record = dict(record, format_version=2, settings=dict(record["settings"]))
    record |= _without_dropped_settings(record["settings"])
    record["artifacts"] = "notes.npz" if record.pop("notes", None) else None
    if "own_model" not in record and record["model"] not in MODELS:
        # A script added it to MODELS, under a name that says nothing of its class.
        record |= {"own_model": {}, "model": own_class or record["model"]}
    return record


def migrated_sweep(record: Record, own_class: str | None = None) -> Record:
    """From a sweep.json."""
    if record["format_version"] > 1:
        return record
    plan = dict(record["plan"], settings=dict(record["plan"]["settings"]))
    # The plan's settings leave out the searched ones.
    plan["text_rules"] = _without_dropped_settings(plan["settings"], plan["search"])["text_rules"]
    if plan["model"] not in MODELS and "highest first" not in plan:
        plan["model"] = own_class or plan["model"]
    return record | {"format_version": 2, "plan": plan}


def repaired_journal(journal: bytes) -> bytes:
    """Format 1's first release appended records to a torn line. Each line's last one is whole."""
    return re.sub(rb'(?m)^.+(?=\{"op_code":.*\n)', b"", journal)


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
