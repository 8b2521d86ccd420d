"""Two real processes, joined on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

import nnlm_jax
from nnlm_jax.training import hosts

slow = pytest.mark.slow


@pytest.fixture
def start(corpus, tmp_path):
    """Starts `train` twice, with a cache each, as on two hosts. `second` is for process 1 alone."""
    started = []

    def pair(model, settings, second=(), in_slurm=False):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        for i in range(2):
            flags = {"data": corpus, "out": tmp_path / "run"} | settings | dict(second if i else ())
            environment = {"HF_DATASETS_CACHE": str(tmp_path / f"cache-{i}")}
            if in_slurm:
                environment |= {
                    **dict.fromkeys(["SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID"], "2"),
                    **dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID"], str(i)),
                    "SLURM_STEP_NODELIST": "127.0.0.1",
                    "JAX_COORDINATOR_PORT": address.partition(":")[2],
                    "JAX_COORDINATOR_BIND_ADDRESS": address,
                }
            else:
                flags |= {"coordinator": address, "processes": 2, "process_id": i}
            command = [sys.executable, "-m", "nnlm_jax", "train", model]
            command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            started.append(subprocess.Popen(command, env=os.environ | environment, **options))
        return started[-2:]

    yield pair
    for process in started:
        process.kill()


def finished(processes):
    said = [process.communicate(timeout=200)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], said
    return said


def assert_alike(run, other):
    for a, b in zip(jax.tree.leaves(run.params), jax.tree.leaves(other.params), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-3)
    for name in ("step", "tokens", "loss", "valid_perplexity"):
        curve, expected = ([line.get(name, 0) for line in r.metrics] for r in (run, other))
        assert curve == pytest.approx(expected, rel=1e-3)


@slow
@pytest.mark.parametrize(
    ("model", "settings", "in_slurm"),
    [
        ("nnlm", {"context": 3, "hidden": 24, "batch_size": 51, "devices": 2}, False),
        ("skipgram", {"sample": 0, "batch_size": 32}, True),  # one block, so process 1 has none
        ("glove", {}, False),
        ("hlbl", {"context": 3, "epochs": 1}, False),
    ],
)
def test_two_processes_train_the_model_of_one(start, corpus, tmp_path, model, settings, in_slurm):
    settings = {"dim": 16, "epochs": 2} | settings
    first, second = finished(start(model, settings, in_slurm=in_slurm))
    assert "in 2 processes" in first and "epoch" in first and "epoch" not in second
    alone = nnlm_jax.train(model, corpus, tmp_path / "alone", **settings | {"devices": 1})
    assert_alike(nnlm_jax.load(tmp_path / "run"), alone)


@slow
def test_when_one_stops_so_does_the_other_and_both_resume(start, corpus, tmp_path):
    settings = {"dim": 16, "epochs": 40, "sample": 0}
    saves = tmp_path / "run" / "metrics.jsonl"
    for epochs, victim, number in [(3, 1, "SIGKILL"), (10, 0, "SIGKILL"), (17, 1, "SIGTERM")]:
        processes = start("skipgram", settings)
        while not saves.exists() or saves.read_text().count("\n") < epochs:
            assert processes[0].poll() is None, processes[0].communicate()[0]
            time.sleep(0.01)
        processes[victim].send_signal(getattr(signal, number))
        said = processes[1 - victim].communicate(timeout=90)[0]
        processes[victim].wait(90)
        assert processes[1 - victim].returncode != 0 and "Traceback" not in said
        lost = "nother (process|task)"  # the second is JAX's word, when the coordinator is gone
        assert re.search("stopped and saved" if number == "SIGTERM" else lost, said), said
    assert "resuming" in finished(start("skipgram", settings))[0]
    alone = nnlm_jax.train("skipgram", corpus, tmp_path / "alone", **settings)
    assert_alike(nnlm_jax.load(tmp_path / "run"), alone)


@slow
@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"seed": 1}, "differ in --seed"),
        ({"devices": 2}, "differ in their devices"),
        ({"min_count": 9999}, "leaves no word"),
    ],
)
def test_a_mistake_in_one_is_a_message_in_both(start, tmp_path, second, cause):
    for process in start("skipgram", {}, second):
        said = process.communicate(timeout=90)[0]
        assert process.returncode == 1 and cause in said and "Traceback" not in said
    assert not (tmp_path / "run").exists()


@slow
def test_slurm_tasks_with_folders_of_their_own_train_apart(start, tmp_path):
    said = finished(start("glove", {"epochs": 1}, {"out": tmp_path / "other", "seed": 1}, True))
    assert "processes" not in "".join(said)
    assert [nnlm_jax.load(tmp_path / name).config.seed for name in ("run", "other")] == [0, 1]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"processes": 2}, "all three"),
        ({"coordinator": "localhost", "processes": 2, "process_id": 0}, "HOST:PORT"),
        ({"coordinator": "localhost:1", "processes": 2, "process_id": 2}, "can't join"),
        ({"coordinator": "127.0.0.1:0", "processes": 2, "process_id": 0}, "1 has not come"),
    ],
)
def test_flags_that_make_no_group(corpus, tmp_path, monkeypatch, settings, cause):
    monkeypatch.setattr(hosts, "JOIN_SECONDS", 0.1)
    with pytest.raises(nnlm_jax.UserError, match=cause):
        nnlm_jax.train(data=corpus, out=tmp_path, **settings)


def test_a_coordinator_that_has_gone_is_a_message(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "JOIN_SECONDS", 0.1)
    with socket.socket() as ours, pytest.raises(nnlm_jax.UserError, match="can't join.*refused"):
        ours.bind(("127.0.0.1", 0))  # and it never listens
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        nnlm_jax.train(data=corpus, out=tmp_path, coordinator=address, processes=2, process_id=1)
    assert hosts.processes() == 1


@pytest.mark.parametrize(
    ("tasks_here", "variables", "gpus"),
    [
        (4, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [1]),
        (2, {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [2, 3]),
        (1, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),
        (4, {"CUDA_VISIBLE_DEVICES": "0"}, None),
        (2, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "2"}, None),
        (2, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPU_BIND": "closest"}, None),
        (2, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_TRES_PER_TASK": "cpu=4,gres/gpu=2"}, None),
        (2, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_TRES_PER_TASK": "cpu=4"}, [1]),
        (2, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_TRES_BIND": "gres/gpu:per_task:2"}, None),
        (
            2,
            {
                "CUDA_VISIBLE_DEVICES": "0,1",
                "SLURM_TRES_PER_TASK": "gres/gpu=1",
                "SLURM_TRES_BIND": "gres/gpu:none+gres/nic:closest",
            },
            [1],
        ),
        (2, {"CUDA_VISIBLE_DEVICES": "0,1", "JAX_LOCAL_DEVICE_IDS": "0"}, None),
        (2, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPU_BIND": "verbose,none"}, [1]),
        (
            2,
            {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "1", "SLURM_GPU_BIND": "none"},
            [1],
        ),
    ],
)
def test_a_slurm_task_takes_its_own_gpus(monkeypatch, tasks_here, variables, gpus):
    monkeypatch.setattr(os, "environ", variables | {"SLURM_LOCALID": "1"})
    assert hosts._slurm_gpus(tasks_here) == gpus


@pytest.mark.parametrize(
    ("variables", "terminals", "tasks"),
    [
        ({"SLURM_PTY_PORT": "1"}, [None, "/dev/pts/0", None], 1),  # a kernel, under the shell
        ({"SLURM_PTY_PORT": "1"}, [None], 4),  # srun --pty nnlm-jax, or srun from that shell
        ({}, ["/dev/pts/0"], 4),
    ],
)
def test_a_command_from_an_interactive_shell_is_one_task(monkeypatch, variables, terminals, tasks):
    parents = [SimpleNamespace(terminal=lambda name=name: name) for name in terminals]
    monkeypatch.setattr(psutil.Process, "parents", lambda self: parents)
    monkeypatch.setattr(os, "environ", variables | {"SLURM_STEP_NUM_TASKS": "4"})
    assert hosts._slurm_tasks() == tasks


@pytest.mark.parametrize("nodes", ["n07", "n07,b", "n[07-09,12],b[1-2]", "n[07]"])
def test_the_coordinator_is_slurms_first_node(monkeypatch, nodes):
    monkeypatch.setattr(os, "environ", {"SLURM_STEP_NODELIST": nodes, "SLURM_JOB_ID": "4097"})
    assert hosts._slurm_coordinator() == "n07:61441"


@slow
@pytest.mark.parametrize("by", ["train", "the user"])
def test_process_0_may_work_on_after_the_others_have_ended(corpus, tmp_path, by):
    script = """
import sys, time, jax, nnlm_jax
from nnlm_jax.training import hosts
data, out, address, by, rank = sys.argv[1:]
hosts._PATIENCE_SECONDS, place = 4, {}
if by == "train":
    place = {"coordinator": address, "processes": 2, "process_id": int(rank)}
else:
    hosts.socket.gethostname = lambda: "127.0.0.1"
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
run = nnlm_jax.train("glove", data, out, dim=4, epochs=1, **place)
if rank == "0":
    time.sleep(8)
    run.export(f"{out}.txt")
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-c", script, corpus, tmp_path / "run", address, by]
    finished([subprocess.Popen([*command, rank], stdout=subprocess.PIPE) for rank in "01"])
    assert "girl" in nnlm_jax.load_vectors(tmp_path / "run.txt")


@pytest.fixture
def meet(monkeypatch):
    """Begins one process's rendezvous on a thread, and leaves JAX out."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    monkeypatch.setattr(hosts, "_start_jax", lambda *_, **__: None)
    monkeypatch.setattr(hosts, "JOIN_SECONDS", 20)
    with ThreadPoolExecutor(3) as pool:
        yield lambda rank, out: pool.submit(hosts._rendezvous, address, 2, rank, str(out))


def test_only_a_process_that_reads_the_secret_joins(meet, tmp_path):
    first = meet(0, out := tmp_path / "runs" / "pair")
    with pytest.raises(nnlm_jax.UserError, match="can't read the secret"):
        meet(1, tmp_path / "elsewhere").result()
    (file,) = out.iterdir()
    assert file.name.startswith(".secret") and file.stat().st_mode & 0o777 == 0o600
    secret = file.read_text()
    file.write_text("an earlier run's")
    with pytest.raises(nnlm_jax.UserError, match="can't read the secret"):
        meet(1, out).result()
    file.write_text(secret)
    meet(1, out).result().send({"value": "second"})
    assert first.result().gather("first") == ["first", "second"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("outs", "size", "said"),
    [("aaa", 3, None), ("abc", 1, None), ("abb", 0, "differ in --out"), ("aab", 0, "differ in")],
)
def test_slurm_tasks_join_only_in_one_folder(meet, monkeypatch, tmp_path, outs, size, said):
    task, shares = threading.local(), []
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    class Variables(dict):
        def __missing__(self, name):
            return {"SLURM_PROCID": task.rank}[name]

    def rendezvous(rank):
        task.rank = rank
        return hosts._rendezvous(None, None, None, str(tmp_path / outs[rank]))

    monkeypatch.setattr(os, "environ", Variables(SLURM_STEP_NUM_TASKS="3"))
    monkeypatch.setattr(hosts, "_slurm_coordinator", lambda: address)
    monkeypatch.setattr(hosts, "_slurm_gpus", shares.append)
    with ThreadPoolExecutor(3) as pool:
        for each in [pool.submit(rendezvous, rank) for rank in range(3)]:
            assert said in str(each.exception()) if said else each.result().size == size
    assert shares == [3] * 3
