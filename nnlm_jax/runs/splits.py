"""Finds the text that `eval` scores, under the run's own tokenizer and vocabulary."""

from dataclasses import replace

from nnlm_jax.data.corpus import Split, prepare, training_corpus
from nnlm_jax.data.sources import SPLITS, Data, open_source
from nnlm_jax.runs.description import Description
from nnlm_jax.support.errors import UserError, listed


def split_to_score(
    run: Description,
    data: Data,
    split: str | None,
    encoding: str | None,
    column: str | None,
    label: str | None = None,
) -> tuple[str, Split]:
    if split is not None and split not in SPLITS:
        raise UserError(f"--split must be train, valid or test, not {split!r}.")
    if data is None:
        return _of_own_source(run, split)

    # How the training files were saved says nothing of other files.
    config = replace(run.config, encoding=encoding or "utf-8", column=column)
    if label:
        config = config.of(config.as_saved() | {"label": label})
    source = open_source(data, config)
    if source.address is not None and source.address == run.source:
        config = replace(
            config, encoding=encoding or run.config.encoding, column=column or run.config.column
        )
        source = open_source(data, config)

    names = {*source.splits} | ({"valid"} if "train" in source.splits else set())
    name = "all" if "all" in names else _choose(split, names, source.name)
    read = name if name in source.splits else "train"  # from which "valid" is held out
    config = replace(config, valid_share=0 if read == name else config.valid_share)
    source = replace(source, splits={read: source.splits[read]})
    splits = prepare(source, config, run.tokenizer, run.vocab).splits
    return name, splits[_choose(name, set(splits), source.name)]


def _of_own_source(run: Description, split: str | None) -> tuple[str, Split]:
    if run.source is None:
        raise UserError("This run was trained on data from Python. Name the text with --data.")
    try:
        source = open_source(run.source, run.config)
    except UserError as error:
        raise UserError(
            f"{error} That was the training data; name the text with --data."
        ) from error
    corpus = training_corpus(source, run.config, run.tokenizer, run.vocab)
    if corpus.fingerprint != run.fingerprint:
        raise UserError(
            f"{source.name} has changed since training. To score it, give it as --data."
        )
    name = _choose(split, set(corpus.splits), source.name)
    return name, corpus.splits[name]


def _choose(split: str | None, names: set[str], source: str) -> str:
    name = SPLITS.get(split, split) if split else "test" if "test" in names else "valid"
    if name not in names:
        raise UserError(
            f"{source} has no {name} split. Choose one of {listed(sorted(names))} with --split, "
            "or other text with --data."
        )
    return name
