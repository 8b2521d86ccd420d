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
from io import StringIO
from itertools import chain, count, cycle, islice
from subprocess import PIPE, Popen
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.text import Piece, with_plain_spaces
from nnlm_jax.data.vocab import BOS, EOS
from nnlm_jax.support import machine
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import map_ahead

PORTION_SIZE = 1 << 22  # characters, or tokens
PORTIONS_ALONE = 2  # before workers are worth starting
_MOST_WORKERS = 8  # more would only wait for the parent, which reads the text

# Between two parts of a text, as a piece and then as a token. No text has either.
BREAK, MARK = "\0", ""

T = TypeVar("T", bound=Sized)
Job = list[Piece]


class Portion(NamedTuple):
    types: list[str]
    tokens: NDArray[np.int32]  # as indices into `types`


def portion_of(stream: Iterable[list[str]]) -> Portion:
    places: defaultdict[str, int] = defaultdict(count().__next__)
    tokens = array("i")
    for some in stream:
        tokens.fromlist(list(map(places.__getitem__, some)))
    return Portion(list(places), np.frombuffer(tokens, np.int32))


def grouped(items: Iterable[T]) -> Iterator[list[T]]:
    """The items, about `PORTION_SIZE` of their length at a time."""
    group, size = [], 0
    for item in items:
        group.append(item)
        if (size := size + len(item) + 1) >= PORTION_SIZE:
            yield group
            group, size = [], 0
    yield group


def tokenised(pieces: Iterable[Piece], tokenizer: Tokenizer) -> Iterator[Portion]:
    """With a `</s>` for every line break, even after a blank line, and with any `<s>`."""
    jobs = grouped(pieces)
    if tokenizer.name == "whitespace" and not any(tokenizer.lists):
        yield from map_ahead(lambda job: _at_white_space(job, tokenizer), jobs)
        return
    size, cores = 0, machine.cores()
    for job in jobs:
        yield _tokenise(job, tokenizer)
        size += sum(map(len, job))
        if size >= PORTIONS_ALONE * PORTION_SIZE and cores > 1:
            yield from _by_workers(jobs, tokenizer, min(cores, _MOST_WORKERS))


def _tokenise(job: Job, tokenizer: Tokenizer) -> Portion:
    def tokens(piece: Piece) -> Iterable[list[str]]:
        if isinstance(piece, list) or piece == BREAK:
            return [[MARK] if piece == BREAK else tokenizer(piece)]
        return (tokenizer(line) + [EOS] * line.endswith("\n") for line in StringIO(piece, "\n"))

    return portion_of(chain.from_iterable(map(tokens, job)))


def _at_white_space(job: Job, tokenizer: Tokenizer) -> Portion:
    """The same result as `_tokenise`, with no Python object for each token."""
    pieces = [piece for piece in job if isinstance(piece, str)]
    if len(pieces) < len(job):
        return _tokenise(job, tokenizer)
    text = with_plain_spaces(tokenizer.normalised(" ".join([*pieces, ""])))
    spelt = text.replace("\n", f" {EOS} ").encode()
    # Each word with the space after it. Arrow's own splitting would copy the text, and its own
    # conversions would import pandas.
    ends = np.flatnonzero(np.frombuffer(spelt, np.uint8) == 32)
    np.add(ends, 1, out=(edges := np.zeros(len(ends) + 1, np.int32))[1:], casting="unsafe")
    words = pa.StringArray.from_buffers(len(ends), pa.py_buffer(edges), pa.py_buffer(spelt))
    found = pc.dictionary_encode(words, memory_pool=pa.system_memory_pool())
    if not len(found):
        return portion_of([])
    _, offsets, letters = found.dictionary.buffers()
    types = str(letters[: np.frombuffer(offsets, np.int32)[len(found.dictionary)]], "utf-8").split(
        " "
    )[:-1]
    for odd, token in (("", BOS), (BREAK, MARK)):  # the first lies between two spaces
        if odd in types:
            types[types.index(odd)] = token
    return Portion(types, np.frombuffer(found.indices.buffers()[1], np.int32, len(found)))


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
