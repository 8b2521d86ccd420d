import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import given, settings
from hypothesis import strategies as st

from nnlm_jax import UserError, Vectors, load_vectors
from nnlm_jax.data.vocab import for_a_file

TEXT = "cat 1 0 0.5\ncafé -2.5e-1 8 0\n"
ROWS = [[1, 0, 0.5], [-0.25, 8, 0]]


def binary(end=b"\n", header=b"2 3\n"):
    rows = zip([b"cat ", "café ".encode()], np.array(ROWS, "<f4"), strict=True)
    return header + b"".join(word + row.tobytes() + end for word, row in rows)


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def loaded(tmp_path, content, name="a.txt", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_vectors(tmp_path / name, **options)


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.bin", "a.bin.gz"])
def test_gensim_opens_ours_and_we_open_gensims(ours, theirs, tmp_path, name):
    path, is_binary = str(tmp_path / name), ".bin" in name
    ours.export(path)
    by_gensim = KeyedVectors.load_word2vec_format(path, binary=is_binary)
    theirs.save_word2vec_format(path, binary=is_binary)
    for wv in (by_gensim, load_vectors(path)):
        assert wv.index_to_key == ours.index_to_key and np.array_equal(wv.vectors, ours.vectors)


def test_glove_and_projector_files(ours, tmp_path):
    ours.export(tmp_path / "a.txt", "glove")
    by_gensim = KeyedVectors.load_word2vec_format(str(tmp_path / "a.txt"), no_header=True)
    assert np.array_equal(by_gensim.vectors, ours.vectors)
    ours.export(tmp_path / "b.tsv", "projector")
    assert np.array_equal(np.loadtxt(tmp_path / "b.tsv", "f", delimiter="\t"), ours.vectors)
    assert (tmp_path / "b.metadata.tsv").read_text("utf-8").splitlines() == ours.index_to_key


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", TEXT),
        ("glove.txt", "\ufeff" + TEXT.replace(" ", "\t").rstrip()),
        ("a.vec", ("\ufeff2 3\n" + TEXT + "\n").replace("\n", " \r\n")),
        ("a.txt", "2 3\n" + TEXT.replace("é", "e\u0301").replace(" 0", "  0")),
        ("a.vec.gz", gzip.compress(("2 3\n" + TEXT).encode())),
        ("a.bin", binary()),
        ("a.bin", binary(end=b"")),
        ("no-suffix", binary()),
        ("text.bin", "2 3\n" + TEXT),
        ("a.bin.txt", "2 3\n" + TEXT),
        ("a.csv", "sep=;\n" + TEXT.replace(" ", ";") + '"";"";"";""\n'),
        ("a.psv", TEXT.replace(" ", "|")),
        ("a.tsv", "word\t0\t1\t2\n" + TEXT.replace(" ", "\t")),
        ("a.txt", "V1 V2 V3\n" + TEXT),
        ("a.csv", ",0,1,2\n" + TEXT.replace(" ", ",")),
        ("a.csv", '"token","d0","d1","d2"\n' + TEXT.replace(" ", ", ").replace("cat", '"cat"')),
        ("a.csv", TEXT.replace(" ", ";").replace(".", ",")),
        ("a.tsv", TEXT.replace(" ", "\t").replace(".", ",")),
        ("a.txt", TEXT.replace(".", ",")),
        ("a.tsv", '"cat"\t"1"\t"0"\t"0.5"\n"café"\t"-0.25"\t"8"\t"0"\n'),
        ("a.csv", TEXT.replace(" ", ",").replace("\n", "\n,,,\n")),
        ("a.txt", "cat 1.0,0,0.5\ncafé\t-0.25, 8, 0\n"),
        ("a.zip", zipped({"README.md": "Hello", "data/a.bin": binary()})),
    ],
    ids=lambda value: str(value)[:12],
)
def test_every_form_gives_the_same_vectors(tmp_path, name, content):
    wv = loaded(tmp_path, content, name)
    assert (wv.index_to_key, wv.vectors.tolist()) == (["cat", "café"], ROWS)


def test_words_with_spaces_are_read_whole(tmp_path):
    words = ["the", ". . .", "new\xa0york", "\xa0", "2020", "route 66", "3.5"]
    assert loaded(tmp_path, "".join(f"{word} 1.5 2\n" for word in words)).index_to_key == words


def test_of_a_word_twice_the_first_is_kept(tmp_path, capsys):
    wv = loaded(tmp_path, "3 3\n" + TEXT + "cat 9 9 9\n")
    assert wv.vectors.tolist() == ROWS and "'cat'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT + "dog 0.6 0.8\n", "line 3: expected a word and 3 numbers"),
        ("dog 0.6 0.8\n" + TEXT, "line 1"),
        (TEXT + "dog 1 x 2\n", "line 3"),
        (TEXT + "dog 1 nan 2\n", "line 3: .* not finite"),
        (TEXT + "dog 1 1e99 2\n", "line 3: .* not finite"),
        ("3 3\n" + TEXT, "says 3 rows, but it ends at line 3"),
        ("1000000000 3\n" + TEXT, "1,000,000,000 rows"),
        ("1 1000000000\n" + TEXT, "dimensions"),
        ("plain prose, no numbers\n", "not a vector file"),
        ("", "no vectors"),
        (binary()[:-3], "row 2: cut off"),
        (binary(header=b"1000000000 3\n"), "1,000,000,000 rows"),
        (binary().replace("é".encode(), b"\xe9"), "row 2: .*--encoding.*unicode_errors"),
        (TEXT.encode("cp1252"), "line 2: .*--encoding.*unicode_errors"),
        ("0.1\t0.2\n-0.3\t0.4\n", "no words. .*a.metadata.tsv"),
        ("0,1\n0.1,0.2\n-0.3,0.4\n", "no words"),
        (pickle.dumps({}), "a pickle"),
        ((793712314).to_bytes(4, "little") + bytes(40), "a fastText model that is cut off"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_broken_file_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        loaded(tmp_path, content)


@pytest.mark.parametrize(("name", "format"), [("a.bin", None), ("a.txt", None), ("a.txt", "glove")])
def test_a_word_with_a_space_is_refused_and_the_old_file_stays(tmp_path, name, format):
    """gensim can't load such a file."""
    (tmp_path / name).write_text("old")
    with pytest.raises(UserError, match="'new york'.*new_york"):
        Vectors(["new york"], [[1.0]]).export(tmp_path / name, format)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("format", [None, "word2vec", "word2vec-bin", "glove", "projector"])
def test_a_name_that_promises_another_format_is_refused(ours, tmp_path, format):
    for suffix in [
        "xlsx",
        "jsonl",
        "safetensors",
        "npy",
        "parquet",
        "CSV",
        "csv.gz",
        "h5",
        "kv",
        "zip",
        "tar.gz",
        "TGZ",
        "zst",
    ]:
        with pytest.raises(UserError, match="End the name in"):
            ours.export(tmp_path / f"a.{suffix}", format)
    assert not any(tmp_path.iterdir())


def test_each_suffix_gets_its_own_format(ours, tmp_path):
    for name, binary in [("a.bin", False), ("a.txt", True), ("a.tsv", False)]:
        with pytest.raises(UserError, match="End the name in"):
            ours.save_word2vec_format(tmp_path / name, binary=binary)
    ours.export(tmp_path / "a.tsv")
    assert np.array_equal(np.loadtxt(tmp_path / "a.tsv", "f", delimiter="\t"), ours.vectors)
    ours.export(tmp_path / "a.glove")
    assert (tmp_path / "a.glove").read_text("utf-8").split()[0] == ours.index_to_key[0]
    for name in ("hf_model", "hf_model.gz", "pythia-1.4b", "a.model"):
        with pytest.raises(UserError, match=r"no format.*word2vec-bin.*glove.*projector.*arrow"):
            ours.export(tmp_path / name)
    ours.export(tmp_path / "plain", "glove")
    ours.export(os.devnull)
    ours.export(tmp_path / "a.300d")
    assert len(KeyedVectors.load_word2vec_format(str(tmp_path / "a.300d"))) == len(ours)


def test_the_projectors_format_holds_spaces(tmp_path):
    Vectors(["route 66", "version 2.0"], [[1, 2], [0.5, 2]]).export(tmp_path / "a.tsv")
    assert load_vectors(tmp_path / "a.tsv").index_to_key == ["route 66", "version 2.0"]


def test_of_several_files_in_an_archive_one_is_chosen(tmp_path):
    with pytest.raises(UserError, match=r"'3d.txt', '1d.txt'|'1d.txt', '3d.txt'.*a.zip.1d.txt"):
        loaded(tmp_path, zipped({"3d.txt": TEXT, "1d.txt": "cat 0.5"}), "a.zip")
    assert load_vectors(tmp_path / "a.zip" / "3d.txt").vectors.tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (binary().replace(b"\xc3\xa9", b"\xc3"), {"binary": True, "unicode_errors": "ignore"}),
        (b"1 2\ncaf\xc3 0.5 1\n", {"unicode_errors": "replace"}),
        (binary(header=b"9 3\n"), {"binary": True, "limit": 2}),
        ("9 3\n" + TEXT + "dog 1", {"limit": 1}),
        ("2 3\n4 0.5\n", {"no_header": True}),
        ("2 2\n 0.5 1\n\x10 2 3\n", {"binary": False}),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_the_options_are_gensims(tmp_path, content, options):
    wv = loaded(tmp_path, content, **options)
    theirs = KeyedVectors.load_word2vec_format(str(tmp_path / "a.txt"), **options)
    assert wv.index_to_key == theirs.index_to_key and np.array_equal(wv.vectors, theirs.vectors)


@pytest.mark.parametrize("format", ["word2vec", "glove", "projector"])
@pytest.mark.parametrize(
    "rows",
    [
        {"66": [1, 2], "2": [0.5, 2]},
        {"word": [0, 1], "": [3, 4], "a,b": [5, 6]},
        {"5": [3], "7": [1]},
    ],
    ids=str,
)
def test_words_that_look_like_the_formats_own_parts_come_back(tmp_path, rows, format):
    Vectors(list(rows), list(rows.values())).export(tmp_path / "a.txt", format)
    wv = load_vectors(tmp_path / "a.txt")
    assert dict(zip(wv.index_to_key, wv.vectors.tolist(), strict=True)) == rows


odd_words = st.text('a1."é女\xa0#-,; \t\0\x1b\x85\ufeff', max_size=4) | st.sampled_from(
    ["word", "nan", "1.5", "2", "a 1.5", "a 2", "1 2", "%PDF-1"]
)
numbers = st.floats(allow_nan=False, allow_infinity=False, width=32) | st.integers(0, 3)


@settings(max_examples=600)
@given(
    st.integers(1, 3).flatmap(
        lambda n: st.dictionaries(odd_words, st.lists(numbers, min_size=n, max_size=n), min_size=1)
    ),
    st.sampled_from(
        [
            *((name, None) for name in ("a.glove", "a.bin", "a.bin.txt", "a.tsv", "A.BIN.GZ")),
            *(("a", format) for format in ("word2vec-bin", "glove", "projector")),
            ("[a].txt.bz2", "glove"),
        ]
    ),
)
def test_an_export_comes_back_exactly_or_is_refused(tmp_path_factory, rows, target):
    name, format = target
    path = tmp_path_factory.mktemp("export") / name
    try:
        Vectors(list(rows), list(rows.values())).export(path, format)
    except UserError:
        assert not any(path.parent.iterdir()) and not all(map(str.isalpha, rows))
    else:
        wv = load_vectors(path)
        assert [*map(for_a_file, wv.index_to_key)] == [*map(for_a_file, rows)]  # " a" may be ▁a
        assert wv.vectors.tolist() == [*rows.values()]


@given(st.sampled_from([b"", b"2 3\n", binary()[:12], TEXT.encode()]), st.binary(max_size=40))
def test_noise_is_read_or_refused_but_never_crashes(tmp_path_factory, start, noise):
    try:
        wv = loaded(tmp_path_factory.getbasetemp(), start + noise, "noise")
    except UserError as error:
        assert "noise" in str(error)
    else:
        assert np.isfinite(wv.vectors).all()
