import datasets
import numpy as np
import pandas as pd
import pytest
from preparing import corpus_of

import nnlm_jax
from nnlm_jax.data.batches.examples import batches
from nnlm_jax.data.batches.texts import ShuffledTexts
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.models import MODELS

ROWS = {"text": ["so good", "bad\n\nreally", " ", "fine"], "label": ["né", "NA", None, "né"]}


def read(data, **settings):
    config = MODELS["classifier"](**{"valid_share": 0} | settings)
    corpus = corpus_of(data, config, Tokenizer("whitespace", False))

    def examples(split):
        texts = " ".join(corpus.vocab.decode(split.ids)).removesuffix(" </s>").split(" </s> ")
        return list(zip(texts, (corpus.vocab.classes[i] for i in split.labels), strict=True))

    return {name: examples(split) for name, split in corpus.splits.items()}


def test_every_form_of_table_gives_a_line_a_row(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "typed.csv").write_text(
        '\ufeff Label ;review\r\nne\u0301 ;so good\r\n NA;"bad\r\nreally"\r\n;\r\nné;fine', "utf-8"
    )
    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["né", "NA"])}
    numbered = datasets.Dataset.from_dict(ROWS, datasets.Features(features))
    for data in [*tmp_path.iterdir(), frame, numbered]:
        assert read(data) == {"train": [("so good", "né"), ("bad really", "NA"), ("fine", "né")]}


def test_other_labels_on_the_same_text_are_other_data():
    rows = [{"text": "a", "x": 0, "y": 1}, {"text": "b", "x": 1, "y": 0}]
    assert read(rows, label="x")["train"] == [("a", "0"), ("b", "1")]
    assert read(rows, label="y")["train"] == [("a", "1"), ("b", "0")]


@pytest.mark.parametrize("phrases", [False, True])
def test_each_class_gives_its_share_to_validation(phrases):
    labels = np.random.default_rng(0).permutation(["a"] * 80 + ["b"] * 20 + ["c"]).tolist()
    rows = [(f"{label} row{i}" + " x" * (i % 3), label) for i, label in enumerate(labels)]
    table = [{"text": f"{text} " + text[0] * 2, "label": label} for text, label in rows]
    found = read(table, valid_share=0.1, phrases=phrases)
    assert sorted(label for _, label in found["valid"]) == ["a"] * 8 + ["b"] * 2
    assert len(found["train"]) == 91
    assert all(text[0] == text[-1] == label for text, label in found["train"] + found["valid"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,yes\nb,yes", "only the class 'yes'"),
        ("a.csv", "text,label\na,yes\nb,", "row 2: the text has no 'label'"),
        ("a.csv", "text,stars\na,1\nb,2", "Choose one of 'text', 'stars' with --label"),
        (
            "a.csv",
            "text,label\n" + "".join(f"a,{i}\n" for i in range(30)),
            "too many to be classes",
        ),
        ("a.csv", "text,label\n", "has no text"),
        ("a.csv", "label\nyes\nno", "has no column that could be 'text'"),
        ("a.jsonl", '{"text": "a", "label": ["x", "y"]}', "needs one label"),
        ("a.jsonl", '"a"\n"b"', "has no labels"),
        ("a.txt", "a,yes\nb,no", "has no labels"),
    ],
)
def test_bad_tables_leave_no_run(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(nnlm_jax.UserError, match=message):
        nnlm_jax.train("classifier", tmp_path / name, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_labels_that_may_be_slips_are_named_and_kept(capsys):
    labels = ["Yes", "yes.", "1", "1.0", "A+", "A-"] * 2 + ["#DIV/0!"]
    assert [
        label for _, label in read(pd.DataFrame({"text": "a b", "label": labels}))["train"]
    ] == labels
    said = capsys.readouterr().err
    assert "separate classes: '1', '1.0', 'Yes', 'yes.'\n" in said and "slip: '#DIV/0!'\n" in said


def test_a_short_text_is_whole_and_a_long_one_sampled_evenly():
    texts = ShuffledTexts.of(np.int32([2, 3, 1, *range(10, 22), 1]), [0, 1], 4, 3, seed=0)
    seen = set()
    for epoch in range(20):
        batch = {name: array[0] for name, array in batches(texts, epoch, 1).items()}
        assert batch["weight"].tolist() == [1, 1, 0]
        short, long = batch["words"][np.argsort(batch["label"][:2])]
        assert short.tolist() == [2, 3, 0, 0] and np.diff(long).tolist() == [3, 3, 3]
        seen |= set(long)
    assert seen == set(range(10, 22))
