"""Holds Ctrl-C and SIGTERM back until the loop has saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


class _Abandoned(BaseException):
    pass


@dataclass
class Stop:
    signal: int = 0  # the number of the one that has come
    abandons: bool = False

    def unless_signalled(self, work: Callable[[], T]) -> T | None:
        """For long work that a signal needn't wait for."""
        try:
            try:
                self.abandons = True
                return None if self.signal else work()
            finally:
                self.abandons = False
        except _Abandoned:
            return None


@contextmanager
def deferred_stop() -> Iterator[Stop]:
    """Notes a signal, and delivers it on exit. A second one acts at once."""
    stop = Stop()
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if in_main_thread else []
    handlers = {number: signal.getsignal(number) for number in numbers}
    handlers = {n: h for n, h in handlers.items() if h not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        stop.signal = number
        restore()
        if stop.abandons:
            raise _Abandoned

    for number in handlers:
        signal.signal(number, note)
    try:
        yield stop
    finally:
        restore()
    if stop.signal:
        signal.raise_signal(stop.signal)
