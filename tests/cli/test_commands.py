import csv
import io
import json
import math
import shlex
import subprocess
import sys

import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax.cli import main
from nnlm_jax.inference import streaming


@pytest.fixture
def command(capsys):
    def stdout(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 0
        return capsys.readouterr().out

    return stdout


def test_train_takes_flat_flags_and_suggests_commands_that_work(
    run, corpus, small, tmp_path, capsys, command, same_bits, monkeypatch
):
    monkeypatch.setattr("shutil.which", lambda name: name)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in small.items()]
    assert (
        main(["train", "nnlm", "--data", str(corpus), "--out", f"{tmp_path}/it's $x", *flags]) == 0
    )
    printed = capsys.readouterr()
    assert same_bits(nnlm_jax.load(tmp_path / "it's $x"), run)
    assert f"perplexity {run.evaluate()['perplexity']:.2f}" in printed.out
    suggested = [shlex.split(line) for line in printed.err.splitlines() if "nnlm-jax " in line]
    assert [words[1] for words in suggested] == ["predict", "sample", "eval"]
    assert all(command(*words[1:]) for words in suggested)


def test_commands_print_what_their_python_twins_give(run, corpus, command):
    assert json.loads(command("eval", run.path, "--data", corpus, "--json")) == run.evaluate(corpus)
    best = json.loads(command("predict", run.path, "the girl", "--top", 3, "--json"))
    assert best == [list(pair) for pair in run.predict("the girl", 3)]
    assert command("sample", run.path, "the", "--seed", 5) == run.sample("the", seed=5) + "\n"


@pytest.mark.parametrize("at_once", [1, 1000])
def test_score_gives_a_row_for_each_prediction(run, tmp_path, command, monkeypatch, at_once):
    monkeypatch.setattr(streaming, "_TOKENS_AT_ONCE", at_once)
    (tmp_path / "a.txt").write_bytes(b'\xef\xbb\xbfthe girl\r\n\r\n" boy')
    rows = list(
        csv.reader(io.StringIO(command("score", run.path, tmp_path / "a.txt")), "excel-tab")
    )
    assert [" ".join(row[:3]) for row in rows] == [
        *("1 1 the", "1 2 girl", "1 3 </s>"),
        *('3 1 "', "3 2 boy", "3 3 </s>"),
    ]
    bits = [-log10 * math.log2(10) for log10, _, _ in run.full_scores('the girl\n" boy')]
    assert [float(row[3]) for row in rows] == pytest.approx(bits, abs=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        "fly",
        "train corpus.txt",
        "train --data missing.txt",
        "train --dim 0",
        "eval missing",
        "eval RUN --split test",
        "predict RUN the --top 0",
        "sample RUN --temperature -1",
        "score RUN missing.txt",
        "score RUN a.csv",
    ],
)
def test_a_mistake_is_one_message(run, capsys, arguments):
    assert main([str(run.path) if word == "RUN" else word for word in arguments.split()]) == 1
    printed = capsys.readouterr()
    assert not printed.out and printed.err.startswith("error: ") and printed.err.count("\n") == 1


@pytest.mark.parametrize(
    ("name", "taught"),
    [
        ("train", "Bengio's"),
        ("eval", "KenLM"),
        ("predict", "probabilities"),
        ("score", "surprisal"),
        ("sample", "wilder"),
    ],
)
def test_help_teaches(command, capsys, name, taught):
    assert name in command("--help")
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert taught in capsys.readouterr().out


def test_tokens_stay_text_in_a_terminal_and_in_a_spreadsheet(tmp_path, command):
    tokens = ['"', "=1+1", "'s", "\x1b[2J"]
    (text := tmp_path / "a.txt").write_text(" ".join(tokens) + "\n")
    run = nnlm_jax.train("ngram", text, tmp_path / "run", min_count=1).path
    for arguments, column in [(["predict", run], 0), (["score", run, text], 2)]:
        rows = csv.reader(io.StringIO(command(*arguments)), "excel-tab")
        assert {row[column] for row in rows} >= {*tokens[:3], r"\x1b[2J"}

    command("score", run, text, "--out", tmp_path / "a.csv")
    written = pd.read_csv(tmp_path / "a.csv", keep_default_na=False).token
    assert written[1] == "'=1+1" and written.str.removeprefix("'").tolist() == [*tokens, "</s>"]


@pytest.mark.parametrize("flags", [[], ["--by", "word"]])
def test_score_refuses_an_overlong_word(run, tmp_path, capsys, flags):
    for name in ("a.txt", "a.csv")[: 1 + len(flags) // 2]:
        (tmp_path / name).write_text("text\nthe " + "a" * 3_000_000)
        assert main(["score", str(run.path), str(tmp_path / name), *flags]) == 1
        assert "line 2: over a million characters" in capsys.readouterr().err


@pytest.mark.slow
def test_classify_reads_standard_input(table, tmp_path):
    run = nnlm_jax.train("classifier", table, tmp_path, dim=4, hidden=4, epochs=1)
    arguments = [sys.executable, "-m", "nnlm_jax", "classify", tmp_path, "-", "--json"]
    for text, status in (("the girl\nsang\n", 0), ("xyzzy\n", 3)):
        done = subprocess.run(arguments, input=text, text=True, capture_output=True, check=False)
        assert done.returncode == status
        assert dict(json.loads(done.stdout)) == pytest.approx(dict(run.classify(text)), 1e-4)


def test_every_command_opens_an_arpa_file_in_its_encoding(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grams = "-2\t<unk>\n-99\t<s>\n-1\t</s>\n-0.1\tcafé\n"
    (tmp_path / "a.lm").write_text(f"\\data\\\nngram 1=4\n\\1-grams:\n{grams}\\end\\\n", "latin-1")
    (tmp_path / "a.txt").write_text("café\n" * 9, "latin-1")
    latin = "--encoding", "latin-1"
    assert command("predict", "a.lm", *latin).startswith("café\t")
    assert command("sample", "a.lm", "--temperature", 0, "--length", 1, *latin) == "café\n"
    assert "3.548" in command("compare", "a.lm", "a.lm", "--data", "a.txt", *latin)  # 10^0.55
    command("export", "a.lm", "b.arpa", *latin)
    assert nnlm_jax.load("b.arpa").score("café") == pytest.approx(-1.1)
