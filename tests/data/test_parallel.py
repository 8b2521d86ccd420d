import os
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnlm_jax import UserError
from nnlm_jax.data import numbering, parallel
from nnlm_jax.data.numbering import Numbering
from nnlm_jax.data.sources import Part
from nnlm_jax.data.tokenizer import Tokenizer

PIECES = st.lists(st.sampled_from(["a ", "b c\n", "\n", " ", "</s> ", "<s> ", ["d", "e"], []]))


def spans_of(parts, scratch, tokenizer="whitespace"):
    reader = Numbering(Tokenizer(tokenizer, lowercase=True), scratch)
    text = reader.read([Part(lambda pieces=pieces: pieces) for pieces in parts], labelled=False)
    types = reader.types
    return [[types[i] for i in text.numbers[start:stop]] for start, stop in text.spans]


@given(st.lists(PIECES, max_size=3), st.integers(1, 12))
def test_where_portions_are_cut_makes_no_difference(tmp_path_factory, parts, size):
    whole = [sum(Tokenizer("whitespace", True).stream(pieces), []) for pieces in parts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "PORTION_SIZE", size)
        patch.setattr(parallel, "PORTIONS_ALONE", 10**9)
        assert spans_of(parts, tmp_path_factory.getbasetemp()) == [span for span in whole if span]


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(parallel, "PORTION_SIZE", 100)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    before = psutil.Process().children()
    return lambda: [child for child in psutil.Process().children() if child not in before]


def test_workers_give_the_same_tokens_and_leave(lines, tmp_path, workers):
    pieces, seen = [f"{line.title()}!\n" for line in lines], []

    def watched():
        yield from pieces
        seen.extend(workers())

    expected = [token for line in lines for token in [*line.split(), "!", "</s>"]]
    assert spans_of([watched(), pieces], tmp_path, "words") == [expected] * 2
    assert len(seen) == 3 and not workers()


def test_a_dead_worker_is_a_message(lines, tmp_path, workers):
    def fatal():
        yield from lines
        workers()[0].kill()
        yield from lines

    with pytest.raises(UserError, match="has died"):
        spans_of([fatal()], tmp_path)
    assert not workers()


def test_too_many_different_tokens_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(numbering, "MAX_TYPES", 4)
    with pytest.raises(UserError, match="over 4 different tokens"):
        spans_of([["a b c"]], tmp_path)
