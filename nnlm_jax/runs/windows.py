"""`windows`: the examples that training sees, for use outside this package."""

from typing import Any

import datasets

from nnlm_jax.config import TextConfig
from nnlm_jax.data.batches.dataset import window_dataset
from nnlm_jax.data.batches.windows import split_windows
from nnlm_jax.data.sources import Data, open_source
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import BOS
from nnlm_jax.runs.shared_words import corpus_of
from nnlm_jax.support.errors import UserError


class _Validated(TextConfig):
    """The text is divided as a language model's is."""

    valid_metrics = ("valid_perplexity",)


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
    config = _Validated.of(settings)
    corpus = corpus_of(open_source(data, config), config, Tokenizer.of(config))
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
