import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.heads import FullSoftmax, HierarchicalSoftmax, SampledSoftmax
from nnlm_jax.layers.recipes import RECIPES
from nnlm_jax.layers.trees import huffman_tree

SIZE = 200
VOCAB = Vocab([f"w{i}" for i in range(SIZE)], 5000 // np.arange(1, SIZE + 1))
RANDOM = np.random.default_rng(0)
H, U = jnp.array(RANDOM.normal(size=(6, 8))), jnp.array(RANDOM.normal(size=(SIZE + 1, 8)) / 3)
TARGET = jnp.array([0, 1, 19, 20, 21, 199])
KEY = jax.random.key(0)


def bound(head):
    return head.bind(head.init(KEY, H, U))


@pytest.mark.parametrize(
    "head",
    [
        FullSoftmax(VOCAB),
        SampledSoftmax(VOCAB, samples=40),
        HierarchicalSoftmax(VOCAB, tree=huffman_tree(VOCAB.counts)),
    ],
)
def test_every_head_is_evaluated_under_one_exact_distribution(head):
    head = bound(head)
    log_probs = head(H, U)
    np.testing.assert_allclose(np.exp(log_probs).sum(1), 1, rtol=1e-5)
    unigram = (VOCAB.counts + 1) / (VOCAB.counts + 1).sum()
    np.testing.assert_allclose(np.exp(head(0 * H, U)[0]), unigram, rtol=1e-4)
    np.testing.assert_allclose(
        head.log_prob(H, U, TARGET), log_probs[np.arange(6), TARGET], rtol=1e-5
    )


@pytest.mark.parametrize("head", [FullSoftmax(VOCAB), SampledSoftmax(VOCAB, samples=SIZE)])
@pytest.mark.parametrize("scale", [1, 300])
def test_the_full_loss_and_its_gradient_are_the_plain_formulas(head, scale):
    weights = jnp.arange(6.0)

    def fast(h, U, b2):
        return weights @ head.apply({"params": {"b2": b2}}, h, U, TARGET, KEY, method="loss")

    def plain(h, U, b2):
        return weights @ -jax.nn.log_softmax(h @ U[:SIZE].T + b2)[jnp.arange(6), TARGET]

    inputs = H * scale, U, jnp.linspace(-3, 1, SIZE)
    results = (jax.tree.leaves(jax.value_and_grad(f, (0, 1, 2))(*inputs)) for f in (fast, plain))
    for got, expected in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4 * scale)


def test_the_sampled_normaliser_is_unbiased():
    head = bound(SampledSoftmax(VOCAB, samples=40))
    losses = jax.vmap(lambda key: head.loss(H, U, TARGET, key))(jax.random.split(KEY, 4000))
    # exp(loss) is the estimated normaliser over the target's exact score.
    np.testing.assert_allclose(np.exp(losses).mean(0), np.exp(-head.log_prob(H, U, TARGET)), 0.01)
    assert losses.std(0).min() > 0


def test_the_sampled_loss_and_its_gradient_are_the_plain_formulas():
    head, weights = SampledSoftmax(VOCAB, samples=40), jnp.arange(6.0)
    words, log_expected = head.candidates(KEY)

    def fast(h, U, b2):
        return weights @ head.apply({"params": {"b2": b2}}, h, U, TARGET, KEY, method="loss")

    def plain(h, U, b2):
        logits = h @ U[:SIZE].T + b2
        others = jnp.where(words == TARGET[:, None], -jnp.inf, logits[:, words] - log_expected)
        return weights @ -jax.nn.log_softmax(jnp.c_[logits[jnp.arange(6), TARGET], others])[:, 0]

    inputs = H, U, jnp.linspace(-3, 1, SIZE)
    both = (jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*inputs) for f in (fast, plain))
    for got, expected in zip(*map(jax.tree.leaves, both), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_words_that_are_drawn_in_turn_come_as_often_as_expected_in_any_stretch():
    head = SampledSoftmax(VOCAB, samples=16, draws=RECIPES["tuned"].draws)
    for first in 0, 2**31 - 301:
        words, log_expected = jax.vmap(head.candidates)(first + jnp.arange(300))
        weighed = np.bincount(words.ravel(), np.exp(-log_expected).ravel(), SIZE)
        errors = (weighed - 300)[words] * np.exp(log_expected)  # in draws
        assert np.abs(errors).max() < 3 and weighed.all()


def test_every_word_of_a_huge_vocabulary_can_be_drawn():
    counts = 10**9 // np.arange(1, 1_000_001)
    head = SampledSoftmax(Vocab(range(len(counts)), counts))
    words, log_expected = head.candidates(KEY)
    weights = np.sqrt(counts + 1.0)
    expected = 768 * weights[words[256:]] / weights[256:].sum()
    np.testing.assert_allclose(np.exp(log_expected[256:]), expected, rtol=2e-3)
