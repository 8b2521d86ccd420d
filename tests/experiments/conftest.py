"""Data for the scripts, at toy size, and a way to run them."""

import itertools
import runpy
import sys

import matplotlib
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial import distance
from scripts import EXPERIMENTS


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    """The scripts can be imported, and leave their settings of Matplotlib to no other test."""
    for folder in (EXPERIMENTS, EXPERIMENTS / "benchmarks"):
        monkeypatch.syspath_prepend(folder)
    with matplotlib.rc_context():
        yield


@pytest.fixture
def script(monkeypatch):
    """Runs a script's command line in this process, as a new one would take seconds to start."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXPERIMENTS / name), run_name="__main__")

    return run


@pytest.fixture
def data(lines, tmp_path):
    folder = tmp_path / "data" / "brown"
    folder.mkdir(parents=True)
    kinds = sorted(set(lines))  # the splits share no sentence
    valid, test = ([line for line in lines if line in kinds[first::9]] for first in (0, 6))
    train = [line for line in lines if line not in valid + test]
    for split, part in {"train": train, "valid": valid, "test": test}.items():
        (folder / f"{split}.txt").write_text("\n".join(part), "utf-8")
    return folder


@pytest.fixture
def blimp(lines, tmp_path):
    """Each sentence beside itself with two words swapped."""
    (folder := tmp_path / "blimp").mkdir()
    for name, order in {"start": [1, 0, 2, 3, 4], "end": [0, 1, 2, 4, 3]}.items():
        words = [line.split()[:5] for line in lines[:20]]
        bad = [" ".join(some[n] for n in order) for some in words]
        pairs = pd.DataFrame({"sentence_good": map(" ".join, words), "sentence_bad": bad})
        pairs.assign(UID=name).to_json(folder / f"{name}.jsonl", orient="records", lines=True)
    return folder


@pytest.fixture
def tests(tmp_path):
    (tmp_path / "questions-words.txt").write_text(": own\ngirl her boy his\nboy his a b\n")
    (tmp_path / "pairs.tsv").write_text("girl boy 9\nher his 8\ngirl today 1\nhis yak 1\n")
    return tmp_path


@pytest.fixture
def rated(tests):
    """Enough pairs that no two models are likely to rank them alike, and their correlation."""
    words = ["girl", "boy", "her", "his", "opened", "rode", "books", "songs", "today"]
    pairs = list(itertools.combinations(words, 2))
    (tests / "pairs.tsv").write_text("".join(f"{a} {b} {n}\n" for n, (a, b) in enumerate(pairs)))

    def correlation(wv):
        cosines = [1 - distance.cosine(wv[a], wv[b]) for a, b in pairs]
        return pytest.approx(stats.spearmanr(cosines, range(len(pairs)))[0], abs=0.01)

    return correlation
