"""`--grow-vocab`: a run's weights, moved into a model that has more words."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from nnlm_jax.data.vocab import Vocab
from nnlm_jax.models.base import TrainedModel
from nnlm_jax.runs.snapshot import Snapshot
from nnlm_jax.support.errors import UserError


def row_names(model: Any, vocab: Vocab) -> dict[str, Sequence[Hashable]]:
    if (names := model.row_names(vocab)) is None:
        raise UserError(
            "--grow-vocab is for word2vec, subwords, GloVe and the neural language models, and not "
            "under the hierarchical head, whose tree has no place for a new word. Export the "
            "run's vectors, and start from them with --init-vectors."
        )
    return names


def grown_params(parent: Snapshot, model: TrainedModel, vocab: Vocab, seed: int) -> PyTree:
    """A new word's rows are as at the start of any run."""
    was, now = row_names(parent.abilities.model, parent.saved.vocab), row_names(model, vocab)
    old = flatten_dict(parent.abilities.params, sep="/")
    new = flatten_dict(
        jax.tree.map(np.array, jax.jit(model.initial_params)(np.uint32(seed))), sep="/"
    )
    for path, weights in new.items():
        if path in now:
            rows = {name: row for row, name in enumerate(was[path])}
            places = np.array([rows.get(name, -1) for name in now[path]])
            weights[places >= 0] = np.asarray(old[path])[places[places >= 0]]
        elif path in old and np.shape(old[path]) == weights.shape:
            new[path] = old[path]
        else:
            raise UserError(f"The weights {path} of --init-from {parent.path} don't fit.")
    return unflatten_dict(new, sep="/")
