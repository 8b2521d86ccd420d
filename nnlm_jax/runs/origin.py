"""What a new run starts from, if not at random: another run, or a file of vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import PyTree

from nnlm_jax.data.sources import BUILTIN, Data
from nnlm_jax.data.vocab import EOS_ID, Vocab, lowered
from nnlm_jax.models.base import TrainedModel
from nnlm_jax.models.configs import FROZEN, Notes, TrainConfig
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.given_vectors import opened
from nnlm_jax.runs.growing import grown_params, row_names
from nnlm_jax.runs.request import Request
from nnlm_jax.runs.snapshot import Snapshot, folder_of, restore
from nnlm_jax.runs.splits import own_corpus
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.settings import specs
from nnlm_jax.vectors.queries import Vectors


@dataclass(frozen=True)
class Origin:
    config: TrainConfig  # with the settings that the run or the vectors decide
    parent: Snapshot | None
    vectors: Vectors | None

    @classmethod
    def of(cls, request: Request) -> "Origin":
        config: Any = request.config
        parent = vectors = None
        if config.init_from:
            parent = restore(config.init_from, kinds=[request.kind])
            request = _inheriting(request, parent)
            if config.grow_vocab:
                row_names(parent.abilities.model, parent.saved.vocab)  # refuses before any work
        elif config.grow_vocab:
            raise UserError("--grow-vocab needs --init-from.")
        if config.init_vectors:
            vectors = opened(config.init_vectors)
            if parent and vectors.vector_size != (dim := request.given["dim"]):
                raise UserError(f"--init-vectors needs {dim} dimensions, as --init-from has.")
            request = _fixed(request, {"dim": vectors.vector_size}, "--init-vectors")
        elif config.freeze_vectors:
            raise UserError("--freeze-vectors needs --init-vectors.")
        config = request.config  # as they have fixed it
        return cls(config, parent, vectors)

    def given_rows(self, vocab: Vocab) -> dict[int, np.ndarray]:
        """The vectors from the file, by id."""
        if self.vectors is None:
            return {}
        lower = lowered if self.config.text_rules > 1 else str.lower
        spell = lower if self.config.lowercase else str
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

    def notes(self, vocab: Vocab) -> Notes:
        """The parent's. A word that it had frozen may have another id by now."""
        notes = dict(self.parent.saved.notes) if self.parent else {}
        if self.parent and FROZEN in notes and self.config.grow_vocab:
            ids = vocab.encode(self.parent.saved.vocab)[notes[FROZEN]]
            notes[FROZEN] = np.isin(np.arange(len(vocab)), ids)
        return notes

    def params(self, model: TrainedModel, vocab: Vocab) -> PyTree | None:
        """The parent's, if there is one."""
        if self.parent and self.config.grow_vocab:
            return grown_params(self.parent, model, vocab, self.config.seed)
        if self.parent and self.parent.abilities.model.shapes() != model.shapes():
            was, now = self.parent.saved.config.as_saved(), self.config.as_saved()
            plain = [name for name, spec in specs(type(self.config)).items() if spec.plain]
            differing = [f"{flag(n)} is {now[n]}, was {was[n]}" for n in plain if now[n] != was[n]]
            raise UserError(
                f"The weights of --init-from {self.parent.path} don't fit: {'; '.join(differing)}."
            )
        return self.parent.abilities.params if self.parent else None


def with_parents_text(request: Request, data: Data, out: RunFolder | None) -> tuple[Request, Data]:
    """Under `init_from`, text is read by that run's rules, and with no data it is that run's."""
    config = request.config
    if not (isinstance(config, TrainConfig) and config.init_from):
        return request, data
    parent = folder_of(config.init_from).read([request.kind])
    if type(parent.config) is not request.kind:
        return request, data  # `Origin` has the message
    # In the first release, no data meant the built-in text here too.
    if (
        data is None
        and out
        and out.checkpoints.steps()
        and out.record()["data"]["source"] == BUILTIN
    ):
        data = BUILTIN
    was, names = parent.config.as_saved(), ["text_rules"]
    if data is None:
        own_corpus(parent)  # which refuses a text that has gone or changed
        data, names = parent.source, [*names, "encoding", "column", "valid_share", "label"]
    return request.giving({n: was[n] for n in names if n in was and n not in request.given}), data


def _inheriting(request: Request, parent: Snapshot) -> Request:
    """A plain field may or may not shape the weights: it is inherited, but can be given anew."""
    if type(parent.saved.config) is not request.kind:
        raise UserError(
            f"--init-from {parent.path} is another model's run. To start from its vectors, "
            "export them and use --init-vectors."
        )
    was = {name: getattr(parent.saved.config, name) for name in specs(request.kind)}
    plain = {name: was[name] for name, spec in specs(request.kind).items() if spec.plain}
    shape = {name: was[name] for name in request.kind.names("shape")}
    if request.given.get("grow_vocab"):
        plain |= {name: shape.pop(name) for name in ("min_count", "max_vocab")}
    return _fixed(request.giving(plain | dict(request.given)), shape, f"--init-from {parent.path}")


def _fixed(request: Request, values: Mapping[str, Any], by: str) -> Request:
    """A value that the user gave must agree, even if it is the default. None stands for none."""
    for name, value in values.items():
        given = request.given.get(name)
        if given is not None and specs(request.kind)[name].checked(given) != value:
            raise UserError(f"{by} fixes {flag(name)} at {value}.")
    return request.giving(values)
