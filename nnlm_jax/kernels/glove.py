"""GloVe's AdaGrad step. It is memory-bound, so one thread runs it while another makes batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.kernels import strips
from nnlm_jax.kernels.base import Floats, Places, Tables, checked_ids
from nnlm_jax.kernels.compiling import inlined, kernel, prefetch
from nnlm_jax.kernels.strips import axpy, dot, load, store, zeros

Side = tuple[Floats, Floats]  # a table in strips, and each row's scalars
f32 = np.float32

# The columns of a row's scalars. A context's bias shares its row's sum of squared gradients.
_BIAS, _SQUARES, _BIAS_SQUARES, _RATE = range(4)


@inlined
def _fetch(side: Side, row: int) -> None:
    """Prefetches one row, between other work. Prefetching many rows at once gains nothing."""
    table, scalars = side
    prefetch(scalars, row * scalars.shape[1])
    strips.fetch(table[0], row)


@inlined
def _gradients(
    word: int,
    contexts: Places,
    upcoming: Places,
    f: Floats,
    log_X: Floats,
    words: Side,
    others: Side,
    dim: int,
    slopes: Floats,
    w: Floats,
    grad_w: Floats,
) -> float:
    """Returns one word's loss. Stores w and the gradients, and updates AdaGrad's sums."""
    (E, of_word), (U, of_context) = words, others
    for n in range(len(contexts)):
        slopes[n] = of_word[word, _BIAS] + of_context[contexts[n], _BIAS] - log_X[n]
    length = f32(1)  # the squared norm of [w, 1], where the 1 multiplies the bias b′
    for strip in range(len(E)):
        row, table = load(E[strip], word), U[strip]
        store(w, strip, row)
        length += dot(row, row)
        for n in range(len(contexts)):
            _fetch(others, upcoming[n])
            slopes[n] += dot(row, load(table, contexts[n]))
    loss = grad_b = f32(0)
    for n in range(len(contexts)):
        loss += f[n] * slopes[n] * slopes[n]
        slopes[n] *= f[n]
        grad_b += slopes[n]
    for n in range(len(contexts)):
        of_context[contexts[n], _SQUARES] += slopes[n] * slopes[n] * (length / f32(dim + 1))
    for strip in range(len(E)):
        grad, table = zeros(), U[strip]
        for n in range(len(contexts)):
            grad = axpy(slopes[n], load(table, contexts[n]), grad)
        store(grad_w, strip, grad)
        of_word[word, _SQUARES] += dot(grad, grad) / f32(dim)
    of_word[word, _BIAS_SQUARES] += grad_b * grad_b
    return float(loss) / 2


@inlined
def _update(
    word: int,
    contexts: Places,
    upcoming: Places,
    words: Side,
    others: Side,
    rate: np.float32,
    slopes: Floats,
    w: Floats,
    grad_w: Floats,
) -> None:
    (E, of_word), (U, of_context) = words, others
    for n in range(len(contexts)):
        of_word[word, _BIAS] -= rate / np.sqrt(of_word[word, _BIAS_SQUARES]) * slopes[n]
    for n in range(len(contexts)):
        slopes[n] *= -rate / np.sqrt(of_context[contexts[n], _SQUARES])
        of_context[contexts[n], _BIAS] += slopes[n]
    step = -of_word[word, _RATE] / np.sqrt(of_word[word, _SQUARES])
    for strip in range(len(E)):
        store(E[strip], word, axpy(step, load(grad_w, strip), load(E[strip], word)))
        row, table = load(w, strip), U[strip]
        for n in range(len(contexts)):
            _fetch(others, upcoming[n])
            store(table, contexts[n], axpy(slopes[n], row, load(table, contexts[n])))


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
    slopes: Floats,
    w: Floats,
    grad_w: Floats,
) -> None:
    """As in JAX, a step computes all its gradients and their squares before updating any row."""
    size = word.shape[1]
    for step in range(len(word)):
        for i in range(size):
            ahead = min(i + 1, size - 1)
            _fetch(words, word[step, ahead])
            rows = word[step, i], contexts[step, i], contexts[step, ahead]
            cells = rows + (f[step, i], log_X[step, i])
            losses[step] += _gradients(*cells, words, others, dim, slopes[i], w[i], grad_w[i])
        for i in range(size):
            ahead = min(i + 1, size - 1)
            _fetch(words, word[step, ahead])
            rows = word[step, i], contexts[step, i], contexts[step, ahead]
            _update(*rows, words, others, rate, slopes[i], w[i], grad_w[i])


@dataclass
class GloVeKernel:
    x_max: float
    rate: float
    cells: int  # in an example

    def size(self, params: Tables, examples: int) -> int:
        rows, dim = params["E"].shape
        return 8 * strips.count(dim) * strips.WIDTH * (rows + examples)

    def load(self, params: Tables, moments: Any, frozen: np.ndarray | None, examples: int) -> None:
        E, b, U = params["E"], params["b"], params["U"]
        self._dim, count = E.shape[1], strips.count(E.shape[1])
        rates = np.where(np.zeros(len(E), bool) if frozen is None else frozen, 0, self.rate)
        self._words = strips.cut(E), np.c_[b, moments["E"], moments["b"], rates].astype(f32, "C")
        self._others = strips.cut(U[:, :-1]), np.c_[U[:, -1], moments["U"]].astype(f32, "C")
        slopes = np.zeros((examples, self.cells), f32)
        self._buffers = slopes, strips.blank(examples, count), strips.blank(examples, count)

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
        sides = self._words, self._others
        _steps(*prepared, losses, *sides, self._dim, f32(self.rate), *self._buffers)
        return losses
