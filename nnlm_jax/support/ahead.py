"""Work that runs on threads, a little ahead of whoever takes its results."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 2  # more would wait for Python's lock


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`. Unlike a pool's, it holds only a few items at a time."""
    with ThreadPoolExecutor(_THREADS) as pool:
        begun: deque[Future[R]] = deque()
        for item in items:
            begun.append(pool.submit(function, item))
            if len(begun) > _THREADS:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
