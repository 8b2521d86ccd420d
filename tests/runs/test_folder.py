import shutil

import filelock
import pytest

import nnlm_jax
from nnlm_jax import UserError


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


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


def test_a_secret_of_several_hosts_leaves_the_folder_usable(corpus, tmp_path):
    (tmp_path / ".secret-1").touch()
    assert nnlm_jax.train("ngram", corpus, tmp_path).step == 1


@pytest.mark.parametrize("removed", ["checkpoints", "checkpoints/*"])
def test_a_run_whose_checkpoints_were_removed_is_left_alone(run, corpus, small, tmp_path, removed):
    copy = shutil.copytree(run.path, tmp_path / "run")
    for path in [*copy.glob(removed)]:
        shutil.rmtree(path)
    files = snapshot(copy)
    with pytest.raises(UserError, match="checkpoints are gone"):
        nnlm_jax.train(data=corpus, out=copy, **small)
    assert snapshot(copy) == files


@pytest.mark.parametrize("name", ["a.bin", "a.txt", "a.vec.gz", "a.glove", "a.tsv", "a.arrow"])
def test_a_file_of_vectors_is_sent_to_load_vectors(run, tmp_path, name):
    run.export(tmp_path / name)
    with pytest.raises(UserError, match="holds word vectors.*load_vectors"):
        nnlm_jax.load(tmp_path / name)


def test_only_a_pretrained_model_takes_a_first_token(run, corpus):
    for path in (run.path, corpus):
        with pytest.raises(UserError, match="first_token is only for"):
            nnlm_jax.load(path, first_token="<s>")


def test_a_mistyped_path_is_not_created(tmp_path):
    with pytest.raises(UserError, match="no such folder"):
        nnlm_jax.load(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 999}')
    with pytest.raises(UserError, match="newer"):
        nnlm_jax.load(tmp_path)
