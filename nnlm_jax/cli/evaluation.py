"""`eval`, `compare`, `score-pairs`, `course` and `report`: how good a run is."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import Positional

import nnlm_jax
from nnlm_jax.cli.arguments import (
    Format,
    Json,
    Limit,
    Models,
    Out,
    RunPath,
    Step,
    UnicodeErrors,
    VectorsPath,
    table_to,
    vectors_in,
)
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError

MinimalPairs = Annotated[
    str | None,
    tyro.conf.arg(
        metavar="PATH", help="A table of pairs of sentences, a folder of them, or hf:NAME."
    ),
]
Good = Annotated[str, tyro.conf.arg(help="The minimal pairs' column of acceptable sentences.")]
Bad = Annotated[str, tyro.conf.arg(help="Their column of unacceptable ones.")]
Eos = Annotated[bool, tyro.conf.arg(help="Score the </s> after each of the minimal pairs too.")]
OwnText = Annotated[
    tyro.conf.FlagCreatePairsOff[bool],
    tyro.conf.arg(help="Score each run on its own held-out text, as for different languages."),
]

_PERPLEXITY = """\
perplexity   {perplexity:.2f}
bits a byte  {bits} (with unknown words spelt, so it compares over vocabularies)
predictions  {predictions:,} (split: {split})
unknown      {unknown:,}
seen         {share} (of this text, in training)
vocabulary   {vocab_size:,} (perplexities compare only under the same one)
step         {step:,}"""


_MIXTURE = """
weight       {weight:.3f}
alone        {perplexities[0]:.2f}, {perplexities[1]:.2f}"""


_UNSEEN = {
    "unseen_perplexity": "\nunseen       {unseen_perplexity:.2f} (the perplexity of the rest)",
    "unseen_accuracy": "\nunseen       {unseen_accuracy:.1%} (the accuracy on the rest)",
    "unseen_micro_f1": "\nunseen       {unseen_micro_f1:.3f} (the micro-F1 of the rest)",
}


_ACCURACY = "accuracy     {accuracy:.1%} (the majority's share is {majority_share:.1%})\n"
_MICRO_F1 = "micro-F1     {micro_f1:.3f} (at the threshold {threshold:.3f})\n"
_LABELS = """\
macro-F1     {macro_f1:.3f}
loss         {loss:.3f}
texts        {texts:,} (split: {split})
seen         {share} (of this text, in training)
step         {step:,}"""


def evaluate(
    run: VectorsPath,
    data: str | None = None,
    mix: Annotated[str | None, tyro.conf.arg(metavar="RUN2")] = None,
    split: Literal["train", "valid", "validation", "dev", "test"] | None = None,
    encoding: str | None = None,
    column: str | None = None,
    data_format: Format = None,
    label: str | None = None,
    analogies: str | None = None,
    pairs: str | None = None,
    restrict_vocab: int = 300_000,
    minimal_pairs: MinimalPairs = None,
    good: Good = "sentence_good",
    bad: Bad = "sentence_bad",
    by: str | None = None,
    eos: Eos = True,
    step: Step = None,
    json: Json = False,
    model: Models = (),
    limit: Limit = None,
    unicode_errors: UnicodeErrors = "strict",
) -> None:
    """A run's perplexity or accuracy, or its vectors' score on analogies and word pairs.

    Perplexity is exact, over every token and one </s> a line, as KenLM counts.

    With --minimal-pairs: how often the good sentence is the likelier. A tie counts as half.

    For a classifier: its accuracy and F1 on labelled text, and each class's precision and recall.

    With --analogies or --pairs: the word vectors' scores instead, ignoring case, as gensim's.

    Args:
        data: The text, in any form that `train` takes. By default, the source that trained the run.
        mix: Score the mixture with this run, under the weight that is best on validation text.
        split: By default, test, or valid if there is none. Data without splits is scored whole,
            unless this asks for the part that `train` would train or validate on.
        encoding: The files' encoding. By default, UTF-8.
        column: A table's text column. With --pairs, the ratings', by name or by number from 1.
        label: For a classifier, the table's column of labels. By default, the run's.
        analogies: A file with four words a line, under lines such as ": capitals".
        pairs: A file with two words and a rating a line.
        restrict_vocab: Score the vectors of only this many of the most frequent words.
        by: The column that groups the minimal pairs. By default, BLiMP's linguistics_term.
    """
    if minimal_pairs:
        if data or split or label or mix or data_format or column or analogies or pairs:
            raise UserError("Ask for --minimal-pairs and for other scores in separate commands.")
        from nnlm_jax.reports.tables import formatted

        loaded = nnlm_jax.load(run, step, model=model, encoding=(encoding := encoding or "utf-8"))
        groups = loaded.evaluate_minimal_pairs(
            minimal_pairs, by, good, bad, encoding=encoding, eos=eos
        )
        groups = groups.reset_index(names=groups.index.name or "group")
        rows = groups.astype(object).where(groups.notna(), None).to_dict("records")
        print(dumps(rows) if json else formatted(groups, "markdown"))
        return
    if not eos:
        raise UserError("--no-eos is for --minimal-pairs.")
    if analogies or pairs:
        if data or split or label or mix or data_format or (column and not pairs):
            raise UserError(
                "Ask for a perplexity and for the vectors' scores in separate commands."
            )
        from nnlm_jax.vectors.queries import benchmarked

        encoding = encoding or "utf-8"
        wv = vectors_in(
            run, step, model, encoding=encoding, limit=limit, unicode_errors=unicode_errors
        )
        results = benchmarked(wv, analogies, pairs, restrict_vocab, encoding, column)
        if json and pairs:
            log.info(f"{pairs}: ratings from column {results[-1].details}")
        scores = {name: value for result in results for name, value in result.metrics().items()}
        print(dumps(scores) if json else "\n".join(result.summary for result in results))
        return
    if Path(run).is_file() and not data:
        raise UserError(
            f"{run} is a file. For vectors, give --analogies or --pairs; for ARPA, --data."
        )
    loaded = nnlm_jax.load(run, step, model=model, encoding=encoding or "utf-8")
    reading: dict[str, Any] = {"encoding": encoding, "column": column, "data_format": data_format}
    if mix:
        other = nnlm_jax.load(mix, model=model, encoding=encoding or "utf-8")
        result = nnlm_jax.mix(loaded, other, data, split, **reading)
    else:
        result = loaded.evaluate(data, split, label=label, **reading)
    table = _PERPLEXITY + (_MIXTURE if mix else "")
    if "classes" in result:
        table = (_ACCURACY if "accuracy" in result else _MICRO_F1) + _LABELS
    table += "".join(line for name, line in _UNSEEN.items() if name in result)
    bits, seen = result.get("bits_per_byte"), result["seen"]
    shown = {"bits": "none" if bits is None else f"{bits:.4f}"}
    shown["share"] = "not known" if seen is None else f"{seen:.1%}"
    print(dumps(result) if json else table.format(**result, **shown))
    if "classes" in result and not json:
        import pandas as pd

        from nnlm_jax.reports.tables import formatted

        rows = [{"class": name} | scores for name, scores in result["classes"].items()]
        print("\n" + formatted(pd.DataFrame(rows).drop(columns="given"), "markdown"))


def compare(
    runs: Annotated[Positional[list[str]], tyro.conf.arg(metavar="RUN_OR_SWEEP...")],
    data: str | None = None,
    split: Literal["train", "valid", "validation", "dev", "test"] | None = None,
    pairs: str | None = None,
    analogies: str | None = None,
    minimal_pairs: MinimalPairs = None,
    good: Good = "sentence_good",
    bad: Bad = "sentence_bad",
    by: str | None = None,
    eos: Eos = True,
    format: Literal["markdown", "latex", "csv"] = "markdown",
    own_text: OwnText = False,
    where: tyro.conf.FlagCreatePairsOff[bool] = False,
    encoding: str | None = None,
    column: str | None = None,
    data_format: Format = None,
    model: Models = (),
) -> None:
    """One table of runs and sweeps, with whether each differs from the first.

    Runs that differ only in seed are one row. The 95% interval, from low to high, and p cover both
    the seeds and the sample of text.

    Args:
        runs: Folders from `train` or `sweep`, ARPA files, hf:NAME, or with --pairs or --analogies
            files of vectors. The first setting is the baseline.
        data: The text to score. By default, the text that all the runs hold out.
        split: By default, test, or valid if there is none. While you are still choosing, use valid.
        pairs: Compare word vectors on this file of rated pairs.
        analogies: Compare word vectors on this file of analogies.
        by: A column of the minimal pairs, such as BLiMP's UID. Each group then has its own rows.
        format: LaTeX needs the package booktabs.
        where: Also show where the best other language model beats the first: by the words'
            frequency, and the words that gain and lose most, in bits.
        encoding: The files' encoding, and an ARPA file's. By default, UTF-8.
        column: A table's text column, or that of the pairs' ratings.
    """
    from nnlm_jax.analysis.comparison import Comparison, extremes
    from nnlm_jax.evaluation.texts import TextChoice
    from nnlm_jax.reports.tables import formatted

    text = TextChoice(data, split, encoding, column, data_format)._asdict()
    comparison = Comparison(
        runs, pairs, analogies, model, minimal_pairs, good, bad, own_text, by, eos, **text
    )
    tables = [comparison.table()]
    if where:
        tables += [comparison.gains("frequency"), extremes(comparison.gains("word"))]
        log.info(f"the gains are of {comparison.rivals}")
    elif comparison.has_gains:
        log.info("--where shows which words the difference comes from")
    print("\n\n".join(formatted(table, format) for table in tables))


def score_pairs(
    run: RunPath,
    minimal_pairs: Annotated[Positional[str], tyro.conf.arg(metavar="PAIRS")],
    good: Good = "sentence_good",
    bad: Bad = "sentence_bad",
    eos: Eos = True,
    out: Out = None,
    encoding: str = "utf-8",
    step: Step = None,
    model: Models = (),
) -> None:
    """The minimal pairs' own table, with each sentence's log10 score, and which are correct.

    Args:
        minimal_pairs: A table of pairs of sentences, a folder of them, or hf:NAME.
        encoding: The files' encoding, and an ARPA file's.
    """
    loaded = nnlm_jax.load(run, step, model=model, encoding=encoding)
    write = table_to(out, [*loaded.inputs, minimal_pairs])
    write(loaded.score_pairs(minimal_pairs, good, bad, encoding=encoding, eos=eos))


def course(
    measure: Annotated[Positional[str], tyro.conf.arg(metavar="FILE.py:FUNCTION")],
    runs: Annotated[Positional[list[str]], tyro.conf.arg(metavar="RUN_OR_SWEEP...")],
    out: Out = None,
    model: Models = (),
) -> None:
    """A table of a measure at each checkpoint and snapshot of every run.

    Args:
        measure: It is given each run at each step, and returns a number or a dict of them.
        runs: Folders from `train` or `sweep`.
    """
    from nnlm_jax.runs.model_classes import imported

    write = table_to(out, [*runs, measure.rpartition(":")[0]])
    write(nnlm_jax.course(imported(measure), *runs, model=model))


def report(
    runs: Annotated[Positional[list[str]], tyro.conf.arg(metavar="RUN_OR_SWEEP...")],
    out: Annotated[str, tyro.conf.arg(metavar="FILE")] = "report.html",
    data: str | None = None,
    own_text: OwnText = False,
    model: Models = (),
) -> None:
    """Draw runs or a sweep in one HTML file that works offline.

    It has their curves and settings, a sweep's scores, some predictions, and a map of the words.

    Args:
        runs: Folders from `train` or `sweep`. The map is of the first, or of the sweep's best.
        out: The HTML file to write.
        data: The text on which to compare them. By default, the text that they all validate on.
    """
    nnlm_jax.report(*runs, out=out, model=model, data=data, own_text=own_text)
