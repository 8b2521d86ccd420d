"""Data for the scripts, at toy size."""

import itertools

import pytest
from scipy import stats
from scipy.spatial import distance


@pytest.fixture
def data(lines, tmp_path):
    folder = tmp_path / "data" / "brown"
    folder.mkdir(parents=True)
    for split, part in {"train": lines[60:], "valid": lines[:30], "test": lines[30:60]}.items():
        (folder / f"{split}.txt").write_text("\n".join(part), "utf-8")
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
