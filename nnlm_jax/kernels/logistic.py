"""One step of -Σ |weight| log σ(± h·u), for any list of pairs of an input h and a row u.

An input is the mean of a bag of E's rows. The pairs are grouped in tiles: a tile scores several
inputs against the same few rows of U. Each thread owns some strips (blocks of columns) of both
tables, so only scores pass between cores. As in JAX, every gradient is taken at the weights that
the step began with.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnlm_jax.kernels import Floats, Places, strips
from nnlm_jax.kernels.compiling import inlined, part, prefetch, short_loops
from nnlm_jax.kernels.strips import axpy, dot, dots, load, store, zeros

f32, u64 = np.float32, np.uint64

_AHEAD = 48  # rows of U to prefetch


class Plan(NamedTuple):
    """A step's pairs. The lists are flat: `bags` and `tiles` hold offsets into the others."""

    bags: Places  # [inputs + 1]: offsets into `members`
    members: Places  # rows of E
    gains: Floats  # [inputs]: the factor by which an input's gradient reaches each of its members
    tiles: Places  # [tiles + 1, 3]: offsets into `ins`, `outs` and `weights`
    ins: Places  # inputs
    times: Floats  # how many times each of `ins` counts
    outs: Places  # rows of U
    signs: Floats  # the weight of each of `outs`, which is below 0 for a negative example
    weights: Floats  # the weight of each pair in a tile's ins × outs, filled in by `score`


@inlined
def fetch(strip: Floats, rates: Floats, row: int) -> None:
    prefetch(rates, row)
    strips.fetch(strip, row)


@part
def score(
    plan: Plan,
    inputs: int,
    tiles: int,
    E: Floats,
    U: Floats,
    U_rates: Floats,
    h: Floats,
    scores: Floats,
) -> None:
    """Computes one strip's columns of each input, and its contribution to each pair's h·u."""
    short_loops()
    for i in range(inputs):
        first, stop, mean = plan.bags[i], plan.bags[i + 1], zeros()
        share = f32(1) / f32(stop - first)
        for at in range(first, stop):
            mean = axpy(share, load(E, plan.members[at]), mean)
        store(h, i, mean)
    # U's rows are prefetched at an even pace, as prefetching them all at once would stall the loop.
    pair, fetched, outs = u64(0), 0, int(plan.tiles[tiles, 1])
    pace = outs // max(int(plan.tiles[tiles, 0]), 1) + 1
    for t in range(tiles):
        first, stop = plan.tiles[t, 1], plan.tiles[t + 1, 1]
        for at in range(plan.tiles[t, 0], plan.tiles[t + 1, 0]):
            for _ in range(min(pace, min(outs, stop + _AHEAD) - fetched)):
                fetch(U, U_rates, plan.outs[fetched])
                fetched += 1
            x, times, out = load(h, plan.ins[at]), plan.times[at], u64(first)
            while out + u64(4) <= stop:
                a, b, c, d = _four(plan.outs, out)
                _put(scores, pair, dots(x, load(U, a), load(U, b), load(U, c), load(U, d)))
                a, b, c, d = _four(plan.signs, out)
                _put(plan.weights, pair, (times * a, times * b, times * c, times * d))
                out, pair = out + u64(4), pair + u64(4)
            while out < stop:
                scores[pair] = dot(x, load(U, plan.outs[out]))
                plan.weights[pair] = times * plan.signs[out]
                out, pair = out + u64(1), pair + u64(1)


@part
def _four(array: np.ndarray, at: np.uint64) -> tuple[float, ...]:
    return array[at], array[at + u64(1)], array[at + u64(2)], array[at + u64(3)]


@part
def _put(array: Floats, at: np.uint64, four: tuple[float, ...]) -> None:
    array[at], array[at + u64(1)], array[at + u64(2)], array[at + u64(3)] = four


@part
def differentiate(weights: Floats, scores: Floats, slopes: Floats, decay: float) -> float:
    """Sums the strips' scores, and returns the loss. `slopes` gets -decay × ∂loss/∂score."""
    for pair in range(len(weights)):
        slopes[pair] = scores[0, pair]
    for strip in range(1, len(scores)):
        for pair in range(len(weights)):
            slopes[pair] += scores[strip, pair]
    loss, half = f32(0), f32(0.5) * decay
    for pair in range(len(weights)):
        s, weight = slopes[pair], weights[pair]
        e = _exp_of_minus(abs(s))
        tanh = (f32(1) - e) / (f32(1) + e)  # 2σ(|s|) - 1
        slopes[pair] = (weight - abs(weight) * np.copysign(tanh, s)) * half
        loss += abs(weight) * (abs(s) + _polynomial(_TWICE_LOG_ONE_PLUS, e)) - weight * s
    return float(loss) / 2


@part
def descend(
    plan: Plan,
    inputs: int,
    tiles: int,
    E: Floats,
    U: Floats,
    h: Floats,
    by_h: Floats,
    slopes: Floats,
    E_rates: Floats,
    U_rates: Floats,
) -> None:
    """Updates one strip. `by_h`, the buffer for h's gradient, is all zeros before and after."""
    short_loops()
    pair = u64(0)
    for t in range(tiles):
        first, stop = plan.tiles[t, 1], plan.tiles[t + 1, 1]
        for at in range(plan.tiles[t, 0], plan.tiles[t + 1, 0]):
            grad = load(by_h, plan.ins[at])
            for out in range(first, stop):
                grad = axpy(slopes[pair], load(U, plan.outs[out]), grad)
                pair += u64(1)
            store(by_h, plan.ins[at], grad)
    for t in range(tiles):
        first, width = plan.tiles[t, 1], u64(plan.tiles[t + 1, 1] - plan.tiles[t, 1])
        start, stop = plan.tiles[t, 0], plan.tiles[t + 1, 0]
        if stop - start == 1:  # as in CBOW: the input stays in its registers
            x, pair = load(h, plan.ins[start]), plan.tiles[t, 2]
            for out in range(width):
                row = plan.outs[first + out]
                store(U, row, axpy(slopes[pair + out] * U_rates[row], x, load(U, row)))
            continue
        for out in range(width):
            pair, row = plan.tiles[t, 2] + out, plan.outs[first + out]
            grad = zeros()
            for at in range(start, stop):
                grad = axpy(slopes[pair], load(h, plan.ins[at]), grad)
                pair += width
            store(U, row, axpy(U_rates[row], grad, load(U, row)))
    for i in range(inputs):
        grad, gain = load(by_h, i), plan.gains[i]
        store(by_h, i, zeros())
        for at in range(plan.bags[i], plan.bags[i + 1]):
            row = plan.members[at]
            store(E, row, axpy(gain * E_rates[row], grad, load(E, row)))


# exp and log are approximated by polynomials, as calls to libm would prevent vectorisation.


def _approximation(
    function: Callable[[np.ndarray], np.ndarray], stop: int, degree: int
) -> tuple[float, ...]:
    """Coefficients for `_polynomial` that approximate a function with f(0) = 0 on [0, stop]."""
    series = np.polynomial.Chebyshev.interpolate(lambda x: function(x) / x, degree - 1, [0, stop])
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(f32))


_EXP_MINUS_ONE = _approximation(lambda x: np.expm1(-x / 16), 16, 6)
_TWICE_LOG_ONE_PLUS = _approximation(lambda x: 2 * np.log1p(x), 1, 7)


@part
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for n in range(1, len(coefficients)):
        total = total * x + coefficients[n]
    return total * x


@part
def _exp_of_minus(x: np.float32) -> np.float32:
    """exp(-x), as exp(-x / 16) squared four times."""
    e = f32(1) + _polynomial(_EXP_MINUS_ONE, min(x, f32(16)))
    for _ in range(4):
        e *= e
    return e
