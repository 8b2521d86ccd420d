import gzip
import itertools

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.inference.arpa import read_arpa

SMALL = """
\\data\\
ngram 1=5
ngram 2=2

\\1-grams:
-0.5\ta\t-0.1
-99\t<s>\t-0.2
-0.7\t</s>
-0.9\tb
-2\t<unk>

\\2-grams:
-0.3\t<s> a
-0.4\ta b

\\end\\
"""


def test_scores_worked_out_on_paper(tmp_path, capsys):
    (path := tmp_path / "a.arpa.gz").write_bytes(
        gzip.compress(SMALL.replace("\n", "\r\n").encode())
    )
    model = nnlm_jax.load(path)
    expected = [-0.3 - 0.4 - 0.7, (-0.2 - 0.9) - 0.5 + (-0.1 - 2) - 0.7]
    assert model.scores(["a b", "b a zebra"]) == pytest.approx(expected)
    assert model.evaluate(["a b"])["perplexity"] == pytest.approx(10 ** (1.4 / 3))
    assert main(["predict", str(path), "a", "--top", "1"]) == 0
    assert capsys.readouterr().out.startswith("b\t0.398")
    spelt = model.scores(["a b", "b a zebra"], unknown_penalty=True)
    assert spelt[0] == pytest.approx(expected[0]) and spelt[1] < expected[1] - 5


@pytest.mark.parametrize("seed", range(4))
def test_a_pruned_file_scores_as_in_kenlm(tmp_path, seed):
    """As SRILM leaves one: every n-gram's context is listed, but not always its ending."""
    kenlm, random = pytest.importorskip("kenlm"), np.random.default_rng(seed)
    words = [*"abcde", "</s>"]
    orders = [[(word,) for word in [*words, "<s>", *["<unk>"] * (seed % 2)]]]
    for share in (0.9, 0.8, 0.2):
        longer = [(*gram, word) for gram in orders[-1] if gram[-1] != "</s>" for word in words]
        orders.append([gram for gram in longer if random.random() < share])
    text = "\\data\\\n" + "".join(f"ngram {n}={len(o)}\n" for n, o in enumerate(orders, 1))
    contexts = {gram[:-1] for grams in orders for gram in grams}
    for n, grams in enumerate(orders, 1):
        text += f"\n\\{n}-grams:\n"
        for gram in grams:
            backoff = f"\t{random.normal(-0.5, 0.1):.4f}" * (gram in contexts)
            text += f"{-random.uniform(0.5, 2):.4f}\t{' '.join(gram)}{backoff}\n"
    (path := tmp_path / "a.arpa").write_text(text + "\n\\end\\\n")

    ours, peer = nnlm_jax.load(path), kenlm.Model(str(path))
    lines = [" ".join(each) for each in itertools.product("abcdez", repeat=4)]
    assert ours.scores(lines) == pytest.approx([*map(peer.score, lines)], abs=1e-4)
    for line in lines[::50]:
        found, expected = ours.full_scores(line, bos=False), [*peer.full_scores(line, bos=False)]
        np.testing.assert_allclose(found, expected, atol=1e-4)


def arpa_file(path, *sections):
    """Each row is a log10 probability, its words, and perhaps a back-off weight."""
    text = "\\data\\\n" + "".join(f"ngram {n}={len(s)}\n" for n, s in enumerate(sections, 1))
    for n, rows in enumerate(sections, 1):
        text += f"\n\\{n}-grams:\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)
    path.write_text(text + "\n\\end\\\n")
    return path


UNIGRAMS = [(-2, "<unk>"), (-3, "<s>", -0.3), (-0.6, "</s>"), (-0.5, "a", -0.2), (-0.7, "b", -0.1)]
BIGRAMS = [(-0.2, "<s> a", -0.15), (-0.3, "a b", -0.05)]
LINES = ["", "a", "b", "a b", "b a z", "z a b"]


def test_repeated_start_markers_are_not_looked_up(tmp_path):
    """IRSTLM lists them."""
    path = arpa_file(
        tmp_path / "a.arpa",
        UNIGRAMS,
        [(-1.5, "<s> <s>", -0.4), *BIGRAMS],
        [(-1.1, "<s> <s> <s>", -0.6), (-0.9, "<s> <s> a", -0.7), (-0.1, "<s> a b")],
        [(-1.3, "<s> <s> <s> a"), (-0.8, "<s> <s> a b")],
    )
    ours, peer = nnlm_jax.load(path), pytest.importorskip("kenlm").Model(str(path))
    assert ours.score("a b") == pytest.approx(-0.2 - 0.1 + (-0.05 - 0.1 - 0.6))
    for line in LINES[:4]:
        np.testing.assert_allclose(ours.full_scores(line), [*peer.full_scores(line)], atol=1e-5)


@pytest.mark.parametrize(
    "row", [(0, "</s>", -0.3), (-1.2, "a", -0.9), (-1, "<unk>"), (-0.9, "a b")]
)
def test_of_an_ngram_listed_twice_kenlms_row_holds(tmp_path, capsys, row):
    sections = [[*UNIGRAMS], [gram[:2] for gram in BIGRAMS]]
    sections[row[1].count(" ")].insert(0, row)
    path = arpa_file(tmp_path / "a.arpa", *sections)
    model, params = read_arpa(path)
    assert f"'{row[1]}'" in capsys.readouterr().err
    peer = pytest.importorskip("kenlm").Model(str(path))
    for line in LINES:
        ids = np.r_[model.vocab.bos_id, model.vocab.encode([*line.split(), "</s>"])]
        log10s = model.score(params, ids[:-1, None], ids[1:])[0] / np.log(10)
        assert log10s == pytest.approx([each[0] for each in peer.full_scores(line)], abs=1e-5)


def test_a_file_is_read_in_the_encoding_that_is_named(tmp_path):
    (path := tmp_path / "a.arpa").write_text(SMALL.replace("b\n", "été\n"), "latin-1")
    assert "été" in read_arpa(path, "latin-1")[0].vocab
    with pytest.raises(UserError, match="line 10: not UTF-8.*--encoding"):
        read_arpa(path)


def test_a_name_that_promises_another_format_is_refused(tmp_path):
    (path := tmp_path / "a.arpa").write_text(SMALL)
    for name in ("b.xlsx", "b.bin", "b.json.gz"):
        with pytest.raises(UserError, match="End the name in .arpa"):
            nnlm_jax.load(path).export(tmp_path / name)
    assert [*tmp_path.iterdir()] == [path]


@pytest.mark.parametrize("order", [1, 4])
def test_an_export_loads_again(corpus, lines, tmp_path, order):
    run = nnlm_jax.train("ngram", corpus, tmp_path / "run", order=order)
    run.export(tmp_path / "a.arpa")
    text = [*lines[:9], "her zebra the", ""]
    assert nnlm_jax.load(tmp_path / "a.arpa").scores(text) == pytest.approx(
        run.scores(text, unknown_penalty=False), abs=1e-4
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("the girl\n", "neither a run's folder nor an ARPA file"),
        ("mmap lm http://kheafield.com/code", "KenLM's binary format"),
        (SMALL[:-7], "cut off"),
        (SMALL.replace("2=2", "2=2000000000000"), "2,000,000,000,000 2-grams"),
        (SMALL.replace("a b", "a c"), "line 15"),
        (SMALL.replace("-0.9", "nan"), "line 10"),
        (SMALL.replace("-0.4", "2e-07"), "line 15: the log10 probability 2e-07 is above 0"),
        ("iARPA\n" + SMALL, "iARPA.*compile-lm --text yes"),
        ("qARPA 2 256 256\n" + SMALL, "quantised.*compile-lm --text yes"),
        ("Trie Language Model\2\5\0\0", "Sphinx's binary.*sphinx_lm_convert"),
        ("\x11\0\0\0Darpa Trigram LM\0", "Sphinx's binary"),
        ("SRILM_BINARY_NGRAM_002\n\0", "SRILM's binary"),
        (SMALL.replace("</s>", "c"), "lacks <s> or </s>"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_broken_file_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "a.arpa").write_text(content)
    with pytest.raises(UserError, match=cause):
        nnlm_jax.load(tmp_path / "a.arpa")
