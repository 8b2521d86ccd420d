"""Trains word vectors on many samples of one text's documents, and keeps them in a folder.

The text is read, tokenised and given its vocabulary and defaults once, as `train` would. A sample
is then a choice of its ids. It takes `train`'s steps, but has no run folder, as checkpoints would
cost more than training on a short text does.
"""

import hashlib
import json
import math
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import filelock
import jax
import numpy as np
from jaxtyping import PyTree

from nnlm_jax import kernels
from nnlm_jax.analysis.meaning.periods import Periods
from nnlm_jax.config import RunOptions, VectorTests, VectorText
from nnlm_jax.data import cache, mapped
from nnlm_jax.data.read.documents import Places
from nnlm_jax.data.read.sources import Data
from nnlm_jax.data.vocab import EOS_ID, UNK_ID, Vocab
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.checks import is_edited
from nnlm_jax.runs.fit import ready
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import ModelLike, config_of, name_of
from nnlm_jax.runs.resolve import given_settings, resolve
from nnlm_jax.runs.run import Folder
from nnlm_jax.runs.setup import Setup, suits_a_kernel
from nnlm_jax.support.compilation import caching_programs
from nnlm_jax.support.console import log, progress
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.machine import cores, memory
from nnlm_jax.support.outputs import replacing
from nnlm_jax.support.settings import Spec, specs
from nnlm_jax.training.loop import Diverged
from nnlm_jax.training.metrics import growth
from nnlm_jax.vectors.table import Matrix

_ONLY_FOR_RUNS = {*specs(RunOptions), *specs(VectorTests)} - {"devices", "updater", "deterministic"}


class Sample(NamedTuple):
    """What was learnt from some documents, with a row for each of the study's words."""

    counts: Places
    vectors: Matrix


def check_times(name: str, times: int) -> None:
    Spec(name, int, required=True, plain=False, least=2).checked(times)


class Study:
    def __init__(
        self,
        model: ModelLike,
        data: Data,
        by: str | None,
        out: Folder | None,
        settings: dict[str, Any],
    ) -> None:
        kind, given = given_settings(model, settings)
        config: Any = config_of(kind, given)
        if not isinstance(config, VectorText) or (
            isinstance(config, TrainConfig) and config.first_stage()
        ):
            raise UserError(
                f"{name_of(kind)} is no model that learns just one vector for each word. Use one "
                "such as skipgram, cbow, subword, glove or ppmi."
            )
        for name in sorted(_ONLY_FOR_RUNS & given.keys()):
            if getattr(config, name) != getattr(kind, name):
                raise UserError(f"{flag(name)} is for a run, and a study makes none. Leave it out.")
        if given.get("freeze_vectors"):
            raise UserError("--freeze-vectors would make all periods alike. Leave it out.")
        self._out = None if out is None else Path(out).expanduser()
        setup = resolve(kind, given, data)
        self.periods = Periods(setup.corpus.splits["train"], by, data, setup.source.name)
        self._setup = setup = ready(setup, RunFolder(self._out or ""))
        self.config, self.reader = setup.spec.config, setup.corpus.reader
        self.words: Any = np.array(self.reader.vocab.tokens[EOS_ID + 1 :], object)
        self.min_count, self._seed = config.min_count or 1, config.as_saved().get("seed", 0)
        self._start, self._stopped = lru_cache(2)(self._initial_state), threading.Event()

    @contextmanager
    def samples(
        self, choose: Callable[[np.random.Generator], list[Places]], times: int
    ) -> Iterator[Iterator[list[Sample]]]:
        """A sample for each period: first of its own documents, and then `times` as chosen."""
        members, lengths, setup = self.periods.members, self.periods.lengths, self._setup
        jobs = [(f"own-{k}", some, self._seed) for k, some in enumerate(members)]
        for n in range(1, times + 1):
            chosen = enumerate(choose(random := np.random.default_rng([self._seed, n])))
            seed = int(random.integers(2**32))
            jobs += [(f"{choose.__name__}-{n}-{k}", some, seed) for k, some in chosen]
        for name, some in zip(self.periods.names, members, strict=True):
            log.info(f"{name}: {len(some):,} documents, {lengths[some].sum():,} tokens")

        workers = 1  # XLA uses all the cores, or the devices
        if not isinstance(self.config, TrainConfig) or suits_a_kernel(self.config, setup.devices):
            size = 100 * int(lengths.sum()) + 50 * len(self.words) * self.config.dim
            workers = max(min(cores(), len(jobs), memory() // size), 1)
        with ExitStack() as stack:
            stack.enter_context(self._claimed())
            stack.enter_context(caching_programs())
            bar = stack.enter_context(progress("training", total=len(jobs), unit=" samples"))
            pool = ThreadPoolExecutor(workers, "", kernels.THREADS.set, (cores() // workers,))
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(self._stopped.set)
            done = pool.map(lambda job: (self._kept(*job), bar.update())[0], jobs)
            yield ([next(done) for _ in members] for _ in range(times + 1))

    def _kept(self, name: str, documents: Places, seed: int) -> Sample:
        if self._out is None:
            return self._trained(documents, seed)
        file = self._out / f"{name}.npz"
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(file) as saved:
            return Sample(saved["counts"], saved["vectors"])
        sample = self._trained(documents, seed)
        with replacing(file) as opened:
            np.savez(opened, counts=sample.counts, vectors=sample.vectors)
        return sample

    def _trained(self, documents: Places, seed: int) -> Sample:
        setup = self._setup_of(documents, seed)
        try:
            if isinstance(self.config, TrainConfig):
                params = self._stepped(setup)
            else:
                params = setup.model.estimate(setup.corpus.splits["train"])
        finally:  # nothing will ask for a sample's co-occurrences again, and they would fill a disk
            key = setup.corpus.splits["train"].digest, self.config.as_saved().get("window")
            cache.remove(cache.entry(("cooccurrences", *key)))
        words = slice(EOS_ID + 1, len(setup.spec.vocab))
        vectors = np.array(setup.model.word_vectors(params), np.float32)[words]
        if not np.isfinite(vectors).all():
            raise Diverged("the vectors are not finite")
        return Sample(setup.spec.vocab.own_counts[words], vectors)

    def _setup_of(self, documents: Places, seed: int) -> Setup:
        """The whole text's, with these documents' ids and counts. Each word keeps its id."""
        setup, spool = self._setup, mapped.Spool(np.int32)
        text, old, lengths = setup.corpus.splits["train"], setup.spec.vocab, self.periods.lengths
        for start, length in zip(self.periods.starts[documents], lengths[documents], strict=True):
            spool.append(text.ids[start : start + length])
        ids, offsets = spool.array(), lengths[documents].cumsum() - lengths[documents]
        counts = np.bincount(ids, minlength=len(old))
        inherited = old.counts if setup.warm_start.parent else counts  # its tree is built on those
        vocab = Vocab(old.tokens, inherited, old.phrases, own_counts=counts)
        text = replace(text, ids=ids, offsets=offsets, starts=[0], digest=uuid.uuid4().hex)
        text = replace(text, lines=int(counts[EOS_ID]), unknown=int(counts[UNK_ID]))
        corpus = replace(setup.corpus, reader=replace(self.reader, vocab=vocab))
        how = replace(setup.spec.text.preparation, vocab=vocab)
        spec = replace(setup.spec, text=replace(setup.spec.text, preparation=how))
        if isinstance(self.config, TrainConfig):
            spec = replace(spec, config=replace(self.config, seed=seed))
        return replace(setup, spec=spec, corpus=replace(corpus, splits={"train": text}))

    def _initial_state(self, seed: int) -> PyTree:
        spec = replace(self._setup.spec, config=replace(self.config, seed=seed))
        return jax.device_get(replace(self._setup, spec=spec).initial_state())

    def _stepped(self, setup: Setup) -> PyTree:
        updater, examples, step = setup.updater(), setup.examples, 0
        updater.begin(self._start(setup.spec.config.seed))
        line = {"step": setup.steps}
        while step < setup.steps:
            if self._stopped.is_set():
                raise KeyboardInterrupt
            left = min(
                examples.steps_per_epoch - step % examples.steps_per_epoch, setup.steps - step
            )
            losses = updater.update(feed := updater.feed(step, min(examples.steps_per_call, left)))
            step += feed.steps
            if tokens := np.flatnonzero(feed.tokens).tolist():
                line.setdefault("first_loss", losses[tokens[0]] / feed.tokens[tokens[0]])
                line["loss"] = line["train_loss"] = losses.sum() / math.fsum(feed.tokens)
        if grown := growth([line], step):
            raise Diverged(grown)
        return jax.device_get(updater.state.params)

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        """Locks the folder, which must be new, or hold a study of the same text and settings."""
        if (out := self._out) is None:
            yield
            return
        RunFolder(out).check_outside(self._setup.source)
        record, now = out / "study.json", self._identity()
        if not record.exists() and (out.is_file() or any(out.glob("[!.]*"))):
            raise UserError(f"{out} exists and is not a study. Choose another --out.")
        out.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(out / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(f"Another command is training into {out}.") from error
        with held:
            if not any(out.glob("*.npz")):  # so there is nothing to lose
                with replacing(record) as file:
                    file.write(json.dumps(now, indent=2).encode())
            if differences := _differences(record, now):
                raise UserError(f"{out} holds another study: {differences}. Choose another --out.")
            yield

    def _identity(self) -> dict[str, Any]:
        spec, start, periods = self._setup.spec, self._setup.warm_start, self.periods
        digest = hashlib.sha256(str(spec.text.fingerprint).encode())
        weights = jax.tree.leaves([start.rows, start.parent and start.parent.params])
        for array in (periods.lengths, *periods.members, *weights):
            digest.update(np.append(array, np.size(array)).tobytes())
        code = spec.code_fingerprint or {}
        return {"settings": spec.identity, "text": digest.hexdigest(), "code": code}


def _differences(record: Path, now: dict[str, Any]) -> str:
    try:
        was = json.loads(record.read_bytes())
        old, new = dict(was["settings"]), now["settings"]
        if found := [f"{n} is {new.get(n)}, was {x}" for n, x in old.items() if new.get(n) != x]:
            return "; ".join(found)
        if was["text"] != now["text"]:
            return "its documents, their periods or the starting vectors differ"
        return "the model's code has changed since" * is_edited(was["code"], now["code"])
    except (ValueError, KeyError, TypeError):
        return f"its {record.name} can't be read"
