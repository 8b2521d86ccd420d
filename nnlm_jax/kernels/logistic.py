"""One step of -Σ |weight| log σ(± h·u), for any list of pairs of an input h and a row u.

An input is the mean of a bag of E's rows. The pairs come in tiles: some inputs, each against the
same few rows of U. A thread works on its own strips of both tables, so only scores pass between
cores. As in JAX, every gradient is taken at the weights that the step began with.
"""

from typing import NamedTuple

import numpy as np

from nnlm_jax.kernels.base import Floats, Places
from nnlm_jax.kernels.compiling import part, short_loops
from nnlm_jax.kernels.strips import axpy, dot, load, store, zeros

f32 = np.float32


class Plan(NamedTuple):
    """A step's pairs. The lists are flat: `bags` and `tiles` say where each one's part starts."""

    bags: Places  # [inputs + 1], in `members`
    members: Places  # rows of E
    gains: Floats  # [inputs]: how much of its gradient each of its members gets
    tiles: Places  # [tiles + 1, 3], in `ins`, in `outs` and in `weights`
    ins: Places  # inputs
    times: Floats  # how often each of those counts
    outs: Places  # rows of U
    signs: Floats  # each one's weight; below 0 where it is to be pushed away
    weights: Floats  # of a tile's ins × outs, which `score` works out


@part
def score(
    plan: Plan, inputs: int, tiles: int, E: Floats, U: Floats, h: Floats, scores: Floats
) -> None:
    """One strip's part of each input, and of each pair's h·u."""
    short_loops()
    for i in range(inputs):
        first, stop, mean = plan.bags[i], plan.bags[i + 1], zeros()
        share = f32(1) / f32(stop - first)
        for at in range(first, stop):
            mean = axpy(share, load(E, plan.members[at]), mean)
        store(h, i, mean)
    pair = np.uint64(0)
    for t in range(tiles):
        first, stop = plan.tiles[t, 1], plan.tiles[t + 1, 1]
        for at in range(plan.tiles[t, 0], plan.tiles[t + 1, 0]):
            x, times = load(h, plan.ins[at]), plan.times[at]
            for out in range(first, stop):
                scores[pair] = dot(x, load(U, plan.outs[out]))
                plan.weights[pair] = times * plan.signs[out]
                pair += np.uint64(1)


@part
def differentiate(weights: Floats, scores: Floats, slopes: Floats) -> float:
    """From every strip's scores, the summed loss, and its slope by each pair's score."""
    for pair in range(len(weights)):
        slopes[pair] = scores[0, pair]
    for strip in range(1, len(scores)):
        for pair in range(len(weights)):
            slopes[pair] += scores[strip, pair]
    loss = f32(0)
    for pair in range(len(weights)):
        s, weight = slopes[pair], weights[pair]
        e = _exp_of_minus(abs(s))
        tanh = (f32(1) - e) / (f32(1) + e)  # 2σ(|s|) - 1
        slopes[pair] = (abs(weight) * (tanh if s > 0 else -tanh) - weight) * f32(0.5)
        loss += abs(weight) * (abs(s) * f32(0.5) + _log_one_plus(e)) - weight * s * f32(0.5)
    return float(loss)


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
    decay: float,
) -> None:
    """Updates one strip. `by_h` is all zeros before and after."""
    short_loops()
    pair = np.uint64(0)
    for t in range(tiles):
        first, stop = plan.tiles[t, 1], plan.tiles[t + 1, 1]
        for at in range(plan.tiles[t, 0], plan.tiles[t + 1, 0]):
            grad = load(by_h, plan.ins[at])
            for out in range(first, stop):
                grad = axpy(slopes[pair], load(U, plan.outs[out]), grad)
                pair += np.uint64(1)
            store(by_h, plan.ins[at], grad)
    for t in range(tiles):
        first, width = plan.tiles[t, 1], np.uint64(plan.tiles[t + 1, 1] - plan.tiles[t, 1])
        for out in range(width):
            pair, grad, row = plan.tiles[t, 2] + out, zeros(), plan.outs[first + out]
            for at in range(plan.tiles[t, 0], plan.tiles[t + 1, 0]):
                grad = axpy(slopes[pair], load(h, plan.ins[at]), grad)
                pair += width
            store(U, row, axpy(-decay * U_rates[row], grad, load(U, row)))
    for i in range(inputs):
        grad, gain = load(by_h, i), -decay * plan.gains[i]
        store(by_h, i, zeros())
        for at in range(plan.bags[i], plan.bags[i + 1]):
            row = plan.members[at]
            store(E, row, axpy(gain * E_rates[row], grad, load(E, row)))


# The library's exp and log are calls, which would keep the loop from being vectorised.


@part
def _exp_of_minus(x: np.float32) -> np.float32:
    """A series for a 32nd of x, squared five times. It is right to 2e-6."""
    x, e = min(x, f32(20)) * f32(-1 / 32), f32(1)
    for n in range(6, 0, -1):
        e = f32(1) + e * x * f32(1 / n)
    for _ in range(5):
        e *= e
    return e


@part
def _log_one_plus(x: np.float32) -> np.float32:
    """As 2 artanh(x / (2 + x)), for x from 0 to 1."""
    z, series = x / (f32(2) + x), f32(0)
    for n in range(11, 0, -2):
        series = f32(2 / n) + series * z * z
    return z * series
