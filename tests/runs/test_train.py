import shutil
import traceback
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.training.checkpoints import Checkpoints


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": "missing.txt"}, "no such file"),
        ({"data": ["", " "]}, "no text"),
        ({"data": "."}, "empty folder"),
        ({"min_count": 10**6}, "--min-count"),
        ({"model": "gru"}, "The models are: nnlm"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "--epochs must be at least 1"),
        ({"epochs": 2.5}, "--epochs must be of type int"),
        ({"learning_rate": float("nan")}, "--learning-rate"),
        ({"learning_rate": 0}, "--learning-rate"),
        ({"context": 10**9}, "--context must be 1 to 256"),
        ({"dim": 16_384, "hidden": 65_536, "context": 256, "pools": 0}, "GB"),
        ({"head": "fast"}, "--head must be one of"),
        ({"lowercase": "no"}, "--lowercase"),
        ({"tokenizer": "unigram"}, "--tokenizer must be"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"column": "text"}, "--column is for a table"),
        ({"init_from": "missing"}, "not a run"),
    ],
    ids=str,
)
def test_a_mistake_leaves_no_folder(corpus, tmp_path, monkeypatch, settings, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=cause):
        nnlm_jax.train(**{"data": corpus} | settings)
    assert not any(tmp_path.iterdir())


def test_a_run_inside_its_own_data_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a b")
    with pytest.raises(UserError, match="inside the data"):
        nnlm_jax.train(data=tmp_path, out=tmp_path / "run")


def test_the_summary_and_the_default_folder(corpus, lines, small, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = nnlm_jax.train(data=corpus, **small | {"dim": np.int64(16)})
    printed = capsys.readouterr()
    parameters = (len(run.vocab) + 1) * 16 + len(run.vocab) + 5 * 16 * 24 + 24 + 24 * 16 + 16
    assert f"300 lines, {len(' '.join(lines).split()):,} tokens" in printed.err
    assert f"{parameters:,} parameters" in printed.err and not printed.out
    assert run.path.resolve() == (tmp_path / "runs" / "nnlm-corpus").resolve()


@pytest.mark.slow
def test_init_from_adapts_a_run_to_new_text(run, tmp_path):
    text = ["the girl opened her horses on mars"] * 40
    adapted = nnlm_jax.train(data=text, out=tmp_path / "a", init_from=run.path, learning_rate=0.005)
    assert adapted.vocab.tokens == run.vocab.tokens and adapted.config.dim == run.config.dim
    assert adapted.score(text[0]) > run.score(text[0]) + 2
    assert np.corrcoef(adapted.params["E"].ravel(), run.params["E"].ravel())[0, 1] > 0.9


@pytest.mark.parametrize("dim", [8, 96])
def test_a_setting_that_init_from_fixes_is_refused_even_at_its_default(run, tmp_path, capsys, dim):
    with pytest.raises(UserError, match="fixes --dim at 16"):
        nnlm_jax.train(out=tmp_path, init_from=run.path, dim=dim)
    assert main(["train", f"--out={tmp_path}", f"--init-from={run.path}", "--dim", str(dim)]) == 1
    assert "fixes --dim at 16" in capsys.readouterr().err


def test_a_runs_config_trains_that_run_again(run, corpus, tmp_path, same_bits):
    again = nnlm_jax.train(run.config, corpus, tmp_path)
    assert same_bits(again, run) and nnlm_jax.load(tmp_path).config == run.config


@pytest.mark.slow
def test_init_from_without_data_reads_the_runs_own_text_as_it_did(lines, tmp_path):
    table = tmp_path / "a.csv"
    table.write_text("text,body\n" + "".join(f"x,{line}\n" for line in lines), "utf-16")
    quick = {"dim": 4, "hidden": 4, "epochs": 1}
    reading = {"encoding": "utf-16", "column": "body", "valid_share": 0.2}
    first = nnlm_jax.train(data=table, out=tmp_path / "first", **quick | reading)
    second = nnlm_jax.train(out=tmp_path / "second", init_from=first.path, epochs=1)
    assert second.evaluate()["predictions"] == first.evaluate()["predictions"]
    assert second.metrics[-1]["tokens"] == first.metrics[-1]["tokens"]
    assert nnlm_jax.prepare(init_from=first.path).config.column == "body"
    trials = nnlm_jax.sweep("nnlm", {"seed": [0]}, tmp_path / "s", init_from=first.path, epochs=1)
    assert trials.valid_perplexity[0] == pytest.approx(second.evaluate()["perplexity"])

    table.write_text("text,body\nx,y\n", "utf-16")
    with pytest.raises(UserError, match="has changed since training"):
        nnlm_jax.train(out=tmp_path / "third", init_from=first.path)


@pytest.mark.slow
def test_extend_trains_on_in_place_and_survives_a_stop(
    run, corpus, small, tmp_path, monkeypatch, same_bits
):
    whole, broken = (shutil.copytree(run.path, tmp_path / name) for name in ("whole", "broken"))
    with pytest.raises(UserError, match="add --extend"):
        nnlm_jax.train(data=corpus, out=whole, **small | {"epochs": 6})
    with pytest.raises(UserError, match="--dim is 8, was 16"):
        nnlm_jax.train(out=whole, epochs=6, dim=8, extend=True)
    with pytest.raises(UserError, match="more --epochs than the run's 3"):
        nnlm_jax.train(out=whole, epochs=2, extend=True)
    assert main(["train", "--out", str(whole), "--epochs", "6", "--extend"]) == 0
    longer = nnlm_jax.load(whole, 2 * run.metrics[-1]["step"])
    assert longer.metrics[: len(run.metrics)] == run.metrics and longer.config.epochs == 6
    assert longer.metrics[-1]["train_loss"] < run.metrics[-1]["train_loss"]

    save = Checkpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    for extend in (True, True, False):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoints, "save", save_and_stop)
            nnlm_jax.train(data=corpus, out=broken, extend=extend, **small | {"epochs": 6})
    assert same_bits(nnlm_jax.load(broken, longer.step), longer)


def test_patience_starts_afresh_in_an_extension(corpus, tmp_path, validated_as, capsys):
    validated_as(5.0, 6.0, 9.0, 8.0, 7.0)
    first = nnlm_jax.train(data=corpus, out=tmp_path, dim=4, hidden=4, epochs=3, patience=1)
    longer = nnlm_jax.train(out=tmp_path, epochs=5, extend=True)
    assert (first.metrics[-1]["epoch"], longer.metrics[-1]["epoch"]) == (2, 5)
    assert longer.step == first.step and "no later epoch beat" in capsys.readouterr().err


@pytest.mark.slow
def test_init_from_makes_no_model_worse_on_its_own_text(run, tmp_path, same_bits):
    gentle = nnlm_jax.train(out=tmp_path / "gentle", init_from=run.path, epochs=1)
    assert gentle.config.learning_rate == run.config.learning_rate / 4
    assert gentle.evaluate()["perplexity"] <= run.evaluate()["perplexity"]
    for _ in range(2):
        wild = nnlm_jax.train(
            out=tmp_path / "wild", init_from=run.path, epochs=1, learning_rate=0.5
        )
        assert wild.step == 0 and same_bits(wild, run)
    assert nnlm_jax.report(wild, gentle, out=tmp_path / "a.html").exists()


def test_a_users_encoder_is_few_calls_below_train(corpus, tmp_path):
    package, depths = str(Path(nnlm_jax.__file__).parent), []

    class Counting(nn.Module):
        @nn.compact
        def __call__(self, e, train):
            frames = [f for f in traceback.extract_stack() if f.filename.startswith(package)]
            depths.extend([len(frames)] * train)
            return e[:, -1]

    config = type("Idea", (nnlm_jax.LanguageConfig,), {"encoder": lambda self: Counting()})
    nnlm_jax.train(config, corpus, tmp_path, dim=4, context=2, epochs=1)
    assert depths and max(depths) <= 14, depths


@pytest.mark.slow
def test_the_defaults_keep_their_perplexity_on_penn_treebank(shared, tmp_path, optimised):
    run = nnlm_jax.train(data=shared / "data" / "ptb", out=tmp_path, min_count=1)
    assert run.line["valid_perplexity"] == pytest.approx(122.2, abs=1)


def stop_after(saves, monkeypatch):
    save, left = Checkpoints.save, iter(range(saves - 1, -1, -1))

    def counted(*arguments):
        save(*arguments)
        if not next(left):
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", counted)
    return pytest.raises(KeyboardInterrupt)


@pytest.mark.parametrize("reached", [3, 7])
def test_a_mistaken_extension_loses_nothing(corpus, tmp_path, monkeypatch, same_bits, reached):
    finished = nnlm_jax.train("cbow", corpus, tmp_path / "a", dim=4, epochs=2, keep=1)
    meant = shutil.copytree(finished.path, tmp_path / "meant")
    with monkeypatch.context() as patch, stop_after(reached - 2, patch):
        nnlm_jax.train("cbow", out=finished.path, epochs=5000, extend=True)
    assert same_bits(nnlm_jax.load(finished.path), finished)
    with pytest.raises(UserError, match="more --epochs than the run's 2"):
        nnlm_jax.train("cbow", out=finished.path, epochs=1, extend=True)
    shorter = nnlm_jax.train("cbow", out=finished.path, epochs=5, extend=True)
    assert [line["epoch"] for line in shorter.metrics] == [1, 2, 3, 4, 5]
    assert [path.name for path in (shorter.path / "checkpoints").iterdir()] == [str(shorter.step)]
    unbroken = nnlm_jax.train("cbow", out=meant, epochs=5, extend=True)
    assert same_bits(shorter, unbroken) == (reached > 5)


def test_an_extension_needs_none_of_the_files_that_the_run_began_from(corpus, tmp_path):
    (stop := tmp_path / "stop.txt").write_text("the")
    first = nnlm_jax.train("cbow", corpus, tmp_path / "a", dim=4, epochs=1, stopwords=stop)
    first.export(vectors := tmp_path / "a.vec")
    nnlm_jax.train(
        "cbow", None, tmp_path / "b", epochs=1, init_from=first.path, init_vectors=vectors
    )
    stop.unlink(), vectors.unlink(), shutil.rmtree(first.path)
    longer = nnlm_jax.train("cbow", out=tmp_path / "b", epochs=2, extend=True)
    assert longer.metrics[-1]["epoch"] == 2 and "the" not in longer.vocab


def test_another_min_count_is_not_blamed_on_the_data(run, corpus, small):
    with pytest.raises(UserError, match=r"--min-count is 70, was None\. Choose"):
        nnlm_jax.train(data=corpus, out=run.path, min_count=70, **small)


@pytest.mark.slow
def test_a_checkpoint_in_mid_epoch_has_its_own_pointer(corpus, small, tmp_path, monkeypatch):
    settings = small | {"pointer": 8, "across_lines": True, "checkpoint_every": 5}
    with monkeypatch.context() as patch, stop_after(1, patch):
        nnlm_jax.train(data=corpus, out=tmp_path / "a", **settings)
    run = nnlm_jax.load(tmp_path / "a")
    fitted = nnlm_jax.prepare("nnlm", corpus, **settings).save(run.params, tmp_path / "b")
    assert run.step == 5 and run.evaluate()["perplexity"] == fitted.evaluate()["perplexity"]


def test_the_summary_shows_the_first_line_as_tokens(tmp_path, capsys):
    nnlm_jax.train("ngram", ["boat/n sails/v", "sails/v"], tmp_path)
    assert "first line  boat/n | sails/v\n" in capsys.readouterr().err


def test_a_command_extends_a_run_without_its_models_name(corpus, tmp_path):
    nnlm_jax.train("lbl", corpus, tmp_path, dim=4, epochs=1)
    assert main(["train", "--out", str(tmp_path), "--epochs", "2", "--extend"]) == 0
    assert nnlm_jax.load(tmp_path).metrics[-1]["epoch"] == 2
