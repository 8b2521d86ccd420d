import json
import lzma
import shutil

import numpy as np
import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax.cli import main

PAIRS = pd.DataFrame(
    [
        ("pronoun", "the girl opened her books", "the girl opened his books"),
        ("pronoun", "the boy rode their horses", "the boy rode his horses"),
        ("order", "the crew sang their songs", "crew the sang their songs"),
        ("order", "the yak sang", "the yak sang"),
    ],
    columns=["linguistics_term", "sentence_good", "sentence_bad"],
)
EXPECTED = {  # the second pair's "good" sentence is the one that the text can't have
    "pronoun": [2, 0.5, 0, 0, 0.5],
    "order": [2, 0.75, 1, 0.5, 0.5],
    "total": [4, 0.625, 1, 0.25, 0.5],
}


@pytest.fixture(scope="module")
def counted(corpus, tmp_path_factory):
    return nnlm_jax.train(
        "ngram", corpus, tmp_path_factory.mktemp("counted"), order=3, valid_share=0
    )


@pytest.fixture
def blimp(tmp_path):
    (folder := tmp_path / "blimp").mkdir()
    (folder / "README.md").write_text("Not a table.")
    for n, (_, rows) in enumerate(PAIRS.groupby("linguistics_term", sort=False)):
        text = rows.to_json(orient="records", lines=True)
        (folder / f"{n}.jsonl.xz").write_bytes(lzma.compress(text.encode()))
    return folder


def rows(table):
    return dict(zip(table.index, table.to_numpy().tolist(), strict=True))


def test_every_form_gives_the_count_on_paper(counted, blimp, tmp_path):
    PAIRS.to_csv(tmp_path / "pairs.csv", index=False, encoding="utf-8-sig")
    archive = shutil.make_archive(tmp_path / "blimp", "zip", blimp)
    for source in PAIRS, PAIRS.to_dict("records"), blimp, archive, tmp_path / "pairs.csv":
        assert rows(counted.evaluate_minimal_pairs(source)) == EXPECTED
    own = PAIRS.set_axis(["kind", "right", "wrong"], axis=1)
    assert rows(counted.evaluate_minimal_pairs(own, "kind", "right", "wrong")) == EXPECTED
    swapped = counted.evaluate_minimal_pairs(own, good="wrong", bad="right")
    assert rows(swapped) == {"total": [4, 0.375, 1, 0.25, 0.25]}


def test_each_pair_has_its_scores_with_or_without_the_end(counted, blimp, tmp_path):
    table = counted.score_pairs(blimp)
    assert table[PAIRS.columns].equals(PAIRS) and table.correct.tolist() == [1, 0, 1, 0.5]
    assert table.file.tolist() == ["0.jsonl.xz"] * 2 + ["1.jsonl.xz"] * 2
    assert table.score_bad.tolist() == pytest.approx([*map(counted.score, PAIRS.sentence_bad)])
    out = tmp_path / "scores.csv"
    assert main(["score-pairs", str(counted.path), str(blimp), "--no-eos", "--out", str(out)]) == 0
    expected = [counted.score(line, eos=False) for line in PAIRS.sentence_good]
    assert pd.read_csv(out).score_good.tolist() == pytest.approx(expected)

    cut = [{"sentence_good": "the girl opened her books", "sentence_bad": "the girl opened her"}]
    for eos in True, False:
        assert counted.evaluate_minimal_pairs(cut, eos=eos).accuracy["total"] == eos
        assert (
            nnlm_jax.compare(counted, minimal_pairs=cut, eos=eos).minimal_pairs_accuracy[0] == eos
        )


def test_a_groups_comparison_is_that_of_its_pairs_alone(counted, run):
    pairs = pd.concat([PAIRS, PAIRS[1:]])
    table = nnlm_jax.compare(counted, run, minimal_pairs=pairs, by="linguistics_term")
    assert table.pairs.tolist() == [3, 3, 4, 4]
    for group, found in table.groupby("linguistics_term"):
        alone = nnlm_jax.compare(counted, run, minimal_pairs=pairs[pairs.linguistics_term == group])
        pd.testing.assert_frame_equal(found[alone.columns].reset_index(drop=True), alone)
    with pytest.raises(nnlm_jax.UserError, match="are for --minimal-pairs"):
        nnlm_jax.compare(counted, run, by="UID")


def test_pairs_from_the_hub_may_be_one_subset_or_all(counted, tmp_path, monkeypatch):
    (folder := tmp_path / "owner" / "pairs").mkdir(parents=True)
    card = "".join(f"- config_name: {x}\n  data_files: {x}.jsonl\n" for x in ("pronoun", "order"))
    (folder / "README.md").write_text(f"---\nconfigs:\n{card}---\n")
    for name, some in PAIRS.groupby("linguistics_term"):
        some.to_json(folder / f"{name}.jsonl", orient="records", lines=True)
    monkeypatch.chdir(tmp_path)  # load_dataset takes a local OWNER/NAME before the hub's
    assert rows(counted.evaluate_minimal_pairs("hf:owner/pairs")) == EXPECTED
    assert (
        rows(counted.evaluate_minimal_pairs("hf:owner/pairs:order"))["total"] == EXPECTED["order"]
    )


def test_a_group_is_one_however_its_accents_are_stored(counted):
    pairs = PAIRS[:2].assign(kind=["caf\u00e9", " cafe\u0301"])
    assert counted.evaluate_minimal_pairs(pairs, "kind")["pairs"].tolist() == [2, 2]


def test_a_unigram_ties_on_any_order_of_words(corpus, lines, tmp_path):
    unigram = nnlm_jax.train("ngram", corpus, tmp_path, order=1, valid_share=0)
    pairs = [{"sentence_good": x, "sentence_bad": " ".join(x.split()[::-1])} for x in lines]
    assert rows(unigram.evaluate_minimal_pairs(pairs)) == {"total": [300, 0.5, 300, 0, 1]}


@pytest.mark.parametrize(
    ("pairs", "said"),
    [
        (PAIRS.replace("crew the sang their songs", " "), "row 3: sentence_bad is empty"),
        (PAIRS.replace("the girl opened her books", None), "row 1: sentence_good is empty"),
        (PAIRS.drop(columns="sentence_bad"), "no column 'sentence_bad'.* with --bad"),
        (PAIRS.assign(sentence_bad=1), "must be a sentence"),
        (PAIRS[:0], "has no pairs"),
        ([("a", "b")], "needs named columns"),
        ("nowhere", "no such file"),
        (__file__, "take turns"),
        (
            pd.DataFrame({"sentence": ["the boy sang", "boy the sang"], "label": [1, 0]}),
            "take turns",
        ),
        (PAIRS.assign(sentence_bad=list("1010")), "are no pair.*take turns"),
    ],
)
def test_bad_pairs_are_refused_by_name(counted, pairs, said):
    with pytest.raises(nnlm_jax.UserError, match=said):
        counted.evaluate_minimal_pairs(pairs)


def test_raw_sentences_for_a_model_of_split_text_are_pointed_out(counted, capsys):
    counted.evaluate_minimal_pairs(PAIRS)
    assert "unknown" not in capsys.readouterr().err
    counted.evaluate_minimal_pairs(PAIRS.map(lambda cell: f"{cell.capitalize()}."))
    said = capsys.readouterr().err
    assert "split already" in said and "'books.'" in said and "lower case" in said


def test_so_they_are_for_pieces_of_split_text(lines, tmp_path, capsys):
    raw = PAIRS.map(lambda cell: f"{cell}.")
    for end, is_split in ((" .", True), (".", False)):
        text = [line + end for line in lines]
        run = nnlm_jax.train("ngram", text, tmp_path / str(is_split), tokenizer="bpe", order=2)
        capsys.readouterr()
        run.evaluate_minimal_pairs(raw)
        assert ("split already" in capsys.readouterr().err) == is_split


def test_a_sentence_is_seen_inside_a_paragraph_too(tmp_path):
    text = ["It rains . Does the owl hoot ? The owls hoot . Frogs jump", "The frog jumps ."] * 2
    run = nnlm_jax.train("ngram", text, tmp_path, order=2, valid_share=0)
    good = ["The owls hoot.", "The frog jumps.", "Frogs jump", "The owl hoots.", "owls hoot."]
    pairs = pd.DataFrame({"sentence_good": good, "sentence_bad": [x[::-1] for x in good]})
    table = run.evaluate_minimal_pairs(pairs.assign(n=range(5)), by="n")
    assert table["seen_share"].tolist() == [1, 1, 1, 0, 0, 0.6]
    run.export(file := tmp_path.with_suffix(".arpa"))
    assert nnlm_jax.load(file).evaluate_minimal_pairs(pairs)["seen_share"].isna().all()


def test_files_without_phenomena_get_a_row_each_and_blimps_are_its_papers(counted, tmp_path):
    for name, part in (("first", PAIRS[:1]), ("rest", PAIRS[1:])):
        turns = part.drop(columns="linguistics_term").map(lambda x: x.replace(" ", "\n", 1))
        turns.to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True)
    table = counted.evaluate_minimal_pairs(tmp_path)
    assert table["pairs"].to_dict() == {"first.jsonl": 1, "rest.jsonl": 3, "total": 4}
    assert rows(table)["total"][:4] == EXPECTED["total"][:4]
    terms = PAIRS.assign(linguistics_term=["s-selection", "argument_structure"] * 2)
    assert [*counted.evaluate_minimal_pairs(terms).index] == ["argument_structure", "total"]


def test_train_takes_other_columns(corpus, tmp_path):
    PAIRS.set_axis(["kind", "right", "wrong"], axis=1).to_csv(file := tmp_path / "pairs.csv")
    flags = ["--minimal-pairs", str(file), "--good", "right", "--bad", "wrong", "--order", "3"]
    main(["train", "ngram", "--data", str(corpus), "--out", str(tmp_path / "run"), *flags])
    assert nnlm_jax.load(tmp_path / "run").line["minimal_pairs_accuracy"] == 0.625


def test_eval_sweep_and_compare_agree(counted, corpus, blimp, tmp_path, capsys):
    main(["eval", str(counted.path), "--minimal-pairs", str(blimp), "--json"])
    printed = pd.DataFrame(json.loads(capsys.readouterr().out))
    assert rows(printed.set_index("linguistics_term")) == EXPECTED

    PAIRS.drop(1).to_csv(file := tmp_path / "right.csv", index=False)
    swept = nnlm_jax.sweep(
        *("ngram", {"order": [1, 3]}, tmp_path / "orders"),
        **{"data": corpus, "minimal_pairs": file, "metric": "minimal_pairs_accuracy"},
    )
    assert swept["order"].tolist() == [3, 1]
    assert swept["minimal_pairs_accuracy"].iloc[0] == pytest.approx(2.5 / 3)
    table = nnlm_jax.compare(tmp_path / "orders", minimal_pairs=file).set_index("order")
    assert table["minimal_pairs_accuracy"][[3, 1]].tolist() == swept.minimal_pairs_accuracy.tolist()
    assert table["tie_share"][[3, 1]].tolist() == pytest.approx([1 / 3, 2 / 3])


def test_the_interval_is_that_of_a_paired_t_test(run, counted, lines):
    from scipy import stats

    good = [" ".join(np.random.default_rng(n).permutation(x.split())) for n, x in enumerate(lines)]
    pairs = pd.DataFrame({"sentence_good": good[:150], "sentence_bad": good[150:]})
    wins = [
        np.sign((x.scores(good[:150]) - x.scores(good[150:])).round(5)) / 2 for x in (run, counted)
    ]
    row = nnlm_jax.compare(counted, run, minimal_pairs=pairs).iloc[1]
    assert (row.low, row.high) == pytest.approx(stats.ttest_rel(*wins).confidence_interval(), 0.02)


@pytest.mark.slow
def test_blimp_is_read_as_published(counted, shared):
    table = counted.evaluate_minimal_pairs(shared / "data" / "blimp", by="UID")
    assert table["pairs"].tolist() == [1000] * 12 + [12_000]
