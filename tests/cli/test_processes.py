"""The program as a process: signals, pipes, a full disk, and installs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import nnlm_jax

pytestmark = pytest.mark.slow

PROGRAM = [sys.executable, "-m", "nnlm_jax"]
PROJECT = Path(__file__).parents[2]


def training(corpus, out, settings):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    return [*PROGRAM, "train", "--data", corpus, "--out", out, *flags]


def test_signals_and_kills_resume_to_the_same_bits(corpus, small, tmp_path, same_bits):
    settings = small | {"epochs": 40, "patience": 0}
    unbroken = nnlm_jax.train(data=corpus, out=tmp_path / "unbroken", **settings)
    out = tmp_path / "broken"
    metrics = out / "metrics.jsonl"

    for lines, number in [(5, signal.SIGKILL), (20, signal.SIGTERM), (40, signal.SIGINT)]:
        with subprocess.Popen(training(corpus, out, settings), stderr=subprocess.PIPE) as process:
            while not metrics.exists() or metrics.read_text().count("\n") < lines:
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(number)
            stderr = process.communicate()[1]
        assert process.returncode in (-number, 128 + number) and b"Traceback" not in stderr
        assert number == signal.SIGKILL or b"stopped and saved" in stderr

    resumed = nnlm_jax.train(data=corpus, out=out, **settings)
    last = unbroken.metrics[-1]["step"]
    assert same_bits(nnlm_jax.load(out, last), nnlm_jax.load(unbroken.path, last))
    curves = [[(m["step"], m["loss"]) for m in run.metrics] for run in (resumed, unbroken)]
    assert curves[0] == curves[1]


def test_a_failed_write_is_a_message_and_loses_nothing(run, corpus, small, tmp_path, same_bits):
    out = shutil.copytree(run.path, tmp_path / "run")
    shutil.rmtree(out / "checkpoints" / str(run.step))
    # A limit on files' size fails a write as a full disk does, and needs no privileges.
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)); "
        "runpy.run_module('nnlm_jax', run_name='__main__')"
    )
    command = [sys.executable, "-c", limited, *training(corpus, out, small)[len(PROGRAM) :]]
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}  # it would cut the programs short
    failed = subprocess.run(command, capture_output=True, text=True, env=uncached)
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert f"step {run.step} can't be written" in failed.stderr and "too large" in failed.stderr
    assert nnlm_jax.load(out).step < run.step
    assert same_bits(nnlm_jax.train(data=corpus, out=out, **small), run)


def test_devices_are_made_and_their_run_opens_on_one(run, corpus, small, tmp_path):
    trained = subprocess.run(
        training(corpus, tmp_path, small | {"devices": 2}), capture_output=True
    )
    assert "2 × cpu" in trained.stderr.decode()
    result = json.loads(subprocess.check_output([*PROGRAM, "eval", tmp_path, "--json"]))
    assert result["perplexity"] == pytest.approx(run.evaluate()["perplexity"], rel=1e-3)


def test_a_word_that_the_terminal_lacks_is_escaped(run, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    said = subprocess.check_output([*PROGRAM, "predict", run.path, "the boy drank his"])
    assert said.startswith(rb"caf\xe9")


def test_score_in_a_pipeline(run):
    pipeline = 'yes the girl | head -20000 | "$0" -m nnlm_jax score "$1" - | head -1'
    piped = subprocess.run(["sh", "-c", pipeline, sys.executable, run.path], capture_output=True)
    assert piped.stdout.startswith(b"1\t1\tthe\t") and not piped.stderr


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_main_job(
    tmp_path, monkeypatch, as_users_run_it, form
):
    clone, site = tmp_path / "clone", tmp_path / "site"
    subprocess.run(["git", "clone", "-q", PROJECT, clone], check=True)
    pip, package = [sys.executable, "-m", "pip", "-q"], f"git+{clone.as_uri()}"
    if form == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, clone], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", site, package], check=True)
    shutil.rmtree(clone)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site))
    where = [sys.executable, "-c", "import nnlm_jax; print(nnlm_jax.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(site))
    assert "validation perplexity" in subprocess.check_output(
        [site / "bin/nnlm-jax", "train"], text=True
    )
    assert nnlm_jax.load("runs/nnlm").evaluate()["perplexity"] < 100


def test_output_to_a_full_disk_is_one_message(run):
    with open("/dev/full", "w") as full:
        failed = subprocess.run(
            [*PROGRAM, "predict", run.path], stdout=full, stderr=subprocess.PIPE
        )
    assert (failed.returncode, failed.stderr) == (1, b"error: [Errno 28] No space left on device\n")
