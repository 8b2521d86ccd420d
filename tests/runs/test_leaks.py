"""Models that would report a false perplexity are refused, and honest ones are not."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from ideas import Conv, Recurrent

import nnlm_jax
from nnlm_jax.models import MODELS

slow = pytest.mark.slow
TO_THE_END = {"dim": 32, "batch_size": 50, "epochs": 20, "patience": 0}  # these toys learn slowly


def sequence_model(function):
    class Encoder(nn.Module):
        @nn.compact
        def __call__(self, e, train):
            return function(e, train)

    class Mine(Recurrent):
        def encoder(self):
            return Encoder()

    return Mine


def attention(e, mask=None, **options):
    return e + nn.MultiHeadAttention(2, **options)(e, mask=mask)


def causal(e):
    return nn.make_causal_mask(e[..., 0])


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (
            lambda e, _: nn.Conv(4, 3)(nn.Dense(4)(e)),
            "at place 0 changes with the tokens from place 1 on, first in Conv_0",
        ),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (lambda e, _: attention(e), "first in MultiHeadAttention_0"),
                (lambda e, _: attention(e, out_kernel_init=nn.initializers.zeros), "looks ahead"),
                (lambda e, t: attention(e, None if t else causal(e)), "ahead in training"),
                (lambda e, t: attention(e, causal(e) if t else None), "looks ahead: "),
                (lambda e, _: e - e.mean(1, keepdims=True), "first in Encoder"),
                (lambda e, _: e.at[:, 3].add(e[:, 4]), "place 3 .* from place 4"),
                (lambda e, _: nn.RNN(nn.GRUCell(4), reverse=True, keep_order=True)(e), "ahead"),
                (lambda e, _: nn.GroupNorm(2)(e), "first in GroupNorm_0"),
                (lambda e, _: e + e.mean(0), "mixes the segments"),
                (lambda e, _: e[:, -1], r"a vector at each place, \[batch, time, width\]"),
                (lambda e, _: nn.Conv(4, 3, padding="VALID")(e), "a vector at each place"),
            ]
        ),
    ],
)
def test_a_look_ahead_is_refused_before_any_folder(function, said, corpus, tmp_path):
    with pytest.raises(nnlm_jax.UserError, match=said):
        nnlm_jax.train(sequence_model(function), corpus, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@slow
def test_a_look_ahead_is_found_late_in_a_long_segment(corpus):
    late = sequence_model(lambda e, _: e.at[:, 200:-1].add(e[:, 201:]))
    with pytest.raises(nnlm_jax.UserError, match="looks ahead"):
        nnlm_jax.prepare(late, corpus, context=256)


@slow
@pytest.mark.parametrize(
    "model",
    [
        sequence_model(lambda e, _: attention(nn.LayerNorm()(e), causal(e))),
        sequence_model(lambda e, _: nn.Conv(4, 3, padding="CAUSAL")(e).cumsum(1)),
        type("OwnLSTM", (MODELS["lstm"],), {}),
        type("OwnTransformer", (MODELS["transformer"],), {}),
    ],
)
def test_a_causal_model_passes(model, corpus):
    assert nnlm_jax.prepare(model, corpus, context=40).steps_per_epoch > 0


class TwoSoftmaxes(nnlm_jax.Head):
    @nn.compact
    def __call__(self, h, U):
        each = nn.DenseGeneral((2, h.shape[1]))(h) @ U[: len(self.vocab)].T
        return nn.logsumexp(nn.log_softmax(nn.Dense(2)(h))[..., None] + nn.log_softmax(each), 1)


class Logits(nnlm_jax.Head):
    def __call__(self, h, U):
        return h @ U[: len(self.vocab)].T


class WithPadding(nnlm_jax.Head):
    def __call__(self, h, U):
        return nn.log_softmax(h @ U.T)


class Estimate(TwoSoftmaxes):
    def log_prob(self, h, U, target):
        return nn.log_sigmoid(jnp.sum(h * U[target], 1))


def with_head(base, head):
    class Mine(base):
        def build_head(self, vocab, dtype):
            return head(vocab, dtype)

    return Mine


@slow
@pytest.mark.parametrize("base", [Conv, Recurrent])
@pytest.mark.parametrize(
    ("head", "said"),
    [(Logits, "sum to"), (WithPadding, "one more row"), (Estimate, "log_prob disagrees")],
)
def test_a_head_that_is_no_distribution_is_refused(base, head, said, corpus):
    with pytest.raises(nnlm_jax.UserError, match=said):
        nnlm_jax.prepare(with_head(base, head), corpus)


@slow
@pytest.mark.parametrize("base", [Conv, Recurrent])
def test_a_head_of_ones_own_trains_and_loads(base, corpus, tmp_path):
    model = with_head(base, TwoSoftmaxes)
    nnlm_jax.train(model, corpus, tmp_path, pointer=8, **TO_THE_END)
    run = nnlm_jax.load(tmp_path, model=model)
    assert run.predict("the girl opened", 1)[0][0] == "her"
    assert sum(p for _, p in run.predict("the", 100)) == pytest.approx(1, 1e-4)


@slow
@pytest.mark.parametrize("base", [Conv, Recurrent])
def test_a_student_learns_from_a_teacher_alone(base, corpus, tmp_path):
    teacher = nnlm_jax.train(base, corpus, tmp_path / "teacher", **TO_THE_END)

    @dataclass(frozen=True, kw_only=True)
    class Student(base):
        def loss(self, p):
            taught = teacher.model.apply({"params": teacher.params}, p.context)
            return -jnp.sum(jnp.exp(taught).reshape(p.log_y.shape) * p.log_y, -1)

    student = nnlm_jax.train(Student, corpus, tmp_path / "student", seed=1, **TO_THE_END)
    perplexity = student.line["valid_perplexity"]
    assert perplexity == pytest.approx(teacher.line["valid_perplexity"], 0.15)
    assert perplexity == pytest.approx(student.evaluate(split="valid")["perplexity"])
    assert not np.array_equal(student.params["E"], teacher.params["E"])


@pytest.mark.parametrize("name", ["ngram", "skipgram"])
def test_a_loss_that_nothing_would_call_is_refused(name, corpus, tmp_path):
    model = type("Mine", (MODELS[name],), {"loss": lambda self, predictions: 0})
    with pytest.raises(nnlm_jax.UserError, match="would never be called"):
        nnlm_jax.train(model, corpus, tmp_path)
