"""`resolve`: from what the user has given to a `Setup`. Every setting's precedence is decided here.

From the highest to the lowest:

1. flags and keywords
2. a config instance, or the file of --config
3. the run that the folder holds: all its settings under --extend, and else its `kept_on_resume`
4. the run of --init-from, and the dimensions of --init-vectors. A value above must agree with
   those of their settings that shape the weights
5. the defaults, of which some depend on the text and the devices
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nnlm_jax.config import PLACEMENT, path_of
from nnlm_jax.data.corpus import Corpus, training_corpus
from nnlm_jax.data.sketch import Hashes
from nnlm_jax.data.sources import Data, Source, open_source
from nnlm_jax.data.text import RULES
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.word_choice import VocabUse
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.fit import fit
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import Kind, ModelLike, blame, config_class, config_of, name_of
from nnlm_jax.runs.restore import folder_of
from nnlm_jax.runs.run import Run, load
from nnlm_jax.runs.setup import Setup, suits_a_kernel
from nnlm_jax.runs.shared_words import corpus_of
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.runs.splits import own_corpus, sketches_of
from nnlm_jax.runs.warm_start import (
    WarmStart,
    open_vectors,
    row_names,
    rows_by_id,
    vectors_as_setting,
)
from nnlm_jax.support.compilation import caching_programs
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.machine import cores
from nnlm_jax.support.settings import specs
from nnlm_jax.training import hosts
from nnlm_jax.training.devices import Devices, find_devices, within_memory
from nnlm_jax.training.metrics import tensorboard_writer

Settings = dict[str, Any]

# The settings that go with a parent's text.
_READING = {"encoding", "data_format", "column", "train_share", "valid_share", "label"}
_GROUPING = {"group", "order"}
_FINE_TUNING_SLOWDOWN = 4


def given_settings(
    model: ModelLike, keywords: Mapping[str, Any], file: Mapping[str, Any] | None = None
) -> tuple[Kind, Settings]:
    """The model's config class, and levels 1 and 2: all that the user has said."""
    kind = config_class(model)
    instance = {name: getattr(model, name) for name in specs(kind)} if type(model) is kind else {}
    given = {**(file or {}), **instance, **keywords}
    if "init_vectors" in given:
        given["init_vectors"] = vectors_as_setting(given["init_vectors"])
    return kind, given


@within_memory()
@caching_programs()
def resolve(
    kind: Kind,
    given: Settings,
    data: Data | Source,
    folder: RunFolder,
    extend: bool = False,
    rules: int = RULES,
    own_loop: bool = False,
) -> Setup:
    """It writes nothing to the folder, except that it trains a model's first stage there.

    A run that has neither a checkpoint nor a parent reads its text under the version `rules`.
    """
    started = time.monotonic()
    folder.check_usable()
    saved = folder.saved_run(kind)
    if extend:
        _check_extensible(kind, saved, data, folder)
    settings = with_saved(kind, given, saved.config.as_saved() if saved else {}, extend)

    # A resumed run has its weights, so it needs neither its parent's nor the file of vectors.
    parent, vectors = parent_of(kind, settings, saved), None
    if parent:
        settings = _with_parent(kind, settings, parent, own_text=data is None)
    if file := settings.get("init_vectors"):
        vectors = None if saved else open_vectors(str(file))
        dim = saved.config.dim if saved else vectors.vector_size  # type: ignore[union-attr]
        if parent and dim != parent.config.dim:
            raise UserError(
                f"--init-vectors needs {parent.config.dim} dimensions, as --init-from has."
            )
        settings = _fixed(kind, settings, {"dim": dim}, "--init-vectors")
    config: Any = config_of(kind, settings)
    devices = _devices_for(config)
    parent_run = load(config.init_from, model=kind) if parent and not saved else None
    if parent_run and config.grow_vocab:
        row_names(parent_run.model, parent_run.vocab)  # refuses before any long work

    if data is None and (earlier := saved if saved and (extend or parent) else parent):
        data = text_of(earlier)
    rules = earlier.tokenizer.rules if (earlier := saved or parent) else rules
    source = open_source(data, config, rules)
    folder.check_outside(source)
    keeps_tokenizer = saved and (extend or parent or _has_lost_a_list(config))
    seen = saved.inherited_sketches if saved else seen_by(parent)
    reader = saved if keeps_tokenizer else parent
    tokenizer, corpus = read_text(source, config, rules, reader, seen, resumes=bool(saved))

    if isinstance(config, TrainConfig):
        with blame(kind):
            config = _with_defaults(config, given, corpus, devices, saved, parent, own_loop)
    spec = RunSpec(
        name_of(kind), config, corpus.vocab, tokenizer, source.address, corpus.fingerprint
    )
    start = WarmStart(parent_run, {} if vectors is None else rows_by_id(vectors, spec))
    if saved:
        spec = _resumed(spec, saved, folder, extend)
    else:
        spec = replace(spec, sketches=(corpus.sketch, *seen) if config.valid_metrics else ())
        if isinstance(config, TrainConfig):
            spec = _with_artifacts(spec, start, source, corpus, folder)
    return Setup(spec, source, corpus, devices, start, started)


def with_saved(kind: Kind, given: Settings, saved: Settings, extend: bool = False) -> Settings:
    """Level 3, from the settings of a run or a sweep that has begun. None counts as not given."""
    kept = kind.kept_on_resume if issubclass(kind, TrainConfig) else ()
    own = {name: saved[name] for name in kept if name in saved and given.get(name) is None}
    everything = {name: saved[name] for name in saved if name not in PLACEMENT} if extend else {}
    return everything | given | own


def parent_of(kind: Kind, settings: Settings, saved: RunSpec | None = None) -> RunSpec | None:
    """The run of --init-from. If that has gone, a resumed run stands in for it."""
    config = config_of(kind, settings)
    if not (isinstance(config, TrainConfig) and config.init_from):
        return None
    if saved and not Path(config.init_from).expanduser().exists():
        return saved
    if type((parent := folder_of(config.init_from).read([kind])).config) is not kind:
        raise UserError(
            f"--init-from {config.init_from} is another model's run. To start from its vectors, "
            "export them and use --init-vectors."
        )
    return parent


def reading_of(parent: RunSpec) -> Settings:
    """The settings by which a run's own text is read again, with the same part held out."""
    names = _READING | _GROUPING if parent.config.grouping else _READING
    return {name: value for name, value in parent.config.as_saved().items() if name in names}


def text_of(run: RunSpec) -> str | None:
    """The address of the run's own text, which must not have changed."""
    own_corpus(run)
    return run.source


def seen_by(parent: RunSpec | None) -> tuple[Hashes, ...]:
    """The sketches of the text that a child of this run must not be validated on."""
    return (sketches_of(parent) or ()) if parent and parent.config.valid_metrics else ()


def read_text(
    source: Source,
    config: Any,
    rules: int,
    earlier: RunSpec | None,
    seen: tuple[Hashes, ...],
    resumes: bool = False,
) -> tuple[Tokenizer, Corpus]:
    """With the tokenizer and --vocab of an `earlier` run, and under --init-from its vocabulary."""
    tokenizer = earlier.tokenizer if earlier else Tokenizer.of(config, rules=rules)
    if not (earlier and isinstance(config, TrainConfig) and config.init_from):
        return tokenizer, corpus_of(source, config, tokenizer, earlier)
    use: VocabUse = None if resumes else "add" if config.grow_vocab else "name"
    return tokenizer, training_corpus(source, config, tokenizer, earlier.vocab, use, seen)


def _check_extensible(kind: Kind, saved: RunSpec | None, data: Any, folder: RunFolder) -> None:
    if saved is None:
        raise UserError(f"{folder.path} holds no run to --extend. Name one with --out.")
    if not issubclass(kind, TrainConfig):
        raise UserError(f"{saved.name} is counted, so it has no epochs to --extend.")
    if data is None and saved.source is None:
        raise UserError(f"{folder.path} was trained on data from Python. Give that again.")


def _with_parent(kind: Kind, settings: Settings, parent: RunSpec, own_text: bool) -> Settings:
    """Level 4. A plain field may or may not shape the weights, so it can be given anew."""
    was = {name: getattr(parent.config, name) for name in specs(kind)}
    inherited = {name: was[name] for name, spec in specs(kind).items() if spec.plain}
    inherited |= reading_of(parent) if own_text else {}
    shape = {name: was[name] for name in kind.names("shape")}
    if settings.get("grow_vocab"):
        inherited |= {name: shape.pop(name) for name in ("min_count", "max_vocab")}
    return _fixed(kind, inherited | settings, shape, f"--init-from {settings.get('init_from')}")


def _fixed(kind: Kind, settings: Settings, values: Settings, by: str) -> Settings:
    """A value that the user gave must agree, even if it is the default. None is no value."""
    for name, value in values.items():
        if (
            settings.get(name) is not None
            and specs(kind)[name].checked(path_of(settings[name])) != value
        ):
            raise UserError(f"{by} fixes {flag(name)} at {value}.")
    return settings | values


def _with_defaults(
    config: TrainConfig,
    given: Settings,
    corpus: Corpus,
    devices: Devices,
    saved: RunSpec | None,
    parent: RunSpec | None,
    own_loop: bool,
) -> TrainConfig:
    """Level 5. A resumed run keeps the defaults that it began with, even one that it left open."""
    config = replace(config, precision=config.precision or devices.precision)
    train = corpus.splits["train"]
    threads = cores() if suits_a_kernel(config, devices) else 1
    filled = config.with_workers(train, *((1, 1) if own_loop else (len(devices), threads)))
    filled = filled.with_defaults(train, 1 if saved else devices.batch_multiplier)
    if saved:
        filled = replace(filled, **{name: getattr(config, name) for name in config.kept_on_resume})
    if parent and "learning_rate" not in given:
        rate = (saved or parent).config.learning_rate
        if saved:
            return replace(filled, learning_rate=rate)
        if parent.fingerprint == corpus.fingerprint:  # the full rate would undo what it has learnt
            rate = min(rate, filled.learning_rate / _FINE_TUNING_SLOWDOWN)
            return replace(filled, learning_rate=rate)
    return filled


def _devices_for(config: Any) -> Devices:
    if not isinstance(config, TrainConfig):
        if hosts.processes() > 1:
            name = name_of(type(config))
            raise UserError(f"{name} is counted by one process, but this is one of several.")
        return find_devices(None)
    if config.tensorboard:
        tensorboard_writer()  # refuses now if the extra is missing
    hosts.check_alike({"their devices": str(local := find_devices(config.devices))})
    return local.with_other_hosts()


def _has_lost_a_list(config: Any) -> bool:
    files = filter(None, (config.stopwords, config.user_dict, config.vocab))
    return not all(Path(file).expanduser().exists() for file in files)


def _resumed(spec: RunSpec, saved: RunSpec, folder: RunFolder, extend: bool) -> RunSpec:
    """With what the saved run has gathered. A run of other settings or other text is refused."""
    extended = _extended(saved, spec.config.epochs, folder) if extend else saved.extended
    gathered = {name: getattr(saved, name) for name in ("artifacts", "sketches", "retired")}
    spec = replace(spec, extended=extended, **gathered)
    folder.check_same(saved, spec)
    return spec


def _extended(saved: RunSpec, epochs: int, folder: RunFolder) -> tuple[tuple[int, int], ...]:
    """An unfinished extension keeps the step that it began at, and may be shortened back to it."""
    lines, steps, planned = folder.lines(), folder.checkpoints.steps(), saved.config.epochs
    step, least = steps[-1], planned
    if saved.extended and saved.extended_at in steps and not saved.has_finished(lines):
        step = saved.extended_at
        least = next(line["epoch"] for line in lines if line["step"] == step)
    if epochs < least:
        raise UserError(f"--extend needs more --epochs than the run's {least}.")
    return saved.extended if epochs == planned else (*saved.extended, (step, planned))


def _with_artifacts(
    spec: RunSpec, start: WarmStart, source: Source, corpus: Corpus, folder: RunFolder
) -> RunSpec:
    """The parent's artifacts, or else new ones, for which a first stage may have to be trained."""
    spec = replace(spec, artifacts=start.artifacts(spec))
    if start.parent:
        return spec
    first_stage: Run | None = None
    if config := spec.config.first_stage():
        log.info("stage 1 of 2")
        inner = RunFolder(folder.first_stage)
        setup = resolve(*given_settings(config, {}), source, inner, rules=spec.tokenizer.rules)
        first_stage = fit(setup, inner)
        log.info("\nstage 2 of 2")
    with blame(type(spec.config)):
        made = spec.factory.make_artifacts(corpus.splits["train"], spec.vocab, first_stage)
    return replace(spec, artifacts={**spec.artifacts, **made})
