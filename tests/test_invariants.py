"""What must hold under any two features together. Each test draws them, with a fixed seed."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnlm_jax
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import TrainConfig, VectorConfig

FEATURES = [
    *({"tokenizer": name} for name in ("words", "chars")),
    {"tokenizer": "bpe", "max_vocab": 300},
    {"lowercase": True},
    {"phrases": True, "phrase_threshold": 2},
    {"train_share": 0.5},
    {"valid_share": 0.2},
    {"min_count": 4},
    {"order": 1},
    {},
]
PAIRS_OF_FEATURES = [
    a | b for a, b in itertools.combinations(FEATURES, 2) if not a.keys() & b.keys()
]
features = st.sampled_from(PAIRS_OF_FEATURES)
few = settings(max_examples=10)


def prose(lines, seed):
    """Raw text, with capitals, accents, punctuation, and words that are seen once."""
    random = np.random.default_rng(seed)
    stems = ["café", "owl", "New York", "pond,", "hoots", "the", "a", "naïve", "(frog)", "jumps"]
    words = stems + [f"{stem[:3]}{end}" for stem in stems for end in range(30)]
    drawn = (random.zipf(1.5, random.integers(6, 12)) % len(words) for _ in range(lines))
    return [" ".join(words[n] for n in line) + random.choice([".", "?"]) for line in drawn]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("invariants")
    for name, lines in {"text": prose(500, 0), "fresh": prose(40, 1)}.items():
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n", "utf-8")
    good = prose(60, 2)
    bad = [
        line[:3] + "x" + line[3:] if n % 2 else line.swapcase() + line
        for n, line in enumerate(good)
    ]
    pd.DataFrame({"sentence_good": good, "sentence_bad": bad}).to_csv(folder / "pairs.csv")
    return folder


def counted(files, chosen):
    name = str(PAIRS_OF_FEATURES.index(chosen))
    return nnlm_jax.train("ngram", files / "text.txt", files / name, **{"order": 3} | chosen)


@few
@given(features)
def test_a_model_equals_its_export(files, chosen):
    (run := counted(files, chosen)).export(arpa := run.path.with_suffix(".arpa"))
    for both in (run, arpa), (arpa, run):
        table = nnlm_jax.compare(*both, data=files / "fresh.txt")
        assert table.perplexity.tolist() == pytest.approx([table.perplexity[0]] * 2, 1e-6)
        table = nnlm_jax.compare(*both, minimal_pairs=files / "pairs.csv")
        assert table.difference[1] == 0 and table.unknown_share.nunique() == 1


@few
@given(st.lists(features.filter(lambda x: "lowercase" not in x), min_size=2, max_size=3))
def test_a_rows_figure_depends_on_no_other_row(files, several):
    runs, fresh = [counted(files, chosen) for chosen in several], files / "fresh.txt"
    for order in runs, runs[::-1]:
        table = nnlm_jax.compare(*order, data=fresh)
        name = "perplexity" if "perplexity" in table else "bits_per_byte"
        assert table[name].tolist() == pytest.approx([run.evaluate(fresh)[name] for run in order])
        table = nnlm_jax.compare(*order, minimal_pairs=files / "pairs.csv")
        alone = [run.evaluate_minimal_pairs(files / "pairs.csv").accuracy["total"] for run in order]
        assert table.minimal_pairs_accuracy.tolist() == alone


@few
@given(features, st.sampled_from(["valid_perplexity", "minimal_pairs_accuracy"]))
def test_a_sweep_ranks_as_compare_does(files, tmp_path_factory, chosen, metric):
    out, pairs = tmp_path_factory.mktemp("sweep"), files / "pairs.csv"
    fixed = {name: value for name, value in chosen.items() if name != "order"}
    fixed |= {"metric": metric, "minimal_pairs": pairs}
    swept = nnlm_jax.sweep("ngram", {"order": [1, 3, 2]}, out, files / "text.txt", **fixed)
    on = {"split": "valid"} if metric == "valid_perplexity" else {"minimal_pairs": pairs}
    compared = nnlm_jax.compare(out, **on).set_index("order")[metric.removeprefix("valid_")]
    assert compared[swept.order].tolist() == pytest.approx(swept[metric].tolist())
    best_first = sorted(compared, reverse=metric != "valid_perplexity")
    assert swept[metric].tolist() == pytest.approx(best_first)


@few
@given(features)
def test_bits_per_byte_are_the_scores_over_the_files_bytes(files, chosen):
    run, fresh = counted(files, chosen), files / "fresh.txt"
    bits = -run.scores(fresh.read_text("utf-8").splitlines()).sum() * math.log2(10)
    assert run.evaluate(fresh)["bits_per_byte"] == pytest.approx(bits / fresh.stat().st_size)


TRAINED = {name for name, kind in MODELS.items() if issubclass(kind, TrainConfig)}


# The other four are in models/test_vector_defaults.py, as they need a real text.
@pytest.mark.parametrize("model", sorted(TRAINED - {"cbow", "skipgram", "subword", "glove"}))
@pytest.mark.parametrize("multiplier", [1, 4])
def test_a_text_3_percent_shorter_has_nearly_the_same_defaults(model, multiplier):
    def defaults(tokens):
        text = SimpleNamespace(ids=range(tokens), lines=tokens // 20, labels=[0, 1])
        return MODELS[model]().with_defaults(text, multiplier).as_saved()

    lengths = [int(1000 / 0.97**n) for n in range(400)]  # up to 200 million
    for shorter, longer in itertools.pairwise(map(defaults, lengths)):
        for name in (name for name in longer if longer[name] != shorter[name]):
            # A whole number, or a whole block of words, can't move by less than one.
            unit = 32 if name == "batch_size" and issubclass(MODELS[model], VectorConfig) else 1
            unit *= isinstance(longer[name], int)
            assert shorter[name] == pytest.approx(longer[name], rel=0.08, abs=unit), name
