"""Files that no one vouches for: damaged at random, or made to do harm."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from preparing import corpus_of

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.models import MODELS
from nnlm_jax.sweeps.space import Space

SCRAPS = [
    *b'",;:\t\n\r {}[]\\#-.0e\0\xff'.decode("latin-1"),
    "nan",
    "1e999",
    "null",
    "</s>",
    "text",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(["", *SCRAPS])), max_size=4
)
WORDS = nnlm_jax.Vectors(list("abcd"), np.eye(4) + np.arange(4))


def edited(text, edits):
    for place, cut, scrap in edits:
        at = int(place * len(text))
        text = text[:at] + scrap + text[at + cut :]
    return text.encode("latin-1")


def vocab_of(model):
    def read(path):
        config = MODELS[model](min_count=1)
        return corpus_of(path, config, Tokenizer("words", False)).vocab

    return read


READERS = {
    "text.txt": (vocab_of("nnlm"), "a b <s> c.\r\nd </s> e\n"),
    "table.csv": (vocab_of("nnlm"), 'id,text\n1,"a, ""b""\nc"\n2,d\n'),
    "table.tsv": (vocab_of("nnlm"), 'id\ttext\n1\ta "b"\n2\td\n'),
    "rows.jsonl": (vocab_of("nnlm"), '{"text": "a \\u00e9"}\n{"text": ["b", "c"]}\n'),
    "labels.csv": (vocab_of("classifier"), "text,label\na b,x\nc,y\nd,x\n"),
    "labels.jsonl": (vocab_of("classifier"), '{"text":"a","label":1}\n{"text":"b","label":0}\n'),
    "pairs.csv": (WORDS.evaluate_word_pairs, "w1,w2,score\na,b,1\na,c,2.5\nb,d,3\nc,d,7\n"),
    "analogies.txt": (WORDS.evaluate_word_analogies, ": one\na b c d\n: two\nb a d c\n"),
    "vectors.txt": (nnlm_jax.load_vectors, "2 2\na 1 0.5\nb -1e3 2\n"),
    "vectors.bin": (nnlm_jax.load_vectors, "2 1\na \0\0\x80?\nb \0\0\0@\n"),
}


@pytest.mark.parametrize("name", READERS)
@given(edits=EDITS)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, name, edits):
    read, sound = READERS[name]
    (path := tmp_path_factory.mktemp("fuzz") / name).write_bytes(edited(sound, edits))
    try:
        assert len(read(path))
    except UserError as error:
        assert edits and (name in str(error) or "class" in str(error))


@given(st.sampled_from(["log:1e-3..1e-2", "0.1,0.2", "1..9"]), EDITS)
def test_a_mistyped_search_is_within_limits_or_refused_by_name(sound, edits):
    try:
        space = Space({"learning-rate": edited(sound, edits).decode("latin-1")}, MODELS["nnlm"], {})
    except UserError as error:
        assert edits and "--learning-rate" in str(error)
    else:
        values = list(space.axes["learning_rate"])
        assert values and all(1e-12 <= value <= 1e30 for value in values)


@pytest.mark.parametrize("name", ["config.json", "vocab.json", "metrics.jsonl"])
@pytest.mark.parametrize("content", ["", "[]\n", "{}\n", "7\n", "[" * 100_000 + "\n"], ids=len)
def test_a_runs_file_of_the_wrong_form_is_named(run, tmp_path, name, content):
    folder = shutil.copytree(run.path, tmp_path / "run")
    (folder / name).write_text(content)
    if (name, content) == ("metrics.jsonl", ""):
        assert nnlm_jax.load(folder).step == run.metrics[-1]["step"]
        return
    with pytest.raises(UserError, match="damaged"):
        nnlm_jax.load(folder)


class Payload:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


def test_a_pickle_is_never_opened(run, tmp_path):
    payload, folder = Payload(tmp_path / "ran"), shutil.copytree(run.path, tmp_path / "run")
    np.savez(folder / "artifacts.npz", frozen=np.array([payload]))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"artifacts": "artifacts.npz"}))
    with pytest.raises(UserError, match="damaged"):
        nnlm_jax.load(folder)
    for name in ("vectors.bin", "vectors.kv"):
        (tmp_path / name).write_bytes(pickle.dumps(payload))
        with pytest.raises(UserError):
            nnlm_jax.load_vectors(tmp_path / name)
    assert not payload.mark.exists()


def test_a_tokenizers_name_fetches_nothing(run, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "run")
    config = (folder / "config.json").read_text().replace("whitespace", f"hf:{tmp_path}")
    (folder / "config.json").write_text(config)
    with pytest.raises(UserError, match="run/tokenizer.json"):
        nnlm_jax.load(folder)


def test_opening_writes_starts_and_connects_to_nothing(run, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "run")
    run.export(vectors := tmp_path / "vectors.bin")
    acts, listening = [], [True]

    def listen(event, arguments):
        writes = event == "open" and arguments[2] & 3 and not str(arguments[0]).count(".pyc")
        risky = ("socket.connect", "subprocess.", "os.system", "pickle.", "os.mkdir", "os.remove")
        if listening and (writes or event.startswith(risky)):
            acts.append((event, arguments))

    def listing():  # TensorStore is C++, and so past the hook
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = listing()
    sys.addaudithook(listen)
    try:
        assert nnlm_jax.load(folder).wv.index_to_key == nnlm_jax.load_vectors(vectors).index_to_key
    finally:
        listening.clear()
    assert not acts and listing() == before
