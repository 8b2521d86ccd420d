"""Llama's Transformer (Touvron et al., 2023), which can leave as `transformers`' own model of it.

    h += O softmax(rotated(Q) rotated(K)ᵀ / √d) V
    h += W₂ (silu(W₁ h) ⊙ W₃ h)
    y = softmax(E h)

Each layer's input is normalised by its root mean square, and so is the last h. Nothing has a bias.
Q and K turn with their place (Su et al., 2021), so a score depends on the distance alone.
A text begins with `</s>`, as if a line had just ended. So every token of the table is predicted.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from nnlm_jax.data.vocab import EOS_ID, Vocab
from nnlm_jax.layers.encoders import Normalised, Starts
from nnlm_jax.layers.fast_paths import declares
from nnlm_jax.layers.heads import FullSoftmax, SampledSoftmax
from nnlm_jax.models.base import LeavesAsTransformers
from nnlm_jax.models.network import LanguageModel
from nnlm_jax.models.transformer import Segments, TransformerConfig, attended, decoded
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.settings import setting

Heads = Float[Array, "batch time heads size"]
Linear = partial(nn.Dense, use_bias=False)
_THEIR_NAMES = {name: f"self_attn.{name.lower()}" for name in "QKVO"}
_THEIR_NAMES |= {"W1": "mlp.gate", "W3": "mlp.up", "W2": "mlp.down"}
_EPSILON = 1e-6  # of `nn.RMSNorm`


def rotated(x: Heads, base: float) -> Heads:
    """Each pair (i, i + size / 2) of a head's numbers, turned by its place / base^(2i / size)."""
    _, time, _, size = x.shape
    angles = np.arange(time)[:, None, None] / base ** (np.arange(0, size, 2) / size)
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


class RotaryAttention(nn.Module):
    heads: int
    base: float

    @nn.compact
    def __call__(self, h: Segments, starts: Starts) -> Segments:
        batch, time, dim = h.shape
        Q, K, V = (Linear(dim, name=name)(h).reshape(batch, time, self.heads, -1) for name in "QKV")
        read = attended(rotated(Q, self.base), rotated(K, self.base), V, starts)
        return Linear(dim, kernel_init=nn.initializers.zeros, name="O")(read)


class GatedFeedForward(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, h: Segments) -> Segments:
        inner = nn.silu(Linear(self.hidden, name="W1")(h)) * Linear(self.hidden, name="W3")(h)
        return Linear(h.shape[-1], kernel_init=nn.initializers.zeros, name="W2")(inner)


@declares("whole_batches")
class Llama(nn.Module):
    config: "LlamaConfig"

    @nn.compact
    def __call__(self, e: Segments, train: bool, starts: Starts = None) -> Segments:
        attention = partial(RotaryAttention, self.config.heads, self.config.rotary_base)
        return decoded(e, train, starts, self.config, attention, GatedFeedForward)


class FromLineEnd(Normalised):
    """Reads `<s>`, whose row is the table's last, as `</s>`."""

    def __call__(self, E: Array, context: Array, noise: Any, **each: Array) -> Array:
        return super().__call__(E, jnp.where(context == len(E) - 1, EOS_ID, context), noise, **each)


@declares("looped_steps", "packed_lines")
@dataclass(frozen=True, kw_only=True)
class LlamaConfig(TransformerConfig, LeavesAsTransformers):
    #: The width of the feed-forward layers.
    hidden: int = setting(168, 1, 65_536, "shape")
    #: The share that training drops of what each layer adds.
    dropout: float = setting(0.0, 0, 0.95)
    #: The slowest of a head's rotations takes about 2π times this many places.
    rotary_base: float = setting(1000.0, 1, 1e9, "shape")
    #: As for the other models, but Llama's output table is its word vectors, so it has no tree.
    head: Literal["sampled", "full"] = setting("sampled", role="shape")
    #: Its head has no bias, so it starts from all words alike.
    output_bias: Literal["zero"] = setting("zero")
    #: Each step passes over its whole table.
    table_updates: Literal["whole"] | None = setting(None)
    #: muon: Muon for the network's matrices. tuned and plain: AdamW, as for the other models.
    recipe: Literal["muon", "tuned", "plain"] = setting("muon")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dim % (2 * self.heads):
            raise UserError(f"--dim {self.dim} must be an even multiple of --heads {self.heads}.")

    def encoder(self) -> nn.Module:
        return Llama(self)

    def build(self, vocab: Vocab, dtype: DTypeLike = jnp.float32) -> LanguageModel:
        head = self.build_head(vocab, dtype).clone(has_bias=False)
        encoder = FromLineEnd(self.encoder(), dtype, at_each_place=True)
        return self.around(encoder, head)

    def as_transformers(self, model: Any, params: PyTree) -> tuple[dict[str, Any], PyTree]:
        encoder, head = model.encoder, model.head
        is_stock = type(encoder) is FromLineEnd and encoder.network == Llama(self)
        if not (is_stock and type(head) in (FullSoftmax, SampledSoftmax) and not head.has_bias):
            raise UserError(f"{type(self).__name__} has changed Llama's layers or its head.")
        if self.pointer:
            raise UserError("It has a --pointer, and Llama has none there.")
        # Every layer normalises h, so its scale is free. Here e is √dim times as large as there.
        scale, network = math.sqrt(self.dim), params["encoder"]["network"]
        weights = {
            "embed_tokens": params["E"][:-1],
            "norm": params["encoder"]["norm"]["scale"] / self.output_temperature,
        }
        for n in range(self.layers):
            mine = network[f"RotaryAttention_{n}"] | network[f"GatedFeedForward_{n}"]
            for ours, theirs in _THEIR_NAMES.items():
                matrix = mine[ours]["kernel"].T / (scale if ours in ("O", "W2") else 1)
                weights[f"layers.{n}.{theirs}_proj"] = matrix
            for i, place in enumerate(("input", "post_attention")):
                weights[f"layers.{n}.{place}_layernorm"] = network[f"RMSNorm_{2 * n + i}"]["scale"]
        settings = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": self.dim,
            "intermediate_size": self.hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.heads,
            "max_position_embeddings": self.context,
            "rope_theta": self.rotary_base,
            "rms_norm_eps": _EPSILON / self.dim,
            "hidden_act": "silu",
            "tie_word_embeddings": True,
        }
        return settings, {f"model.{name}.weight": array for name, array in weights.items()}
