"""Models that would report a false perplexity are refused, and honest ones are not."""

import signal
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ideas import Conv, Recurrent

import nnlm_jax
from nnlm_jax.models import MODELS
from nnlm_jax.training.metrics import MetricsLog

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


def by_fft(e):
    """A causal convolution, whose rounding depends on the later places too."""
    n = e.shape[1]
    kernel = jnp.fft.rfft(0.9 ** jnp.arange(n), 2 * n)[:, None]
    return jnp.fft.irfft(jnp.fft.rfft(e, 2 * n, 1) * kernel, axis=1)[:, :n]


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
@pytest.mark.parametrize(("context", "place"), [(256, 201), (256, 254), (512, 401)])
def test_a_look_ahead_is_found_at_any_one_place(corpus, tmp_path, context, place):
    late = sequence_model(lambda e, _: e.at[:, place].add(e[:, place + 1]))
    with pytest.raises(nnlm_jax.UserError, match=f"place {place} .* from place {place + 1}"):
        parts = nnlm_jax.prepare(late, corpus, context=context)
        parts.save(parts.params, tmp_path)


def test_positions_may_not_be_scaled_by_the_unpadded_length(corpus):
    class Scaled(nn.Module):
        def __call__(self, E, ids, noise):
            length = (ids != len(E) - 1).sum(1, keepdims=True) + 1
            return E[ids] + (jnp.arange(ids.shape[1]) / length)[..., None]

    class Mine(Recurrent):
        def build(self, vocab, dtype):
            return self.around(Scaled(), self.build_head(vocab, dtype))

    with pytest.raises(nnlm_jax.UserError, match="looks ahead"):
        nnlm_jax.prepare(Mine, corpus)


@slow
@pytest.mark.parametrize(
    "model",
    [
        sequence_model(lambda e, _: attention(nn.LayerNorm()(e), causal(e), dtype="bfloat16")),
        sequence_model(lambda e, _: by_fft(nn.Conv(4, 3, padding="CAUSAL")(e).cumsum(1))),
        type("OwnLSTM", (MODELS["lstm"],), {}),
        type("OwnTransformer", (MODELS["transformer"],), {}),
    ],
)
def test_a_causal_model_passes_whatever_the_size_of_its_weights(model, corpus, tmp_path):
    parts = nnlm_jax.prepare(model, corpus, context=40)
    assert (
        "valid_perplexity" in parts.save(jax.tree.map(lambda x: 3 * x, parts.params), tmp_path).line
    )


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


class FreeShares(nnlm_jax.Head):
    """Its shares sum to 1 only at the start, and made-up ones may have no log."""

    @nn.compact
    def __call__(self, h, U):
        pi = self.param("pi", nn.initializers.constant(1 / 10), (10,))
        each = nn.DenseGeneral((10, h.shape[1]))(h) @ U[: len(self.vocab)].T
        return nn.logsumexp(jnp.log(pi)[:, None] + nn.log_softmax(each), 1)


Inflating = with_head(Conv, FreeShares)
BRIEFLY = {"epochs": 3, "batch_size": 50, "learning_rate": 0.002}


def assert_it_has_only_weights(folder, said):
    run = nnlm_jax.load(folder, model=Inflating)
    assert "perplexity" not in (folder / "metrics.jsonl").read_text() + f"{run.metrics}{run}"
    for ask in (run.evaluate, lambda: run.score("the"), lambda: nnlm_jax.compare(run, run)):
        with pytest.raises(nnlm_jax.UserError, match=f"failed its check.*{said}"):
            ask()
    assert run.wv.most_similar("girl")
    return run


def test_a_model_that_training_makes_false_has_weights_and_no_score(corpus, tmp_path, capsys):
    for _ in range(2):  # the same command trains no further
        with pytest.raises(nnlm_jax.UserError, match="failed its check.*sum to 1"):
            nnlm_jax.train(Inflating, corpus, tmp_path, **BRIEFLY)
    assert "perplexity" not in capsys.readouterr().err
    run = assert_it_has_only_weights(tmp_path, "sum to 1")
    assert run.line["epoch"] == 1 and run.steps == [run.step]
    assert f"sum to {run.params['head']['pi'].sum():.4g}," in run.line["failed_check"]


@slow
def test_a_later_failure_withdraws_the_earlier_scores(corpus, tmp_path, monkeypatch):
    faults = iter([None, "So there."])
    monkeypatch.setattr("nnlm_jax.runs.setup.Setup.fault", lambda *_: next(faults))
    with pytest.raises(nnlm_jax.UserError, match="So there"):
        nnlm_jax.train(Inflating, corpus, tmp_path, keep=1, tensorboard=True, **BRIEFLY)
    run = assert_it_has_only_weights(tmp_path, "So there")
    assert run.steps == [run.step // 2, run.step]
    (tmp_path / "metrics.jsonl").write_text("")  # each checkpoint has a copy of its line
    assert_it_has_only_weights(tmp_path, "So there")


@slow
def test_a_run_that_stopped_before_validation_is_checked_as_it_opens(corpus, tmp_path, monkeypatch):
    append = MetricsLog.append
    monkeypatch.setattr(MetricsLog, "append", lambda *a: (append(*a), signal.raise_signal(2)))
    with pytest.raises(KeyboardInterrupt):
        nnlm_jax.train(Inflating, corpus, tmp_path, **BRIEFLY)
    assert "train_loss" not in assert_it_has_only_weights(tmp_path, "sum to 1").line


@slow
def test_a_loop_of_ones_own_is_checked_even_without_validation_text(corpus, tmp_path):
    parts = nnlm_jax.prepare(Inflating, corpus, valid_share=0)
    for pi, said in [(1, "sum to 10,"), (-1, "NaN")]:
        head = parts.params["head"] | {"pi": jnp.full(10, pi)}
        with pytest.raises(nnlm_jax.UserError, match=said):
            parts.save(parts.params | {"head": head}, tmp_path)
        assert assert_it_has_only_weights(tmp_path, said).params["head"]["pi"][0] == pi
    assert parts.save(parts.params, tmp_path).score("the girl") < 0


@slow
def test_a_trial_that_fails_its_check_has_no_score(corpus, tmp_path):
    table = nnlm_jax.sweep(Inflating, {"width": [3]}, tmp_path, corpus, **BRIEFLY)
    assert table.status.tolist() == ["failed"] and table.valid_perplexity.isna().all()


@slow
def test_a_look_ahead_that_only_trained_weights_open_is_found(corpus, tmp_path):
    def gated(e, train):  # shut for made-up weights, which are never so large
        gate = nn.Dense(1, name="gate")(jnp.zeros(1))
        return e + nn.relu(gate - 9) * jnp.roll(e, -1, 1)

    parts = nnlm_jax.prepare(sequence_model(gated), corpus)
    parts.params["encoder"]["network"]["gate"]["bias"] += 10
    with pytest.raises(nnlm_jax.UserError, match="trained model failed.*looks ahead"):
        parts.save(parts.params, tmp_path)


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
