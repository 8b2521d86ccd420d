"""`train`: puts the data, the model, the folder and the loop together."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from nnlm_jax.config import RunConfig, TextConfig
from nnlm_jax.data.batches.examples import Examples
from nnlm_jax.data.corpus import Corpus, Split, training_corpus
from nnlm_jax.data.sources import BUILTIN, Data, Source, open_source
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.inference.validation import validation
from nnlm_jax.layers.rows import RowOptimizer
from nnlm_jax.models import config_class
from nnlm_jax.models.base import Model, ModelConfig
from nnlm_jax.runs.folder import Description, RunFolder
from nnlm_jax.runs.origin import Start
from nnlm_jax.runs.run import Run, load
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training import hosts
from nnlm_jax.training.capacity import check_fits
from nnlm_jax.training.devices import Devices, find_devices
from nnlm_jax.training.loop import Loop
from nnlm_jax.training.metrics import Metric, metrics_log, tensorboard_writer
from nnlm_jax.training.step import State, make_step

Out = str | os.PathLike[str] | None


def train(model: str = "nnlm", data: Data = None, out: Out = None, **settings: Any) -> Run:
    """Trains a model, or resumes the same run in `out`, and returns its best checkpoint.

    `data` is a file, a folder, "hf:OWNER/NAME[:CONFIG]", a `Dataset` or `DatasetDict`, an iterable
    of lines or of token lists, or None for the built-in text. `settings` are the flags of
    `nnlm-jax train --help`, as keywords: `train("nnlm", "corpus/", "runs/a", batch_size=512)`.
    """
    began, config = time.monotonic(), config_class(model).of(settings)
    return train_as(model, config, data, out, began)


def train_as(name: str, config: RunConfig, data: Data, out: Out, began: float) -> Run:
    """`launch`, in step with any other hosts."""
    text = Text(open_source(data, config))
    out = default_out(name, text.source) if out is None else out
    if isinstance(config, ModelConfig):
        hosts.join(config, os.path.abspath(out))
    with hosts.together():
        return launch(name, config, text, out, began)


@dataclass(frozen=True)
class Text:
    """A source that remembers what it was prepared as, so that a sweep's trials needn't read it."""

    source: Source
    _prepared: dict[str, Corpus] = field(default_factory=dict)

    def corpus(self, config: TextConfig, parent: Run | None) -> tuple[Tokenizer, Corpus]:
        tokenizer = parent._tokenizer if parent else Tokenizer(config.tokenizer, config.lowercase)
        key = repr([parent, config.reading])
        if key not in self._prepared:
            self._prepared.clear()  # the others are in the cache on disk
            vocab = parent.vocab if parent else None
            self._prepared[key] = training_corpus(self.source, config, tokenizer, vocab)
        return tokenizer, self._prepared[key]

    def check_outside(self, out: Path) -> None:
        address = self.source.address
        if address and out.resolve().is_relative_to(Path(address).resolve()):
            raise UserError(f"--out {out} lies inside the data. Choose a folder outside it.")


def launch(
    name: str,
    config: RunConfig,
    text: Text,
    out: str | os.PathLike[str],
    began: float,
    watch: Callable[[Metric], None] = lambda line: None,
) -> Run:
    folder = RunFolder(out)
    folder.check_usable()
    text.check_outside(folder.path)
    if isinstance(config, ModelConfig):
        _descend(name, config, text, folder, began, watch)
    else:
        _count(name, config, text, folder, began)
    return load(folder.path)


def _descend(
    name: str,
    config: ModelConfig,
    text: Text,
    folder: RunFolder,
    began: float,
    watch: Callable[[Metric], None],
) -> None:
    local = find_devices(config.devices)
    hosts.check_alike({"their devices": str(local)})
    devices = local.with_other_hosts()
    if config.tensorboard:
        tensorboard_writer()
    start = Start.of(config)
    tokenizer, corpus = text.corpus(start.config, start.parent)
    split, given = corpus.splits["train"], start.given_rows(corpus.vocab)
    saved = folder.read() if folder.checkpoints.steps() else None
    config = _suited(start.config, split, devices, saved)
    start = replace(start, config=config)
    run = Description(
        name, config, corpus.vocab, tokenizer, text.source.address, corpus.fingerprint
    )

    def first_stage(settings: ModelConfig) -> Run:
        log.info("stage 1 of 2")
        first = launch(name, settings, text, folder.first_stage, began)
        log.info("\nstage 2 of 2")
        return first

    def built(vocab: Vocab) -> tuple[Model, Examples, Any]:
        model = config.build(vocab, config.precision or devices.precision)
        examples = config.examples(split, vocab)
        return model, examples, config.optimizer(vocab, config.epochs * examples.steps_per_epoch)

    if saved:
        folder.check_same(run)
    vocab = saved.vocab if saved else start.noted(corpus.vocab, split, given, first_stage)
    model, examples, optimizer = built(vocab)
    check_fits(model, optimizer, config.epochs * examples.steps_per_epoch, devices)
    validate = validation(config, replace(corpus, vocab=vocab), local)

    with folder.training(replace(run, vocab=vocab)):
        if vocab.notes and not hosts.leads():  # its own may have been rounded otherwise
            model, examples, optimizer = built(folder.read().vocab)
        state, frozen = start.state(model, optimizer, given, folder.checkpoints)
        size = sum(leaf.size for leaf in jax.tree.leaves(state.params))
        facts = {"model": f"{name}, {size:,} parameters", "devices": devices, "run": folder.path}
        log.info(_summary(text.source, corpus, facts))
        step = make_step(model, optimizer, config.seed, examples.batch_size, frozen)
        with metrics_log(folder.metrics, int(state.step), config.tensorboard) as metrics:
            saves = folder.checkpoints
            Loop(step, examples, validate, devices, saves, metrics, config, began, watch).run(state)


def _suited(
    config: ModelConfig, train: Split, devices: Devices, saved: Description | None
) -> ModelConfig:
    """With its defaults filled in. A run that resumes keeps those of the devices it began on."""
    if saved and isinstance(first := saved.config, ModelConfig):
        config = replace(config, batch_size=config.batch_size or first.batch_size)
        return replace(config, precision=config.precision or first.precision).fitted(train)
    config = replace(config, precision=config.precision or devices.precision)
    return config.fitted(train, devices.room)


def _count(name: str, config: RunConfig, text: Text, folder: RunFolder, began: float) -> None:
    """A counted model is one step of one epoch."""
    if hosts.processes() > 1:
        raise UserError(f"{name} is counted by one process, but this is one of several.")
    tokenizer, corpus = text.corpus(config, None)
    model, validate = config.build(corpus.vocab), validation(config, corpus, find_devices(None))
    if isinstance(model, Model):
        check_fits(model, RowOptimizer(), 1, find_devices(None))
    run = Description(
        name, config, corpus.vocab, tokenizer, text.source.address, corpus.fingerprint
    )
    with folder.training(run):
        log.info(_summary(text.source, corpus, {"model": name, "run": folder.path}))
        if folder.checkpoints.steps():
            log.info("This run has finished already.")
            return
        params = model.estimate(corpus.splits["train"])
        line: Metric = {"step": 1, "epoch": 1, "tokens": len(corpus.splits["train"].ids)}
        line |= validate(params)
        with metrics_log(folder.metrics, 0, tensorboard=False) as metrics:
            metrics.append(line | {"seconds": round(time.monotonic() - began, 3)})
        folder.checkpoints.save(State(jnp.int32(1), params, ()), keep=1, best=None)


def default_out(model: str, source: Source) -> Path:
    if source.address == BUILTIN:
        return Path("runs", model)
    stem = Path(source.address or "data").name.partition(".")[0]
    return Path("runs", re.sub(r"\W+", "-", f"{model}-{stem}"))


def _summary(source: Source, corpus: Corpus, facts: dict[str, object]) -> str:
    splits = corpus.splits.values()
    lines, tokens = sum(s.lines for s in splits), sum(s.tokens for s in splits)
    rows = {"data": f"{source.name}: {lines:,} lines, {tokens:,} tokens"}
    for name in ("train", "valid", "test"):
        if split := corpus.splits.get(name):
            unknown = split.unknown / max(split.tokens, 1)
            rows[f"  {name}"] = (
                f"{split.lines:,} lines, {split.tokens:,} tokens, {unknown:.1%} unknown"
                + (", held out" if name == "valid" and corpus.held_out else "")
            )
    rows.setdefault("  valid", "none, so the last checkpoint counts as the best")
    rows["vocabulary"] = f"{len(corpus.vocab):,}"
    return "\n".join(f"{label:<12}{text}" for label, text in (rows | facts).items())
