"""The command line. Each command is a function whose signature and docstring are its --help."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence

from nnlm_jax.cli import cache, evaluation, meaning, queries, training
from nnlm_jax.cli.arguments import parse
from nnlm_jax.support.compilation import cache_programs_in_this_process
from nnlm_jax.support.console import inert_lines, quieten_orbax
from nnlm_jax.support.errors import UserError

_EPILOGUE = """\
the models, for `train MODEL` and `sweep MODEL`:
  of language     nnlm (the default), lbl, hlbl, lstm, transformer, llama, ngram
  of words        skipgram, cbow, subword, glove, cw, huang, ppmi
  of labels       classifier
  of your own     FILE.py:CLASS

start with:
  nnlm-jax train                                        on the built-in text, offline
  nnlm-jax train --data corpus.txt --tokenizer words    on your own
  nnlm-jax COMMAND --help                               for a command's flags
"""

# These find their flags once they know the model. The others' are their signatures.
_TRAINERS: dict[str, Callable[..., None]] = {
    "train": training.train,
    "sweep": training.sweep,
    "change": meaning.change,
    "bootstrap": meaning.bootstrap,
}
_COMMANDS: dict[str, Callable[..., int | None]] = _TRAINERS | {
    "eval": evaluation.evaluate,
    "compare": evaluation.compare,
    "course": evaluation.course,
    "predict": queries.predict,
    "score": queries.score,
    "score-pairs": evaluation.score_pairs,
    "sample": queries.sample,
    "classify": queries.classify,
    "similar": queries.similar,
    "export": queries.export,
    "report": evaluation.report,
    "cache": cache.cache,
}


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        arguments = sys.argv[1:]
        quieten_orbax()
        cache_programs_in_this_process()
        # Searching the libraries' objects for garbage would take a second, mostly at the exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        _drop_output()
        return 128 + 13  # SIGPIPE, which Windows lacks
    except (UserError, OSError) as error:
        print(f"error: {inert_lines(str(error))}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:  # it is on the disk that is full
            _drop_output()
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _drop_output() -> None:
    """Else Python would fail to write it again as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(arguments: Sequence[str]) -> int:
    """Runs the command, and returns its exit status."""
    parser = argparse.ArgumentParser(
        "nnlm-jax",
        usage="nnlm-jax COMMAND ...",
        description="Fixed-window neural language models, and word vectors.",
        epilog=_EPILOGUE,
        formatter_class=argparse.RawTextHelpFormatter,
        add_help=False,
        exit_on_error=False,
    )
    parser.add_argument("-h", "--help", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="store_true", help="Print the version.")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND, one of:")
    for name, function in _COMMANDS.items():
        commands.add_parser(name, help=(function.__doc__ or "").partition("\n")[0])
    try:
        chosen, unknown = parser.parse_known_args(arguments[:1])
    except argparse.ArgumentError:
        unknown = [*arguments]
    if unknown:
        raise UserError(f"There is no command {unknown[0]!r}. See nnlm-jax --help.")
    if chosen.version:
        from importlib.metadata import version

        print(f"nnlm-jax {version('nnlm-jax')}")
    elif chosen.command is None:
        parser.print_help()
    elif chosen.command in _TRAINERS:
        _TRAINERS[chosen.command](arguments[1:])
    else:
        return parse(_COMMANDS[chosen.command], chosen.command, arguments[1:]) or 0
    return 0
