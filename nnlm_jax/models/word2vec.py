"""CBOW and skip-gram (Mikolov et al., 2013), with the C program's and gensim's details.

An input h predicts the word at the centre of its window. In skip-gram, h is each neighbour's vector
in turn; in CBOW, their mean. The three losses of one such pair come first, then the two models in
those plain terms, and last the form in which a step computes the same for a block of words at once.

`batch_loss` is the paper's form. While each of its parts declares "row_form", `train` runs the
faster `row_loss`, or on one CPU device the Numba kernel of that same step. Replace `pair_loss`,
`inputs`, `vectors` or `batch_loss` in a subclass, and `train` runs the paper's form as you wrote
it. If you edit one of them in this file, delete its declaration to the same end.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int, PyTree
from numpy.typing import NDArray

from nnlm_jax.data.batches.blocks import ShuffledBlocks, keep_probabilities
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.kernels import Kernel
from nnlm_jax.layers.basic import Table
from nnlm_jax.layers.block_heads import (
    BlockHead,
    Hierarchical,
    NegativeSampling,
    OwnCentreSampling,
    Softmax,
)
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.noise import GUIDE_SHIFT
from nnlm_jax.layers.pairs import CBOWPairs, Pairs, SkipGramPairs, neighbours, window_mask
from nnlm_jax.layers.rows import Lookup, Rounds, RowSGD
from nnlm_jax.layers.trees import huffman_tree
from nnlm_jax.models.base import Batch, Loss, RandomKey, RowModel
from nnlm_jax.models.configs import VectorConfig
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import setting

_LONG_TEXT = 1_000_000  # tokens for each replica, and for at least four
_SHORTER = 4  # times, for a short text. Between the two, the defaults change smoothly
_MOST_REPLICAS = 16  # by default
_FEWEST_ROUNDS = 64  # in an epoch, by default

Vector = Float[Array, " dim"]
Around = Float[Array, "blocks centres places dim"]  # the vectors on both sides of each centre
Inside = Float[Array, "blocks centres places"]  # 1 within the centre's drawn radius and its line


@declares("row_form")
def negative_sampling(h: Vector, U: Table, word: Array, noise: Int[Array, " n"], k: Array) -> Loss:
    """-log σ(u·h) - k E[log σ(-uₙ·h)]: tell the word from k noise words."""
    return -nn.log_sigmoid(U[word] @ h) - k * nn.log_sigmoid(-U[noise] @ h).mean()


@declares("row_form")
def hierarchical_softmax(h: Vector, U: Table, path: Int[Array, " depth"], signs: Array) -> Loss:
    """-Σ log σ(±node·h): take each turn on the word's path in a tree."""
    return -jnp.sum(nn.log_sigmoid(signs * (U[path] @ h)), where=signs != 0)


@declares("row_form")
def full_softmax(h: Vector, U: Table, word: Array) -> Loss:
    """-log softmax(Uh) at the word. `<unk>` and `</s>` are never predicted."""
    return nn.logsumexp(U[EOS_ID + 1 :] @ h) - U[word] @ h


PAIR_LOSSES: dict[str, Callable[..., Loss]] = {
    "negative": negative_sampling,
    "hierarchical": hierarchical_softmax,
    "full": full_softmax,
}


class Word2Vec(RowModel):
    """Two tables: E, the word vectors, and U, the head's.

    A batch's "words" are blocks of text: some centres, with a window's width more on either side.
    """

    pair_loss: Callable[..., Loss]
    head: BlockHead
    words: int
    dim: int
    centres: int
    window: int
    dtype: DTypeLike
    _: KW_ONLY
    whole_gradient: bool = False  # see `plain_loss`

    in_blocks: ClassVar[type[Pairs]]
    loss_parts: ClassVar[tuple[str, ...]] = ("batch_loss", "vectors", "inputs", "pair_loss")

    def __post_init__(self) -> None:
        if hasattr(type(self), "pair_loss"):  # a subclass's method, which the field would hide
            del vars(self)["pair_loss"]
        super().__post_init__()

    @abstractmethod
    def inputs(self, e: Around, inside: Inside) -> tuple[Array, Array]:
        """Each centre's inputs h, and 1 for each that counts."""

    @declares("row_form")
    def batch_loss(self, params: PyTree, batch: Batch, key: RandomKey) -> Loss:
        """The paper's loss, one pair at a time."""
        (centres, noise), places = self._centres(batch, key), neighbours(self.centres, self.window)
        inside = window_mask(batch["words"], self.window, noise)
        inside = inside[:, places, np.arange(self.centres)[:, None]]
        e = self.vectors(jnp.asarray(params["E"]), batch, key)[:, places]
        if self.whole_gradient:
            fixed = jax.lax.stop_gradient(e)
            e = fixed + self._averaged(batch["words"][:, places], inside) * (e - fixed)
        h, weights = self.inputs(e, inside)

        def of_centre(inputs: Array, *target: Array) -> Array:
            return jax.vmap(lambda h: self.pair_loss(h, jnp.asarray(params["U"]), *target))(inputs)

        targets = self.head.targets(centres, noise)
        return jnp.sum(weights * jax.vmap(jax.vmap(of_centre))(h, *targets))

    @declares("row_form")
    def vectors(self, E: Table, batch: Batch, key: RandomKey) -> Float[Array, "blocks words dim"]:
        return E[batch["words"]]

    def plain_loss(self, params: PyTree, batch: Batch, key: RandomKey) -> Loss:
        """As in word2vec and fastText, each row in a mean gets the whole of the mean's gradient."""
        return self.clone(whole_gradient=True).batch_loss(params, batch, key)

    def initial_params(self, seed: Any) -> PyTree:
        E = jax.random.uniform(jax.random.key(seed), (self.words, self.dim), minval=-1) / self.dim
        return {"E": E, "U": jnp.zeros((self.head.size, self.dim))}

    def row_names(self, vocab: Vocab) -> dict[str, Sequence[Hashable]] | None:
        is_tree = isinstance(self.head, Hierarchical)
        return None if is_tree else {"E": vocab.tokens, "U": vocab.tokens}

    def lookups(self, batch: Batch, key: RandomKey) -> dict[str, Lookup]:
        outputs = self.head.ids(*self._centres(batch, key))
        return {"e": Lookup("E", batch["words"])} | {n: Lookup("U", i) for n, i in outputs.items()}

    @declares("row_form")
    def row_loss(self, rows: dict[str, Array], batch: Batch, key: RandomKey) -> Loss:
        """The same loss, fast: a block's rows are fetched once, and scored in a few products."""
        centres, noise = self._centres(batch, key)
        inside = window_mask(batch["words"], self.window, noise)
        pairs = self.in_blocks(inside, rows["e"], self.window, self.dtype)
        return self.head.loss(pairs, rows, centres, noise)

    def kernel(self, optimizer: RowSGD) -> Kernel | None:
        """The same step, faster still on a CPU. The full softmax has none."""
        from nnlm_jax.kernels.pairs import Outputs
        from nnlm_jax.kernels.word2vec import Word2VecKernel

        if not self.trains_by_rows():
            return None
        if isinstance(head := self.head, NegativeSampling):
            noise = head.noise.edges, head.noise.guide, GUIDE_SHIFT
            outputs, words = Outputs.noise(head.shared, head.negative, *noise), head.size
        elif isinstance(head, Hierarchical):
            outputs, words = Outputs.paths(head.tree.nodes, head.tree.signs), head.size + 1
        else:
            return None
        rates = {table: optimizer.damped(loads) for table, loads in optimizer.loads.items()}
        schedule = rates, optimizer.steps, optimizer.rounds
        return Word2VecKernel(self.kernel_inputs(), outputs, words, self.centres, *schedule)

    def kernel_inputs(self) -> Any:
        from nnlm_jax.kernels.pairs import Inputs

        return Inputs(self.window, averaged=self.in_blocks is CBOWPairs)

    def _averaged(self, words: Array, inside: Inside) -> ArrayLike:
        """How many rows of E are in the mean that each of these neighbours goes into."""
        return 1.0

    def _centres(self, batch: Batch, key: RandomKey) -> tuple[Array, Array]:
        """Each block's centre words, and a random number of its own."""
        noise = batch["position"] ^ jax.random.bits(key)
        return batch["words"][:, self.window : -self.window], noise


class SkipGram(Word2Vec):
    in_blocks: ClassVar[type[Pairs]] = SkipGramPairs

    @declares("row_form")
    def inputs(self, e: Around, inside: Inside) -> tuple[Around, Inside]:
        """Each neighbour in turn."""
        return e, inside


class CBOW(Word2Vec):
    in_blocks: ClassVar[type[Pairs]] = CBOWPairs

    @declares("row_form")
    def inputs(self, e: Around, inside: Inside) -> tuple[Array, Array]:
        """The neighbours' mean."""
        size = inside.sum(-1, keepdims=True)
        mean = jnp.einsum("bcp,bcpd->bcd", inside / jnp.maximum(size, 1), e)
        return mean[:, :, None], jnp.minimum(size, 1)

    def _averaged(self, words: Array, inside: Inside) -> ArrayLike:
        return inside.sum(-1)[..., None, None]


def _shortness(tokens: int, replicas: int = 1) -> float:
    """From 0 for a long text to 1 for a short one, linear in the log of its length."""
    long = _LONG_TEXT * min(max(replicas, 4), _MOST_REPLICAS)
    return math.log(min(max(long / tokens, 1), _SHORTER), _SHORTER)


@declares("kernel", "looped_steps")
@dataclass(frozen=True, kw_only=True)
class SkipGramConfig(VectorConfig):
    architecture: ClassVar[type[Word2Vec]] = SkipGram
    sampling: ClassVar[type[NegativeSampling]] = NegativeSampling
    noise_share: ClassVar[float] = 0.5  # of a block's centres, at 5 negatives
    kept_on_resume: ClassVar[tuple[str, ...]] = (
        *VectorConfig.kept_on_resume,
        *("shared_noise", "replicas", "round_size", "learning_rate"),
    )

    #: The farthest that a neighbour can be, on either side. Each word draws a radius up to this.
    window: int = setting(5, 1, 256)
    #: How the centre word is predicted. full is exact, and its cost grows with the vocabulary.
    head: Literal["negative", "hierarchical", "full"] = setting("negative", role="shape")
    #: Noise words for each pair, under the negative head.
    negative: int = setting(5, 1, 256)
    #: The noise words that a block of centres shares. More cost time, and make a step less noisy.
    #: By default, 16 at 5 negatives, rising to 128 as the text shortens from 4M tokens to 1M.
    shared_noise: int | None = setting(None, 1, 8192)
    #: Noise words are drawn in proportion to their count to this power.
    noise_power: float = setting(0.75, 0, 1)
    #: Words more frequent than about this are thinned out, afresh each epoch. 0: none are.
    sample: float = setting(1e-3, 0, 1e18)
    #: Centre words in a replica's step, in whole blocks. By default, 256 on a CPU, or 4,096 under
    #: the full head; else 16,384, or 4,096 under the hierarchical; fewer for a short text.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: How many copies of the model train on their own parts of the text, and are merged after each
    #: round. It decides the bits, as the seed does. By default, one for each of up to 16 devices,
    #: given 250,000 tokens each, and else 1. On a CPU, more replicas can use more cores.
    replicas: int | None = setting(None, 1, 1024)
    #: Centre words that each replica trains on in a round, in whole steps. By default, 16,384, or
    #: four steps if that is more; fewer for a shorter text, down to one step.
    round_size: int | None = setting(None, 1, 1 << 24)
    #: The rate for one pair at the start, as gensim's alpha. By default, 0.025, and for a text of
    #: under 4M tokens up to a quarter more.
    learning_rate: float | None = setting(None, 1e-12, 1e30, "rate")  # type: ignore[assignment]

    def with_workers(self, train: Split, devices: int) -> Self:
        # They begin where they only share a batch, so the model doesn't jump there.
        most = min(len(train.ids) * _SHORTER // _LONG_TEXT, _MOST_REPLICAS)
        one_each = self.head != "full" and devices <= most
        return replace(self, replicas=self.replicas or (devices if one_each else 1))

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        tokens, replicas = len(train.ids), self.replicas or 1
        most = batch_multiplier * (1024 if self.head == "hierarchical" else 4096)
        if self.head != "full" and batch_multiplier == 1:
            most = 256  # so that a kernel's rows stay in its core's cache
        whole = min(max(tokens // 1024 // 32, 4) * 32, most)
        longest = min(max(16_384, 4 * whole), tokens // replicas // _FEWEST_ROUNDS)
        # Merging favours noise where all replicas move every row, so on a short text they only
        # share a batch.
        sharing = _shortness(tokens, replicas)
        batch_size = self.batch_size or max(int(whole / replicas**sharing), 1)
        round_size = max(int(batch_size**sharing * longest ** (1 - sharing)), 1)
        # The vectors take long to grow from near 0, and damping slows a small vocabulary's.
        short = _shortness(tokens)
        rate = round(self._usual_rate * (1 + short / max(self.epochs, 4)), 6)
        shared = round(self._usual_noise * 8**short)  # time is no matter on a short text
        return replace(
            self,
            batch_size=batch_size,
            round_size=self.round_size or (round_size if replicas > 1 else None),
            learning_rate=self.learning_rate or rate,
            shared_noise=self.shared_noise or (shared if short and self.head != "full" else None),
        )

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> Word2Vec:
        return self.architecture(**self.model_fields(vocab, dtype), words=len(vocab))

    def model_fields(self, vocab: Vocab, dtype: DTypeLike) -> dict[str, Any]:
        """All of the model's fields but its number of rows."""
        sizes = {"dim": self.dim, "centres": self.centres, "window": self.window}
        head = {"pair_loss": PAIR_LOSSES[self.head], "head": self._head(vocab)}
        return head | sizes | {"dtype": dtype}

    def examples(self, train: Split, vocab: Vocab) -> ShuffledBlocks:
        assert self.batch_size is not None, "call with_defaults() first"
        keep = keep_probabilities(vocab.counts, self.sample)
        replicas, steps = self._rounds
        sizes = self.centres, self.window, replicas * steps * self._step_size
        return ShuffledBlocks(train.ids, keep, *sizes, self.seed, replicas)

    @declares("traced_rates")
    def optimizer(self, vocab: Vocab, steps: int) -> RowSGD:
        assert self.learning_rate is not None, "call with_defaults() first"
        kept, rounds = self._kept(vocab), self._rounds
        is_one_batch = rounds.replicas > 1 and rounds.steps == 1
        summed = rounds.replicas * self._step_size if is_one_batch else self.batch_size or 0
        shares, tokens = kept / kept.sum(), min(summed, kept.sum())
        loads = {
            "E": tokens * (self.window + 1) * shares,  # in CBOW too, each window's whole gradient
            "U": tokens * self._inputs_per_centre * self._head(vocab).loads(shares),
        }
        return RowSGD(self.learning_rate, steps, loads, rounds)

    @property
    def centres(self) -> int:
        """In a block. Its product grows with the square of this, and faster with paths to score."""
        return 16 if self.head == "hierarchical" else 32

    @property
    def _step_size(self) -> int:
        return -(-(self.batch_size or 1) // self.centres) * self.centres

    @property
    def _rounds(self) -> Rounds:
        if not (self.replicas and self.replicas > 1 and self.round_size):
            return Rounds()
        return Rounds(self.replicas, max(self.round_size // self._step_size, 1))

    @property
    def _usual_rate(self) -> float:
        return 0.025

    @property
    def _usual_noise(self) -> int:
        return int(self.centres * self.noise_share) * max(self.negative, 5) // 5

    @property
    def _inputs_per_centre(self) -> int:
        return self.window + 1

    def _kept(self, vocab: Vocab) -> NDArray[np.float64]:
        return vocab.counts * keep_probabilities(vocab.counts, self.sample)

    def _head(self, vocab: Vocab) -> BlockHead:
        if len(vocab) <= EOS_ID + 1:
            raise UserError("The text has no words to learn vectors for.")
        if self.head == "negative":
            shared = self.shared_noise or self._usual_noise
            return self.sampling(vocab.counts, self.negative, shared, self.noise_power)
        if self.head == "full":
            return Softmax(len(vocab))
        counts = np.where(np.arange(len(vocab)) > EOS_ID, vocab.counts, 0)
        return Hierarchical(huffman_tree(counts))


@declares("kernel", "looped_steps")
@dataclass(frozen=True, kw_only=True)
class CBOWConfig(SkipGramConfig):
    architecture: ClassVar[type[Word2Vec]] = CBOW
    sampling: ClassVar[type[NegativeSampling]] = OwnCentreSampling
    noise_share: ClassVar[float] = 1.0  # half as many lose two points on analogies

    #: The rate for one window at the start, as gensim's alpha. By default, 0.05, or 0.07 under the
    #: hierarchical head, and for a text of under 4M tokens up to a quarter more.
    learning_rate: float | None = setting(None, 1e-12, 1e30, "rate")

    @property
    def _usual_rate(self) -> float:
        return 0.07 if self.head == "hierarchical" else 0.05

    @property
    def centres(self) -> int:
        """Each meets all of its block's noise words, so a small block is less work for a kernel."""
        return 32 if self.head == "full" else 16

    @property
    def _inputs_per_centre(self) -> int:
        return 1
