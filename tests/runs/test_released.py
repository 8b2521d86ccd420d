"""Folders that earlier releases saved, and programs that were written against them."""

import json
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.config import setting
from nnlm_jax.models import MODELS
from nnlm_jax.models.language import LanguageConfig, LanguageModel

RELEASED = sorted((Path(__file__).parents[1] / "released").glob("format-*"))
FIRST = RELEASED[0]
UNFINISHED = json.loads((FIRST / "unfinished.json").read_text())
LINES = (FIRST / "corpus.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("fixture", RELEASED, ids=lambda path: path.name)
def test_released_runs_open_and_resume(fixture, tmp_path):
    """Never regenerate these folders: they stand for the ones that users have."""
    expected = json.loads((fixture / "expected.json").read_text())
    run = nnlm_jax.load(fixture / "run")
    assert run.step == expected["step"]
    assert {line: run.score(line) for line in expected["scores"]} == pytest.approx(
        expected["scores"], rel=1e-4
    )
    out = shutil.copytree(fixture / "run", tmp_path / "run")
    resumed = nnlm_jax.train(data=fixture / "corpus.txt", out=out, **vars(run.config))
    assert resumed.evaluate()["perplexity"] == pytest.approx(expected["finished"], rel=1e-2)


@pytest.mark.parametrize("fixture", RELEASED, ids=lambda path: path.name)
def test_released_runs_of_every_model_give_their_answers(fixture, tmp_path):
    with tarfile.open(fixture / "models.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for model, answers in json.loads((fixture / "models.json").read_text()).items():
        run = nnlm_jax.load(tmp_path / model)
        questions = {
            "vector": lambda run: run.wv["girl"],
            "unseen": lambda run: run.wv["girls"],
            "sense": lambda run: run.sense("the", "the girl opened her books").vector,
            "score": lambda run: run.score("the girl opened her books"),
            "label": lambda run: dict(run.classify("the girl"))["girl"],
        }
        for question, answer in answers.items():
            assert questions[question](run) == pytest.approx(answer, abs=1e-4), (model, question)


class Convolution(nn.Module):
    """With its config, the first release's example of adding a model. Never modernise them."""

    width: int

    @nn.compact
    def __call__(self, E, context, noise):
        e = E[context]
        return e[:, -1] + nn.Conv(E.shape[1], self.width)(e).max(axis=1)


@dataclass(frozen=True, kw_only=True)
class ConvolutionConfig(LanguageConfig):
    #: How many words a filter spans.
    width: int = setting(3, least=1, most=256, role="shape")

    def build(self, vocab, dtype=jnp.float32):
        head = self.build_head(vocab, dtype)
        return LanguageModel(
            encoder=Convolution(self.width),
            head=head,
            window=self.context,
            across_lines=self.across_lines,
            dim=self.dim,
            features=None if head.rows_are_words else self.dim,
        )


@pytest.fixture
def unfinished(tmp_path, monkeypatch):
    """Runs that were stopped after the first of two epochs, and a sweep in its second trial."""
    with tarfile.open(FIRST / "unfinished.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@patch.dict(MODELS, convolution=ConvolutionConfig)
@pytest.mark.slow
@pytest.mark.parametrize("name", UNFINISHED["runs"])
def test_an_unfinished_run_ends_as_it_did_in_its_release(unfinished, capsys, name):
    was = UNFINISHED["runs"][name]
    rows = [{"text": line, "label": line.split()[1]} for line in LINES]
    data = rows if name == "classifier" else LINES
    run = nnlm_jax.train(was["model"], data, name, **was["settings"])
    assert "resuming at step" in capsys.readouterr().err and run.step == was["step"]
    assert run.metrics[-1]["train_loss"] == pytest.approx(was["loss"], 1e-4)
    assert run.wv["her"] == pytest.approx(was["vector"], abs=1e-4)


def test_an_unfinished_sweep_ends_as_it_did_in_its_release(unfinished):
    was = UNFINISHED["sweep"]
    assert nnlm_jax.load("sweep").path.name == "trial-000"
    table = nnlm_jax.sweep(was["model"], was["search"], "sweep", LINES, **was["settings"])
    assert table.trial.tolist() == was["trials"]
    assert table.valid_perplexity.tolist() == pytest.approx(was["valid_perplexity"], 1e-4)


def test_a_run_that_lacks_the_radius_has_the_expected_one(unfinished):
    was = UNFINISHED["runs"]["cbow"]
    assert nnlm_jax.load("cbow").config.radius == "expected"
    with pytest.raises(UserError, match="--radius is drawn, was expected"):
        nnlm_jax.train("cbow", LINES, "cbow", radius="drawn", **was["settings"])


def test_so_have_the_later_trials_of_such_a_sweep(tmp_path):
    options = {"metric": "size", "on_epoch": lambda run: {"size": 1}, "dim": 4, "epochs": 1}
    nnlm_jax.sweep(
        "cbow", {"seed": [0, 1]}, tmp_path, LINES, trials=1, radius="expected", **options
    )
    record = json.loads((tmp_path / "sweep.json").read_text())
    del record["plan"]["settings"]["radius"]
    (tmp_path / "sweep.json").write_text(json.dumps(record))
    nnlm_jax.sweep("cbow", {"seed": [0, 1]}, tmp_path, LINES, **options)
    assert nnlm_jax.load(tmp_path / "trial-001").config.radius == "expected"


def test_a_run_of_a_name_that_was_added_opens_by_its_class(unfinished):
    with pytest.raises(UserError, match="your own model convolution"):
        nnlm_jax.load("convolution")
    assert nnlm_jax.load("convolution", model=ConvolutionConfig).config.width == 3


def test_a_model_still_finds_its_notes_on_the_vocabulary_and_may_extend_the_optimiser(tmp_path):
    found = []

    @dataclass(frozen=True, kw_only=True)
    class Noted(ConvolutionConfig):
        def notes(self, train, vocab, first):
            return {"tokens": np.array([len(train.ids)])}

        def build(self, vocab, dtype=jnp.float32):
            found.append(vocab.notes["tokens"].item())
            return super().build(vocab, dtype)

        def optimizer(self, vocab, steps):
            return optax.chain(optax.clip(1 / float(steps)), super().optimizer(vocab, steps))

    with patch.dict(MODELS, noted=Noted):
        run = nnlm_jax.train("noted", LINES, tmp_path, dim=4, context=3, epochs=1)
    assert set(found) == {run.metrics[-1]["tokens"]}


def test_a_run_of_the_first_rules_reads_text_as_it_did(tmp_path, monkeypatch):
    """It was stopped after one of two epochs, on a folder whose names marked no split then."""
    with tarfile.open(FIRST / "text-rules.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    was = json.loads(Path("expected.json").read_text())
    run = nnlm_jax.load("run")
    assert run.score(was["line"]) == pytest.approx(was["score"], 1e-4)
    assert (run.wv["İzmir"] == run.wv["i\u0307zmir"]).all()
    assert run.evaluate("texts")["split"] == "test"
    run = nnlm_jax.train(data="texts", out="run", **was["settings"])
    assert run.evaluate()["perplexity"] == pytest.approx(was["finished"], 1e-4)


def test_a_released_sweep_takes_more_seeds(unfinished):
    was = UNFINISHED["sweep"]
    table = nnlm_jax.sweep(was["model"], was["search"], "sweep", LINES, seeds=2, **was["settings"])
    assert table.seeds.tolist() == [2] * len(was["trials"])
