"""An updater holds the weights and takes the steps. The loop doesn't know how."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import count as count_from
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from nnlm_jax.data.batches.examples import Batches, Examples, batches
from nnlm_jax.data.batches.windows import ShuffledWindows
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.kernels import Kernel
from nnlm_jax.layers.fast_paths import has_declared, tracing
from nnlm_jax.models.base import Batch, TrainedModel
from nnlm_jax.models.configs import TrainConfig, with_attributes
from nnlm_jax.support.machine import cores
from nnlm_jax.training import hosts
from nnlm_jax.training.cutting import Cut, OnlyPlaces
from nnlm_jax.training.devices import Devices, as_on_first_device, check_step_fits, device_count
from nnlm_jax.training.step import Frozen, State, make_step, many, rounds_of, step_key

_MATMUL_PRECISIONS = {"float32": "highest", "tf32": "tensorfloat32"}
# Without these, a GPU adds in whatever order its threads come, and picks kernels by timing them.
_DETERMINISTIC = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_autotune_level": 0}
_TEXTS_SHARE = 0.1  # of a device's memory, at most
_MOST_THREADS = 8
_TRAININGS_BETWEEN_CLEARINGS = 10

_trainings = count_from(1)


class Feed(NamedTuple):
    steps: int
    tokens: list[float]  # of each step, in this process
    batches: Any  # in the form that its updater takes
    epoch: int = 0


class Updater(Protocol):
    name: str  # as --updater has it; `str` of an updater says where it runs

    @property
    def state(self) -> State:
        """As it stands, until the next `update`."""

    def compile(self, shapes: State) -> None:
        """As much as it can without the weights, which may be in the making meanwhile."""

    def begin(self, state: State) -> None:
        """Takes the state over, and warms up, so that the clock sees only training."""

    def feed(self, step: int, count: int) -> Feed:
        """What `count` steps from `step` need. It runs on a thread, beside `update`."""

    def update(self, feed: Feed) -> NDArray[np.float64]:
        """Takes those steps, and gives each one's loss, summed over all processes' examples."""


@dataclass(frozen=True)
class Steps:
    """Many steps as one pure function, which `pmap` compiles."""

    model: TrainedModel
    config: TrainConfig  # with its artifacts
    vocab: Vocab
    total: int
    batch_size: int
    frozen: Frozen
    looped: bool = True  # else a call takes one step, with no loop around it
    matmul_precision: str | None = None  # of float32 products. By default, JAX's
    cut: Cut | None = None  # makes the examples, where the batches have only their places
    on_cpu: bool = True

    def __call__(self, state: State, batches: Batch, count: Any, inputs: dict[str, Any]) -> Any:
        if self.cut:
            batches = self.cut(inputs["text"], inputs["keys"], batches)
        config = with_attributes(self.config, **inputs.get("rates", {}))
        optimizer = config.make_optimizer(self.model, self.vocab, inputs.get("steps", self.total))
        seed, precision = inputs["seed"], self.matmul_precision
        exchanged = "bfloat16" if config.precision == "bfloat16" else "float32"
        step = make_step(self.model, optimizer, seed, self.batch_size, self.frozen, exchanged)
        with (
            jax.default_matmul_precision(precision) if precision else nullcontext(),
            tracing(self.on_cpu),
        ):
            if self.looped:
                state, losses = many(step)(state, batches, count)
            else:
                state, losses = step(state, jax.tree.map(lambda array: array[0], batches))
        if not self.on_cpu and device_count() > 1 and rounds_of(optimizer).replicas == 1:
            state = as_on_first_device(state)  # each adds up rows in its own order, so they'd drift
        return state, losses.reshape(-1)

    def hyperparameters(self) -> dict[str, Any]:
        """Those to pass as arguments, so that a sweep's trials share one compiled step."""
        config, seed = self.config, {"seed": np.uint32(self.config.seed)}
        if not has_declared(type(config).optimizer, "traced_rates"):
            return seed
        values = {name: getattr(config, name) for name in config.names("rate")}
        rates = {name: np.float32(rate) for name, rate in values.items() if rate is not None}
        return seed | {"rates": rates, "steps": np.int32(self.total)}


class PmapUpdater:
    """The model's own step, compiled by XLA, with each batch spread over the devices."""

    name = "pmap"
    state: State

    def __init__(self, steps: Steps, examples: Examples, devices: Devices) -> None:
        self._examples, self._devices = examples, devices
        self._threads = 1  # that cut its batches
        self._first: Any = None  # a batch, once it has compiled
        if devices.are_cpus:
            self._steps = replace(steps, looped=has_declared(type(steps.config), "looped_steps"))
        else:
            precision = _MATMUL_PRECISIONS.get(str(steps.config.precision))
            self._steps = replace(steps, matmul_precision=precision, on_cpu=False)
            if isinstance(examples, ShuffledWindows):
                self._cut_fast(examples)
        self._update, self._inputs = devices.updating(self._steps.__call__), steps.hyperparameters()
        if isinstance(self._examples, OnlyPlaces):
            self._inputs |= {"text": self._examples.text(), "keys": self._examples.keys(0)}

    def __str__(self) -> str:
        return str(self._devices)

    def compile(self, shapes: State) -> None:
        if hosts.processes() == 1:  # else `pmap` must see real arrays, to join them over the hosts
            self._compile(self._devices.replicated(shapes))

    def begin(self, state: State) -> None:
        self.state = self._devices.replicate(state)
        if self._first is None:
            self._compile(self.state)
        if self._steps.looped:  # a call of no steps, which warms it up
            self.state, _ = self._update(self.state, self._first, 0, self._inputs)

    def _compile(self, state: State) -> None:
        if next(_trainings) % _TRAININGS_BETWEEN_CLEARINGS == 0:
            jax.clear_caches()  # else JAX keeps all that `pmap` has ever compiled
        if "text" in self._inputs:
            self._inputs["text"] = self._devices.replicate(self._inputs["text"])
        (self._first,) = self.feed(0, 1).batches
        lowered = self._update.lower(state, self._first, 0, self._inputs)
        options = _DETERMINISTIC if self._steps.config.deterministic else None
        if self._steps.on_cpu:
            options = _cpu_options() if hosts.processes() == 1 else None
        compiled = lowered.compile(options)
        if options:  # `pmap` takes no options, so its own call would compile without them
            self._update = compiled
        if sizes := compiled.memory_analysis():
            check_step_fits(sizes.argument_size_in_bytes + sizes.temp_size_in_bytes, self._devices)

    def lowered(self, state: State) -> jax.stages.Lowered:
        """The program of a full call, to study. The state may be only shapes."""
        return self._update.lower(state, *self.feed(0, 1).batches, None, self._inputs)

    def feed(self, step: int, count: int) -> Feed:
        """The feed's batches are a list, with the shards of each call."""
        examples = self._examples
        ours = batches(examples, step, count, self._devices.share(examples.per_step), self._threads)
        size = self._steps_per_call
        calls = (
            {k: array[i : i + size] for k, array in ours.items()} for i in range(0, count, size)
        )
        shards = [self._devices.shard(call, size, examples.per_step) for call in calls]
        return Feed(count, _tokens(ours), shards, step // examples.steps_per_epoch)

    def update(self, feed: Feed) -> NDArray[np.float64]:
        losses, inputs = [], self._inputs
        if isinstance(self._examples, OnlyPlaces):
            inputs = inputs | {"keys": self._examples.keys(feed.epoch)}
        # Full calls have a program of their own, whose bits may differ from the other's.
        has_two = not (self._steps.on_cpu or self._steps.config.deterministic)
        count = None if has_two and feed.steps == self._steps_per_call else feed.steps
        for shards in feed.batches:
            self.state, some = self._update(self.state, shards, count, inputs)
            losses.append(np.asarray(some, np.float64))
        return np.concatenate(losses)[: feed.steps]

    @property
    def _steps_per_call(self) -> int:
        examples = self._examples
        return min(examples.steps_per_call, examples.steps_per_epoch) if self._steps.looped else 1

    def _cut_fast(self, examples: ShuffledWindows) -> None:
        """Cuts windows on the device if the text fits there, and else by a kernel, on threads."""
        windows = examples.windows
        if windows.ids.nbytes < _TEXTS_SHARE * self._devices.memory and len(windows) < 2**31:
            self._examples = OnlyPlaces(**vars(examples))
            cut = Cut(windows.width, windows.across_lines, windows.bos_id, examples.shuffle)
            self._steps = replace(self._steps, cut=cut)
        else:
            from nnlm_jax.kernels.windows import CompiledWindows

            self._examples = replace(examples, windows=CompiledWindows(**vars(windows)))
            self._threads = min(cores(), _MOST_THREADS)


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

    def compile(self, shapes: State) -> None:
        self._bits(0)

    def begin(self, state: State) -> None:
        step, params, moments = jax.device_get(state)
        check_step_fits(self._kernel.size(params, self._examples.per_step), self._devices)
        self._step = int(step)
        self._kernel.load(params, moments, self._frozen, self._examples.per_step)
        self._bits(self._step)
        self.update(self.feed(self._step, 0))

    def feed(self, step: int, count: int) -> Feed:
        """The feed's batches are a list, with the steps that each of the feeders has prepared."""
        bits = self._bits(step) if count else np.zeros(0, np.uint32)

        def prepared(first: int, stop: int) -> tuple[list[float], Any]:
            steps = np.arange(first, stop)
            ours = batches(self._examples, step + first, len(steps))
            return _tokens(ours), self._kernel.prepared(ours, step + steps, bits[steps])

        feeders = min(self._kernel.feeders, count) or 1
        edges = [count * n // feeders for n in range(feeders + 1)]
        with ThreadPoolExecutor(feeders) as pool:  # the first part needs no new thread
            others = pool.map(prepared, edges[1:-1], edges[2:])
            tokens, parts = zip(prepared(*edges[:2]), *others, strict=True)
        return Feed(count, sum(tokens, []), parts)

    def update(self, feed: Feed) -> NDArray[np.float64]:
        vars(self).pop("state", None)
        self._step += feed.steps
        return np.concatenate([self._kernel.run(part) for part in feed.batches])

    def _bits(self, step: int) -> NDArray[np.uint32]:
        """For a whole call, however few steps it takes, so that one program serves."""
        return np.asarray(_random_bits(self._seed, step + np.arange(self._examples.steps_per_call)))


@cache
def _cpu_options() -> dict[str, Any] | None:
    """In the order that needs least memory, a step stays in the cache, and is a tenth faster."""
    options: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    with suppress(jax.errors.JaxRuntimeError):  # XLA renames its options
        jax.jit(lambda: None).lower().compile(options)
        return options
    return None


def _tokens(steps: Batches) -> list[float]:
    return steps["weight"].sum(tuple(range(1, steps["weight"].ndim)), np.float64).tolist()


@jax.jit
def _random_bits(seed: Array, steps: Array) -> Array:
    return jax.vmap(lambda step: jax.random.bits(step_key(seed, step)))(steps)
