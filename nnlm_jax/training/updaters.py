"""An updater holds the weights and takes the steps. The loop doesn't know how."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from nnlm_jax.data.batches.examples import Examples, batches, one_batch
from nnlm_jax.data.batches.windows import ShuffledWindows
from nnlm_jax.kernels.base import Kernel
from nnlm_jax.models.base import Batch, TrainedModel
from nnlm_jax.models.configs import Blueprint
from nnlm_jax.support.machine import cores
from nnlm_jax.training.capacity import check_step_fits
from nnlm_jax.training.cutting import Cut, OnlyPlaces
from nnlm_jax.training.devices import Devices, as_on_first_device
from nnlm_jax.training.step import Frozen, State, make_step, many, step_key

Numbers = dict[str, Any]

_PRODUCTS = {"float32": "highest", "tf32": "tensorfloat32"}
_TEXTS_SHARE = 0.1  # of a device's memory, at most
_MOST_THREADS = 8


class Feed(NamedTuple):
    steps: int
    tokens: int  # this process's
    batches: Any  # in the form that its updater takes
    epoch: int = 0


class Updater(Protocol):
    name: str  # as --updater has it; `str` of an updater says where it runs

    @property
    def state(self) -> State:
        """As it stands, until the next `update`."""

    def begin(self, state: State) -> None:
        """Takes the state over, and compiles, so that the clock sees only training."""

    def feed(self, step: int, count: int) -> Feed:
        """What `count` steps from `step` need. It runs on a thread, beside `update`."""

    def update(self, feed: Feed) -> NDArray[np.float64]:
        """Takes those steps, and gives each one's loss, summed over all processes' examples."""


@dataclass(frozen=True)
class Steps:
    """Many steps as one pure function. It holds no text, as a shared program outlives its run."""

    model: TrainedModel
    blueprint: Blueprint
    total: int
    batch_size: int
    frozen: Frozen
    singly: bool = False  # whether it takes just the first step, with no loop around it
    products: str | None = None  # how exact those of float32 are. By default, as JAX has it
    cut: Cut | None = None  # makes the examples, where the batches have only their places
    realigned: bool = False  # whether every device ends with the first one's state

    def __call__(self, state: State, batches: Batch, count: Array, numbers: Numbers) -> Any:
        if self.cut:
            batches = self.cut(numbers["text"], numbers["keys"], batches)
        with jax.default_matmul_precision(self.products) if self.products else nullcontext():
            state, losses = self._taken(state, batches, count, numbers)
        return as_on_first_device(state) if self.realigned else state, losses

    def _taken(self, state: State, batches: Batch, count: Array, numbers: Numbers) -> Any:
        total = numbers.get("steps", self.total)
        optimizer = self.blueprint.optimizer(self.model, total, **numbers["rates"])
        step = make_step(self.model, optimizer, numbers["seed"], self.batch_size, self.frozen)
        if self.singly:
            state, loss = step(state, jax.tree.map(lambda array: array[0], batches))
            return state, loss[None]
        return many(step)(state, batches, count)

    def arguments(self) -> list[Numbers]:
        """What can be passed in, and so not compiled in: all of it, and then less and less.

        An optimiser of one's own may need a real number, as optax's schedules do for their length.
        """
        config = self.blueprint.config
        rates = {name: getattr(config, name) for name in config.names("rate")}
        rates = {name: np.float32(rate) for name, rate in rates.items() if rate is not None}
        numbers = {"seed": np.uint32(config.seed), "rates": rates}
        return [numbers | {"steps": np.int32(self.total)}, numbers, numbers | {"rates": {}}]


class PmapUpdater:
    """The model's own step, compiled by XLA, with each batch spread over the devices."""

    name = "pmap"
    state: State

    def __init__(self, steps: Steps, examples: Examples, devices: Devices) -> None:
        self._steps, self._examples, self._devices = steps, examples, devices
        self._threads = 1  # that cut its batches
        if not devices.are_cpus:
            products = _PRODUCTS.get(steps.blueprint.config.precision)
            # Each device adds rows' gradients up in its own order, so their tables would drift.
            self._steps = replace(steps, products=products, realigned=len(devices) > 1)
            if type(examples) is ShuffledWindows:
                self._cut_fast(examples)

    def __str__(self) -> str:
        return str(self._devices)

    def begin(self, state: State) -> None:
        if self._devices.are_cpus and self._convolves(state):
            self._steps = replace(self._steps, singly=True)
        self._update = self._devices.updating(
            self._steps, self._steps.blueprint.config.deterministic
        )
        self.state, (first,) = self._devices.replicate(state), self.feed(int(state.step), 1).batches
        self._numbers = self._most_numbers(self.state, first)
        program = self._update.program(self.state, first, 0, self._numbers)
        check_step_fits(program.bytes, self._devices)
        if not self._steps.singly:
            self.state, _ = self._update(self.state, first, 0, self._numbers)

    def feed(self, step: int, count: int) -> Feed:
        """Its batches are a list, with the shards of each call."""
        examples, singly = self._examples, self._steps.singly
        ours = batches(examples, step, count, self._devices.share(examples.per_step), self._threads)
        room = 1 if singly else min(examples.steps_per_call, examples.steps_per_epoch)
        calls = (
            {k: array[i : i + room] for k, array in ours.items()} for i in range(0, count, room)
        )
        shards = [self._devices.shard(call, room, examples.per_step) for call in calls]
        tokens = round(ours["weight"].sum(dtype=np.float64))
        return Feed(count, tokens, shards, step // examples.steps_per_epoch)

    def update(self, feed: Feed) -> NDArray[np.float64]:
        losses, numbers = [], self._numbers
        if isinstance(self._examples, OnlyPlaces):
            numbers = numbers | {"keys": self._examples.keys(feed.epoch)}
        for shards in feed.batches:
            self.state, some = self._update(self.state, shards, feed.steps, numbers)
            losses.append(np.asarray(some, np.float64))
        return np.concatenate(losses)[: feed.steps]

    def _cut_fast(self, examples: ShuffledWindows) -> None:
        """On the device, if the text fits there. Else by a kernel, on several threads."""
        windows = examples.windows
        if windows.ids.nbytes < _TEXTS_SHARE * self._devices.memory and len(windows) < 2**31:
            self._examples = OnlyPlaces(**vars(examples))
            cut = Cut(windows.width, windows.across_lines, windows.bos_id)
            self._steps = replace(self._steps, cut=cut)
        else:
            from nnlm_jax.kernels.windows import CompiledWindows

            self._examples = replace(examples, windows=CompiledWindows(**vars(windows)))
            self._threads = min(cores(), _MOST_THREADS)

    def _convolves(self, state: State) -> bool:
        """Inside a loop, XLA takes 30 times as long over a convolution's gradient on a CPU."""
        batch = one_batch(self._examples, int(state.step))
        loss, key = self._steps.model.batch_loss, jax.eval_shape(jax.random.key, 0)
        return "conv_general" in str(jax.make_jaxpr(loss)(state.params, batch, key))

    def _most_numbers(self, state: State, first: PyTree) -> Numbers:
        text = {}
        if isinstance(examples := self._examples, OnlyPlaces):
            text = {"text": self._devices.replicate(examples.text()), "keys": examples.keys(0)}
        *wished, fewest = (numbers | text for numbers in self._steps.arguments())
        for numbers in wished:
            with suppress(Exception):  # any that is no tracer's fault comes again with the fewest
                self._update.program(state, first, 0, numbers)
                return numbers
        return fewest


class KernelUpdater:
    """The same step, by a model's kernel on the CPU."""

    name = "kernel"

    def __init__(
        self, kernel: Kernel, examples: Examples, seed: int, frozen: Frozen, devices: Devices
    ) -> None:
        self._kernel, self._examples, self._seed = kernel, examples, np.uint32(seed)
        self._frozen, self._devices = frozen, devices

    def __str__(self) -> str:
        return f"{self._devices}, by its kernel"

    @cached_property
    def state(self) -> State:
        return State(np.int32(self._step), *self._kernel.unload())  # type: ignore[arg-type]

    def begin(self, state: State) -> None:
        step, params, moments = jax.device_get(state)
        check_step_fits(self._kernel.size(params, self._examples.per_step), self._devices)
        self._step = int(step)
        self._kernel.load(params, moments, self._frozen, self._examples.per_step)
        with ThreadPoolExecutor(1) as thread:  # XLA compiles there, while Numba does here
            thread.submit(self._bits, self._step)
            self.update(self.feed(self._step, 0))

    def feed(self, step: int, count: int) -> Feed:
        ours = batches(self._examples, step, count)
        bits = self._bits(step)[:count] if count else np.zeros(0, np.uint32)
        tokens = round(ours["weight"].sum(dtype=np.float64))
        return Feed(count, tokens, self._kernel.prepared(ours, step + np.arange(count), bits))

    def update(self, feed: Feed) -> NDArray[np.float64]:
        vars(self).pop("state", None)
        self._step += feed.steps
        return self._kernel.run(feed.batches)

    def _bits(self, step: int) -> NDArray[np.uint32]:
        """For a whole call, however few steps it takes, so that one program serves."""
        return np.asarray(_random_bits(self._seed, step + np.arange(self._examples.steps_per_call)))


@jax.jit
def _random_bits(seed: Array, steps: Array) -> Array:
    return jax.vmap(lambda step: jax.random.bits(step_key(seed, step)))(steps)
