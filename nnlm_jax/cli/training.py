"""`train` and `sweep`, whose flags are the fields of the model that they are given."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

import nnlm_jax
from nnlm_jax.cli.arguments import parse
from nnlm_jax.support.errors import UserError

_TRAINING = """\
Train a model. The same command again resumes it.

nnlm-jax train    (on the built-in text)

nnlm-jax train --data book.txt --tokenizer words --lowercase

nnlm-jax train nnlm --data ptb/ --min-count 1 --out runs/ptb

nnlm-jax train skipgram --data corpus.txt    (each model has its own --help)

nnlm-jax train ideas.py:Conv --width 2    (a model of your own)
"""


_SWEEPING = """\
Search settings. Each trial is a run in DIR. The same command again goes on, or adds a worker.

nnlm-jax sweep --out runs/grid --search dim=32,64 dropout=0.1,0.3

nnlm-jax sweep --data ptb/ --out runs/rate --search learning-rate=log:1e-3..3e-2 --trials 12 --prune

nnlm-jax sweep skipgram --data corpus.txt --pairs rated.tsv --out runs/words --search window=2,5,10
"""


_SOURCES = (
    "A file (text, CSV, TSV, JSON or Parquet; plain, .gz, .bz2 or .xz), a folder, .zip or .tar of "
    "them (train, valid and test in a name mark the splits), a folder from save_to_disk, or "
    "hf:OWNER/NAME[:CONFIG]. By default, the built-in text, or that of --init-from."
)


Source = Annotated[str | None, tyro.conf.arg(metavar="SOURCE", help=_SOURCES)]


Out = Annotated[str | None, tyro.conf.arg(metavar="RUN", help="By default, runs/MODEL-DATA.")]
OnEpoch = Annotated[
    str | None,
    tyro.conf.arg(
        metavar="FILE.py:FUNCTION",
        help="It is given each epoch's run, and returns a dict of numbers to log.",
    ),
]


def train(arguments: Sequence[str]) -> None:
    """Train a model, or resume a run."""
    began = time.monotonic()

    def options(
        data: Source = None, out: Out = None, on_epoch: OnEpoch = None, *, settings: Any
    ) -> Any:
        return settings, data, out, on_epoch

    model, request, (data, out, on_epoch) = _parse(options, "train", arguments, _TRAINING)

    from nnlm_jax.cli.printing import print_run
    from nnlm_jax.runs.own_metrics import callback
    from nnlm_jax.runs.trainer import train_as
    from nnlm_jax.training import hosts

    run = train_as(request, data, out, callback(on_epoch), began)
    if hosts.leads():
        print_run(run, model)


def sweep(arguments: Sequence[str]) -> None:
    """Search settings, with a run for each trial."""

    def options(
        search: Annotated[list[str], tyro.conf.arg(metavar="NAME=VALUES...")],
        out: Annotated[str, tyro.conf.arg(metavar="DIR")],
        data: Source = None,
        trials: int | None = None,
        metric: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
        prune: tyro.conf.FlagCreatePairsOff[bool] = False,
        on_epoch: OnEpoch = None,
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
                first of these that there is. Or one that --on-epoch gives, which ranks lowest
                first, or as max:NAME highest first.
            prune: Stop a trial that is behind the median of the finished ones at the same epoch.
        """
        if any("=" not in item for item in search):
            raise UserError("--search takes NAME=VALUES without spaces, as in dim=64,128.")
        axes = dict(item.split("=", 1) for item in search)
        if len(axes) < len(search):
            raise UserError(
                "--search names a setting twice. List its values once, as in dim=64,128."
            )
        rest = {"trials": trials, "metric": metric, "prune": prune, "on_epoch": on_epoch}
        return settings, axes, out, data, rest

    model, request, (axes, out, data, rest) = _parse(options, "sweep", arguments, _SWEEPING)

    from nnlm_jax.cli.printing import print_sweep

    named = model if model == request.name else request.kind
    print_sweep(nnlm_jax.sweep(named, axes, out, data, **rest | request.given), Path(out), model)


def _parse(
    options: Callable[..., Any], command: str, arguments: Sequence[str], description: str
) -> tuple[str, Any, list[Any]]:
    """The model as the first argument may name it, the request, and the rest of `options`."""
    from nnlm_jax.runs.request import Request

    named = bool(arguments) and not arguments[0].startswith("-")
    model, flags = (arguments[0], arguments[1:]) if named else ("nnlm", arguments)
    request = Request.of(model, {})
    options.__annotations__["settings"] = Annotated[request.kind, tyro.conf.arg(name="")]
    config, *rest = parse(options, f"{command} [MODEL]", flags, description=description)
    # The config can't tell a flag that gave the default from no flag.
    typed = {each[2:].partition("=")[0].replace("-", "_") for each in flags if each[:2] == "--"}
    given = {name: value for name, value in vars(config).items() if {name, f"no_{name}"} & typed}
    return model, request.giving(given), rest
