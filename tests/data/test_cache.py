import os
import subprocess
import sys

import pytest

from nnlm_jax.cli import main
from nnlm_jax.data import cache

BEFORE_AND_AFTER = """
from nnlm_jax.data.cache import cache_root
guess = cache_root()
import datasets
assert guess == cache_root() == datasets.config.HF_DATASETS_CACHE / "nnlm_jax"
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_DATASETS_CACHE"])
def test_the_cache_lies_where_datasets_has_its_own(tmp_path, name):
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), name: str(tmp_path / "here")}
    subprocess.run([sys.executable, "-c", BEFORE_AND_AFTER], env=environment, check=True)
    assert list((tmp_path / "here").rglob("nnlm_jax"))


@pytest.fixture
def root(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    monkeypatch.setattr(cache, "cache_root", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def test_a_killed_commands_folder_goes_and_a_living_ones_stays(prepare, root):
    (root / "partial-killed" / "entry").mkdir(parents=True)

    def fill(staged):
        prepare(["a b"])
        assert list(root.glob("partial-*")) == [staged.parent]

    assert cache.kept("in the making", "", fill).exists()
    assert not list(root.glob("partial-*"))


def test_the_command_lists_and_clears(read, root, corpus, capsys):
    text = read(corpus)
    (root / "someone else's").mkdir()
    assert main(["cache"]) == 0
    rows = [row.split("\t")[-1] for row in capsys.readouterr().out.splitlines()]
    assert sorted(rows) == [f"ids of {corpus}", f"text of {corpus}"]
    assert main(["cache", "--clear"]) == 0
    assert [path.name for path in root.iterdir()] == ["someone else's"]
    assert read(corpus) == text


@pytest.mark.parametrize("source", ["a file", "a list"])
def test_zeroed_bytes_in_any_file_are_noticed(read, root, corpus, lines, source):
    data = corpus if source == "a file" else lines[:50]
    read(data)
    whole = {file: file.read_bytes() for file in root.glob("*/*") if file.suffix != ".npz"}
    for file, was in whole.items():
        half = len(was) // 2
        file.write_bytes(was[:half] + bytes(len(was) - half))
        read(data)
        assert file.read_bytes() == was or file.name == "checksums.json", file
    assert len(whole) > 10


def test_an_entry_is_filled_again_only_when_it_is_damaged(root):
    fillings = []

    def kept():
        def fill(staged):
            fillings.append((staged / "ids").write_bytes(b"1" * 600_000))

        return cache.kept("key", "", fill) / "ids"

    assert kept() == kept() and len(fillings) == 1
    kept().write_bytes(b"1" * 300_000 + b"\0" + b"1" * 299_999)
    kept().unlink()
    assert kept().read_bytes() == b"1" * 600_000 and len(fillings) == 3
