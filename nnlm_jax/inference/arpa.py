"""Writes an n-gram model as an ARPA file, which KenLM, SRILM and speech decoders read."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from nnlm_jax.data.vocab import BOS
from nnlm_jax.models.ngram import NGram, Params
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import replacing

_LINES_AT_ONCE = 1 << 16
_NEVER = -99.0  # the format's log10 of 0


def write_arpa(path: Path, model: NGram, params: Params) -> None:
    words = np.array([*model.vocab, BOS], object)
    if broken := [word for word in words if re.search(r"[ \t\r\n\f\v]", word)]:
        raise UserError(f"ARPA can't hold the white space in {listed(broken)}.")
    keys, edges = params["keys"], [0, len(words)]
    while edges[-1] < len(keys) or len(edges) < 3:  # KenLM needs bigrams, if only an empty section
        edges.append(int(np.searchsorted(keys, (edges[-1] + 1) * len(words))))

    def lines(entries: np.ndarray, n: int) -> Iterator[str]:
        log10s, backoffs = (
            params[name][entries] / math.log(10) for name in ("log_probs", "backoffs")
        )
        log10s[entries == model.vocab.bos_id] = _NEVER
        columns = []
        for _ in range(n):
            entries, first = np.divmod(keys[entries] - len(words), len(words))
            columns.append(words[first])
        for log10, backoff, *gram in zip(log10s.tolist(), backoffs.tolist(), *columns, strict=True):
            yield f"{log10:.8g}\t{' '.join(gram)}" + (f"\t{backoff:.8g}\n" if backoff else "\n")

    orders = list(enumerate(pairwise(edges), 1))
    with replacing(path) as file:
        sizes = "".join(f"ngram {n}={stop - start}\n" for n, (start, stop) in orders)
        file.write(f"\\data\\\n{sizes}".encode())
        for n, (start, stop) in orders:
            file.write(f"\n\\{n}-grams:\n".encode())
            for at in range(start, stop, _LINES_AT_ONCE):
                entries = np.arange(at, min(at + _LINES_AT_ONCE, stop))
                file.write("".join(lines(entries, n)).encode())
        file.write(b"\n\\end\\\n")
    log.info(f"wrote {len(keys):,} n-grams to {path}")
