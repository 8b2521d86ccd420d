import shutil
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnlm_jax

SETTINGS = {"context": 2, "dim": 8, "across_lines": True, "epochs": 2, "batch_size": 128}


@pytest.fixture(scope="module")
def stories():
    """Each has a hero of its own, whom only a look back can name."""
    random = np.random.default_rng(0)
    deeds = ["then {} ran", "later {} slept", "soon {} sang"]
    openings = ["so", "and", "but", *(f"w{n}" for n in range(200))]  # so that few lines recur
    heroes = random.integers(100, size=400).repeat(6)
    return [f"{random.choice(openings)} {random.choice(deeds)}".format(f"hero{n}") for n in heroes]


@pytest.fixture(scope="module")
def data(stories):
    return {"train": stories[:1800], "valid": stories[1800:2100], "test": stories[2100:]}


@pytest.fixture(scope="module")
def pointing(data, tmp_path_factory):
    return nnlm_jax.train("nnlm", data, tmp_path_factory.mktemp("run"), pointer=20, **SETTINGS)


@pytest.mark.slow
def test_it_leaves_the_network_as_it_is_and_copies_the_hero(pointing, data, tmp_path):
    plain = nnlm_jax.train("nnlm", data, tmp_path, **SETTINGS)
    network = {name: pointing.params[name] for name in plain.params}
    assert jax.tree.all(jax.tree.map(np.array_equal, network, plain.params))
    assert pointing.evaluate(data)["perplexity"] < 0.7 * plain.evaluate(data)["perplexity"]
    prompt = "so then hero7 ran\nand later hero7 slept\nbut soon"
    assert pointing.predict(prompt, 1)[0][0] == "hero7"
    assert pointing.sample(prompt, temperature=0).endswith("hero7 sang")

    why = pointing.explain(prompt)
    assert why.tokens[np.argmax(why.copied)] == why.tokens[np.argmax(why.bits)] == "hero7"
    assert list(why.plot().data[1].y) == why.copied and plain.explain(prompt).copied is None


def test_it_is_the_formula(pointing):
    prompt = "so then hero7 ran\nand zebra hero7 slept\nbut soon"
    context, vocab = pointing.context(prompt), pointing.vocab
    network = pointing.model.clone(pointer=None)
    y = np.exp(network.apply({"params": pointing.params}, context[None, -2:])[0])
    scores = pointing.config.place_scores(vocab).apply(
        {"params": pointing.params["pointer"]["scores"]},
        context[None],
        np.log(y.take(context, mode="clip"))[None],
    )
    for word, score in zip(context, np.asarray(scores[0]), strict=True):
        if word not in (0, vocab.bos_id):
            y[word] += np.exp(score)
    found = dict(pointing.predict(prompt, len(vocab)))
    assert [found[word] for word in vocab.tokens] == pytest.approx(y / y.sum(), abs=1e-6)
    assert sum(found.values()) == pytest.approx(1, abs=1e-5)
    last = pointing.full_scores(f"{prompt} hero7", eos=False)[-1][0]
    assert 10**last == pytest.approx(found["hero7"], 1e-4)


@pytest.mark.slow
def test_its_weights_are_fitted_and_a_resumed_run_has_the_same(pointing, data, tmp_path, same_bits):
    unfitted = nnlm_jax.load(pointing.path)
    unfitted.params = pointing.params | {"pointer": pointing.model.initial_params(0)["pointer"]}
    valid = pointing.evaluate(data, "valid")["perplexity"]
    assert valid == pytest.approx(pointing.metrics[-1]["valid_perplexity"])
    assert valid < 0.95 * unfitted.evaluate(data, "valid")["perplexity"]

    shutil.copytree(pointing.path, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "checkpoints" / str(pointing.step))
    assert same_bits(nnlm_jax.train("nnlm", data, tmp_path, pointer=20, **SETTINGS), pointing)


def test_it_mixes_with_a_shorter_window(pointing, data, tmp_path):
    counted = nnlm_jax.train("ngram", data, tmp_path, order=2)
    line = "so then hero7 ran and later hero7"
    each = [10 ** run.full_scores(line, eos=False)[-1][0] for run in (pointing, counted)]
    mixture = nnlm_jax.Mixture([pointing, counted], [1, 3])
    expected = np.log10(np.average(each, weights=[1, 3]))
    assert mixture.full_scores(line, eos=False)[-1][0] == pytest.approx(expected, abs=1e-5)


class Last(nn.Module):
    def __call__(self, e, train):
        return e[:, -1]


class ByDistance(nn.Module):
    @nn.compact
    def __call__(self, words, log_y):
        bias = self.param("bias", nn.initializers.constant(-4), words.shape[1:])
        return jnp.broadcast_to(bias, words.shape)


@dataclass(frozen=True, kw_only=True)
class Own(nnlm_jax.LanguageConfig):
    def encoder(self):
        return Last()

    def place_scores(self, vocab):
        return ByDistance()


@pytest.mark.slow
def test_an_encoder_and_scores_of_ones_own_find_the_distance(data, tmp_path):
    run = nnlm_jax.train(Own, data, tmp_path, pointer=7, head="hierarchical", **SETTINGS)
    assert run.params["pointer"]["scores"]["bias"].argmax() == 7 - 5  # a line has five tokens


@pytest.mark.slow
def test_without_validation_text_it_says_so(stories, tmp_path, capsys):
    run = nnlm_jax.train("hlbl", stories, tmp_path, pointer=20, valid_share=0, **SETTINGS)
    assert "stays as it starts" in capsys.readouterr().err
    assert sum(p for _, p in run.predict("so then", 1000)) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_a_temperature_flattens_the_scores_and_leaves_training_alone(run, corpus, small, tmp_path):
    warm = nnlm_jax.train(data=corpus, out=tmp_path, output_temperature=2, **small)
    assert warm.metrics[-1]["train_loss"] == run.metrics[-1]["train_loss"]
    warm.params = run.params
    roots = {word: p**0.5 for word, p in run.predict("the girl", 99)}
    expected = {word: root / sum(roots.values()) for word, root in roots.items()}
    assert dict(warm.predict("the girl", 99)) == pytest.approx(expected, 1e-4)
    assert 10 ** warm.full_scores("the girl rode")[2][0] == pytest.approx(expected["rode"], 1e-4)
