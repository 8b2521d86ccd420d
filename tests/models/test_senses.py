import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.layers.senses import LineMeans, inverse_document_frequencies

MONEY, RIVER = ["loan", "cash", "debt", "coin"], ["fish", "boat", "reed", "mud"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    random, lines = np.random.default_rng(0), ["a rare word"] * 5
    for topic in [MONEY, MONEY, RIVER] * 150:
        lines.append(" ".join(np.insert(random.choice(topic, 5), random.integers(6), "Bank")))
    settings = {"senses": 2, "sense_words": 1, "dim": 8, "hidden": 16, "sample": 0, "epochs": 10}
    return nnlm_jax.train(
        "huang", lines, tmp_path_factory.mktemp("run"), lowercase=True, **settings
    )


@pytest.mark.slow
def test_a_word_with_two_meanings(run):
    money, river = run.senses("BANK", top=3)
    assert (money.share, river.share) == (0.667, 0.333)
    assert set(money.neighbours) < set(MONEY) and set(river.neighbours) < set(RIVER)
    assert run.sense("bank", "A boat by the Bank", top=3) == river
    assert run.sense("bank", "fish mud boat\nthe bank has cash", top=3) == money
    np.testing.assert_allclose(run.wv["bank"], (2 * money.vector + river.vector) / 3, atol=1e-6)


def test_questions_without_an_answer(run):
    for question, message in [
        (lambda: run.senses("rare"), "5 times, too few contexts to cluster: 2 --senses need 50"),
        (lambda: run.senses("loan"), "--sense-words"),
        (lambda: run.senses("banks"), "Near spellings: 'bank'"),
        (lambda: run.senses("two words"), "Name one word"),
        (lambda: run.sense("bank", "a boat"), "has no word 'bank'"),
        (lambda: run.sense("bank", "some bank"), "no known word near"),
        (lambda: nnlm_jax.load(run.path / "first-stage").senses("bank"), "one vector a word"),
        (lambda: run.predict("bank"), "no probabilities"),
    ]:
        with pytest.raises(UserError, match=message):
            question()


@pytest.mark.slow
def test_a_text_in_which_no_word_has_enough_contexts(tmp_path):
    run = nnlm_jax.train("huang", ["a b c"] * 5, tmp_path, epochs=1, dim=4, hidden=4)
    with pytest.raises(UserError, match="too few contexts"):
        run.senses("a")


def test_idf_counts_lines_and_cuts_long_ones():
    ids = np.int32([2, 2, 1, 2, 3, 4, 4, 4, 2, 1])  # documents: 2 2 | 2 3 4 4 | 4 2
    expected = [0, 0, np.log(4 / 3), np.log(4 / 1), np.log(4 / 2)]
    np.testing.assert_allclose(inverse_document_frequencies(ids, 5, 4), expected, 1e-6)


def test_a_context_is_the_line_within_reach_without_the_word():
    idf = np.float32([0, 0, 1, 2, 3, 4, 5])
    means = LineMeans(np.eye(7, dtype="f"), idf, np.ones(7), 2)
    found = means.at(np.int32([6, 1, 2, 3, 4, 5, 6]), np.array([3, 6]))
    weights = np.array([[0, 0, 1, 0, 3, 4, 0], [0, 0, 0, 0, 3, 4, 0]])
    centred = weights / weights.sum(1, keepdims=True) - idf / idf.sum()
    expected = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, atol=1e-6)
