"""`init_vectors`: a file's name, or vectors from Python, which a setting names by their content."""

import hashlib
import json
from typing import Any

import numpy as np

from nnlm_jax.data import cache
from nnlm_jax.support.errors import UserError
from nnlm_jax.vectors.queries import Vectors, load_vectors

_FROM_PYTHON = "from-python:"


def as_setting(given: Any) -> Any:
    """Vectors, ours or gensim's, are kept in the cache. Anything else is left as it is."""
    if not hasattr(given, "index_to_key"):
        return given
    words = json.dumps([str(word) for word in given.index_to_key])
    vectors = np.ascontiguousarray(given.vectors, np.float32)
    digest = hashlib.sha256(words.encode())
    digest.update(vectors.data)
    if not (folder := cache.entry(name := _FROM_PYTHON + digest.hexdigest()[:16])).exists():
        with cache.filling(folder, f"{len(vectors):,} vectors from Python") as staged:
            (staged / "words.json").write_text(words)
            np.save(staged / "vectors.npy", vectors)
    return name


def opened(setting: str) -> Vectors:
    if not setting.startswith(_FROM_PYTHON):
        return load_vectors(setting)
    if not (folder := cache.entry(setting)).exists():
        raise UserError("This run started from vectors in Python. Give init_vectors again.")
    return Vectors(
        json.loads((folder / "words.json").read_bytes()), np.load(folder / "vectors.npy")
    )
