"""Tokenises text a portion at a time, on several cores once the text has proved long.

Arrow splits at white space, on threads. Other tokenizers run in subprocesses, each with its own
pipes. A `multiprocessing` pool would fork JAX's threads or run the user's script again. loky's does
neither, but it hangs if a worker is killed while sending a result, and its workers outlive a killed
parent.
"""

import os
import pickle
import sys
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, suppress
from itertools import chain, count, cycle, islice
from subprocess import PIPE, Popen
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nnlm_jax.data.text import Piece
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import BOS, EOS
from nnlm_jax.support import machine
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import map_ahead

PORTION_SIZE = 1 << 22  # characters, or tokens
PORTIONS_ALONE = 2  # before workers are worth starting
_MOST_WORKERS = 8  # more would only wait for the parent, which reads the text

T = TypeVar("T", bound=Sized)
Job = tuple[int, list[Piece]]


class Portion(NamedTuple):
    part: int
    types: list[str]
    tokens: NDArray[np.int32]  # as indices into `types`


def portion_of(part: int, stream: Iterable[list[str]]) -> Portion:
    places: defaultdict[str, int] = defaultdict(count().__next__)
    tokens = array("i")
    for some in stream:
        tokens.fromlist(list(map(places.__getitem__, some)))
    return Portion(part, list(places), np.frombuffer(tokens, np.int32))


def grouped(parts: Iterable[Iterable[T]]) -> Iterator[tuple[int, list[T]]]:
    """Each part's number with its items, about `PORTION_SIZE` of their length at a time."""
    for part, items in enumerate(parts):
        group, size = [], 0
        for item in items:
            group.append(item)
            if (size := size + len(item) + 1) >= PORTION_SIZE:
                yield part, group
                group, size = [], 0
        yield part, group


def tokenised(parts: Iterable[Iterable[Piece]], tokenizer: Tokenizer) -> Iterator[Portion]:
    """Portions are tokenised independently, so one may begin with a redundant `</s>`."""
    jobs = grouped(chain(pieces, ["\n"]) for pieces in parts)
    if tokenizer.name == "whitespace" and not any(tokenizer.lists):
        yield from map_ahead(lambda job: _at_white_space(job, tokenizer), jobs)
        return
    size, cores = 0, machine.cores()
    for job in jobs:
        yield _tokenise(job, tokenizer)
        size += sum(map(len, job[1]))
        if size >= PORTIONS_ALONE * PORTION_SIZE and cores > 1:
            yield from _by_workers(jobs, tokenizer, min(cores, _MOST_WORKERS))


def _tokenise(job: Job, tokenizer: Tokenizer) -> Portion:
    return portion_of(job[0], tokenizer.stream(job[1], close=False, last=""))


def _at_white_space(job: Job, tokenizer: Tokenizer) -> Portion:
    """The same result as `_tokenise`, with no Python object for each token."""
    pieces = [piece for piece in job[1] if isinstance(piece, str)]
    if len(pieces) < len(job[1]):
        return _tokenise(job, tokenizer)
    lines = " ".join(f"{piece}{EOS}" if piece.endswith("\n") else piece for piece in pieces)
    text = f"{BOS} {tokenizer.normalised(lines)} {BOS}".encode()  # so `<s>` is the first type
    # Through buffers, as Arrow's own conversions would import pandas.
    edges, pool = pa.py_buffer(np.array([0, len(text)], np.int32)), pa.system_memory_pool()
    whole = pa.StringArray.from_buffers(1, edges, pa.py_buffer(text))
    words = pc.utf8_split_whitespace(whole, memory_pool=pool).values
    found = pc.dictionary_encode(words, memory_pool=pool)
    places = np.frombuffer(found.indices.buffers()[1], np.int32, len(found))
    types, tokens = found.dictionary.to_pylist()[1:], places[places > 0] - 1
    ends = tokens == (types.index(EOS) if EOS in types else -1)
    return Portion(job[0], types, np.delete(tokens, np.flatnonzero(ends[1:] & ends[:-1])))


def _by_workers(jobs: Iterator[Job], tokenizer: Tokenizer, most: int) -> Iterator[Portion]:
    first = list(islice(jobs, most))
    busy: deque[Any] = deque()
    try:
        with ExitStack() as stack:
            workers = [_start(stack, tokenizer) for _ in first]
            for worker, job in zip(cycle(workers), chain(first, jobs)):
                done = [pickle.load(busy.popleft().stdout)] if worker in busy else []
                _send(job, worker.stdin)
                busy.append(worker)
                yield from done
            yield from (pickle.load(worker.stdout) for worker in busy)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
        raise UserError("A process that tokenises has died. Is memory short?") from error


def _start(stack: ExitStack, tokenizer: Tokenizer) -> Any:
    worker: Any = Popen(
        [sys.executable, "-Pc", f"from {__name__} import serve; serve()"],
        stdin=PIPE,
        stdout=PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is for the parent alone
    )
    stack.enter_context(worker)
    _send(tokenizer.recipe, worker.stdin)
    return worker


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve() -> None:
    """A worker's main loop, which ends when either pipe closes."""
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        tokenizer = Tokenizer(*pickle.load(sys.stdin.buffer))
        while True:
            _send(_tokenise(pickle.load(sys.stdin.buffer), tokenizer), sys.stdout.buffer)
    os._exit(0)  # or Python would try the closed pipe again, and complain
