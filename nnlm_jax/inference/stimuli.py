"""Surprisal for a table of stimuli, by token, word or line.

A word's probability includes that of its end (Pimentel and Meister, 2024). Under characters or
subwords, the tokens of "car" are also the start of "cart". What tells the two apart is the next
token, which begins a new word or doesn't. With B the probability that it does,

    p(word | context) = p(its tokens | context) × B(after the word) / B(before the word)

The first word of a line has nothing to divide by.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr, logsumexp

from nnlm_jax.data.fit.phrases import with_phrases
from nnlm_jax.data.fit.reader import Reader, several
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.tables import is_missing, text_column
from nnlm_jax.data.read.text import as_tokens
from nnlm_jax.data.vocab import BOS, EOS, EOS_ID, JOINER, UNK, UNK_ID
from nnlm_jax.inference.scoring import Ids, LogProbs, Penalty, Positions, Scorer, Sequences, score
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed

Names = str | Sequence[str] | None
Units = list[tuple[str, list[str]]]  # a text's words, each with its tokens; "" for a line's end
Measure = Callable[[Sequences], dict[str, np.ndarray]]  # gives columns, with a row for each token
Parts = list[tuple[int, str]]  # of one word, each with the row of its region

_JOINS = "##"  # before a region that continues a word
_CLOSES = re.compile(
    r"""[,.;:!?)\]}%…”’，。、；：！？）]+["']*|['’](s|d|m|re|ve|ll)|n['’]t""", re.I
)
_OPENS = re.compile(r"[(\[{“‘（]+")


def surprisal_table(
    scorer: Scorer,
    stimuli: Any,
    column: str | None,
    by: str,
    group: Names,
    order: str | None,
    penalty: Penalty,
    entropy: bool,
) -> pd.DataFrame:
    if by not in ("token", "word", "line"):
        raise UserError(f"--by must be token, word or line, not {by!r}.")
    if entropy and by == "line":
        raise UserError("--entropy is that of one prediction, so it needs --by token or word.")
    table, column = _table(stimuli, column)
    measure = partial(_measures, scorer, penalty, entropy)
    texts = several(table[column])
    if group is not None or order is not None:
        if by != "word":
            raise UserError("--group and --order are for a table with a word a row, so --by word.")
        return _by_row(scorer, table, texts, _places(table, group, order), measure)

    scored = (_by_word if by == "word" else _by_token)(scorer, texts, measure)
    if by == "line":
        return joined(table, _summed(scored, len(table)))
    scored.insert(0, "position", scored.groupby("row").cumcount() + 1)
    repeated = table.iloc[scored.pop("row")].reset_index(drop=True)
    is_list = not isinstance(stimuli, pd.DataFrame)
    return joined(repeated.drop(columns=column) if is_list else repeated, scored)


def _table(stimuli: Any, column: str | None) -> tuple[pd.DataFrame, str]:
    if not isinstance(stimuli, pd.DataFrame):
        texts = pd.Series(several([stimuli] if isinstance(stimuli, str) else stimuli), dtype=object)
        return pd.DataFrame({"line": texts.index + 1, "text": texts}), "text"
    if stimuli.columns.has_duplicates:
        raise UserError(
            f"The table has {listed(stimuli.columns[stimuli.columns.duplicated()])} twice."
        )
    rows = stimuli.head(1000).to_dict("records") or [dict.fromkeys(stimuli)]
    return stimuli, text_column(rows, column, "The table")


def _measures(
    scorer: Scorer, penalty: Penalty, entropy: bool, text: Sequences
) -> dict[str, np.ndarray]:
    found = {
        "surprisal": score(scorer, text, penalty) / -math.log(2),
        "unknown": text.ids == UNK_ID,
    }
    if entropy:
        nats = scorer.summarised(text, lambda log_y, _: entr(np.exp(log_y)).sum(1))
        found["entropy"] = nats / math.log(2)
    return found


def _by_token(scorer: Scorer, texts: Sequence[Any], measure: Measure) -> pd.DataFrame:
    tokens = [scorer.reader.tokens(text, close=True) or [EOS] for text in texts]
    rows = np.arange(len(tokens)).repeat([len(some) for some in tokens])
    scores = measure(Sequences.of_tokens(tokens, scorer.vocab))
    return pd.DataFrame({"row": rows, "token": [*chain.from_iterable(tokens)]} | scores)


def _by_word(scorer: Scorer, texts: Sequence[Any], measure: Measure) -> pd.DataFrame:
    units = [_units(scorer.reader, text) for text in texts]
    words = _summed(_with_word_ends(scorer, units, measure), sum(map(len, units)))
    words.insert(0, "word", [word for text in units for word, _ in text])
    words.insert(0, "row", np.arange(len(units)).repeat([len(text) for text in units]))
    words = words[words["word"] != ""].reset_index(drop=True)
    _warn_of_bare(words["word"][words["surprisal"].isna()])
    return words


def _with_word_ends(scorer: Scorer, units: list[Units], measure: Measure) -> pd.DataFrame:
    """A row for each token, whose `row` is the number of its word."""
    tokens = [[token for _, some in text for token in some] for text in units]
    flat = [*chain.from_iterable(units)]
    owners = np.arange(len(flat)).repeat([len(some) for _, some in flat])
    text = Sequences.of_tokens(tokens, scorer.vocab)
    scores = {"row": owners} | measure(text)
    if scorer.reader.tokenizer.cuts_words:
        # The probability of each boundary moves from the word after it to the word before it.
        ends = np.flatnonzero((owners[1:] != owners[:-1]) & (text.ids[:-1] != EOS_ID)) + 1
        bits = boundary_log_probs(scorer, text, ends) / -math.log(2)
        scores["surprisal"][ends - 1] += bits
        scores["surprisal"][ends] -= bits
    return pd.DataFrame(scores)


def _warn_of_bare(words: Iterable[str]) -> None:
    if bare := dict.fromkeys(words):
        log.warning(
            "no surprisal for words that make no token, or whose token begins in the word or "
            f"region before, which has all of it: {listed(bare)}"
        )


def _by_row(
    scorer: Scorer,
    table: pd.DataFrame,
    cells: list[Any],
    places: list[np.ndarray],
    measure: Measure,
) -> pd.DataFrame:
    """A cell may hold several words, as a region of a sentence does."""
    reader, units, owners = scorer.reader, list[Units](), list[int]()
    regions = [str(cell).replace(BOS, " ").replace(EOS, " ") for cell in cells]
    for rows in places:
        words = _words(reader, {row: regions[row] for row in rows})
        units.append(_units(reader, " ".join("".join(x for _, x in parts) for parts in words)))
        for n, (parts, (_, tokens)) in enumerate(
            zip([*words, [(-1, EOS)]], units[-1], strict=False)
        ):
            split = partial(_after_a_space, reader.tokenizer) if n else reader.tokenizer
            owners += _owners(parts, len(tokens), split)
    scored = _summed(_with_word_ends(scorer, units, measure).assign(row=owners), len(table))
    bare = [regions[row].strip() for row in np.flatnonzero(scored["surprisal"].isna())]
    _warn_of_bare(filter(None, bare))
    if empty := bare.count(""):
        log.warning(f"{empty:,} rows have no word. Did pandas empty `null` and `NA`?")
    position = np.zeros(len(table), int)
    for some in places:
        position[some] = np.arange(len(some)) + 1
    found = {"position": position, "word": cells}
    table = table.assign(**{name: found[name] for name in found if name not in table})
    return joined(table, scored)


def _words(reader: Reader, regions: dict[int, str]) -> list[Parts]:
    """A text's words. One word may reach over several regions, as "cat" and "," do."""
    words = list[Parts]()
    for row, region in regions.items():
        for n, part in enumerate(region.split()):
            may_join = words and not n and region.startswith(part)
            if may_join and part.startswith(_JOINS) and part.strip("#"):
                words[-1].append((row, part.removeprefix(_JOINS)))
            elif may_join and _is_unspaced(reader, words[-1][-1][1], part):
                words[-1].append((row, part))
            else:
                words.append([(row, part)])
    return words


def _is_unspaced(reader: Reader, before: str, after: str) -> bool:
    """Whether punctuation stands here, and the model's text would have no space."""
    tokenizer, vocab = reader.tokenizer, reader.vocab
    if not tokenizer.cuts_words or not (_CLOSES.fullmatch(after) or _OPENS.fullmatch(before)):
        return False
    # A model of text that was split beforehand has seen the piece " ," more often than ",".
    spaced, plain = (tokenizer(text)[len(tokenizer("zq")) :] for text in ("zq ,", "zq,"))
    counts = vocab.counts[vocab.encode(spaced + plain)]
    return not (len(spaced) == len(plain) == 1 and counts[0] > counts[1])


def _owners(parts: Parts, tokens: int, split: Callable[[str], list[str]]) -> list[int]:
    """The row of each of a word's tokens. A part has those that it adds to the parts before it."""
    rows, spelt = list[int](), ""
    for row, part in parts[:-1]:
        rows += [row] * (len(split(spelt := spelt + part)) - len(rows))
    return (rows + [parts[-1][0]] * tokens)[:tokens]


def _places(table: pd.DataFrame, group: Names, order: str | None) -> list[np.ndarray]:
    """For each text, its rows in the order of its words."""
    groups = [] if group is None else [*group] if isinstance(group, list | tuple) else [group]
    for name in [*groups, *([] if order is None else [order])]:
        if name not in table:
            raise UserError(f"The table has no column {name!r}, only {listed(table)}.")
        if any(is_missing(cell) or cell == "" for cell in table[name]):
            raise UserError(f"The column {name!r} has an empty cell.")
    table = table.reset_index(drop=True)
    ranks = pd.to_numeric(table.index.to_series() if order is None else table[order], "coerce")
    if ranks.isna().any():
        raise UserError(f"--order needs numbers, not {table[order][ranks.isna()].iloc[0]!r:.60}.")
    places, skipped = [], []
    for name, some in ranks.groupby([table[name] for name in groups] or np.zeros(len(table))):
        if some.duplicated().any():
            raise UserError(
                f"Two rows of one text ({name}) have {order} {some[some.duplicated()].iloc[0]}. "
                "--group must name all the columns that tell texts apart."
            )
        ordered = some.sort_values()
        places.append(ordered.index.to_numpy())
        if order is not None:
            skipped += [
                f"{x + 1:g} in text {_group_name(name)}" for x in ordered[ordered.diff(-1) < -1]
            ]
    if skipped:
        log.warning(
            f"{order} skips {listed(skipped, 6)}. If words are missing there, those after them are "
            "scored in the wrong context"
        )
    return places


def _group_name(name: Any) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else "1"


def _units(reader: Reader, text: Any) -> Units:
    tokenizer, units = reader.tokenizer, Units()
    if not isinstance(text, str):
        reader.tokens(text, close=True)  # which refuses what is no list of tokens
        words = [word for word in as_tokens(list(text)) or () if word not in (BOS, EOS)]
        return _with_phrases(reader, [*((word, tokenizer([word])) for word in words), ("", [EOS])])
    for line in text.replace(BOS, " ").replace(EOS, "\n").replace("\r", "\n").split("\n"):
        words = line.split()
        tokens = [*map(tokenizer, words[:1]), *map(partial(_after_a_space, tokenizer), words[1:])]
        if [*chain.from_iterable(tokens)] != tokenizer(line):
            raise UserError(f"The tokens of {line!r:.60} reach across its spaces. Use --by token.")
        units += [*zip(words, tokens, strict=True), ("", [EOS])] if words else []
    return _with_phrases(reader, units)


@lru_cache(1 << 16)
def _after_a_space(tokenizer: Tokenizer, word: str) -> list[str]:
    """A tokenizer may mark the space, or make a token of it, which then counts with this word."""
    return tokenizer(f"zq {word}")[len(tokenizer("zq")) :]  # no list of stopwords has "zq"


def _with_phrases(reader: Reader, units: Units) -> Units:
    """A phrase goes to the word in which it begins."""
    if not reader.vocab.phrases:
        return units
    owned = iter([(i, token) for i, (_, tokens) in enumerate(units) for token in tokens])
    found: Units = [(word, []) for word, _ in units]
    for phrase in chain.from_iterable(with_phrases((t for _, t in units), reader.vocab.phrases)):
        owner, spelt = next(owned)
        while spelt != phrase:
            spelt += JOINER + next(owned)[1]
        found[owner][1].append(phrase)
    return found


def _summed(scored: pd.DataFrame, rows: int) -> pd.DataFrame:
    """A row that has no score gets NaN. Its entropy is that before its first token."""
    groups = scored.groupby("row")
    bits, unknown = groups["surprisal"].sum(min_count=1), groups["unknown"].any()
    unknown = unknown.reindex(range(rows), fill_value=False).astype(bool)
    summed = pd.DataFrame({"surprisal": bits.reindex(range(rows)), "unknown": unknown})
    return summed.assign(entropy=groups["entropy"].first()) if "entropy" in scored else summed


def joined(table: pd.DataFrame, scored: pd.DataFrame) -> pd.DataFrame:
    """Side by side, row for row."""
    if taken := [name for name in scored if name in table]:
        log.warning(f"the table's own {listed(taken)} get the ending _given")
    table = table.rename(columns={name: f"{name}_given" for name in taken})
    return pd.concat([table, scored.set_axis(table.index)], axis=1)


def boundary_log_probs(scorer: Scorer, text: Sequences, places: Positions) -> LogProbs:
    """log B at each place. The token that stands there is a boundary, whatever else it may be."""

    def boundary(log_y: LogProbs, ids: Ids) -> LogProbs:
        is_there = ids[:, None] == np.arange(len(scorer.vocab))
        return logsumexp(np.where(_begins_a_word(scorer.reader) | is_there, log_y, -np.inf), 1)

    return scorer.summarised(replace(text, targets=places), boundary)


@lru_cache(4)
def _begins_a_word(reader: Reader) -> NDArray[np.bool_]:
    """For each id, whether the tokenizer writes a space before it. A line's end counts too."""
    join, words = reader.tokenizer.join, map(reader.tokenizer, chain("a", reader.vocab))
    before = next((word for word in words if word and {UNK, EOS}.isdisjoint(word)), [])
    length = len(join(before))
    begins = np.array([join([*before, token])[length:][:1].isspace() for token in reader.vocab])
    begins[[UNK_ID, EOS_ID]] = False, True
    return begins
