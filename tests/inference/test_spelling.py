"""Unknown words, words' ends and lone sentences: no default flatters a score."""

import json
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.evaluation.spelling import spelling_log_probs


def by_the_formula(words, word):
    def grams(word):
        spelt = b"\xff" * 4 + word.encode() + b"\xff"
        return [spelt[i - 5 : i] for i in range(5, len(spelt) + 1)]

    counts = Counter(gram[-n:] for each in words for gram in grams(each) for n in range(1, 6))
    total = 0
    for gram in grams(word):
        p = 1 / 256
        for n in range(1, 6):
            after = [c for g, c in counts.items() if len(g) == n and g[:-1] == gram[-n:-1]]
            if after:
                p = (max(counts[gram[-n:]] - 0.75, 0) + 0.75 * len(after) * p) / sum(after)
        total += math.log(p)
    return total


@pytest.fixture(scope="module")
def trigram(corpus, tmp_path_factory):
    rare = ["the girl opened her parcel", "the boy drank his tea"]
    text = corpus.read_text("utf-8").splitlines() + [
        f"{line}{n}" for n in range(9) for line in rare
    ]
    return nnlm_jax.train("ngram", text, tmp_path_factory.mktemp("trigram"), order=3)


def test_a_spelling_is_the_formulas(run):
    words = ["girls", "café", "x", "🦉", "hhhhhhhhh"]
    expected = [by_the_formula(run.vocab.tokens[2:], word) for word in words]
    assert spelling_log_probs(run.vocab, [*words, "<unk>"]) == pytest.approx([*expected, 0])
    assert spelling_log_probs(Vocab(["<unk>", "</s>"], [1, 1]), ["ab"]) == -3 * np.log([256])


def test_every_way_to_score_takes_the_penalty_alike(trigram, tmp_path, capsys):
    line = "the girl opened her bookz"
    bare = trigram.score("the girl opened her <unk>")
    spelt = bare + by_the_formula(trigram.vocab.tokens[2:], "bookz") / math.log(10)
    assert spelt < trigram.score("the girl opened her songs") < bare
    (file := tmp_path / "a.txt").write_text(line)
    for penalty, expected in [(None, spelt), (True, spelt), (False, bare), (-2, bare - 2)]:
        given = {"unknown_penalty": penalty}
        capsys.readouterr()
        flags = [] if penalty is None else [f"--unknown-penalty={penalty}"]
        assert main(["score", str(trigram.path), str(file), *flags]) == 0
        printed = sum(float(row.split()[-1]) for row in capsys.readouterr().out.splitlines())
        assert [
            trigram.score(line, **given),
            trigram.scores([line], **given)[0],
            sum(score for score, _, _ in trigram.full_scores(line, **given)),
            -6 * math.log10(trigram.perplexity(line, **given)),
            -trigram.surprisal([line], by="line", **given).surprisal[0] * math.log10(2),
            -printed * math.log10(2),
        ] == pytest.approx([expected] * 6, abs=1e-4)


def test_an_arpa_file_is_spelt_only_if_asked(trigram, tmp_path):
    trigram.export(tmp_path / "a.arpa")
    arpa, line = nnlm_jax.load(tmp_path / "a.arpa"), "the zebra"
    assert arpa.score(line) == pytest.approx(trigram.score(line, unknown_penalty=False))
    assert arpa.score(line, unknown_penalty=True) == pytest.approx(trigram.score(line))


@pytest.mark.parametrize("tokenizer", ["whitespace", "words", "chars"])
def test_bits_per_byte_are_the_spelt_scores_over_the_texts_bytes(lines, tmp_path, tokenizer):
    run = nnlm_jax.train("ngram", lines, tmp_path, order=2, tokenizer=tokenizer)
    text = ["the girl,  drank her café.", "", "a zebra 🦉"]
    size = len("the girl, drank her café.\na zebra 🦉\n".encode())
    bits = -run.scores(text[::2]).sum() / math.log10(2)
    assert run.evaluate(text)["bits_per_byte"] == pytest.approx(bits / size)


def test_a_perplexity_of_mostly_unknown_words_names_bits_per_byte(trigram, capsys):
    trigram.evaluate(["the okapi ate some grass"])
    assert "bits_per_byte spells" in capsys.readouterr().err


def test_other_vocabularies_and_tokenizers_compare_by_bits_per_byte(lines, tmp_path):
    cases = [{}, {"max_vocab": 8}, {"tokenizer": "chars"}, {"lowercase": True}]
    runs = [
        nnlm_jax.train("ngram", lines, tmp_path / str(n), order=2, **case)
        for n, case in enumerate(cases)
    ]
    text = [f"{line} At Dawn" for line in lines[:80]]
    table = nnlm_jax.compare(*runs[:3], data=text)
    expected = [run.evaluate(text)["bits_per_byte"] for run in runs[:3]]
    assert table.bits_per_byte.tolist() == pytest.approx(expected)
    assert (table.low < table.difference)[1:].all()
    with pytest.raises(UserError, match="don't see the same characters"):
        nnlm_jax.compare(runs[0], runs[3], data=text)


def test_a_words_probability_includes_its_end(tmp_path):
    text = ["my car", "my cart", "my cart", "my cart"] * 50
    run = nnlm_jax.train("ngram", text, tmp_path, tokenizer="chars", order=8, valid_share=0)
    bits = run.surprisal(["my car", "my cart"]).surprisal
    assert [bits[1], bits[3]] == pytest.approx([2, math.log2(4 / 3)], abs=0.05)
    followed = run.surprisal(["my car my"]).surprisal
    assert followed[1] == pytest.approx(bits[1]) and followed[2] > 5  # the space is not its cost


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ngram", "nnlm"])
def test_a_sentence_alone_is_read_as_the_start_of_a_line(lines, small, tmp_path, capsys, model):
    settings = small | {"epochs": 8} if model == "nnlm" else {"order": 3}
    within, across = (
        nnlm_jax.train(model, ["once"] + lines, tmp_path / str(on), across_lines=on, **settings)
        for on in (False, True)
    )
    alone, sample = across.scores(lines[:40]), lines[:40]
    assert alone.sum() > 1.1 * within.scores(sample).sum()
    assert across.predict("", 1)[0][0] == "the"
    (file := tmp_path / "a.txt").write_text("\n".join(sample), "utf-8")
    capsys.readouterr()
    assert main(["score", str(across.path), str(file)]) == 0
    printed = [float(row.split()[-1]) for row in capsys.readouterr().out.splitlines()]
    assert printed == pytest.approx(
        across.surprisal(sample, by="token").surprisal.tolist(), abs=1e-4
    )


def test_skipped_word_numbers_are_named(trigram, capsys):
    words = pd.DataFrame({"item": [7, 7, 7], "n": [2, 3, 5], "word": ["the", "girl", "her"]})
    trigram.surprisal(words, "word", group="item", order="n")
    assert "n skips '4 in text 7'" in capsys.readouterr().err


def test_a_token_past_the_limit_is_refused(trigram):
    with pytest.raises(UserError, match="has over 100,000 characters"):
        trigram.score("a" * 100_001)


def test_a_subword_tokenizer_keeps_all_its_pieces_and_its_unknown_token(tmp_path):
    pieces = ["[UNK]", "my", "car", "##t", "van", "##s"]
    (tmp_path / "tokenizer.json").write_text(word_pieces(pieces))
    text = ["my car", "my cart", "my cart", "my cart 🦉"] * 50
    settings = {"tokenizer": f"hf:{tmp_path}", "order": 3, "valid_share": 0}
    run = nnlm_jax.train("ngram", text, tmp_path / "run", **settings)
    assert set(run.vocab) == {"<unk>", "</s>", *pieces[1:]}
    table = run.surprisal(["my car", "my cart", "my vans ᚠ"])
    assert table.unknown.tolist() == [False] * 6 + [True]
    assert table.surprisal[1] == pytest.approx(2, abs=0.1)

    # The tokenizer gives [UNK] for a word of any length, so that word would be nearly free.
    assert run.evaluate(["my vans <unk>"])["bits_per_byte"] > 0
    assert run.evaluate(["my vans 三国演义"])["bits_per_byte"] is None
    twin = nnlm_jax.train("ngram", text, tmp_path / "twin", **settings | {"max_vocab": 5})
    with pytest.raises(nnlm_jax.UserError, match="no pieces for '三'"):
        nnlm_jax.compare(run, twin, data=["my vans 三国演义", "car my"])


def word_pieces(pieces):
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {
        "max_input_chars_per_word": 100,
        "vocab": {piece: i for i, piece in enumerate(pieces)},
    }
    decoder = {"type": "WordPiece", "prefix": "##", "cleanup": False}
    parts = {"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model, "decoder": decoder}
    return json.dumps({"version": "1.0", "added_tokens": []} | parts)
