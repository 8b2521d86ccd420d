"""What a new run starts from, if not from random weights: another run, or word vectors."""

import hashlib
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from nnlm_jax.data import cache
from nnlm_jax.data.vocab import EOS_ID, Vocab, lowered
from nnlm_jax.models.base import TrainedModel
from nnlm_jax.models.configs import FROZEN, Artifacts
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.settings import specs
from nnlm_jax.vectors.queries import Vectors, load_vectors

_FROM_PYTHON = "from-python:"


@dataclass(frozen=True)
class WarmStart:
    parent: Run | None  # of `init_from`
    rows: dict[int, np.ndarray]  # the vectors of `init_vectors`, by id

    def artifacts(self, spec: RunSpec) -> Artifacts:
        """The parent's artifacts, and which words are frozen."""
        artifacts, ids = dict(self.parent.spec.artifacts if self.parent else {}), None
        if spec.config.freeze_vectors:
            ids = list(self.rows)
        elif self.parent and FROZEN in artifacts:  # a grown vocabulary has other ids
            ids = spec.vocab.encode(self.parent.vocab)[artifacts[FROZEN]].tolist()
        if ids is not None:
            artifacts[FROZEN] = np.isin(np.arange(len(spec.vocab)), ids)
        return artifacts

    def params(self, model: TrainedModel, spec: RunSpec) -> PyTree:
        """The weights at step 0."""
        params, parent = jax.jit(model.initial_params)(np.uint32(spec.config.seed)), self.parent
        if parent and spec.config.grow_vocab:
            params = _grown(params, row_names(model, spec.vocab), parent)
        elif parent:
            _check_shapes(model, spec, parent)
            params = parent.params
        params = jax.tree.map(jax.numpy.asarray, params)
        if self.rows:
            ids, vectors = np.array([*self.rows]), np.stack([*self.rows.values()])
            params["E"] = params["E"].at[ids].set(vectors)
        return params


def vectors_as_setting(given: Any) -> Any:
    """Vectors from Python, ours or gensim's, go into the cache, under a name for their content."""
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


def open_vectors(setting: str) -> Vectors:
    if not setting.startswith(_FROM_PYTHON):
        return load_vectors(setting)
    if not (folder := cache.entry(setting)).exists():
        raise UserError("This run started from vectors in Python. Give init_vectors again.")
    words = json.loads((folder / "words.json").read_bytes())
    return Vectors(words, np.load(folder / "vectors.npy"))


def rows_by_id(vectors: Vectors, spec: RunSpec) -> dict[int, np.ndarray]:
    """The vectors of those words that the run has."""
    vocab, file = spec.vocab, spec.config.init_vectors
    spell = lowered if spec.config.lowercase else str
    # Of several spellings, the first is the most frequent.
    keys = {spell(word): word for word in reversed(vectors.index_to_key)}
    wanted = {i: keys.get(spell(word), word) for i, word in enumerate(vocab) if i > EOS_ID}
    if not (ids := [i for i, key in wanted.items() if key in vectors]):
        raise UserError(f"{file} has none of the text's words.")
    log.info(
        f"{file} covers {len(ids):,} of {len(vocab) - 2:,} words, and "
        f"{vocab.counts[ids].sum() / vocab.counts[EOS_ID + 1 :].sum():.1%} of their occurrences"
    )
    return {i: vectors[wanted[i]] for i in ids}


def row_names(model: Any, vocab: Vocab) -> dict[str, Sequence[Hashable]]:
    if (names := model.row_names(vocab)) is None:
        raise UserError(
            "--grow-vocab is for word2vec, subwords, GloVe and the neural language models, and not "
            "under the hierarchical head, whose tree has no place for a new word. Export the "
            "run's vectors, and start from them with --init-vectors."
        )
    return names


def _grown(fresh: PyTree, names: dict[str, Sequence[Hashable]], parent: Run) -> PyTree:
    """The parent's weights, in a model that has more words. A new word keeps its fresh rows."""
    old_names, old = row_names(parent.model, parent.vocab), flatten_dict(parent.params, sep="/")
    new = flatten_dict(jax.tree.map(np.array, fresh), sep="/")
    for path, weights in new.items():
        if path in names:
            rows = {name: row for row, name in enumerate(old_names[path])}
            places = np.array([rows.get(name, -1) for name in names[path]])
            weights[places >= 0] = np.asarray(old[path])[places[places >= 0]]
        elif path in old and np.shape(old[path]) == weights.shape:
            new[path] = old[path]
        else:
            raise UserError(f"The weights {path} of --init-from {parent.path} don't fit.")
    return unflatten_dict(new, sep="/")


def _check_shapes(model: TrainedModel, spec: RunSpec, parent: Run) -> None:
    if parent.model.shapes() != model.shapes():
        was, now = parent.config.as_saved(), spec.config.as_saved()
        plain = [name for name, each in specs(type(spec.config)).items() if each.plain]
        differing = [f"{flag(n)} is {now[n]}, was {was[n]}" for n in plain if now[n] != was[n]]
        raise UserError(
            f"The weights of --init-from {parent.path} don't fit: {'; '.join(differing)}."
        )
