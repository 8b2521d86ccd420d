"""CBOW, skip-gram and subwords, on threads that share a step's columns or each run replicas."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.kernels import Floats, Places, Tables, checked_ids, own_cores, strips
from nnlm_jax.kernels.compiling import kernel
from nnlm_jax.kernels.logistic import Plan, descend, differentiate, score
from nnlm_jax.kernels.pairs import Inputs, Outputs, list_pairs
from nnlm_jax.kernels.replicas import GROUP, Copies, forget, localise, merge
from nnlm_jax.kernels.threads import Arrivals, meet, together
from nnlm_jax.layers.rows import Rounds
from nnlm_jax.support.errors import Unworkable

u32, f32 = np.uint32, np.float32
Weights = tuple[Floats, Floats, Floats, Floats]  # E and U in strips, and their rows' rates


class Buffers(NamedTuple):
    """One thread's. Threads that share a step's columns share its `h` and `scores`."""

    plan: Plan
    uses: Floats
    h: Floats
    scores: Floats
    by_h: Floats
    slopes: Floats
    sums: Floats  # this and `squares` are for merging
    squares: Floats


@kernel
def _steps(
    words: Places,
    noise: Places,
    decays: Floats,
    losses: NDArray[np.float64],
    inputs: Inputs,
    outputs: Outputs,
    weights: Weights,
    own: Buffers,
    thread: int,
    threads: int,
    arrivals: Arrivals,
) -> None:
    """One thread's columns of some steps. Every thread builds the whole plan, so none is shared."""
    (E, U, E_rates, U_rates), (plan, uses, h, scores, by_h, slopes, _, _) = weights, own
    for step in range(len(words)):
        i, t = list_pairs(plan, words[step], noise[step], inputs, outputs, uses, E[thread], E_rates)
        # Two buffers alternate, so a thread that is ahead can't overwrite scores still being read.
        ours = scores[step % 2]
        for strip in range(thread, len(E), threads):
            score(plan, i, t, E[strip], U[strip], U_rates, h[strip], ours[strip])
        meet(arrivals, (step + 1) * threads)
        loss = differentiate(plan.weights[: plan.tiles[t, 2]], ours, slopes, decays[step])
        if thread == 0:
            losses[step, 0] = loss
        for strip in range(thread, len(E), threads):
            descend(plan, i, t, E[strip], U[strip], h[strip], by_h, slopes, E_rates, U_rates)


@kernel
def _rounds(
    words: Places,
    noise: Places,
    decays: Floats,
    losses: NDArray[np.float64],
    inputs: Inputs,
    outputs: Outputs,
    weights: Weights,
    copies: tuple[Copies, Copies],
    own: Buffers,
    thread: int,
    threads: int,
    arrivals: Arrivals,
) -> None:
    """One thread's replicas in some rounds. `words` is [rounds, replicas, steps, blocks, words]."""
    (plan, uses, h, scores, by_h, slopes, sums, squares), (of_E, of_U) = own, copies
    for number in range(len(words)):
        for replica in range(thread, words.shape[1], threads):
            E, E_rates = of_E.values[replica], of_E.rates[replica]
            U, U_rates = of_U.values[replica], of_U.rates[replica]
            forget(of_E, replica)
            forget(of_U, replica)
            in_E, in_U, loss = 0, 0, 0.0
            for step in range(words.shape[2]):
                blocks, bits = words[number, replica, step], noise[number, replica, step]
                i, t = list_pairs(plan, blocks, bits, inputs, outputs, uses, E[:0], E_rates)
                members, outs = plan.members[: plan.bags[i]], plan.outs[: plan.tiles[t, 1]]
                in_E = localise(members, weights[0], weights[2], of_E, replica, in_E)
                in_U = localise(outs, weights[1], weights[3], of_U, replica, in_U)
                for strip in range(len(h)):
                    score(plan, i, t, E[strip:], U[strip:], U_rates, h[strip], scores[0, strip])
                pairs = plan.weights[: plan.tiles[t, 2]]
                loss += differentiate(pairs, scores[0], slopes, decays[number])
                for strip in range(len(h)):
                    tables = E[strip:], U[strip:], h[strip]
                    descend(plan, i, t, *tables, by_h, slopes, E_rates, U_rates)
            losses[number, replica] = loss
        meet(arrivals, (2 * number + 1) * threads)
        merge(weights[0], of_E, words.shape[2] > 1, sums, squares, thread, threads)
        merge(weights[1], of_U, words.shape[2] > 1, sums, squares, thread, threads)
        meet(arrivals, (2 * number + 2) * threads)


@dataclass
class Word2VecKernel:
    inputs: Inputs
    outputs: Outputs
    words: int  # in the vocabulary
    centres: int  # in a block
    rates: Tables  # each row's initial learning rate
    steps: int  # over which the learning rates fall to 0
    rounds: Rounds
    threads: int = field(default_factory=own_cores)

    @property
    def feeders(self) -> int:
        return -(-min(self.threads, self.rounds.replicas) // 8)

    def size(self, params: Tables, examples: int) -> int:
        replicas, steps = self.rounds
        inputs, members, _, _, outs, pairs = lengths = self._lengths(examples)
        count, sizes = strips.count(params["E"].shape[1]), (len(params["E"]), len(params["U"]))
        copied = min(sizes[0], steps * members) + min(sizes[1], steps * outs)
        rows = sum(sizes) + replicas * (2 * inputs + copied * (replicas > 1))
        return 4 * count * (strips.WIDTH * rows + replicas * (3 * pairs + sum(lengths)))

    def load(self, params: Tables, moments: Any, frozen: np.ndarray | None, examples: int) -> None:
        self._dim, self._moments = params["E"].shape[1], moments
        E_rates = self.rates["E"] if frozen is None else np.where(frozen, 0, self.rates["E"])
        rates = (each.astype(f32) for each in (E_rates, self.rates["U"]))
        E, U = strips.cut(params["E"]), strips.cut(params["U"])
        self._weights, (replicas, steps) = (E, U, *rates), self.rounds
        threads = min(self.threads, replicas if replicas > 1 else len(E))
        self._buffers = [self._new_buffers(examples) for _ in range(threads)]
        if replicas > 1:
            _, members, _, _, outs, _ = self._lengths(examples)
            most = steps * members, steps * outs
            self._copies = Copies.of(E, replicas, most[0]), Copies.of(U, replicas, most[1])
        else:
            first = self._buffers[0]
            self._buffers = [own._replace(h=first.h, scores=first.scores) for own in self._buffers]

    def unload(self) -> tuple[Tables, Any]:
        E, U = (strips.joined(table, self._dim) for table in self._weights[:2])
        return {"E": E, "U": U}, self._moments

    def prepared(self, batches: Tables, steps: NDArray[np.int64], bits: Places) -> Any:
        words = checked_ids(batches["words"], self.words)
        noise, (replicas, each) = batches["position"] ^ bits[:, None], self.rounds
        if replicas > 1:
            noise = noise.reshape(len(steps), replicas, each, noise.shape[1] // (replicas * each))
            words = words.reshape(*noise.shape, words.shape[-1])
        return words, noise, (1 - steps / self.steps).astype(f32)

    def run(self, prepared: Any) -> NDArray[np.float64]:
        # A call with no steps only compiles. It stays on this thread, so that Ctrl-C can stop it.
        threads = len(self._buffers) if len(prepared[0]) else 1
        losses = np.zeros((len(prepared[0]), self.rounds.replicas))
        shared = *prepared, losses, self.inputs, self.outputs, self._weights

        def work(n: int, arrivals: Arrivals) -> None:
            if self.rounds.replicas > 1:
                _rounds(*shared, self._copies, self._buffers[n], n, threads, arrivals)
            else:
                _steps(*shared, self._buffers[n], n, threads, arrivals)

        together(work, threads)
        return losses.sum(1)

    def _new_buffers(self, examples: int) -> Buffers:
        inputs, members, tiles, ins, outs, pairs = self._lengths(examples)
        plan = Plan(
            *(np.zeros(inputs + 1, u32), np.zeros(members, u32), np.zeros(inputs, f32)),
            *(np.zeros((tiles + 1, 3), u32), np.zeros(ins + 1, u32), np.zeros(ins + 1, f32)),
            *(np.zeros(outs, u32), np.zeros(outs, f32)),
            np.zeros(pairs, f32),
        )
        count = strips.count(self._dim)
        return Buffers(
            plan,
            uses=np.zeros(self.centres + 2 * self.inputs.window, f32),
            h=strips.blank(count, inputs),
            scores=np.zeros((2, count, pairs), f32),
            by_h=strips.blank(1, inputs)[0],
            slopes=np.zeros(pairs, f32),
            sums=strips.blank(count, GROUP),
            squares=np.zeros(GROUP, f32),
        )

    def _lengths(self, examples: int) -> tuple[int, ...]:
        """The most inputs, members, tiles, ins, outs and pairs that a replica's step can have."""
        blocks = examples // (self.rounds.replicas * self.rounds.steps)
        centres, sides, shared = self.centres, 2 * self.inputs.window, self.outputs.shared
        depth = int(np.diff(self.outputs.starts).max(initial=1))
        if self.inputs.averaged:
            inputs, members, ins = centres, centres * sides, centres
        else:
            inputs, ins = centres + sides, centres * sides
            members = inputs * max(self.inputs.slots, 1)
        pairs = ins * depth + inputs * shared
        each = inputs, members, centres + 1, ins + inputs, centres * depth + shared, pairs
        if blocks * max(each) >= 2**32:
            raise Unworkable("A step has too many pairs for the kernel. Lower --batch-size.")
        return tuple(blocks * n for n in each)
