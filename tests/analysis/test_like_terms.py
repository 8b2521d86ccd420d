"""Two rows of a table differ only in what the user has varied."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main


def language(lines, seed=0):
    """Lines that hardly ever recur, in which each word favours a few successors."""
    random, text = np.random.default_rng(seed), []
    for _ in range(lines):
        steps = random.choice([1, 2, 5, 11], random.integers(8, 16), p=[0.4, 0.3, 0.2, 0.1])
        text.append(" ".join(f"w{n}" for n in (random.integers(40) + steps.cumsum()) % 40))
    return text


def counted(text, folder, **settings):
    (file := folder.with_suffix(".txt")).write_text("\n".join(text) + "\n")
    return nnlm_jax.train("ngram", file, folder, **{"order": 2} | settings)


def test_runs_of_unlike_texts_are_not_scored_on_the_first_ones(tmp_path, capsys):
    text = language(1500)
    backwards = [" ".join(line.split()[::-1]) for line in text]
    runs = [counted(text, tmp_path / "english"), counted(backwards, tmp_path / "reversed")]
    with pytest.raises(UserError, match="next to none of the same text.*--data.*--own-text"):
        nnlm_jax.compare(*runs)
    assert "next to none" in nnlm_jax.report(*runs, out=tmp_path / "a.html").read_text("utf-8")

    table = nnlm_jax.compare(*runs, own_text=True)
    assert table.perplexity.tolist() == pytest.approx([x.evaluate()["perplexity"] for x in runs])
    assert table.text.tolist() == ["english.txt, valid", "reversed.txt, valid"]
    assert table.low[1] < 0 < table.high[1]
    capsys.readouterr()
    main(["compare", *(str(run.path) for run in runs), "--own-text"])
    assert "reversed.txt, valid" in capsys.readouterr().out
    page = nnlm_jax.report(*runs, out=tmp_path / "b.html", own_text=True).read_text("utf-8")
    assert f"<td>{table.perplexity[1]:.4f}</td>" in page

    table = nnlm_jax.compare(*runs, data=language(100, seed=1))
    assert table.perplexity[1] > 10 * table.perplexity[0] and table.text[1] == "the data"
    from_python = nnlm_jax.train("ngram", backwards, tmp_path / "python", order=2)
    with pytest.raises(UserError, match="next to none"):
        nnlm_jax.compare(runs[0], from_python)


def test_a_filtered_corpus_is_scored_on_what_both_hold_out_in_either_order(tmp_path):
    text = language(1500)
    kept = [line for line in text if "w7 w8" not in line]
    full, filtered = counted(text, tmp_path / "full"), counted(kept, tmp_path / "filtered")
    one, other = nnlm_jax.compare(full, filtered), nnlm_jax.compare(filtered, full)
    assert one.perplexity.tolist() == pytest.approx(other.perplexity.tolist()[::-1], 1e-12)
    assert one.text[0] == "the part of full.txt that all have, valid"


def test_runs_with_one_test_split_compare_whatever_they_trained_on(tmp_path):
    runs = []
    for seed in 1, 2:
        (folder := tmp_path / f"text{seed}").mkdir()
        for name, lines in {"train": language(300, seed), "test": language(50)}.items():
            (folder / f"{name}.txt").write_text("\n".join(lines))
        runs.append(nnlm_jax.train("ngram", folder, tmp_path / str(seed), order=2))
    expected = [run.evaluate()["perplexity"] for run in runs]
    assert nnlm_jax.compare(*runs).perplexity.tolist() == pytest.approx(expected)


def test_vectors_and_their_first_rows_have_the_same_candidates(tmp_path):
    random, words = np.random.default_rng(0), [f"w{n}" for n in range(400)]
    words[-1] = "W9"  # a rarer spelling of a word that both have
    rows = random.normal(size=(400, 6))
    rows[3:40:4] = rows[1:40:4] - rows[0:40:4] + rows[2:40:4] + random.normal(size=(10, 6))
    (asked := tmp_path / "asked.txt").write_text(
        "".join(" ".join(words[n : n + 4]) + "\n" for n in range(0, 40, 4))
    )
    whole, first = nnlm_jax.Vectors(words, rows), nnlm_jax.Vectors(words[:40], rows[:40])
    alone = [wv.evaluate_word_analogies(asked)[0] for wv in (whole, first)]
    assert alone[0] < alone[1]
    assert (
        nnlm_jax.compare(whole, first, analogies=asked).analogy_accuracy.tolist() == [alone[1]] * 2
    )


def test_vectors_of_different_words_are_ranked_together_or_not_at_all(tmp_path, monkeypatch):
    text = language(300) + [f"w{n} x{n % 9} w{n + 1}" for n in range(39)]
    random, words = np.random.default_rng(0), [f"{a}{n}" for n in range(9) for a in "wwwx"]
    (rated := tmp_path / "rated.txt").write_text(
        "".join(f"{a} w{n % 31 + 9} {random.random()}\n" for n, a in enumerate(words))
    )

    def sweep(counts, **options):
        search = {"min_count": counts}
        return nnlm_jax.sweep("ppmi", search, tmp_path / "s", text, pairs=rated, dim=4, **options)

    with pytest.raises(UserError, match="can't steer a search or prune"):
        sweep([1, 20], prune=True)
    assert sweep([1]).pairs_coverage.tolist() == [1]
    with monkeypatch.context() as killed:
        killed.setattr("nnlm_jax.sweeps.worker.Worker.rank_together", lambda *_: None)
        sweep([20])
    with pytest.raises(UserError, match="none is the best"):
        nnlm_jax.load(tmp_path / "s")
    table, compared = sweep([20]), nnlm_jax.compare(tmp_path / "s", pairs=rated)
    assert table.pairs_coverage.tolist() == [0.75] * 2
    assert table.pairs_spearman.tolist() == sorted(compared.pairs_spearman, reverse=True)
    assert nnlm_jax.load(tmp_path / "s").config.min_count == table.min_count[0]


def test_a_sweeps_test_set_is_known_by_its_content(corpus, tmp_path):
    def sweep(orders, pairs):
        return nnlm_jax.sweep(
            "ngram", {"order": orders}, tmp_path / "s", corpus, minimal_pairs=pairs
        )

    (folder := tmp_path / "pairs").mkdir()
    pair = pd.DataFrame({"sentence_good": ["the boy sang"], "sentence_bad": ["boy the sang"]})
    pair.to_csv(folder / "one.csv")
    sweep([1], folder)
    assert len(sweep([2], shutil.copytree(folder, tmp_path / "moved"))) == 2
    pair.replace("boy", "girl", regex=True).to_csv(folder / "two.csv")
    with pytest.raises(UserError, match="the content of --minimal-pairs is"):
        sweep([3], folder)


def test_classifiers_that_validate_on_other_rows_are_not_ranked_together(table, tmp_path):
    search = {"valid_share": [0.1, 0.3]}
    assert nnlm_jax.sweep("classifier", search, tmp_path, table, dim=4, epochs=1).group.is_unique


@pytest.mark.parametrize("head", ["sampled", "hierarchical"])
def test_a_snapshot_at_no_tokens_knows_nothing(head, tmp_path):
    random = np.random.default_rng(0)
    text = [[f"w{n % 300}" for n in random.zipf(1.3, 12)] for _ in range(400)]

    def perplexity_at_the_start(**settings):
        parts = nnlm_jax.prepare("nnlm", text, head=head, dim=4, hidden=4, context=2, **settings)
        contexts = np.zeros((1, 2), np.int32)
        log_y = jax.jit(parts.model.apply)({"params": parts.params}, contexts)[0]
        counts = parts.vocab.counts
        return np.exp(-counts @ log_y / counts.sum()) / len(counts)

    assert 0.9 < perplexity_at_the_start(snapshots=3) < 1.2
    assert perplexity_at_the_start(snapshots=3, output_bias="unigram") < 0.3
    assert perplexity_at_the_start() < 0.3
