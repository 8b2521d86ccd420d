"""Skip-gram over character n-grams (Bojanowski, Grave, Joulin and Mikolov, 2017), as in fastText.

A word's vector is the mean of its own row and of its n-grams' rows: for "<where>", those of "<wh",
"whe", ..., "where>". A word that the text never had is the mean of its n-grams alone.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, PyTree
from scipy import sparse

from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.noise import random_bits
from nnlm_jax.layers.rows import Lookup, RowSGD
from nnlm_jax.models.base import Batch, Loss, RandomKey
from nnlm_jax.models.configs import FROZEN, Artifacts
from nnlm_jax.models.word2vec import Inside, SkipGram, SkipGramConfig, Table
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import setting

_LONGEST_WORD = 100  # characters; the rest of a longer token has no n-grams
_LONE_MARKS = "lone_marks"  # the artifact that says whether "<" and ">" are 1-grams


class Bags:
    """The rows of E that make up each word. After the words' own come the n-grams', unhashed.

    A saved run's rows are numbered again from its vocabulary, so the order must stay as it is.
    """

    def __init__(
        self,
        vocab: Vocab,
        shortest: int,
        longest: int,
        most: int,
        frozen: frozenset[int],
        lone_marks: bool,
    ) -> None:
        self._lengths, self._lone_marks = range(shortest, longest + 1), lone_marks
        words = vocab.tokens[EOS_ID + 1 :]
        uses = Counter(gram for word in words for gram in self._ngrams(word, lone_marks))
        self._rows = {gram: len(vocab) + i for i, (gram, _) in enumerate(uses.most_common(most))}
        rows, starts = [], [0]
        for i, word in enumerate(vocab):
            rows += [i] if i <= EOS_ID or i in frozen else [i, *self.ngram_rows(word)]
            starts.append(len(rows))
        shape = len(vocab), len(vocab) + len(self._rows)
        self.matrix = sparse.csr_array((np.ones(len(rows), np.float32), rows, starts), shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def ngram_rows(self, word: str) -> list[int]:
        grams = self._ngrams(word, self._lone_marks)
        return [self._rows[gram] for gram in grams if gram in self._rows]

    def compose(self, E: np.ndarray, word: str) -> np.ndarray | None:
        """None if the word has no known n-gram, besides the lone marks that every string has."""
        is_known = any(gram in self._rows for gram in self._ngrams(word, lone_marks=False))
        return E[self.ngram_rows(word)].mean(0) if is_known else None

    def _ngrams(self, word: str, lone_marks: bool) -> Iterator[str]:
        marked = f"<{word}>"[:_LONGEST_WORD]
        for n in self._lengths:
            text = marked if n > 1 or lone_marks else word[: _LONGEST_WORD - 1]
            yield from (text[i : i + n] for i in range(len(text) - n + 1))


class Subword(SkipGram):
    """In training, a word of more than `slots` rows is the mean of an even sample of them."""

    bags: Bags
    slots: int

    @declares("row_form")
    def vectors(self, E: Table, batch: Batch, key: RandomKey) -> Float[Array, "blocks words dim"]:
        return E[self.lookups(batch, key)["e"].ids].mean(2)

    def lookups(self, batch: Batch, key: RandomKey) -> dict[str, Lookup]:
        first, size = self._bags_of(batch["words"])
        noise = random_bits(batch["position"] ^ jax.random.bits(key), size.shape[1], 1)
        offset = (noise[..., None] >> 8).astype(jnp.int32) % size
        at = (jnp.arange(self.slots) * size + offset) // self.slots
        ids = jnp.take(np.int32(self.bags.matrix.indices), first + at, mode="clip")
        return super().lookups(batch, key) | {"e": Lookup("E", ids)}

    @declares("row_form")
    def row_loss(self, rows: dict[str, Array], batch: Batch, key: RandomKey) -> Loss:
        # As in fastText, each of a word's rows gets the whole of its gradient, not a share.
        share = jnp.maximum(self._bags_of(batch["words"])[1], 1) / self.slots
        total = rows["e"].sum(2)
        e = share * total + jax.lax.stop_gradient((1 / self.slots - share) * total)
        return super().row_loss(rows | {"e": e}, batch, key)

    def kernel_inputs(self) -> Any:
        starts, rows = np.int32(self.bags.matrix.indptr), np.int32(self.bags.matrix.indices)
        return super().kernel_inputs()._replace(slots=self.slots, starts=starts, rows=rows)

    def word_vectors(self, params: PyTree) -> Float[Array, "rows dim"]:
        return self.bags.matrix @ np.asarray(params["E"]) / self.bags.matrix.sum(1)[:, None]

    def row_names(self, vocab: Vocab) -> dict[str, Sequence[Hashable]] | None:
        names = super().row_names(vocab)
        return names and names | {"E": [*vocab, *(("n-gram", gram) for gram in self.bags)]}

    def composer(self, params: PyTree) -> Callable[[str], np.ndarray | None]:
        return partial(self.bags.compose, np.asarray(params["E"]))

    def _averaged(self, words: Array, inside: Inside) -> ArrayLike:
        return self._bags_of(words)[1]

    def _bags_of(self, words: Array) -> tuple[Array, Array]:
        starts = np.int32(self.bags.matrix.indptr)
        first, stop = (jnp.take(starts, words[..., None] + i, mode="clip") for i in (0, 1))
        return first, stop - first


@declares("kernel", "looped_steps")
@dataclass(frozen=True, kw_only=True)
class SubwordConfig(SkipGramConfig):
    architecture: ClassVar[type[Subword]] = Subword

    #: The shortest n-gram, in characters. The marks at a word's two ends count, but neither is
    #: an n-gram alone.
    min_n: int = setting(3, 1, 32, "shape")
    #: The longest n-gram.
    max_n: int = setting(6, 1, 32, "shape")
    #: Keep at most this many n-grams: those that the most words share.
    max_ngrams: int = setting(2_000_000, 1, 1 << 30, "shape")
    #: The rows that stand for a word each time that it is trained on, drawn evenly from all of its.
    slots: int = setting(8, 1, 512)
    #: The rate for one pair at the start, as gensim's alpha.
    learning_rate: float = setting(0.05, 1e-12, 1e30, "rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_n > self.max_n:
            raise UserError(f"--min-n {self.min_n} is above --max-n {self.max_n}.")

    def make_artifacts(self, train: Split, vocab: Vocab, first_stage: Any) -> Artifacts:
        return {_LONE_MARKS: np.array(False)}  # as in fastText

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Subword:
        bags, fields = self._bags(vocab), self.model_fields(vocab, dtype)
        return self.architecture(**fields, words=bags.matrix.shape[1], bags=bags, slots=self.slots)

    @declares("traced_rates")
    def optimizer(self, vocab: Vocab, steps: int) -> RowSGD:
        plain, bags = super().optimizer(vocab, steps), self._bags(vocab).matrix
        return replace(plain, loads=plain.loads | {"E": plain.loads["E"] @ bags})

    def _bags(self, vocab: Vocab) -> Bags:
        frozen = frozenset(np.flatnonzero(self.artifacts.get(FROZEN, [])).tolist())
        lone_marks = bool(self.artifacts.get(_LONE_MARKS))
        return _cached_bags(vocab, self.min_n, self.max_n, self.max_ngrams, frozen, lone_marks)


_cached_bags = lru_cache(1)(Bags)  # training builds the model several times
