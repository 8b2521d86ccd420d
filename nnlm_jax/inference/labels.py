"""What a model that labels texts can be asked."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.labels import UNKNOWN_CLASS
from nnlm_jax.data.vocab import EOS, EOS_ID
from nnlm_jax.inference.reader import Reader, Text
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError


@dataclass(frozen=True)
class Labels:
    model: GivesLabels
    params: PyTree
    reader: Reader

    def log_probs(self, ids: NDArray[np.int32]) -> NDArray[np.float64]:
        """[lines, classes]"""
        return self.model.classify(self.params, ids)

    def of(self, text: Text) -> NDArray[np.float64]:
        """The log-probabilities of one text, whatever line breaks it has."""
        tokens = [token for token in self.reader.tokens(text, close=False) if token != EOS]
        ids = self.reader.vocab.encode([*tokens, EOS])
        if (ids <= EOS_ID).all():
            log.warning("the text has no word that the run knows, so its label is a blind guess")
        return self.log_probs(ids)[0]

    def evaluate(self, text: Split) -> dict[str, float]:
        """A text of a class that training never saw counts as wrong, and has no loss."""
        log_y, labels = self.log_probs(text.ids), np.array(text.labels)
        if not (known := labels != UNKNOWN_CLASS).any():
            raise UserError("None of these texts has a label that the training text has.")
        accuracy, loss = np.mean(log_y.argmax(1) == labels), -log_y[known, labels[known]].mean()
        return {"accuracy": float(accuracy), "loss": float(loss), "texts": text.lines}
