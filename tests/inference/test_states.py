import numpy as np
import pytest
from ideas import GRU, Recurrent
from scipy import stats

import nnlm_jax


def test_entropy_is_that_of_the_prediction(run):
    tokens = ["the", "girl", "opened", "zebra"]
    each = ([p for _, p in run.predict(tokens[:n], 100)] for n in range(5))
    expected = [stats.entropy(p, base=2) for p in each]
    found = run.surprisal([" ".join(tokens), "the"], by="token", entropy=True)
    np.testing.assert_allclose(found["entropy"], expected + expected[:2], atol=1e-4)
    by_word = run.surprisal([" ".join(tokens)], entropy=True)
    np.testing.assert_allclose(by_word["entropy"], expected[:4], atol=1e-4)


def test_a_windows_states_are_its_hidden_layer(run):
    empty, found = run.states(["", "the girl opened"])
    contexts = np.stack([run.context(x) for x in ("the", "the girl", "the girl opened")])
    _, sown = run.model.apply({"params": run.params}, contexts, mutable="intermediates")
    np.testing.assert_allclose(found, sown["intermediates"]["encoder"]["h"][0], atol=1e-5)
    assert (empty.shape, found.shape, run.states([])) == ((0, 24), (3, 24), [])


@pytest.mark.slow
def test_a_sequences_states_are_its_modules_output(corpus, tmp_path):
    run = nnlm_jax.train(Recurrent, corpus, tmp_path, epochs=1, pointer=9)
    ids = np.append(run.vocab.bos_id, run.vocab.encode(["the", "girl", "opened"]))
    weights = {"params": run.params["encoder"]["network"]}
    expected = GRU().apply(weights, run.params["E"][ids[None]], False)[0, 1:]
    np.testing.assert_allclose(run.states(["at", "the girl opened"])[1], expected, atol=1e-5)


def test_counts_have_no_states(corpus, tmp_path):
    with pytest.raises(nnlm_jax.UserError, match="neural language model has states"):
        nnlm_jax.train("ngram", corpus, tmp_path).states(["the"])
