"""Lines of JSON between process 0 and each of the others. JAX has no public way to say a word."""

import json
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedRWPair
from typing import Any

from nnlm_jax.support.errors import UserError

JOIN_SECONDS = 300
_HELLO_SECONDS = 10
_LONGEST_LINE = 1 << 24


class Halted(UserError):
    """Another process has failed."""


class Lost(Halted):
    def __init__(self) -> None:
        super().__init__(
            "Another process has stopped; see its log. The same commands resume the run."
        )


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    links: tuple[BufferedRWPair, ...] = ()  # process 0's to each other in turn, or another's to it

    def gather(self, value: Any) -> list[Any]:
        if self.rank:
            self._tell({"value": value})
            return self._heard(self.links[0])
        values = [value, *map(self._heard, self.links)]
        self._tell({"value": values})
        return values

    def fail(self, reason: str) -> None:
        """It waits for nobody. The others hear of it when they next gather."""
        self._tell({"error": f"Process {self.rank} has stopped: {reason}"})

    def close(self) -> None:
        for link in self.links:
            link.close()

    def _tell(self, message: dict[str, Any]) -> None:
        for link in self.links:
            with suppress(OSError):  # reading will show it
                _send(link, message)

    def _heard(self, link: BufferedRWPair) -> Any:
        try:
            message = json.loads(link.readline(_LONGEST_LINE))
        except (OSError, ValueError) as error:
            self.close()
            raise Lost from error
        if "error" in message:
            if not self.rank:
                self._tell(message)
            raise Halted(message["error"])
        return message["value"]


def listening(host: str, port: int) -> socket.socket:
    """With no host, on all of this one's addresses."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=4096, dualstack_ipv6=both)


def hosted(server: socket.socket, size: int) -> Group:
    """It gives the port up once all have come."""
    links: dict[int, BufferedRWPair] = {}
    deadline = time.monotonic() + JOIN_SECONDS
    with server:
        while missing := sorted(set(range(1, size)) - links.keys()):
            if (left := deadline - time.monotonic()) <= 0:
                raise OSError(f"process {missing[0]} has not come in {JOIN_SECONDS} seconds")
            server.settimeout(left)
            with suppress(OSError, ValueError, TypeError), server.accept()[0] as connection:
                connection.settimeout(_HELLO_SECONDS)
                rank, their_size = json.loads((link := connection.makefile("rwb")).readline(100))
                if rank in missing and their_size == size:
                    links[rank] = _kept(connection, link)
                else:
                    reason = f"Process 0 expects {size} processes, each with its own --process-id."
                    _send(link, {"error": reason})
    return Group(0, size, tuple(links[rank] for rank in sorted(links)))


def joined(host: str, port: int, rank: int, size: int) -> Group:
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        try:
            with socket.create_connection((host, port), _HELLO_SECONDS) as connection:
                _send(link := connection.makefile("rwb"), [rank, size])
                return Group(rank, size, (_kept(connection, link),))
        except OSError as error:
            if isinstance(error, socket.gaierror) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def _kept(connection: socket.socket, link: BufferedRWPair) -> BufferedRWPair:
    connection.settimeout(None)  # a lost host is found by JAX's heartbeat
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _send(link: BufferedRWPair, message: Any) -> None:
    link.write(json.dumps(message).encode() + b"\n")
    link.flush()
