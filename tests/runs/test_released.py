"""Folders that earlier releases saved, and programs that were written against them."""

import json
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import pytest
from released import make_samples as samples
from released import make_study_samples as study_samples
from released import make_text_samples as text_samples

import nnlm_jax
from nnlm_jax import UserError, setting
from nnlm_jax.cli import main
from nnlm_jax.models.language import LanguageConfig, LanguageModel

RELEASED = sorted((Path(__file__).parents[1] / "released").glob("format-*"))
FIRST = RELEASED[0]
ONLY_FORMAT_2 = pytest.mark.parametrize("texts", RELEASED[1:2], indirect=True, ids=["format-2"])
UNFINISHED = json.loads((FIRST / "unfinished.json").read_text())
LINES = (FIRST / "corpus.txt").read_text("utf-8").splitlines()


def test_the_first_sample_opens_and_resumes(tmp_path, fixture=FIRST):
    """Never regenerate these folders: they stand for the ones that users have."""
    expected = json.loads((fixture / "expected.json").read_text())
    run = nnlm_jax.load(fixture / "run")
    assert run.step == expected["step"]
    scores = {line: run.score(line, unknown_penalty=False) for line in expected["scores"]}
    assert scores == pytest.approx(expected["scores"], rel=1e-4)
    out = shutil.copytree(fixture / "run", tmp_path / "run")
    resumed = nnlm_jax.train(data=fixture / "corpus.txt", out=out, **vars(run.config))
    assert resumed.evaluate()["perplexity"] == pytest.approx(expected["finished"], rel=1e-2)


def test_released_runs_of_every_model_give_their_answers(tmp_path, fixture=FIRST):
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


@pytest.mark.slow
@pytest.mark.parametrize("name", UNFINISHED["runs"])
def test_an_unfinished_run_ends_as_it_did_in_its_release(unfinished, capsys, name):
    was = UNFINISHED["runs"][name]
    rows = [{"text": line, "label": line.split()[1]} for line in LINES]
    data = rows if name == "classifier" else LINES
    model = ConvolutionConfig if name == "convolution" else was["model"]
    run = nnlm_jax.train(model, data, name, **was["settings"])
    assert "resuming at step" in capsys.readouterr().err and run.step == was["step"]
    assert json.loads(Path(name, "config.json").read_text())["format_version"] == 3
    if "radius" in run.spec.retired:  # it has gone on with the drawn one
        assert run.metrics[-1]["train_loss"] == pytest.approx(was["loss"], 0.05)
        return
    assert run.metrics[-1]["train_loss"] == pytest.approx(was["loss"], 1e-4)
    assert run.wv["her"] == pytest.approx(was["vector"], abs=1e-4)


def test_an_unfinished_sweep_ends_as_it_did_in_its_release(unfinished):
    was = UNFINISHED["sweep"]
    assert nnlm_jax.load("sweep").path.name == "trial-000"
    table = nnlm_jax.sweep(was["model"], was["search"], "sweep", LINES, **was["settings"])
    assert table.trial.tolist() == was["trials"]
    assert table.valid_perplexity.tolist() == pytest.approx(was["valid_perplexity"], 1e-4)


def test_a_run_of_the_expected_radius_is_no_seed_of_a_drawn_one(unfinished, capsys):
    Path("pairs.tsv").write_text("girl boy 9\nher his 8\ngirl today 1\nhis class 2\nthe at 3")
    assert main(["train", "--config", "cbow", "--data", str(FIRST / "corpus.txt"), "--seed=1"]) == 0
    assert "a setting that is gone" in capsys.readouterr().err
    assert nnlm_jax.compare("cbow", "runs/cbow-corpus", pairs="pairs.tsv").seeds.tolist() == [1, 1]


def test_a_run_of_a_name_that_was_added_opens_by_its_class(unfinished):
    with pytest.raises(UserError, match="your own model convolution"):
        nnlm_jax.load("convolution")
    assert nnlm_jax.load("convolution", model=ConvolutionConfig).config.width == 3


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


@pytest.mark.slow
def test_a_released_sweep_takes_more_seeds(unfinished):
    was = UNFINISHED["sweep"]
    table = nnlm_jax.sweep(was["model"], was["search"], "sweep", LINES, seeds=2, **was["settings"])
    assert table.seeds.tolist() == [2] * len(was["trials"])


@pytest.fixture(params=RELEASED, ids=lambda path: path.name)
def features(request, tmp_path, monkeypatch):
    """The folders of `make_samples.py`, and what their release made of them."""
    with tarfile.open(request.param / "features.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    answers = json.loads((request.param / "features.json").read_text())
    if request.param == FIRST:  # which had another opening for a lone line of a model across lines
        for group in ("opened", "resumed"):
            del answers[group]["pointer"]["score"]
    return answers


def assert_same_answers(found, expected, within=1e-4):
    for question, answer in expected.items():
        close = answer if isinstance(answer, str) else pytest.approx(answer, within, within)
        assert found[question] == close, question


def test_each_feature_opens_unchanged_with_the_same_answers(features, capsys):
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    for name, expected in features["opened"].items():
        run = nnlm_jax.load(name, model=[samples.Conv, samples.WMF])
        assert_same_answers(samples.answers(run), expected)
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before
    assert "has changed" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("name", samples.UNFINISHED)
def test_each_feature_resumes_without_the_files_that_it_began_from(features, capsys, name):
    shutil.rmtree("parent")
    Path("stop.txt").unlink()
    assert_same_answers(samples.resumed(name), features["resumed"][name])
    assert "resuming at step" in capsys.readouterr().err


@pytest.mark.slow
def test_a_sweep_with_seeds_resumes(features):
    assert samples.resumed_sweep() == pytest.approx(features["sweep"], 1e-3)


@pytest.fixture(params=RELEASED[1:], ids=lambda path: path.name)
def texts(request, tmp_path, monkeypatch):
    """The folders of `make_text_samples.py`, and what their release made of them."""
    with tarfile.open(request.param / "texts.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads((request.param / "texts.json").read_text())


@pytest.mark.slow
def test_each_division_of_a_text_gives_its_answers(texts):
    for name, expected in texts["opened"].items():
        assert_same_answers(text_samples.answers(nnlm_jax.load(name)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", text_samples.UNFINISHED)
def test_each_division_of_a_text_resumes_on_its_own_split(texts, capsys, name, request):
    shutil.rmtree("parent")
    # The tuned recipe spreads the rounding, which XLA's optimisations change, to 2e-4.
    within = 1e-3 if "format-3" in request.node.name else 1e-4
    found = text_samples.answers(text_samples.resumed(name))
    assert_same_answers(found, texts["resumed"][name], within)
    assert "resuming at step" in capsys.readouterr().err


def test_a_sweeps_later_trials_keep_its_split(texts):
    assert text_samples.resumed_sweep() == pytest.approx(texts["sweep"], 1e-6)


@ONLY_FORMAT_2
def test_a_run_without_a_sketch_makes_it_again_or_says_that_it_cannot(texts, capsys):
    record, seen = json.loads(Path("parent/config.json").read_text()), texts["opened"]["parent"]
    del record["sketches"]  # as format 1 had none
    Path("parent/config.json").write_text(json.dumps(record))
    assert nnlm_jax.load("parent").evaluate("other.txt")["seen"] == seen["other seen"]
    Path("book.txt").unlink()
    assert nnlm_jax.load("parent").evaluate("other.txt")["seen"] is None
    assert "can't tell whether it has trained on this" in capsys.readouterr().err


@ONLY_FORMAT_2
def test_old_and_new_runs_of_one_text_are_compared_only_on_what_neither_has_seen(texts):
    old, new = nnlm_jax.load("parent"), nnlm_jax.train("ngram", "book.txt", "new")
    for runs in ((old, new), (new, old)):
        with pytest.raises(UserError, match="have trained on"):
            nnlm_jax.compare(*runs)
    fresh = Path("other.txt").read_text().splitlines()[50:]
    table = nnlm_jax.compare(old, new, data="other.txt")
    assert table.perplexity[1] == pytest.approx(new.evaluate(fresh)["perplexity"], 0.02)


@pytest.mark.slow
@ONLY_FORMAT_2
def test_a_new_child_keeps_an_old_parents_split_only_on_its_text(texts):
    parent = nnlm_jax.load("parent")
    same, grown = (
        nnlm_jax.train("nnlm", data, f"on-{data}", init_from="parent", epochs=1)
        for data in ("book.txt", "grown.txt")
    )
    assert same.metrics[0]["valid_perplexity"] == pytest.approx(parent.evaluate()["perplexity"])
    trained = " ".join(parent.text.corpus().splits["train"].spelt(parent.vocab))
    held = " ".join(grown.text.corpus().splits["valid"].spelt(grown.vocab)).split("</s>")[:-1]
    assert len(held) > 10 and not [line for line in held if line.strip() in trained]
    assert (grown.path / "held-out.npz").exists() and grown.evaluate("book.txt")["seen"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASED[2:], ids=lambda path: path.name)
@pytest.mark.parametrize("name", study_samples.FINISHED)
def test_each_part_of_a_study_resumes(release, name, tmp_path, monkeypatch):
    with tarfile.open(release / "studies.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    expected = json.loads((release / "studies.json").read_text())[name]
    assert study_samples.FINISHED[name]() == pytest.approx(expected, 1e-3, 1e-3)
