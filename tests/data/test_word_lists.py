import json

import jieba
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.config import TextConfig
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.fit.word_lists import vocabulary_in


def tokenizer(tmp_path, name, **lists):
    for setting, content in lists.items():
        (tmp_path / setting).write_bytes(content.encode() if isinstance(content, str) else content)
    files = {setting: tmp_path / setting for setting in lists}
    return Tokenizer.of(TextConfig(tokenizer=name, lowercase=True, **files))


@pytest.mark.parametrize(
    ("name", "lists", "text", "tokens"),
    [
        (
            "jieba",
            {"user_dict": "\ufeff孔明 99 nr\r\n\r\nAI\n"},
            "孔明曰main的AI",
            "孔明 曰 main 的 ai",
        ),
        (
            "chars",
            {"user_dict": "孔明\n孔明灯", "stopwords": "明\n我们"},
            "我们孔明灯明孔明",
            "孔明灯 孔明",
        ),
        ("chars", {"stopwords": "a\nt"}, "it's a cat't", "i ' s ▁ c '"),
        ("words", {"user_dict": "C++", "stopwords": "The\n,"}, "the C++, abc++", "c++ abc + +"),
        ("whitespace", {"stopwords": "the\n#"}, "The other # thé", "other thé"),
    ],
)
def test_listed_words_stand_alone_or_go(tmp_path, name, lists, text, tokens):
    assert tokenizer(tmp_path, name, **lists)(text) == tokens.split()


@pytest.mark.parametrize(
    "content",
    [
        '["a","an","of"]',
        json.dumps(["of", "a", "an"], indent=1),
        " | Articles, prepositions, and so on.\n |\n\na an   | articles\nof\n |to\n",
        "# Articles, prepositions, and so on.\n#\na\nan  # before a vowel\nof\n",
    ],
)
def test_stopwords_are_read_as_they_are_published(tmp_path, capsys, content):
    found = tokenizer(tmp_path, "whitespace", stopwords=content)
    assert found("a cup of | # to an end") == ["cup", "|", "#", "to", "end"]
    assert found.lists.dropped == ("a", "an", "of") and not capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        "the 41\n# 17\n| 9\n7 3\n",
        "the\t0\r\n#\t-3.5\r\n|\t-4.25\r\n7\t-1e-05\r\n",
        "     41 the\n     17 #\n      9 |\n      3 7\n",
        '{"the": 0, "#": 1, "|": 2, "7": 3}',
    ],
)
def test_a_vocabulary_may_have_counts_or_ids(tmp_path, content):
    (tmp_path / "vocab").write_bytes(content.encode())
    assert vocabulary_in(tmp_path / "vocab") == ["the", "#", "|", "7"]


def test_marks_of_punctuation_start_no_comment_and_no_json(tmp_path):
    marks = ["[", '"', '"', "|", "#", "the"]
    assert {*tokenizer(tmp_path, "words", stopwords="\n".join(marks)).lists.dropped} == {*marks}


def test_a_stopword_with_a_space_drops_such_a_token(tmp_path, capsys):
    found = tokenizer(tmp_path, "whitespace", stopwords="là\ncho nên\n")
    assert "'cho nên' (from line 2)" in capsys.readouterr().err
    assert found("là cho nên") == ["cho", "nên"] and found(["là", "cho nên", "mưa"]) == ["mưa"]


@pytest.mark.parametrize("name", ["jieba", "chars"])
@pytest.mark.parametrize("entry", ["Red Hat公司 30", "云长\t4x"])
def test_an_entry_that_cannot_be_used_is_left_out(tmp_path, capsys, name, entry):
    found = tokenizer(tmp_path, name, user_dict=f"孔明 20 nr\n{entry}\n玄德\t5\n")
    assert found.lists.whole == ("孔明", "玄德") and "line 2" in capsys.readouterr().err


def test_a_count_of_zero_splits_a_word_as_in_jieba(tmp_path, monkeypatch):
    """杭研 is in no dictionary: jieba's HMM makes it."""
    text, entries = "他在网易杭研大厦看中华人民共和国的abc", "中华人民共和国 0\n杭研 0 nz\nabc 0\n"
    before, found = jieba.lcut(text), tokenizer(tmp_path, "jieba", user_dict=entries)(text)
    assert jieba.lcut(text) == before and {"杭研", "中华人民共和国"} <= {*before} - {*found}
    monkeypatch.setattr(jieba.finalseg, "Force_Split_Words", set())
    (peer := jieba.Tokenizer()).load_userdict(entries.splitlines())
    assert found == peer.lcut(text)


def test_a_run_keeps_its_zero_counts_and_an_earlier_runs_pair_of_lists_opens(tmp_path):
    (path := tmp_path / "dict.txt").write_text("天气预报 0\n", "utf-8")
    text, out = ["我看天气预报", "他看天气"] * 9, tmp_path / "run"
    nnlm_jax.train("ngram", text, out, order=1, tokenizer="jieba", user_dict=path)
    path.unlink()
    assert len(nnlm_jax.load(out).full_scores("天气预报", eos=False)) == 2
    (out / "word-lists.json").write_text(json.dumps([["天气预报"], []]))
    assert len(nnlm_jax.load(out).full_scores("天气预报", eos=False)) == 1


def test_jiebas_own_dictionary_is_left_alone(tmp_path):
    tokenizer(tmp_path, "jieba", user_dict="孔明\n明曰")("孔明曰")
    assert jieba.lcut("孔明曰") == ["孔明曰"] and not jieba.get_FREQ("明曰")


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"stopwords": "的".encode("gbk")}, "not UTF-8"),
        ({"stopwords": "a\nthe, an, of"}, "line 2"),
        ({"stopwords": "the,an,of"}, "line 1"),
        ({"user_dict": "\n"}, "no words"),
        ({"stopwords": "the an of"}, "line 1: expected one word a line"),
        ({"stopwords": "['the', 'an', 'of']"}, "line 1: expected one word a line"),
        ({"stopwords": '{"en": ["the"]}'}, "no list of words"),
        ({"stopwords": '["the", "of"'}, "not valid JSON"),
        ({"user_dict": "new york"}, "line 1: expected one word"),
    ],
)
def test_a_list_that_would_do_nothing_is_refused(tmp_path, lists, cause):
    with pytest.raises(UserError, match=cause):
        tokenizer(tmp_path, "words", **lists)


def test_the_run_keeps_its_lists_and_the_cache_sees_an_edit(corpus, tmp_path):
    for word in ("the", "girl"):
        (path := tmp_path / "stop.txt").write_text(word)
        nnlm_jax.train("ngram", corpus, tmp_path / word, order=1, stopwords=path)
    path.unlink()
    first, second = (nnlm_jax.load(tmp_path / word) for word in ("the", "girl"))
    assert "the" not in first.vocab and "the" in second.vocab and "girl" not in second.vocab
    assert first.score("the girl") == first.score("girl") and first.evaluate()["unknown"] == 0


def test_unspaced_text_is_told_of_the_tokenizers(tmp_path):
    with pytest.raises(UserError, match="leaves no word.*chars.*jieba"):
        nnlm_jax.train("cbow", ["孔明曰不可", "玄德大喜"], tmp_path)
