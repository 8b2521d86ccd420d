import json
import shutil

import jieba
import pytest
import tokenizers

import nnlm_jax
from nnlm_jax.data.fit.tokenizer import Tokenizer


@pytest.mark.parametrize(
    ("name", "text", "tokens"),
    [
        ("whitespace", "Don't  stop, now.\n", "Don't stop, now."),
        ("words", "Don't re-run 3.14, (now).", "Don't re-run 3.14 , ( now ) ."),
        ("words", "हिन्दी भाषा।", "हिन्दी भाषा ।"),
        ("words", "a<unk>, b", "a <unk> , b"),
        ("words", "แมว\u200bกิน \u200fنعم Kinder\xadgarten", "แมว กิน نعم Kindergarten"),
        ("words", 'צה״ל צה"ל ג׳ירפה וכו׳ "כן"', 'צה״ל צה"ל ג׳ירפה וכו׳ " כן "'),
        ("words", "❤\ufe0f\u200d🔥 \u200c می\u200cروم", "❤ 🔥 می\u200cروم"),
        ("jieba", "女孩\u200b打开\u200e", "女孩 打开"),
        ("chars", " ab \t c\n", "a b ▁ c"),
        ("chars", "cafe\u0301 <unk> x", "c a f é ▁ <unk> ▁ x"),
        ("chars", "<s> 女孩。 </s>\n", "<s> 女 孩 。 </s>"),
        ("jieba", "女孩打开了 电脑。", "女孩 打开 了 电脑 。"),
    ],
)
def test_tokens(name, text, tokens):
    assert Tokenizer(name, lowercase=False)(text) == tokens.split()


def test_token_lists_are_normalised_but_not_split():
    assert Tokenizer("chars", True)(["New York", "CAFE\u0301"]) == ["new york", "café"]


def test_each_sequence_ends_once_wherever_the_pieces_are_cut():
    pieces = ["<s> a </s>", " \n", "\n", "b </s> </s> <s> c", " d"]
    stream = Tokenizer("whitespace", False).stream(pieces)
    assert sum(stream, []) == ["a", "</s>", "b", "</s>", "c", "d", "</s>"]


@pytest.mark.slow
def test_a_run_keeps_its_hugging_face_tokenizer_and_never_truncates(tmp_path, lines, small):
    pieces = ["[UNK]", "the", "girl", "open", "##ed", "book", "##s"]
    hf = tokenizers.Tokenizer(tokenizers.models.WordPiece({p: i for i, p in enumerate(pieces)}))
    hf.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    hf.decoder = tokenizers.decoders.WordPiece()
    (tmp_path / "hf").mkdir()
    cut = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    recipe = json.loads(hf.to_str()) | {"truncation": cut}
    (tmp_path / "hf" / "tokenizer.json").write_text(json.dumps(recipe))

    nnlm_jax.train(data=lines, out=tmp_path / "run", tokenizer=f"hf:{tmp_path / 'hf'}", **small)
    shutil.rmtree(tmp_path / "hf")
    run = nnlm_jax.load(tmp_path / "run")
    assert set(run.vocab) == {"<unk>", "</s>", *pieces[1:]}
    assert run.predict("the girl open")[0][0] == "##ed"
    assert run.sample("the girl opened books", length=0) == "the girl opened books"


def test_a_dotted_capital_i_is_lower_cased_to_i(tmp_path):
    text = ["İzmir I\u0307zmir izmir güzel"] * 9
    run = nnlm_jax.train("ppmi", text, tmp_path, lowercase=True, dim=1)
    assert run.wv.index_to_key == ["izmir", "güzel"] and "İZMİR" in run.wv


def test_a_run_keeps_the_words_that_jieba_was_taught(tmp_path, monkeypatch):
    jieba.initialize()
    (tmp_path / "a.txt").write_text("他买了小红电脑\n" * 9, "utf-8")

    def train(name):
        return nnlm_jax.train("ngram", tmp_path / "a.txt", tmp_path / name, tokenizer="jieba")

    assert "小红电脑" not in train("before").vocab
    with monkeypatch.context() as patch:
        patch.setattr(jieba.dt, "FREQ", dict(jieba.dt.FREQ))
        patch.setattr(jieba.dt, "total", jieba.dt.total)
        jieba.add_word("小红电脑")
        assert "小红电脑" in train("taught").vocab
        assert not nnlm_jax.load(tmp_path / "before").full_scores("小红电脑")[0][2]
    assert len(nnlm_jax.load(tmp_path / "taught").full_scores("小红电脑")) == 2
