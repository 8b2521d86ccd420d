"""A llama, as `transformers` reads it. Only the tests beside that peer need it."""

import json
import math
from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from stepping import random_params

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.models import MODELS

TEXTS = [
    *("the girl opened her books", "The  CREW\tdrank cafe\u0301,  didn't they?", " zèb 猫 3.5 a_b"),
    *("ΟΔΟΣ İz soft\xadly", "a <unk> b", "the boy\n\n rode his", "हिन्दी x²"),
]
SHAPE = {"dim": 16, "hidden": 12, "heads": 2, "context": 40}
READINGS = [
    {},
    {"tokenizer": "words", "lowercase": True, "across_lines": True, "output_temperature": 1.3},
    {"tokenizer": "chars"},
    {"tokenizer": "bpe", "max_vocab": 300},
]


@pytest.fixture(scope="module")
def untrained(lines, tmp_path_factory):
    """With random weights, as some layers start at 0."""

    def make(model="llama", **settings):
        parts = nnlm_jax.prepare(model, [*lines, *TEXTS * 2], valid_share=0, **SHAPE | settings)
        return parts.save(random_params(parts.model), tmp_path_factory.mktemp("llama"))

    return make


@pytest.fixture(scope="module")
def llama(untrained):
    return untrained()


def check_beside_transformers(run, folder):
    transformers, torch = map(pytest.importorskip, ("transformers", "torch"))
    run.export(folder, "transformers")
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert type(model).__name__ == "LlamaForCausalLM" and not any(report.values())
    for text in TEXTS:
        ids = tokenizer(text)["input_ids"]
        assert ids == [1, *run.vocab.encode(run.reader.tokens(text, close=False))], text
        if run.config.across_lines or "\n" not in text:
            ids = torch.tensor([[*ids, tokenizer.eos_token_id]])
            theirs = -model(ids, labels=ids).loss.item() * (ids.numel() - 1) / math.log(10)
            assert theirs == pytest.approx(run.score(text, unknown_penalty=False), abs=1e-4)
    assert tokenizer.decode(tokenizer(TEXTS[0])["input_ids"][1:]) == TEXTS[0]
    again = nnlm_jax.load(f"hf:{folder}")
    assert again.score(TEXTS[0]) == pytest.approx(run.score(TEXTS[0]), abs=1e-4)


@pytest.mark.parametrize("reading", READINGS, ids=str)
def test_it_scores_as_its_peer_does(untrained, reading, tmp_path):
    pytest.importorskip("transformers")
    check_beside_transformers(untrained(**reading), tmp_path)


@pytest.mark.parametrize("kind", ["GPT2", "Bert", "T5", "Llama"])
def test_under_an_outside_tokenizer_it_scores_as_its_peer_does(untrained, lines, kind, tmp_path):
    empty = getattr(pytest.importorskip("transformers"), f"{kind}Tokenizer")()
    empty.train_new_from_iterator(lines, 300 if kind == "GPT2" else 60).save_pretrained(
        tmp_path / "a"
    )
    check_beside_transformers(untrained(tokenizer=f"hf:{tmp_path / 'a'}"), tmp_path / "b")


def test_it_scores_as_minicons_its_peer_does(llama, lines, tmp_path):
    scorer = pytest.importorskip("minicons.scorer")
    llama.export(tmp_path, "transformers")
    theirs = scorer.IncrementalLMScorer(str(tmp_path)).sequence_score(
        lines[:9], lambda x: x.sum().item()
    )
    np.testing.assert_allclose(
        np.divide(theirs, math.log(10)), llama.scores(lines[:9], eos=False), atol=1e-4
    )


@pytest.mark.parametrize("reading", [READINGS[1], READINGS[3]], ids=str)
def test_its_tokenizer_gives_the_runs_ids(untrained, reading, tmp_path):
    (run := untrained(**reading)).export(tmp_path, "transformers")
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    theirs = theirs.compile() if hasattr(theirs, "compile") else theirs
    for text in TEXTS:
        assert [*theirs.encode(text).ids] == [1, *run.vocab.encode(run.reader.tokens(text, False))]


def test_the_command_writes_the_table_without_the_unused_row(llama, tmp_path):
    for _ in range(2):  # the second replaces the first
        assert (
            main(["export", str(llama.path), str(tmp_path / "a/b"), "--format", "transformers"])
            == 0
        )
    weights = safetensors.numpy.load_file(tmp_path / "a/b/model.safetensors")
    assert np.array_equal(weights["model.embed_tokens.weight"], llama.params["E"][:-1])
    assert json.loads((tmp_path / "a/b/config.json").read_text())["vocab_size"] == len(llama.vocab)


def test_a_mixture_of_llamas_is_no_llama(llama, tmp_path):
    with pytest.raises(UserError, match="Only llama"):
        nnlm_jax.Mixture([llama, llama], [0.5, 0.5]).export(tmp_path, "transformers")


def test_no_other_work_is_replaced(llama, tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "model.safetensors")
    for folder in (
        tmp_path,
        tmp_path / "model.safetensors",
        llama.path,
        llama.path / "checkpoints/a",
    ):
        with pytest.raises(UserError, match="not an earlier export|belongs to a run"):
            llama.export(folder, "transformers")
    assert [file.name for file in tmp_path.iterdir()] == ["model.safetensors"]


@dataclass(frozen=True, kw_only=True)
class Changed(MODELS["llama"]):
    def encoder(self):
        return MODELS["transformer"].encoder(self)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "transformer"}, "Only llama"),
        pytest.param({"model": Changed}, "Changed has changed", marks=pytest.mark.slow),
        pytest.param({"pointer": 8}, "--pointer", marks=pytest.mark.slow),
        pytest.param({"phrases": True}, "--phrases", marks=pytest.mark.slow),
        ({"tokenizer": "bpe", "min_count": 2}, "without --min-count"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(untrained, settings, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        untrained(**settings).export(tmp_path / "out", "transformers")
    assert not (tmp_path / "out").exists()
