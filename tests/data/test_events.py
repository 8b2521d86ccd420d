"""Logs with one item a row."""

import numpy as np
import pandas as pd
import pytest
from preparing import corpus_of

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.config import VectorText

BIG = 2**53 + 1
SESSIONS = {"a": [7, 55, BIG, 7], "b": [55, 9], "c": [9, 7, 55, 55, 10, 7, 9, 10, 7, 55, 9]}
COLUMNS = {"column": "item", "group": "session", "order": "time", "min_count": 1}


@pytest.fixture
def log():
    rows = [(name, n, item) for name, items in SESSIONS.items() for n, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["session", "time", "item"]).sample(frac=1, random_state=0)


def lines_of(data, **settings):
    """As training reads them."""
    config = VectorText(**COLUMNS | settings)
    corpus = corpus_of(data, config)
    text = " ".join(corpus.vocab.decode(corpus.splits["train"].ids))
    return [[*map(int, line.split())] for line in text.split("</s>")[:-1]]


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
    ("change", "settings", "cause"),
    [
        ({"time": "03/04/2024"}, {}, "numbers, or of dates .* '03/04/2024'"),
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
