"""A model with its weights, as each of the things that it can do. The rest get a message."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PyTree

from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.inference.arpa import write_arpa
from nnlm_jax.inference.labels import Labels
from nnlm_jax.inference.language import Language
from nnlm_jax.inference.reader import Reader
from nnlm_jax.inference.scoring import Scorer, scorer_of
from nnlm_jax.inference.senses import Prototypes
from nnlm_jax.models.base import BacksOff, GivesLabels, GivesSenses, GivesVectors, PredictsWords
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.devices import Devices, find_devices
from nnlm_jax.vectors.queries import Vectors

_LACKING: dict[type, str] = {
    PredictsWords: "has word vectors but gives no probabilities of words. Use {others}similar, "
    "export, or eval with --analogies or --pairs",
    GivesLabels: "knows no classes. Train a classifier",
    GivesSenses: "has one vector a word. Train huang, with --senses",
    GivesVectors: "has no word vectors",
}


@dataclass(frozen=True)
class Abilities:
    model: Any
    params: PyTree
    reader: Reader
    subject: str  # for messages, as in "runs/a is a cbow run, which"
    devices: Devices | None = None  # that score. By default, all
    # Copies with other weights share it, so that an epoch's validation traces nothing anew.
    _scorers: list[Scorer] = field(default_factory=list)

    def has(self, ability: type) -> bool:
        return isinstance(self.model, ability)

    @cached_property
    def language(self) -> Language:
        model = self._with(PredictsWords)
        if not self._scorers:
            self._scorers.append(scorer_of(model, self.devices or find_devices(None)))
        return Language(model, self.params, self.reader, *self._scorers)

    @cached_property
    def labels(self) -> Labels:
        return Labels(self._with(GivesLabels), self.params, self.reader)

    @cached_property
    def senses(self) -> Prototypes:
        senses = self._with(GivesSenses).senses
        return Prototypes(senses, np.asarray(self.params["E"]), self.reader.vocab)

    @cached_property
    def vectors(self) -> Vectors:
        model, vocab = self._with(GivesVectors), self.reader.vocab
        words, lowercase = slice(EOS_ID + 1, len(vocab)), self.reader.tokenizer.lowercase
        table = np.array(model.word_vectors(self.params))[words]
        compose = model.composer(self.params)
        return Vectors(vocab.tokens[words], table, lowercase, compose, vocab.counts[words])

    @property
    def task(self) -> Language | Labels:
        """The one by which held-out text evaluates it."""
        return self.labels if self.has(GivesLabels) else self.language

    def export(self, file: Path, format: str | None) -> None:
        if self.has(BacksOff) and format in (None, "arpa"):
            write_arpa(file, self.model, self.params)
        else:
            self.vectors.export(file, format)

    def _with(self, ability: type) -> Any:
        if not self.has(ability):
            others = "classify, " if self.has(GivesLabels) else ""
            raise UserError(f"{self.subject} {_LACKING[ability].format(others=others)}.")
        return self.model
