"""fastText's own models, beside gensim's reading of them; Arrow files; and files on the Hub."""

import gzip
import pickle
import struct
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from gensim.models.fasttext import FastText, load_facebook_vectors, save_facebook_model

import nnlm_jax
from nnlm_jax import UserError, Vectors, load_vectors
from nnlm_jax.cli import main

WORDS = ["girl", "a", "café", "девочка", "книги", "诸葛亮", "曹", "🙂ok"]
UNSEEN = ["girls", "x", "cafés", "девочки", "诸葛瑾", "刘", "🙂", "an unseen word", "a" * 300]


def saved(path, **settings):
    settings = {"vector_size": 6, "min_count": 1, "bucket": 997, "workers": 1} | settings
    save_facebook_model(FastText([WORDS] * 5, **settings), str(path))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("fasttext") / "model.bin")


@pytest.mark.parametrize("lengths", [(3, 6), (1, 2), (2, 2)])
def test_every_word_has_gensims_vector(tmp_path, lengths):
    path = saved(tmp_path / "model.bin", min_n=lengths[0], max_n=lengths[1])
    ours, theirs = load_vectors(path), load_facebook_vectors(str(path))
    assert ours.index_to_key == theirs.index_to_key
    np.testing.assert_allclose(
        one_by_one := ours[WORDS + UNSEEN], theirs[WORDS + UNSEEN], atol=2e-6
    )
    np.testing.assert_allclose(ours.vectors, theirs.vectors, atol=1e-7)
    np.testing.assert_array_equal(ours[WORDS + UNSEEN], one_by_one)
    assert dict(ours.most_similar("诸葛瑾")) == pytest.approx(
        dict(theirs.most_similar("诸葛瑾")), abs=1e-5
    )


def test_a_model_without_ngrams_knows_only_its_words(tmp_path):
    wv = load_vectors(path := saved(tmp_path / "model.bin", max_n=0))
    np.testing.assert_array_equal(wv.vectors, load_facebook_vectors(str(path)).vectors)
    assert "girls" not in wv


def test_it_is_mapped_and_not_read(tmp_path):
    path = saved(tmp_path / "model.bin", bucket=100_000, vector_size=50)
    load_vectors(path).most_similar("girl")  # for its imports
    tracemalloc.start()
    load_vectors(path).most_similar("girls")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 10


def test_compressed_limited_pickled_and_converted(model, tmp_path, capsys):
    (packed := tmp_path / "model.bin.gz").write_bytes(gzip.compress(model.read_bytes()))
    wv, few = load_vectors(model), pickle.loads(pickle.dumps(load_vectors(packed, limit=2)))
    assert few.index_to_key == wv.index_to_key[:2] and (few["girls"] == wv["girls"]).all()
    assert main(["similar", str(model), "girls"]) == 0
    assert capsys.readouterr().out.startswith(wv.most_similar("girls")[0][0])
    assert main(["export", str(model), str(tmp_path / "model.vec")]) == 0
    np.testing.assert_array_equal(load_vectors(tmp_path / "model.vec").vectors, wv.vectors)


def test_words_past_the_limit_keep_their_vectors(model):
    whole, few = load_vectors(model), load_vectors(model, limit=2)
    np.testing.assert_array_equal(few[WORDS + UNSEEN], whole[WORDS + UNSEEN])
    assert few.vectors.shape == (2, 6)


@pytest.mark.parametrize("errors", ["strict", "replace"])
def test_words_that_are_not_utf8_stay_distinct(model, tmp_path, errors):
    cut = model.read_bytes().replace(b"girl\0", b"caf\xc3\0", 1)
    (path := tmp_path / "cut.bin").write_bytes(cut.replace("café\0".encode(), b"caf\xe9\0", 1))
    words = load_vectors(path, unicode_errors=errors).index_to_key
    assert words == load_facebook_vectors(str(path)).index_to_key
    assert {r"caf\xc3", r"caf\xe9"} < set(words)


def test_a_model_of_2016_is_named(model, tmp_path):
    (path := tmp_path / "old.bin").write_bytes(model.read_bytes()[8:])  # no signature or version
    with pytest.raises(UserError, match="fastText model in the old format"):
        load_vectors(path)


def test_a_model_that_is_cut_off_or_quantised_is_refused(model, tmp_path):
    whole, path = model.read_bytes(), tmp_path / "model.bin"
    for size in [*range(4, 300, 7), len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(UserError, match="cut off"):
            load_vectors(path)
    flag = whole.index(struct.pack("<2q", len(WORDS) + 997, 6)) - 1
    path.write_bytes(whole[:flag] + b"\1" + whole[flag + 1 :])
    with pytest.raises(UserError, match="quantised"):
        load_vectors(path)


def test_it_starts_a_run_with_a_vector_for_every_word(model, corpus):
    parts = nnlm_jax.prepare("skipgram", corpus, init_vectors=model)
    expected = load_facebook_vectors(str(model))[parts.vocab.tokens[2:]]
    np.testing.assert_allclose(parts.params["E"][2:], expected, atol=1e-7)


def test_a_file_on_the_hub(model, monkeypatch, capsys):
    def download(repository, file):
        if (repository, file) != ("owner/name", "in/model.bin"):
            raise OSError("404")
        return str(model)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert len(load_vectors("hf:owner/name/in/model.bin")) == len(WORDS)
    assert main(["similar", "hf:owner/name/in/model.bin", "girl"]) == 0
    for address, cause in ("hf:owner/name", "names no file"), ("hf:a/b/c.vec", "fetched: 404"):
        with pytest.raises(UserError, match=cause):
            load_vectors(address)


def test_an_arrow_file_is_mapped(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((3, 60_000), np.float32)
    Vectors(words := ["new york", "=1\n", "曹"], vectors).export(path := tmp_path / "v.arrow")
    before, wv = pa.total_allocated_bytes(), load_vectors(path)
    assert pa.total_allocated_bytes() - before < 1000 and not wv.vectors.flags.owndata
    assert wv.index_to_key == words and (wv.vectors == vectors).all()
    assert (load_vectors(path, limit=2).vectors == vectors[:2]).all()
    (cut := tmp_path / "cut.arrow").write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="cut off"):
        load_vectors(cut)
