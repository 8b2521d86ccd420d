import math
from collections import Counter, defaultdict

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError


@pytest.fixture(scope="module")
def text():
    """Zipf's law, and words that depend on the last, give every order its discounts."""
    random = np.random.default_rng(0)
    chains = (random.zipf(1.6, random.integers(1, 12)).cumsum() % 400 for _ in range(1200))
    lines = [" ".join(f"w{i}" for i in chain) for chain in chains]
    return {"train": lines[:1100], "valid": [*lines[1100:], "w1 never w2"]}


def kneser_ney(lines, order, size):
    """Chen and Goodman's formulas, on dictionaries."""
    raw = Counter()
    for words in (["<s>", *line.split(), "</s>"] for line in lines):
        for end in range(2, len(words) + 1):
            raw.update(tuple(words[end - n : end]) for n in range(1, min(order, end) + 1))
    preceded = Counter(gram[1:] for gram in raw)
    counts = {g: raw[g] if len(g) == order or g[0] == "<s>" else preceded[g] for g in raw}
    t, after = Counter((len(g), count) for g, count in counts.items()), defaultdict(dict)
    for gram, count in counts.items():
        after[gram[:-1]][gram[-1]] = count

    def discount(n, count):
        k, y = min(count, 3), t[n, 1] / (t[n, 1] + 2 * t[n, 2])
        return k and k - (k + 1) * y * t[n, k + 1] / t[n, k]

    def p(context, word):
        lower, n = p(context[1:], word) if context else 1 / size, len(context) + 1
        if not (seen := after.get(context)):
            return lower
        own, freed = seen.get(word, 0), sum(discount(n, count) for count in seen.values())
        return (own - discount(n, own) + freed * lower) / sum(seen.values())

    return p


@pytest.mark.parametrize("order", [1, 2, 4])
def test_probabilities_are_the_formulas(text, tmp_path, capsys, order):
    run = nnlm_jax.train("ngram", text, tmp_path, order=order, min_count=1)
    assert "discounts" not in capsys.readouterr().err
    p = kneser_ney(text["train"], order, len(run.vocab))
    for line in text["valid"][-30:]:
        words = ["<s>", *line.split(), "</s>"]
        contexts = [tuple(words[max(i - order + 1, 0) : i]) for i in range(1, len(words))]
        expected = [math.log10(x) for x in map(p, contexts, words[1:])]
        scores = run.full_scores(line, unknown_penalty=False)
        assert [s[0] for s in scores] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("across_lines", [False, True])
@pytest.mark.parametrize("order", [1, 3, 9])
def test_a_few_lines_warn_and_still_sum_to_one(tmp_path, capsys, order, across_lines):
    run = nnlm_jax.train(
        "ngram", ["a b c", "d e"], tmp_path, order=order, across_lines=across_lines
    )
    assert "(0.5, 1.0, 1.5)" in capsys.readouterr().err
    assert run.evaluate(["a b c", "d e"])["predictions"] == 7
    for prompt in ("", "a", "a b c", "e zebra", "a b c\nd"):
        assert sum(p for _, p in run.predict(prompt, 99)) == pytest.approx(1, abs=1e-6)


def test_only_across_lines_does_a_line_predict_the_next(tmp_path):
    for across_lines, expected in [(False, 0.5), (True, 1)]:
        out, lines = tmp_path / str(across_lines), ["a", "b"] * 200
        run = nnlm_jax.train("ngram", lines, out, order=3, across_lines=across_lines, valid_share=0)
        assert dict(run.predict("a\n"))["b"] == pytest.approx(expected, abs=0.02)


def test_it_is_a_run_like_any_other(corpus, run, tmp_path, capsys):
    counted = nnlm_jax.train("ngram", corpus, tmp_path)
    assert counted.vocab.tokens == run.vocab.tokens
    assert counted.evaluate()["perplexity"] == pytest.approx(counted.metrics[0]["valid_perplexity"])
    assert counted.sample("the girl opened", temperature=0).startswith("the girl opened her books")
    assert [n for _, n, _ in counted.full_scores("the girl zebra the")] == [2, 3, 1, 1, 1]
    assert nnlm_jax.train("ngram", corpus, tmp_path).metrics == counted.metrics
    with pytest.raises(UserError, match="--order is 3, was 5"):
        nnlm_jax.train("ngram", corpus, tmp_path, order=3)
    with pytest.raises(UserError, match="no word vectors"):
        counted.export(tmp_path / "vectors.txt", "glove")
    with pytest.raises(UserError, match="Only a run of the model ngram"):
        run.export(tmp_path / "model.arpa")


@pytest.mark.parametrize("order", [1, 2, 5])
def test_kenlm_scores_the_arpa_file_the_same(text, tmp_path, order):
    kenlm = pytest.importorskip("kenlm")
    run = nnlm_jax.train("ngram", text, tmp_path / "run", order=order)
    run.export(tmp_path / "model.arpa")
    peer = kenlm.Model(str(tmp_path / "model.arpa"))
    for line in text["valid"]:
        for bos in (True, False):
            ours = run.full_scores(line, bos, unknown_penalty=False)
            theirs = list(peer.full_scores(line, bos))
            assert [s[0] for s in ours] == pytest.approx([s[0] for s in theirs], abs=1e-4)
            assert [s[1:] for s in ours] == [s[1:] for s in theirs]


@pytest.mark.parametrize(
    ("name", "min_count", "order", "valid", "test"),
    [("ptb", 1, 5, 148.01, 141.19), ("brown", 4, 3, 156.92, 147.70)],
)
def test_kenlms_figures(shared, tmp_path, name, min_count, order, valid, test):
    run = nnlm_jax.train(
        "ngram", shared / "data" / name, tmp_path, min_count=min_count, order=order
    )
    found = [run.evaluate(split=split)["perplexity"] for split in ("valid", "test")]
    assert found == pytest.approx([valid, test], rel=2e-3)


def test_a_word_that_kenlm_takes_for_the_unknown_one_is_not_exported(tmp_path):
    run = nnlm_jax.train("ngram", ["a <UNK> b"] * 9, tmp_path / "run")
    with pytest.raises(nnlm_jax.UserError, match="<UNK> for <unk>"):
        run.export(tmp_path / "a.arpa")


def test_too_many_ngrams_are_refused_before_they_are_counted(tmp_path):
    text = np.random.default_rng(0).integers(5000, size=(30_000, 10))
    with pytest.raises(nnlm_jax.UserError, match="--order 256 .* n-grams.* Lower --order"):
        nnlm_jax.train("ngram", text, tmp_path, order=256, across_lines=True)
    assert nnlm_jax.train("ngram", text, tmp_path, order=256).step == 1  # as its lines are short
