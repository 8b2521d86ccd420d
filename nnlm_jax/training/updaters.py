"""An updater holds the weights and takes the steps. The loop doesn't know how."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from nnlm_jax.data.batches.examples import Examples, batches
from nnlm_jax.models.base import Batch, TrainedModel
from nnlm_jax.models.configs import Blueprint
from nnlm_jax.training.capacity import check_step_fits
from nnlm_jax.training.devices import Devices
from nnlm_jax.training.programs import Shared
from nnlm_jax.training.step import Frozen, State, make_step, many

Numbers = dict[str, Any]


class Feed(NamedTuple):
    steps: int
    tokens: int  # this process's
    batches: Any  # in the form that its updater takes


class Updater(Protocol):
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

    def __call__(self, state: State, batches: Batch, count: Array, numbers: Numbers) -> Any:
        optimizer = self.blueprint.optimizer(numbers.get("steps", self.total), **numbers["rates"])
        step = make_step(self.model, optimizer, numbers["seed"], self.batch_size, self.frozen)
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

    state: State

    def __init__(self, steps: Steps, examples: Examples, devices: Devices) -> None:
        self._steps, self._examples, self._devices = steps, examples, devices
        self._update: Shared = devices.updating(steps)

    def begin(self, state: State) -> None:
        state, first = self._devices.replicate(state), self.feed(int(state.step), 1).batches
        self._numbers = self._most_numbers(state, first)
        check_step_fits(self._update.program(state, first, 0, self._numbers).bytes, self._devices)
        self.state, _ = self._update(state, first, 0, self._numbers)

    def feed(self, step: int, count: int) -> Feed:
        examples = self._examples
        ours = batches(examples, step, count, self._devices.share(examples.per_step))
        room = min(examples.steps_per_call, examples.steps_per_epoch)
        tokens = round(ours["weight"].sum(dtype=np.float64))
        return Feed(count, tokens, self._devices.shard(ours, room, examples.per_step))

    def update(self, feed: Feed) -> NDArray[np.float64]:
        self.state, losses = self._update(self.state, feed.batches, feed.steps, self._numbers)
        return np.asarray(losses, np.float64)[: feed.steps]

    def _most_numbers(self, state: State, first: PyTree) -> Numbers:
        *wished, fewest = self._steps.arguments()
        for numbers in wished:
            with suppress(Exception):  # any that is no tracer's fault comes again with the fewest
                self._update.program(state, first, 0, numbers)
                return numbers
        return fewest
