"""Cuts context windows fast enough to feed a GPU, for a text that is too long for its memory."""

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.vocab import EOS_ID
from nnlm_jax.kernels.compiling import kernel, prefetch

_AHEAD = 16  # windows to prefetch. They are scattered, so reading memory is most of the work
_IDS_IN_A_CACHE_LINE = 16


class CompiledWindows(Windows):
    def contexts(self, positions: NDArray[np.int64]) -> NDArray[np.int32]:
        at, out = positions.ravel(), np.empty((positions.size, self.width), np.int32)
        _cut(self.ids, at, self.start_of(at), self.across_lines, self.bos_id, out)
        return out.reshape(*positions.shape, self.width)


@kernel
def _cut(
    ids: NDArray, at: NDArray, starts: NDArray, across_lines: bool, bos_id: int, out: NDArray
) -> None:
    count, width = out.shape
    for n in range(count):
        coming = at[min(n + _AHEAD, count - 1)]
        for back in range(0, width + _IDS_IN_A_CACHE_LINE, _IDS_IN_A_CACHE_LINE):
            prefetch(ids, coming - back)
        end, first = at[n], max(at[n] - width, starts[n])
        if not across_lines:
            for i in range(end - 1, first - 1, -1):
                if ids[i] == EOS_ID:
                    first = i + 1
                    break
        seen, row = ids[first:end], out[n]
        padding = width - len(seen)
        for i in range(padding):
            row[i] = bos_id
        for i, word in enumerate(seen):
            row[np.uint32(padding + i)] = word
