"""No validation, mixture or comparison is flattered by text that a model has trained on."""

import shutil

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import Mixture, UserError
from nnlm_jax.cli import main
from nnlm_jax.evaluation.texts import TextChoice

RANDOM = np.random.default_rng(0)
LINES = [
    " ".join(f"w{i}" for i in RANDOM.integers(60, size=n)) for n in RANDOM.integers(4, 20, 700)
]
BOOK, MORE, FRESH = LINES[:400], LINES[:450], LINES[500:]
TINY = {"dim": 4, "hidden": 4, "context": 2, "epochs": 1}


@pytest.fixture(scope="module", params=["\n", " "], ids=["lines", "one line"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seen")
    for name, lines in {"book": BOOK, "more": MORE, "fresh": FRESH}.items():
        (folder / f"{name}.txt").write_text(request.param.join(lines))
    nnlm_jax.train(data=folder / "book.txt", out=folder / "a", **TINY)
    nnlm_jax.train("ngram", folder / "book.txt", folder / "k", order=3)
    return folder


def grams(split, vocab, n=8):
    """By brute force, what the sketch stands for."""
    tokens = [token for token in vocab.decode(split) if token != "</s>"]
    return {tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1)}


def text_of(run, name):
    return grams(run.text.corpus().splits[name].ids, run.vocab)


def test_evaluate_says_how_much_was_seen(folder, capsys):
    run = nnlm_jax.load(folder / "k")
    assert run.evaluate()["seen"] == 0 == run.evaluate(FRESH)["seen"]
    assert (
        run.evaluate(split="train")["seen"] > 0.98 and "trained on" not in capsys.readouterr().err
    )
    for text in ([" ".join(BOOK + FRESH)], BOOK + FRESH):  # whatever its line breaks
        assert 0.53 < run.evaluate(text)["seen"] < 0.95 * 2 / 3 + 0.02
    assert "trained on 6" in capsys.readouterr().err


def test_shuffled_lines_are_known_and_repeated_headings_are_no_leak(tmp_path):
    headings = ["= = See also = ="] * 40
    runs = [nnlm_jax.train("ngram", BOOK + headings, tmp_path / str(n), order=n) for n in (1, 2)]
    assert runs[0].evaluate(sorted(BOOK))["seen"] == pytest.approx(0.95, abs=0.03)
    other = [line for pair in zip(FRESH, headings, strict=False) for line in pair]
    table = nnlm_jax.compare(*runs, data=other)
    assert table.perplexity[1] == pytest.approx(runs[1].evaluate(other)["perplexity"])


@pytest.mark.parametrize(
    "settings",
    [{"data": "more.txt"}, {"data": "more.txt", "grow_vocab": True}, {"valid_share": 0.2}],
    ids=["longer", "grown", "another share"],
)
def test_a_continued_run_validates_on_what_no_ancestor_has_seen(
    folder, tmp_path, monkeypatch, settings
):
    monkeypatch.chdir(folder)
    parent = nnlm_jax.load(shutil.copytree("a", tmp_path / "a"))
    child = nnlm_jax.train(out=tmp_path / "b", init_from=parent.path, epochs=1, **settings)
    trained, valid = text_of(parent, "train"), text_of(child, "valid")
    assert len(valid) > 40 and len(valid & trained) == 0
    assert child.evaluate()["perplexity"] == pytest.approx(child.line["valid_perplexity"])

    shutil.rmtree(parent.path)  # the child remembers
    assert child.evaluate(BOOK)["seen"] > 0.93 and child.evaluate()["seen"] < 0.05
    assert nnlm_jax.train(out=child.path, epochs=2, extend=True).config.epochs == 2


@pytest.mark.slow
def test_a_run_on_its_parents_text_holds_out_the_same_part(folder, tmp_path):
    chain = [nnlm_jax.train(data=folder / "more.txt", out=tmp_path / "0", init_from=folder / "a")]
    for name in "12":
        chain.append(nnlm_jax.train(out=tmp_path / name, init_from=chain[-1].path, epochs=1))
    assert len({run.text.fingerprint for run in chain}) == 1
    assert chain[2].metrics[0]["valid_perplexity"] == pytest.approx(
        chain[1].evaluate()["perplexity"]
    )


def test_a_line_is_known_though_the_text_has_it_twice(tmp_path):
    run = nnlm_jax.train("ngram", sorted(BOOK * 2), tmp_path, order=1, valid_share=0)
    assert run.evaluate(BOOK[::7])["seen"] == 1


@pytest.mark.parametrize("joiner", ["\n", " "], ids=["lines", "one line"])
def test_no_copy_of_the_held_out_text_is_trained_on(tmp_path, joiner):
    (path := tmp_path / "both.txt").write_text(joiner.join(LINES[:600] + LINES))
    run = nnlm_jax.train("ngram", path, tmp_path / "run")
    valid = text_of(run, "valid")
    assert len(valid & text_of(run, "train")) < 0.1 * len(valid)
    assert run.evaluate()["perplexity"] > 50  # the words are drawn evenly from 60


def test_no_copy_of_a_held_out_row_is_trained_on():
    rows = [{"text": line, "label": "ab"[len(line) % 2]} for line in BOOK[:333] + BOOK]
    corpus = nnlm_jax.prepare("classifier", rows)._setup.corpus
    train, valid = corpus.splits["train"], corpus.splits["valid"]
    texts = [" ".join(corpus.vocab.decode(part.ids)).split(" </s>")[:-1] for part in (train, valid)]
    assert len(texts[1]) > 30 and not {*map(str.strip, texts[0])} & {*map(str.strip, texts[1])}
    assert list(train.labels) == [len(text.strip()) % 2 for text in texts[0]]


def test_a_valid_split_that_copies_the_training_text_validates_on_the_rest(tmp_path, capsys):
    data = {"train": BOOK, "valid": BOOK[:50] + FRESH[:50]}
    table = nnlm_jax.sweep("ngram", {"order": [1, 5]}, tmp_path, data)
    assert "of the valid split is trained on too" in capsys.readouterr().err
    run = nnlm_jax.load(tmp_path / "trial-001")
    fresh, whole = run.evaluate(FRESH[:50])["perplexity"], run.evaluate(data)
    assert table.order.tolist() == [1, 5] and table.valid_perplexity[1] == pytest.approx(fresh)
    assert whole["unseen_perplexity"] == pytest.approx(fresh) and whole["perplexity"] < fresh / 2
    assert nnlm_jax.compare(run, run, data=data).perplexity[0] == pytest.approx(fresh)


def test_eval_gives_the_rest_beside_the_whole_split(tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    for name, lines in {"train": BOOK, "valid": BOOK[:50] + FRESH[:50]}.items():
        (data / f"{name}.txt").write_text("\n".join(lines))
    run = nnlm_jax.train("ngram", data, tmp_path / "run")
    assert run.evaluate() == run.evaluate(data) and main(["eval", str(run.path)]) == 0
    assert f"unseen       {run.line['valid_perplexity']:.2f}" in capsys.readouterr().out


def test_a_valid_split_of_only_training_text_gives_way_to_a_held_out_part(tmp_path):
    run = nnlm_jax.train("ngram", {"train": BOOK, "valid": BOOK[:50]}, tmp_path)
    assert run.line["valid_perplexity"] > 50  # the words are drawn evenly from 60


def test_a_valid_split_that_the_parent_has_seen_is_cut_down_or_refused(folder, tmp_path):
    def prepared(valid):
        data = {"train": FRESH[60:], "valid": valid}
        return nnlm_jax.prepare(data=data, init_from=folder / "a")._setup.corpus

    corpus, parent = prepared(BOOK[:40] + FRESH[:60]), nnlm_jax.load(folder / "a")
    valid = grams(corpus.splits["valid"].ids, corpus.vocab)
    assert len(valid) > 500 and not valid & text_of(parent, "train")
    with pytest.raises(UserError, match="nearly all the text that could be validated on"):
        prepared(BOOK[:15])


@pytest.mark.slow
def test_starting_vectors_count_as_training_where_their_text_is_known(tmp_path, capsys):
    (text := tmp_path / "a.txt").write_text("\n".join(BOOK))

    def seen(name, vectors):
        run = nnlm_jax.train(data=text, out=tmp_path / name, init_vectors=vectors, **TINY)
        return run.evaluate()["seen"]

    whole, part = (
        nnlm_jax.train("ppmi", text, tmp_path / str(share), dim=4, valid_share=share)
        for share in (0, 0.05)
    )
    whole.export(tmp_path / "vectors.txt")
    assert seen("file", tmp_path / "vectors.txt") is None and seen("part", part.path) == 0
    assert "flatters" not in capsys.readouterr().err
    assert seen("whole", whole.wv) == 1
    assert "Train them with --valid-share 0.05" in capsys.readouterr().err
    child = nnlm_jax.train(out=tmp_path / "child", init_from=tmp_path / "file", epochs=1)
    assert child.evaluate()["seen"] is None


def test_other_tokenizers_are_compared_on_what_neither_has_seen(folder, tmp_path):
    words, book = nnlm_jax.load(folder / "k"), folder / "book.txt"
    letters = nnlm_jax.train("ngram", book, tmp_path, order=3, tokenizer="chars")
    each = [run.evaluate()["bits_per_byte"] for run in (words, letters)]
    assert nnlm_jax.compare(words, letters).bits_per_byte.tolist() == pytest.approx(each)
    table = nnlm_jax.compare(words, letters, data=BOOK[:200] + FRESH)
    fresh = [run.evaluate(FRESH)["bits_per_byte"] for run in (words, letters)]
    assert table.bits_per_byte.tolist() == pytest.approx(fresh, rel=0.02)


def test_mixtures_and_comparisons_leave_out_what_a_member_has_seen(folder, tmp_path):
    a, k = (nnlm_jax.load(folder / name) for name in "ak")
    knows_all = nnlm_jax.train("ngram", folder / "book.txt", tmp_path, order=3, valid_share=0)
    for ask in (lambda: Mixture([a, knows_all]), lambda: nnlm_jax.compare(a, knows_all)):
        with pytest.raises(UserError, match="trained on 100% of this text"):
            ask()
    both = BOOK[:200] + FRESH
    table = nnlm_jax.compare(a, knows_all, data=both)
    assert table.perplexity[1] == pytest.approx(knows_all.evaluate(FRESH)["perplexity"], rel=0.05)
    mixture = Mixture([a, knows_all], data=both)
    assert mixture.weights == pytest.approx(Mixture([a, knows_all], data=FRESH).weights, abs=0.05)
    assert mixture.evaluate(both)["seen"] == 0
    assert Mixture([a, k], data=folder / "book.txt").weights == pytest.approx(
        Mixture([a, k]).weights
    )


def test_a_split_of_data_that_has_none_is_held_out_or_refused(folder):
    runs, book = [nnlm_jax.load(folder / name) for name in "ak"], folder / "book.txt"
    assert runs[1].evaluate(book, "valid") == runs[1].evaluate()
    assert nnlm_jax.compare(*runs, data=book, split="valid").equals(nnlm_jax.compare(*runs))
    with pytest.raises(UserError, match="no test split"):
        runs[1].evaluate(book, "test")


@pytest.mark.slow
def test_a_continued_classifier_validates_on_new_rows(tmp_path):
    rows = [{"text": line, "label": len(line) % 2} for line in LINES]
    tiny = {"dim": 4, "hidden": 4, "epochs": 1}
    first = nnlm_jax.train("classifier", rows[:400], tmp_path / "a", **tiny)
    second = nnlm_jax.train("classifier", rows[7:], tmp_path / "b", init_from=first.path, epochs=1)
    assert second.evaluate(rows[7:], "valid")["seen"] == 0
    assert second.evaluate(rows[7:], "valid")["loss"] == pytest.approx(second.line["valid_loss"])
    with pytest.raises(UserError, match="trained on"):
        nnlm_jax.compare(first, second, data=rows[:100])


@pytest.mark.slow
def test_a_continued_sweep_avoids_each_parents_own_text(tmp_path):
    parents = [
        str(nnlm_jax.train(data=text, out=tmp_path / name, **TINY).path)
        for name, text in {"a": BOOK[:200], "b": BOOK[200:]}.items()
    ]
    for some in (parents[:1], parents):
        nnlm_jax.sweep("nnlm", {"init_from": some}, tmp_path / "sweep", LINES, epochs=1)
    chosen = nnlm_jax.load(tmp_path / "sweep" / "trial-001").text.chosen(TextChoice(LINES, "valid"))
    held = chosen.split.text
    lines = b"".join(held.text[start:stop] for start, stop in held.spans).decode().splitlines()
    assert nnlm_jax.load(parents[1]).evaluate(lines)["seen"] == 0
