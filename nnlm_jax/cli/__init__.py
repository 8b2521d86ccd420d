"""The command line. Each command is a function whose signature and docstring are its --help."""

import csv
import io
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import Positional

import nnlm_jax
from nnlm_jax.support.console import inert, quieten_orbax
from nnlm_jax.support.errors import UserError

_OVERVIEW = """\
usage: nnlm-jax COMMAND ...

Fixed-window neural language models, and word vectors.

  train     train a model, or resume a run
  eval      a run's perplexity or accuracy, or its vectors' score on analogies and word pairs
  predict   the likeliest next words after a prompt
  score     each token's surprisal in a file
  sample    let a run write
  similar   the nearest words, or the answer to an analogy
  classify  a classifier's labels for a text
  export    write word vectors, or an n-gram model, for other programs
  sweep     search settings, with a run for each trial
  report    draw runs or a sweep in one HTML file

The models, for `train MODEL` and `sweep MODEL`:

  of language     nnlm (the default), lbl, hlbl, ngram
  of words        skipgram, cbow, subword, glove, cw, huang, ppmi
  of labels       classifier

Start with

  nnlm-jax train                                        on the built-in text, offline
  nnlm-jax train --data corpus.txt --tokenizer words    on your own
  nnlm-jax COMMAND --help                               for a command's flags
"""

_TRAINING = """\
Train a model. The same command again resumes it.

nnlm-jax train    (on the built-in text)

nnlm-jax train --data book.txt --tokenizer words --lowercase

nnlm-jax train nnlm --data ptb/ --min-count 1 --out runs/ptb

nnlm-jax train skipgram --data corpus.txt    (each model has its own --help)
"""

_SWEEPING = """\
Search settings. Each trial is a run in DIR. The same command again goes on, or adds a worker.

nnlm-jax sweep --out runs/grid --search dim=32,64 dropout=0.1,0.3

nnlm-jax sweep --data ptb/ --out runs/rate --search learning-rate=log:1e-3..3e-2 --trials 12 --prune

nnlm-jax sweep skipgram --data corpus.txt --pairs rated.tsv --out runs/words --search window=2,5,10
"""

_SOURCES = (
    "A file (text, CSV, TSV, JSON Lines or Parquet; plain, .gz, .bz2 or .xz), a folder of them "
    "(train, valid and test in a name mark the splits), a folder from save_to_disk, or "
    "hf:OWNER/NAME[:CONFIG]. By default, the built-in text."
)

_PERPLEXITY = """\
perplexity   {perplexity:.2f}
predictions  {predictions:,} (split: {split})
unknown      {unknown:,}
vocabulary   {vocab_size:,} (perplexities compare only under the same one)
step         {step:,}"""
_MIXTURE = """
weight       {weight:.3f}
alone        {perplexities[0]:.2f}, {perplexities[1]:.2f}"""
_ACCURACY = """\
accuracy     {accuracy:.1%}
loss         {loss:.3f}
texts        {texts:,} (split: {split})
step         {step:,}"""

Source = Annotated[str | None, tyro.conf.arg(metavar="SOURCE", help=_SOURCES)]
Out = Annotated[str | None, tyro.conf.arg(metavar="RUN", help="By default, runs/MODEL-DATA.")]
RunPath = Annotated[Positional[str], tyro.conf.arg(metavar="RUN", help="A folder from `train`.")]
VectorsPath = Annotated[
    Positional[str],
    tyro.conf.arg(metavar="RUN_OR_VECTORS", help="A folder from `train`, or a file of vectors."),
]
Step = Annotated[int | None, tyro.conf.arg(help="The checkpoint to use. By default, the best.")]
Json = Annotated[tyro.conf.FlagCreatePairsOff[bool], tyro.conf.arg(help="Print JSON.")]


def train(arguments: Sequence[str]) -> None:
    began = time.monotonic()

    def options(data: Source = None, out: Out = None, *, settings: Any) -> Any:
        return data, out, settings

    model, (data, out, settings) = _parse_training(options, "train", arguments, _TRAINING)

    from nnlm_jax.cli.printing import print_outcome
    from nnlm_jax.runs.trainer import train_as
    from nnlm_jax.training import hosts

    run = train_as(model, settings, data, out, began)
    if hosts.leads():
        print_outcome(run)


def sweep(arguments: Sequence[str]) -> None:
    def options(
        search: Annotated[list[str], tyro.conf.arg(metavar="NAME=VALUES...")],
        out: Annotated[str, tyro.conf.arg(metavar="DIR")],
        data: Source = None,
        trials: int | None = None,
        metric: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
        prune: tyro.conf.FlagCreatePairsOff[bool] = False,
        *,
        settings: Any,
    ) -> Any:
        """
        Args:
            search: Lists (a,b,c) make a grid. Ranges (low..high, log:low..high) need --trials.
            out: The sweep's folder.
            trials: How many trials the folder is to have in the end, over all workers.
            metric: valid_perplexity; a classifier's valid_accuracy or valid_loss; analogy_accuracy
                (with --analogies); pairs_spearman or pairs_pearson (with --pairs). By default, the
                first of these that there is.
            prune: Stop a trial that is behind the median of the finished ones at the same epoch.
        """
        if any("=" not in item for item in search):
            raise UserError("--search takes NAME=VALUES without spaces, as in dim=64,128.")
        axes = dict(item.split("=", 1) for item in search)
        if len(axes) < len(search):
            raise UserError(
                "--search names a setting twice. List its values once, as in dim=64,128."
            )
        given = {k: v for k, v in vars(settings).items() if v != getattr(type(settings), k)}
        return axes, out, data, {"trials": trials, "metric": metric, "prune": prune} | given

    model, (axes, out, data, rest) = _parse_training(options, "sweep", arguments, _SWEEPING)

    from nnlm_jax.cli.printing import print_sweep

    print_sweep(nnlm_jax.sweep(model, axes, out, data, **rest), Path(out))


def evaluate(
    run: VectorsPath,
    data: str | None = None,
    mix: Annotated[str | None, tyro.conf.arg(metavar="RUN2")] = None,
    split: Literal["train", "valid", "validation", "dev", "test"] | None = None,
    encoding: str | None = None,
    column: str | None = None,
    label: str | None = None,
    analogies: str | None = None,
    pairs: str | None = None,
    restrict_vocab: int = 300_000,
    step: Step = None,
    json: Json = False,
) -> None:
    """Exact perplexity, over every token and one </s> a line, as KenLM counts.

    For a classifier: its accuracy on labelled text.

    With --analogies or --pairs: the word vectors' scores instead, ignoring case, as gensim's.

    Args:
        data: The text, in any form that `train` takes. By default, the source that trained the run.
        mix: Score the mixture with this run, under the weight that is best on validation text.
        split: By default, test, or valid if there is none. Data without splits is scored whole.
        encoding: The files' encoding. By default, UTF-8.
        column: A table's text column.
        label: For a classifier, the table's column of labels. By default, the run's.
        analogies: A file with four words a line, under lines such as ": capitals".
        pairs: A file with two words and a rating a line.
        restrict_vocab: Score the vectors of only this many of the most frequent words.
    """
    if analogies or pairs:
        if data or split or column or label or mix:
            raise UserError(
                "Ask for a perplexity and for the vectors' scores in separate commands."
            )
        results = _vectors(run, step, encoding)._benchmark(
            analogies, pairs, restrict_vocab, encoding or "utf-8"
        )
        scores = {name: value for result in results for name, value in result.metrics().items()}
        print(dumps(scores) if json else "\n".join(map(str, results)))
        return
    if Path(run).is_file():
        raise UserError(f"{run} is a file. To score its vectors, give --analogies or --pairs.")
    loaded = nnlm_jax.load(run, step)
    scoring = partial(nnlm_jax.mix, loaded, mix) if mix else partial(loaded.evaluate, label=label)
    result = scoring(data, split, encoding=encoding, column=column)
    table = _ACCURACY if "accuracy" in result else _PERPLEXITY + _MIXTURE * bool(mix)
    print(dumps(result) if json else table.format(**result))


def predict(
    run: RunPath, prompt: Positional[str] = "", top: int = 10, step: Step = None, json: Json = False
) -> None:
    """The likeliest next tokens, with their probabilities. </s> is the end of the line.

    Args:
        prompt: The start of a line, in quotation marks, e.g. "the girl opened her".
        top: How many to show.
    """
    _print_ranking(nnlm_jax.load(run, step).predict(prompt, top), json)


def score(run: RunPath, file: Positional[str], encoding: str = "utf-8", step: Step = None) -> None:
    """A TSV with a row for each token and </s>: line, position, token, surprisal in bits.

    Args:
        file: Plain text, with a sequence on each line; - is standard input.
        encoding: The file's encoding.
    """
    from nnlm_jax.analysis.surprisal import surprisals

    table = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    for *token, bits in surprisals(nnlm_jax.load(run, step), Path(file), encoding):
        table.writerow([*token, f"{bits:.5f}"])


def sample(
    run: RunPath,
    prompt: Positional[str] = "",
    seed: int | None = None,
    temperature: float = 1.0,
    length: int = 100,
    step: Step = None,
) -> None:
    """Write a line, by drawing one token after another. <unk> is never drawn.

    Args:
        prompt: The start of the line, in quotation marks.
        seed: The same seed gives the same line. By default, another each time.
        temperature: Below 1 is safer, above 1 wilder; 0 always takes the likeliest token.
        length: The most tokens to add.
    """
    print(inert(nnlm_jax.load(run, step).sample(prompt, seed, temperature, length)))


def similar(
    run: VectorsPath,
    words: Positional[list[str]],
    minus: tuple[str, ...] = (),
    top: int = 10,
    encoding: str = "utf-8",
    step: Step = None,
    json: Json = False,
) -> None:
    """The nearest words by cosine. For an analogy: nnlm-jax similar RUN king woman --minus man

    Args:
        words: The words whose vectors are added.
        minus: The words whose vectors are subtracted.
        top: How many to show.
        encoding: A vector file's encoding.
    """
    if top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    _print_ranking(_vectors(run, step, encoding).most_similar(words, minus, top), json)


def classify(run: RunPath, text: Positional[str], step: Step = None, json: Json = False) -> None:
    """A classifier's labels for a text, with their probabilities.

    Args:
        text: In quotation marks, e.g. "a warm and funny film".
    """
    _print_ranking(nnlm_jax.load(run, step).classify(text), json)


def export(
    run: VectorsPath,
    file: Positional[str],
    format: Literal["word2vec", "word2vec-bin", "glove", "projector", "arpa"] | None = None,
    encoding: str = "utf-8",
    step: Step = None,
) -> None:
    """Write the word vectors, or an n-gram model as ARPA, to a file in UTF-8.

    Args:
        file: The file to write. A name in .gz, .bz2 or .xz compresses it.
        format: By default, word2vec-bin for a name with .bin, and else word2vec. projector, for
            TensorBoard, also writes the words to a .metadata.tsv beside it.
        encoding: The encoding of a vector file that is being converted.
    """
    _opened(run, step, encoding).export(file, format)


def report(
    runs: Annotated[Positional[list[str]], tyro.conf.arg(metavar="RUN_OR_SWEEP...")],
    out: Annotated[str, tyro.conf.arg(metavar="FILE")] = "report.html",
) -> None:
    """One HTML file that works offline: curves, settings, a sweep's scores, a map of the words.

    Args:
        runs: Folders from `train` or `sweep`. The map is of the first, or of the sweep's best.
        out: The file to write.
    """
    nnlm_jax.report(*runs, out=out)


_QUERIES: dict[str, Callable[..., None]] = {
    "eval": evaluate,
    "predict": predict,
    "score": score,
    "sample": sample,
    "similar": similar,
    "classify": classify,
    "export": export,
    "report": report,
}


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        arguments = sys.argv[1:]
        quieten_orbax()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does
    command, *rest = arguments or ["--help"]
    try:
        if command in ("-h", "--help"):
            print(_OVERVIEW, end="")
        elif command == "train":
            train(rest)
        elif command == "sweep":
            sweep(rest)
        elif command in _QUERIES:
            _parse(_QUERIES[command], command, rest)
        else:
            raise UserError(f"There is no command {command!r}. See nnlm-jax --help.")
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _opened(path: str, step: int | None, encoding: str | None) -> "nnlm_jax.Run | nnlm_jax.Vectors":
    if Path(path).expanduser().is_dir():
        return nnlm_jax.load(path, step)
    return nnlm_jax.load_vectors(path, encoding or "utf-8")


def _vectors(path: str, step: int | None, encoding: str | None) -> "nnlm_jax.Vectors":
    opened = _opened(path, step, encoding)
    return opened if isinstance(opened, nnlm_jax.Vectors) else opened.wv


def _parse_training(
    options: Callable[..., Any], command: str, arguments: Sequence[str], description: str
) -> tuple[str, Any]:
    """The model that the first argument may name, and `options` with its flags as `settings`."""
    from nnlm_jax.models import config_class

    named = bool(arguments) and not arguments[0].startswith("-")
    model = arguments[0] if named else "nnlm"
    options.__annotations__["settings"] = Annotated[config_class(model), tyro.conf.arg(name="")]
    return model, _parse(options, f"{command} [MODEL]", arguments[named:], description=description)


def _print_ranking(ranking: list[tuple[str, float]], json: bool) -> None:
    print(dumps(ranking) if json else "\n".join(f"{inert(word)}\t{x:.4g}" for word, x in ranking))


def _parse(
    function: Callable[..., Any], name: str, arguments: Sequence[str], **options: Any
) -> Any:
    return tyro.cli(
        function,
        prog=f"nnlm-jax {name}",
        args=arguments,
        config=(tyro.conf.DisallowNone,),
        **options,
    )
