"""`windows`, `segments` and `cooccurrences`: what training sees, for use outside this package."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from nnlm_jax.config import TextConfig, VectorText
from nnlm_jax.data import cache
from nnlm_jax.data.batches.cooccurrences import cooccurrence_matrix
from nnlm_jax.data.batches.examples import Batches
from nnlm_jax.data.batches.segments import Segments
from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.encode import Split
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.sources import Data, open_source
from nnlm_jax.data.vocab import BOS, Vocab
from nnlm_jax.runs.warm_start import with_shared_words
from nnlm_jax.support.errors import UserError

if TYPE_CHECKING:
    import datasets

_IDS_AT_ONCE, _FILE = 1 << 20, "examples.arrow"


class _Validated(TextConfig):
    """The text is divided as a language model's is."""

    valid_metrics = ("valid_perplexity",)


def windows(
    data: Data = None, context: int = 4, across_lines: bool = False, **settings: Any
) -> "datasets.DatasetDict":
    """A `DatasetDict` with a row for each prediction: `context` ids, and a `target` id.

    `features["target"].int2str(ids)` names any id, `<s>` included.

    Args:
        data: As for `train`.
        context: How many ids a window has.
        across_lines: Let a window reach back into earlier lines of the same file.
        **settings: The text settings of `train`, which give the same splits and ids here.
    """
    return _examples(Windows, data, context, across_lines, settings)


def segments(
    data: Data = None, context: int = 32, across_lines: bool = False, **settings: Any
) -> "datasets.DatasetDict":
    """A `DatasetDict` with a row for each segment of a sequence model: three lists of one length.

    Each place has its input id in `context`, and the id to predict in `target`. `weight` is 1 where
    that prediction counts, which is once for each token, and else 0.
    `features["target"].feature.int2str(ids)` names any id, `<s>` included.

    Args:
        data: As for `train`.
        context: How many places a segment has.
        across_lines: Let a segment run on across the ends of lines.
        **settings: The text settings of `train`, which give the same splits and ids here.
    """
    return _examples(Segments, data, context, across_lines, settings)


def cooccurrences(
    text: Data | Split = None, vocab: Vocab | None = None, window: int = 15, **settings: Any
) -> sparse.csr_array:
    """GloVe's counts, as a SciPy matrix with a row and a column for each id of its `vocab`.

    Args:
        text: As the data of `train`. Or the training text that a config's `examples` is given.
        vocab: A run's, or the one that `examples` is given. By default, the text's own.
        window: Two words of a line that are d ≤ window apart add 1/d to their two cells.
        **settings: The text settings of `train("glove")`, which give the same counts here.
    """
    if window < 1:
        raise UserError(f"window must be at least 1, not {window}.")
    if not (vocab is None or isinstance(vocab, Vocab)):
        raise UserError(f"vocab must be a run's, as in run.vocab, not {vocab!r:.60}.")
    if not isinstance(text, Split):
        config = VectorText.of(settings)
        corpus = Preparation(config, Tokenizer.of(config), vocab).corpus(open_source(text, config))
        text, vocab = corpus.splits["train"], corpus.vocab
    elif vocab is None or settings:
        raise UserError("A text that has been read already needs its vocab, and no settings.")
    matrix = cooccurrence_matrix(text, len(vocab), window)
    matrix.vocab = vocab
    return matrix


def _examples(
    kind: type[Windows | Segments], data: Data, size: int, across_lines: bool, settings: Any
) -> "datasets.DatasetDict":
    import datasets

    if size < 1:
        raise UserError(f"context must be at least 1, not {size}.")
    config = _Validated.of(settings)
    how = with_shared_words(Preparation(config, Tokenizer.of(config)))
    corpus = how.corpus(open_source(data, config))
    names, what = [*corpus.vocab, BOS], kind.__name__.lower()
    word = datasets.ClassLabel(names=names)
    features = {"context": datasets.List(datasets.Value("int32"), size), "target": word}
    if kind is Segments:
        features["target"] = datasets.List(word, size)
        features["weight"] = datasets.List(datasets.Value("float32"), size)

    found = datasets.DatasetDict()
    for name, split in corpus.splits.items():
        cut = kind(split.ids, np.array(split.starts), size, across_lines, corpus.vocab.bos_id)
        batches = cut.in_order(max(_IDS_AT_ONCE // size, 1))
        key, write = (
            (what, split.digest, size, across_lines, names),
            partial(_write, datasets.Features(features), batches),
        )
        folder = cache.kept(key, f"{what} of {size} words", write)
        found[name] = datasets.Dataset.from_file(str(folder / _FILE))
    return found


def _write(features: "datasets.Features", batches: Iterator[Batches], folder: Path) -> None:
    def column(array: np.ndarray) -> pa.Array:
        flat = pa.array(array.ravel())
        return flat if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, array.shape[1])

    with pa.ipc.new_stream(str(folder / _FILE), schema := features.arrow_schema) as writer:
        for batch in batches:
            columns = [column(batch[field.name]).cast(field.type) for field in schema]
            writer.write_batch(pa.record_batch(columns, schema=schema))
