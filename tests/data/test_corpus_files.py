import json

import pytest
from preparing import corpus_of

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.cli import main
from nnlm_jax.config import Rules, TextConfig
from nnlm_jax.data.read.sources import open_source

TEXT = "we can not row </s> # oars </s>"


def conllu(*rows):
    return "".join("\t".join(row.split() + ["_"] * 8) + "\n" for row in rows)


FILES = {
    "conllu": "# text = we cannot row\n"
    + conllu("1 we", "2-3 cannot", "2 can", "3 not", "3.1 go", "4 row")
    + "\n"
    + conllu("1 #", "2 oars"),
    "jsonl": json.dumps({"id": "7", "title": "Boat", "text": "we can not row\n# oars"}),
    "tsv": "1\twe can not row\n2\t# oars\n",
    "csv": "id,text\n1,we can not row\n2,# oars\n",
    "fasttext": "__label__a we can not row\n\n__label__b # oars __label__c\n",
}


@pytest.mark.parametrize("data_format", FILES)
def test_a_format_is_read_when_named_and_never_guessed(read, tmp_path, data_format):
    (file := tmp_path / "part_00").write_text(FILES[data_format])
    assert read(file, data_format=data_format) == read(tmp_path, data_format=data_format) == TEXT
    as_text = read(file, data_format="text").replace(" </s>", "")
    assert as_text.split() == FILES[data_format].split()
    with pytest.raises(UserError, match=f"part_00 is evidently .* --data-format {data_format}"):
        read(file)


@pytest.mark.parametrize("data_format", ["conllu", "tsv"])
def test_a_suffix_names_a_format_except_under_earlier_rules(tmp_path, data_format):
    (file := tmp_path / f"a.{data_format}").write_text(FILES[data_format])
    config = TextConfig(min_count=1, valid_share=0)

    def read(**rules):
        corpus = corpus_of(open_source(file, config, Rules(**rules)), config)
        return " ".join(corpus.vocab.decode(corpus.splits["train"].ids))

    assert read() == TEXT
    earlier = read(published_formats=False)
    assert earlier == "# oars </s>" if data_format == "tsv" else "2-3 cannot _ _" in earlier


def test_a_numbered_sentence_may_have_a_tab_or_a_quotation_mark(read, tmp_path):
    (tmp_path / "a.tsv").write_text('1\twe\trow\n2\t"oars\n3\tboats"\n')
    assert read(tmp_path) == 'we row </s> "oars </s> boats" </s>'


def test_wikiextractors_tags_are_refused(read, tmp_path):
    (tmp_path / "wiki_00").write_text('<doc id="7" url="u" title="Boat">\nBoat\n\nwe row\n</doc>\n')
    with pytest.raises(UserError, match="WikiExtractor.*<doc>.*--json"):
        read(tmp_path)


@pytest.mark.parametrize("text", ["1 we row", "12\t55\n3\t4", "{ we row }", "# we row\nthey too"])
def test_text_that_only_resembles_a_format_is_text(read, tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert read(tmp_path).replace("</s>", "").split() == text.split()


@pytest.mark.parametrize(("data_format", "line"), [("conllu", 11), ("tsv", 3)])
def test_a_damaged_line_is_named(read, tmp_path, data_format, line):
    (tmp_path / "a").write_text(FILES[data_format] + "stray words\n")
    with pytest.raises(UserError, match=f"line {line}: expected"):
        read(tmp_path, data_format=data_format)


def test_a_format_is_not_silently_dropped_for_data_from_python(read):
    with pytest.raises(UserError, match="--data-format is for files"):
        read(["__label__a we row"], data_format="fasttext")


def test_a_classifier_reads_fasttexts_labels(tmp_path):
    (file := tmp_path / "a.train").write_text("__label__hot tea\nice __label__cold\n" * 10)
    run = nnlm_jax.train("classifier", file, tmp_path / "run", epochs=1, dim=4, hidden=4)
    assert run.vocab.classes == ["cold", "hot"] and sorted(run.wv.index_to_key) == ["ice", "tea"]
    assert run.evaluate(file)["texts"] == 20
    file.write_text("__label__hot tea\n__label__hot __label__cold tea\n")
    with pytest.raises(UserError, match="several labels or none in 1 of 2 texts"):
        run.evaluate(file)


def test_the_commands_take_a_format(lines, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own").write_text("".join(f"1\t{line}\n" for line in lines), "utf-8")
    (tmp_path / "other").write_text(FILES["jsonl"])
    for order in "12":
        assert (
            main(f"train ngram --data own --data-format tsv --order {order} --out {order}".split())
            == 0
        )
    run = nnlm_jax.load("1")
    assert "1" not in run.vocab and run.evaluate("own", "valid") == run.evaluate()
    for command in (
        "eval 1 --data",
        "eval 1 --mix 2 --data",
        "compare 1 2 --data",
        "score 1 --by line",
    ):
        assert main([*command.split(), "other"]) == 1
        assert "give --data-format jsonl" in capsys.readouterr().err
        assert main([*command.split(), "other", "--data-format", "jsonl"]) == 0
    assert run.evaluate("other", data_format="jsonl")["predictions"] == len(TEXT.split())
