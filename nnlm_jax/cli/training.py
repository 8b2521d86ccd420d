"""`train` and `sweep`, whose flags are the fields of the model that they are given."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

import nnlm_jax
from nnlm_jax.cli.arguments import parse
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import INSTEAD, check_names, specs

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

nnlm-jax sweep --out runs/baseline --seeds 3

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


ConfigFile = Annotated[
    str | None,
    tyro.conf.arg(
        metavar="FILE",
        help="YAML or JSON with any of these flags, and model; or a run's config.json. Flags win.",
    ),
]
Switch = tyro.conf.FlagCreatePairsOff[bool]


@dataclass(frozen=True, kw_only=True)
class _Shared:
    data: Source = None
    on_epoch: OnEpoch = None
    config: ConfigFile = None


@dataclass(frozen=True, kw_only=True)
class _Training(_Shared):
    out: Out = None
    #: Train the run in --out on to more --epochs or --max-tokens, under its other flags.
    extend: Switch = False


@dataclass(frozen=True, kw_only=True)
class _Sweeping(_Shared):
    #: Lists (a,b,c) make a grid, to which a later command may add values. Ranges (low..high,
    #: log:low..high) need --trials. data=a.txt,b.txt varies the text, under the first one's
    #: tokenizer, vocabulary and defaults.
    search: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME=VALUES...")] = ()
    #: The sweep's folder. By default, runs/sweep-MODEL-DATA.
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    #: Train each setting with this many seeds, and rank by their mean. It can be raised later.
    seeds: int | None = None
    #: How many settings the folder is to have tried in the end, over all workers.
    trials: int | None = None
    #: valid_perplexity; a classifier's valid_accuracy, valid_micro_f1, valid_macro_f1 or
    #: valid_loss; minimal_pairs_accuracy (with --minimal-pairs); analogy_accuracy (with
    #: --analogies); pairs_spearman or pairs_pearson (with --pairs). By default, the first of these
    #: that there is. Or one that --on-epoch gives, lowest first, or as max:NAME highest first.
    metric: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    #: Stop a trial that is behind the median of the finished ones at the same epoch.
    prune: Switch = False
    #: Train this many trials at once, each on its own GPU or its share of the cores.
    workers: int = 1


def train(arguments: Sequence[str]) -> None:
    """Train a model, or resume a run."""
    model, kind, given, own = parse_with_model(_Training, "train", arguments, _TRAINING)

    from nnlm_jax.cli.printing import print_run
    from nnlm_jax.runs.config_files import read_config, warn_of_other_text
    from nnlm_jax.training import hosts

    run = nnlm_jax.train(kind, own.data, own.out, on_epoch=own.on_epoch, extend=own.extend, **given)
    if own.config:
        warn_of_other_text(read_config(Path(own.config).expanduser()), run.spec)
    if hosts.leads():
        print_run(run, model)


def sweep(arguments: Sequence[str]) -> None:
    """Search settings, with a run for each trial."""
    model, kind, given, own = parse_with_model(_Sweeping, "sweep", arguments, _SWEEPING)

    from nnlm_jax.cli.printing import print_sweep
    from nnlm_jax.sweeps.worker import sweep_as

    if own.workers != 1:
        from nnlm_jax.cli.workers import run_workers

        run_workers(arguments, own.workers)  # which leaves only the table to be made
    options = {
        name: value for name, value in vars(own).items() if name not in ("config", "workers")
    }
    options["search"] = _axes(own.search)
    folder = sweep_as(kind, given, **options)
    print_sweep(folder.table(), folder.path, model)


def _axes(search: Sequence[str]) -> dict[str, str]:
    if any("=" not in item for item in search):
        raise UserError("--search takes NAME=VALUES without spaces, as in dim=64,128.")
    axes = dict(item.split("=", 1) for item in search)
    if len(axes) < len(search):
        raise UserError("--search names a setting twice. List its values once, as in dim=64,128.")
    return {_keyword(name): values for name, values in axes.items()}


def parse_with_model(
    options: type, command: str, arguments: Sequence[str], description: str
) -> tuple[str, Any, dict[str, Any], Any]:
    """The model as it was named, its config class, its settings, and the command's `options`."""
    from nnlm_jax.runs.config_files import arguments_in, model_in, read_config
    from nnlm_jax.runs.model_classes import config_class
    from nnlm_jax.runs.resolve import given_settings

    named = bool(arguments) and not arguments[0].startswith("-")
    flags = arguments[named:]
    # A config can't tell a flag that gave the default from no flag.
    typed = {_keyword(each.partition("=")[0]) for each in flags if each[:2] == "--"}
    typed |= {name.removeprefix("no_") for name in typed}
    early = argparse.ArgumentParser(f"nnlm-jax {command}", add_help=False, allow_abbrev=False)
    early.add_argument("--config", type=Path)
    early.add_argument("--out", type=Path)
    paths = early.parse_known_args(flags)[0]
    written = naming = read_config(paths.config.expanduser()) if paths.config else {}
    if "extend" in typed and paths.out and (paths.out.expanduser() / "config.json").exists():
        naming = read_config(paths.out.expanduser()) | written
    kind = config_class(model := arguments[0] if named else model_in(naming))

    written = arguments_in(written, "data" in typed)
    check_names(kind, [*written, *typed & INSTEAD.keys()], [*specs(options), "model"])
    if isinstance(search := written.get("search"), dict):
        axes = {_keyword(str(name)): values for name, values in search.items()}
        written["search"] = [f"{n}={_as_typed(v)}" for n, v in axes.items() if n not in typed]
    own = {n: spec.checked(written.pop(n)) for n, spec in specs(options).items() if n in written}

    def parsed(own: Any, settings: Any) -> Any:
        return own, settings

    for name, fields in {"own": options, "settings": kind}.items():
        parsed.__annotations__[name] = Annotated[fields, tyro.conf.arg(name="")]
    parsed.__defaults__ = (
        options(**own),
        kind.of(written) if written else tyro.MISSING_NONPROP,
    )
    chosen, config = parse(parsed, f"{command} [MODEL]", flags, description=description)
    searched = _axes(vars(chosen).get("search", ()))
    from_file = {name: value for name, value in written.items() if name not in searched}
    from_flags = {name: value for name, value in vars(config).items() if name in typed}
    return model, *given_settings(kind, from_flags, from_file), chosen


def _keyword(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _as_typed(values: Any) -> str:
    return ",".join(map(str, values)) if isinstance(values, list) else str(values)
