"""Several processes as one run, through `jax.distributed`. A lone process is a group of one.

Gradients travel by JAX's collectives. Signals, scores and error messages travel as lines of JSON,
over a socket from process 0 to each of the others, because JAX's own means lose too much (0.10):

- `jax.distributed.initialize` aborts the interpreter when a process fails to join, and can't be
  undone for Slurm tasks that turn out to be separate runs. Under Slurm it gives every task one GPU.
- `multihost_utils.process_allgather` fails where the processes have different numbers of devices,
  and hangs both sides when one reports an error while the other is inside a training step.

Process 0 makes a new secret each time, and a process joins by proving that it knows that secret.
`multiprocessing.connection` has such a handshake, but neither time limits nor IPv6.
"""

import atexit
import hmac
import json
import os
import re
import secrets
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from io import BufferedRWPair
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import psutil

from nnlm_jax.support.compilation import cache_no_programs
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError

JOIN_SECONDS = 300
_HELLO_SECONDS = 10  # for a new connection to say which process it is
_PATIENCE_SECONDS = 30  # for a heartbeat, and for the others to exit after a failure
_SHUTDOWN_SECONDS = 7 * 24 * 3600  # after training, process 0 may have much more to do
_LONGEST_LINE, _LONGEST_HELLO = 1 << 24, 1 << 14
_LOOPBACK = ("localhost", "127.", "::1")
_GARBLED = OSError, ValueError, TypeError, RecursionError
_NO_SECRET = (
    "This process can't read the secret in process 0's --out. Run them all as one user, with the "
    "same --out, on a disk that they share."
)
_LOST = "Another process has stopped; see its log. The same commands resume the run."


class HostOptions(Protocol):
    @property
    def coordinator(self) -> str | None: ...
    @property
    def processes(self) -> int | None: ...
    @property
    def process_id(self) -> int | None: ...


class _Hello(NamedTuple):
    """What a process says of itself as it connects."""

    rank: int
    size: int
    node: str = ""
    out: str = ""


class _PeerFailed(UserError):
    """Another process has sent its error message, or has gone without one."""


@dataclass(frozen=True)
class _Group:
    rank: int = 0
    size: int = 1
    links: tuple[BufferedRWPair, ...] = ()  # process 0 has one to each; the others have one to it
    on_this_node: int = 1  # how many of the processes
    outs: int = 1  # how many different folders they name

    def gather(self, value: Any) -> list[Any]:
        if self.rank:
            self.send({"value": value})
            return self.receive(self.links[0])
        values = [value, *map(self.receive, self.links)]
        self.send({"value": values})
        return values

    def send(self, message: dict[str, Any]) -> None:
        for link in self.links:
            with suppress(OSError):  # the next read will find the link broken
                _write(link, message)

    def close(self) -> None:
        for link in self.links:
            link.close()

    def receive(self, link: BufferedRWPair) -> Any:
        try:
            message = json.loads(link.readline(_LONGEST_LINE))
        except (OSError, ValueError) as error:
            self.close()
            raise _PeerFailed(_LOST) from error
        if "error" in message:
            if not self.rank:
                self.send(message)
            raise _PeerFailed(message["error"])
        return message["value"]


_group: _Group | None = None  # set once this process has looked for others


def processes() -> int:
    if _group:
        return _group.size
    return jax.process_count() if jax.distributed.is_initialized() else 1


def leads() -> bool:
    """Whether this is process 0, which writes the run's files."""
    return processes() == 1 or (_group.rank if _group else jax.process_index()) == 0


def join(options: HostOptions, out: str) -> None:
    """Joins the other processes, if the options or the cluster say that there are any."""
    global _group
    given = options.coordinator, options.processes, options.process_id
    if _group is None and options.processes != 1 and not jax.distributed.is_initialized():
        if given != (None,) * 3 or _slurm_tasks() > 1:
            try:
                _group = _rendezvous(*given, out)
            except (OSError, RuntimeError) as error:
                raise UserError(
                    f"This process can't join the others: {error}. To train alone, give "
                    "--processes 1."
                ) from error
        elif "TPU_ML_PLATFORM" in os.environ:  # JAX sets it on a TPU host
            with suppress(RuntimeError, ValueError):  # it is no pod, or JAX has started alone
                _start_jax()


def gather(value: Any = None) -> list[Any]:
    """Waits for all the processes, and returns each one's value, which must fit JSON."""
    return [value] if processes() == 1 else _connected_group().gather(value)


def check_alike(facts: dict[str, Any]) -> None:
    first, *others = gather(facts)
    for i, other in enumerate(others, 1):
        if differing := [name for name in first if other.get(name) != first[name]]:
            raise UserError(f"Processes 0 and {i} differ in {', '.join(differing)}.")


@contextmanager
def together() -> Iterator[None]:
    """Turns a failure in one process into a message in the others, so that they don't hang."""
    if processes() == 1:
        yield
        return
    # Only process 0 writes to JAX's cache. The others might wait for it to tune a GPU's program.
    cache_no_programs()
    level, group = log.level, _connected_group()
    log.setLevel(level if leads() else "WARNING")
    try:
        yield
    except Exception as error:
        cause = error.__cause__ or error
        in_a_collective = "Gloo" in str(cause) and not isinstance(cause, UserError)  # on CPUs
        if str(error) == _LOST or in_a_collective:
            atexit.register(os._exit, 1)  # JAX's own exit would wait for the lost process
            raise UserError(_LOST) from error
        if not isinstance(error, _PeerFailed):  # the others read this at their next gather
            group.send({"error": f"Process {group.rank} has stopped: {error}"})
        if hasattr(signal, "alarm"):  # a process inside a step never gathers, so don't wait for it
            atexit.register(signal.alarm, _PATIENCE_SECONDS)
        raise
    finally:
        log.setLevel(level)


def _rendezvous(address: Any, size: Any, rank: Any, out: str) -> _Group:
    """Connects the processes to one another, and then starts JAX's coordinator on the same port."""
    explicit, in_slurm = (address, size, rank) != (None,) * 3, _slurm_tasks() > 1
    if in_slurm:
        address, size = address or _slurm_coordinator(), size or _slurm_tasks()
        rank = int(os.environ["SLURM_PROCID"]) if rank is None else rank
    if None in (address, size, rank):
        raise UserError("Give all three of --coordinator, --processes and --process-id.")
    host, _, port = address.rpartition(":")
    if not (host := host.strip("[]")) or not port.isdecimal() or int(port) >= 1 << 16:
        raise UserError(f"--coordinator must be HOST:PORT, as in node1:7000, not {address!r}.")
    if rank >= size:
        raise OSError(f"--process-id must be below --processes, {size}")
    bind = address if host.startswith(_LOOPBACK) else os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    me, file = _Hello(rank, size, socket.gethostname(), out), Path(out, f".secret-{int(port)}")
    if rank:
        group = _connect(host, int(port), me, file.read_text)
    else:
        own = (bind or "").rpartition(":")[0].strip("[]")
        with _new_secret(file) as secret:
            group = _accept(
                _listen("" if own == "::" else own, int(port)), me, secret, not explicit
            )

    if in_slurm and (gpus := _slurm_gpus(group.on_this_node)):
        for maker in ("cuda", "rocm"):
            jax.config.update(f"jax_{maker}_visible_devices", ",".join(map(str, gpus)))
    if group.outs > 1:
        group.close()
        if explicit or group.outs < size:
            raise UserError("The processes differ in --out. Give them all the same one.")
        return _Group()  # each task has a run of its own
    _start_jax(
        address, size, rank, cluster_detection_method="deactivate", coordinator_bind_address=bind
    )
    return group


@contextmanager
def _new_secret(file: Path) -> Iterator[str]:
    """Only its owner can read the file. It goes afterwards, with any folder made for it."""
    made = [folder for folder in file.parents if not folder.exists()]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    try:
        file.touch(0o600, exist_ok=False)
        file.write_text(secret := secrets.token_hex())
        yield secret
    finally:
        with suppress(OSError):
            file.unlink()
            for folder in made:
                folder.rmdir()


def _proof(secret: str, rank: int) -> str:
    """It is of no use to one who overhears it, as a secret admits each rank only once."""
    return hmac.digest(secret.encode(), str(rank).encode(), "sha256").hex()


def _start_jax(*place: Any, **options: Any) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    options["heartbeat_timeout_seconds"] = _PATIENCE_SECONDS
    options["shutdown_timeout_seconds"] = _SHUTDOWN_SECONDS
    jax.distributed.initialize(*place, **options)


def _connected_group() -> _Group:
    """Where JAX joined the processes first, as on a TPU pod, it broadcasts address and secret."""
    global _group
    if _group is None:
        from jax.experimental.multihost_utils import broadcast_one_to_all

        me = _Hello(jax.process_index(), jax.process_count())
        # A host's name may resolve only on that host, so process 0 sends its IP address.
        host = "" if me.rank else socket.gethostbyname(socket.gethostname())
        server = None if me.rank else _listen(host, 0)
        sent = f"{host} {server.getsockname()[1]} {secrets.token_hex(32)}" if server else ""
        received = broadcast_one_to_all(np.frombuffer(sent.encode().ljust(96), np.uint8))
        host, port, secret = np.uint8(received).tobytes().decode().split()
        _group = (
            _accept(server, me, secret) if server else _connect(host, int(port), me, lambda: secret)
        )
    return _group


def _listen(host: str, port: int) -> socket.socket:
    """An empty `host` means all of this machine's addresses."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=4096, dualstack_ipv6=both)


def _accept(server: socket.socket, me: _Hello, secret: str, may_part: bool = False) -> _Group:
    """Process 0 waits for all the others to connect, and then frees the port.

    With `may_part`, a task that names another folder is heard without the secret, which it can't
    read. It learns only the two counts, and then no group trains together.
    """
    links, hellos = dict[int, BufferedRWPair](), {0: me}
    deadline = time.monotonic() + JOIN_SECONDS
    with server:
        while missing := sorted(set(range(me.size)) - hellos.keys()):
            if (left := deadline - time.monotonic()) <= 0:
                raise OSError(f"process {missing[0]} has not come in {JOIN_SECONDS} seconds")
            server.settimeout(left)
            with suppress(*_GARBLED), server.accept()[0] as connection:
                connection.settimeout(_HELLO_SECONDS)
                link = connection.makefile("rwb")
                proof, rank, size, node, out = json.loads(link.readline(_LONGEST_HELLO))
                parts = may_part and str(out) != me.out
                if not (parts or hmac.compare_digest(proof, _proof(secret, rank))):
                    _write(link, {"error": _NO_SECRET})
                elif rank not in missing or size != me.size:
                    reason = (
                        f"Process 0 expects {me.size} processes, each with its own --process-id."
                    )
                    _write(link, {"error": reason})
                else:
                    links[rank] = _without_timeout(connection, link)
                    hellos[rank] = _Hello(rank, size, str(node), str(out))
    nodes, outs = [x.node for x in hellos.values()], len({x.out for x in hellos.values()})
    for rank, link in links.items():
        _write(link, {"value": [nodes.count(hellos[rank].node), outs]})
    return _Group(0, me.size, tuple(links[x] for x in sorted(links)), nodes.count(me.node), outs)


def _connect(host: str, port: int, me: _Hello, secret: Callable[[], str]) -> _Group:
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        try:
            connection = socket.create_connection((host, port), _HELLO_SECONDS)
            break
        except OSError as error:
            if isinstance(error, socket.gaierror) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
    with connection:
        proof, link = "", _without_timeout(connection, connection.makefile("rwb"))
        with suppress(OSError):  # process 0 has written the secret by now, if to this folder
            proof = _proof(secret(), me.rank)
        _write(link, [proof, *me])
    group = _Group(me.rank, me.size, (link,))
    on_this_node, outs = group.receive(link)
    return replace(group, on_this_node=on_this_node, outs=outs)


def _without_timeout(connection: socket.socket, link: BufferedRWPair) -> BufferedRWPair:
    connection.settimeout(None)  # JAX's heartbeat detects a lost host
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _write(link: BufferedRWPair, message: Any) -> None:
    link.write(json.dumps(message).encode() + b"\n")
    link.flush()


def _slurm_tasks() -> int:
    """How many tasks of `srun` run this command.

    A command started from the shell of `srun -n 4 --pty bash` inherits the step's variables, but
    runs in task 0 alone. Unlike a task that Slurm starts, it has an ancestor with a terminal.
    """
    with suppress(psutil.Error):
        if "SLURM_PTY_PORT" in os.environ and any(p.terminal() for p in psutil.Process().parents()):
            return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def _slurm_coordinator() -> str:
    """The first node of a list such as node[07-09,12],other, at the port that JAX would choose."""
    nodes = re.sub(r"\[(\d+)[^]]*]", r"\1", os.environ["SLURM_STEP_NODELIST"])
    port = os.environ.get("JAX_COORDINATOR_PORT") or 61440 + int(os.environ["SLURM_JOB_ID"]) % 4096
    return os.environ.get("JAX_COORDINATOR_ADDRESS") or f"{nodes.partition(',')[0]}:{port}"


def _slurm_gpus(tasks_on_node: int) -> list[int] | None:
    """This task's share of the GPUs that it sees, or None if it should use all of them."""
    visible = len([name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name])
    # --gpus-per-task binds GPUs to tasks, unless --gpu-bind=none turns that off. Slurm 26.11
    # says so only in its TRES variables, as in gres/gpu:none+gres/nic:closest or cpu=4,gres/gpu=2.
    tres_binding = "".join(re.findall("gpu:([^+]*)", os.getenv("SLURM_TRES_BIND", "")))
    binding = os.getenv("SLURM_GPU_BIND") or tres_binding
    per_task = os.getenv("SLURM_GPUS_PER_TASK") or "gpu" in os.getenv("SLURM_TRES_PER_TASK", "")
    is_bound = not binding.endswith("none") if binding else per_task
    if is_bound or "JAX_LOCAL_DEVICE_IDS" in os.environ or not 1 < tasks_on_node <= visible:
        return None
    each = visible // tasks_on_node
    return [each * int(os.environ["SLURM_LOCALID"]) + i for i in range(each)]
