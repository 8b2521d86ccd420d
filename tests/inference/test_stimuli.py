import io
import json
import math

import numpy as np
import pandas as pd
import pytest
import tokenizers

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.data.fit.tokenizer import Tokenizer

BITS = -math.log2(10)


def bits(run, text, eos=False):
    return run.score(text, eos=eos) * BITS


def test_each_sentence_stands_alone_and_keeps_its_place(run, corpus, lines, tmp_path):
    across = nnlm_jax.train("ngram", corpus, tmp_path, across_lines=True)
    texts = [lines[0], "", ["the", "zebra"], "the boy\nthe crew", " ", lines[0]]
    for model in (run, across):
        assert model.scores(iter(texts)) == pytest.approx([*map(model.score, texts)], abs=1e-5)
        assert model.scores([]).shape == (0,)
    assert run.scores(pd.Series([np.nan])) == pytest.approx([run.score("")])
    with pytest.raises(UserError, match="list of texts"):
        run.scores("the girl")


def test_a_number_is_charged_for_each_unknown_word(run):
    texts = ["the girl", "the gril", "x y"]
    plain = run.scores(texts, unknown_penalty=False)
    assert run.scores(texts, -1) - plain == pytest.approx([0, -1, -2])
    with pytest.raises(UserError, match="below 0"):
        run.scores(texts, 3)


@pytest.mark.parametrize("tokenizer", ["whitespace", "words", "chars", "hf"])
def test_a_word_has_what_it_adds_to_the_words_before(lines, tmp_path, tokenizer):
    if tokenizer == "hf":
        pieces = ["?", "▁the", "▁girl", "▁open", "ed", "▁her", "▁", "book", "s", ","]
        hf = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 0))
        marks = tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")
        hf.normalizer = tokenizers.normalizers.Sequence([*marks])
        hf.decoder = tokenizers.decoders.Metaspace()
        hf.save(str(tmp_path / "tokenizer.json"))
        tokenizer = f"hf:{tmp_path / 'tokenizer.json'}"
    run = nnlm_jax.train("ngram", lines, tmp_path / "run", tokenizer=tokenizer, lowercase=True)
    words = ["The", "girl", "opened", "her", "books,", "the"]
    table = run.surprisal(["", "  ".join(words)])
    assert table.word.tolist() == words and table.position.tolist() == [1, 2, 3, 4, 5, 6]
    texts = [" ".join(words[:n]) for n in range(1, 7)]
    totals = np.array([bits(run, text) for text in texts])
    if tokenizer not in ("whitespace", "words"):  # where a word's tokens don't say that it ends
        for n, text in enumerate(texts):
            following = run.predict(text, len(run.vocab))
            totals[n] -= math.log2(sum(p for w, p in following if w == "</s>" or w[0] in " ▁"))
    assert table.surprisal.cumsum().tolist() == pytest.approx(totals, abs=1e-4)
    unknown = [] if tokenizer.startswith("hf") else ["books,"]  # a tokenizer's pieces are all known
    assert table.word[table.unknown].tolist() == unknown and set(table.line) == {2}


def test_a_phrase_counts_with_its_first_word(tmp_path, capsys):
    text = [f"w{i} new york w{i + 1}" for i in range(20)] * 2
    run = nnlm_jax.train("ngram", text, tmp_path, phrases=True, phrase_threshold=3)
    found = run.surprisal(["w1 new york w2"]).surprisal
    assert (
        found.isna().tolist() == [False, False, True, False] and "'york'" in capsys.readouterr().err
    )
    assert found.sum() == pytest.approx(bits(run, "w1 new york w2"))


def test_a_table_keeps_its_columns(run):
    frame = pd.DataFrame({"position": [7, 8], "sentence": ["the girl", "the zebra"]}, index=[5, 3])
    lines = run.surprisal(frame, by="line")
    assert lines[["position", "sentence"]].equals(frame) and lines.unknown.tolist() == [False, True]
    assert lines.surprisal.tolist() == pytest.approx([bits(run, s, True) for s in frame.sentence])
    tokens = run.surprisal(frame, by="token")
    assert tokens.token.tolist() == ["the", "girl", "</s>", "the", "zebra", "</s>"]
    assert tokens.position_given.tolist() == [7] * 3 + [8] * 3 and "surprisal" not in frame


def test_words_in_rows_come_back_in_their_order(run, lines, tmp_path, capsys):
    words = run.surprisal([f"{line} {line}" for line in lines[:3]])
    rows = words[["word", "line", "position"]].sample(frac=1, random_state=0)
    scored = run.surprisal(rows, group="line", order="position")
    pd.testing.assert_frame_equal(scored[words.columns], words.loc[rows.index], atol=1e-4)

    rows.to_csv(tmp_path / "a.tsv.xz", sep="\t", index=False)
    flags = ["--column", "word", "--group", "line", "--order", "position"]
    assert main(["score", str(run.path), str(tmp_path / "a.tsv.xz"), *flags]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t")
    pd.testing.assert_frame_equal(
        printed, scored.reset_index(drop=True), atol=1e-4, check_dtype=False
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"order": "zone"}, "Two rows of one text"),
        ({"group": "story"}, "no column 'story'"),
        ({"group": "item", "order": "word"}, "needs numbers"),
        ({"group": "gappy"}, "empty cell"),
        ({"group": "item", "by": "line"}, "--by word"),
        ({"by": "sentence"}, "token, word or line"),
    ],
    ids=str,
)
def test_a_doubtful_table_is_refused(run, options, cause):
    rows = pd.DataFrame(
        {"word": ["the", "the"], "item": [1, 2], "zone": [1, 1], "gappy": [1, None]}
    )
    with pytest.raises(UserError, match=cause):
        run.surprisal(rows, **options)


def test_natural_stories_works_as_it_is(run, shared, capsys):
    stories = shared / "data" / "natural-stories.tsv.xz"
    assert main(["score", str(run.path), str(stories), "--group", "item", "--order", "zone"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t", keep_default_na=False)
    story = table[table["item"] == 1].sort_values("zone")
    assert len(table) == 10_256 and not table.zone.is_monotonic_increasing
    assert story.surprisal.sum() == pytest.approx(bits(run, " ".join(story.word)), 1e-5)


@pytest.mark.parametrize("by", ["token", "word", "line"])
@pytest.mark.parametrize("name", ["in.txt", "in.jsonl"])
def test_a_file_is_scored_in_parts_as_it_is_whole(
    run, lines, tmp_path, monkeypatch, capsys, by, name
):
    texts = [*lines[:5], "", *lines[5:9]]
    rows = [
        {"text": text, "unknown": 1} | ({"late": 2} if n > 7 else {})
        for n, text in enumerate(texts)
    ]
    (file := tmp_path / name).write_text(
        "\n".join(texts if name == "in.txt" else map(json.dumps, rows)), "utf-8"
    )
    expected = run.surprisal(texts if name == "in.txt" else pd.DataFrame(rows), by=by)
    capsys.readouterr()
    monkeypatch.setattr("nnlm_jax.inference.streaming._CHARACTERS_AT_ONCE", 60)
    assert (
        main(
            [
                "score",
                str(run.path),
                str(file),
                "--by",
                by,
                "--out",
                str(out := tmp_path / "out.csv"),
            ]
        )
        == 0
    )
    found = pd.read_csv(out).fillna({"text": ""})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-4)
    assert capsys.readouterr().err.count("_given") == (name == "in.jsonl")


def regions(run, *cells):
    return run.surprisal(pd.DataFrame({"word": cells, "item": 1}), "word", group="item").surprisal


@pytest.mark.parametrize("tokenizer", ["bpe", "chars"])
def test_a_region_joins_the_one_before(lines, tmp_path, tokenizer):
    text = [line.replace(" her", ", her") for line in lines]
    run = nnlm_jax.train("ngram", text, tmp_path, tokenizer=tokenizer)
    found = regions(run, "the girl", "sang", ", her", "(", "song", "##s", ").")
    words = run.surprisal(["the girl sang, her (songs)."]).surprisal
    sums = [found[0], found[1:3].sum(), found[3:].sum()]
    assert sums == pytest.approx([words[:2].sum(), words[2:4].sum(), words[4]], abs=1e-4)

    following = run.predict("the girl sang,", len(run.vocab))
    join = run.spec.tokenizer.join
    ends = sum(p for w, p in following if w == "</s>" or join([",", w])[1].isspace())
    comma = bits(run, "the girl sang,") - bits(run, "the girl sang") - math.log2(ends)
    assert regions(run, "the girl sang", ",")[1] == pytest.approx(comma, abs=1e-4)
    spaced = run.surprisal(["the girl , .5"]).surprisal
    assert regions(run, "the", "girl", " ,", ".5").tolist() == pytest.approx(spaced.tolist())


@pytest.mark.parametrize("tokenizer", ["bpe", "whitespace"])
def test_a_model_of_split_text_keeps_its_spaces(lines, tmp_path, tokenizer):
    text = [line.replace(" her", " , her") for line in lines]
    run = nnlm_jax.train("ngram", text, tmp_path, tokenizer=tokenizer)
    expected = run.surprisal(["the girl sang , her"]).surprisal.tolist()
    assert regions(run, "the", "girl", "sang", ",", "her").tolist() == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["ByteLevel", "Metaspace", "WordPiece", "BPEDecoder"])
def test_a_tokenizer_needs_no_decoder(tmp_path, kind):
    marks = {
        "WordPiece": {"continuing_subword_prefix": "##"},
        "BPEDecoder": {"end_of_word_suffix": "</w>"},
    }.get(kind, {})
    forms = ["{}", "##{}"] if kind == "WordPiece" else ["{}", "{}</w>"]
    pieces = [form.format(c) for form in forms for c in "Ġ▁thegirlsanoy"]
    model = {"type": "BPE", "vocab": {x: i for i, x in enumerate(pieces)}, "merges": []} | marks
    options = {"add_prefix_space": False, "trim_offsets": True}
    step = {"type": kind} | (options if kind == "ByteLevel" else {"replacement": "▁"})
    recipe = {"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"} if marks else step}
    (file := tmp_path / "tokenizer.json").write_text(json.dumps(recipe))
    tokenizer = Tokenizer(f"hf:{file}", False)
    assert tokenizer.join(tokenizer("the girl sang")) == "the girl sang"
