"""The third stage: the training text gives a tokenizer its pieces, phrases and vocabulary."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.config import TextConfig
from nnlm_jax.data.fit.bpe import learn_pieces
from nnlm_jax.data.fit.numbering import Numbered, tokenise
from nnlm_jax.data.fit.phrases import ROUNDS, find_phrases, join_phrases
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.documents import Documents
from nnlm_jax.data.read.labels import each_of
from nnlm_jax.data.vocab import EOS_ID, Vocab, counts_of, frequent_tokens, grown, lowered, recounted
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import Unworkable, UserError, listed

Counts = NDArray[np.int64]
# How a given vocabulary meets the training text. "add" adds the frequent words that it lacks, and
# "name" warns of them. "count" keeps its words and takes the text's counts. None keeps both.
VocabUse = Literal["add", "name", "count"] | None

MAX_CLASSES = 100_000
UNSPACED = "If the text has no spaces between words, use --tokenizer chars or --tokenizer jieba."


def fit(
    whole: Documents,
    train: Documents,
    config: TextConfig,
    tokenizer: Tokenizer,
    given: Vocab | None,
    use: VocabUse,
    name: str,
) -> tuple[Reader, Numbered]:
    """Learns whatever `tokenizer` and `given` lack. It sees no other split.

    Args:
        whole: The training text. All shares of it get the same pieces, phrases and words.
        train: The share that is trained on, which gives the words their counts.
        config: The settings.
        tokenizer: What cuts the text.
        given: Another run's vocabulary, or a list's.
        use: What is done with that.
        name: The source's, for messages.

    Returns:
        The reader, and the tokens of `train`, which then needn't be cut again.
    """
    if tokenizer.must_learn:
        pieces = (piece for span in whole.spans.tolist() for piece in whole.pieces(*span))
        text = (tokenizer.normalised(piece) for piece in pieces if isinstance(piece, str))
        tokenizer = tokenizer.having(learn_pieces(text, config.max_vocab))
    if given and not use:
        return (reader := Reader(tokenizer, given)), tokens_of(train, reader, config)

    phrases = given.phrases if given else []
    part = tokens = join_phrases(tokenise(whole, tokenizer, not config.valid_metrics), phrases)
    for _ in range(ROUNDS if config.phrases and not given else 0):
        phrases.append(find_phrases(tokens, config.phrase_threshold))
        part = tokens = join_phrases(tokens, phrases[-1:])
    if config.train_share < 1:
        part = join_phrases(
            tokenise(train, tokenizer, not config.valid_metrics, tokens.types), phrases
        )
    words = choose_words(tokens, part, config, tokenizer.pieces, given, use, name)
    own = counts_of(words, part.types, part.counts()) if use in ("add", "name") else None
    return Reader(tokenizer, Vocab(words.tokens, words.counts, phrases, words.classes, own)), part


def tokens_of(text: Documents, reader: Reader, config: TextConfig) -> Numbered:
    """Any text's tokens, with the reader's phrases joined."""
    tokens = tokenise(text, reader.tokenizer, ends_lines=not config.valid_metrics)
    return join_phrases(tokens, reader.vocab.phrases)


def choose_words(
    whole: Numbered,
    part: Numbered,
    config: TextConfig,
    pieces: list[str],
    given: Vocab | None,
    use: VocabUse,
    name: str,
) -> Vocab:
    """The words of `whole`, under their counts in `part`, whose types begin with those of `whole`.

    Args:
        whole: The training text.
        part: The share of it that is trained on.
        config: The settings.
        pieces: All the tokens that the tokenizer can give, if it has such a list.
        given: Another run's words, or a list's.
        use: What is done with those.
        name: The source's, for messages.
    """
    keeps_all = given is None and config.min_count is None and bool(pieces)
    types = [*dict.fromkeys(part.types + pieces)] if keeps_all else part.types
    counts = np.pad(whole.counts(), (0, len(types) - len(whole.types)))
    trained = counts if part is whole else np.pad(part.counts(), (0, len(types) - len(part.types)))
    if given and use != "count":
        return _with_new_words(given, types, counts, trained, config, use == "add")
    if given is None:
        least = 0 if keeps_all else _min_count(counts, config, name)
        given = Vocab(*frequent_tokens(types, counts, least, config.max_vocab))
    if use or part is not whole:
        given = _counted(given, types, trained, config, name)
    return Vocab(
        given.tokens, given.counts, (), _classes(whole.labels, name) if whole.labels else ()
    )


def _counted(words: Vocab, types: list[str], part: Counts, config: TextConfig, name: str) -> Vocab:
    """The words under the counts of the text that is trained on, which may lack some of them."""
    vocab = recounted(words, types, part)
    counts = vocab.counts[EOS_ID + 1 :]
    if not counts.any() and (config.vocab or config.train_share == 1):
        theirs = f"--vocab {config.vocab}" if config.vocab else "the sweep's first text"
        raise UserError(
            f"The training text of {name} has none of the words of {theirs}. Those "
            f"are {listed(words.tokens[EOS_ID + 1 :], 3)}, and its tokens are "
            f"{listed(types[EOS_ID + 1 :], 3)}. Check --tokenizer and --lowercase."
        )
    if config.train_share < 1 and not counts.any():
        raise Unworkable(f"--train-share {config.train_share:g} leaves no known word of {name}.")
    is_lower = config.vocab and all(word == lowered(word) for word in words)
    if is_lower and (cased := [t for t in types if t not in words and lowered(t) in words]):
        log.warning(
            f"the words of --vocab have no capitals, so {listed(cased, 3)} are unknown. "
            "To match them, give --lowercase."
        )
    if not config.valid_metrics and (absent := vocab.tokens[EOS_ID + 1 + (counts > 0).sum() :]):
        log.warning(
            f"the training text lacks {len(absent):,} of the {len(counts):,} words, whose vectors "
            f"stay untrained: {listed(absent, 3)}"
        )
    return vocab


def _with_new_words(
    old: Vocab, types: list[str], whole: Counts, part: Counts, config: TextConfig, adds: bool
) -> Vocab:
    larger = grown(old, types, whole, part, least := config.min_count or 2, config.max_vocab)
    new = [word for word in larger if word not in old]
    if adds:
        if not new:
            log.warning(f"no word is added: none is new, has {least} or more, and fits --max-vocab")
        return larger
    if new:
        log.warning(
            f"{len(new):,} words that the text has {least} times or more are dropped, as the run "
            f"lacks them: {listed(new, 5)}. To add them, give --grow-vocab."
        )
    return old


def _min_count(counts: Counts, config: TextConfig, name: str) -> int:
    most = int(counts[EOS_ID + 1 :].max(initial=1))
    min_count = config.min_count or min(2, most)
    if min_count > most:
        raise Unworkable(
            f"--min-count {min_count} leaves no word of {name}: the highest count is {most:,}."
            + (f" {UNSPACED}" if config.tokenizer in ("whitespace", "words") else "")
        )
    return min_count


def _classes(rows: Sequence[str], name: str) -> list[str]:
    counts = Counter(labels := each_of(rows))
    if not counts:
        raise UserError(f"Every list of labels in {name} is empty. Is --label the right column?")
    if len(counts) == 1 and len({*rows}) == 1:
        raise UserError(
            f"The training text of {name} has only the class {listed(counts)}, and a classifier "
            "needs two or more. Is --label the right column?"
        )
    if len(counts) > min(MAX_CLASSES, max(len(labels) / 2, 10)):
        raise UserError(
            f"{name} has {len(counts):,} different labels in {len(rows):,} rows, too many to be "
            f"classes: {listed(counts, 3)}. Is --label the right column?"
        )
    spellings = Counter(map(_as_a_class, counts))
    if alike := sorted(label for label in counts if spellings[_as_a_class(label)] > 1):
        log.warning(f"{name}: labels that look alike are separate classes: {listed(alike)}")
    if lone := [label for label, times in counts.items() if times == 1]:
        log.warning(f"{name}: a class with only one row may be a slip: {listed(lone)}")
    return sorted(counts)


def _as_a_class(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").removesuffix(".")
