import jieba
import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.config import TextConfig
from nnlm_jax.data.tokenizer import Tokenizer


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
