"""`--vocab` and `--train-share`, against counts of the text itself."""

import math
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import jax
import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.data.batches.windows import split_windows
from nnlm_jax.data.split.lines import lines_of as lines_in
from nnlm_jax.models import MODELS
from nnlm_jax.runs.folder import RunFolder

slow = pytest.mark.slow


def numbered(lines, words, seed=0):
    """Line i begins with the word `line{i}`, and goes on with words of Zipf's law."""
    random = np.random.default_rng(seed)
    rows = (random.zipf(1.3, random.integers(words // 2, words + 1)) % 300 for _ in range(lines))
    return [" ".join([f"line{i}", *(f"w{n}" for n in row)]) for i, row in enumerate(rows)]


def saved(path, lines):
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


def spelt(corpus, split="train"):
    text, unknown = corpus.splits[split], iter(corpus.splits[split].unknown_words)
    return [next(unknown) if word == "<unk>" else word for word in corpus.vocab.decode(text.ids)]


def lines_of(corpus, split="train"):
    return [line.strip() for line in " ".join(spelt(corpus, split)).split("</s>") if line]


def check_counts(vocab, lines):
    tokens = " </s> ".join([*lines, ""]).split()
    counts = Counter(token if token in vocab else "<unk>" for token in tokens)
    assert vocab.counts.tolist() == [counts[word] for word in vocab]
    assert (np.diff(vocab.counts[2:]) <= 0).all()


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("text") / "a.txt", numbered(400, 16))


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("other") / "b.txt", numbered(150, 16, seed=1))


@pytest.fixture(scope="module")
def ngram(text, tmp_path_factory):
    def train(data=text, out=None, **settings):
        out = out or tmp_path_factory.mktemp("run")
        return nnlm_jax.train("ngram", data, out, order=2, **settings)

    return train


@pytest.fixture(scope="module")
def whole(ngram):
    return ngram()


@pytest.fixture(scope="module")
def quarter(ngram):
    return ngram(train_share=0.25)


@pytest.mark.parametrize("size", [60, 2000])
def test_shares_are_nested_spread_and_of_whole_lines(prepare, size):
    lines = numbered(size, 16)
    full = larger = prepare(lines, valid_share=0.1, min_count=2)
    for share in (0.7, 0.5, 0.25):
        part = prepare(lines, valid_share=0.1, min_count=2, train_share=share)
        assert set(lines_of(part)) < set(lines_of(larger)) <= set(lines)
        assert len(spelt(part)) / len(spelt(full)) == pytest.approx(share, abs=0.02)
        assert spelt(part, "valid") == spelt(full, "valid")
        assert set(part.vocab) == set(full.vocab)
        check_counts(part.vocab, lines_of(part))
        thirds = np.bincount([lines.index(line) * 3 // size for line in lines_of(part)])
        assert thirds / thirds.sum() == pytest.approx([1 / 3] * 3, abs=0.1)
        larger = part


@pytest.mark.parametrize("size", [900, 20_000])
def test_no_window_crosses_a_gap_in_one_giant_line(prepare, size):
    line = [" ".join(map(str, range(size)))]
    part = prepare(line, train_share=0.3)
    train, vocab = part.splits["train"], part.vocab
    assert train.tokens / size == pytest.approx(0.3, abs=0.02)
    context, target = next(split_windows(train, 1, True, vocab.bos_id).in_order(size)).values()
    rows, columns = nnlm_jax.cooccurrences(train, vocab, 1).nonzero()
    for before, after in ((context[:, 0], target), (rows, columns)):
        pairs = zip(vocab.decode(before), vocab.decode(after), strict=True)
        assert {abs(int(a) - int(b)) for a, b in pairs if (a + b).isdigit()} == {1}


def test_a_language_model_predicts_no_line_end_that_its_text_lacks():
    found = nnlm_jax.windows([" ".join(map(str, range(900)))], 1, min_count=1, train_share=0.3)[
        "train"
    ][:]
    assert found["target"].count(1) <= 1 and 250 < len(found["target"]) < 290


def test_a_share_that_the_text_is_too_short_for(prepare, caplog):
    assert lines_of(prepare(["a b", "c d"], train_share=0.1)) == ["a b"]
    assert "too short for --train-share 0.1, so it is 0.5" in caplog.text


def test_a_share_knows_only_its_own_text(whole, quarter):
    part, full = quarter.text.corpus(), whole.text.corpus()
    check_counts(quarter.vocab, own := set(lines_of(part)))
    seen = quarter.text.own.found_in(lines_in(full.splits["train"].text)).surely
    assert seen.tolist() == [line in own for line in lines_of(full)]


def test_only_the_runs_own_training_text_is_cut(whole, quarter, text, other):
    size = len(spelt(quarter.text.corpus()))
    assert quarter.evaluate(split="train")["predictions"] == size
    assert quarter.evaluate(text, "train")["predictions"] == size
    for data, split in ((None, "valid"), (text, None), (other, None), (other, "train")):
        found, expected = (run.evaluate(data, split)["predictions"] for run in (quarter, whole))
        assert found == expected


def test_kneser_ney_with_words_that_never_occur(quarter, tmp_path):
    assert quarter.vocab.counts[-1] == 0
    for prompt in ("", "w1", quarter.vocab.tokens[-1]):
        chances = [p for _, p in quarter.predict(prompt, len(quarter.vocab))]
        assert min(chances) > 0 and len(chances) >= len(quarter.vocab) - 1
    quarter.export(tmp_path / "a.arpa")
    model, vocab = quarter.model, quarter.vocab
    for before in (2, len(vocab) - 1, vocab.bos_id):
        context = np.full((len(vocab), 1), before)
        log_probs, _ = model.score(quarter.params, context, np.arange(len(vocab)))
        assert np.exp(log_probs).sum() == pytest.approx(1, abs=1e-5)
    line = " ".join(vocab.tokens[-3:])
    assert nnlm_jax.load(tmp_path / "a.arpa").score(line) == pytest.approx(
        quarter.score(line), 1e-4
    )


@slow
def test_shares_and_corpora_compare_and_mix(ngram, whole, quarter, other):
    second = ngram(other, vocab=whole)
    assert set(second.vocab) == set(whole.vocab) and second.config.vocab == str(whole.path)
    check_counts(second.vocab, lines_of(second.text.corpus()))
    table = nnlm_jax.compare(whole, quarter, second, data=whole.text.source, split="valid")
    assert table["train_share"].tolist() == [1, 0.25, 1]
    alone = [run.evaluate(whole.text.source, "valid") for run in (whole, quarter, second)]
    assert table["perplexity"].tolist() == pytest.approx([each["perplexity"] for each in alone])
    mixed = nnlm_jax.mix(quarter, second)
    assert mixed["perplexities"] == pytest.approx(table["perplexity"][1:].tolist())


def test_a_list_is_normalised_as_the_text_is(ngram, tmp_path):
    words = saved(tmp_path / "v.txt", ["<s>", "The", "the", "cafe\u0301", "f(a,b),", "#", "<unk>"])
    run = ngram(["THE café the end"], vocab=words, lowercase=True)
    assert run.vocab.tokens == ["<unk>", "</s>", "the", "café", "#", "f(a,b),"]
    assert run.vocab.counts.tolist() == [1, 1, 2, 1, 0, 0]


def test_a_list_without_capitals_warns(ngram, tmp_path, caplog):
    ngram(["The cat and the cat"], vocab=saved(tmp_path / "v.txt", ["the", "cat"]))
    assert "'The' are unknown" in caplog.text


@pytest.mark.parametrize(
    ("entries", "settings", "message"),
    [
        (["word count", "w1 20"], {}, "line 1: expected one word a line.*no header"),
        (["7 20", "8 9"], {}, "line 1: expected one word a line"),
        (["w1", "route 66"], {}, "line 2: expected one word a line"),
        (["w1,20", "w2,9"], {}, "none of the words of --vocab"),
        (["w1"], {"tokenizer": "chars"}, "none of the words of --vocab"),
        ([""], {}, "has no words"),
        (["w1"], {"phrases": True}, "--phrases needs a run"),
        (["w1"], {"max_vocab": 5}, "--max-vocab 5 can't choose"),
        (None, {"min_count": 3}, "--min-count 3 can't choose"),
        (None, {"lowercase": True}, "same --lowercase"),
        (None, {"tokenizer": "chars"}, "same --tokenizer"),
        (None, {"phrases": True}, "same --phrases"),
        (None, {"vocab": "nowhere"}, "no run's folder and no file"),
        (None, {"vocab": ""}, "no run's folder and no file"),
        (None, {"train_share": 0}, "must be above 0"),
        (None, {"train_share": 25}, "must be 0 to 1"),
    ],
)
def test_refusals(ngram, whole, tmp_path, entries, settings, message):
    vocab = whole if entries is None else saved(tmp_path / "v.txt", entries)
    with pytest.raises(UserError, match=message):
        ngram(**{"vocab": vocab} | settings)


@slow
def test_an_edited_or_deleted_list(ngram, tmp_path):
    words = saved(tmp_path / "v.txt", ["w1", "w2", "w3"])
    run = ngram(vocab=words, train_share=0.5)
    before = run.evaluate()
    with pytest.raises(UserError, match=r"v\.txt"):
        run.export(words, "arpa")
    saved(words, ["w1", "w4"])
    assert ngram(vocab=words, train_share=0.5).vocab.tokens[2:] == ["w1", "w4"]
    with pytest.raises(UserError, match=r"words of --vocab .* have changed"):
        ngram(out=run.path, vocab=words, train_share=0.5)
    assert nnlm_jax.load(run.path).evaluate() == before
    words.unlink()
    assert ngram(out=run.path, vocab=words, train_share=0.5).evaluate() == before


@slow
def test_phrases_are_the_whole_texts_or_the_runs(ngram):
    lines = [f"{line} new york" if i % 20 == 0 else line for i, line in enumerate(numbered(400, 8))]
    settings = {"phrases": True, "phrase_threshold": 20}
    full, part = ngram(lines, **settings), ngram(lines, train_share=0.1, **settings)
    assert "new_york" in part.vocab and set(part.vocab) == set(full.vocab)
    vocab = ngram(["w1 new york"], vocab=full, phrases=True).vocab
    assert vocab.counts[vocab.encode(["new_york"])] == 1


def test_windows_are_those_of_training(whole, ngram, other):
    found = nnlm_jax.windows(other, vocab=whole, train_share=0.5)["train"][:]["target"]
    run = ngram(other, vocab=whole, train_share=0.5)
    assert found == run.text.corpus().splits["train"].ids.tolist()


def test_a_run_of_the_first_format_gives_its_words(ngram):
    released = Path(__file__).parents[1] / "released" / "format-1"
    run = ngram(released / "corpus.txt", vocab=released / "run")
    assert set(run.vocab) == set(RunFolder(released / "run").vocab())


@slow
def test_a_sweep_ranks_its_shares_together(text, other, whole, ngram, tmp_path):
    search = {"train_share": [0.1, 1, 0.4], "min_count": [1, 2]}
    table = nnlm_jax.sweep("ngram", search, tmp_path / "a", text, order=2)
    assert table["group"].tolist() == [1, 1, 1, 2, 2, 2]
    search = {"train_share": "0.1..1"}
    table = nnlm_jax.sweep("ngram", search, tmp_path / "b", other, trials=2, order=2, vocab=whole)
    assert table["rank"].tolist() == [1, 2]
    assert set(ngram(vocab=tmp_path / "b").vocab) == set(whole.vocab)
    table = nnlm_jax.sweep("ngram", {"vocab": [whole, None]}, tmp_path / "c", other, order=2)
    assert table["group"].tolist() == [1, 2]


@slow
def test_a_classifier_takes_a_share_of_each_class(tmp_path):
    labels = dict(zip(numbered(203, 8), ["rare"] * 3 + ["a", "b", "b", "b"] * 50, strict=True))
    table = saved(tmp_path / "t.csv", ["text,label", *map(",".join, labels.items())])
    runs = [
        nnlm_jax.train("classifier", table, tmp_path / str(x), train_share=x, epochs=1, dim=4)
        for x in (1, 0.4, 0.1)
    ]
    corpora = [run.text.corpus() for run in runs]
    for larger, part in pairwise(corpora):
        assert set(lines_of(part)) < set(lines_of(larger))
        assert spelt(part, "valid") == spelt(larger, "valid")
        found = [part.vocab.classes[i] for i in part.splits["train"].labels]
        assert found == [labels[line] for line in lines_of(part)]
    assert Counter(found) == {"a": 4, "b": 14, "rare": 1}
    assert nnlm_jax.compare(*runs)["train_share"].tolist() == [1, 0.4, 0.1]


@slow
def test_extending_and_starting_from_a_run_whose_vocab_has_gone(text, whole, tmp_path):
    words = saved(tmp_path / "v.txt", [f"w{n}" for n in range(1, 30)])
    small = {"dim": 4, "hidden": 4, "context": 2, "epochs": 1}
    first = nnlm_jax.train("nnlm", text, tmp_path / "a", vocab=words, train_share=0.3, **small)
    words.unlink()
    longer = nnlm_jax.train("nnlm", out=first.path, extend=True, epochs=2)
    assert longer.text.fingerprint == first.text.fingerprint

    child = nnlm_jax.train("nnlm", out=tmp_path / "b", init_from=first.path, epochs=1)
    assert child.text.fingerprint == first.text.fingerprint
    grown = nnlm_jax.train(
        "nnlm", out=tmp_path / "c", init_from=first.path, grow_vocab=True, train_share=0.6, epochs=1
    )
    assert set(grown.vocab) == set(whole.vocab)
    part = grown.text.corpus()
    assert grown.vocab.counts.sum() == first.vocab.counts.sum() + len(spelt(part))
    assert spelt(part, "valid") == spelt(first.text.corpus(), "valid")
    with pytest.raises(UserError, match="fixes --vocab"):
        nnlm_jax.train("nnlm", out=tmp_path / "d", init_from=first.path, vocab=whole)


@slow
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((name, {}) for name in MODELS if name not in ("ngram", "classifier")),
        ("nnlm", {"head": "hierarchical"}),
        ("skipgram", {"head": "hierarchical"}),
    ],
)
def test_every_model_bears_words_that_never_occur(model, settings, whole, other, tmp_path):
    words = shutil.copytree(whole.path, tmp_path / "words")
    if "epochs" in MODELS[model].__dataclass_fields__:
        settings = settings | {"epochs": 1}
    run = nnlm_jax.train(
        model, other, tmp_path / "run", vocab=words, train_share=0.5, dim=8, **settings
    )
    shutil.rmtree(words)
    assert set(run.vocab) == set(whole.vocab) and run.vocab.counts[-1] == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.params))
    assert np.isfinite(run.wv.vectors).all()
    if run.config.valid_metrics:
        assert math.isfinite(run.score(run.vocab.tokens[-1]))
        assert math.isfinite(run.evaluate()["bits_per_byte"])


@slow
def test_a_sweep_reads_the_built_in_text_for_each_share(tmp_path):
    table = nnlm_jax.sweep("ngram", {"train_share": [0.25, 1]}, tmp_path, order=2)
    assert table["train_share"].tolist() == [1, 0.25]
