import json
import shutil
import subprocess
import sys

import pytest

import nnlm_jax
from nnlm_jax.cli import main
from nnlm_jax.runs.shortcut import read_shortcut

HEAVY = "{'jax', 'datasets', 'pandas'}"


def imported_by(*arguments):
    code = f"import sys; from nnlm_jax.cli import main; main(); print(*{HEAVY} & set(sys.modules))"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, text=True).splitlines()


def test_similar_gives_the_runs_answer_without_jax(run):
    answer, heavy = imported_by("similar", run.path, "girl", "--json")
    assert json.loads(answer) == [list(pair) for pair in run.wv.most_similar("girl")]
    assert not heavy


@pytest.mark.slow
def test_training_on_a_text_file_imports_neither_datasets_nor_pandas(corpus, tmp_path):
    assert imported_by("train", "cbow", "--data", corpus, "--out", tmp_path)[-1] == "jax"


@pytest.mark.parametrize(
    "change",
    [
        lambda run: shutil.rmtree(max((run / "checkpoints").iterdir())),
        lambda run: (run / "metrics.jsonl").write_text(""),
        lambda run: (run / "vectors.npz").write_bytes((run / "vectors.npz").read_bytes()[:99]),
        lambda run: (run / "vectors.npz").unlink(),
    ],
)
def test_the_copy_is_passed_over_once_the_folder_changes(run, tmp_path, change):
    copy = shutil.copytree(run.path, tmp_path / "run")
    assert (read_shortcut(copy).vectors == run.wv.vectors).all()
    change(copy)
    assert read_shortcut(copy) is None


def test_case_and_unseen_words_are_as_in_the_run(corpus, tmp_path, capsys):
    run = nnlm_jax.train("subword", corpus, tmp_path, dim=8, epochs=1, lowercase=True)
    for word in ("GIRL", "girls"):
        assert main(["similar", str(tmp_path), word, "--json"]) == 0
        assert dict(json.loads(capsys.readouterr().out)) == dict(run.wv.most_similar(word))
