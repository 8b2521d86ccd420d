"""GloVe's AdaGrad step, on any number of threads and with the same bits.

The threads divide a step's examples to take their gradients, and then the rows to update them.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.batches.cooccurrences import CELLS
from nnlm_jax.kernels import Floats, Places, Tables, checked_ids, own_cores, strips
from nnlm_jax.kernels.compiling import inlined, kernel, part, prefetch
from nnlm_jax.kernels.strips import axpy, dot, load, store, zeros
from nnlm_jax.kernels.threads import Arrivals, meet, together

Side = tuple[Floats, Floats]  # a table in strips, and each row's scalars
f32, u32, u64 = np.float32, np.uint32, np.uint64

# The columns of a row's scalars. A context's bias shares its row's sum of squared gradients.
_BIAS, _SQUARES, _BIAS_SQUARES, _RATE = range(4)
_AHEAD = 16  # cells to prefetch
_CELLS_A_THREAD = 1024  # in a step, at least, or the threads would mostly wait for each other


class Gradients(NamedTuple):
    """A step's. Each array but the last two has a row for each example."""

    slopes: Floats  # ∂loss/∂(w·c), for each cell
    w: Floats
    grad_w: Floats
    lengths: Floats  # the mean square of [w, 1], where the 1 multiplies the bias b′
    losses: Floats
    cells: Places  # [threads, threads, cells]: those that one thread hands another to update
    counts: Places  # [threads, threads or more]: how many those are


@inlined
def _fetch(side: Side, row: int) -> None:
    """Prefetches one row, between other work. Prefetching many rows at once gains nothing."""
    table, scalars = side
    prefetch(scalars, row * scalars.shape[1])
    strips.fetch(table[0], row)


@inlined
def _owner(row: int, threads: int) -> int:
    """The thread that updates a row. Eight rows' scalars share a cache line, and so an owner."""
    return int(u64(u32(u32(row >> 3) * u32(0x9E3779B1))) * u64(threads) >> u64(32))


@inlined
def _differentiate(
    i: int,
    word: int,
    contexts: Places,
    upcoming: Places,
    f: Floats,
    log_X: Floats,
    words: Side,
    others: Side,
    dim: int,
    grads: Gradients,
) -> None:
    """Fills in example i of the gradients."""
    (E, of_word), (U, of_context), slopes = words, others, grads.slopes[i]
    for n in range(CELLS):
        slopes[n] = of_word[word, _BIAS] + of_context[contexts[n], _BIAS] - log_X[n]
    length, loss = f32(1), f32(0)
    for strip in range(len(E)):
        row, table = load(E[strip], word), U[strip]
        store(grads.w[strip], i, row)
        length += dot(row, row)
        for n in range(len(contexts)):
            _fetch(others, upcoming[n])
            slopes[n] += dot(row, load(table, contexts[n]))
    for n in range(CELLS):
        loss += f[n] * slopes[n] * slopes[n]
        slopes[n] *= f[n]
    for strip in range(len(E)):
        grad, table = zeros(), U[strip]
        for n in range(len(contexts)):
            grad = axpy(slopes[n], load(table, contexts[n]), grad)
        store(grads.grad_w[strip], i, grad)
    grads.lengths[i], grads.losses[i] = length / f32(dim + 1), loss / 2


@part
def _update_words(
    word: Places,
    side: Side,
    dim: int,
    rate: np.float32,
    grads: Gradients,
    thread: int,
    threads: int,
) -> None:
    """As in JAX, a row's sum takes in all of the step's squares before the row moves."""
    E, scalars = side
    for i, row in enumerate(word):
        if _owner(row, threads) == thread:
            _fetch(side, row)
            scalars[row, _BIAS_SQUARES] += grads.slopes[i].sum() ** 2
            for strip in range(len(E)):
                grad = load(grads.grad_w[strip], i)
                scalars[row, _SQUARES] += dot(grad, grad) / f32(dim)
    for i, row in enumerate(word):
        if _owner(row, threads) == thread:
            bias_rate = rate / np.sqrt(scalars[row, _BIAS_SQUARES])
            scalars[row, _BIAS] -= bias_rate * grads.slopes[i].sum()
            step = -scalars[row, _RATE] / np.sqrt(scalars[row, _SQUARES])
            for strip in range(len(E)):
                store(E[strip], row, axpy(step, load(grads.grad_w[strip], i), load(E[strip], row)))


@inlined
def _add_square(side: Side, row: int, grads: Gradients, i: int, n: int) -> None:
    side[1][row, _SQUARES] += grads.slopes[i, n] ** 2 * grads.lengths[i]


@inlined
def _move_bias(side: Side, row: int, rate: np.float32, slope: np.float32) -> np.float32:
    """Returns the bias's step. The row's step is that, times w."""
    step = -rate / np.sqrt(side[1][row, _SQUARES]) * slope
    side[1][row, _BIAS] += step
    return step


@part
def _update_all_contexts(contexts: Places, side: Side, rate: np.float32, grads: Gradients) -> None:
    """For a lone thread, which has added the squares. Each w is loaded once for all its cells.

    It writes each cell's step over its slope, so the words must be updated first.
    """
    U = side[0]
    for i, rows in enumerate(contexts):
        upcoming, steps = contexts[min(i + 1, len(contexts) - 1)], grads.slopes[i]
        for n in range(len(rows)):
            steps[n] = _move_bias(side, rows[n], rate, steps[n])
        for strip in range(len(U)):
            w, table = load(grads.w[strip], i), U[strip]
            for n in range(len(rows)):
                _fetch(side, upcoming[n])
                store(table, rows[n], axpy(steps[n], w, load(table, rows[n])))


@part
def _update_contexts(
    contexts: Places, side: Side, rate: np.float32, grads: Gradients, thread: int, threads: int
) -> None:
    """A row's cells come in the step's order, whichever threads have handed them over."""
    U = side[0]
    for giver in range(threads):
        for cell in grads.cells[giver, thread, : grads.counts[giver, thread]]:
            i, n = cell // u32(CELLS), cell % u32(CELLS)
            _add_square(side, contexts[i, n], grads, i, n)
    for giver in range(threads):
        cells = grads.cells[giver, thread, : grads.counts[giver, thread]]
        for at, cell in enumerate(cells):
            ahead = cells[u32(min(at + _AHEAD, len(cells) - 1))]
            _fetch(side, contexts[ahead // u32(CELLS), ahead % u32(CELLS)])
            i, n = cell // u32(CELLS), cell % u32(CELLS)
            row = contexts[i, n]
            step = _move_bias(side, row, rate, grads.slopes[i, n])
            for strip in range(len(U)):
                store(U[strip], row, axpy(step, load(grads.w[strip], i), load(U[strip], row)))


@kernel
def _steps(
    word: Places,
    contexts: Places,
    f: Floats,
    log_X: Floats,
    losses: NDArray[np.float64],
    words: Side,
    others: Side,
    dim: int,
    rate: np.float32,
    grads: Gradients,
    thread: int,
    threads: int,
    arrivals: Arrivals,
) -> None:
    size, cells, counts = word.shape[1], grads.cells[thread], grads.counts[thread]
    for step in range(len(word)):
        for owner in range(threads):
            counts[owner] = 0
        for i in range(size * thread // threads, size * (thread + 1) // threads):
            ahead = min(i + 1, size - 1)
            _fetch(words, word[step, ahead])
            rows = word[step, i], contexts[step, i], contexts[step, ahead]
            _differentiate(i, *rows, f[step, i], log_X[step, i], words, others, dim, grads)
            for n in range(CELLS):
                if threads == 1:  # nothing to hand over, and the row is still in the cache
                    _add_square(others, contexts[step, i, n], grads, i, n)
                else:
                    owner = _owner(contexts[step, i, n], threads)
                    cells[owner, counts[owner]] = i * CELLS + n
                    counts[owner] += 1
        meet(arrivals, (2 * step + 1) * threads)
        if thread == 0:
            losses[step] = grads.losses.sum()
        _update_words(word[step], words, dim, rate, grads, thread, threads)
        if threads == 1:
            _update_all_contexts(contexts[step], others, rate, grads)
        else:
            _update_contexts(contexts[step], others, rate, grads, thread, threads)
        meet(arrivals, (2 * step + 2) * threads)


@dataclass
class GloVeKernel:
    x_max: float
    rate: float
    threads: int = field(default_factory=own_cores)

    @property
    def feeders(self) -> int:
        """Shuffling the cells is about a third of the work."""
        return -(-self.threads // 3)

    def size(self, params: Tables, examples: int) -> int:
        rows, dim = params["E"].shape
        return 8 * strips.count(dim) * strips.WIDTH * (rows + examples)

    def load(self, params: Tables, moments: Any, frozen: np.ndarray | None, examples: int) -> None:
        E, b, U = params["E"], params["b"], params["U"]
        self._dim, count = E.shape[1], strips.count(E.shape[1])
        rates = np.where(np.zeros(len(E), bool) if frozen is None else frozen, 0, self.rate)
        self._words = strips.cut(E), np.c_[b, moments["E"], moments["b"], rates].astype(f32, "C")
        self._others = strips.cut(U[:, :-1]), np.c_[U[:, -1], moments["U"]].astype(f32, "C")
        threads = max(min(self.threads - self.feeders, examples * CELLS // _CELLS_A_THREAD), 1)
        self._grads = Gradients(
            np.zeros((examples, CELLS), f32),
            *(strips.blank(count, examples), strips.blank(count, examples)),
            *(np.zeros(examples, f32), np.zeros(examples, f32)),
            np.zeros((threads, threads, -(-examples // threads) * CELLS), u32),
            np.zeros((threads, threads + 16), u32),  # so that no two threads share a cache line
        )

    def unload(self) -> tuple[Tables, Any]:
        (E, of_word), (U, of_context) = self._words, self._others
        U = np.c_[strips.joined(U, self._dim), of_context[:, _BIAS]]
        params = {"E": strips.joined(E, self._dim), "b": of_word[:, [_BIAS]], "U": U}
        sums = of_word[:, _SQUARES], of_word[:, _BIAS_SQUARES], of_context[:, _SQUARES]
        return params, {name: each.copy() for name, each in zip("EbU", sums, strict=True)}

    def prepared(self, batches: Tables, steps: NDArray[np.int64], bits: Places) -> Any:
        ids = (checked_ids(batches[name], len(self._words[1])) for name in ("word", "contexts"))
        X = np.ascontiguousarray(batches["counts"])
        f = np.sqrt(np.minimum(X / f32(self.x_max), 1))
        f *= np.sqrt(f)
        return *ids, f, np.log(np.maximum(X, 1e-9))

    def run(self, prepared: Any) -> NDArray[np.float64]:
        losses = np.zeros(len(prepared[0]))
        shared = *prepared, losses, self._words, self._others, self._dim, f32(self.rate)
        threads = len(self._grads.cells) if len(losses) else 1  # as in word2vec's
        together(lambda n, arrivals: _steps(*shared, self._grads, n, threads, arrivals), threads)
        return losses
