import json
import shutil
import tarfile
from pathlib import Path

import filelock
import pytest

import nnlm_jax
from nnlm_jax import UserError

RELEASED = sorted((Path(__file__).parents[1] / "released").glob("format-*"))


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


@pytest.mark.parametrize("fixture", RELEASED, ids=lambda path: path.name)
def test_released_runs_open_and_resume(fixture, tmp_path):
    """Never regenerate these folders: they stand for the ones that users have."""
    expected = json.loads((fixture / "expected.json").read_text())
    run = nnlm_jax.load(fixture / "run")
    assert run.step == expected["step"]
    assert {line: run.score(line) for line in expected["scores"]} == pytest.approx(
        expected["scores"], rel=1e-4
    )
    out = shutil.copytree(fixture / "run", tmp_path / "run")
    resumed = nnlm_jax.train(data=fixture / "corpus.txt", out=out, **vars(run.config))
    assert resumed.evaluate()["perplexity"] == pytest.approx(expected["finished"], rel=1e-2)


@pytest.mark.parametrize("fixture", RELEASED, ids=lambda path: path.name)
def test_released_runs_of_every_model_give_their_answers(fixture, tmp_path):
    with tarfile.open(fixture / "models.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for model, answers in json.loads((fixture / "models.json").read_text()).items():
        run = nnlm_jax.load(tmp_path / model)
        questions = {
            "vector": lambda run: run.wv["girl"],
            "unseen": lambda run: run.wv["girls"],
            "sense": lambda run: run.sense("the", "the girl opened her books").vector,
            "score": lambda run: run.score("the girl opened her books"),
            "label": lambda run: dict(run.classify("the girl"))["girl"],
        }
        for question, answer in answers.items():
            assert questions[question](run) == pytest.approx(answer, abs=1e-4), (model, question)


def test_a_moved_run_opens_without_its_corpus_and_is_not_written_to(lines, small, tmp_path):
    (corpus := tmp_path / "a.txt").write_text("\n".join(lines), "utf-8")
    before = nnlm_jax.train(data=corpus, out=tmp_path / "run", **small).score(lines[0])
    moved = (tmp_path / "run").rename(tmp_path / "moved [1] é")
    corpus.write_text("other text")
    with pytest.raises(UserError, match="changed since training"):
        nnlm_jax.load(moved).evaluate()
    corpus.unlink()
    files = snapshot(moved)
    assert nnlm_jax.load(moved).score(lines[0]) == before
    assert snapshot(moved) == files
    with pytest.raises(UserError, match="--data"):
        nnlm_jax.load(moved).evaluate()


def test_other_settings_or_data_are_refused_by_name(run, corpus, lines, small):
    with pytest.raises(UserError, match="--seed is 1, was 0; --dim is 8, was 16"):
        nnlm_jax.train(data=corpus, out=run.path, **small | {"dim": 8, "seed": 1})
    with pytest.raises(UserError, match="the data differs"):
        nnlm_jax.train(data=lines[1:], out=run.path, **small)


def test_a_second_command_is_refused_but_a_reader_is_not(run, corpus, small):
    with filelock.FileLock(run.path / ".lock"):
        with pytest.raises(UserError, match="Another command"):
            nnlm_jax.train(data=corpus, out=run.path, **small)
        assert nnlm_jax.load(run.path).step == run.step


@pytest.mark.parametrize("name", ["notes.txt", "config.json", "vocab.json"])
def test_a_folder_of_other_things_is_left_alone(corpus, tmp_path, name):
    (tmp_path / name).write_text("{}")
    files = snapshot(tmp_path)
    with pytest.raises(UserError, match="not a run"):
        nnlm_jax.train(data=corpus, out=tmp_path)
    assert snapshot(tmp_path) == files


def test_a_mistyped_path_is_not_created(tmp_path):
    with pytest.raises(UserError, match="no such folder"):
        nnlm_jax.load(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 999}')
    with pytest.raises(UserError, match="newer"):
        nnlm_jax.load(tmp_path)
