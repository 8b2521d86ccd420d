import os
import shutil

import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main


@pytest.fixture(scope="module")
def home(lines, tmp_path_factory):
    """Word vectors and an n-gram model, their inputs, and a sweep."""
    home = tmp_path_factory.mktemp("home")
    (home / "data").mkdir()
    for name in ("data/a.txt", "outside.txt", "book.txt"):
        (home / name).write_text("\n".join(lines), "utf-8")
    (home / "data/b.txt").symlink_to(home / "outside.txt")
    (home / "stop.txt").write_text("today\n")
    (home / "scored.txt").write_text("the girl\n")
    nnlm_jax.train("ppmi", home / "data", home / "wv", dim=4, stopwords=home / "stop.txt")
    nnlm_jax.train("ngram", home / "book.txt", home / "lm", order=2)
    nnlm_jax.sweep("ngram", {"order": [1, 2]}, data=home / "book.txt", out=home / "sweep")
    nnlm_jax.load(home / "wv").export(home / "read.vec")
    nnlm_jax.load(home / "lm").export(home / "read.arpa")
    (home / "soft.txt").symlink_to("book.txt")
    (home / "other.txt").symlink_to("wv/vocab.json")
    os.link(home / "data/a.txt", home / "hard.txt")
    os.link(home / "lm/vocab.json", home / "own.txt")
    os.link(home / "book.txt", home / "book.html")
    return home


def content(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export lm book.txt", "is an input"),
        ("export lm soft.txt", "is an input"),
        ("export wv data/a.txt", "is an input"),
        ("export wv data/new.txt", "is an input"),
        ("export wv outside.txt", "is an input"),
        ("export wv hard.txt", "is an input"),
        ("export wv stop.txt", "is an input"),
        ("export read.vec read.vec", "is an input"),
        ("export read.arpa read.arpa", "is an input"),
        ("export wv wv/vocab.json", "belongs to a run"),
        ("export wv lm/checkpoints/1/a.txt", "belongs to a run"),
        ("export lm other.txt", "belongs to a run"),
        ("export lm own.txt", "belongs to a run"),
        ("score lm scored.txt --out scored.txt", "is an input"),
        ("score lm scored.txt --out book.txt", "is an input"),
        ("score lm scored.txt --out sweep/results.csv", "belongs to a run or a sweep"),
        ("score lm missing.txt --out x.xlsx", "not what .xlsx stands for"),
        ("score lm missing.txt --out x.jsonl", "not what .jsonl stands for"),
        ("report lm --out book.html", "is an input"),
        ("report wv --out stop.txt", "is an input"),
        ("report lm --out sweep/trial-000/metrics.jsonl", "belongs to a run"),
        ("report lm --out x.pdf", "not what .pdf stands for"),
    ],
)
def test_no_command_loses_work(home, monkeypatch, capsys, command, cause):
    monkeypatch.chdir(home)
    before = content(home)
    assert main(command.split()) == 1
    assert cause in capsys.readouterr().err and content(home) == before


def test_vectors_remember_their_inputs(home, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    wv, read = nnlm_jax.load("wv").wv, nnlm_jax.load_vectors("read.vec")
    monkeypatch.chdir(tmp_path)
    for vectors, name in (
        (wv, "data/a.txt"),
        (read, "read.vec"),
        (read.aligned_to(wv), "read.vec"),
    ):
        with pytest.raises(UserError, match="is an input"):
            vectors.save_word2vec_format(home / name)


def test_a_new_file_may_be_written_in_a_runs_folder_twice(home, tmp_path):
    run = nnlm_jax.load(shutil.copytree(home / "wv", tmp_path / "wv"))
    run.export(run.path / "vectors.txt")
    run.export(run.path / "vectors.txt")
    assert len(nnlm_jax.load_vectors(run.path / "vectors.txt")) == len(run.wv)


def test_a_link_is_followed_and_a_mode_is_kept_and_obeyed(tmp_path):
    wv, file, link = nnlm_jax.Vectors(["a"], [[0.5]]), tmp_path / "a.txt", tmp_path / "link.txt"
    file.touch(0o600)
    link.symlink_to(file.name)
    wv.export(link)
    assert link.is_symlink() and file.read_text() == "1 1\na 0.5\n"
    assert file.stat().st_mode & 0o777 == 0o600
    file.chmod(0o444)
    with pytest.raises(UserError, match="read-only"):
        wv.export(link)
