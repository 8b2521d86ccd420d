"""Several processes as one run, through `jax.distributed`. A lone process is a group of one."""

import atexit
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import jax

from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError

_PATIENCE_SECONDS = 30  # for a heartbeat, and for the others to exit
_WEEK_MS = 7 * 24 * 3600 * 1000  # a dead process is found by its heartbeat, not by this
_LOOPBACK = ("localhost:", "127.", "[::1]:")

_rounds = count()


class Halted(UserError):
    """Another process has failed."""


def processes() -> int:
    return _runtime().num_processes if jax.distributed.is_initialized() else 1


def leads() -> bool:
    """Whether this is the process that writes."""
    return processes() == 1 or _runtime().process_id == 0


def join(config: TrainConfig, out: str) -> None:
    """Meets the other processes, if the settings or the cluster say that there are any."""
    if jax.distributed.is_initialized() or config.processes == 1:
        return
    given = [config.coordinator, config.processes, config.process_id]
    slurm = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    asked = given != [None] * 3
    if not (asked or slurm or "TPU_ML_PLATFORM" in os.environ):  # JAX sets it on a TPU host
        return
    if None in given and asked and not slurm:
        raise UserError("Give all three of --coordinator, --processes and --process-id.")
    address = config.coordinator or ""
    if address and not address.rpartition(":")[2].isdecimal():
        raise UserError(f"--coordinator must be HOST:PORT, as in node1:7000, not {address!r}.")

    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    gpus = jax.config.values["jax_cuda_visible_devices"]
    try:
        jax.distributed.initialize(
            config.coordinator,
            config.processes,
            config.process_id,
            cluster_detection_method="slurm" if slurm else "deactivate" if asked else None,
            coordinator_bind_address=address if address.startswith(_LOOPBACK) else None,
            heartbeat_timeout_seconds=_PATIENCE_SECONDS,
            shutdown_timeout_seconds=_PATIENCE_SECONDS,
        )
    except (RuntimeError, ValueError) as error:
        if asked:
            raise UserError(f"This process can't join the others: {error}") from error
        log.warning(f"training alone, as this process can't join any others: {error}")
        return
    if not asked and len(set(gather(out))) == processes():  # each task has a run of its own
        jax.distributed.shutdown()
        _runtime().process_id, _runtime().num_processes = 0, 1
        jax.config.update("jax_cuda_visible_devices", gpus)


def gather(value: Any = None) -> list[Any]:
    """Waits for all the processes, and gives each one's value, which must fit JSON."""
    if processes() == 1:
        return [value]
    round_ = _publish({"value": value})
    said = [
        json.loads(_runtime().client.blocking_key_value_get(_key(round_, i), _WEEK_MS))
        for i in range(processes())
    ]
    for i, each in enumerate(said):
        if "error" in each:
            raise Halted(f"Process {i} has stopped: {each['error']}")
    # All have come to this round, so all have read the last.
    _runtime().client.key_value_delete(_key(round_ - 1, _runtime().process_id))
    return [each["value"] for each in said]


def check_alike(facts: dict[str, Any]) -> None:
    first, *others = gather(facts)
    for i, other in enumerate(others, 1):
        if differing := [name for name in first if other.get(name) != first[name]]:
            raise UserError(f"Processes 0 and {i} differ in {', '.join(differing)}.")


@contextmanager
def together() -> Iterator[None]:
    """A failure in one process becomes a message in the others, and not a wait without end."""
    if processes() == 1:
        yield
        return
    level = log.level
    log.setLevel(level if leads() else "WARNING")
    try:
        yield
    except Halted:
        raise
    except Exception as error:
        cause = error.__cause__ or error
        if "Gloo" in str(cause) and not isinstance(cause, UserError):  # CPUs' collectives
            atexit.register(os._exit, 1)  # JAX's own exit would wait for the lost process
            raise Halted(
                "Another process has stopped; see its log. The same commands resume the run."
            ) from error
        _publish({"error": str(error)})
        raise
    finally:
        log.setLevel(level)


def _runtime() -> Any:
    """Its key-value store has no public name. A lone process never comes here."""
    from jax._src import distributed

    return distributed.global_state


def _publish(said: dict[str, Any]) -> int:
    round_ = next(_rounds)
    _runtime().client.key_value_set(_key(round_, _runtime().process_id), json.dumps(said))
    return round_


def _key(round_: int, process: int) -> str:
    return f"nnlm_jax/{round_}/{process}"
