"""A copy of a finished run's word vectors, which a query can read without importing JAX."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from nnlm_jax.data.vocab import EOS_ID, read_vocab
from nnlm_jax.support.outputs import replacing
from nnlm_jax.vectors.queries import Vectors

_FILE = "vectors.npz"


def write_shortcut(run: Path, wv: Vectors) -> None:
    """The run is whole without it, so a full disk is no error here."""
    with suppress(OSError), replacing(run / _FILE) as file:
        np.savez(file, vectors=wv.vectors, of=_progress(run))


def read_shortcut(run: Path) -> Vectors | None:
    """None if there is none for the run as it stands. It has no vectors for unseen words."""
    try:
        with np.load(run / _FILE, allow_pickle=False) as saved:
            if saved["of"].tolist() != _progress(run):
                return None
            lowercase = json.loads((run / "config.json").read_bytes())["settings"]["lowercase"]
            words = read_vocab(run / "vocab.json").tokens[EOS_ID + 1 :]
            return Vectors(words, saved["vectors"], lowercase)
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
        return None  # `load` will say what is wrong, if anything is


def _progress(run: Path) -> list[str]:
    """All that decides which weights `load` takes."""
    metrics = (run / "metrics.jsonl").read_bytes()
    steps = sorted(path.name for path in (run / "checkpoints").iterdir())
    return [hashlib.sha256(metrics).hexdigest(), *steps]
