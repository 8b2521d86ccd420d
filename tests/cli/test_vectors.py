import json
import shlex

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax.cli import main


@pytest.fixture(scope="module")
def folder(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    (folder / "pairs").write_text("girl boy 9\nher his 8\ngirl today 1\ngirl zebra 2\n")
    (folder / "analogies").write_text(": own\ngirl her boy his\nboy his crew their\na b c d\n")
    sets = {name: folder / name for name in ("pairs", "analogies")}
    nnlm_jax.train("cbow", corpus, folder / "run", dim=8, sample=0, lowercase=True, **sets)
    return folder


@pytest.fixture
def command(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def printed(line, status=0):
        capsys.readouterr()
        assert main(shlex.split(line)) == status
        streams = capsys.readouterr()
        return streams.err if status else streams.out

    return printed


def test_a_run_and_its_export_answer_alike(command):
    wv = nnlm_jax.load("run").wv
    command("export run vectors.bin")
    expected = [list(pair) for pair in wv.most_similar(["her", "boy"], ["girl"], topn=3)]
    assert json.loads(command("similar run Her boy --minus girl --top 3 --json")) == expected
    assert (
        json.loads(command("similar vectors.bin her boy --minus girl --top 3 --json")) == expected
    )


def test_eval_gives_what_training_logged_with_its_coverage(command):
    scores = json.loads(command("eval run --pairs pairs --analogies analogies --json"))
    run = nnlm_jax.load("run")
    assert scores.items() <= run.metrics[-1].items()
    assert (scores["pairs_coverage"], scores["analogy_coverage"]) == (3 / 4, 2 / 3)
    assert scores["pairs_spearman"] == run.wv.evaluate_word_pairs("pairs")[1][0]
    assert "3 of 4 scored" in command("eval run --pairs pairs")


@pytest.mark.slow
def test_vectors_start_a_model_and_set_its_size(command, corpus):
    command("export run start.txt")
    command(f"train glove --data {corpus} --out warm --init-vectors start.txt --epochs 1")
    start, warm = nnlm_jax.load("run").wv, nnlm_jax.load("warm").wv
    assert warm.vector_size == 8 and not np.array_equal(warm["girl"], start["girl"])
    assert "fixes --dim at 8" in command("train cbow --init-vectors start.txt --dim 9", 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("similar run gril", "Near spellings: 'girl'"),
        ("similar missing girl", "missing can't be read"),
        ("export run missing/a.txt", "a folder that exists"),
        ("predict run zebra", "no probabilities"),
        ("sample run", "no probabilities"),
        ("score run pairs", "no probabilities"),
        ("eval run", "--analogies or --pairs"),
        ("eval pairs", "--analogies or --pairs"),
        ("train cbow --freeze-vectors", "needs --init-vectors"),
        ("train nnlm --init-from run", "another model"),
        ("train cbow --pairs missing", "missing can't be read"),
    ],
)
def test_a_mistake_is_one_message(command, folder, line, cause):
    message = command(line, 1)
    assert cause in message and message.count("\n") == 1
    assert not (folder / "runs").exists()
