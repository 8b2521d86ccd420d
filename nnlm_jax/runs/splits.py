"""Finds the text that `eval` scores, as the run reads it, and how much of it the run has seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.config import DataFormat
from nnlm_jax.data.corpus import Corpus, Split, prepare, training_corpus
from nnlm_jax.data.holdout import FEWEST_TOKENS
from nnlm_jax.data.sketch import Hashes, Mask, overlap
from nnlm_jax.data.sources import Data, address_of, open_source
from nnlm_jax.data.split_names import SPLITS
from nnlm_jax.data.text import RULES
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.runs.restore import folder_of
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed

_LEAST_UNSEEN = 0.02  # a smaller share is only the lines that a sketch can't tell


def split_to_score(
    run: RunSpec,
    data: Data,
    split: str | None,
    encoding: str | None,
    column: str | None,
    data_format: DataFormat | None = None,
    label: str | None = None,
    whole: bool = False,
) -> tuple[str, Split]:
    """With `whole`, data without splits serves whole as any split, unless it is the run's own."""
    if split is not None and split not in SPLITS:
        raise UserError(f"--split must be train, valid or test, not {split!r}.")
    if data is None:
        splits = own_corpus(run).splits
        name = _choose(split, set(splits), "The run's text")
        return name, splits[name]

    if is_own := run.source is not None and address_of(data) == run.source:
        encoding, column = encoding or run.config.encoding, column or run.config.column
        data_format, rules = data_format or run.config.data_format, run.tokenizer.rules
    else:  # how the training files were saved and named says nothing of other files
        encoding, rules = encoding or "utf-8", RULES
    config = replace(run.config, encoding=encoding, column=column, data_format=data_format)
    if label:
        config = config.of(config.as_saved() | {"label": label})
    source = open_source(data, config, rules)

    if split and "all" in source.splits and (is_own or not whole):  # as `train` would divide it
        source = replace(source, splits={"train": source.splits["all"]})
    names = {*source.splits} | ({"valid"} if "train" in source.splits else set())
    name = "all" if "all" in names else _choose(split, names, source.name)
    read = name if name in source.splits else "train"  # from which "valid" is held out
    divides = read == "train" and "valid" not in source.splits
    config = replace(
        config,
        valid_share=config.valid_share if divides else 0,
        train_share=config.train_share if is_own else 1,
    )
    source = replace(source, splits={read: source.splits[read]})
    seen = run.inherited_sketches if divides else ()
    splits = prepare(source, config, run.tokenizer, run.vocab, None, seen).splits
    return name, splits[_choose(name, set(splits), source.name)]


def own_corpus(run: RunSpec) -> Corpus:
    """The text that trained it, if that is still as it was."""
    if run.source is None:
        raise UserError(
            "This model was trained on data from Python, or elsewhere. Name the text with --data."
        )
    try:
        source = open_source(run.source, run.config, run.tokenizer.rules)
    except UserError as error:
        raise UserError(
            f"{error} That was the training data; name the text with --data."
        ) from error
    corpus = training_corpus(
        source, run.config, run.tokenizer, run.vocab, None, run.inherited_sketches
    )
    if corpus.fingerprint != run.fingerprint:
        raise UserError(f"{source.name} has changed since training. To use it, give it as --data.")
    return corpus


def _choose(split: str | None, names: set[str], source: str) -> str:
    name = SPLITS.get(split, split) if split else "test" if "test" in names else "valid"
    if name not in names:
        raise UserError(
            f"{source} has no {name} split. Choose one of {listed(sorted(names))} with --split, "
            "or other text with --data."
        )
    return name


def sketches_of(run: RunSpec) -> tuple[Hashes, ...] | None:
    """Of all the text that the run and its ancestors have trained on, or None if that is unknown.

    A run that saved none has them made again from that text, if it is still there.
    """
    if run.sketches is not None or not run.fingerprint:  # as an ARPA file has none
        return run.sketches
    try:
        own, parent = own_corpus(run).sketch, run.config.as_saved().get("init_from")
        inherited = sketches_of(folder_of(parent).read([type(run.config)])) if parent else ()
    except UserError:
        log.warning(
            "a run has no sketch of its training text, and that text or its parent run has gone or "
            "changed, so it can't tell whether it has trained on this one"
        )
        return None
    return None if inherited is None else (own, *inherited)


def leak_in(sketches: Sequence[Hashes] | None, text: Split, vocab: Vocab) -> Mask:
    return (
        overlap(sketches, text.hashes(vocab)).leaked if sketches else np.zeros(len(text.ids), bool)
    )


def unseen_targets(leaked: Mask, unit: str = "tokens") -> NDArray[np.int64]:
    """The positions that several models can be scored on, as none of them has trained on those."""
    if leaked.any():
        said = f"The models have trained on {leaked.mean():.0%} of this text"
        if len(leaked) - leaked.sum() < max(FEWEST_TOKENS, _LEAST_UNSEEN * len(leaked)):
            raise UserError(f"{said}. Name text that none of them has seen, with --data.")
        log.warning(f"{said.lower()}, so only the other {(~leaked).sum():,} {unit} are scored")
    return np.flatnonzero(~leaked)
