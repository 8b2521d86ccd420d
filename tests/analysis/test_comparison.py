import csv
import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.reports.tables import formatted


@pytest.fixture(scope="module")
def orders(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    nnlm_jax.sweep("ngram", {"order": [1, 3, 2]}, folder, corpus)
    return folder


def test_seeds_make_one_row_with_their_mean_and_spread(
    run, orders, corpus, small, tmp_path, capsys
):
    other = nnlm_jax.train(data=corpus, out=tmp_path, seed=1, **small)
    capsys.readouterr()
    table = nnlm_jax.compare(run.path, orders, other)
    each = [r.evaluate()["perplexity"] for r in (run, other)]
    assert table.seeds.tolist() == [2, 1, 1, 1] and table.order.tolist()[1:] == [1, 3, 2]
    assert (table.perplexity[0], table.sd[0]) == pytest.approx(
        (np.mean(each), np.std(each, ddof=1))
    )
    assert table.difference[1:].tolist() == pytest.approx(
        (table.perplexity[1:] - np.mean(each)).tolist()
    )
    assert 0 < table.low[1] < table.difference[1] < table.high[1] and table.p[1] < 0.05
    assert "dim" not in table and "one seed" not in capsys.readouterr().err


def test_a_run_given_twice_is_not_two_seeds(run, capsys):
    table = nnlm_jax.compare(run, run.path)
    assert table.seeds.tolist() == [1, 1] and (table.difference[1], table.p[1]) == (0, 1)
    assert "one seed" in capsys.readouterr().err


def test_the_gains_by_distance_are_counted_on_paper(orders):
    lines = ["the the girl sang", "boy zebra opened the books", "at " * 60 + "girl"]
    table = nnlm_jax.gains(orders, by="distance", data=lines).set_index("distance")
    counts = {"never": 7, "1 to 3": 60, "4 to 15": 1, "64 to 255": 1, "<unk>": 1, "</s>": 3}
    assert list(table["occurrences"].items()) == list(counts.items())
    by_word = nnlm_jax.gains(orders, by="word", data=lines).set_index("word")["total"]
    assert table["total"].sum() == pytest.approx(by_word.sum())
    assert table["total"]["<unk>"] == pytest.approx(by_word["<unk>"])


def test_the_gains_are_the_two_models_scores_by_word(orders, unseen):
    first, best = (nnlm_jax.load(orders / name) for name in ("trial-000", "trial-001"))
    was, now = (run.surprisal(unseen[:40], by="token") for run in (first, best))
    expected = (was.surprisal - now.surprisal).groupby(was.token).sum()
    words = nnlm_jax.gains(orders, by="word", data=unseen[:40])
    assert dict(zip(words.word, words.total, strict=True)) == pytest.approx(dict(expected))
    assert words.total.is_monotonic_decreasing
    bands = nnlm_jax.gains(orders, data=unseen[:40]).set_index("count")
    assert bands.index.tolist() == ["10 to 99", "100 to 999", "</s>"]
    assert bands.gain["</s>"] == pytest.approx(expected["</s>"] / 40)
    assert bands.total.sum() == pytest.approx(expected.sum())
    assert list(nnlm_jax.plots.gains(orders, data=unseen[:40]).data[0].y) == bands.gain.tolist()


def test_what_does_not_compare_is_refused(lines, unseen, tmp_path):
    text = tmp_path / "numbered.txt"  # so that no line is there twice
    text.write_text("".join(f"{line} {n}\n" for n, line in enumerate(lines)), "utf-8")
    run, few, whole = (
        nnlm_jax.train("ngram", text, tmp_path / name, **settings)
        for name, settings in {
            "run": {},
            "few": {"max_vocab": 9},
            "all": {"valid_share": 0},
        }.items()
    )
    assert "perplexity" not in nnlm_jax.compare(run, few, data=unseen)
    with pytest.raises(UserError, match="have trained on 100%"):
        nnlm_jax.compare(run, whole)
    found = nnlm_jax.compare(run, whole, data=iter(unseen[:9])).perplexity[1]
    assert found == pytest.approx(whole.evaluate(unseen[:9])["perplexity"])


def test_vectors_compare_on_their_test_sets(corpus, tmp_path):
    runs = [nnlm_jax.train("ppmi", corpus, tmp_path / str(n), dim=n) for n in (2, 8)]
    pairs = itertools.combinations(["girl", "boy", "her", "his", "rode", "books"], 2)
    (rated := tmp_path / "pairs").write_text(
        "".join(f"{a} {b} {n % 7}\n" for n, (a, b) in enumerate(pairs))
    )
    (asked := tmp_path / "analogies").write_text("girl her boy his\nboy his crew their\n")
    table = nnlm_jax.compare(*runs, pairs=rated, analogies=asked)
    for row, run in zip(table.itertuples(), runs, strict=True):
        assert row.pairs_spearman == pytest.approx(run.wv.evaluate_word_pairs(rated)[1][0])
        assert row.analogy_accuracy == run.wv.evaluate_word_analogies(asked)[0]
    assert table.pairs_low[1] < table.pairs_difference[1] < table.pairs_high[1]
    with pytest.raises(UserError, match="--pairs or --analogies"):
        nnlm_jax.compare(*runs)


def test_classifiers_compare_by_accuracy(table, tmp_path):
    runs = [
        nnlm_jax.train("classifier", table, tmp_path / str(r), learning_rate=r, dim=4, epochs=1)
        for r in (1e-9, 0.1)
    ]
    assert nnlm_jax.compare(*runs).accuracy.tolist() == [r.evaluate()["accuracy"] for r in runs]


def test_the_command_prints_the_table_and_the_report_has_it(orders, tmp_path, capsys):
    assert main(["compare", str(orders), "--format", "csv"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(printed, nnlm_jax.compare(orders), check_dtype=False)
    assert main(["compare", str(orders), "--where"]) == 0
    assert capsys.readouterr().out.count("\n\n") == 2
    page = nnlm_jax.report(orders, out=tmp_path / "a.html").read_text("utf-8")
    assert "Where it gains" in page and f"<td>{printed.high[1]:.3f}</td>" in page


def test_text_stays_text_in_each_format():
    table = pd.DataFrame(
        {"a_b": ["=x|*_&%\\<", "[1]"], "p": [0.00001, math.nan], "n": [-2.5, 12345]}
    )
    assert formatted(table, "latex").splitlines()[:6] == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"a\_b & p & n \\",
        r"\midrule",
        r"=x\textbar{}{*}\_\&\%\textbackslash{}\textless{} & \textless{} 0.001 & $-$2.5 \\",
        r"{[}1] &  & 12,345 \\",
    ]
    assert formatted(table, "markdown").splitlines()[2] == r"| =x\|\*\_\&%\\\< | < 0.001 |   -2.5 |"
    assert [*csv.reader(io.StringIO(formatted(table, "csv")))][1][::2] == ["'=x|*_&%\\<", "-2.5"]


def test_a_metric_and_its_interval_have_the_same_decimals():
    table = pd.DataFrame({"rate": [3e-5], "perplexity": [148.5], "sd": [1.2345], "low": [-21.0]})
    assert formatted(table, "latex").splitlines()[4] == r"3e-05 & 148.50 & 1.23 & $-$21.00 \\"


def test_vectors_and_their_files_compare_on_the_items_that_all_know(run, tmp_path):
    words, random = run.wv.index_to_key, np.random.default_rng(0)
    few = nnlm_jax.Vectors([*words[3:], "yak"], random.normal(size=(len(words) - 2, 5)))
    few.save_word2vec_format(tmp_path / "few.vec")
    pairs = [(a, b) for a in [*words[:9], "yak"] for b in words[9:13]]
    (tmp_path / "pairs.txt").write_text("".join(f"{a} {b} {n}\n" for n, (a, b) in enumerate(pairs)))
    questions = [" ".join(words[n : n + 4]) for n in range(12)]
    (tmp_path / "all.txt").write_text("\n".join([": all", *questions]))
    (tmp_path / "shared.txt").write_text("\n".join([": all", *questions[3:]]))

    sets = {"pairs": tmp_path / "pairs.txt", "analogies": tmp_path / "all.txt"}
    table = nnlm_jax.compare(tmp_path / "few.vec", run.wv, run, **sets)
    assert table[["pairs", "analogies"]].to_numpy().tolist() == [[24, 9]] * 3
    for row, wv in enumerate([few, run.wv, run.wv]):
        cosines = [wv.similarity(a, b) for a, b in pairs[12:36]]
        spearman = pd.Series(cosines).corr(pd.Series(range(24)), "spearman")
        assert table["pairs_spearman"][row] == pytest.approx(spearman)
        common = nnlm_jax.Vectors(words[3:], wv[words[3:]])
        accuracy = common.evaluate_word_analogies(tmp_path / "shared.txt")[0]
        assert table["analogy_accuracy"][row] == accuracy
    with pytest.raises(nnlm_jax.UserError, match="give --pairs or --analogies"):
        nnlm_jax.compare(run, run.wv)
