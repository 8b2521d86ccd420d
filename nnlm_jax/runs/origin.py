"""Where training starts: from a checkpoint, another run, a file of vectors, or at random."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.models.base import FROZEN, Model, ModelConfig
from nnlm_jax.runs.run import Run, load
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.training.checkpoints import Checkpoints
from nnlm_jax.training.step import Frozen, State
from nnlm_jax.vectors.queries import Vectors, load_vectors


@dataclass(frozen=True)
class Start:
    config: ModelConfig  # with the settings that the run or the vectors decide
    parent: Run | None
    vectors: Vectors | None

    @classmethod
    def of(cls, config: ModelConfig) -> "Start":
        parent = vectors = None
        if config.init_from:
            parent = load(config.init_from)
            if type(parent.config) is not type(config):
                raise UserError(
                    f"--init-from {parent.path} is another model's run. To start from its vectors, "
                    "export them and use --init-vectors."
                )
            shape = {name: getattr(parent.config, name) for name in config.names("shape")}
            config = _fixed(config, shape, f"--init-from {parent.path}")
        if config.init_vectors:
            vectors = load_vectors(config.init_vectors)
            if parent and vectors.vector_size != config.dim:
                raise UserError(
                    f"--init-vectors needs {config.dim} dimensions, as --init-from has."
                )
            config = _fixed(config, {"dim": vectors.vector_size}, "--init-vectors")
        elif config.freeze_vectors:
            raise UserError("--freeze-vectors needs --init-vectors.")
        return cls(config, parent, vectors)

    def given_rows(self, vocab: Vocab) -> dict[int, np.ndarray]:
        """The vectors from the file, by id."""
        if self.vectors is None:
            return {}
        spell = str.lower if self.config.lowercase else str
        # Of several spellings, the first is the most frequent.
        rows = {spell(word): row for word, row in reversed(self.vectors.key_to_index.items())}
        ids = [i for i, word in enumerate(vocab) if i > EOS_ID and word in rows]
        if not ids:
            raise UserError(f"{self.config.init_vectors} has none of the text's words.")
        log.info(
            f"{self.config.init_vectors} covers {len(ids):,} of {len(vocab) - 2:,} words, and "
            f"{vocab.counts[ids].sum() / vocab.counts[EOS_ID + 1 :].sum():.1%} of their occurrences"
        )
        return {i: self.vectors[rows[vocab.tokens[i]]] for i in ids}

    def noted(
        self,
        vocab: Vocab,
        train: Split,
        given: dict[int, np.ndarray],
        first_stage: Callable[[ModelConfig], Run],
    ) -> Vocab:
        """The vocabulary with the notes that the model is built on: the parent's, or new ones."""
        if self.config.freeze_vectors:
            vocab = vocab.noted({FROZEN: np.isin(np.arange(len(vocab)), list(given))})
        if self.parent:
            return vocab.noted(self.parent.vocab.notes | vocab.notes)
        settings = self.config.first_stage()
        return vocab.noted(
            self.config.notes(train, vocab, first_stage(settings) if settings else None)
        )

    def state(
        self, model: Model, optimizer: Any, given: dict[int, np.ndarray], checkpoints: Checkpoints
    ) -> tuple[State, Frozen]:
        def fresh(params: Any = None) -> State:
            params = params or model.initial_params(self.config.seed)
            return State(jnp.int32(0), params, optimizer.init(params))

        ids = np.array(list(given), int)
        if checkpoints.steps():
            state = checkpoints.resume(jax.eval_shape(fresh))
        else:
            state = jax.jit(fresh)(self.parent.params if self.parent else None)
            if given:
                state.params["E"] = state.params["E"].at[ids].set(np.stack([*given.values()]))
        frozen = np.isin(np.arange(len(state.params["E"])), ids)
        return state, frozen if self.config.freeze_vectors else None


def _fixed(config: ModelConfig, values: dict[str, Any], by: str) -> ModelConfig:
    for name, value in values.items():
        if getattr(config, name) not in (value, getattr(type(config), name)):
            raise UserError(f"{by} fixes {flag(name)} at {value}.")
    return replace(config, **values)
