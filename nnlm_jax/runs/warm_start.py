"""What a new run takes from elsewhere: another run's weights or words, or word vectors."""

import hashlib
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from nnlm_jax.config import TextConfig
from nnlm_jax.data import cache
from nnlm_jax.data.corpus import Preparation
from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.fit.word_lists import vocabulary_in
from nnlm_jax.data.split.seen import Seen
from nnlm_jax.data.vocab import BOS, EOS, EOS_ID, UNK, Vocab, lowered
from nnlm_jax.models.base import TrainedModel
from nnlm_jax.models.configs import FROZEN, Artifacts
from nnlm_jax.runs.folder import folder_of
from nnlm_jax.runs.run import Run, load
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.settings import specs
from nnlm_jax.vectors.queries import Vectors, load_vectors

_FROM_PYTHON = "from-python:"
_MAKE_TOKENS = ("tokenizer", "lowercase", "phrases")
_CHOOSE_WORDS = ("min_count", "max_vocab")


@dataclass(frozen=True)
class WarmStart:
    parent: Run | None  # of `init_from`
    rows: dict[int, np.ndarray]  # the vectors of `init_vectors`, by id

    def artifacts(self, spec: RunSpec) -> Artifacts:
        """The parent's artifacts, and which words are frozen."""
        artifacts, ids = dict(self.parent.spec.artifacts if self.parent else {}), None
        if spec.config.freeze_vectors:
            ids = list(self.rows)
        elif self.parent and FROZEN in artifacts:  # a grown vocabulary has other ids
            ids = spec.vocab.encode(self.parent.vocab)[artifacts[FROZEN]].tolist()
        if ids is not None:
            artifacts[FROZEN] = np.isin(np.arange(len(spec.vocab)), ids)
        return artifacts

    def params(self, model: TrainedModel, spec: RunSpec) -> PyTree:
        """The weights at step 0."""
        params, parent = jax.jit(model.initial_params)(np.uint32(spec.config.seed)), self.parent
        if parent and spec.config.grow_vocab:
            params = _grown(params, row_names(model, spec.vocab), parent)
            if "b2" in params.get("head", {}):
                params["head"]["b2"] = _suited(params["head"]["b2"], parent.vocab, spec.vocab)
        elif parent:
            _check_shapes(model, spec, parent)
            params = parent.params
        params = jax.tree.map(jax.numpy.asarray, params)
        if self.rows:
            ids, vectors = np.array([*self.rows]), np.stack([*self.rows.values()])
            params["E"] = params["E"].at[ids].set(vectors)
        return params


def parent_as_setting(given: Any) -> Any:
    """A `Run` stands for its folder, so it must have the weights that the folder gives."""
    if not isinstance(given, Run):
        return given
    best = load(given.path, model=type(given.config))
    if not jax.tree.all(jax.tree.map(np.array_equal, given.params, best.params)):
        raise UserError(
            f"init_from starts from a folder's best checkpoint, which for {given.path} is at step "
            f"{best.step:,}, but this run has other weights."
        )
    return str(given.path)


def vectors_as_setting(given: Any) -> Any:
    """Vectors from Python, ours or gensim's, go into the cache, under a name for their content."""
    if not hasattr(given := given.wv if isinstance(given, Run) else given, "index_to_key"):
        return given
    words = json.dumps([str(word) for word in given.index_to_key])
    vectors = np.ascontiguousarray(given.vectors, np.float32)
    digest = hashlib.sha256(words.encode())
    digest.update(vectors.data)

    def write(folder: Path) -> None:
        (folder / "words.json").write_text(words)
        np.save(folder / "vectors.npy", vectors)
        seen = _seen_by(given.inputs[-1] if isinstance(given, Vectors) and given.inputs else None)
        if all(each.hashes is not None for each in seen):
            np.savez(folder / "seen.npz", *(np.asarray(each.hashes) for each in seen))

    name = _FROM_PYTHON + digest.hexdigest()[:16]
    cache.kept(name, f"{len(vectors):,} vectors from Python", write)
    return name


def open_vectors(setting: str) -> tuple[Vectors, tuple[Seen, ...]]:
    """The vectors of `init_vectors`, and the texts that they were trained on."""
    if not setting.startswith(_FROM_PYTHON):
        is_run = Path(setting).expanduser().is_dir()
        return load(setting).wv if is_run else load_vectors(setting), _seen_by(setting)
    if not (folder := cache.entry(setting)).exists():
        raise UserError("This run started from vectors in Python. Give init_vectors again.")
    words, seen = json.loads((folder / "words.json").read_bytes()), _seen_by(None)
    if (folder / "seen.npz").exists():
        with np.load(folder / "seen.npz") as saved:
            seen = tuple(map(Seen, saved.values()))
    return Vectors(words, np.load(folder / "vectors.npy")), seen


def _seen_by(origin: str | Path | None) -> tuple[Seen, ...]:
    """Only a run's folder tells, and only in hashes that hold under any tokenizer."""
    if origin is None or not Path(origin).expanduser().is_dir():
        return (Seen(),)
    texts = chain.from_iterable(folder_of(origin).seen().values())
    return tuple(each if each.kind == Seen.kind else Seen() for each in texts)


def rows_by_id(vectors: Vectors, spec: RunSpec) -> dict[int, np.ndarray]:
    """The vectors of those words that the run has."""
    vocab, file = spec.vocab, spec.config.init_vectors
    spell = lowered if spec.config.lowercase else str
    # Of several spellings, the first is the most frequent.
    keys = {spell(word): word for word in reversed(vectors.index_to_key)}
    wanted = {i: keys.get(spell(word), word) for i, word in enumerate(vocab) if i > EOS_ID}
    if not (ids := [i for i, key in wanted.items() if key in vectors]):
        raise UserError(f"{file} has none of the text's words.")
    log.info(
        f"{file} covers {len(ids):,} of {len(vocab) - 2:,} words, and "
        f"{vocab.counts[ids].sum() / vocab.counts[EOS_ID + 1 :].sum():.1%} of their occurrences"
    )
    return {i: vectors[wanted[i]] for i in ids}


def row_names(model: Any, vocab: Vocab) -> dict[str, Sequence[Hashable]]:
    if (names := model.row_names(vocab)) is None:
        raise UserError(
            "--grow-vocab is for word2vec, subwords, GloVe and the neural language models, and not "
            "under the hierarchical head, whose tree has no place for a new word. Export the "
            "run's vectors, and start from them with --init-vectors."
        )
    return names


def _grown(fresh: PyTree, names: dict[str, Sequence[Hashable]], parent: Run) -> PyTree:
    """The parent's weights, in a model that has more words. A new word keeps its fresh rows."""
    old_names, old = row_names(parent.model, parent.vocab), flatten_dict(parent.params, sep="/")
    new = flatten_dict(jax.tree.map(np.array, fresh), sep="/")
    for path, weights in new.items():
        if path in names:
            rows = {name: row for row, name in enumerate(old_names[path])}
            places = np.array([rows.get(name, -1) for name in names[path]])
            weights[places >= 0] = np.asarray(old[path])[places[places >= 0]]
        elif path in old and np.shape(old[path]) == weights.shape:
            new[path] = old[path]
        else:
            raise UserError(f"The weights {path} of --init-from {parent.path} don't fit.")
    return unflatten_dict(new, sep="/")


def _suited(bias: np.ndarray, old: Vocab, new: Vocab) -> np.ndarray:
    """The head's bias, less the log of each word's frequency in the old text, plus that in the new.

    Words that the new text lacks share what its words of one occurrence have (Good, 1953).
    """

    def log_shares(vocab: Vocab) -> np.ndarray:
        unseen, prior = np.count_nonzero(vocab.own_counts == 1) + 1, vocab.counts + 1.0
        counts = vocab.own_counts + unseen * prior / prior.sum()
        return np.log(counts / counts.sum())

    ids, learnt = new.encode(old), np.zeros(len(new))
    learnt[ids] = np.where(old.own_counts, bias[ids] - log_shares(old), 0)
    return (learnt + log_shares(new)).astype(np.float32)


def _check_shapes(model: TrainedModel, spec: RunSpec, parent: Run) -> None:
    if parent.model.shapes() != model.shapes():
        was, now = parent.config.as_saved(), spec.config.as_saved()
        plain = [name for name, each in specs(type(spec.config)).items() if each.plain]
        differing = [f"{flag(n)} is {now[n]}, was {was[n]}" for n in plain if now[n] != was[n]]
        raise UserError(
            f"The weights of --init-from {parent.path} don't fit: {'; '.join(differing)}."
        )


def with_shared_words(how: Preparation, earlier: RunSpec | None = None) -> Preparation:
    """With the words that its settings ask for. An `earlier` run's stand in for its `--vocab`."""
    config, tokenizer = how.config, how.tokenizer
    if config.vocab is None:
        return how
    if earlier and earlier.config.vocab == config.vocab:
        words = earlier.vocab
    elif (path := Path(config.vocab).expanduser()).is_dir() and config.vocab:
        words = _of_run(path, config)
        if tokenizer.must_learn:
            tokenizer = tokenizer.having(folder_of(path).tokenizer_json())
    elif path.exists() and config.vocab:
        words = _of_list(config.vocab, config, tokenizer)
    else:
        raise UserError(f"--vocab {config.vocab!r} is no run's folder and no file of words.")
    return replace(how, tokenizer=tokenizer, vocab=words, use="count")


def _of_run(path: Path, config: TextConfig) -> Vocab:
    folder = folder_of(path)
    theirs = TextConfig().as_saved() | folder.record()["settings"]  # an old run lacks some
    for name in _MAKE_TOKENS:
        if getattr(config, name) != theirs[name]:
            raise UserError(
                f"The words of --vocab {path} were read with {flag(name)} {theirs[name]}, but here "
                f"it is {getattr(config, name)}, so the text's tokens wouldn't match them. "
                f"Give both runs the same {flag(name)}."
            )
    _check_uncut(config, theirs)
    return folder.vocab()


def _of_list(name: str, config: TextConfig, tokenizer: Tokenizer) -> Vocab:
    if config.phrases or tokenizer.must_learn:
        raise UserError(
            f"{'--phrases' if config.phrases else '--tokenizer bpe'} needs a run as --vocab, since "
            f"the list {name} doesn't say which to join."
        )
    _check_uncut(config, {})
    words = (tokenizer.normalised(word) for word in vocabulary_in(name))
    tokens = [token for token in dict.fromkeys([UNK, EOS, *words]) if token != BOS]
    return Vocab(tokens, [0] * len(tokens))


def _check_uncut(config: TextConfig, theirs: dict[str, object]) -> None:
    """The model's default asks for no cut, and nor does the value that chose a run's words."""
    for name in _CHOOSE_WORDS:
        if getattr(config, name) not in (None, getattr(type(config), name), theirs.get(name)):
            raise UserError(
                f"--vocab takes all the words of {config.vocab}, so {flag(name)} "
                f"{getattr(config, name)} can't choose among them. Give only one of the two."
            )
