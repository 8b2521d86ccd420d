"""Models of `transformers`, beside that library's own loss. The quick tests build a tiny one."""

import json
import math
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tokenizers
from scipy import stats

import nnlm_jax

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")

SIZES = {"vocab_size": 300, "bos_token_id": 0, "eos_token_id": 0}


@pytest.fixture(scope="module")
def tokenizer(lines):
    empty = transformers.GPT2Tokenizer(vocab={"<|endoftext|>": 0}, merges=[])
    return empty.train_new_from_iterator(lines, 300)


@pytest.fixture(scope="module")
def folder(tokenizer, tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    folder = tmp_path_factory.mktemp("tiny")
    config = transformers.GPT2Config(**sizes, **SIZES | {"vocab_size": len(tokenizer)})
    for part in transformers.GPT2LMHeadModel(config), tokenizer:
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tiny(folder):
    return nnlm_jax.load(f"hf:{folder}")


def ids_of(tokenizer, line):
    inner = tokenizer(line, split_special_tokens=True)["input_ids"]
    return [tokenizer.bos_token_id, *inner, tokenizer.eos_token_id]


def own_score(run, tokenizer, line):
    ids = torch.tensor([ids_of(tokenizer, line)])
    loss = run.model.module(ids, labels=ids).loss.item()
    return -loss * (ids.numel() - 1) / math.log(10)


def log_y(run, ids):
    return run.model.module(torch.tensor([ids])).logits[0].log_softmax(1).detach().numpy()


def test_scores_are_the_librarys_own_loss_in_any_batch(tiny, tokenizer):
    texts = ["the girl opened her books", "the", "a <unk>", "zèb 猫", "<|endoftext|>"]
    expected = [own_score(tiny, tokenizer, text) for text in texts]
    np.testing.assert_allclose(tiny.scores(texts), expected, atol=1e-4)
    assert tiny.score(f"  {texts[0]} ") == pytest.approx(expected[0], abs=1e-4)
    size = sum(len(text.encode()) + 1 for text in texts)
    bits = -sum(expected) * math.log2(10) / size
    assert tiny.evaluate(texts)["bits_per_byte"] == pytest.approx(bits, 1e-4)


def test_a_revision_reaches_every_part(folder, tiny, monkeypatch):
    asked = []

    def from_the_hub(original, name, *arguments, **options):
        if name == "owner/name":
            asked.append(options.pop("revision"))
        return original(folder, *arguments, **options)

    for kind in (
        transformers.AutoConfig,
        transformers.AutoModelForCausalLM,
        transformers.AutoTokenizer,
    ):
        monkeypatch.setattr(kind, "from_pretrained", partial(from_the_hub, kind.from_pretrained))
    assert nnlm_jax.load("hf:owner/name@step1000").score("the") == tiny.score("the")
    assert asked == ["step1000"] * 3
    with pytest.raises(nnlm_jax.UserError, match="a folder, so it has no revision step1"):
        nnlm_jax.load(f"hf:{folder}@step1")


def test_a_long_text_is_read_in_halves(tiny, tokenizer, lines):
    ids = ids_of(tokenizer, text := " ".join(lines[:5]))
    assert len(ids) > 33
    starts = [max((n - 8) // 8 * 8, 0) for n in range(len(ids) - 1)]
    expected = [log_y(tiny, ids[s : n + 1])[-1, ids[n + 1]] for n, s in enumerate(starts)]
    found = tiny.surprisal([text], by="token")["surprisal"]
    np.testing.assert_allclose(found * -math.log(2), expected, atol=1e-4)


def test_a_word_has_its_space_its_end_and_its_entropy(tiny, tokenizer):
    ids = ids_of(tokenizer, "the girls")
    each, pieces = log_y(tiny, ids), tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    begins = [tokenizer.decode([i])[0].isspace() or i == 0 for i in range(len(pieces))]
    ends, first = np.exp(each)[:, begins].sum(1), len(ids_of(tokenizer, "the")) - 2
    p = np.exp(each[np.arange(len(ids) - 1), ids[1:]])
    words = [p[:first].prod() * ends[first], p[first:-1].prod() * ends[-2] / ends[first]]
    found = tiny.surprisal(["the girls"], entropy=True)
    np.testing.assert_allclose(found["surprisal"], -np.log2(words), atol=1e-3)
    entropies = stats.entropy(np.exp(each[[0, first]]), base=2, axis=1)
    np.testing.assert_allclose(found["entropy"], entropies, atol=1e-4)
    word, probability = tiny.predict("the ", 1)[0]
    assert (word, probability) == (
        pieces[each[first].argmax()],
        pytest.approx(np.exp(each[first].max())),
    )
    hidden = tiny.model.module.base_model(torch.tensor([ids]))[0][0, 1:-1].detach()
    np.testing.assert_allclose(tiny.states(["a b c d", "the girls"])[1], hidden, atol=1e-4)


def test_it_stands_in_one_table_with_a_run(tiny, folder, run, unseen):
    table = nnlm_jax.compare(run, f"hf:{folder}", data=unseen[:60])
    alone = [each.evaluate(unseen[:60])["bits_per_byte"] for each in (run, tiny)]
    assert table["bits_per_byte"].tolist() == pytest.approx(alone, 1e-4)
    assert table["parameters"][1] == tiny.model.module.num_parameters()
    pairs = pd.DataFrame({"sentence_good": unseen[:30], "sentence_bad": unseen[30:60]})
    wins = np.sign(tiny.scores(unseen[:30]) - tiny.scores(unseen[30:60])).mean() / 2 + 0.5
    table = nnlm_jax.compare(run, tiny, minimal_pairs=pairs)
    assert table["minimal_pairs_accuracy"][1] == pytest.approx(wins)


def test_what_it_cant_answer_is_refused(tiny, run):
    for question, said in [
        (lambda: tiny.wv, "has no word vectors"),
        (lambda: nnlm_jax.Mixture([run, tiny]), "different vocabularies"),
        (lambda: tiny.score("the girl", bos=False), "needs a first token"),
        (lambda: tiny.score(["the", "zebra"]), "as a string"),
        (lambda: tiny.evaluate(), "--data"),
    ]:
        with pytest.raises(nnlm_jax.UserError, match=said):
            question()


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("BertForMaskedLM", "changes with later tokens"),
        ("BertModel", "lacks the weights"),
        ("T5Model", "an encoder and a decoder"),
    ],
)
def test_a_model_that_is_not_causal_is_refused(kind, said, tokenizer, tmp_path):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = getattr(transformers, kind)
    for part in model(model.config_class(vocab_size=300, **sizes)), tokenizer:
        part.save_pretrained(tmp_path)
    with pytest.raises(nnlm_jax.UserError, match=f"not a causal language model: .*{said}"):
        nnlm_jax.load(f"hf:{tmp_path}")


def test_no_code_of_a_models_own_is_run(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(nnlm_jax.UserError, match="can't be loaded"):
        nnlm_jax.load(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_run_imports_no_pytorch(run):
    code = (
        "import sys, nnlm_jax; nnlm_jax.load(sys.argv[1]).score('a'); exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, run.path], check=True)


@pytest.mark.slow
def test_a_real_model():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name := "distilbert/distilgpt2")
    except OSError:
        pytest.skip("the Hub can't be reached")
    real = nnlm_jax.load(f"hf:{name}")
    texts = ["Katherine can't help herself.", "Katherine can't help himself.", "No."]
    expected = [own_score(real, tokenizer, text) for text in texts]
    np.testing.assert_allclose(real.scores(texts), expected, atol=1e-4)
    assert real.predict("She was born in the United", 1)[0][0] == "ĠStates"


def layout(folder, template="$A", config=(), own=(), past_table=(), decoder=True):
    """A tiny model whose tokenizer has that template, and `own` special tokens."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *"Ġabct", "Ġa", "Ġc", "at"]
    merges = [("Ġ", "a"), ("Ġ", "c"), ("a", "t")]
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(pieces)}, merges))
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = tokenizers.decoders.ByteLevel() if decoder else None
    bpe.add_special_tokens(pieces[:4])
    bpe.add_tokens(list(past_table))
    special = [(piece, i) for i, piece in enumerate(pieces[:4])]
    bpe.post_processor = tokenizers.processors.TemplateProcessing(template, None, special)
    own = {"bos_token": "<s>", "eos_token": "</s>"} | dict(own)
    tokenizer = transformers.TokenizersBackend(tokenizer_object=bpe, **own)
    return saved(folder, tokenizer, len(pieces), **dict(config))


def saved(folder, tokenizer, vocab_size, **ids):
    torch.manual_seed(0)
    sizes = {"n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    ids = {"bos_token_id": 0, "eos_token_id": 2} | ids
    config = transformers.GPT2Config(vocab_size=vocab_size, **sizes, **ids)
    for part in transformers.GPT2LMHeadModel(config), tokenizer:
        part.save_pretrained(folder)
    return nnlm_jax.load(f"hf:{folder}")


def loss_of(run, ids, first=1):
    """The log10 probability of the ids from `first` on, by the library's own loss."""
    labels = torch.tensor([[-100] * first + ids[first:]])
    loss = run.model.module(torch.tensor([ids]), labels=labels).loss.item()
    return -loss * (len(ids) - first) / math.log(10)


A_CAT = [5, 10, 11]


@pytest.mark.parametrize(
    ("options", "before", "end"),
    [
        ({"own": {"bos_token": "<|end|>", "eos_token": "<|end|>"}}, [0], 2),  # past the table
        ({"own": {"pad_token": "[PAD]"}, "past_table": ["cat"]}, [0], 2),
        ({"template": "</s> $A"}, [2], 2),  # XGLM
        ({"template": "<pad> <s> $A"}, [1, 0], 2),  # GLM
        ({"own": {"bos_token": None}, "config": {"bos_token_id": 1}}, [1], 2),  # Qwen
        ({"own": {"bos_token": None}, "config": {"bos_token_id": 5}}, [2], 2),  # a stale default
        ({"own": {"eos_token": None}, "config": {"eos_token_id": [1, 2]}}, [0], 1),
    ],
    ids=str,
)
def test_the_first_and_last_tokens_are_the_models_own(tmp_path, options, before, end):
    run = layout(tmp_path, **options)
    expected = loss_of(run, [*before, *A_CAT, end], len(before))
    assert run.score("a cat") == pytest.approx(expected, abs=1e-4)
    following = np.exp(log_y(run, [*before, 5])[-1])
    assert run.predict("a", 1)[0][1] == pytest.approx(following.max(), abs=1e-5)
    assert np.isfinite(run.surprisal(["a cat"], entropy=True)["surprisal"]).all()


def test_the_first_token_can_be_named(tmp_path):
    expected = loss_of(layout(tmp_path, "<s> $A"), [1, *A_CAT, 2])
    named = nnlm_jax.load(f"hf:{tmp_path}", first_token="<pad>")
    assert named.score("a cat") == pytest.approx(expected, abs=1e-4)
    with pytest.raises(nnlm_jax.UserError, match="no token '<go>'.*'<pad>'"):
        nnlm_jax.load(f"hf:{tmp_path}", first_token="<go>")


def test_each_segment_begins_with_the_templates_token(tmp_path):
    run, ids = layout(tmp_path, "<s> $A"), [0, *A_CAT, *[9, 10, 11] * 12, 2]
    starts = [max((n - 8) // 8 * 8, 0) for n in range(len(ids) - 1)]
    expected = [log_y(run, [0, *ids[s + 1 : n + 1]])[-1, ids[n + 1]] for n, s in enumerate(starts)]
    found = run.surprisal([" ".join(["a cat"] * 13)], by="token")["surprisal"]
    np.testing.assert_allclose(found * -math.log(2), expected, atol=1e-4)


def test_words_end_alike_without_a_decoder(tmp_path):
    both = [layout(tmp_path / str(has), decoder=has) for has in (True, False)]
    pd.testing.assert_frame_equal(*(run.surprisal(["a cat bat"]) for run in both))


def test_a_bert_tokenizers_text_lies_between_cls_and_sep(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "我", "吃", "##吃"]
    tokenizer = transformers.BertTokenizer(vocab={x: i for i, x in enumerate(pieces)})
    run = saved(tmp_path, tokenizer, len(pieces), bos_token_id=None, eos_token_id=None)
    assert run.score("我吃") == pytest.approx(loss_of(run, [2, 5, 6, 3]), abs=1e-4)
    each = np.exp(log_y(run, [2, 5]))
    first = each[0, 5] * (1 - each[1, [1, 7]].sum())  # all but [UNK] and ##吃 begin a word
    assert run.surprisal(["我 吃"])["surprisal"][0] == pytest.approx(-math.log2(first), abs=1e-4)


def test_mpt_is_read_within_its_own_limit(tokenizer, tmp_path, lines):
    config = transformers.MptConfig(d_model=8, n_heads=2, n_layers=1, max_seq_len=16, **SIZES)
    for part in transformers.MptForCausalLM(config), tokenizer:
        part.save_pretrained(tmp_path)
    run = nnlm_jax.load(f"hf:{tmp_path}")
    assert run.model.window == 16 and np.isfinite(run.score(" ".join(lines[:5])))


def test_a_pairs_line_break_is_read_as_published(tiny, tokenizer):
    turns = [f"the girl{gap}opened her books" for gap in ("\n", " ")]
    first_wins = own_score(tiny, tokenizer, turns[0]) > own_score(tiny, tokenizer, turns[1])
    table = tiny.evaluate_minimal_pairs([{"sentence_good": turns[0], "sentence_bad": turns[1]}])
    assert table.accuracy.tolist() == [first_wins]
