"""Settings that don't describe a model: how its text is read, and where and how its run is kept.

Each field is a flag, and its comment is that flag's help.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.support.files import check_encoding
from nnlm_jax.support.settings import Role, as_json, check_names, setting, specs

# The options that say where one command runs. Another command never inherits them.
PLACEMENT = ("devices", "updater", "coordinator", "processes", "process_id")

DataFormat = Literal["text", "jsonl", "csv", "tsv", "conllu", "fasttext"]


@dataclass(frozen=True)
class Rules:
    """The rules of reading that no setting names. A run keeps its own, and so reads alike later."""

    long_split_names: bool = True  # "training", "testing", "eval" and "evaluation" mark splits
    titles: bool = True  # a split's name among the words of a file's title may mark nothing
    hub_cells_as_typed: bool = True  # `null` and `NA` are words in a CSV from the Hub
    published_formats: bool = True  # CoNLL-U and its kin are read as such, or else refused
    invisible_marks: bool = True  # `words` and `jieba` drop them, and Hebrew's don't cut a word
    dotted_i: bool = True  # İ is lower-cased to a plain i
    all_pieces: bool = True  # a vocabulary has all of a tokenizer's pieces, and [UNK] is <unk>
    published_cells: bool = True  # a log's `NA` is missing and `55.0` is 55; a label is one label


RULES = Rules()


def path_of(value: Any) -> Any:
    """From Python, a setting may be a `Run`, which stands for its folder."""
    return getattr(value, "path", value)


@dataclass(frozen=True, kw_only=True)
class TextConfig:
    """How a source becomes ids. Every model's config starts from these."""

    #: What is measured on validation text. The first metric ranks a sweep's trials.
    valid_metrics: ClassVar[tuple[str, ...]] = ()

    #: whitespace: the text is tokenised already. words: split off punctuation. chars. jieba:
    #: Chinese words. bpe: byte-level pieces, learnt from the training text. hf:NAME: a Hugging Face
    #: tokenizer, from the hub or a folder.
    tokenizer: str = setting("whitespace", role="shape")
    #: Lower-case the text, and later every query.
    lowercase: bool = setting(False, role="shape")
    #: A UTF-8 file with a word on each line, each of which becomes a token of its own under jieba,
    #: chars or words. jieba's counts and tags may follow them. The run keeps a copy.
    user_dict: str | None = setting(None, role="shape")
    #: A UTF-8 file of words to drop from the text, and from every query. The run keeps a copy.
    stopwords: str | None = setting(None, role="shape")
    #: The files' encoding, such as utf-16, cp1252 or gb18030. It is never guessed.
    encoding: str = setting("utf-8", role="free")
    #: What the files are, where their names don't say it. By default, a file's suffix decides, and
    #: any other file is plain text. Leipzig's numbered sentences are tsv.
    data_format: DataFormat | None = setting(None, role="free")
    #: A table's text column. By default, "text", or else its only column of text.
    column: str | None = setting(None, role="free")
    #: Words that the training text has fewer times become <unk>. By default, 2, so that the model
    #: learns how likely a new word is, or 1 if no word occurs twice. Under bpe or an hf: tokenizer,
    #: a language model by default keeps all the pieces.
    min_count: int | None = setting(None, 1, role="shape")
    #: Keep at most this many of the most frequent tokens, <unk> and </s> included. Under bpe, how
    #: many to learn: by default, 8,000.
    max_vocab: int | None = setting(None, 3, role="shape")
    #: Take the words from this run, or from a UTF-8 file with a word on each line, perhaps with its
    #: count or id. The counts come from the text. Perplexities then compare across texts. The run
    #: keeps a copy.
    vocab: str | None = setting(None, role="shape")
    #: Train on this share of the training text, spread over all of it. A smaller share lies within
    #: a larger one, and all have the whole text's words and the same validation text.
    train_share: float = setting(1.0, 0, 1)
    #: The share of the text held out for validation where the source has no such split.
    valid_share: float = setting(0.05, 0, 0.5)
    #: Join words that keep close company, as in new_york, in the text and later in every query.
    phrases: bool = setting(False, role="shape")
    #: Under --phrases, how many times more often than by chance two words must meet.
    phrase_threshold: float = setting(100.0, 1, 1e18, "shape")

    def __post_init__(self) -> None:
        object.__setattr__(self, "vocab", path_of(self.vocab))
        for name, spec in specs(type(self)).items():
            object.__setattr__(self, name, spec.checked(getattr(self, name)))
        check_encoding(self.encoding)
        if not self.train_share:
            raise UserError("--train-share must be above 0, or there is nothing to train on.")

    @property
    def label_column(self) -> str | None:
        """The table's column of labels, for a model that learns from labelled text."""
        return None

    @property
    def grouping(self) -> tuple[str, str | None] | None:
        """The columns that group and order a table with an item in each row."""
        return None

    @property
    def reading(self) -> list[object]:
        """All that decides what a source is prepared as, besides the words that `vocab` names."""
        own = [getattr(self, name) for name in specs(TextConfig) if name != "vocab"]
        return [self.label_column, bool(self.valid_metrics), *own, *(self.grouping or ())]

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """As `cls(**settings)`, with a message for a name that is wrong or missing."""
        check_names(cls, settings)
        for name, spec in specs(cls).items():
            if spec.required and name not in settings:
                raise UserError(f"{flag(name)} has no default, so give it a value.")
        config = cls(**settings)
        TextConfig.__post_init__(config)  # which a subclass's own may have left out
        return config

    @classmethod
    def names(cls, role: Role) -> list[str]:
        """The settings that have this role."""
        return [name for name, spec in specs(cls).items() if spec.role == role]

    def as_saved(self) -> dict[str, Any]:
        """Every setting, as config.json has it."""
        return {name: as_json(getattr(self, name)) for name in specs(type(self))}


@dataclass(frozen=True, kw_only=True)
class VectorText(TextConfig):
    """How the text of a model of word vectors is read. It may be a log, with an item a row."""

    #: Words that the text has fewer times are dropped before windows are cut.
    min_count: int | None = setting(5, 1, role="shape")
    #: A share of the text to leave out. Word vectors need no validation.
    valid_share: float = setting(0.0, 0, 0.5)
    #: For a table with one item a row, in --column: the column, such as a session or a basket,
    #: whose rows make one sequence.
    group: str | None = setting(None, role="free")
    #: With --group, the column of numbers or dates that orders a sequence. By default, the rows do.
    order: str | None = setting(None, role="free")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.order, str) and not self.group:
            raise UserError("--order needs --group, the column that tells the sequences apart.")

    @property
    def grouping(self) -> tuple[str, str | None] | None:
        return (self.group, self.order) if self.group else None


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where a run is trained and how it is kept. A run may resume under other values of these."""

    #: How many of a process's devices share each batch. By default, every GPU or TPU core, or else
    #: one CPU device, which uses all the cores. Without an accelerator, N makes N CPU devices.
    devices: int | None = setting(None, 1, 1024, "free")
    #: What takes the steps: pmap runs the model's JAX code, and a kernel the same step in Numba. By
    #: default, the kernel, where the model has one and trains in float32 on one CPU device.
    updater: Literal["kernel", "pmap"] | None = setting(None, role="free")
    #: To train on several hosts: HOST:PORT of process 0. Slurm and TPU pods need no such flags.
    coordinator: str | None = setting(None, role="free")
    #: With --coordinator, how many processes there are. 1 keeps a Slurm task on its own.
    processes: int | None = setting(None, 1, 4096, "free")
    #: With --coordinator, which process this is, from 0.
    process_id: int | None = setting(None, 0, 4095, "free")
    #: Make a GPU give the same bits each time, as a CPU does anyway. It may be much slower.
    deterministic: bool = setting(False, role="free")
    #: Save every this many steps, as well as after each epoch. By default, every ten minutes.
    checkpoint_every: int | None = setting(None, 1, role="free")
    #: How many of the latest checkpoints to keep, besides the best.
    keep: int = setting(2, 1, role="free")
    #: Also validate and save after every so many tokens. The best of those may be the run's best.
    validate_every: int | None = setting(None, 1, role="free")
    #: Also keep weights to study. A number: that many, at step 0 and then evenly in log steps. A
    #: list: at the first step that has seen each of these numbers of tokens.
    snapshots: int | tuple[int, ...] | None = setting(None, 0, role="free")
    #: Also write the metrics as TensorBoard events, in RUN/tensorboard.
    tensorboard: bool = setting(False, role="free")


@dataclass(frozen=True, kw_only=True)
class VectorTests:
    """The test sets on which a model's word vectors are scored during training."""

    #: Score the word vectors on this file of analogies after each epoch.
    analogies: str | None = setting(None, role="free")
    #: Score the word vectors on this file of rated word pairs after each epoch.
    pairs: str | None = setting(None, role="free")
    #: The ratings' column in --pairs, by name or by number from 1, where several could be it.
    pairs_column: str | None = setting(None, role="free")


@dataclass(frozen=True, kw_only=True)
class SentenceTests:
    """The test set on which a language model is scored during training."""

    #: After each epoch, score these minimal pairs: a table, or a folder of tables, as BLiMP is.
    minimal_pairs: str | None = setting(None, role="free")
    #: The minimal pairs' column of acceptable sentences.
    good: str = setting("sentence_good", role="free")
    #: Their column of unacceptable ones.
    bad: str = setting("sentence_bad", role="free")
