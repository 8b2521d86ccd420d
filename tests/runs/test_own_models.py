"""A researcher's own model, from `ideas.py` beside these tests."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import flax.linen as nn
import ideas
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from ideas import WMF, Conv, Factorisation
from scipy.special import softmax

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.layers.encoders import Projected
from nnlm_jax.training.checkpoints import Checkpoints

QUICK = {"epochs": 2, "batch_size": 50, "samples": 12}
ADDRESS = f"{ideas.__file__}:Conv"


@pytest.fixture(scope="module")
def conv(corpus, tmp_path_factory):
    return nnlm_jax.train(Conv, corpus, tmp_path_factory.mktemp("conv"), width=2, **QUICK)


def stopped(monkeypatch, *arguments, **settings):
    """Trains until the first checkpoint."""
    save = Checkpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", save_and_stop)
        nnlm_jax.train(*arguments, checkpoint_every=7, **settings)


def with_encoder(call):
    """A class named as `conv`'s is, whose encoder is `call(module, e, train)`."""
    encoder = type("Encoder", (nn.Module,), {"__call__": nn.compact(call)})
    return type("Conv", (Conv,), {"encoder": lambda self: encoder()})


def test_it_is_its_formula(conv):
    E, layers = np.asarray(conv.params["E"]), conv.params["encoder"]
    filters, e = layers["network"]["Conv_0"], E[conv.context("the girl opened")]
    spans = [np.einsum("wd,wdf->f", e[i : i + 2], filters["kernel"]) for i in range(3)]
    out = np.maximum(spans + np.asarray(filters["bias"]), 0).ravel() @ layers["P"]["kernel"]
    out = out / np.sqrt(np.mean(out**2)) * layers["norm"]["scale"]
    found = dict(conv.predict("the girl opened", top=100))
    expected = softmax(E[:-1] @ out + conv.params["head"]["b2"])
    np.testing.assert_allclose([found[word] for word in conv.vocab], expected, rtol=1e-3)


@pytest.mark.parametrize(("head", "layers"), [("full", (3,)), ("hierarchical", (20, 9))])
@pytest.mark.slow
def test_any_width_meets_any_head(corpus, tmp_path, head, layers):
    run = nnlm_jax.train(Conv(head=head, layers=layers, **QUICK), corpus, tmp_path, epochs=4)
    assert run.config.layers == layers and run.evaluate()["perplexity"] < len(run.vocab) / 4
    assert sum(p for _, p in run.predict("the", 100)) == pytest.approx(1, 1e-5)


def test_dropout_is_on_in_training_alone_and_each_example_has_its_own():
    class Dropped(nn.Module):
        @nn.compact
        def __call__(self, e, train):
            return nn.Dropout(0.25, deterministic=not train)(e[:, 0])

    encoder, E, context = Projected(Dropped(), "f"), np.ones((1, 50), "f"), np.zeros((400, 1), "i")
    params = encoder.init(jax.random.key(0), E, context, None)["params"]

    def h(noise):
        seen = encoder.apply({"params": params}, E, context, noise, mutable="intermediates")[1]
        return np.asarray(seen["intermediates"]["h"][0])

    trained = h(np.arange(400, dtype="u4"))
    assert (h(None) == 1).all() and np.mean(trained == 0) == pytest.approx(0.25, abs=0.02)
    assert len(np.unique(trained, axis=0)) == 400


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 3])
def test_it_resumes_on_any_devices(conv, corpus, tmp_path, monkeypatch, same_bits, devices):
    stopped(monkeypatch, Conv, corpus, tmp_path, width=2, **QUICK)
    resumed = nnlm_jax.train(Conv, corpus, tmp_path, width=2, devices=devices, **QUICK)
    np.testing.assert_allclose(resumed.wv.vectors, conv.wv.vectors, atol=1e-3)
    assert devices > 1 or same_bits(resumed, conv)


def test_it_opens_by_its_class_alone(conv, run):
    for model in (Conv, ADDRESS, [WMF, Conv]):
        assert nnlm_jax.load(conv.path, model=model).score("the boy") == conv.score("the boy")
    with pytest.raises(UserError, match=r"own model Conv\. .*model=Conv"):
        nnlm_jax.load(conv.path)
    with pytest.raises(UserError, match="own model Conv, not of WMF"):
        nnlm_jax.load(conv.path, model=WMF)
    with pytest.raises(UserError, match="the model is Conv, was nnlm"):
        nnlm_jax.train(Conv, out=run.path)


@pytest.mark.parametrize("own", [True, False])
def test_a_folder_never_causes_an_import(conv, tmp_path, monkeypatch, own):
    monkeypatch.chdir(shutil.copytree(conv.path, tmp_path / "run"))
    Path("trap.py").write_text("open('ran', 'w')")
    record = json.loads(Path("config.json").read_text()) | {"model": "trap.py:Conv"}
    if not own:
        del record["own_model"]
    Path("config.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="your own model"):
        nnlm_jax.load(".")
    nnlm_jax.plots.settings_table(".")
    assert not Path("ran").exists()


def test_edited_code_is_noticed(conv, corpus, capsys):
    def tanh(self, e, train):
        return nn.tanh(nn.Conv(5, 2, padding="VALID")(e)).reshape(len(e), -1)

    def undropped(self, e, train):
        return nn.relu(nn.Conv(5, 2, padding="VALID")(e)).reshape(len(e), -1)

    nnlm_jax.load(conv.path, model=with_encoder(undropped))
    assert "has changed" not in capsys.readouterr().err
    nnlm_jax.load(conv.path, model=with_encoder(tanh))
    assert "the code of Conv has changed" in capsys.readouterr().err
    for edited in (tanh, undropped):
        with pytest.raises(UserError, match="the code of Conv has changed"):
            nnlm_jax.train(with_encoder(edited), corpus, conv.path, width=2, **QUICK)
    with pytest.raises(UserError, match="If its layers have changed"):
        nnlm_jax.load(conv.path, model=with_encoder(lambda self, e, train: e[:, -1]))


@pytest.mark.slow
def test_init_from_inherits_plain_fields_and_refuses_those_that_misfit(conv, corpus, tmp_path):
    start = {"init_from": conv.path, "learning_rate": 1e-9} | QUICK
    child = nnlm_jax.train(Conv, corpus, tmp_path / "a", dropout=0.2, **start)
    assert (child.config.width, child.config.dropout) == (2, 0.2)
    assert child.score("the boy") == pytest.approx(conv.score("the boy"), 1e-4)
    with pytest.raises(UserError, match="--width is 3, was 2"):
        nnlm_jax.train(Conv, corpus, tmp_path / "b", width=3, **start)


@pytest.mark.slow
def test_a_sweep_over_its_fields(corpus, tmp_path):
    search = {"width": [9, 2], "layers": "(),(6,4)"}
    table = nnlm_jax.sweep(Conv(width=1, **QUICK), search, tmp_path, corpus)
    assert table.status.tolist() == ["complete"] * 2 + ["failed"] * 2
    assert set(table.layers) == {(), (6, 4)} and table.width.tolist() == [2, 2, 9, 9]
    assert nnlm_jax.load(tmp_path, model=Conv).config.layers == table.layers[0]
    assert nnlm_jax.sweep(Conv(width=1, **QUICK), search, tmp_path, corpus).equals(table)
    assert len(nnlm_jax.plots.settings_table(tmp_path)) == 2
    with pytest.raises(UserError, match="the code of Conv has changed"):
        edited = with_encoder(lambda self, e, train: e[:, -1])
        nnlm_jax.sweep(edited, search, tmp_path, corpus, **QUICK)


def test_the_commands(conv, corpus, tmp_path, capsys, monkeypatch, same_bits):
    monkeypatch.setattr("shutil.which", lambda name: name)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    assert (
        main(["train", ADDRESS, f"--data={corpus}", f"--out={tmp_path}", "--width=2", *flags]) == 0
    )
    assert same_bits(nnlm_jax.load(tmp_path, model=Conv), conv)
    lines = capsys.readouterr().err.splitlines()
    suggested = [shlex.split(line)[1:] for line in lines if "nnlm-jax " in line]
    assert [main(words) for words in suggested] == [0, 0, 0]
    model = ["--model", ADDRESS]
    assert main(["similar", str(tmp_path), "girl", *model]) == 0
    assert main(["eval", str(tmp_path), "--mix", str(conv.path), *model]) == 0
    assert main(["eval", str(tmp_path)]) == 1 and "--model FILE.py:Conv" in capsys.readouterr().err
    for given, mapped in [([], False), (model, True)]:
        assert main(["report", str(tmp_path), f"--out={tmp_path}/report.html", *given]) == 0
        assert ("Word vectors of" in (tmp_path / "report.html").read_text("utf-8")) == mapped
    with pytest.raises(SystemExit):
        main(["train", ADDRESS, "--help"])
    assert "a filter spans" in capsys.readouterr().out


@pytest.mark.slow
def test_it_opens_in_a_new_process(conv):
    command = [sys.executable, "-m", "nnlm_jax", "eval", conv.path, "--json", "--model", ADDRESS]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == pytest.approx(conv.evaluate()) and not done.stderr


def misspelt(self, e, train):
    return nn.Dense(4)(e).flaten()


@dataclass(frozen=True, kw_only=True)
class Base(nnlm_jax.LanguageConfig):
    def encoder(self):
        return ideas.Convolution(2, (), 0.1)


class Undecorated(Base):
    width: int = 2


class Untyped(Base):
    dim = 32


def with_field(name, kind, default):
    return make_dataclass("Idea", [(name, kind, default)], bases=(Base,), frozen=True)


def with_rows(**methods):
    model = type("Rows", (Factorisation,), methods)
    return type("Idea", (WMF,), {"build": lambda self, vocab, dtype=None: model(len(vocab), 8)})


def looking_up(**more):
    return with_rows(lookups=lambda *given: Factorisation.lookups(*given) | more)


MISTAKES = {
    r"(?s)flaten.*test_own_models.py, line \d+, in misspelt: return nn": with_encoder(misspelt),
    r"gives the shape \(2, 4, 8\)": with_encoder(lambda self, e, train: e),
    r"gives the shape \(8, 8\)": with_encoder(lambda self, e, train: e.reshape(-1, 8)),
    "gives a NoneType": with_encoder(lambda self, e, train: None),
    r"takes \(e\), but": with_encoder(lambda self, e: e[:, 0]),
    r"takes \(e, deterministic\)": with_encoder(lambda self, e, deterministic: e[:, 0]),
    "mixes the examples": with_encoder(lambda self, e, train: e[:, 0] - e[:, 0].mean(0)),
    "a scan or": with_encoder(lambda self, e, train: e[:, -1].cumsum(0)),
    "gives NaN": with_encoder(lambda self, e, train: jnp.log(e[:, -1])),
    "nn.LayerNorm": with_encoder(lambda self, e, train: nn.BatchNorm(not train)(e[:, 0])),
    "needs PRNG": with_encoder(
        lambda self, e, train: nn.Dropout(0.5, deterministic=False)(e[:, 0])
    ),
    "must define encoder": nnlm_jax.LanguageConfig,
    "an instance of a Flax": type("Idea", (Base,), {"encoder": lambda self: ideas.Convolution}),
    "Convolution is no model's config": ideas.Convolution,
    "Undecorated needs @dataclass": Undecorated,
    "Write dim: int = 32": Untyped,
    "Idea.f can't be saved": with_field("f", object, nn.relu),
    "named optimizer": with_field("optimizer", str, "adam"),
    "--dim must be 1 to": with_field("dim", int, 0),
    "must define examples": type("Idea", (WMF,), {"examples": nnlm_jax.VectorConfig.examples}),
    "arrays of one length": type("Idea", (WMF,), {"examples": lambda *_: {"i": [1], "j": [1, 2]}}),
    'whose "E"': with_rows(initial_params=lambda self, seed: {"W": jnp.ones((99, 2))}),
    "names 'U', but": looking_up(c=("U", jnp.zeros(1, int))),
    "the rows 99 to 99 of 'C'": looking_up(c=("C", jnp.full(1, 99))),
    "never names 'C'": looking_up(c=("E", jnp.zeros(1, int))),
    "not their sum or mean": with_rows(row_loss=lambda *a: Factorisation.row_loss(*a).mean()),
    "a loss for each example, not": with_rows(row_loss=lambda self, rows, *_: rows["w"]),
    "missing.py: no such file": "missing.py:Conv",
    "defines no Nothing": f"{ideas.__file__}:Nothing",
    "as in ideas.py:Conv": ideas.__file__,
}


@pytest.mark.parametrize(("cause", "model"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_gets_a_message_about_the_users_code(corpus, tmp_path, cause, model):
    with pytest.raises(UserError, match=cause):
        nnlm_jax.train(model, corpus, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_mistake_at_every_point_leaves_no_sweep(corpus, tmp_path):
    with pytest.raises(UserError, match="flaten"):
        nnlm_jax.sweep(with_encoder(misspelt), {"width": [2, 3]}, tmp_path / "out", corpus)
    assert not (tmp_path / "out").exists()


def test_a_file_that_cannot_be_imported_is_named_with_its_line(tmp_path, capsys):
    (file := tmp_path / "random.py").write_text("import random\nrandom.nothing")
    assert main(["train", f"{file}:Conv"]) == 1
    assert "random.py, line 2" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 3])
def test_a_weighted_matrix_factorisation(corpus, tmp_path, monkeypatch, devices):
    settings = {"dim": 24, "epochs": 600, "learning_rate": 0.5, "valid_share": 0}
    monkeypatch.setattr(Checkpoints, "save", only_at(Checkpoints.save, 600))  # saving each is slow
    run = nnlm_jax.train(WMF, corpus, tmp_path, devices=devices, batch_size=400, **settings)
    X = np.zeros((len(run.vocab),) * 2)
    for line in corpus.read_text("utf-8").splitlines():
        ids = run.vocab.encode(line.split())
        for d in (1, 2):
            np.add.at(X, (ids[d:], ids[:-d]), 1 / d)
    X += X.T
    fitted = run.params["E"] @ run.params["C"].T + run.params["b"]
    np.testing.assert_allclose(fitted[X > 0], np.log(X[X > 0]), atol=0.05)
    assert run.metrics[-1]["tokens"] == np.count_nonzero(X)


def only_at(save, step):
    return lambda self, state, *rest: state.step == step and save(self, state, *rest)


@pytest.mark.slow
def test_a_row_model_resumes_and_may_have_a_network_and_optax(
    corpus, tmp_path, monkeypatch, same_bits
):
    class Warped(Factorisation):
        def initial_params(self, seed):
            network = nn.Dense(self.dim).init(jax.random.key(seed), jnp.ones(self.dim))
            return super().initial_params(seed) | {"network": network}

        def row_loss(self, rows, batch, key):
            warped = nn.Dense(self.dim).apply(rows["network"], rows["w"])
            return super().row_loss(rows | {"w": warped}, batch, key)

    class ByRows(WMF):
        def build(self, vocab, dtype=None):
            return Warped(len(vocab), self.dim)

    class ByAdam(ByRows):
        def optimizer(self, vocab, steps):
            return optax.adam(optax.cosine_decay_schedule(self.learning_rate, steps))

    for model in (ByRows, ByAdam):
        unbroken = nnlm_jax.train(model, corpus, tmp_path / f"{model.__name__}-1")
        assert unbroken.metrics[-1]["train_loss"] < 0.5 * unbroken.metrics[0]["train_loss"]
        assert np.abs(unbroken.params["network"]["params"]["bias"]).min() > 0
        stopped(monkeypatch, model, corpus, out := tmp_path / f"{model.__name__}-2")
        assert same_bits(nnlm_jax.train(model, corpus, out), unbroken)


@dataclass(frozen=True, kw_only=True)
class Smoothed(Conv):
    share: float = 0.3

    def loss(self, predictions):
        return (1 - self.share) * predictions.loss - self.share * predictions.log_y.mean(-1)


@pytest.mark.slow
def test_a_loss_of_ones_own_is_trained_and_validation_is_not_changed(corpus, tmp_path):
    settings = QUICK | {"head": "full", "dropout": 0}
    parts = nnlm_jax.prepare(Smoothed, corpus, **settings)
    batch = next(parts.batches())
    log_y = np.asarray(parts.model.apply({"params": parts.params}, batch["context"]))
    expected = -(0.7 * log_y[np.arange(50), batch["target"]] + 0.3 * log_y.mean(1)).mean()
    assert parts.loss(parts.params, batch, jax.random.key(0)) == pytest.approx(expected, 1e-5)
    run = nnlm_jax.train(Smoothed, corpus, tmp_path, **settings)
    assert run.metrics[0]["first_loss"] == pytest.approx(expected, 1e-4)
    assert run.line["valid_perplexity"] == pytest.approx(run.evaluate()["perplexity"])
    with pytest.raises(UserError, match="one number for each prediction"):
        nnlm_jax.prepare(type("Mean", (Conv,), {"loss": lambda _, p: p.loss.mean()}), corpus)


@pytest.mark.slow
def test_an_edit_to_the_late_part_of_a_schedule_is_noticed(corpus, tmp_path):
    def falling(schedule):
        return type("Conv", (Conv,), {"optimizer": lambda _, __, n: optax.adam(schedule(n))})

    cosine = falling(lambda steps: optax.cosine_decay_schedule(0.01, steps))
    linear = falling(lambda steps: optax.linear_schedule(0.01, 0, steps))
    nnlm_jax.train(cosine, corpus, tmp_path, **QUICK)
    with pytest.raises(UserError, match="the code of Conv has changed"):
        nnlm_jax.train(linear, corpus, tmp_path, **QUICK)


@pytest.mark.slow
def test_only_seeds_of_the_same_training_share_a_row(conv, corpus, tmp_path, monkeypatch):
    def tanh(self, e, train):
        return nn.tanh(nn.Conv(5, 2, padding="VALID")(e)).reshape(len(e), -1)

    settings, edited = QUICK | {"width": 2}, with_encoder(tanh)
    nnlm_jax.train(Conv, corpus, tmp_path / "seed", seed=1, **settings)
    nnlm_jax.train(edited, corpus, tmp_path / "edited", seed=2, **settings)
    stopped(monkeypatch, Conv, corpus, tmp_path / "stopped", seed=3, **settings)
    for seed, name in [(4, "adam"), (5, "adam"), (6, "sgd"), (7, None), (8, None)]:
        parts = nnlm_jax.prepare(Conv, corpus, seed=seed, **settings)
        parts.save(parts.params, tmp_path / f"loop-{seed}", **{"by": name} if name else {})
    folders = [conv.path, *sorted(tmp_path.iterdir())]
    table = nnlm_jax.compare(*folders, model=[Conv, edited])
    assert table.seeds.tolist() == [2, 1, 2, 1, 1, 1, 1]
    assert table.loop_by[2:4].tolist() == ["adam", "sgd"] and table.at_step[6] == 7
    with pytest.raises(UserError, match="trained with other code for Conv"):
        nnlm_jax.compare(*folders[:2], model=Conv)
