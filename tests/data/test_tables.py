import re

import pandas as pd
import pytest

from nnlm_jax import UserError


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "id,text\n1,null\n2,NA\n3,nan\n4,007\n", "null </s> NA </s> nan </s> 007 </s>"),
        ("a.csv", "id,text\n1,\n2,a\n3\n,\n", "a </s>"),
        ("a.csv", 'text\n"a,\r\nb ""c"""\n', 'a, </s> b "c" </s>'),
        ("a.csv", "\ufefftext,id\r\na b,1\r\n", "a b </s>"),
        ("a.csv", "\n\nid;text\n1;a, b\n", "a, b </s>"),
        ("a.csv", "label, Text \npos,a b\n", "a b </s>"),
        ("a.csv", "id,day,score,review\n1,2020-01-02,1.5e3,good film\n", "good film </s>"),
        ("a.csv", "text\n" + "a " * 100_000, "a " * 100_000 + "</s>"),
        ("a.tsv", 'id\ttext\n1\t"a ""b"""\n', 'a "b" </s>'),
        ("a.tsv", 'id\ttext\n1\t"No," she said\n2\t" b\n', '"No," she said </s> " b </s>'),
        ("a.tsv", "text\na, b\n", "a, b </s>"),
        ("a.tsv", "id,text\n1,a b\n", "a b </s>"),
        ("a.jsonl", '{"text": "2020-01-02"}\n\n{"text": null}\n', "2020-01-02 </s>"),
        ("a.jsonl", '{"text": 1.50}\n{"text": "a\\nb"}\n', "1.50 </s> a </s> b </s>"),
        ("a.jsonl", '{"id": 1, "tokens": ["a", "b"]}\n', "a b </s>"),
        ("a.jsonl", '["a", "b"]\n[7]\n', "a b </s> 7 </s>"),
        ("a.jsonl", '["a", "b"]\n', "a b </s>"),
        ("a.jsonl", '{"text": NaN}\n{"text": "a"}\n', "a </s>"),
        ("a.json", '["a b", "c"]', "a b </s> c </s>"),
        ("a.json", '\n[\n {"id": 1,\n  "text": "a b"},\n\n {"text": null}\n]\n', "a b </s>"),
        ("a.jsonl", '[{"text": "a"}, {"text": "b"}]', "a </s> b </s>"),
        ("a.csv", "My study,\n,\nid,text\n1,a b\n", "a b </s>"),
        ("a.csv", '"Sentences; final"\nMay\nid;text\n1;a, b\n', "a, b </s>"),
        ("a.tsv", "My study\t\nid\ttext\n1\ta b\n", "a b </s>"),
        ("a.csv", "sep=;\nid;a,b,c\n1;a b\n", "a b </s>"),
        ("a.csv", "id|text\n1|a, b\n", "a, b </s>"),
        ("a.csv", "id,review\n1,good\n2,text\n", "good </s> text </s>"),
        ("a.csv", "review\ngood\ntext\n", "good </s> text </s>"),
        ("a.csv", ",review\nr1,good\n", "good </s>"),
        ("a.tsv", 'text\tlabel\n" a\tx\nb\ty\nc "\tx\n', '" a </s> b </s> c " </s>'),
        ("a.tsv", 'text\tlabel\n"a\nb"\tx\n', "a </s> b </s>"),
    ],
    ids=lambda value: value[:24],
)
def test_cells_are_words_as_typed(read, tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    assert read(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "title,body\nan a,a b\n", "'title', 'body' with --column"),
        ("a.csv", "id,text\n1,a\n2,a, b\n", "line 3: 3 cells"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quotation mark"),
        ("a.csv", "My study,\nid,sentence\n1,a\n", "line 2: .*no title above it"),
        ("a.csv", "My study,2020\nid,text\n1,a\n", "header the first row"),
        ("a.csv", "text,text\na,b\n", "twice"),
        ("a.csv", "id,text\n", "no text"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2: not JSON Lines"),
        ("a.json", '[\n"a b",\n"c d"\n"e"]', "line 4: not JSON Lines, nor one JSON array"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "row 2: no 'text'"),
        ("a.jsonl", '{"text": {"en": "a"}}\n', "row 1: expected text"),
        ("a.jsonl", '{"text": "a \\ud83d"}\n', "row 1: .*not text"),
        ("a.parquet", "not parquet", "Parquet"),
    ],
)
def test_an_ambiguous_table_gets_its_cause(read, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / name)


def test_a_named_column_is_read(read, tmp_path):
    table = pd.DataFrame({"text": ["x", "y"], "body": ["a b", None]})
    table.to_parquet(tmp_path / "a.parquet")
    table.to_csv(tmp_path / "a.csv.gz")
    for data in (tmp_path / "a.parquet", tmp_path / "a.csv.gz", table):
        assert read(data, column="body") == "a b </s>"
        assert read(data) == "x </s> y </s>"
        with pytest.raises(UserError, match="no column 'boddy'"):
            read(data, column="boddy")


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("a.csv", "she saw it\nhe left\n", "line 1 is taken for the header.*'she saw it'"),
        ("a.csv", "0,yes\n1,no\n", "taken for the header"),
    ],
)
def test_a_doubtful_first_line_is_named_from_the_cache_too(
    read, tmp_path, capsys, name, content, warning
):
    (tmp_path / name).write_text(content)
    for _ in range(2):
        read(tmp_path / name)
        assert re.search(warning, capsys.readouterr().err)


def test_the_shared_tables_read_as_the_clean_text(read, shared):
    clean = read(shared / "inputs/same/clean.txt")
    for name in ("title-above.csv", "sep-line.csv"):
        assert read(shared / "inputs/tables" / name) == clean
