"""What is held out, against the lines of the text itself."""

from collections import Counter
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from preparing import corpus_of

import nnlm_jax
from nnlm_jax.config import TextConfig
from nnlm_jax.data.split import Holdout
from nnlm_jax.models import MODELS

TOKENIZERS = ["whitespace", "words", "chars", "bpe"]


def sentences(count, seed=0, words=(3, 14), letters="abcdefgh"):
    random = np.random.default_rng(seed)
    known = ["".join(random.choice([*letters], random.integers(1, 6))) for _ in range(300)]
    return [" ".join(random.choice(known, n)) for n in random.integers(*words, count)]


def prepared(data, ancestors=(), **options):
    return corpus_of(data, MODELS["ngram"](**options), ancestors=ancestors)


def text_of(corpus, split):
    text = corpus.splits[split].text
    return [text.text[start:stop].decode() for start, stop in text.spans]


def lines_of(corpus, split):
    return "".join(text_of(corpus, split)).splitlines()


def token_lines(corpus, split):
    return set("\0".join(corpus.splits[split].spelt(corpus.vocab)).split("</s>")) - {""}


@st.composite
def texts_with_repeats(draw):
    random = np.random.default_rng(seed := draw(st.integers(0, 1000)))
    lines = sentences(200, seed, draw(st.sampled_from([(1, 4), (3, 14), (20, 40)])), "abcdéжΣ")
    most = draw(st.sampled_from([1, 2, 5, 30]))
    copies = random.integers(1, most + 1, len(lines)) * (random.random(len(lines)) < 0.8)
    text = [*np.repeat(lines, copies), *["yes ."] * draw(st.sampled_from([0, 3, 300]))]
    disguises = [str, str.upper, lambda line: line.replace(" ", " \t ")]
    text = [disguises[random.integers(3)](str(line)) for line in text]
    return random.permutation(text).tolist() if draw(st.booleans()) else text


@settings(max_examples=25)
@given(st.lists(texts_with_repeats(), min_size=1, max_size=3), st.sampled_from(TOKENIZERS))
def test_no_held_out_line_is_trained_on_by_a_run_or_its_ancestors(additions, tokenizer):
    text, ancestors, trained = [], (), set()
    for number, more in enumerate(additions):
        text = text[len(text) // 4 :] + more + sentences(100, 2000 + number)
        corpus = prepared(text, ancestors, tokenizer=tokenizer, lowercase=True, max_vocab=300)
        trained |= {"".join(line.lower().split()) for line in lines_of(corpus, "train")}
        held = {"".join(line.lower().split()) for line in lines_of(corpus, "valid")}
        assert held and not held & trained
        valid, train = ({x.strip("\0") for x in token_lines(corpus, s)} for s in ("valid", "train"))
        assert not (valid & train) - {""}
        ancestors = corpus.seen, *ancestors


@given(st.integers(1, 400), st.floats(0, 0.5), st.sampled_from(["\n", " "]))
def test_nothing_is_lost_and_most_is_trained_on(count, share, joiner):
    text = joiner.join(dict.fromkeys(sentences(count, words=(5, 14))))
    corpus = prepared([text], valid_share=share)
    parts = [text_of(corpus, name) for name in corpus.splits]
    assert Counter(" ".join(chain(*parts)).split()) == Counter(text.split())
    assert len(corpus.splits["train"].text) >= len(text) / 3


@pytest.mark.parametrize("joiner", ["\n", " ", ""], ids=["lines", "one line", "no spaces"])
def test_every_tokenizer_holds_out_the_same_share_of_the_same_text(joiner):
    lines = sentences(1500, letters="女孩打开了书" if joiner == "" else "abcdefgh")
    text = [joiner.join(lines).replace(" ", " " * len(joiner))]
    each = [
        prepared(text, tokenizer=name, max_vocab=300) for name in TOKENIZERS[2 * (not joiner) :]
    ]
    held = text_of(each[0], "valid")
    assert all(text_of(corpus, "valid") == held for corpus in each)
    assert len("".join(held)) / len(text[0]) == pytest.approx(0.05, abs=0.005) and len(held) > 2


def test_the_form_of_a_text_does_not_matter(tmp_path):
    lines = sentences(300)
    (tmp_path / "a.txt").write_text("".join(f"<s> {line}\t</s>\r\n\r\n" for line in lines))
    (tmp_path / "a.csv").write_text("id,text\n" + "".join(f"7,{line}\n" for line in lines))
    forms = lines, ["\n".join(lines)], [line.split() for line in lines], *tmp_path.iterdir()
    assert len({prepared(form).fingerprint for form in forms}) == 1


def test_a_filtered_or_grown_text_holds_out_mostly_the_same():
    lines = sentences(24_000)
    held = set(lines_of(prepared(lines[:12_000]), "valid"))
    filtered = [line for i, line in enumerate(lines[:12_000]) if i % 10]
    for other in (filtered, lines, lines[12_000:] + lines[:12_000]):
        shared = held & set(other)
        assert len(shared & set(lines_of(prepared(other), "valid"))) > 0.75 * len(shared)


def test_a_short_text_has_some_held_out_and_a_tiny_one_none():
    assert len(lines_of(prepared(sentences(20)), "valid")) >= 1
    assert "valid" not in prepared(sentences(10)).splits
    assert "valid" not in prepared(["a b c", "d e f"] * 99).splits


def test_a_class_of_a_few_repeated_rows_gives_one_of_them():
    rows = [{"text": f"{word} {n}", "label": word} for word in ("good", "bad") for n in range(4)]
    corpus = corpus_of(rows * 20, MODELS["classifier"]())
    assert (sorted(corpus.splits["valid"].labels), corpus.splits["train"].lines) == ([0, 1], 120)


def test_a_far_commoner_line_is_trained_on_and_never_held_out():
    corpus = prepared([line for said in sentences(400) for line in (said, "yes .")])
    assert lines_of(corpus, "train").count("yes .") == 400


def test_boilerplate_in_every_line_is_no_copy():
    notice = " ".join(sentences(8, seed=1))
    lines = [f"{line} {notice}" for line in dict.fromkeys(sentences(300, words=(5, 9)))]
    assert len(lines_of(prepared(lines), "train")) > 0.85 * len(lines)


def test_a_stored_division_stands_whatever_the_rule_would_now_choose(tmp_path, monkeypatch):
    (text := tmp_path / "a.txt").write_text("\n".join(sentences(400, seed=3)))
    run = nnlm_jax.train("ngram", text, tmp_path / "run", order=2, train_share=0.5)
    monkeypatch.setattr("nnlm_jax.data.split.held_out", pytest.fail)
    monkeypatch.setattr("nnlm_jax.data.split.take_share", pytest.fail)
    monkeypatch.setattr("nnlm_jax.data.cache._LAYOUT", None)
    assert run.evaluate()["perplexity"] == pytest.approx(run.line["valid_perplexity"])
    assert Holdout.load(run.path / "held-out.npz").is_held_out


def test_repeated_short_lines_validate_as_fresh_ones_do(tmp_path):
    lines = sentences(2500, words=(4, 9))
    text = np.random.default_rng(0).permutation(lines[:2000] * 4 + sentences(5, 1, (30, 40)))
    run = nnlm_jax.train("ngram", text.tolist(), tmp_path, order=3)
    fresh = run.evaluate(lines[2000:])["perplexity"]
    assert run.line["valid_perplexity"] == pytest.approx(fresh, rel=0.15)
    assert run.evaluate(lines[:200])["seen"] > 0.9


@pytest.mark.parametrize("words", [(2, 3), (6, 14)])
def test_an_oversampled_class_is_validated_on_other_rows_as_any_class_is(words):
    texts = list(dict.fromkeys(sentences(900, words=words)))[:800]
    rows = [{"text": text, "label": i % 4} for i, text in enumerate(texts)]
    corpus = corpus_of(rows + [row for row in rows if row["label"]] * 19, MODELS["classifier"]())
    assert not set(lines_of(corpus, "valid")) & set(lines_of(corpus, "train"))
    assert np.bincount(corpus.splits["valid"].labels) == pytest.approx([20] * 4, abs=1)


@pytest.mark.parametrize("name", ["ptb", "brown", "wikitext-2"])
def test_a_public_corpus_keeps_its_valid_split(shared, name):
    assert not corpus_of(shared / "data" / name, MODELS["ngram"]()).aside


def test_vectors_can_hold_out_a_language_models_text():
    lines = sentences(500)
    vectors = corpus_of(lines, TextConfig(valid_share=0.05))
    assert text_of(vectors, "valid") == text_of(prepared(lines), "valid")
