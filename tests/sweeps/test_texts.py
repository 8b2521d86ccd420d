"""Texts as an axis: nothing but the text differs, and each goes by its name."""

import shutil

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.models import MODELS


@pytest.fixture(scope="module")
def texts(lines):
    full = [f"{line} w{n % 40} w{n % 37}" for n, line in enumerate(lines * 3)]
    return {"full": full, "filtered": [line for line in full if "girl" not in line]}


@pytest.fixture(scope="module")
def swept(texts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines))
    search = {"data": [folder / name for name in texts], "order": [1, 2]}
    table = nnlm_jax.sweep("ngram", search, folder / "sweep", tokenizer="bpe", max_vocab=300)
    return folder / "sweep", table


def test_all_have_the_first_texts_pieces_and_rank_as_they_compare(swept):
    folder, table = swept
    runs = [nnlm_jax.load(folder / name) for name in table.run]
    assert all({*run.vocab} == {*runs[0].vocab} and " girl" in run.vocab for run in runs)
    counts = {
        x: run.vocab.counts[run.vocab.encode([" girl"])[0]]
        for x, run in zip(table.data, runs, strict=True)
    }
    assert counts["full"] > 100 and counts["filtered"] == 0
    compared = nnlm_jax.compare(folder, split="valid")
    assert compared.run.tolist() == [
        f"{x}, order {n}" for x in ("full", "filtered") for n in (1, 2)
    ]
    compared = compared.sort_values("perplexity")
    assert table[["data", "order"]].values.tolist() == compared[["data", "order"]].values.tolist()
    assert table.valid_perplexity.tolist() == pytest.approx(compared.perplexity.tolist())
    assert table["rank"].tolist() == [1, 2, 3, 4] and nnlm_jax.load(folder).path == runs[0].path


def test_the_report_calls_each_by_its_name(swept, tmp_path):
    page = nnlm_jax.report(swept[0], out=tmp_path / "report.html").read_text()
    assert "filtered, order 2" in page and "trial-00" not in page and "text 1" not in page


def test_a_sweep_gains_texts_and_refuses_a_changed_one(texts, tmp_path):
    def sweep(**data):
        return nnlm_jax.sweep("ngram", {"data": data}, tmp_path, order=2)

    assert sweep(full=iter(texts["full"])).data.tolist() == ["full"]
    table = sweep(filtered=texts["filtered"], full=texts["full"])
    assert table.data.tolist() == ["filtered", "full"] and table["rank"].tolist() == [1, 2]
    assert "girl" in nnlm_jax.load(tmp_path).vocab
    with pytest.raises(UserError, match="another sweep: data 'filtered' is"):
        sweep(full=texts["full"], filtered=texts["filtered"][1:])
    with pytest.raises(UserError, match="other texts too: 'filtered'"):
        sweep(full=texts["full"])


def test_a_text_that_keeps_few_lines_holds_out_the_first_ones(texts, tmp_path):
    for name, lines in {"full": texts["full"], "few": texts["full"][::4] * 2}.items():
        (tmp_path / name).write_text("\n".join(lines))
    table = nnlm_jax.sweep("ngram", {"data": f"{tmp_path}/full,{tmp_path}/few"}, tmp_path / "out")
    assert table["rank"].tolist() == [1, 2]
    full, few = (nnlm_jax.load(tmp_path / "out" / f"trial-00{n}") for n in range(2))

    def lines_in(run, split):
        return (
            " ".join(run.text.corpus().splits[split].spelt(run.vocab))
            .removesuffix(" </s>")
            .split(" </s> ")
        )

    held = {*lines_in(full, "valid")} & {*texts["full"][::4]}
    assert sorted(lines_in(few, "valid")) == sorted(held) and len(held) > 5
    assert held.isdisjoint(lines_in(few, "train")) and few.evaluate()["seen"] == 0


def test_texts_that_hold_out_nothing_alike_are_not_ranked_together(texts, tmp_path):
    both = {"ours": texts["full"], "reversed": [" ".join(x.split()[::-1]) for x in texts["full"]]}
    table = nnlm_jax.sweep("ngram", {"data": both}, tmp_path)
    assert table[["group", "rank"]].values.tolist() == [[1, 1], [2, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--search data={0},{0}.gone", "gone"),
        ("--search data={0} --data {0}", "given twice"),
        ("--search data=", "list its paths"),
        ("--search data={0} order=1..5 --trials 3", "don't compare across --data"),
    ],
)
def test_a_mistake_is_named_before_any_training(corpus, tmp_path, capsys, arguments, message):
    flags = arguments.format(corpus).split()
    assert main(["sweep", "ngram", *flags, "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_networks_share_their_defaults_and_a_trial_extends_alone(texts, tmp_path):
    paths = [tmp_path / f"{name}.txt" for name in ("full", "few")]
    for path, lines in zip(paths, (texts["full"] * 3, texts["filtered"][:200]), strict=True):
        path.write_text("\n".join(f"{line} n{n % 101}" for n, line in enumerate(lines)))
    settings = {"dim": 8, "hidden": 8, "max_tokens": 4000, "snapshots": [0, 1000]}
    nnlm_jax.sweep("lstm", {"data": paths}, folder := tmp_path / "sweep", seeds=2, **settings)
    runs = [nnlm_jax.load(folder / f"trial-00{n}") for n in range(4)]
    assert runs[0].config == runs[2].config and runs[0].config.batch_size > 32
    assert nnlm_jax.compare(folder, own_text=True).run.tolist() == ["full.txt", "few.txt"]
    names = {trace.name for trace in nnlm_jax.plots.learning_curves(folder).data}
    assert names == {f"{path.name}, seed {seed}" for path in paths for seed in (0, 1)}
    copy = shutil.copytree(runs[2].path, tmp_path / "copy")
    longer = nnlm_jax.train("lstm", out=copy, extend=True, max_tokens=6000)
    assert longer.vocab.tokens == runs[2].vocab.tokens and longer.step > runs[2].step


@pytest.mark.slow
@pytest.mark.parametrize("model", ["skipgram", "classifier"])
def test_other_kinds_of_model_take_it_too(model, texts, tmp_path):
    (pairs := tmp_path / "pairs.tsv").write_text("crew boy 9\nher his 8\nboy today 1\nhis class 2")
    data = {name: [{"text": x, "label": x.split()[2]} for x in texts[name]] for name in texts}
    table = nnlm_jax.sweep(model, {"data": data}, tmp_path / "out", dim=8, epochs=2, pairs=pairs)
    one, other = (nnlm_jax.load(tmp_path / "out" / name) for name in table.run)
    assert {*one.vocab} == {*other.vocab} and one.config == other.config
    assert table["rank"].tolist() == ([1, 2] if model == "skipgram" else [1, 1])


@pytest.mark.slow
def test_children_keep_their_parents_ids(run, texts, tmp_path):
    table = nnlm_jax.sweep(
        "nnlm", {"data": texts}, tmp_path, init_from=run, learning_rate=1e-9, epochs=1
    )
    for name in table.run:
        np.testing.assert_allclose(
            nnlm_jax.load(tmp_path / name).wv["boy"], run.wv["boy"], atol=1e-5
        )


@pytest.mark.slow
def test_a_first_stage_and_an_instance_take_the_first_texts_words_and_defaults(texts, tmp_path):
    data = {"full": texts["full"], "few": texts["filtered"][:99]}
    nnlm_jax.sweep(MODELS["hlbl"](dim=8, epochs=1), {"data": data}, tmp_path)
    one, other = (nnlm_jax.load(tmp_path / f"trial-00{n}") for n in range(2))
    assert one.config == other.config and "girl" in other.vocab
    assert nnlm_jax.load(other.path / "first-stage").vocab.tokens == other.vocab.tokens
