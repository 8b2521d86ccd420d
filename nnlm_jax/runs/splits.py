"""Finds the text that `eval` scores, under the run's own tokenizer and vocabulary."""

from contextlib import suppress
from dataclasses import replace

from nnlm_jax.data.corpus import Corpus, Split, prepare, training_corpus
from nnlm_jax.data.sources import Data, address_of, open_source
from nnlm_jax.data.split_names import SPLITS
from nnlm_jax.data.text import RULES
from nnlm_jax.data.vocab import UNK, UNK_ID
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.support.errors import UserError, listed


def split_to_score(
    run: RunSpec,
    data: Data,
    split: str | None,
    encoding: str | None,
    column: str | None,
    label: str | None = None,
) -> tuple[str, Split]:
    if split is not None and split not in SPLITS:
        raise UserError(f"--split must be train, valid or test, not {split!r}.")
    if data is None:
        splits = own_corpus(run).splits
        name = _choose(split, set(splits), "The run's text")
        return name, splits[name]

    if run.source is not None and address_of(data) == run.source:
        encoding, column = encoding or run.config.encoding, column or run.config.column
        rules = run.tokenizer.rules
    else:  # how the training files were saved and named says nothing of other files
        encoding, rules = encoding or "utf-8", RULES
    config = replace(run.config, encoding=encoding, column=column)
    if label:
        config = config.of(config.as_saved() | {"label": label})
    source = open_source(data, config, rules)

    names = {*source.splits} | ({"valid"} if "train" in source.splits else set())
    name = "all" if "all" in names else _choose(split, names, source.name)
    read = name if name in source.splits else "train"  # from which "valid" is held out
    config = replace(config, valid_share=0 if read == name else config.valid_share)
    source = replace(source, splits={read: source.splits[read]})
    splits = prepare(source, config, run.tokenizer, run.vocab).splits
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
    corpus = training_corpus(source, run.config, run.tokenizer, run.vocab)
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


def rare_words(run: RunSpec) -> int:
    """How many words `<unk>` stood for in training."""
    vocab = run.vocab
    if vocab.rare is None and run.source is not None:
        with suppress(UserError):
            vocab = training_corpus(
                open_source(run.source, run.config, run.tokenizer.rules), run.config, run.tokenizer
            ).vocab
    is_the_same = vocab.tokens == run.vocab.tokens
    if vocab.rare is None or not is_the_same or (vocab.counts[UNK_ID] and not vocab.rare):
        raise UserError(
            f"How many words {UNK} stood for is unknown: the training text is not at hand, or had "
            f"{UNK} in it already. Give unknown_penalty as a number, such as -4 for 10,000 words."
        )
    return vocab.rare
