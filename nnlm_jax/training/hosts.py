"""Several processes as one run, through `jax.distributed`. A lone process is a group of one."""

import atexit
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import numpy as np

from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training import links, slurm
from nnlm_jax.training.links import Group, Halted, Lost

_PATIENCE_SECONDS = 30  # for a heartbeat, and for the others to exit after a failure
_WEEK = 7 * 24 * 3600  # for them to exit otherwise: process 0 may have more to do
_LOOPBACK = ("localhost", "127.", "::1")

_group: Group | None = None  # once this process has looked for others


def processes() -> int:
    if _group:
        return _group.size
    return jax.process_count() if jax.distributed.is_initialized() else 1


def leads() -> bool:
    """Whether this is the process that writes."""
    return processes() == 1 or (_group.rank if _group else jax.process_index()) == 0


def join(config: TrainConfig, out: str) -> None:
    """Meets the other processes, if the settings or the cluster say that there are any."""
    global _group
    given = config.coordinator, config.processes, config.process_id
    if _group is None and config.processes != 1 and not jax.distributed.is_initialized():
        if given != (None,) * 3 or slurm.tasks() > 1:
            try:
                _group = _met(*given, out)
            except (OSError, RuntimeError) as error:
                raise UserError(
                    f"This process can't join the others: {error}. To train alone, give "
                    "--processes 1."
                ) from error
        elif "TPU_ML_PLATFORM" in os.environ:  # JAX sets it on a TPU host
            with suppress(RuntimeError, ValueError):  # it is no pod, or JAX has started alone
                _start_jax()


def gather(value: Any = None) -> list[Any]:
    """Waits for all the processes, and gives each one's value, which must fit JSON."""
    return [value] if processes() == 1 else _linked().gather(value)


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
    level, group = log.level, _linked()
    log.setLevel(level if leads() else "WARNING")
    try:
        yield
    except Exception as error:
        cause = error.__cause__ or error
        in_a_collective = "Gloo" in str(cause) and not isinstance(cause, UserError)  # CPUs' own
        if isinstance(error, Lost) or in_a_collective:
            atexit.register(os._exit, 1)  # JAX's own exit would wait for the lost process
            raise Lost from error
        if not isinstance(error, Halted):
            group.fail(str(error))
        if hasattr(signal, "alarm"):  # one that is inside a step will never hear
            atexit.register(signal.alarm, _PATIENCE_SECONDS)
        raise
    finally:
        log.setLevel(level)


def _met(address: Any, size: Any, rank: Any, out: str) -> Group:
    """They meet before JAX does, as a join of its own that fails aborts the process."""
    asked, in_slurm = (address, size, rank) != (None,) * 3, slurm.tasks() > 1
    if in_slurm:
        address, size = address or slurm.coordinator(), size or slurm.tasks()
        rank = slurm.task() if rank is None else rank
    if None in (address, size, rank):
        raise UserError("Give all three of --coordinator, --processes and --process-id.")
    host, _, port = address.rpartition(":")
    if not (host := host.strip("[]")) or not port.isdecimal() or int(port) >= 1 << 16:
        raise UserError(f"--coordinator must be HOST:PORT, as in node1:7000, not {address!r}.")
    if rank >= size:
        raise OSError(f"--process-id must be below --processes, {size}")
    bind = address if host.startswith(_LOOPBACK) else os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    if rank:
        group = links.joined(host, int(port), rank, size)
    else:
        own = (bind or "").rpartition(":")[0].strip("[]")
        group = links.hosted(links.listening("" if own == "::" else own, int(port)), size)

    nodes, outs = zip(*group.gather([socket.gethostname(), out]), strict=True)
    if in_slurm and (gpus := slurm.own_gpus(nodes.count(nodes[rank]))):
        for maker in ("cuda", "rocm"):
            jax.config.update(f"jax_{maker}_visible_devices", ",".join(map(str, gpus)))
    if not asked and len(set(outs)) == size:  # each task has a run of its own
        group.close()
        return Group()
    _start_jax(
        address, size, rank, cluster_detection_method="deactivate", coordinator_bind_address=bind
    )
    return group


def _start_jax(*place: Any, **options: Any) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    options |= {"heartbeat_timeout_seconds": _PATIENCE_SECONDS, "shutdown_timeout_seconds": _WEEK}
    jax.distributed.initialize(*place, **options)


def _linked() -> Group:
    """Where JAX has met the others first, as on a pod, it carries the address to them."""
    global _group
    if _group is None:
        from jax.experimental.multihost_utils import broadcast_one_to_all

        rank, size = jax.process_index(), jax.process_count()
        # A host's name may resolve only on that host, so it sends its address.
        host = "" if rank else socket.gethostbyname(socket.gethostname())
        server = None if rank else links.listening(host, 0)
        ours = f"{host}:{server.getsockname()[1]}" if server else ""
        told = broadcast_one_to_all(np.frombuffer(ours.encode().ljust(32), np.uint8))
        host, port = np.uint8(told).tobytes().decode().split(":")
        _group = links.hosted(server, size) if server else links.joined(host, int(port), rank, size)
    return _group
