import datasets
import numpy as np
import pandas as pd
import pytest

import nnlm_jax
from nnlm_jax.config import RULES, Rules
from nnlm_jax.data.batches.examples import batches
from nnlm_jax.data.batches.texts import ShuffledTexts
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.sources import open_source
from nnlm_jax.models import MODELS

ROWS = {"text": ["so good", "bad\n\nreally", " ", "fine"], "label": ["né", "NA", None, "né"]}
EARLIER = Rules(published_cells=False)
TRAIN = "text,label\nwarm pie,1\ncold soup,0\n"


def read(data, rules=RULES, **settings):
    config = MODELS["classifier"](**{"valid_share": 0} | settings)
    how = Preparation(config, Tokenizer("whitespace", False, rules=rules))
    corpus = how.corpus(open_source(data, config, rules))

    def examples(split):
        texts = " ".join(corpus.vocab.decode(split.ids)).removesuffix(" </s>").split(" </s> ")
        names = np.array(corpus.vocab.classes)
        return list(zip(texts, (names[i].tolist() for i in split.labels), strict=True))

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
        ("a.jsonl", '{"text": "a", "label": {"x": 1}}', "expected a label or a list"),
        ("a.jsonl", '{"text": "a", "label": ["x", null]}', "expected a list of labels"),
        ("a.jsonl", '{"text": "a", "label": [0, 1, 0]}', "a flag for each label"),
        ("a.jsonl", '{"text": "a", "label": []}', "Every list of labels .* is empty"),
        ("a.jsonl", '"a"\n"b"', "has no labels"),
        ("a.txt", "a,yes\nb,no", "has no labels.*--data-format"),
        ("a.txt", "__label__a b\n\nc d", "row 3: the text has no 'label'"),
        ("a.csv", "text,label\na,\nb,yes", "row 1: the text has no 'label'"),
        ("a.csv", "text,label\na,\nb,", "has no labels"),
    ],
)
def test_bad_tables_leave_no_run(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(nnlm_jax.UserError, match=message):
        nnlm_jax.train("classifier", tmp_path / name, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_labels_that_may_be_slips_are_named_and_kept(capsys):
    labels = ["Yes", "yes.", "A+", "A-"] * 2 + ["#DIV/0!"]
    assert [
        label for _, label in read(pd.DataFrame({"text": "a b", "label": labels}))["train"]
    ] == labels
    said = capsys.readouterr().err
    assert "separate classes: 'Yes', 'yes.'\n" in said and "slip: '#DIV/0!'\n" in said


def labels_of(data, rules=RULES):
    return [label for _, label in read(data, rules)["train"]]


def table(labels):
    return [{"text": "a b", "label": label} for label in labels]


def test_a_whole_number_is_one_class_however_it_was_stored():
    rows = table([1, 1.0, "1.0", "-1.0", -1, 1.5])
    assert labels_of(rows) == ["1", "1", "1", "-1", "-1", "1.5"]
    assert labels_of(rows, EARLIER) == ["1", "1.0", "1.0", "-1.0", "-1", "1.5"]


@pytest.mark.parametrize(
    "labels",
    [
        ["3", "7", "3,7"],
        ["3", "5", "12", "3,5", "3,12", "3,27,40"],
        ["3", "7", "3 7"],
        ["joy", "fear", "joy, fear"],
        ["joy", "fear", "fear|joy"],
        ["['joy']", "['fear']", "['joy', 'fear']"],
    ],
)
def test_several_labels_in_a_cell_are_refused(labels):
    with pytest.raises(nnlm_jax.UserError, match="several labels in one cell"):
        read(table(labels))
    assert labels_of(table(labels), EARLIER) == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["Arts, Culture", "Arts", "Sport"],
        ["science", "fiction", "science fiction"],
        ["3", "3,5", "4", "4,5", "5"],
        ["3", "3,4", "3,7", "4"],
        ["3,0", "3,5"],
    ],
)
def test_a_comma_may_be_part_of_one_label(labels, tmp_path):
    assert labels_of(table(labels)) == labels
    labels = [label.replace(" ", "_") for label in labels]
    (tmp_path / "a.txt").write_text("".join(f"__label__{label} a b\n" for label in labels))
    assert labels_of(tmp_path) == labels


def test_a_fasttext_label_that_runs_on_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("__label__good,the soup\n__label__poor,10 pies\n")
    with pytest.raises(nnlm_jax.UserError, match="runs on past a comma.*'good,the'"):
        read(tmp_path)
    assert labels_of(tmp_path, EARLIER) == ["good,the", "poor,10"]


def test_every_form_of_lists_gives_the_same_labels(tmp_path):
    frame = pd.DataFrame({"text": ["a", "b", "c"], "label": [["y", "x"], ["x"], []]})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    names = datasets.List(datasets.ClassLabel(names=["y", "x"]))
    numbered = datasets.Dataset.from_pandas(frame.assign(label=[[0, 1], [1], []]))
    forms = frame, frame.assign(label=frame.label.map(set)), numbered.cast_column("label", names)
    for data in *tmp_path.iterdir(), *forms:
        assert labels_of(data) == [["x", "y"], ["x"], []]
    (file := tmp_path / "a.txt").write_text(
        "__label__y a __label__x\n__label__y__label__x b\n__label__x c"
    )
    assert labels_of(file) == [["x", "y"], ["x", "y"], "x"]


def test_rows_with_lists_that_never_repeat_are_held_out_too():
    rows = [
        {"text": f"row {n}", "label": [f"a{n % 7}", f"b{n % 5}", f"c{n % 6}"]} for n in range(210)
    ]
    assert len(read(rows, valid_share=0.1)["valid"]) == 21


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.csv", "index,text\n0,a pie\n"),
        ("test.csv", "text,label\na pie,-1\na soup,-1\n"),
        ("test.csv", "text,label\na pie,\na soup,\n"),
        ("test.jsonl", '{"text": "a pie", "label": null}'),
        ("test.txt", "a pie\n"),
        ("valid.csv", "text,label\na pie,?\n"),
    ],
)
def test_a_split_with_hidden_labels_is_left_out(tmp_path, capsys, name, content):
    (tmp_path / "train.csv").write_text(TRAIN)
    (tmp_path / name).write_text(content)
    assert read(tmp_path).keys() == {"train"}
    said = capsys.readouterr().err
    assert f"the {name.partition('.')[0]} split is left out" in said and name in said


def test_hidden_labels_give_no_accuracy(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "train.csv").write_text(TRAIN)
    (data / "dev.csv").write_text("text,label\nwarm tart,1\ncold stew,0\n")
    (data / "test.csv").write_text("text,label\nwarm jam,-1\n")
    run = nnlm_jax.train("classifier", data, tmp_path / "run", epochs=1, dim=4)
    assert run.evaluate() == run.evaluate(split="valid")
    for hidden in data, data / "test.csv":
        with pytest.raises(nnlm_jax.UserError, match="None of these texts"):
            run.evaluate(hidden)


def test_minus_one_is_a_class_except_in_a_class_label_column(capsys):
    assert read({"train": table([1, -1]), "test": table([-1])})["test"] == [("a b", "-1")]
    train, test = (
        datasets.Dataset.from_list(table(labels)).cast_column(
            "label", datasets.ClassLabel(names=["no", "yes"])
        )
        for labels in ([1, -1, 0], [-1, -1])
    )
    assert read({"train": train, "test": test}) == {"train": [("a b", "yes"), ("a b", "no")]}
    assert "1 rows have -1" in capsys.readouterr().err
    assert labels_of(train, EARLIER) == ["yes", "-1", "no"]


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
