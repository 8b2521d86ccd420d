"""word2vec's examples: blocks of neighbouring words, from text thinned of its frequent ones."""

import math
import threading

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data import mapped
from nnlm_jax.data.batches.examples import Batches, Places, shuffled
from nnlm_jax.data.vocab import EOS_ID, UNK_ID
from nnlm_jax.support.errors import Unworkable

_TOKENS_PER_CALL = 1 << 18
_CHUNK = 1 << 20


def keep_probabilities(counts: NDArray[np.int64], sample: float) -> NDArray[np.float64]:
    """√(t/f) + t/f for a word of frequency f, as in the C program and gensim, not the paper.

    Words outside the vocabulary always go, and line ends always stay.
    """
    # As in gensim, 1 or more is the count above which words are thinned.
    words = counts[EOS_ID + 1 :].sum()
    threshold = sample * words if sample < 1 else int(sample * (3 + math.sqrt(5)) / 2)
    ratio = threshold / np.maximum(counts, 1)
    keep = np.minimum(np.sqrt(ratio) + ratio, 1) if sample else np.ones(len(counts))
    keep[[UNK_ID, EOS_ID]] = 0, 1
    return keep


def _check_neighbours(ids: NDArray[np.int32]) -> None:
    """Without two words in a line there is no example, and the vectors would stay random."""
    words = ids[:0]
    for chunk in mapped.chunks(ids, _CHUNK):
        words = np.append(words[-1:], chunk[chunk != UNK_ID])
        if ((words[1:] > EOS_ID) & (words[:-1] > EOS_ID)).any():
            return
    raise Unworkable(
        "No line of the text has two words of the vocabulary, so no word has a neighbour to learn "
        "from. Put a whole sentence or sequence on each line, or lower --min-count. If the text "
        "has no spaces between words, use --tokenizer chars or --tokenizer jieba."
    )


class ShuffledBlocks:
    """Each word that an epoch keeps is a centre once. A block has `margin` more words each side."""

    def __init__(
        self,
        ids: NDArray[np.int32],
        keep: NDArray[np.float64],
        centres: int,
        margin: int,
        batch_size: int,
        seed: int,
        replicas: int = 1,
    ) -> None:
        _check_neighbours(ids)
        self._ids, self._keep, self._margin, self._seed = ids, keep.astype(np.float32), margin, seed
        self._centres, self.per_step = centres, -(-batch_size // centres)
        self.batch_size = self.per_step * centres
        self.steps_per_call = max(replicas * _TOKENS_PER_CALL // self.batch_size, 1)

        # Epochs keep different numbers of words. All have room for 7 deviations over the mean.
        mean = variance = 0.0
        for chunk in mapped.chunks(ids, _CHUNK):
            chances = keep.take(chunk)
            mean, variance = mean + chances.sum(), variance + (chances * (1 - chances)).sum()
        self.steps_per_epoch = math.ceil((mean + 7 * math.sqrt(variance)) / self.batch_size)
        self._thinned: tuple[int, NDArray[np.int32]] | None = None
        self._thinning = threading.Lock()

    def at(self, epoch: int, places: Places) -> Batches:
        with self._thinning:
            if self._thinned is None or self._thinned[0] != epoch:
                self._thinned = epoch, self._thin(epoch)
            text = self._thinned[1]
        blocks = shuffled(places, self.steps_per_epoch * self.per_step, self._seed, epoch)
        every = np.lib.stride_tricks.sliding_window_view(text, self._centres + 2 * self._margin)
        words = every[blocks * self._centres]
        centres = words[..., self._margin : -self._margin]
        return {
            "words": words,
            "position": blocks.astype(np.uint32),
            "weight": np.count_nonzero(centres > EOS_ID, axis=-1).astype(np.float32),
        }

    def _thin(self, epoch: int) -> NDArray[np.int32]:
        """The epoch's text, with `<unk>` as padding around it. On disk, as it is corpus-sized."""
        random = np.random.default_rng([self._seed, epoch, 1])
        length = self.steps_per_epoch * self.batch_size + 2 * self._margin
        text = mapped.Spool(np.int32)
        text.append(np.zeros(self._margin))
        for ids in mapped.chunks(self._ids, _CHUNK):
            text.append(ids.compress(random.random(len(ids), np.float32) < self._keep.take(ids)))
        text.append(np.zeros(max(length - text.size, 0)))
        return text.array()[:length]
