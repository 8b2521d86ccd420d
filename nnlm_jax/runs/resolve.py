"""`resolve`: from what the user has given to a `Setup`. Every setting's precedence is decided here.

From the highest to the lowest:

1. flags and keywords
2. a config instance, or the file of --config
3. the run that the folder holds: all its settings under --extend, and else its `kept_on_resume`.
   In a sweep over texts, all of them, or else those of the run on the first text
4. the run of --init-from, and the dimensions of --init-vectors. A value above must agree with
   those of their settings that shape the weights
5. the defaults, of which some depend on the text and the devices
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nnlm_jax.config import PLACEMENT, RULES, path_of
from nnlm_jax.data.corpus import Corpus, Preparation
from nnlm_jax.data.fit import VocabUse
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.read.sources import Data, Source, open_source
from nnlm_jax.evaluation.texts import TrainingText
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.folder import RunFolder, folder_of
from nnlm_jax.runs.model_classes import Kind, ModelLike, blame, config_class, config_of, name_of
from nnlm_jax.runs.run import load
from nnlm_jax.runs.setup import Setup
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.runs.warm_start import (
    WarmStart,
    open_vectors,
    parent_as_setting,
    row_names,
    rows_by_id,
    vectors_as_setting,
    with_shared_words,
)
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.settings import specs
from nnlm_jax.training import hosts
from nnlm_jax.training.devices import Devices, find_devices
from nnlm_jax.training.metrics import tensorboard_writer

Settings = dict[str, Any]

# The settings that go with a parent's text.
_READING = {"encoding", "data_format", "column", "train_share", "valid_share", "label"}
_GROUPING = {"group", "order"}
_FINE_TUNING_SLOWDOWN = 4


def given_settings(
    model: ModelLike, keywords: Mapping[str, Any], file: Mapping[str, Any] | None = None
) -> tuple[Kind, Settings]:
    """The model's config class, and all the settings that the user has given."""
    kind = config_class(model)
    instance = {name: getattr(model, name) for name in specs(kind)} if type(model) is kind else {}
    given = {**(file or {}), **instance, **keywords}
    named = {"init_vectors": vectors_as_setting, "init_from": parent_as_setting}
    return kind, given | {name: named[name](given[name]) for name in named if name in given}


def resolve(
    kind: Kind,
    given: Settings,
    data: Data | Source,
    folder: RunFolder | None = None,
    extend: bool = False,
    like: Preparation | None = None,
    own_loop: bool = False,
    name: str | None = None,
    first: RunSpec | None = None,
) -> Setup:
    """Settles the settings and prepares the text. It trains nothing, and writes only to the cache.

    Args:
        kind: The model's config class.
        given: All that the user has said.
        data: The text, or None for the default.
        folder: Where the run is to be kept, which may hold its earlier part.
        extend: Whether that run is to be trained for longer.
        like: How a run that this one must match, such as an earlier trial, divided its text.
        own_loop: Whether the user's own loop is to train it.
        name: What a sweep over texts calls this one.
        first: That sweep's run on its first text, whose tokenizer, words and defaults this takes.
    """
    started, saved = time.monotonic(), None
    if folder:
        folder.check_usable()
        saved = folder.saved_run(kind)
        if extend:
            _check_extensible(kind, saved, data, folder)
        if begun := saved or RunFolder(folder.first_stage).saved_run(kind):
            like = begun.text.preparation
    name, like_it = saved.text.name if saved else name, saved or first
    if name and like_it:
        given = {key: value for key, value in given.items() if value is not None}
    known = like_it.config.as_saved() if like_it else {}
    settings = with_saved(kind, given, known, extend or bool(name))
    if settings.get("max_tokens"):  # so that budgets stay equal
        settings = {"patience": 0} | settings

    # A resumed run has its weights, so it needs neither its parent's nor the file of vectors.
    parent, vectors, borrowed = _parent_of(kind, settings, saved), None, tuple[Any, ...]()
    if parent:
        settings = _with_parent(kind, settings, parent, own_text=data is None)
    if file := settings.get("init_vectors"):
        if saved:
            dim = saved.config.dim
        else:
            vectors, borrowed = open_vectors(str(file))
            dim = vectors.vector_size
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
        earlier.text.corpus()  # which refuses a text that has changed
        data = earlier.text.source
    if (
        like
        and not saved
        and like.config.as_saved().get("init_from") != config.as_saved().get("init_from")
    ):
        like = None  # a trial with another parent has other text to avoid
    rules = model.tokenizer.rules if (model := like or parent) else RULES
    source = open_source(data, config, rules)
    if folder:
        folder.check_outside(source)
    like = like or (parent.text.for_child(source) if parent else None)
    keeps_tokenizer = saved and (extend or parent or _has_lost_a_list(config))
    how = _preparation(config, like, saved if keeps_tokenizer else parent, saved)
    if name and like_it:
        # A parent's weights fix the words' ids. Else those follow this text's counts.
        use: VocabUse = None if saved else "name" if parent else "count"
        how = replace(how, tokenizer=like_it.tokenizer, vocab=like_it.vocab, use=use)
    corpus = how.corpus(source)

    if isinstance(config, TrainConfig):
        with blame(kind):
            config = _with_defaults(
                config, settings if first else given, corpus, devices, saved, parent, own_loop
            )
    how = replace(how, config=config, tokenizer=corpus.reader.tokenizer, vocab=corpus.vocab)
    how = replace(how, use=None, holdout=corpus.holdout)
    borrowed += parent.text.borrowed if parent else ()
    own, borrowed = (saved.text.own, saved.text.borrowed) if saved else (corpus.seen, borrowed)
    spec = RunSpec(
        name_of(kind),
        config,
        TrainingText(how, source.address, corpus.fingerprint, own, borrowed, name),
    )
    start = WarmStart(parent_run, {} if vectors is None else rows_by_id(vectors, spec))
    if saved and folder:
        spec = _resumed(spec, saved, folder, extend)
    return Setup(spec, source, corpus, devices, start, bool(saved), started)


def with_saved(kind: Kind, given: Settings, saved: Settings, extend: bool = False) -> Settings:
    """Adds the settings that a begun run or sweep keeps. A value of None counts as not given."""
    kept = kind.kept_on_resume if issubclass(kind, TrainConfig) else ()
    own = {name: saved[name] for name in kept if name in saved and given.get(name) is None}
    everything = {name: saved[name] for name in saved if name not in PLACEMENT} if extend else {}
    return everything | given | own


def _parent_of(kind: Kind, settings: Settings, saved: RunSpec | None) -> RunSpec | None:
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


def _preparation(
    config: Any, like: Preparation | None, earlier: RunSpec | None, saved: RunSpec | None
) -> Preparation:
    """Divides the text as `like` does, with the tokenizer and the words of an `earlier` run."""
    rules = like.tokenizer.rules if like else RULES
    tokenizer = earlier.tokenizer if earlier else Tokenizer.of(config, rules=rules)
    if saved and tokenizer.must_learn and saved.tokenizer.name == tokenizer.name:
        tokenizer = tokenizer.having(str(saved.tokenizer.saved))
    how = replace(
        like or Preparation(config, tokenizer), config=config, tokenizer=tokenizer, vocab=None
    )
    if not (earlier and isinstance(config, TrainConfig) and config.init_from):
        return with_shared_words(how, earlier)
    use: VocabUse = None if saved else "add" if config.grow_vocab else "name"
    return replace(how, vocab=earlier.vocab, use=use)


def _check_extensible(kind: Kind, saved: RunSpec | None, data: Any, folder: RunFolder) -> None:
    if saved is None:
        raise UserError(f"{folder.path} holds no run to --extend. Name one with --out.")
    if not issubclass(kind, TrainConfig):
        raise UserError(f"{saved.name} is counted, so it has no epochs to --extend.")
    if data is None and saved.text.source is None:
        raise UserError(f"{folder.path} was trained on data from Python. Give that again.")


def _with_parent(kind: Kind, settings: Settings, parent: RunSpec, own_text: bool) -> Settings:
    """Adds the parent's settings. A plain field may not shape the weights, so it can change."""
    was = {name: getattr(parent.config, name) for name in specs(kind)}
    inherited = {name: was[name] for name, spec in specs(kind).items() if spec.plain}
    if own_text:  # which is read as the parent read it, with the same part held out
        reading = _READING | _GROUPING if parent.config.grouping else _READING
        inherited |= {name: was[name] for name in reading if name in was}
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
    """Fills in the defaults that depend on the text and the devices.

    On resuming, the saved values win, None included.
    """
    config = replace(config, precision=config.precision or devices.precision)
    train = corpus.splits["train"]
    if own_loop:
        others = config.in_own_loop
        config = replace(config, **{n: others[n] for n in others if given.get(n) is None})
    filled = config.with_workers(train, 1 if own_loop else len(devices))
    filled = filled.with_defaults(train, 1 if saved else devices.batch_multiplier)
    if saved:
        filled = replace(filled, **{name: getattr(config, name) for name in config.kept_on_resume})
    if parent and "learning_rate" not in given:
        rate = (saved or parent).config.learning_rate
        if saved:
            return replace(filled, learning_rate=rate)
        # On the same text, the full rate would undo what the parent has learnt.
        if parent.text.fingerprint == corpus.fingerprint:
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
    extended = _extended(saved, spec.config, folder) if extend else saved.extended
    gathered = {name: getattr(saved, name) for name in ("artifacts", "retired")}
    spec = replace(spec, extended=extended, **gathered)
    folder.check_same(saved, spec)
    return spec


def _extended(saved: RunSpec, now: TrainConfig, folder: RunFolder) -> tuple[tuple[int, int], ...]:
    """An unfinished extension keeps the step that it began at, and may be shortened back to it."""
    lines, steps, (unit, planned) = folder.lines(), folder.checkpoints.steps(), saved.config.budget
    step, least = steps[-1], planned
    if saved.extended and saved.extended_at in steps and not saved.has_finished(lines):
        step, least = saved.extended[-1]
        if unit == "epochs":  # of which patience may have left some
            least = next(line["epoch"] for line in lines if line["step"] == step)
    if now.budget[0] != unit or now.budget[1] < least:
        raise UserError(f"--extend needs more {flag(unit)} than the run's {least}.")
    return saved.extended if now.budget[1] == planned else (*saved.extended, (step, planned))
