"""GloVe's examples: how often words stand near each other, counted on disk and cached."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnlm_jax.data import cache
from nnlm_jax.data.batches.examples import Batches, Places, shuffled
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS_ID, UNK_ID
from nnlm_jax.support.console import progress
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.machine import map_ahead

CELLS = 16  # in a group, which shares its word, so that the word's row is fetched once
GROUP = np.dtype([("word", "i4"), ("contexts", "i4", CELLS), ("counts", "f4", CELLS)])

_CELLS_PER_CALL = 1 << 20
_NEIGHBOURS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class ShuffledCells:
    """Every non-zero cell once an epoch. A word's last group is filled up with counts of 0."""

    groups: np.ndarray
    per_step: int
    seed: int

    @property
    def batch_size(self) -> int:
        return self.per_step * CELLS

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.groups) // self.per_step)

    @property
    def steps_per_call(self) -> int:
        return max(_CELLS_PER_CALL // self.batch_size, 1)

    def at(self, epoch: int, places: Places) -> Batches:
        size = len(self.groups)
        groups = self.groups.take(shuffled(places % size, size, self.seed, epoch))
        groups["counts"][places >= size] = 0
        batches = {name: groups[name] for name in ("word", "contexts", "counts")}
        return batches | {"weight": (batches["counts"] > 0).sum(-1, np.float32)}


def cell_groups(text: Split, vocab_size: int, window: int) -> np.ndarray:
    """The symmetric matrix X as an array of GROUP. Two words d apart in a line add 1/d to it.

    As in GloVe's own program, words outside the vocabulary are dropped before distances are taken.
    """

    def write(folder: Path) -> None:
        with (folder / "groups").open("wb") as file:
            # Scratch files go beside the entry, and vanish once it is whole.
            ids = _spaced(text.ids, window, folder.parent / "ids")
            for groups in _rows(ids, vocab_size, window, folder.parent / "positions"):
                file.write(groups.tobytes())
            if not file.tell():
                raise UserError("No line of the text has two words of the vocabulary.")

    about = f"co-occurrences of {vocab_size:,} words, within {window}"
    folder = cache.kept(("cooccurrences", text.digest, window), about, write)
    return np.asarray(np.memmap(folder / "groups", GROUP, "r"))


def cooccurrence_matrix(text: Split, vocab_size: int, window: int) -> sparse.csr_array:
    """X, with a row and a column for each id."""
    groups = cell_groups(text, vocab_size, window)
    filled = groups["counts"] > 0
    starts = np.append(0, np.bincount(groups["word"], filled.sum(1), vocab_size).cumsum())
    cells = groups["counts"][filled], groups["contexts"][filled], starts.astype(int)
    return sparse.csr_array(cells, (vocab_size, vocab_size))


def _spaced(ids: NDArray[np.int32], window: int, path: Path) -> NDArray[np.int32]:
    """The known words, with a window's width of `</s>` around each line, so none sees another."""
    with path.open("wb") as file:
        file.write(np.full(window, EOS_ID, np.int32).data)
        for _, chunk in _chunks(ids, _NEIGHBOURS_AT_ONCE // window):
            file.write(chunk.repeat(np.where(chunk == EOS_ID, window, chunk != UNK_ID)).data)
        file.write(np.full(window, EOS_ID, np.int32).data)
    return np.asarray(np.memmap(path, np.int32, "r"))


def _positions_by_word(
    ids: NDArray[np.int32], vocab_size: int, path: Path
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A counting sort on disk: word w stands at positions[starts[w] : starts[w + 1]]."""
    counts = np.zeros(vocab_size, np.int64)
    for _, chunk in _chunks(ids, _NEIGHBOURS_AT_ONCE):
        counts += np.bincount(chunk[chunk > EOS_ID], minlength=vocab_size)
    starts = np.append(0, counts.cumsum())
    with path.open("wb") as file:  # a full disk would kill the process at a write through the map
        file.writelines(repeat(bytes(1 << 16), 8 * int(starts[-1]) // (1 << 16) + 1))
    positions = np.asarray(np.memmap(path, np.int64, "r+"))
    filled = starts[:-1].copy()
    for start, chunk in _chunks(ids, _NEIGHBOURS_AT_ONCE):
        at = np.flatnonzero(chunk > EOS_ID)
        packed = np.sort(chunk[at].astype(np.int64) << 32 | at)  # several times argsort's speed
        counts = np.bincount(packed >> 32, minlength=vocab_size)
        places = np.arange(len(at)) + np.repeat(filled - (counts.cumsum() - counts), counts)
        positions[places] = start + (packed & 0xFFFFFFFF)
        filled += counts
    return positions, starts


def _rows(
    ids: NDArray[np.int32], vocab_size: int, window: int, scratch: Path
) -> Iterator[np.ndarray]:
    """X's groups, some whole rows at a time, so that nothing needs merging afterwards."""
    positions, starts = _positions_by_word(ids, vocab_size, scratch)
    width = 2 * window + 1
    most = max(_NEIGHBOURS_AT_ONCE // width, 1)
    distance = np.abs(np.arange(width) - window)
    weights = np.tile((distance > 0) / np.maximum(distance, 1), min(most, len(positions)))
    # Multiplying by this sums a row's repeated columns without sorting them, and drops `</s>`.
    words_only = sparse.diags_array((np.arange(vocab_size) > EOS_ID) * 1.0, format="csr")

    def neighbours(edges: NDArray[np.int64]) -> sparse.csr_array:
        windows = np.lib.stride_tricks.sliding_window_view(ids, width)
        columns = windows[positions[edges[0] : edges[-1]] - window].ravel()
        arrays = weights[: len(columns)], columns, np.int32(edges - edges[0]) * np.int32(width)
        return sparse.csr_array(arrays, (len(edges) - 1, vocab_size)) @ words_only

    def counted(words: range) -> tuple[np.ndarray, int]:
        edges = starts[words.start : words.stop + 1]
        # Only a word that is too frequent for one go takes more than one turn.
        first, *rest = (edges.clip(at, at + most) for at in range(edges[0], edges[-1], most))
        matrix = sum(map(neighbours, rest), neighbours(first))
        return _grouped(np.array(words), matrix), int(edges[-1] - edges[0])

    with progress("counting", total=int(starts[-1]), unit=" tokens", unit_scale=True) as bar:
        for groups, tokens in map_ahead(counted, _runs(starts, most)):
            yield groups
            bar.update(tokens)


def _runs(starts: NDArray[np.int64], most: int) -> Iterator[range]:
    """Words in a row that stand in the text at most so often together, or else a single one."""
    first = EOS_ID + 1
    while starts[first] < starts[-1]:
        stop = max(int(np.searchsorted(starts, starts[first] + most, "right")) - 1, first + 1)
        if starts[first] < starts[stop]:
            yield range(first, stop)
        first = stop


def _grouped(words: NDArray[np.int64], matrix: sparse.csr_array) -> np.ndarray:
    cells = np.diff(matrix.indptr)
    sizes = -(-cells // CELLS)
    groups = np.zeros(sizes.sum(), GROUP)
    groups["word"] = words.repeat(sizes)
    # Dealt out like cards, so that each group gets its share of the frequent contexts.
    slot, group = np.divmod(
        np.arange(matrix.nnz) - matrix.indptr[:-1].repeat(cells), sizes.repeat(cells)
    )
    group += (sizes.cumsum() - sizes).repeat(cells)
    groups["contexts"][group, slot], groups["counts"][group, slot] = matrix.indices, matrix.data
    return groups


def _chunks(ids: NDArray[np.int32], size: int) -> Iterator[tuple[int, NDArray[np.int32]]]:
    return ((start, ids[start : start + size]) for start in range(0, len(ids), size))
