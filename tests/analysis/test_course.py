import jax
import numpy as np
import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main


@pytest.fixture(scope="module")
def seeds(corpus, small, tmp_path_factory):
    out = tmp_path_factory.mktemp("course") / "seeds"
    nnlm_jax.sweep("nnlm", {}, out, corpus, seeds=2, snapshots=[0, 500, 2000], keep=1, **small)
    return out


def girl(run):
    return run.score("the girl opened her books")


def test_a_row_is_a_step_of_a_seed_and_it_compiles_once(seeds, caplog):
    with jax.log_compiles():
        table = nnlm_jax.course(girl, seeds)
    assert caplog.text.count("Finished XLA compilation of jit(_fun") == 1
    assert [*table] == ["run", "seed", "step", "tokens_seen", "girl"] and {*table.run} == {"seeds"}
    assert (
        table.tokens_seen.tolist()[:3] == [0, 500, 2000]
        and table.seed.tolist() == [0] * 4 + [1] * 4
    )
    for row in table.iloc[[1, 6]].itertuples():
        assert row.girl == girl(nnlm_jax.load(seeds / f"trial-00{row.seed}", row.step))


def test_the_command_writes_the_same_table(seeds, tmp_path):
    (file := tmp_path / "mine.py").write_text("def size(run): return {'step': run.step / 2}")
    assert main(["course", f"{file}:size", str(seeds), "--out", str(tmp_path / "a.csv")]) == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert len(table) == 8 and (2 * table["step measured"] == table.step).all()


def test_the_plot_has_a_mean_and_a_band_for_each_setting():
    rows = [
        ("<b>", 0, 0, 1),
        ("<b>", 0, 100, 2),
        ("<b>", 1, 0, 3),
        ("<b>", 1, 100, 6),
        ("b", None, 10, 7),
    ]
    table = pd.DataFrame(rows, columns=["run", "seed", "tokens_seen", "accuracy"])
    figure = nnlm_jax.plots.course(table)
    band, mean, lone = figure.data
    assert (band.y, mean.y, lone.y) == ((1, 2, 6, 3), (2, 4), (7,))
    assert mean.name == "&lt;b&gt;" and mean.line.dash != lone.line.dash
    assert figure.layout.yaxis.title.text == "accuracy" and figure.layout.xaxis.ticktext[0] == "0"


def test_the_plot_takes_a_function_too(run):
    (line,) = nnlm_jax.plots.course(lambda run: run.params["E"][2, 0], run).data
    assert [*line.y] == [nnlm_jax.load(run.path, step).params["E"][2, 0] for step in run.steps]


def test_a_measure_must_give_numbers(run):
    with pytest.raises(UserError, match="must give a number"):
        nnlm_jax.course(lambda run: np.ones(3), run)
