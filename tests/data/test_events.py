"""Logs with one item a row."""

import numpy as np
import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.config import RULES, Rules, VectorText
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.sources import open_source

BIG = 2**53 + 1
SESSIONS = {"a": [7, 55, BIG, 7], "b": [55, 9], "c": [9, 7, 55, 55, 10, 7, 9, 10, 7, 55, 9]}
COLUMNS = {"column": "item", "group": "session", "order": "time", "min_count": 1}
EARLIER = Rules(published_cells=False)


@pytest.fixture
def log():
    rows = [(name, n, item) for name, items in SESSIONS.items() for n, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["session", "time", "item"]).sample(frac=1, random_state=0)


def lines_of(data, rules=RULES, item=int, **settings):
    """As training reads them."""
    config = VectorText(**COLUMNS | settings)
    corpus = Preparation(config, Tokenizer.of(config)).corpus(open_source(data, config, rules))
    text = " ".join(corpus.vocab.decode(corpus.splits["train"].ids))
    return [[*map(item, line.split())] for line in text.split("</s>")[:-1]]


@pytest.mark.parametrize("dated", [False, True])
def test_any_order_of_rows_and_any_source_gives_the_sessions(log, tmp_path, dated):
    if dated:
        log["time"] = pd.Timestamp("2024-12-31 23:59:58") + pd.to_timedelta(log["time"] / 2, "s")
    log.to_csv(tmp_path / "log.csv")
    log.to_parquet(tmp_path / "log.parquet")
    log.to_json(tmp_path / "log.jsonl", orient="records", lines=True, date_format="iso")
    (tmp_path / "days").mkdir()
    log[:8].to_csv(tmp_path / "days" / "1.csv")
    log[8:].to_csv(tmp_path / "days" / "2.csv")
    for data in log, log[::-1], *tmp_path.iterdir():
        assert lines_of(data) == [*SESSIONS.values()]


def test_without_an_order_the_rows_give_it_and_ties_go_by_item(log):
    assert lines_of(log.sort_values("time"), order=None) == [*SESSIONS.values()]
    assert lines_of(log.assign(time=0)) == lines_of(log.assign(time=0)[::-1])


def test_ids_stay_whole_where_a_gap_has_made_them_floats(log, tmp_path, capsys):
    gappy = log.assign(item=log["item"].replace(BIG, np.nan))
    gappy.to_csv(tmp_path / "log.csv")
    assert lines_of(gappy)[0] == lines_of(tmp_path / "log.csv")[0] == [7, 55, 7]
    assert "1 rows have no 'item'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %I:%M:%S %p",
        "%m/%d/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%Y",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y",
    ],
)
def test_dates_with_one_reading_give_the_order(log, form):
    dates = pd.Timestamp("2023-12-02 01:00") + pd.to_timedelta(log["time"] * 149, "h")
    assert lines_of(log.assign(time=dates.dt.strftime(form))) == [*SESSIONS.values()]


def test_a_date_that_begins_with_its_year_has_the_month_next(log):
    dates = [f"2024-{1 + n // 3:02}-{1 + n % 3:02} 10:00:00 AM" for n in log["time"]]
    assert lines_of(log.assign(time=dates)) == [*SESSIONS.values()]


@pytest.mark.parametrize("missing", ["NA", "NULL", "nan", "#N/A"])
def test_a_missing_cell_is_missing_as_in_pandas(tmp_path, missing):
    (file := tmp_path / "log.csv").write_text(f"session,time,item\n1,0,7\n1,1,{missing}\n1,2,9\n")
    assert lines_of(file) == lines_of(pd.read_csv(file)) == [[7, 9]]
    assert lines_of(file, EARLIER, str) == [["7", missing, "9"]]
    file.write_text(f"session,time,item\n1,0,7\n{missing},1,8\n{missing},2,9\n")
    for data in file, pd.read_csv(file):
        with pytest.raises(UserError, match="row 2: it has no 'session'"):
            lines_of(data)
    assert sorted(lines_of(file, EARLIER)) == [[7], [8, 9]]


def test_an_id_is_one_id_though_only_some_files_have_floats(tmp_path):
    (tmp_path / "1.csv").write_text("session,time,item\n1,0,55\n1,1,x\n")
    (tmp_path / "2.csv").write_text("session,time,item\n1.0,2,55.0\n")
    assert lines_of(tmp_path, item=str) == [["55", "x", "55"]]
    assert lines_of(tmp_path, EARLIER, str) == [["55", "x"], ["55.0"]]
    (tmp_path / "3.csv").write_text("session,time,item\n1,3,55.01\n")
    assert lines_of(tmp_path, item=str) == [["55", "x", "55.0", "55.01"]]


def test_a_log_under_another_suffix_is_told_the_flag(log, tmp_path):
    log.to_csv(file := tmp_path / "log.dat", sep="\t")
    with pytest.raises(UserError, match="log.dat is read as plain text.*--data-format csv or tsv"):
        lines_of(file)
    assert lines_of(file, data_format="tsv") == [*SESSIONS.values()]
    file.write_text("1::52::4::900\n1::51::2::960\n")
    for data_format in None, "csv":
        with pytest.raises(UserError, match="'::' between its cells.*header.*--data-format tsv"):
            lines_of(file, data_format=data_format)


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        ({"time": "03/04/2024"}, {}, "'03/04/2024', where the day or the month may come first"),
        ({"time": "03/04/24"}, {}, "numbers, or of dates .* '03/04/24'"),
        ({"time": ["13/01/2024", "01/13/2024"] * 8 + ["13/01/2024"]}, {}, "form.* '01/13/2024'"),
        ({"session": None}, {}, "row 1: it has no 'session'"),
        ({"item": float(BIG)}, {}, "lost their last digits"),
        ({}, {"group": "user"}, "no column 'user'.*--group"),
        ({}, {"group": None}, "--order needs --group"),
        ({}, {"group": "item"}, "different columns"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused(log, change, settings, cause):
    with pytest.raises(UserError, match=cause):
        lines_of(log.assign(**change), **settings)


def test_a_run_on_a_log_is_the_run_on_its_sequences(log, corpus, tmp_path, same_bits):
    log.to_csv(file := tmp_path / "log.csv")
    run = nnlm_jax.train("ppmi", file, tmp_path / "a", dim=2, **COLUMNS)
    plain = nnlm_jax.train("ppmi", [*SESSIONS.values()], tmp_path / "b", dim=2, min_count=1)
    assert same_bits(run, plain) and BIG in run.wv and BIG - 1 not in run.wv
    with pytest.raises(UserError, match="--group is for a table"):
        nnlm_jax.train("ppmi", corpus, tmp_path / "c", group="session")


def test_cooccurrences_takes_text_as_train_does(log):
    X = nnlm_jax.cooccurrences(["A b c", "c a"], window=2, min_count=1, lowercase=True)
    ids = X.vocab.encode("abc")
    assert X.toarray()[np.ix_(ids, ids)].tolist() == [[0, 1, 1.5], [1, 0, 1], [1.5, 1, 0]]
    assert nnlm_jax.cooccurrences(["b zebra c"], X.vocab, 1)[ids[1], ids[2]] == 1
    assert nnlm_jax.cooccurrences(log, window=1, **COLUMNS).sum() == 2 * (len(log) - 3)
