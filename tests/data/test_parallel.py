import os
import sys
from io import StringIO
from itertools import chain

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnlm_jax import UserError
from nnlm_jax.data.fit import numbering, parallel
from nnlm_jax.data.fit.tokenizer import Tokenizer

PIECES = st.lists(st.sampled_from(["a ", "b c\n", "\n", " ", "</s> ", "<s> ", ["d", "e"], []]))


def spans_of(parts, tokenizer="whitespace"):
    pieces = chain.from_iterable(chain([parallel.BREAK], part, ["\n"]) for part in parts)
    numbers, types, marks = numbering.number(parallel.tokenised(pieces, Tokenizer(tokenizer, True)))
    return [[types[i] for i in span] for span in np.split(numbers, marks) if len(span)]


@given(st.lists(PIECES, max_size=3), st.integers(1, 12))
def test_where_portions_are_cut_makes_no_difference(parts, size):
    whole = [sum(Tokenizer("whitespace", True).stream(pieces), []) for pieces in parts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "PORTION_SIZE", size)
        patch.setattr(parallel, "PORTIONS_ALONE", 10**9)
        assert spans_of(parts) == [span for span in whole if span]


ODD = st.text("aΣé\u0301\ufeff \n\t\x1c\x85\xa0\u200b\u3000\U0001f600") | st.sampled_from(
    ["<s>", "</s>", " </S> ", " <s> </s>\n", "<unk>"]
)


@given(st.lists(ODD))
def test_arrow_cuts_at_white_space_as_the_tokenizer_does(pieces):
    lines = chain.from_iterable(StringIO(piece, "\n") for piece in pieces)
    expected = sum(Tokenizer("whitespace", True).stream(lines), [])
    assert sum(spans_of([pieces]), []) == expected


def test_arrow_and_python_agree_on_every_character():
    text = " ".join(
        f"a{chr(c)}b" for c in range(1, 0x10000) if not 0xD800 <= c < 0xE000 and c != 10
    )
    assert spans_of([[text]]) == [[*Tokenizer("whitespace", True)(text), "</s>"]]


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(parallel, "PORTION_SIZE", 100)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    before = psutil.Process().children()
    return lambda: [child for child in psutil.Process().children() if child not in before]


def test_workers_give_the_same_tokens_and_leave(lines, workers):
    pieces, seen = [f"{line.title()}!\n" for line in lines], []

    def watched():
        yield from pieces
        seen.extend(workers())

    expected = [token for line in lines for token in [*line.split(), "!", "</s>"]]
    assert spans_of([watched(), pieces], "words") == [expected] * 2
    assert len(seen) == 3 and not workers()


def test_a_dead_worker_is_a_message(lines, workers):
    def fatal():
        yield from lines
        workers()[0].kill()
        yield from lines

    with pytest.raises(UserError, match="has died"):
        spans_of([fatal()], "words")
    assert not workers()


def test_too_many_different_tokens_are_refused(monkeypatch):
    monkeypatch.setattr(numbering, "MAX_TYPES", 4)
    with pytest.raises(UserError, match="over 4 different tokens"):
        spans_of([["a b c"]])
