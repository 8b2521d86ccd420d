"""Keeps prepared data beside the `datasets` cache, in folders named for their content."""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnlm_jax.data.sources import Source

_LAYOUT = 1  # raise it when the same input would be prepared differently


def cache_root() -> Path:
    root = _datasets_cache() / "nnlm_jax"
    root.mkdir(parents=True, exist_ok=True)
    return root


def entry(*key: object) -> Path:
    digest = hashlib.sha256(json.dumps([_LAYOUT, *key]).encode())
    return cache_root() / digest.hexdigest()[:32]


def content_of(source: Source) -> object:
    """Stands for the source's bytes, not its path or age. None if only reading it can tell."""
    if not all(part.files for parts in source.splits.values() for part in parts):
        return None
    return {
        split: [[_file_key(file) for file in part.files] for part in parts]
        for split, parts in source.splits.items()
    }


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `folder` whole or not at all."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as scratch:
        staged = Path(scratch) / "entry"
        staged.mkdir()
        yield staged
        try:
            staged.rename(folder)
        except OSError:
            if not folder.exists():  # else another process has just prepared the same
                raise


def _datasets_cache() -> Path:
    """Where `datasets` has it, or would have it once imported."""
    if config := sys.modules.get("datasets.config"):
        return Path(config.HF_DATASETS_CACHE)
    home = os.getenv("HF_HOME", Path(os.getenv("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    return Path(os.getenv("HF_DATASETS_CACHE", Path(home, "datasets").expanduser()))


def _file_key(path: Path) -> tuple[list[str], str]:
    with path.open("rb") as file:  # the suffixes choose the reader
        return path.suffixes[-2:], hashlib.file_digest(file, "sha256").hexdigest()
