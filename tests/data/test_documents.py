"""What `read` keeps of a source, against Python's own splitting."""

import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from preparing import corpus_of

from nnlm_jax.config import TextConfig, VectorText
from nnlm_jax.data.read import read
from nnlm_jax.data.read.sources import open_source

WORDS = st.sampled_from(["a", "é", "女", " ", "  ", "\n", "\t", "\u3000", " <s> ", " </s> "])


def documents_of(data, **settings):
    return read(open_source(data, VectorText(**settings)), "all")


@given(st.lists(st.lists(WORDS).map("".join)), st.integers(1, 9))
def test_white_space_is_tidied_wherever_the_blocks_end(rows, size):
    rows = [*rows, f"size {size}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnlm_jax.data.read.PIECE_CHARS", size)
        found = documents_of(rows)
    edges = [*found.firsts, len(found.text)]
    for row, start, stop in zip(rows, edges, edges[1:], strict=False):
        lines = row.replace("</s>", "\n").replace("<s>", "").split("\n")
        expected = "".join(" ".join(line.split()) + "\n" for line in lines if line.strip())
        assert found.text[start:stop].decode() == expected


def test_a_token_in_a_list_may_hold_anything(read):
    tokens = ["New York", "\n", "a\tb", "\0", "\udcff", "\udcfe32\udcfe", "x"]
    assert read([tokens, "y z"]) == " ".join([*tokens, "</s> y z </s>"])


def test_rows_keep_their_other_columns_through_the_split(tmp_path):
    texts = [f"address {n}\nof the year {1800 + n}" for n in range(80)]
    frame = pd.DataFrame({"text": texts, "year": range(1800, 1880), "day": datetime.date(1, 2, 3)})
    frame.assign(tags=[["a", "b"]] * 80, picture=b"\x89PNG").to_parquet(tmp_path / "a.parquet")
    corpus = corpus_of(tmp_path / "a.parquet", TextConfig(min_count=1))
    whole = documents_of(tmp_path / "a.parquet").table()
    assert whole.iloc[3].tolist() == ["a.parquet", 1803, "0001-02-03", ["a", "b"], None]
    for split in corpus.splits.values():
        years = whole["year"][split.text.numbers(split.text.parts()[:, 0])]
        tokens, edges = split.spelt(corpus.vocab), [*split.offsets, None]
        assert set(years) == set(split.text.table()["year"])
        for year, start, stop in zip(years, edges, edges[1:], strict=False):
            assert {int(x) % 100 for x in tokens[start:stop] if x.isdigit()} == {year - 1800}


def test_each_file_and_each_session_is_a_document(tmp_path):
    for name, text in {"1850.txt": "a b\nc", "1900.txt": "", "1950.txt": "d"}.items():
        (tmp_path / name).write_text(text)
    assert documents_of(tmp_path).table()["file"].tolist() == ["1850.txt", "1950.txt"]
    log = pd.DataFrame({"user": ["v", "u", "v"], "item": [1, 2, 3]})
    assert documents_of(log, group="user").table()["user"].tolist() == ["u", "v"]
