"""The experiments and the notebook on meaning, at toy size."""

import re
import shutil

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from scripts import EXPERIMENTS

pytestmark = pytest.mark.slow


def write_speeches(file, words, lines):
    """Each line has words of one topic, which is five of them."""
    random, topics = np.random.default_rng(0), np.resize(words, (-(-len(words) // 5), 5))
    texts = [
        "\n".join(" ".join(random.choice(topic, 12)) for topic in random.choice(topics, lines))
        for _ in range(40)
    ]
    table = pd.DataFrame({"year": np.linspace(1790, 2021, 40, dtype=int), "text": texts})
    table.to_json(file, orient="records", lines=True)
    return file


def test_drift(script, tmp_path):
    data = write_speeches(tmp_path / "a.jsonl", [f"w{n}" for n in range(400)], 150)
    cases = "--cases", "three-to-one", "planted", "--repeats", 1
    script("drift.py", "--data", data, "--out", tmp_path, *cases, "--pairs", 3, "--dim", 32)
    planted = pd.read_csv(tmp_path / "planted.csv", index_col="words")
    assert planted["at the head"]["swapped"] >= 5 and planted["p < 0.05"]["swapped"] > 0.8
    false = pd.read_csv(tmp_path / "false_positives.csv").iloc[0]
    assert false["words"] == 400 and false["from 20"] < 0.15 and false["with q < 0.05"] < 20


def test_draws(script, tmp_path):
    script("draws.py", "--out", tmp_path, "--models", "ppmi", "--documents", 15, "--samples", 20)
    table = pd.read_csv(tmp_path / "draws.csv")
    assert table.held.mean() > 0.85 and 3 < table["width in deviations"].median() < 9


def test_text_vectors(script, table, tmp_path):
    for split in ("train", "test"):
        shutil.copy(table, tmp_path / f"{split}.csv")
    script("text_vectors.py", "--data", tmp_path, "--out", tmp_path / "out", "--seeds", 1)
    found = pd.read_csv(tmp_path / "out" / "text_vectors.csv", index_col="seed")
    assert found.shape == (1, 4) and (found.drop(columns="mean") == 1).all(axis=None)


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
def test_the_notebook(tmp_path, monkeypatch):
    def pictures(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    notebook = nbformat.read(EXPERIMENTS / "meaning.ipynb", 4)
    code = "".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    words = [*re.findall(r'"([a-z]+)"', code), *(f"w{n}" for n in range(100))]
    monkeypatch.setenv("NNLM_DATA", str(write_speeches(tmp_path / "a.jsonl", words, 25)))
    assert pictures(notebook) == 2 == pictures(nbclient.execute(notebook, cwd=tmp_path))
    assert (tmp_path / "runs" / "meaning" / "security.pdf").read_bytes().startswith(b"%PDF")
