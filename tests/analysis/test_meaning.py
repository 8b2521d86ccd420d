"""`bootstrap` and `change`, with their commands and their figure."""

import io
from itertools import combinations

import datasets
import filelock
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nnlm_jax
from nnlm_jax import UserError, bootstrap, change
from nnlm_jax.analysis.meaning import study
from nnlm_jax.analysis.meaning.change import against_chance
from nnlm_jax.cli import main
from nnlm_jax.data import cache

SMALL = {"by": "period", "dim": 8}


@pytest.fixture(scope="module")
def speeches():
    """Six topics of eight words. In 1900, a0 and b0 trade places, and only then is there radio."""
    random, rows = np.random.default_rng(0), []
    for period in [1900, 950] * 8 + [950] * 4:
        swaps = {"a0": "b0", "b0": "a0", "c7": "radio"} if period == 1900 else {}
        lines = (
            " ".join(swaps.get(f"{topic}{n}", f"{topic}{n}") for n in random.integers(8, size=8))
            for topic in random.choice([*"abcdef"], random.integers(20, 50))
        )
        rows.append({"text": "\n".join(lines), "period": period})
    return pd.DataFrame(rows)


@pytest.fixture
def trainings(monkeypatch):
    """The documents of each sample that is trained."""
    noted, trained = [], study.Study._trained
    monkeypatch.setattr(
        study.Study, "_trained", lambda *given: (noted.append(given[1]), trained(*given))[1]
    )
    return noted


def kin(wv):
    return wv.similarity("a0", "a1")


def test_change_finds_the_swap(speeches):
    before = len(cache.entries())
    table = change("ppmi", speeches, **SMALL).set_index("word")
    assert {*table.index[:2]} == {"a0", "b0"} and (table.q[:2] < 0.05).all()
    assert table.drift.is_monotonic_decreasing and (table.chance[:2] < table.drift[:2]).all()
    assert [*table][4:] == ["count_950", "count_1900", "nearest_950", "nearest_1900"]
    for period, texts in speeches.groupby("period").text:
        counts = pd.Series(" ".join(texts).split()).value_counts()
        assert table[f"count_{period}"].tolist() == counts[table.index].tolist()
    assert len(table) == 47 and "radio" not in table.index
    assert [{x[0] for x in cell.split()} for cell in table.loc["a0"].iloc[-2:]] == [{"a"}, {"b"}]
    assert len(cache.entries()) <= before + 2  # the text and its ids


def test_the_drift_of_three_periods_is_the_mean_of_their_pairs(speeches, tmp_path):
    three = speeches.assign(period=np.resize([*"xyz"], 20))
    found = change("ppmi", three, deals=2, min_count=1, **SMALL).set_index("word").drift
    runs = [
        nnlm_jax.train("ppmi", texts, tmp_path / name, dim=8, min_count=1)
        for name, texts in three.groupby("period").text
    ]
    pairs = pd.DataFrame(dict(a.wv.drift(b)) for a, b in combinations(runs, 2))
    assert dict(found) == pytest.approx(dict(pairs.mean()), abs=1e-3)


def test_p_allows_for_frequency_imbalance_and_a_words_own_noise():
    random, size = np.random.default_rng(0), 6000
    totals, is_bursty = np.exp(random.uniform(4, 8, size)), np.arange(size) % 5 == 0
    shares = random.beta(9, 3, (21, size))
    shares[0, (is_rarer := np.arange(size) % 10 == 1)] = 0.93
    counts = np.stack([totals * shares, totals * (1 - shares)], 1)
    noise = random.normal(0, 0.15 + 0.1 * is_bursty, (21, size)) + 0.4 * is_bursty
    drifts = np.sum(1 / counts, 1) ** 0.3 * np.exp(noise)
    drifts[0, :50] *= 3
    p = against_chance(np.where(counts.min(1) >= 5, drifts, np.nan), counts)[1]
    tested = np.isfinite(p) & (np.arange(size) >= 50)
    assert (np.isnan(p) == (counts[0].min(0) < 5)).all() and np.nanmax(p[:50]) < 0.05
    assert stats.kstest(p[tested], "uniform").statistic < 0.03
    for some in (totals < 200, totals > 1000, is_bursty, is_rarer):
        assert 0.02 < np.mean(p[tested & some] < 0.05) < 0.08


def test_a_deal_has_each_document_once_and_the_periods_tokens(speeches, trainings):
    longer = speeches.assign(
        text=speeches.text.mask(speeches.period == 950, lambda x: x + f"\n{x[0]}")
    )
    change("ppmi", longer, deals=2, **SMALL)
    lengths = longer.text.str.split().str.len()
    sizes = sorted(lengths.groupby(longer.period).sum())
    found = sorted(lengths[some].sum() for some in trainings)
    assert found == pytest.approx(np.repeat(sizes, 3), rel=0.1)
    assert np.bincount(np.concatenate(trainings)).tolist() == [3] * 20


def test_the_interval_is_the_textbooks_for_a_mean(speeches, trainings):
    """The measure here is a word's count, a sum over documents of one length."""
    same = speeches.assign(text=[" ".join(text.split()[:150]) for text in speeches.text])
    found = bootstrap("ppmi", same, lambda wv: wv.get_vecattr("a1", "count"), draws=60, **SMALL)
    for row, (period, texts) in zip(found.itertuples(), same.groupby("period").text, strict=True):
        each = texts.str.count("a1")
        low, high = np.multiply(stats.ttest_1samp(each, 0).confidence_interval(), len(each))
        assert (row.period, row.estimate, row.note) == (period, each.sum(), "")
        assert row.high - row.low == pytest.approx(high - low, rel=0.25)
        assert row.estimate - row.low == pytest.approx(row.high - row.estimate, rel=0.2)
    drawn = {(*same.period[some].unique(), len(some)) for some in trainings}
    assert drawn == {(950, 12), (1900, 8)}


def test_a_rare_word_loses_the_values_that_need_it_and_no_others(speeches, tmp_path):
    def mixed(wv):
        near = wv.along(["radio", "a1"], "c1", "d1")
        return {**near, "mean": wv.n_similarity(["radio", "c1"], ["c2"]), "is": near.radio > 0}

    def found(measure, table=speeches, out=tmp_path):
        return bootstrap("ppmi", table, measure, draws=4, out=out, **SMALL)

    table = found(mixed).set_index(["period", "measure"])
    assert [*table.dropna().loc[950].index] == ["a1"] and len(table.dropna().loc[1900]) == 4
    assert {*table.note} == {"", "too rare here: 'radio'"}
    for swallows in (
        lambda wv: len(wv.most_similar("radio")) / 10,
        lambda wv: float(wv.doesnt_match(["radio", "c1", "c2"]) == "radio"),
    ):
        assert found(swallows).estimate.isna().tolist() == [True, False]
    once = speeches.assign(text=speeches.text + np.r_[["\nyak c1" * 9], [""] * 19])
    row = found(lambda wv: wv.similarity("yak", "c1"), once, None).iloc[1]
    assert np.isfinite(row.estimate) and np.isnan(row.low) and "of 4 draws: 'yak'" in row.note
    with pytest.raises(UserError, match="'radoi' has no vector"):
        found(lambda wv: wv.similarity("radoi", "c1"))
    with pytest.raises(UserError, match="must give a number"):
        found(lambda wv: wv.most_similar("c1"))


def test_a_study_resumes_and_refuses_another(speeches, tmp_path, trainings):
    whole = change("ppmi", speeches, deals=3, **SMALL)
    change("ppmi", speeches, deals=2, out=tmp_path, **SMALL)
    (tmp_path / "dealt-1-0.npz").write_bytes(b"PK\3\4 cut short")
    trainings.clear()
    assert change("ppmi", speeches, deals=3, out=tmp_path, **SMALL).equals(whole)
    assert len(trainings) == 3
    others = {
        "--window is 2, was 5": (speeches, {"window": 2}),
        "documents, their periods": (speeches.assign(period=speeches.period[::-1].values), {}),
        "their periods or": (speeches.assign(text=speeches.text + " a1"), {}),
    }
    for message, (table, settings) in others.items():
        with pytest.raises(UserError, match=message):
            change("ppmi", table, out=tmp_path, **SMALL, **settings)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another command"):
        change("ppmi", speeches, out=tmp_path, **SMALL)
    with pytest.raises(UserError, match="is not a study"):
        change("ppmi", speeches, out=tmp_path.parent, **SMALL)
    assert len(trainings) == 3


def test_any_form_of_the_table_gives_the_same(speeches, tmp_path, capsys):
    expected = bootstrap("ppmi", speeches, kin, draws=2, **SMALL)
    blank = pd.concat([pd.DataFrame({"text": [""], "period": [None]}), speeches])
    blank.to_csv(file := tmp_path / "table.csv", index=False)
    tokens = speeches.assign(text=speeches.text.str.replace("\n", " </s> ").str.split())
    for data in (datasets.Dataset.from_pandas(speeches), iter(speeches.to_dict("records")), tokens):
        assert bootstrap("ppmi", data, kin, draws=2, **SMALL).equals(expected)

    (tmp_path / "own.py").write_text("def kin(wv): return {'=1+1': wv.similarity('a0', 'a1')}")
    flags = ["ppmi", "--data", str(file), "--by", "period", "--dim", "8"]
    assert main(["bootstrap", *flags, "--draws", "2", "--measure", f"{tmp_path}/own.py:kin"]) == 0
    printed = pd.read_table(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(printed.iloc[:, 2:5], expected.iloc[:, 2:5], rtol=1e-3)
    assert printed.period.tolist() == [950, 1900] and {*printed.measure} == {"'=1+1"}
    assert main(["change", *flags, "--deals", "2"]) == 0
    assert {*pd.read_table(io.StringIO(capsys.readouterr().out)).word[:2]} == {"a0", "b0"}
    assert main(["change", "--by", "period"]) == 1 and "needs --data" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["late", "early"], ["late", "early"]),
        (pd.Categorical(["late", "early"], ["early", "late"], True), ["early", "late"]),
        (["1000s", "900s"], ["900s", "1000s"]),
        (pd.cut([-5, -50], [-100, -10, 0]), ["(-100, -10]", "(-10, 0]"]),
    ],
)
def test_the_order_of_periods(speeches, cells, order):
    table = speeches.assign(period=pd.Series(cells).take([0, 1] * 10).array)
    assert bootstrap("ppmi", table, kin, draws=2, **SMALL).period.tolist() == order


@pytest.mark.parametrize(
    ("edit", "keywords", "message"),
    [
        (lambda t: t[:8], {}, "period 950 has only 4 of the 5 documents.*Cut long texts"),
        (lambda t: t.assign(text=t.text * np.r_[30, [1] * 19]), {}, "1900 has .*% of its text"),
        (lambda t: t.assign(period=t.period.mask(t.index == 2)), {}, "document 3 needs one value"),
        (lambda t: t.assign(period=[[1]] * 20), {}, "document 1 needs one value"),
        (lambda t: t.assign(period=7), {}, "needs two or more"),
        (lambda t: t, {"by": "year"}, "no column 'year'.*'period' with --by"),
        (lambda t: t, {"deals": 0}, "--deals must be at least 2"),
        (lambda t: t, {"model": "ngram"}, "no model that learns"),
        (lambda t: t, {"model": "cbow", "snapshots": 3}, "--snapshots is for a run"),
        (
            lambda t: t,
            {"model": "cbow", "init_vectors": "a", "freeze_vectors": True},
            "all periods",
        ),
    ],
)
def test_what_is_refused_leaves_no_folder(speeches, tmp_path, edit, keywords, message):
    with pytest.raises(UserError, match=message):
        change(
            **{"model": "ppmi", "by": "period"} | keywords, data=edit(speeches), out=tmp_path / "a"
        )
    assert not (tmp_path / "a").exists()


def test_the_figure_has_gaps_and_keeps_text_as_text():
    table = pd.DataFrame(
        {"era": ["9", "<b>", "7", "1"], "measure": "$x$", "estimate": [1, 2, None, 4]}
    )
    table = table.assign(low=table.estimate - 1, high=table.estimate + 2)
    wide, lone, line = (figure := nnlm_jax.plots.periods(table)).data
    assert (wide.x, wide.y, lone.x, lone.y) == ((0, 1, 1, 0), (0, 1, 4, 3), (3, 3), (3, 6))
    assert line.name == "&#36;x&#36;" and np.isnan(line.y[2])
    assert figure.layout.xaxis.ticktext == ("9", "&lt;b&gt;", "7", "1")
    years = nnlm_jax.plots.periods(table.assign(era=[1990, 1800, 1810, 2000])).data[-1]
    assert years.x == (1800, 1810, 1990, 2000) and years.y[0] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("skipgram", {"phrases": True, "phrase_threshold": 5, "lowercase": True}),
        ("cbow", {"head": "full", "tokenizer": "bpe", "max_vocab": 300}),
        ("subword", {"train_share": 0.8, "head": "hierarchical", "max_tokens": 1500}),
        ("glove", {"tokenizer": "chars"}),
    ],
)
def test_a_periods_vectors_are_those_of_train(speeches, tmp_path, model, settings, monkeypatch):
    def studied(threads):
        monkeypatch.setattr(study, "cores", lambda: threads)
        bootstrap(model, speeches, lambda wv: seen.append(wv) or 0, draws=2, **settings)

    seen, settings = [], settings | {"dim": 8, "seed": 3}
    run = nnlm_jax.train(model, speeches, tmp_path, **settings)
    studied(1)
    studied(3)
    assert seen[0].index_to_key == run.wv.index_to_key[: len(seen[0])]
    assert np.array_equal(seen[0].vectors, run.wv.vectors[: len(seen[0])])
    assert all(
        np.array_equal(a.vectors, b.vectors) for a, b in zip(seen[:3], seen[3:], strict=True)
    )
    assert not np.array_equal(seen[1].vectors, seen[2].vectors)
    np.testing.assert_allclose(seen[0].embed(["A1 b2"]), run.embed(["A1 b2"]), atol=1e-6)


@pytest.mark.slow
def test_a_sample_that_diverges_gives_no_table(speeches):
    with pytest.raises(UserError, match="diverged"):
        change("glove", speeches, learning_rate=1e4, **SMALL)
