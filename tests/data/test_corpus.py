import os

import pytest

from nnlm_jax import UserError


def test_the_vocabulary_comes_from_training_alone(prepare):
    corpus = prepare({"train": ["b a <unk> a", "c c c"], "test": ["a z <unk>"]}, min_count=2)
    assert corpus.vocab.tokens == ["<unk>", "</s>", "c", "a"]
    assert corpus.vocab.counts.tolist() == [2, 2, 3, 2]
    test = corpus.splits["test"]
    assert (test.ids.tolist(), test.unknown) == ([3, 0, 0, 1], 2)


def test_max_vocab_breaks_ties_by_spelling(prepare):
    for line in ("d c b a z z", "z a b z c d"):
        assert prepare([line], max_vocab=4).vocab.tokens == ["<unk>", "</s>", "z", "a"]


def test_min_count(prepare):
    assert prepare(["a a b"], min_count=None).vocab.tokens[2:] == ["a"]
    assert prepare(["a b"], min_count=None).vocab.tokens[2:] == ["a", "b"]
    with pytest.raises(UserError, match="--min-count 3 .* highest count is 2"):
        prepare(["a a b"], min_count=3)


def test_penn_treebank_counts_as_in_the_literature(prepare, shared):
    corpus = prepare(shared / "data" / "ptb")
    assert len(corpus.vocab) == 10_000
    assert [len(corpus.splits[name].ids) for name in ("valid", "test")] == [73_760, 82_430]


def test_the_cache_goes_by_content(read, tmp_path, monkeypatch):
    (path := tmp_path / "a.txt").write_text("Old text")
    stat = path.stat()
    assert read(path) == "Old text </s>"
    assert read(path, lowercase=True) == "old text </s>"
    path.write_text("New text")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read(path) == "New text </s>"

    monkeypatch.setattr("nnlm_jax.data.read._write", pytest.fail)
    monkeypatch.delattr("nnlm_jax.data.corpus.Preparation.stages")
    assert read(path.rename(tmp_path / "moved.txt")) == "New text </s>"


def test_ids_are_a_view_of_a_memory_mapped_dataset(prepare):
    split = prepare(["a b"]).splits["train"]
    assert split.dataset.cache_files and not split.ids.flags.owndata
    assert list(split.dataset["id"]) == split.ids.tolist() == [2, 3, 1]


@pytest.mark.parametrize("copies", [1, 2])
def test_text_without_spaces_gets_a_warning(prepare, capsys, copies):
    text = [f"女孩打开了{n}本书。" for n in range(50)] * copies + ["再见"] * 2
    prepare(text, min_count=None)
    assert "--tokenizer chars or --tokenizer jieba" in capsys.readouterr().err
    prepare(text, min_count=None, tokenizer="chars")
    assert "warning" not in capsys.readouterr().err
