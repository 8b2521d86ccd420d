import shutil
import socket
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from nnlm_jax import UserError
from nnlm_jax.config import Rules, TextConfig
from nnlm_jax.data import cache
from nnlm_jax.data.read.corpus_files import builtin_lines
from nnlm_jax.data.read.hugging_face import rows_of
from nnlm_jax.data.read.sources import open_source


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*address, **options):
        attempts.append(address)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


@pytest.mark.parametrize(
    "names",
    [
        ("ptb.train.txt", "ptb.valid.txt", "ptb.test.txt"),
        ("Train_01.txt", "dev.txt", "my test.txt"),
        ("train/a.txt", "validation/a.txt", "test/a.txt"),
        ("latest.txt", "val.txt", "test.txt"),
        ("training.txt", "evaluation/dev.txt", "Testing-1.txt"),
    ],
)
def test_whole_parts_of_a_name_mark_the_splits(read, tmp_path, names):
    write(tmp_path, dict(zip(names, ["a b c", "b", "c"], strict=True)) | {".DS_Store": "\0"})
    found = [read(tmp_path, split) for split in ("train", "valid", "test")]
    assert found == ["a b c </s>", "b </s>", "c </s>"]


def test_unmarked_files_beside_a_training_split_are_named_and_left_out(read, tmp_path, capsys):
    assert read(write(tmp_path, {"train.txt": "a", "README.md": "b"})) == "a </s>"
    assert "README.md" in capsys.readouterr().err


def test_a_folder_without_splits_is_read_in_order(read, tmp_path):
    assert read(write(tmp_path, {"b.txt": "b", "a.csv": "text\na", "c.txt": ""})) == "a </s> b </s>"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "empty folder"),
        ({"test.txt": "a"}, "no training text"),
        ({"train_test.txt": "a"}, "Rename"),
        ({"train.txt": "a", "valid.txt": "\n"}, "valid split .* no text"),
    ],
)
def test_an_unusable_folder_gets_its_cause(read, tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        read(write(tmp_path, files))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ["a b", "", "c\n"],
        lambda: ["a b\nc"],
        lambda: (line for line in ["a b", "c"]),
        lambda: [["a", "b"], [], ("c",)],
        lambda: datasets.Dataset.from_dict({"text": ["a b", None, "c"]}),
        lambda: datasets.Dataset.from_dict({"words": [["a", "b"], ["c"]], "label": [0, 1]}),
        lambda: datasets.Dataset.from_dict({"text": ["c", "x", "a b"]}).select([2, 0]),
        lambda: datasets.Dataset.from_dict({"text": ["a b", "c"]}).to_iterable_dataset(),
        lambda: {"train": ["a b", "c"]},
        lambda: [np.array(["a", "b"]), np.array(["c"], object)],
        lambda: [{"b", "a"}, frozenset("c")],
        lambda: {"c", "a b"},
        lambda: pd.Series(["a b", np.nan, None, "c"]),
        lambda: pd.Series(["a b", pd.NA, "c"], dtype="string"),
        lambda: pd.DataFrame({"tags": [[1, 2], [3]], "w": [np.array(["a", "b"]), np.array(["c"])]}),
        lambda: datasets.Dataset.from_dict({"text": ["A B", "C"]}).with_transform(
            lambda batch: {"text": [text.lower() for text in batch["text"]]}
        ),
    ],
)
def test_data_from_python(read, make):
    assert read(make()) == "a b </s> c </s>"


@pytest.mark.parametrize(
    "data", [7, b"a b", [1, 2], [[1.5]], [[True]], {"train": "a.txt"}, "missing.txt"]
)
def test_other_objects_are_refused(read, data):
    with pytest.raises(UserError):
        read(data)


def test_a_dataset_dict_in_memory_and_saved(read, tmp_path):
    splits = {"train": ["a b"], "validation": ["b"]}
    stored = datasets.DatasetDict(
        {name: datasets.Dataset.from_dict({"text": rows}) for name, rows in splits.items()}
    )
    stored.save_to_disk(tmp_path / "both [1]")
    stored["train"].save_to_disk(tmp_path / "one")
    for data in (stored, tmp_path / "both [1]"):
        assert (read(data), read(data, "valid")) == ("a b </s>", "b </s>")
    assert read(tmp_path / "one") == "a b </s>"


def test_a_hub_dataset_and_its_config_go_through_load_dataset(read, tmp_path, monkeypatch):
    card = """---
configs:
- {config_name: en, default: true, data_files: [{split: train, path: en.jsonl}]}
- config_name: fr
  data_files: [{split: train, path: fr.jsonl}, {split: validation, path: fr2.jsonl}]
---
"""
    rows = {"en": "a cat", "fr": "un chat", "fr2": "chat"}
    files = {f"{name}.jsonl": f'{{"text": "{text}"}}' for name, text in rows.items()}
    write(tmp_path / "owner" / "pets", files | {"README.md": card})
    monkeypatch.chdir(tmp_path)  # load_dataset takes a local OWNER/NAME before the hub's
    assert read("hf:owner/pets") == "a cat </s>"
    assert read("hf:owner/pets:fr", "valid") == "chat </s>"
    with pytest.raises(UserError, match="hf:owner/pets:de can't be loaded"):
        read("hf:owner/pets:de")


def test_the_built_in_text_has_no_repeats():
    lines = list(builtin_lines())
    assert len(set(lines)) == len(lines)
    assert sum(len(line.split()) for line in lines) > 40_000


@pytest.mark.parametrize("data", [[[2, 10]], np.array([[2, 10]]), [{10, 2}], [[np.int8(2), "10"]]])
def test_integers_are_tokens(read, data):
    assert read(data) == "2 10 </s>"


def test_the_splits_are_those_that_datasets_finds(read, tmp_path):
    write(tmp_path, {"training.txt": "a b", "testing.txt": "a", "eval.txt": "b"})
    for split, rows in datasets.load_dataset(str(tmp_path)).items():
        assert read(tmp_path, split) == " ".join(
            f"{text} </s>" for text in sorted(rows["text"])[::-1]
        )


def test_a_hub_csv_keeps_its_words(read, tmp_path, monkeypatch):
    write(tmp_path / "owner" / "words", {"train.csv": "id,text\n1,null\n2,\n3,NA\n4,007\n"})
    monkeypatch.chdir(tmp_path)
    assert read("hf:owner/words") == "null </s> NA </s> 007 </s>"


def test_a_streamed_label_has_its_name():
    table = datasets.Dataset.from_dict({"text": ["a", "b"], "label": ["pos", "neg"]})
    streamed = table.class_encode_column("label").to_iterable_dataset()
    assert [row["label"] for row in rows_of(streamed)] == ["pos", "neg"]


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize(
    "files",
    [
        {"test-set": "a b"},
        {"train.txt": "a b", "test/a.csv": "text\nb", "README": "c", "__MACOSX/._train.txt": "\0"},
        {f"{i}.txt": f"w{i}" for i in range(30)},
    ],
    ids=["one", "splits", "many"],
)
def test_an_archive_reads_as_what_it_unpacks_to(prepare, tmp_path, monkeypatch, form, files):
    folder = write(tmp_path / "dev-data", files)
    archive = shutil.make_archive(tmp_path / "a", form, tmp_path, "dev-data")
    packed = prepare(archive)
    monkeypatch.setattr(cache, "_LAYOUT", None)  # so that both are read
    plain = prepare(folder if len(files) > 1 else folder / "test-set")
    assert packed.vocab.tokens == plain.vocab.tokens
    assert {name: split.digest for name, split in packed.splits.items()} == {
        name: split.digest for name, split in plain.splits.items()
    }


def test_a_path_goes_on_inside_an_archive(read, tmp_path):
    write(tmp_path / "all", {"en/a.txt": "a", "fr/a.txt": "un", "fr/b.txt": "deux"})
    pd.DataFrame({"text": ["eins"]}).to_parquet(tmp_path / "all" / "de.parquet")
    archive = Path(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "all"))
    assert read(archive / "fr") == "un </s> deux </s>"
    assert read(archive / "de.parquet") == "eins </s>"
    with pytest.raises(UserError, match="no such file. The archive holds .*'en/a.txt'"):
        read(archive / "es")
    with pytest.raises(UserError, match="a.zip is an archive among other files"):
        read(tmp_path)


@pytest.mark.parametrize(
    "title", ["army training camp", "test cricket", "test_cricket", "dev-tools", "Train"]
)
def test_a_title_takes_no_document_out_of_training(read, tmp_path, title):
    documents = {f"{name}.txt": "a" for name in ("cats", "cricket", "dogs", title)}
    with pytest.raises(UserError, match=f"{title}.txt.* move them into a subfolder named train"):
        read(write(tmp_path / "flat", documents))
    write(tmp_path / "moved" / "train", documents)
    assert read(tmp_path / "moved").count("a") == 4


def test_names_that_differ_only_in_their_mark_are_splits(read, tmp_path):
    write(tmp_path, {"news-1.txt": "a", "news-2.txt": "b", "news_test.txt": "a b"})
    assert (read(tmp_path), read(tmp_path, "test")) == ("a </s> b </s>", "a b </s>")


def test_under_earlier_rules_a_title_still_marks_a_split(tmp_path):
    write(tmp_path, {"cats.txt": "a", "test cricket.txt": "b"})
    assert open_source(tmp_path, TextConfig(), Rules(titles=False)).splits.keys() == {
        "train",
        "test",
    }


def test_a_hub_csv_may_have_na_among_its_numbers(read, tmp_path, monkeypatch):
    files = {
        "train.csv": "stars,text\n1.5,null\n2,\n3,NA\n4,a\n",
        "test.csv": "stars,text\nNA,null\n",
    }
    write(tmp_path / "owner" / "stars", files)
    monkeypatch.chdir(tmp_path)
    assert read("hf:owner/stars") == "null </s> NA </s> a </s>"
    assert read("hf:owner/stars", "test") == "null </s>"
