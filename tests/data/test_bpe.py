import json
import math
from collections import Counter
from itertools import pairwise

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.data.fit.bpe import as_text, learn_pieces

UNLIKE = "Zoë's 女孩 paid €3.50, didn't she? 🙂 \\xe5"


def merges_of(text, size):
    return [tuple(pair) for pair in json.loads(learn_pieces([text], size))["model"]["merges"]]


@given(st.lists(st.text("abc", min_size=1, max_size=9), min_size=1, max_size=30))
def test_each_merge_is_of_a_commonest_pair(words):
    merges, words = merges_of("\n".join(words), 270), [" ".join(word) for word in words]
    for a, b in merges:
        counts = Counter(pair for word in words for pair in pairwise(word.split()))
        assert counts[a, b] == max(counts.values())
        doubled = (f" {word.replace(' ', '  ')} " for word in words)
        words = [" ".join(word.replace(f" {a}  {b} ", f" {a}{b} ").split()) for word in doubled]
    assert len(merges) == 12 or all(" " not in word for word in words)


def test_the_merges_are_those_of_its_peer(lines):
    trainers = pytest.importorskip("tokenizers.trainers")  # which version 1.0 lacks
    as_bytes, peer = (
        tokenizers.pre_tokenizers.ByteLevel,
        tokenizers.Tokenizer(tokenizers.models.BPE()),
    )
    peer.pre_tokenizer = as_bytes(add_prefix_space=False)
    text = [*lines, UNLIKE]
    peer.train_from_iterator(
        text, trainers.BpeTrainer(vocab_size=340, initial_alphabet=as_bytes.alphabet())
    )
    theirs = json.loads(peer.to_str())["model"]["merges"]
    assert merges_of("\n".join(text), 342) == [*map(tuple, theirs)]


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("bpe")
    return nnlm_jax.train("ngram", corpus, out, tokenizer="bpe", max_vocab=330)


def test_nothing_is_unknown_and_the_bytes_are_the_texts(run):
    found = run.evaluate([UNLIKE])
    assert (found["unknown"], len(run.vocab)) == (0, 330)
    bits = -run.score(UNLIKE) * math.log2(10)
    assert found["bits_per_byte"] == pytest.approx(bits / len(f"{UNLIKE}\n".encode()))
    assert run.sample(UNLIKE, length=0) == UNLIKE


def test_no_two_pieces_are_spelt_alike():
    ids = json.loads(learn_pieces(["\x92\x80 \x1b[ \\x92 \\x1b é"], 300))["model"]["vocab"]
    assert len({*map(as_text, ids)}) == len(ids) > 260


def test_pieces_are_shown_as_text(run, capsys):
    assert run.predict("the girl opened", 1)[0][0] == " her"
    assert run.surprisal("the 女", by="token").token.tolist()[:3] == ["the", " ", "\\xe5"]
    assert run.surprisal("the girl sang").word.tolist() == ["the", "girl", "sang"]
    assert main(["predict", str(run.path), "the girl opened"]) == 0
    assert capsys.readouterr().out.startswith(" her\t")


def test_an_exported_model_has_the_same_pieces_and_scores(run, tmp_path):
    run.export(tmp_path / "a.arpa")
    arpa = nnlm_jax.load(tmp_path / "a.arpa")
    assert arpa.score("the ▁girl") == pytest.approx(run.score("the girl"), 1e-5)
    assert nnlm_jax.compare(run, arpa).difference[1] == pytest.approx(0, abs=1e-3)
    nnlm_jax.Vectors([" her", "her"], [[1, 0], [0, 1]]).export(tmp_path / "a.txt")
    assert nnlm_jax.load_vectors(tmp_path / "a.txt").index_to_key == ["▁her", "her"]


def test_the_pieces_come_from_the_training_split_alone(lines, tmp_path):
    data = {"train": lines, "valid": [f"zzzz {n}" for n in range(99)]}
    run = nnlm_jax.train("ngram", data, tmp_path, tokenizer="bpe", order=1)
    assert " girl" in run.vocab and "zz" not in run.vocab


def test_a_runs_pieces_go_with_its_vocab(run, tmp_path):
    other = nnlm_jax.train("ngram", [UNLIKE], tmp_path / "a", tokenizer="bpe", vocab=run)
    assert set(other.vocab) == set(run.vocab)
    assert other.evaluate(["the girl"])["predictions"] == 3
    (words := tmp_path / "words.txt").write_text("a\nb\n")
    with pytest.raises(UserError, match="bpe needs a run as --vocab"):
        nnlm_jax.train("ngram", [UNLIKE], tmp_path / "b", tokenizer="bpe", vocab=words)
    with pytest.raises(UserError, match="needs 258"):
        nnlm_jax.train("ngram", [UNLIKE], tmp_path / "b", tokenizer="bpe", max_vocab=99)


@pytest.mark.slow
def test_a_run_keeps_its_pieces_to_resume_and_for_its_child(corpus, tmp_path, monkeypatch):
    tiny = {"dim": 4, "hidden": 4, "context": 2, "tokenizer": "bpe"}
    first = nnlm_jax.train("nnlm", corpus, tmp_path / "a", epochs=1, **tiny)
    monkeypatch.setattr("nnlm_jax.data.fit.learn_pieces", pytest.fail)
    assert nnlm_jax.train("nnlm", corpus, first.path, epochs=1, **tiny).step == first.step
    child = nnlm_jax.train("nnlm", [UNLIKE] * 9, tmp_path / "b", init_from=first.path, epochs=1)
    assert child.vocab.tokens == first.vocab.tokens
