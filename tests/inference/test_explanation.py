import numpy as np
import pytest

import nnlm_jax


def test_an_effect_is_the_drop_when_the_word_is_left_open(run):
    prompt = ["the", "girl", "opened"]
    found = run.explain(" ".join(prompt))
    word, p = run.predict(prompt, 1)[0]
    assert (found.word, found.probability, found.tokens) == (word, pytest.approx(p, 1e-4), prompt)

    words, counts = run.vocab.tokens[2:], run.vocab.counts[2:]
    for i, bits in enumerate(found.bits):
        varied = [dict(run.predict([*prompt[:i], w, *prompt[i + 1 :]], 99))[word] for w in words]
        expected = np.log2(found.probability / np.average(varied, weights=counts))
        assert bits == pytest.approx(expected, abs=0.05)
    assert found.plot().data[0].y == tuple(found.bits)


def test_only_the_window_is_explained(corpus, tmp_path):
    ngram = nnlm_jax.train("ngram", corpus, tmp_path, order=3)
    assert ngram.explain("the boy rode his").tokens == ["rode", "his"]
    for_it, against = (ngram.explain("the girl opened", word).bits[0] for word in ("her", "his"))
    assert against < 0 < for_it
    assert ngram.explain("the boy\nthe", "</s>").tokens == ["the"]
    with pytest.raises(nnlm_jax.UserError, match="nothing to explain"):
        ngram.explain("")


def test_an_analogys_arrows():
    vectors = [[1, 0, -1, 0], [1, 0, 1, 0], [0, 1, -1, 0], [0, 1, 1, 0]]
    wv = nnlm_jax.Vectors(["man", "woman", "king", "<b>$"], vectors)
    figure = nnlm_jax.plots.analogy(wv, [("man", "woman"), ("king", "<b>$")])
    first, second = (np.diff([arrow.x, arrow.y]).ravel() for arrow in figure.data)
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert np.linalg.norm(first) == pytest.approx(2**0.5, 1e-5)
    assert figure.layout.title.text.endswith("1.00")
    assert figure.data[1].text == ("king", "&lt;b&gt;&#36;")
    with pytest.raises(nnlm_jax.UserError, match="two or more pairs"):
        nnlm_jax.plots.analogy(wv, ["man", "woman"])
