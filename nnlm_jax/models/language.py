"""The configs of neural language models: their shared settings, and the recipe that trains one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array

from nnlm_jax.config import SentenceTests
from nnlm_jax.data.batches.segments import PackedSegments, Segments, ShuffledSegments
from nnlm_jax.data.batches.windows import ShuffledWindows, split_windows
from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.layers.encoders import Projected
from nnlm_jax.layers.fast_paths import declares, has_declared
from nnlm_jax.layers.heads import (
    FullSoftmax,
    Head,
    HierarchicalSoftmax,
    SampledSoftmax,
)
from nnlm_jax.layers.pointer import PlaceScores, Pointer
from nnlm_jax.layers.recipes import RECIPES, Recipe
from nnlm_jax.layers.rows import RowAdamW, TablesApart, rising_then_falling
from nnlm_jax.layers.trees import huffman_tree
from nnlm_jax.models.base import (
    ReadsSegments,
)
from nnlm_jax.models.configs import Optimizer, TrainConfig
from nnlm_jax.models.network import LanguageModel, Predictions, SequenceModel
from nnlm_jax.support.errors import Mistake, UserError
from nnlm_jax.support.settings import setting

_STEPS_OF_A_SHORT_EPOCH = 384


@dataclass(frozen=True, kw_only=True)
class LanguageConfig(SentenceTests, TrainConfig):
    """The base of a neural language model. Subclass it as a frozen dataclass, and define `encoder`.

    Each field that you add is a keyword of `train`, a flag, and an axis for `sweep`. Those that it
    inherits are the NNLM's text, window, head and training settings, with the same defaults.
    """

    valid_metrics: ClassVar[tuple[str, ...]] = ("valid_perplexity",)
    kept_on_resume: ClassVar[tuple[str, ...]] = (
        *TrainConfig.kept_on_resume,
        *("table_updates", "output_bias", "recipe", "samples", "epochs"),
    )
    model_class: ClassVar[type[LanguageModel]] = LanguageModel
    fewest_samples: ClassVar[int] = 576

    #: The window: how many tokens before a prediction the model sees.
    context: int = setting(20, 1, 256, "shape")
    #: Let a window reach back into earlier lines of the same file.
    across_lines: bool = setting(False, role="shape")
    #: Add a pointer, which copies words from this many tokens before. Its few weights are fitted on
    #: the validation text after each epoch. It gains most with --across-lines, at about 512.
    pointer: int = setting(0, 0, 4096, "shape")
    #: Outside training, divide the logits by this. A long run on a short text grows too sure of
    #: itself, and does better at about 1.1.
    output_temperature: float = setting(1.0, 0.1, 10)
    #: The size of a word's vector.
    dim: int = setting(96, 1, 16_384, "shape")
    #: sampled: trains several times faster than the full softmax. hierarchical: a Huffman tree,
    #: fast to evaluate too, but less accurate. All three give exact probabilities.
    head: Literal["sampled", "full", "hierarchical"] = setting("sampled", role="shape")
    #: The words that the sampled head scores in a step: the most frequent, and others drawn. A
    #: vocabulary no larger takes the full softmax. By default, a twentieth of it, but at
    #: most 1,024, and at least 576, or 320 for a sequence model.
    samples: int | None = setting(None, 2, 1 << 20)
    #: tuned: AdamW's constants and the head's draws that suit few samples. plain: the usual ones.
    #: muon: as tuned, but with Muon for the network's matrices, which takes longer and learns more.
    recipe: Literal["tuned", "plain", "muon"] = setting("tuned")
    #: What the head starts from. unigram: the words' frequencies, which saves steps. zero: all
    #: alike. By default, unigram, but zero under --snapshots, so that the first one knows nothing.
    output_bias: Literal["unigram", "zero"] | None = setting(None)
    #: Passes over the training text. The learning rate falls to 0 over them.
    epochs: int = setting(2, 1)
    #: Take each epoch's examples in a random order. If not, in the text's, as a curriculum.
    shuffle: bool = setting(True)
    #: Predictions a step, over all devices. By default, 1,024 on a CPU and else 4,096, or down to
    #: 32 for a short text.
    batch_size: int | None = setting(None, 1, 1 << 20)
    #: AdamW's rate at its peak, after a short warm-up.
    learning_rate: float = setting(0.008, 1e-12, 1e30, "rate")
    #: AdamW's decay of the matrices. By default, the longer the text, the less.
    weight_decay: float | None = setting(None, 0, 1e30, "rate")
    #: whole: each step passes over all the word vectors. rows: only over those in use, so that a
    #: large vocabulary costs no more. The default is rows when the vocabulary exceeds
    #: 2 × batch size × context, or for a sequence model 32 × batch size.
    table_updates: Literal["whole", "rows"] | None = setting(None)

    def encoder(self) -> nn.Module:
        """A Flax module, called with `(e, train)`, from [batch, window, dim] to [batch, any width].

        e has the window's word vectors, oldest first. What it gives is projected to `dim` and
        normalised, and the head scores that against the same word vectors.
        """
        raise Mistake(f"{type(self).__name__} must define encoder(self), to give a Flax module.")

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        """The whole model. Override it to use the ids or the table itself, in `encoder`'s stead.

        Args:
            vocab: The words: `len(vocab)` ids, with their `tokens` and `counts`.
            dtype: The type that `precision` asks for in matrix products.
        """
        if not isinstance(network := self.encoder(), nn.Module):
            raise Mistake(
                f"{type(self).__name__}.encoder() must return an instance of a Flax (linen) "
                f"module, not {network!r:.60}."
            )
        return self.around(
            Projected(network, dtype, issubclass(self.model_class, ReadsSegments)),
            self.build_head(vocab, dtype),
        )

    def around(self, encoder: nn.Module, head: Head, features: int | None = None) -> LanguageModel:
        """The model of an `encoder(E, context, noise)`.

        Args:
            encoder: It gives a vector of `dim` numbers, which meets the word vectors themselves.
            head: As `build_head(vocab, dtype)` gives it.
            features: Or it gives this many, which meet an output table of their own.
        """
        if not isinstance(head, Head):
            raise Mistake(f"build_head must give an instance of nnlm_jax.Head, not {head!r:.60}.")
        if features is None and not head.rows_are_words:
            features = self.dim
        return self.model_class(encoder, head, self.context, self.across_lines, self.dim, features)

    @declares("row_updates")
    def loss(self, predictions: Predictions) -> Array:
        """What training minimises: one number for each prediction. Validation is not affected.

        Args:
            predictions: It has the head's own `loss`, which is the default, and `log_y`, `target`,
                `h` and `context`. Each costs nothing unless it is used.
        """
        return predictions.loss

    def place_scores(self, vocab: Vocab) -> nn.Module:
        """The pointer's Flax module, which is called with `(words, log_y)` and scores each place.

        All three are [batch, pointer]: the places' ids, oldest first, and the network's
        log-probability for each. Its weights are fitted on validation text, so keep them few.

        Args:
            vocab: As `build` has it.
        """
        return PlaceScores(vocab)

    def make_model(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        model = self.build(vocab, dtype)
        if not isinstance(model, LanguageModel):
            has_loss = type(self).loss is not LanguageConfig.loss
            if (
                self.pointer
                or self.table_updates == "rows"
                or self.output_temperature != 1
                or has_loss
            ):
                raise Mistake(
                    "--pointer, --output-temperature, --table-updates rows and a loss need a "
                    "LanguageModel from build."
                )
            return model
        head = model.head.clone(knows_counts=self.output_bias != "zero")
        model = model.clone(head=head, temperature=self.output_temperature, objective=self.loss)
        if self._updates_by_rows(model):
            model = model.clone(large_tables=("E",) if model.features is None else ("E", "U"))
        if self.pointer:
            scores = self.place_scores(model.vocab)
            pointer = Pointer(scores, self.pointer, model.window, model.vocab.bos_id)
            model = model.clone(pointer=pointer, window=max(model.window, self.pointer))
        return model

    def _updates_by_rows(self, model: LanguageModel) -> bool:
        owners = type(model), type(model.encoder), type(self).optimizer, type(self).loss
        can = model.head.uses_few_rows and all(has_declared(x, "row_updates") for x in owners)
        if self.table_updates == "rows" and not can:
            raise UserError(
                "--table-updates rows is for the hierarchical head, and the sampled one with more "
                "words than --samples, in a model that has no build, loss or optimizer of your own."
            )
        is_large = len(model.vocab) > 2 * (self.batch_size or math.inf) * self._words_a_prediction
        return can and (self.table_updates == "rows" if self.table_updates else is_large)

    @property
    def _words_a_prediction(self) -> int:
        return self.context

    def build_head(self, vocab: Vocab, dtype: DTypeLike) -> Head:
        """The head that `head` names. Override it to give a `Head` of your own.

        Args:
            vocab: As `build` has it.
            dtype: As `build` has it.
        """
        if self.head == "full":
            return FullSoftmax(vocab, dtype)
        if self.head == "hierarchical":
            return HierarchicalSoftmax(vocab, dtype, tree=huffman_tree(vocab.counts))
        # With fewer, a rare word is drawn too seldom for the times that it is the target.
        enough = max(len(vocab) // 20, (self.batch_size or 0) // 4, self.fewest_samples)
        samples = self.samples or min(enough, 1024)
        return SampledSoftmax(vocab, dtype, samples=samples, draws=RECIPES[self.recipe].draws)

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        predictions = len(train.ids)
        # A short text needs small batches to get enough steps.
        enough_steps = max(predictions // _STEPS_OF_A_SHORT_EPOCH, 32)
        batch_size = self.batch_size or min(enough_steps, 1024 * batch_multiplier)
        steps = max(predictions / batch_size, 200)
        weight_decay = round(180 / steps, 6) if self.weight_decay is None else self.weight_decay
        output_bias = self.output_bias or ("zero" if self.snapshots else "unigram")
        return replace(
            self, batch_size=batch_size, weight_decay=weight_decay, output_bias=output_bias
        )

    def examples(self, train: Split, vocab: Vocab) -> ShuffledWindows:
        assert self.batch_size is not None, "call with_defaults() first"
        windows = split_windows(train, self.context, self.across_lines, vocab.bos_id)
        return ShuffledWindows(windows, self.batch_size, self.seed, self.shuffle)

    @declares("traced_rates", "row_updates")
    def optimizer(self, vocab: Vocab, steps: int) -> optax.GradientTransformation:
        """Any optax optimiser. By default, AdamW, whose rate rises briefly and then falls to 0.

        Args:
            vocab: The vocabulary.
            steps: How many the run will take, for a schedule.
        """
        return RECIPES[self.recipe].optimizer(self.learning_rate, self.weight_decay, steps)

    def make_optimizer(self, model: Any, vocab: Vocab, steps: int) -> Optimizer:
        dense = self.optimizer(vocab, steps)
        if not (isinstance(model, LanguageModel) and model.large_tables):
            return dense
        rate = rising_then_falling(self.learning_rate, steps)
        return TablesApart(
            model.large_tables, RowAdamW(rate, Recipe().b2, self.weight_decay), dense
        )


@dataclass(frozen=True, kw_only=True)
class SequenceConfig(LanguageConfig):
    """The base of a model that predicts at every place of a segment, such as an RNN.

    Subclass it as a frozen dataclass, and define `encoder`. All else is as in `LanguageConfig`. A
    model whose output at one place depends on a later token is refused.
    """

    kept_on_resume: ClassVar[tuple[str, ...]] = (*LanguageConfig.kept_on_resume, "pack_lines")
    in_own_loop: ClassVar[Mapping[str, Any]] = {"pack_lines": False}  # which may not pass "starts"
    model_class: ClassVar[type[LanguageModel]] = SequenceModel
    fewest_samples: ClassVar[int] = 320  # as it has another epoch

    #: Passes over the training text. The learning rate falls to 0 over them.
    epochs: int = setting(3, 1)
    #: The segment's length. A longer line or file is scored in segments that overlap by half.
    context: int = setting(32, 1, 2048, "shape")
    #: Let a segment run on across the ends of lines. It then needs no padding.
    across_lines: bool = setting(False, role="shape")
    #: Train on several short lines in one segment, none of which sees another. By default, the
    #: built-in models do. A model of your own has a line a segment, and padding.
    pack_lines: bool | None = setting(None)

    def with_defaults(self, train: Split, batch_multiplier: int = 1) -> Self:
        can = has_declared(type(self), "packed_lines") and not self.across_lines
        if self.pack_lines and not can:
            raise UserError("--pack-lines is for the built-in models, without --across-lines.")
        filled = super().with_defaults(train, batch_multiplier)
        return replace(filled, pack_lines=can and self.pack_lines is not False)

    def encoder(self) -> nn.Module:
        """A Flax module, called with `(e, train)`, from [batch, time, dim] to [batch, time, width].

        Its output at place t predicts token t + 1, so it may depend only on e up to t. `time` is
        always `context`: a short segment is padded at its end.
        """
        raise Mistake(f"{type(self).__name__} must define encoder(self), to give a Flax module.")

    def examples(self, train: Split, vocab: Vocab) -> ShuffledSegments:  # type: ignore[override]
        assert self.batch_size is not None, "call with_defaults() first"
        starts = np.array(train.starts)
        segments = Segments(train.ids, starts, self.context, self.across_lines, vocab.bos_id)
        rows = PackedSegments(segments, not self.shuffle) if self.pack_lines else segments
        return ShuffledSegments(rows, self.batch_size, self.seed, self.shuffle)

    @property
    def _words_a_prediction(self) -> int:
        """It looks up only one, but so large a model hides the cost of a whole table for longer."""
        return 16
