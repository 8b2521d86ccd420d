import json

import pytest

import nnlm_jax
from nnlm_jax.cli import main


@pytest.mark.slow
def test_flags_win_over_a_file_whose_numbers_are_numbers(corpus, tmp_path):
    (file := tmp_path / "a.yml").write_text(
        f"\ufeffdata: {corpus}\nlearning-rate: 1e-3\nhidden: 010\n"
        "dim: 8\nepochs: 9\nseed: &n 09\npatience: *n\nlowercase: yes\n",
        "utf-8",
    )
    flags = ["--dim", "96", "--epochs=1", "--no-lowercase", "--out", str(tmp_path / "run")]
    assert main(["train", f"--config={file}", *flags]) == 0
    config = nnlm_jax.load(tmp_path / "run").config
    assert (config.learning_rate, config.hidden, config.patience) == (0.001, 10, 9)
    assert (config.dim, config.epochs, config.lowercase) == (96, 1, False)


def test_a_runs_own_config_repeats_it(run, tmp_path, same_bits, capsys):
    assert main(["train", "--config", str(run.path / "config.json"), "--out", str(tmp_path)]) == 0
    assert same_bits(nnlm_jax.load(tmp_path), run) and "warning" not in capsys.readouterr().err


def test_a_changed_text_is_named(tmp_path, capsys):
    (text := tmp_path / "a.txt").write_text("a b")
    run = nnlm_jax.train("ngram", text, tmp_path / "first")
    text.write_text("a c")
    assert main(["train", "--config", str(run.path), "--out", str(tmp_path / "second")]) == 0
    assert "a.txt has changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yaml", "learning_rat: 0.1", "Did you mean 'learning_rate'"),
        ("a.yaml", "dta: a.txt", "Did you mean 'data'"),
        ("a.yaml", "dim: 8\ndim: 9", "'dim' twice"),
        ("a.yaml", "batch-size: 8\nbatch_size: 9", "'batch_size' twice"),
        ("a.json", '{"dim": 8, "dim": 9}', "'dim' twice"),
        ("a.yaml", "dim: eight", "--dim must be"),
        ("a.yaml", "dim: [8", "line 1"),
        ("a.yaml", "a: &a [1, 1]\nb: &b [*a, *a]\ndim: [*b, *b]", "line 3 has the alias *b"),
        ("a.yaml", "a: &a {x: 1}\nb: &b {<<: [*a, *a]}\nc: {<<: *b}", "line 3 has the alias *b"),
        ("a.yaml", "dim: &a [*a]", "alias *a"),
        ("a.yaml", "dim = 8", "names with values"),
        ("a.yaml", "dim: !!python/name:os.getcwd", "can't be read"),
        (
            "a.json",
            json.dumps({"format_version": 1, "model": "a.py:A", "settings": {}}),
            "own model",
        ),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, capsys, name, content, cause):
    (tmp_path / name).write_text(content)
    assert main(["train", "--config", str(tmp_path / name), "--out", str(tmp_path / "run")]) == 1
    assert cause in capsys.readouterr().err
