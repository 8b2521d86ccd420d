import itertools

import numpy as np
import pytest

from nnlm_jax import UserError, Vectors, load_vectors

OPTIONS = [{}, {"restrict_vocab": 30}, {"case_insensitive": False}, {"dummy4unknown": True}]
PAIRS = [
    ("w0", "W1", 3.5),
    ("w2", "w7", 9.25),
    ("w3", "zebra", 1),
    ("w4", "café", 2),
    ("w8", "w33", 2),
]


def table(row, header=""):
    return header + "".join(row.format(*pair) + "\n" for pair in PAIRS)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_analogies_are_gensims(ours, theirs, tmp_path, capsys, options):
    lines = []
    for a, b in itertools.combinations(range(5), 2):
        lines += [f": from {a} to {b}", "W0 w1 zebra w6"]
        lines += [f"w{i + a} w{i + b} w{j + a} w{j + b}" for i in (0, 5, 35) for j in (10, 15, 20)]
    (path := tmp_path / "questions.txt").write_text("\n".join(lines))
    got = ours.evaluate_word_analogies(path, **options)
    assert got == theirs.evaluate_word_analogies(str(path), **options)
    assert 0.1 < got[0] < 0.95 and "of 100 asked" in capsys.readouterr().err
    assert ours.evaluate_word_analogies(path, 0) == theirs.evaluate_word_analogies(str(path))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_word_pairs_are_gensims(ours, theirs, tmp_path, options):
    (path := tmp_path / "pairs.tsv").write_text(table("{}\t{}\t{}"), "utf-8")
    got, expected = (wv.evaluate_word_pairs(str(path), **options) for wv in (ours, theirs))
    np.testing.assert_allclose(np.hstack(got), np.hstack(expected), atol=1e-4)


@pytest.mark.parametrize(
    "content",
    [
        table("{},{},{}", "\ufeffWord 1,Word 2,Human (mean)\n") + ",,\n",
        table('"{}", {} ,{}', "# a comment\n\n").upper().replace("\n", "\r\n"),
        table("{}  {} {}"),
        table("{};{};{}").replace(".", ","),
        table("{}\t{}\tN\t{}\t1.5", "word1\tword2\tPOS\tSimLex999\tSD(SimLex)\n"),
        table("1,{},{},{}", "id,word1,word2,similarity\n"),
        table("1,{},{},{}", "id,term1,term2,score\n"),
        table("{},{},12,{},0.3", "word1,word2,n_ratings,mean,SD of ratings\n"),
        table("{},{},12,{}", "a,b,freq,value\n"),
        table("{}\t{}\t{}\t1\t7", "Word 1\tWord 2\tHuman (mean)\t1\t2\n"),
        table("{}\t{}\tV\t{}\tNONE"),
        table("syn\t{}\t{}\t{}"),
        table("{0}\t{1}\t{2}\t{2}\t{2}")
        .replace("\t2\t2\n", "\t1\t3\n")
        .replace("3.5\t3.5\n", "3\t4\n")
        .replace("9.25\t9.25\n", "9\t9.5\n"),
        table("{}:{}:{}", "#Word1:Word2:Rating\n"),
        table('{},{},"{}"', "Ratings of pairs,,\n,,\n").replace(".", ","),
        table("{} {} {}", "Ratings of some pairs\n"),
        table("{}-n {}-v {}"),
    ],
)
def test_every_way_of_saving_pairs_scores_the_same(ours, tmp_path, capsys, content):
    (tmp_path / "clean").write_text(table("{}\t{}\t{}"), "utf-8")
    (tmp_path / "saved").write_bytes(content.encode())
    assert ours.evaluate_word_pairs(tmp_path / "saved") == ours.evaluate_word_pairs(
        tmp_path / "clean"
    )
    assert capsys.readouterr().err.count("4 of 5 scored, 1 with an unknown word") == 2


@pytest.mark.parametrize(
    ("method", "content", "cause"),
    [
        ("evaluate_word_pairs", "w1 w2 3\nw1 w3 high\n", "line 2"),
        ("evaluate_word_pairs", "w1 w2 NaN\nw1 w3 4\nw2 w3 5\n", "line 1"),
        ("evaluate_word_pairs", "a,b,score\nw1,w2,n/a\nw1,w3,4\nw2,w3,5\n", "line 2"),
        ("evaluate_word_pairs", "x y 3\nw1 w3 4\n", "1 of its 2 pairs"),
        ("evaluate_word_pairs", "", "0 of its 0 pairs"),
        ("evaluate_word_analogies", ": s\nw1 w2 w3\n", "line 2"),
        ("evaluate_word_analogies", "a b c d\n", "none has only known words"),
        ("evaluate_word_analogies", "", "0 analogies"),
    ],
)
def test_a_file_that_gives_no_score_gets_its_cause(ours, tmp_path, method, content, cause):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(UserError, match=cause):
        getattr(ours, method)(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("header", "column", "named"),
    [("a,b,relatedness,similarity\n", "Similarity", "4, 'similarity'"), ("", 4, "4\n")],
)
def test_of_two_possible_ratings_the_user_chooses(ours, tmp_path, capsys, header, column, named):
    (tmp_path / "clean").write_text(table("{}\t{}\t{}"), "utf-8")
    (path := tmp_path / "two").write_text(table("{},{},7,{}", header), "utf-8")
    with pytest.raises(UserError, match="columns '(relatedness|3)', '(similarity|4)'.*--column"):
        ours.evaluate_word_pairs(path)
    chosen = ours.evaluate_word_pairs(path, column=column)
    assert f"ratings from column {named}" in capsys.readouterr().err
    assert chosen == ours.evaluate_word_pairs(tmp_path / "clean")


def test_a_line_that_is_taken_for_a_heading_is_named(ours, tmp_path, capsys):
    (tmp_path / "a.tsv").write_text(table("{}\t{}\t{}", "w5\tw6\n"), "utf-8")
    ours.evaluate_word_pairs(tmp_path / "a.tsv")
    assert "left out: 'w5" in capsys.readouterr().err


def test_a_count_is_never_the_rating(ours, tmp_path):
    (tmp_path / "a.csv").write_text(table("{},{},{}", "word1,word2,freq\n"), "utf-8")
    with pytest.raises(UserError, match="'freq'"):
        ours.evaluate_word_pairs(tmp_path / "a.csv")


def test_the_shared_layouts_score_the_same(shared):
    wv = load_vectors(shared / "inputs/pairs/fruit.vec")
    for file in (shared / "inputs/pairs").glob("*.[ct]*"):
        pearson, spearman, _ = wv.evaluate_word_pairs(file)
        assert (pearson[0], spearman[0]) == pytest.approx((0.3952, 0.3), abs=1e-4), file.name


@pytest.mark.parametrize(
    "content",
    [
        ": s\nman king new_york queen\n",
        ": s,,,\nman, king, New York, queen\n",
        ": s\nman\tking\tnew york\tqueen\t\n",
        ": s\nman:king::new york:queen\n",
        ",type,word1,word2,word3,target\n0,s,man,king,new york,queen\n",
    ],
)
def test_every_way_of_saving_analogies_scores_the_same(tmp_path, content):
    wv = Vectors(["man", "king", "new_york", "queen"], np.eye(4))
    (tmp_path / "a").write_text(content)
    accuracy, sections = wv.evaluate_word_analogies(tmp_path / "a", dummy4unknown=True)
    assert (accuracy, sections[0]["section"], len(sections[0]["correct"])) == (1, "s", 1)
