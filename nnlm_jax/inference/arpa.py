"""Writes an n-gram model as an ARPA file, which KenLM, SRILM and speech decoders read."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import PyTree

from nnlm_jax.data.vocab import BOS
from nnlm_jax.models.base import BacksOff
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import replacing

_NEVER = -99.0  # the format's log10 of 0


def write_arpa(path: Path, model: BacksOff, params: PyTree) -> None:
    words = np.array([*model.vocab, BOS], object)
    if broken := [word for word in words if re.search(r"[ \t\r\n\f\v]", word)]:
        raise UserError(f"ARPA can't hold the white space in {listed(broken)}.")
    if "<UNK>" in model.vocab:
        raise UserError(
            "KenLM would take the word <UNK> for <unk>, and give other scores. Write it as <unk> "
            "in the text, or train with --lowercase."
        )
    sizes = model.sizes(params)
    if len(sizes) == 1:  # KenLM needs bigrams, if only an empty section
        sizes.append(0)

    def lines(grams: np.ndarray, log_probs: np.ndarray, backoffs: np.ndarray) -> Iterator[str]:
        log10s = np.where(grams[:, -1] == model.vocab.bos_id, _NEVER, log_probs / math.log(10))
        columns = log10s.tolist(), (backoffs / math.log(10)).tolist(), words[grams].tolist()
        for log10, backoff, gram in zip(*columns, strict=True):
            yield f"{log10:.8g}\t{' '.join(gram)}" + (f"\t{backoff:.8g}\n" if backoff else "\n")

    with replacing(path) as file:
        header = "".join(f"ngram {n}={size}\n" for n, size in enumerate(sizes, 1))
        file.write(f"\\data\\\n{header}".encode())
        for n in range(1, len(sizes) + 1):
            file.write(f"\n\\{n}-grams:\n".encode())
            for some in model.ngrams(params, n):
                file.write("".join(lines(*some)).encode())
        file.write(b"\n\\end\\\n")
    log.info(f"wrote {sum(sizes):,} n-grams to {path}")
