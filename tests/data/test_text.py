import bz2
import gzip
import lzma
import os
import threading
import unicodedata
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnlm_jax import UserError
from nnlm_jax.data.read import text

CLEAN = "she saw the café\nit was shut\n"
EXPECTED = "she saw the café </s> it was shut </s>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.txt", CLEAN.encode()),
        ("bom.txt", CLEAN.encode("utf-8-sig")),
        ("joined.txt", b"".join(line.encode("utf-8-sig") for line in CLEAN.splitlines(True))),
        ("crlf.txt", CLEAN.replace("\n", "\r\n").encode()),
        ("cr.txt", CLEAN.replace("\n", "\r").encode()),
        ("blank.txt", ("\n" + CLEAN.replace("\n", "\n \t\n\n")).encode()),
        ("spaces.txt", CLEAN.replace(" ", " \t\xa0").encode()),
        ("open-end.txt", CLEAN.rstrip().encode()),
        ("nfd.txt", unicodedata.normalize("NFD", CLEAN).encode()),
        ("markers.txt", "<s> she saw the café </s>\n<s> </s>\n<s> it was shut </s>\n".encode()),
        ("my notes [1] *?::.txt", CLEAN.encode()),
        ("a.txt.gz", gzip.compress(CLEAN.encode("utf-8-sig"))),
        ("A.TXT.XZ", lzma.compress(CLEAN.encode())),
        ("a.bz2", bz2.compress(CLEAN.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_way_of_saving_reads_the_same(read, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == EXPECTED


def test_the_shared_variants_read_the_same(prepare, shared):
    corpora = [prepare(file) for file in (shared / "inputs" / "same").iterdir()]
    assert len({corpus.fingerprint for corpus in corpora}) == 1
    train = corpora[0].splits["train"]
    assert (train.lines, train.tokens, len(train.ids)) == (40, 320, 360)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252", "gbk"])
@pytest.mark.parametrize(("name", "pack"), [("a.txt", bytes), ("a.txt.gz", gzip.compress)])
def test_an_encoding_is_named_and_never_guessed(read, tmp_path, encoding, name, pack):
    (tmp_path / name).write_bytes(pack(CLEAN.encode(encoding)))
    assert read(tmp_path / name, encoding=encoding) == EXPECTED
    with pytest.raises(UserError, match=f"{name}, line 1: .*--encoding"):
        read(tmp_path / name)


def test_a_bad_byte_is_placed_on_its_line(read, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"fine\n" * 9000 + b"caf\xe9\n")
    with pytest.raises(UserError, match="line 9001"):
        read(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"", "no text"),
        ("a.txt", b" \n\r\n\t\n", "only blank lines"),
        ("a.pdf", b"%PDF-1.4\n1 0 obj\n", "PDF"),
        ("a.zip", b"PK\3\4", "can't be read"),
        ("a.tar.gz", b"", "can't be read"),
        ("a.7z", b"", "Unpack"),
        ("download", gzip.compress(CLEAN.encode()), "compressed with gzip"),
        ("a.txt", b"%PDF-1.4\n1 0 obj\n", "PDF"),
        ("a.txt.gz", gzip.compress(CLEAN.encode())[:-9], "can't be read"),
        ("a.txt.xz", CLEAN.encode(), "can't be read"),
        ("a.txt", b"x" * 3_000_000, "--tokenizer chars"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_gets_its_cause(read, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / name)


def test_a_corpus_on_one_line_loses_no_token(prepare, tmp_path):
    (tmp_path / "a.txt").write_text("alpha beta gamma " * 200_000)
    vocab = prepare(tmp_path / "a.txt").vocab
    assert vocab.tokens == ["<unk>", "</s>", "alpha", "beta", "gamma"]
    assert vocab.counts.tolist() == [0, 1, 200_000, 200_000, 200_000]


@given(st.lists(st.sampled_from(["a ", "bb ", "cccc\t", "é\n", "\n", " ", "dd\r\n"])).map("".join))
def test_pieces_never_cut_a_word(content):
    with mock.patch.object(text, "PIECE_CHARS", 5):
        pieces = list(text.string_pieces(content))
    assert "".join(pieces) == content.replace("\r\n", "\n")
    assert [word for piece in pieces for word in piece.split()] == content.split()


def test_a_pipe_is_read_once(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert read(pipe) == EXPECTED
