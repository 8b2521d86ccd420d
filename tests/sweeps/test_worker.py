import shutil
import subprocess
import sys
import time

import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.sweeps import worker
from nnlm_jax.training.checkpoints import Checkpoints


def test_a_grid_is_ranked_and_its_best_opens(lines, tmp_path, monkeypatch):
    reads, stages = [], Preparation.stages
    monkeypatch.setattr(Preparation, "stages", lambda *a: reads.append(1) or stages(*a))
    search = {"order": [1, 3], "across-lines": "true,false"}
    table = nnlm_jax.sweep("ngram", search, tmp_path, iter([*lines, "the grid"]))
    assert len(reads) == 1 and len(table.groupby(["order", "across_lines"])) == 4
    assert table["rank"].tolist() == [1, 2, 3, 4] and table.valid_perplexity.is_monotonic_increasing
    best = nnlm_jax.load(tmp_path)
    assert best.config.order == 3 and best.path.name == table.run[0]
    assert best.metrics[0]["valid_perplexity"] == table.valid_perplexity[0]
    assert pd.read_csv(tmp_path / "results.csv").trial.tolist() == table.trial.tolist()
    moved = shutil.move(tmp_path, tmp_path.with_name("moved"))
    assert nnlm_jax.load(moved).path.parent == moved


def test_a_range_goes_on_with_new_points(corpus, tmp_path):
    first, more = (
        nnlm_jax.sweep("ngram", {"order": "log:1..200"}, tmp_path, corpus, trials=n) for n in (3, 8)
    )
    orders = more.sort_values("trial").order.tolist()
    assert orders[:3] == first.sort_values("trial").order.tolist() != orders[3:6]
    assert len(orders) == 8 and min(orders) >= 1 and max(orders) <= 200
    with pytest.raises(UserError, match="another sweep: search is"):
        nnlm_jax.sweep("ngram", {"order": "1..9"}, tmp_path, corpus, trials=9)
    with pytest.raises(UserError, match="another sweep: data is"):
        nnlm_jax.sweep(
            "ngram", {"order": "log:1..200"}, tmp_path, [f"a b {n}" for n in range(99)], trials=9
        )


def test_a_range_tries_no_point_twice_and_ends_when_it_is_used_up(corpus, tmp_path, capsys):
    table = nnlm_jax.sweep("ngram", {"order": "2..4"}, tmp_path / "a", corpus, trials=3)
    assert sorted(table.order) == [2, 3, 4]
    search = {"order": "1..5", "across_lines": [True, False]}
    for trials, expected in [(7, 7), (20, 10)]:  # past the sampler's random trials
        table = nnlm_jax.sweep("ngram", search, tmp_path / "b", corpus, trials=trials)
        assert len(table) == len(table.groupby([*search])) == expected
    assert "all 10 points have been tried" in capsys.readouterr().err


def test_a_journal_whose_trials_drew_their_own_points_resumes(corpus, tmp_path, monkeypatch):
    """Earlier releases queued no point of a range, and so could repeat one."""
    with monkeypatch.context() as patch:
        patch.setattr("optuna.Study.enqueue_trial", lambda *arguments: None)
        before = nnlm_jax.sweep("ngram", {"order": "2..4"}, tmp_path, corpus, trials=3)
    table = nnlm_jax.sweep("ngram", {"order": "2..4"}, tmp_path, corpus, trials=9)
    assert before.order.nunique() < 3 and {*table.order} == {2, 3, 4}
    assert len(table) == 6 - before.order.nunique()


def test_part_of_a_grid_then_the_rest(corpus, tmp_path):
    for trials, expected in [(2, 2), (99, 5)]:
        table = nnlm_jax.sweep("ngram", {"order": range(1, 6)}, tmp_path, corpus, trials=trials)
        assert len(table) == table.order.nunique() == expected


@pytest.mark.slow
def test_a_diverging_trial_fails_and_a_stopped_one_resumes(
    run, corpus, small, tmp_path, monkeypatch, same_bits
):
    search, save = {"learning_rate": [1e20, run.config.learning_rate]}, Checkpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", save_and_stop)
        nnlm_jax.sweep("nnlm", search, tmp_path, corpus, **small)
    assert sorted(pd.read_csv(tmp_path / "results.csv").status) == ["failed", "unfinished"]
    table = nnlm_jax.sweep("nnlm", search, tmp_path, corpus, **small)
    assert table.status.tolist() == ["complete", "failed"] and "diverged" in table.note[1]
    assert same_bits(nnlm_jax.load(tmp_path), run)


def test_a_poor_trial_is_pruned(corpus, small, tmp_path, monkeypatch):
    monkeypatch.setattr("nnlm_jax.sweeps.study._TRIALS_BEFORE_PRUNING", 1)
    table = nnlm_jax.sweep(
        "nnlm", {"learning_rate": "0.008,1e-6"}, tmp_path, corpus, prune=True, **small
    )
    assert table.status.tolist() == ["complete", "pruned"] and pd.isna(table["rank"][1])
    assert nnlm_jax.load(tmp_path / table.run[1]).metrics[-1]["epoch"] == 1


def test_different_vocabularies_are_ranked_apart(lines, tmp_path):
    search = {"max_vocab": [5, 99], "order": [1, 2], "min_count": [1, 10**6]}
    table = nnlm_jax.sweep("ngram", search, tmp_path, iter([*lines, "the grid"]))
    ranked = table[table.status == "complete"]
    assert ranked[["max_vocab", "rank", "order"]].values.tolist() == [
        [size, rank, 3 - rank] for size in (5, 99) for rank in (1, 2)
    ]
    with pytest.raises(UserError, match="none is the best"):
        nnlm_jax.load(tmp_path)


def test_vectors_are_ranked_highest_first(corpus, tmp_path):
    (pairs := tmp_path / "pairs.tsv").write_text("girl boy 9\nher his 8\ngirl today 1\nhis class 2")
    table = nnlm_jax.sweep(
        "skipgram",
        {"learning_rate": [1e-9, 0.025]},
        tmp_path / "out",
        corpus,
        pairs=pairs,
        sample=0,
    )
    assert table.pairs_spearman[0] > table.pairs_spearman[1] and table.pairs_coverage[0] == 1
    wv = nnlm_jax.load(tmp_path / "out").wv
    assert wv.evaluate_word_pairs(pairs)[1][0] == pytest.approx(table.pairs_spearman[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--search dimm=1,2", "Did you mean 'dim'"),
        ("--search dim=8,x", "--dim must be of type int"),
        ("--search dim=8, 16", "NAME=VALUES"),
        ("--search dim=8 dim=9", "twice"),
        ("--search dim=8,9 --dim 7", "twice"),
        ("--search dim=8,9 --dim 96", "twice"),
        ("--search dim=8,9 --metric mine", "a new name that --on-epoch gives"),
        ("--search dim=8,9 --metric max:valid_perplexity", "the worst first"),
        ("--search dim=9..8 --trials 2", "from low to high"),
        ("--search dropout=log:0..0.5 --trials 2", "above 0"),
        ("--search dropout=0..2 --trials 2", "0 to 0.95"),
        ("--search dropout=0..0.5", "--trials"),
        ("--dim 8", "Name the settings to vary"),
        ("--search seed=1,2 --seeds 2", "Either"),
        ("--seeds 0", "--seeds must be 1 to"),
        ("--search keep=1,2", "can't be swept"),
        ("--search min-count=1..9 --trials 2", "don't compare"),
        ("--search dim=8,9 --metric pairs_spearman", "needs --pairs"),
        ("--search dim=8,9 --valid-share 0", "no validation text"),
        ("cbow --search dim=8,9", "--analogies or --pairs"),
    ],
)
def test_a_mistake_is_named_before_any_training(corpus, tmp_path, capsys, arguments, message):
    out = tmp_path / "out"
    assert main(["sweep", *arguments.split(), "--data", str(corpus), "--out", str(out)]) == 1
    assert message in capsys.readouterr().err and not out.exists()


def test_a_fault_of_the_machine_fails_no_trial(corpus, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="disk"):
        patch.setattr(worker, "fit", lambda *a: (_ for _ in ()).throw(UserError("disk")))
        nnlm_jax.sweep("ngram", {"order": [2]}, tmp_path, corpus)
    assert nnlm_jax.sweep("ngram", {"order": [2]}, tmp_path, corpus).status.tolist() == ["complete"]


# A trial takes half a second, so one worker could train them all while the other is starting.
MEETING = """
import os, pathlib, time

def wait_for_the_other(run):
    here, deadline = pathlib.Path(__file__).parent, time.monotonic() + 120
    (here / f"{os.getpid()}.here").touch()
    while len([*here.glob("*.here")]) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
"""


@pytest.mark.slow
def test_workers_share_a_folder_and_take_over_from_a_killed_one(corpus, tmp_path, tmp_path_factory):
    command = [sys.executable, "-m", "nnlm_jax", "sweep", "--data", corpus, "--out", tmp_path]
    command += ["--search", "seed=0,1,2,3", "--dim=8", "--hidden=8", "--context=2", "--epochs=4"]
    with subprocess.Popen(command) as killed:
        while not (tmp_path / "trial-000" / "checkpoints").exists():
            assert killed.poll() is None
            time.sleep(0.01)
        killed.kill()
    (meeting := tmp_path_factory.mktemp("meeting") / "meeting.py").write_text(MEETING)
    command += ["--on-epoch", f"{meeting}:wait_for_the_other"]
    workers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    taken = [each.communicate()[1].count(" of 4): ") for each in workers]
    assert sum(taken) == 4 and all(taken) and not any(each.returncode for each in workers)
    table = pd.read_csv(tmp_path / "results.csv")
    assert sorted(table.seed) == [0, 1, 2, 3] and set(table.status) == {"complete"}


@pytest.mark.slow
def test_one_command_starts_several_workers(corpus, tmp_path, capfd):
    command = ["sweep", "ngram", "--data", str(corpus), "--search", "order=1,2,3"]
    assert main([*command, "--out", str(tmp_path), "--workers", "2"]) == 0
    printed = capfd.readouterr()
    assert printed.err.count(" of 3): ") == printed.out.count("complete") == 3
    assert main([*command, "--out", str(tmp_path), "--lowercase", "--workers", "2"]) == 1
    assert "2 of 2 workers stopped" in capfd.readouterr().err


@pytest.mark.parametrize("after", [False, True])
def test_a_torn_journal_line_is_dropped(corpus, tmp_path, after):
    """The first release went on to append a record to it."""
    nnlm_jax.sweep("ngram", {"order": [1, 2]}, tmp_path, corpus, trials=1)
    first = (tmp_path / "journal.log").read_bytes().partition(b"\n")[0] + b"\n"
    with (tmp_path / "journal.log").open("ab") as journal:
        journal.write(b'{"op_code":4,"wor' + (first if after else b""))
    for _ in range(2):
        table = nnlm_jax.sweep("ngram", {"order": [1, 2]}, tmp_path, corpus)
        assert table.status.tolist() == ["complete"] * 2


@pytest.fixture
def trained(monkeypatch):
    """The settings of each training, in order."""
    seen, fit = [], worker.fit
    monkeypatch.setattr(worker, "fit", lambda s, *a: seen.append(s.spec.config) or fit(s, *a))
    return seen


@pytest.mark.slow
def test_seeds_rank_by_their_mean_and_only_what_is_missing_is_trained(corpus, tmp_path, trained):
    quick = {"dim": 4, "hidden": 4, "epochs": 1, "metric": "mine"}
    scores = {(0.01, 0): 5, (0.01, 1): 0, (0.01, 2): 7, (0.02, 0): 3, (0.02, 1): 2, (0.02, 2): 4}

    def sweep(rates, seeds):
        def mine(run):
            return {"mine": scores[run.config.learning_rate, run.config.seed]}

        search = {"learning_rate": rates}
        return nnlm_jax.sweep("nnlm", search, tmp_path, corpus, seeds=seeds, on_epoch=mine, **quick)

    assert "seeds" not in sweep([0.01], None)
    assert sweep([0.01], 2).mine.tolist() == [2.5]
    table = sweep([0.02, 0.01], 3)
    assert sorted((each.learning_rate, each.seed) for each in trained) == sorted(scores)
    assert table[["learning_rate", "mine", "seeds"]].values.tolist() == [[0.02, 3, 3], [0.01, 4, 3]]
    assert table.sd.tolist() == pytest.approx([1, 13**0.5])
    best = nnlm_jax.load(tmp_path).config
    assert (best.learning_rate, best.seed) == (0.02, 0)
    assert sweep([0.01], None).equals(table) and len(trained) == 6
    assert nnlm_jax.compare(tmp_path).seeds.tolist() == [3, 3]


@pytest.mark.slow
def test_a_range_repeats_each_point_and_a_failed_one_is_not_repeated(corpus, tmp_path, trained):
    quick = {"data": corpus, "dim": 4, "hidden": 4, "epochs": 1, "seeds": 2, "seed": 5}
    table = nnlm_jax.sweep(
        "nnlm", {"learning_rate": "0.001..0.01"}, tmp_path / "a", trials=2, **quick
    )
    assert [(c.learning_rate, c.seed) for c in trained] == [
        (rate, seed) for rate in table.sort_values("trial").learning_rate for seed in (5, 6)
    ]
    failed = nnlm_jax.sweep("nnlm", {}, tmp_path / "b", learning_rate=1e20, **quick)
    assert failed.status.tolist() == ["failed"] and len(trained) == 5


def test_a_sweep_of_the_command_line_can_come_from_a_file(corpus, tmp_path):
    (file := tmp_path / "a.yaml").write_text(
        f"model: ngram\ndata: {corpus}\nout: {tmp_path / 'out'}\nseeds: 3\n"
        "search:\n  order: [1, 2]\n  across-lines: [true, false]\n"
    )
    assert main(["sweep", "--config", str(file), "--no-across-lines"]) == 0
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert table[["order", "seeds"]].values.tolist() == [[2, 1], [1, 1]]
