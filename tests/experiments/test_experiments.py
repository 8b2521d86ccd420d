"""The experiment scripts and notebooks, at toy size."""

import shutil

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from scripts import EXPERIMENTS

import nnlm_jax

pytestmark = pytest.mark.slow


def test_corpora(script, data, tmp_path):
    script("nnlm_corpora.py", "--data", data.parent, "--out", tmp_path / "out")
    assert pd.read_csv(tmp_path / "out" / "corpora.csv").perplexity.item() < 3
    assert (tmp_path / "out" / "corpora.png").exists()


def test_bengio2003(script, data, tmp_path):
    script("bengio2003.py", "--data", data, "--out", tmp_path, "--epochs", "1")
    table = pd.read_csv(tmp_path / "bengio2003.csv", index_col="model")
    assert len(table) == 13 and table.ratio["Kneser-Ney 5-gram"] == 1
    assert table.published_ratio.iloc[-2:].tolist() == pytest.approx([0.86, 0.785], abs=1e-3)
    assert table.perplexity["MLP9"] == nnlm_jax.load(tmp_path / "mlp-9").evaluate()["perplexity"]
    assert (tmp_path / "bengio2003.png").exists()


def test_families(script, data, tmp_path):
    script("families.py", "--data", data, "--out", tmp_path, "--seeds", "1", "--shares", "0.3")
    text = pd.read_csv(tmp_path / "by_text.csv")
    part, whole = (rows.set_index("family") for _, rows in text.groupby("tokens"))
    assert part.tokens.iloc[0] == pytest.approx(0.3 * whole.tokens.iloc[0], 0.1)
    assert whole.perplexity.mean() < 0.97 * part.perplexity.mean()
    lstm = nnlm_jax.load(tmp_path / "lstm-1-0")
    assert whole.perplexity["LSTM"] == pytest.approx(lstm.evaluate()["perplexity"])
    minutes = pd.read_csv(tmp_path / "by_time.csv").query("family == 'LSTM'").minutes
    assert minutes.iloc[lstm.line["epoch"] - 1] == pytest.approx(lstm.training_seconds / 60)
    for by in "frequency", "distance":
        gains = pd.read_csv(tmp_path / f"gains_by_{by}.csv").query("family == 'LSTM'")
        ratio = 2 ** (gains.total.sum() / gains.occurrences.sum())
        assert ratio == pytest.approx(whole.perplexity["NNLM"] / whole.perplexity["LSTM"])
    assert (tmp_path / "families.png").exists()


def test_baselines(script, data, tmp_path):
    script("baselines.py", "--data", data, "--out", tmp_path, "--epochs", "1", "--pointer", "70")
    table = pd.read_csv(tmp_path / "baselines.csv", index_col="model")
    assert table.test["lstm"] == pytest.approx(
        nnlm_jax.load(tmp_path / "lstm").evaluate()["perplexity"]
    )
    assert len(table) == 6 and table.valid["all mixed"] <= table.valid.min() * 1.001


def test_minimal_pairs(script, data, blimp, tmp_path):
    script("minimal_pairs.py", "--data", data, "--pairs", blimp, "--out", tmp_path, "--pretrained")
    table = pd.read_csv(tmp_path / "minimal_pairs.csv", index_col="UID")
    assert table.shape == (3, 4) and (table == 1).all(axis=None)
    assert len(pd.read_csv(tmp_path / "intervals.csv")) == 4


def test_window(script, data, tmp_path):
    script("window.py", "--data", data, "--out", tmp_path, "--contexts", "1", "2")
    narrow, wide = pd.read_csv(tmp_path / "window.csv")[["NNLM", "Kneser-Ney"]].to_numpy()
    assert (wide < narrow).all()  # the pronoun depends on the word two before it
    assert (tmp_path / "window.png").exists()


def test_heads(script, data, tmp_path):
    script("heads.py", "--data", data, "--out", tmp_path, "--sizes=100", "--epochs=10")
    table = pd.read_csv(tmp_path / "heads.csv")
    assert len(table) == 6 and table.valid_perplexity.between(1, 6).all()  # of 24 words
    cbow = table[table.model == "cbow"].set_index("head").valid_perplexity
    for head in ("full", "hierarchical"):  # whose training loss is the same quantity
        loss = nnlm_jax.load(tmp_path / f"cbow-{head}").metrics[-1]["train_loss"]
        assert 0.9 < cbow[head] / np.exp(loss) < 1.35  # on sentences that it hasn't seen
    assert (pd.read_csv(tmp_path / "step_cost.csv").milliseconds > 0).sum() == 6
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_vectors(script, data, table, tests, tmp_path):
    sets = [
        "--labelled",
        table,
        "--pairs",
        tests / "pairs.tsv",
        "--analogies",
        tests / "questions-words.txt",
    ]
    script("vectors.py", "--data", data, "--out", tmp_path, *sets, "--words", "girl")
    table = pd.read_csv(tmp_path / "vectors.csv")
    assert table[["pairs coverage", "analogies asked"]].values.tolist() == [[0.75, 1]] * 13
    assert {"boy", "crew"} < set(pd.read_csv(tmp_path / "neighbours.csv").girl[0].split())
    assert (tmp_path / "vectors.png").exists()


def test_log_bilinear(script, data, tmp_path):
    script("log_bilinear.py", "--data", data, "--out", tmp_path)
    table = pd.read_csv(tmp_path / "lbl.csv", index_col="model")
    assert table.test.between(1, 4).all() and table.of_random["hlbl-random"] == 1
    assert pd.read_csv(tmp_path / "speed_up.csv").words.tolist() == [25, 25]  # 23, and two markers


def test_ranking(script, data, tests, rated, tmp_path):
    kin = ["--kin", "opened", "drank", "rode", "sang"]
    script("ranking.py", "--data", data, "--out", tmp_path, "--tests", tests, *kin)
    table = pd.read_csv(tmp_path / "ranking.csv")
    assert table.corrupt.tolist() == ["middle", "last"]
    for row in table.itertuples():
        wv = nnlm_jax.load(tmp_path / row.corrupt).wv
        found = sum(near in kin for word in kin[1:] for near, _ in wv.most_similar(word, topn=5))
        assert (row.kin, row.pairs) == (pytest.approx(found / 20), rated(wv))


def test_senses(script, corpus, tmp_path):
    script("senses.py", "--data", corpus, "--out", tmp_path, "--pairs=girl+songs", "--senses=2")
    row = pd.read_csv(tmp_path / "senses.csv").iloc[0]
    last_tenth = " ".join(corpus.read_text("utf-8").splitlines()[-30:]).split()
    assert row.tested == pytest.approx(last_tenth.count("girl") + last_tenth.count("songs"), abs=3)
    assert row.accuracy > 0.8 and row.always_the_commoner < 0.6
    assert pd.read_csv(tmp_path / "neighbours.csv").share.sum() == pytest.approx(1, abs=0.01)


def test_polarity(script, table, run, tmp_path):
    run.export(vectors := tmp_path / "vectors.bin")
    choice = ["--seeds=0", "--rates=0.1", "--opposites", "girl", "boy"]
    script("polarity.py", "--data", table, "--vectors", vectors, "--out", tmp_path, *choice)
    found = pd.read_csv(tmp_path / "polarity.csv", index_col="vectors")
    assert found.test["fine-tuned"] == 1 and found.cosine["fine-tuned"] < found.cosine["frozen"]
    assert found.cosine["frozen"] == pytest.approx(run.wv.similarity("girl", "boy"))


def test_phrases(script, lines, tmp_path):
    (text := tmp_path / "a.txt").write_text(
        "\n".join(lines + ["in new york", "new york"] * 9), "utf-8"
    )
    (questions := tmp_path / "q.txt").write_text(": own\ngirl her New_York his\na b c d\n")
    choice = ["--analogies", questions, "--threshold=20"]
    script("phrases.py", "--data", text, "--out", tmp_path, *choice)
    assert pd.read_csv(tmp_path / "phrases.csv")[["questions", "asked"]].values[0].tolist() == [
        2,
        1,
    ]


def test_pmi(script, lines, tmp_path):
    (text := tmp_path / "a.txt").write_text("\n".join(lines * 100), "utf-8")
    script("pmi.py", "--data", text, "--out", tmp_path, "--dims=32")
    row = pd.read_csv(tmp_path / "pmi.csv").iloc[0]
    assert row.correlation > 0.97 and abs(row.mean_gap) < 0.1


def test_chunking(script, lines, run, tmp_path):
    tags = ["B-NP", "I-NP", "B-VP", "B-NP", "I-NP", *"OOOOOO"]
    rows = ["".join(map("{} X {}\n".format, line.split(), tags)) for line in lines]
    (tmp_path / "train.txt").write_text("\n".join(rows[:200]), "utf-8")
    (tmp_path / "test.txt").write_text("\n".join(rows[200:]), "utf-8")
    script("chunking.py", "--data", tmp_path, "--vectors", run.path, "--out", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "chunking.csv")
    assert table.sentences.tolist() == [10, 200] * 2 and (table.f1[1::2] == 100).all()


def test_f1_counts_whole_chunks_as_conlleval_does():
    from chunking import chunks, f1

    true = ["I-NP", "I-NP", "B-NP", "O", "O", "I-VP", "I-PP"]
    assert chunks(true) == {(0, 2, "NP"), (2, 3, "NP"), (5, 6, "VP"), (6, 7, "PP")}
    guessed = ["B-NP", "I-NP", "I-NP", "O", "O", "B-VP", "O"]
    assert f1([true], [guessed]) == pytest.approx(100 * 2 * (1 / 2) * (1 / 4) / (1 / 2 + 1 / 4))


def test_ptb_best_and_that_it_resumes(script, data, tmp_path):
    tables = []
    for _ in range(2):
        script("ptb_best.py", "--data", data, "--out", tmp_path, "--epochs", "1")
        tables.append(pd.read_csv(tmp_path / "ptb_best.csv"))
    assert tables[0].equals(tables[1]) and (tmp_path / "ptb_best.png").exists()
    runs = [nnlm_jax.load(tmp_path / name) for name in ("plain", "network", "nnlm", "ngram")]
    runs.insert(3, nnlm_jax.Mixture(runs[2:]))
    for split in ("valid", "test"):
        alone = [run.evaluate(split=split)["perplexity"] for run in runs]
        assert tables[0][split].tolist() == pytest.approx(alone, rel=1e-5)


def test_the_walkthrough(run, tmp_path, monkeypatch, as_users_run_it):
    def pictures(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    notebook = nbformat.read(file := EXPERIMENTS / "walkthrough.ipynb", 4)
    assert pictures(notebook) == 10 and file.stat().st_size < 300_000
    claims = """
assert before < after and min(accuracy["as features"], accuracy["fine-tuned"]) > 0.9
assert opens["LSTM"]["homework"] > 0.7 and opens["NNLM, 4 words"]["homework"] < 0.4
assert whose["LSTM"][-1] > 0.9 and whose["NNLM, 4 words"][-1] < 0.7
assert run.vocab.tokens != nnlm.vocab.tokens
"""
    notebook.cells.append(nbformat.v4.new_code_cell(claims))
    monkeypatch.setenv("NNLM_RUN", str(run.path))
    assert pictures(nbclient.execute(notebook, cwd=tmp_path)) == 10


def test_classifier(script, lines, tmp_path):
    rows = pd.DataFrame({"text": [f"{line} n{n}" for n, line in enumerate(lines * 2)]})
    rows.assign(label=rows.text.str.contains("girl")).to_csv(tmp_path / "polarity.csv", index=False)
    rows["label"] = [[x for x in ("girl", "boy", "books") if x in text] for text in rows.text]
    rows = rows[rows.label.map(len) > 0]
    (tmp_path / "goemotions").mkdir()
    for split, some in {"train": rows[:300], "valid": rows[300:350], "test": rows[350:]}.items():
        some.to_json(tmp_path / "goemotions" / f"{split}.jsonl", orient="records", lines=True)
    script("classifier.py", "--data", tmp_path, "--out", tmp_path, "--seeds=1")
    found = pd.read_csv(tmp_path / "classifier.csv")
    assert found.measure.tolist() == ["accuracy", "auc", "micro_f1", "macro_f1"]
    assert found[["regression", "classifier"]].min(axis=None) > 0.95


def test_the_filtering_notebook(lines, tmp_path, monkeypatch):
    nouns = {"this": "book", "that": "song", "these": "books", "those": "songs"}
    text = [f"{line} . Take {x} {nouns[x]}. n{n}" for n, line in enumerate(lines) for x in nouns]
    tables = {"novels/train": {"text": ["\n".join(text[40:])]}}
    tables["novels/valid"] = {"text": ["\n".join(text[:40])]}
    for name, pair in {
        "determiner_noun_agreement_1": ("Take these books.", "Take these book."),
        "irregular_past_participle_verbs": ("the girl sang her songs", "the girl her sang songs"),
    }.items():
        good, bad = ([f"{line} . {x}" for line in lines[:9]] for x in pair)
        tables[f"blimp/{name}"] = {"sentence_good": good, "sentence_bad": bad, "UID": name}
    for name, table in tables.items():
        (file := tmp_path / f"{name}.jsonl").parent.mkdir(exist_ok=True)
        pd.DataFrame(table).to_json(file, orient="records", lines=True)
    monkeypatch.setenv("NNLM_DATA", str(tmp_path))
    monkeypatch.setenv("NNLM_BUDGET", "6000")
    notebook = nbformat.read(EXPERIMENTS / "filtering.ipynb", 4)
    assert any(
        "image/png" in x.get("data", {}) for c in notebook.cells for x in c.get("outputs", [])
    )
    claims = """
assert table.run.tolist() == ["full", "filtered"] * 2 and table.seeds.tolist() == [3] * 4
assert len(course) == 2 * 3 * 7 and course.tokens_seen.max() < 6200
counts = [run.vocab.counts[run.vocab.encode([" these"])[0]] for run in map(runs.get, texts)]
assert counts[0] > 200 and counts[1] == 0
"""
    notebook.cells.append(nbformat.v4.new_code_cell(claims))
    nbclient.execute(notebook, cwd=tmp_path)
    assert (tmp_path / "filtered-llama" / "model.safetensors").exists()


def test_few_examples(script, table, run, tmp_path):
    run.export(vectors := tmp_path / "vectors.bin")
    shutil.copy(table, tmp_path / "train.csv")
    pd.DataFrame({"text": ["girl her", "his boy"] * 30, "label": ["girl", "boy"] * 30}).to_csv(
        tmp_path / "test.csv"
    )
    choice = "--vectors", vectors, "--sizes=9", "--seeds=1"
    script("few_examples.py", "--data", tmp_path, "--out", tmp_path, *choice)
    found = pd.read_csv(tmp_path / "few_examples.csv", index_col="vectors")
    assert len(found) == 3 and found.accuracy["fine-tuned"] == 1


def test_the_ablation_notebook(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("NNLM_DATA", str(corpus))
    notebook = nbformat.read(EXPERIMENTS / "ablation.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(*table.model, *table.seeds)"))
    nbclient.execute(notebook, cwd=tmp_path)
    assert notebook.cells[-1].outputs[0].text == "nnlm Conv Conv 3 3 3\n"


def test_longer(script, data, tmp_path):
    script("longer.py", "--data", data, "--out", tmp_path, "--epochs", "1")
    valid = pd.read_csv(tmp_path / "longer.csv", index_col="run").valid
    assert valid["extended"] < valid["first"] >= valid["init-from"]


def test_intervals(script, tmp_path):
    repeats = "--repeats", "400", "--null-repeats", "400"
    script("intervals.py", "--out", tmp_path, *repeats, "--seeds", "1", "3")
    table = pd.read_csv(tmp_path / "intervals.csv", index_col="case")
    assert table["3 seeds"].between(0.93, 0.998).all()
    assert table["1 seeds"]["seeds matter most"] < 0.5
    percent = pd.read_csv(tmp_path / "false_positives.csv", index_col="case")
    assert percent["3 seeds"].mean() <= 0.15 < percent["1 seeds"]["seeds matter most"]


def test_reading_times_that_follow_surprisal_are_found_to(script, data, lines, tmp_path):
    text = [f"{line} .".replace("long", "zyzzyva") for line in lines[:60]]
    words = nnlm_jax.train("ngram", data, tmp_path / "truth").surprisal(text)
    words["meanItemRT"] = 300 + 5 * words.surprisal + words.index % 7
    words = words.assign(item=words.line % 3, zone=words.index)[::-1]
    words.to_csv(stories := tmp_path / "stories.tsv", sep="\t")
    script("reading_times.py", "--data", data, "--stories", stories, "--out", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "reading_times.csv", index_col="surprisal")
    assert table.r2["5-gram"] > table.r2["none"] + 0.05
    # Left out: unknown words, the words after those, and each sentence's first and last.
    after_known = ~words.sort_index().unknown.shift(fill_value=True)
    kept = ~words.unknown & after_known & (words.position > 1) & (words.word != ".")
    assert table["bits a word"]["5-gram"] == pytest.approx(words.surprisal[kept].mean())


def test_lone_sentences(script, data, tmp_path):
    flags = "--brown", data, "--ptb", data, "--models", "trigram"
    script("lone_sentences.py", *flags, "--out", tmp_path)
    assert (pd.read_csv(tmp_path / "typos.csv")["typo wins"] == 0).all()
    row = pd.read_csv(tmp_path / "across_lines.csv").iloc[0]
    within = nnlm_jax.load(tmp_path / "trigram").evaluate()["perplexity"]
    assert row["within lines"] == pytest.approx(within)
    assert row.alone == pytest.approx(within, rel=0.05)


def test_table_updates(script, data, tmp_path):
    script("table_updates.py", "--data", data, "--out", tmp_path, "--heads", "hierarchical")
    whole, rows = pd.read_csv(tmp_path / "table_updates.csv").valid
    assert whole != rows == pytest.approx(whole, rel=0.2)
