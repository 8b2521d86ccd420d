"""`--vocab`: the words of another run, or of a list."""

from pathlib import Path

from nnlm_jax.config import TextConfig
from nnlm_jax.data.corpus import Corpus, training_corpus
from nnlm_jax.data.sources import Source
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import BOS, EOS, UNK, Vocab
from nnlm_jax.data.word_lists import vocabulary_in
from nnlm_jax.runs.restore import folder_of
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.support.errors import UserError, flag

_MAKE_TOKENS = ("tokenizer", "lowercase", "phrases")
_CHOOSE_WORDS = ("min_count", "max_vocab")


def corpus_of(
    source: Source, config: TextConfig, tokenizer: Tokenizer, earlier: RunSpec | None = None
) -> Corpus:
    """Under the words that the settings ask for. An `earlier` run's stand in for its `--vocab`."""
    if config.vocab is None:
        return training_corpus(source, config, tokenizer)
    if earlier and earlier.config.vocab == config.vocab:
        words = earlier.vocab
    elif (path := Path(config.vocab).expanduser()).is_dir() and config.vocab:
        words = _of_run(path, config)
    elif path.exists() and config.vocab:
        words = _of_list(config.vocab, config, tokenizer)
    else:
        raise UserError(f"--vocab {config.vocab!r} is no run's folder and no file of words.")
    return training_corpus(source, config, tokenizer, words, "count")


def _of_run(path: Path, config: TextConfig) -> Vocab:
    folder = folder_of(path)
    theirs = TextConfig().as_saved() | folder.record()["settings"]  # an old run lacks some
    for name in _MAKE_TOKENS:
        if getattr(config, name) != theirs[name]:
            raise UserError(
                f"The words of --vocab {path} were read with {flag(name)} {theirs[name]}, but here "
                f"it is {getattr(config, name)}, so the text's tokens wouldn't match them. "
                f"Give both runs the same {flag(name)}."
            )
    _check_uncut(config, theirs)
    return folder.vocab()


def _of_list(name: str, config: TextConfig, tokenizer: Tokenizer) -> Vocab:
    if config.phrases:
        raise UserError(
            f"--phrases needs a run as --vocab, since the list {name} doesn't say which to join."
        )
    _check_uncut(config, {})
    words = (tokenizer.normalised(word) for word in vocabulary_in(name))
    tokens = [token for token in dict.fromkeys([UNK, EOS, *words]) if token != BOS]
    return Vocab(tokens, [0] * len(tokens))


def _check_uncut(config: TextConfig, theirs: dict[str, object]) -> None:
    """The model's default asks for no cut, and nor does the value that chose a run's words."""
    for name in _CHOOSE_WORDS:
        if getattr(config, name) not in (None, getattr(type(config), name), theirs.get(name)):
            raise UserError(
                f"--vocab takes all the words of {config.vocab}, so {flag(name)} "
                f"{getattr(config, name)} can't choose among them. Give only one of the two."
            )
