import gzip
import itertools

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main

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
    with pytest.raises(UserError, match="as a number"):
        model.scores(["zebra"], unknown_penalty=True)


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


@pytest.mark.parametrize("order", [1, 4])
def test_an_export_loads_again(corpus, lines, tmp_path, order):
    run = nnlm_jax.train("ngram", corpus, tmp_path / "run", order=order)
    run.export(tmp_path / "a.arpa")
    text = [*lines[:9], "her zebra the", ""]
    assert nnlm_jax.load(tmp_path / "a.arpa").scores(text) == pytest.approx(
        run.scores(text), abs=1e-4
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
        (SMALL.replace("<s> a", "a b"), "twice"),
        (SMALL.replace("</s>", "c"), "lacks <s> or </s>"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_broken_file_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "a.arpa").write_text(content)
    with pytest.raises(UserError, match=cause):
        nnlm_jax.load(tmp_path / "a.arpa")
