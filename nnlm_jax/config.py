"""The settings that all models share. Each field is a flag, and its comment is its help."""

import math
import numbers
import os
import types
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Any, ClassVar, Literal, Self, Union, get_args, get_origin

from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.files import check_encoding

# "shape": saved weights make no sense under another value, so --init-from takes it over.
# "free": it doesn't change the model, so a run may resume under another value.
Role = Literal["shape", "free"]

_ACCEPTED: dict[type, Any] = {
    bool: bool,
    int: numbers.Integral,
    float: numbers.Real,
    str: (str, os.PathLike),
}


def setting(
    default: Any, least: float = -math.inf, most: float = math.inf, role: Role | None = None
) -> Any:
    return field(default=default, metadata={"least": least, "most": most, "role": role})


@dataclass(frozen=True, kw_only=True)
class TextConfig:
    #: whitespace: the text is tokenised already. words: split off punctuation. chars. jieba:
    #: Chinese words. hf:NAME: a Hugging Face tokenizer, from the hub or a folder.
    tokenizer: str = setting("whitespace", role="shape")
    #: Lower-case the text, and later every query.
    lowercase: bool = setting(False, role="shape")
    #: The files' encoding, such as utf-16, cp1252 or gb18030. It is never guessed.
    encoding: str = setting("utf-8", role="free")
    #: A table's text column. By default, "text", or else its only column of text.
    column: str | None = setting(None, role="free")
    #: Words that the training text has fewer times become <unk>. By default, 2, so that the model
    #: learns how likely a new word is, or 1 if no word occurs twice.
    min_count: int | None = setting(None, 1, role="shape")
    #: Keep at most this many of the most frequent tokens, <unk> and </s> included.
    max_vocab: int | None = setting(None, 3, role="shape")
    #: The share of the text held out for validation where the source has no such split.
    valid_share: float = setting(0.05, 0, 0.5)
    #: Join words that keep close company, as in new_york, in the text and later in every query.
    phrases: bool = setting(False, role="shape")
    #: Under --phrases, how many times more often than by chance two words must meet.
    phrase_threshold: float = setting(100.0, 1, 1e18, "shape")

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = _as_type(getattr(self, spec.name), spec.type, spec.name)
            object.__setattr__(self, spec.name, value)
            least, most = spec.metadata["least"], spec.metadata["most"]
            if isinstance(value, int | float) and not least <= value <= most:
                limits = f"at least {least:,}" if most == math.inf else f"{least:,} to {most:,}"
                raise UserError(f"{flag(spec.name)} must be {limits}, not {value}.")
        check_encoding(self.encoding)

    @property
    def label_column(self) -> str | None:
        """For a model that learns from labelled text."""
        return None

    @property
    def reading(self) -> list[object]:
        """All the settings that decide what a source is prepared as."""
        return [self.label_column, *(getattr(self, name) for name in TextConfig.__annotations__)]

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        cls.check_names(settings)
        return cls(**settings)

    @classmethod
    def check_names(cls, given: Iterable[str]) -> None:
        names = [spec.name for spec in fields(cls)]
        for name in set(given).difference(names):
            hint = "".join(f" Did you mean {n!r}?" for n in get_close_matches(name, names, 1))
            raise UserError(f"There is no setting {name!r}.{hint}")

    @classmethod
    def names(cls, role: Role) -> list[str]:
        return [spec.name for spec in fields(cls) if spec.metadata["role"] == role]


@dataclass(frozen=True, kw_only=True)
class RunConfig(TextConfig):
    """The settings of any model, whether it is trained or counted."""

    #: What validation text measures. The first ranks a sweep's trials.
    valid_metrics: ClassVar[tuple[str, ...]] = ("valid_perplexity",)

    def build(self, vocab: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class WordsConfig(RunConfig):
    """The settings of any model that has word vectors."""

    #: Score the word vectors on this file of analogies after each epoch.
    analogies: str | None = setting(None, role="free")
    #: Score the word vectors on this file of rated word pairs after each epoch.
    pairs: str | None = setting(None, role="free")


@dataclass(frozen=True, kw_only=True)
class TrainConfig(WordsConfig):
    #: Fixes the starting weights, the order of examples, sampling and dropout.
    seed: int = setting(0, 0, 2**32 - 1)
    #: How many of a process's devices share each batch. By default, every GPU or TPU core, or else
    #: one CPU device, which uses all the cores. Without an accelerator, N makes N CPU devices.
    devices: int | None = setting(None, 1, 1024, "free")
    #: To train on several hosts: HOST:PORT of process 0. Slurm and TPU pods need no such flags.
    coordinator: str | None = setting(None, role="free")
    #: With --coordinator, how many processes there are. 1 keeps a Slurm task on its own.
    processes: int | None = setting(None, 1, 4096, "free")
    #: With --coordinator, which process this is, from 0.
    process_id: int | None = setting(None, 0, 4095, "free")
    #: The type of training's matrix products. By default, float32 on a CPU, and else bfloat16.
    #: Weights and evaluation are always float32.
    precision: Literal["float32", "bfloat16"] | None = setting(None)
    #: Start from this run's weights, with its vocabulary and architecture: to train on, or to adapt
    #: it to new text.
    init_from: str | None = setting(None)
    #: Start the word vectors from this file: word2vec, GloVe or fastText's .vec. It sets --dim.
    init_vectors: str | None = setting(None)
    #: Leave the vectors that --init-vectors gave as they are.
    freeze_vectors: bool = setting(False)
    #: Stop after this many epochs without a better validation score. 0: never.
    patience: int = setting(3, 0)
    #: Save every this many steps, as well as after each epoch. By default, every ten minutes.
    checkpoint_every: int | None = setting(None, 1, role="free")
    #: How many of the latest checkpoints to keep, besides the best.
    keep: int = setting(2, 1, role="free")
    #: Also write the metrics as TensorBoard events, in RUN/tensorboard.
    tensorboard: bool = setting(False, role="free")


def _as_type(value: Any, kind: Any, name: str) -> Any:
    """The value as a plain Python one: a sweep passes NumPy numbers, and a script passes Paths."""
    options = get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)
    if value is None and type(None) in options:
        return None
    kind = options[0]
    if get_origin(kind) is Literal:
        if value in get_args(kind):
            return str(value)
        raise UserError(f"{flag(name)} must be one of {', '.join(get_args(kind))}, not {value!r}.")
    if isinstance(value, _ACCEPTED[kind]) and isinstance(value, bool) == (kind is bool):
        return kind(value)
    raise UserError(f"{flag(name)} must be of type {kind.__name__}, not {value!r}.")
