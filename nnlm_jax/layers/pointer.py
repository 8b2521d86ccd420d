"""A pointer into the window (Merity et al., 2016), which copies words that stand in it.

Each place j has a score sⱼ, and the network has the score 0:

    p(w) = (y(w) + Σ exp(sⱼ) [wⱼ = w]) / (1 + Σ exp(sⱼ))
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nnlm_jax.data.vocab import EOS_ID, UNK_ID, Vocab
from nnlm_jax.layers.basic import Contexts
from nnlm_jax.support.errors import Mistake

Distribution = Float[Array, "batch vocab"]
Places = Int[Array, "batch places"]
PerPlace = Float[Array, "batch places"]

_NEVER = -1e30

# A weight for each of a place's features, as fitted on Penn Treebank. A run fits its own from here.
_START = {
    "constant": -7.7,
    "likely": 1.5,
    "common": -1.4,
    "far": -0.6,
    "likely²": -0.1,
    "common²": 0.0,
    "far²": -0.2,
    "likely, common": 0.4,
    "likely, far": 0.1,
    "common, far": 0.0,
    "just before": -4.6,
    "line's end": -0.2,
    "same word before": 3.2,
    "same word before, common": -0.7,
    "same word two before": 0.5,
    "same two before": 0.4,
    "same three before": 1.0,
}


class PlaceScores(nn.Module):
    """A word is copied if it is rare and near, and if the network finds that it fits here."""

    vocab: Vocab

    @nn.compact
    def __call__(self, words: Places, log_y: PerPlace) -> PerPlace:
        counts = np.append(self.vocab.counts, 0) + 1.0
        distance = jnp.arange(words.shape[1], 0, -1)
        # Each is about 0, give or take 1.
        likely = (jnp.maximum(log_y, -20) + 8) / 3
        common = jnp.float32(np.log(counts / counts.sum()) + 7)[words] / 2.5
        far = jnp.log(distance) - 4
        one, two, three = (_same_before(words, n) for n in (1, 2, 3))
        features = {
            "constant": 1.0,
            "likely": likely,
            "common": common,
            "far": far,
            "likely²": likely**2,
            "common²": common**2,
            "far²": far**2,
            "likely, common": likely * common,
            "likely, far": likely * far,
            "common, far": common * far,
            "just before": 1 / distance,
            "line's end": words == EOS_ID,
            "same word before": one,
            "same word before, common": one * common[:, -1:],
            "same word two before": two,
            "same two before": one & two,
            "same three before": one & two & three,
        }
        weights = self.param("weights", lambda _: jnp.float32([*_START.values()]))
        terms = (weight * features[name] for weight, name in zip(weights, _START, strict=True))
        return sum(terms, jnp.zeros(words.shape))


def _same_before(words: Places, n: int) -> Array:
    """Whether the word n before each place is the one n before the prediction."""
    padded = jnp.pad(words, ((0, 0), (n, 0)), constant_values=-1)
    return padded[:, :-n] == padded[:, -n, None]


class Evidence(NamedTuple):
    """All that a pointer needs of the network, for known targets."""

    words: Places
    log_y: PerPlace
    target: Int[Array, " batch"]
    targets_log_y: Float[Array, " batch"]


class Pointer(nn.Module):
    """It takes the network's log y for every word."""

    scores: nn.Module
    places: int
    encoders_window: int
    bos_id: int

    def __call__(self, log_y: Distribution, context: Contexts) -> Distribution:
        words, at_places = self._at_places(log_y, context)
        networks, shares = self._log_shares(words, at_places)
        examples = jnp.arange(len(words))[:, None]
        copied = jnp.zeros_like(log_y).at[examples, words].add(jnp.exp(shares), mode="drop")
        return jnp.logaddexp(networks[:, None] + log_y, jnp.log(copied))

    def log_prob(self, known: Evidence) -> Float[Array, " batch"]:
        networks, shares = self._log_shares(known.words, known.log_y)
        hits = jnp.where(known.words == known.target[:, None], shares, _NEVER)
        return jnp.logaddexp(networks + known.targets_log_y, nn.logsumexp(hits, axis=1))

    def evidence(
        self, log_y: Distribution, context: Contexts, target: Int[Array, " batch"]
    ) -> Evidence:
        targets_log_y = jnp.take_along_axis(log_y, target[:, None], axis=1)[:, 0]
        return Evidence(*self._at_places(log_y, context), target, targets_log_y)

    def shares(self, log_y: Distribution, context: Contexts) -> PerPlace:
        return jnp.exp(self._log_shares(*self._at_places(log_y, context))[1])

    def _at_places(self, log_y: Distribution, context: Contexts) -> tuple[Places, PerPlace]:
        words = context[:, -self.places :]
        return words, jnp.take_along_axis(log_y, words, axis=1, mode="clip")

    def _log_shares(self, words: Places, log_y: PerPlace) -> tuple[Array, PerPlace]:
        """The network's share of the probability, and each place's. `<unk>` is no word to copy."""
        if jnp.shape(scores := self.scores(words, log_y)) != words.shape:
            raise Mistake(f"place_scores must give the shape {words.shape}, as its inputs have.")
        scores = jnp.where((words == self.bos_id) | (words == UNK_ID), _NEVER, scores)
        total = nn.softplus(nn.logsumexp(scores, axis=1))
        return -total, scores - total[:, None]
