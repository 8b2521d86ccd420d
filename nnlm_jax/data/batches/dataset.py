"""`windows`: the examples that training sees, for use outside this package."""

from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from nnlm_jax.config import TextConfig
from nnlm_jax.data import cache
from nnlm_jax.data.batches.windows import Windows, split_windows
from nnlm_jax.data.corpus import training_corpus
from nnlm_jax.data.sources import Data, open_source
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import BOS
from nnlm_jax.support.errors import UserError


def windows(
    data: Data = None, context: int = 4, across_lines: bool = False, **settings: Any
) -> datasets.DatasetDict:
    """A `DatasetDict` with a row for each prediction: `context` ids, and a `target` id.

    `features["target"].int2str(ids)` names any id, `<s>` included.

    Args:
        data: As for `train`.
        context: How many ids a window has.
        across_lines: Let a window reach back into earlier lines of the same file.
        **settings: The text settings of `train`, which give the same splits and ids here.
    """
    if context < 1:
        raise UserError(f"context must be at least 1, not {context}.")
    config = TextConfig.of(settings)
    tokenizer = Tokenizer.of(config)
    corpus = training_corpus(open_source(data, config), config, tokenizer)
    names = [*corpus.vocab, BOS]
    return datasets.DatasetDict(
        {
            name: window_dataset(
                split_windows(split, context, across_lines, corpus.vocab.bos_id),
                split.digest,
                names,
            )
            for name, split in corpus.splits.items()
        }
    )


def window_dataset(windows: Windows, digest: str, names: list[str]) -> datasets.Dataset:
    """The windows written out, for users of `datasets`. `digest` stands for the split's ids."""
    folder = cache.entry("windows", digest, windows.width, windows.across_lines, names)
    if not folder.exists():
        context_type = datasets.List(datasets.Value("int32"), windows.width)
        features = {"context": context_type, "target": datasets.ClassLabel(names=names)}
        schema = datasets.Features(features).arrow_schema
        with (
            cache.filling(folder, f"windows of {windows.width} words") as staged,
            pa.ipc.new_stream(str(staged / "windows.arrow"), schema) as writer,
        ):
            for context, target in windows.in_order(1 << 16):
                rows = pa.FixedSizeListArray.from_arrays(context.ravel(), windows.width)
                writer.write_batch(pa.record_batch([rows, target.astype(np.int64)], schema=schema))
    return datasets.Dataset.from_file(str(folder / "windows.arrow"))
