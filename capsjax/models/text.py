"""Capsules on the phrases of a text, and their twin, which averages the same phrases."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax.activations import squash
from capsjax.config import option
from capsjax.layers import Conv, SetCapsules
from capsjax.layers.conv import DenseConv
from capsjax.models.building import WithRouting, register_model
from capsjax.models.classification import (
    Classification,
    classified_with_logits,
    dense_head,
    dropped,
)
from capsjax.models.network import ModelSpec

_PADDING, _UNKNOWN = 0, 1
_SPEC = ModelSpec(
    defaults={"reconstruction": False},
    preset_overrides={"quick": {"learning_rate": 5e-3}},
    fit=lambda *_: {"epochs": 25},
    backbone=("conv",),
    has_logits=True,
    axes=(1,),
    twin="text_cnn",
)


class _Phrases(nn.Module):
    """What the two models share: embeddings, and convolutions over a few tokens."""

    classes: int = 2
    tokens: int = option(4000, "The number of embeddings, which the tokenizer sets.", at_least=2)
    embedding_size: int = option(128, "Of an embedding, and of each convolution.", at_least=1)
    phrase_lengths: tuple[int, ...] = option(
        (1, 3), "Tokens that each convolution spans.", at_least=1
    )
    dropout: float = 0.3
    token_dropout: float = option(0.1, "Hide this share of the tokens.", at_least=0, at_most=0.9)
    convolution: str = "auto"
    dtype: Dtype | None = None

    def _phrases(self, tokens: Array, keys: Array | None) -> tuple[Array, Array]:
        """`[N, L, F]`, and `[N, L]`, which is false for padding."""
        tokens = tokens.astype(jnp.int32)
        mask = tokens != _PADDING
        if keys is not None:  # which also teaches the model what to make of an unknown letter
            hidden = jax.vmap(
                lambda key: jax.random.bernoulli(key, self.token_dropout, mask.shape[1:])
            )
            tokens = jnp.where(hidden(keys), _UNKNOWN, tokens)
        init = nn.initializers.normal(0.1)
        embed = nn.Embed(
            self.tokens, self.embedding_size, self.dtype, embedding_init=init, name="conv_embed"
        )
        words = dropped(keys, embed(tokens) * mask[..., None], self.dropout, 1)
        conv = functools.partial(
            Conv, self.embedding_size, padding="SAME", convolution=self.convolution
        )
        phrases = [
            conv((n,), dtype=self.dtype, name=f"conv_{n}")(words, rectify=True)
            for n in self.phrase_lengths
        ]
        return dropped(keys, jnp.concatenate(phrases, -1), self.dropout, 2), mask


@register_model("text", _SPEC)
class TextCapsNet(WithRouting, _Phrases):
    """A capsule for the phrases at each token, routed to the classes. Padding takes no part.

    It is after Capsule-B (Zhao and others, 2018), with weights that all positions share. The
    temperature of dynamic routing is multiplied by half the number of classes.
    """

    primary_size: int = 64
    class_size: int = 16

    @nn.compact
    def __call__(
        self, tokens: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, L]`, where 0 is padding. `keys` switch dropout on."""
        phrases, mask = self._phrases(tokens, keys)
        primary = DenseConv(
            self.primary_size, (1,), convolution=self.convolution, dtype=self.dtype, name="primary"
        )(phrases)
        # Votes start larger with more classes, and one class would then win every token for good.
        if self.routing == "dynamic":
            temperature = self.routing_options.get("temperature", 1) * self.classes / 2
            router, gain = self.router(temperature=temperature), 0.25
        else:
            router, gain = self.router(), 1 / self.classes
        routed = SetCapsules(
            self.classes,
            self.class_size,
            router,
            gain=gain,
            dtype=self.dtype,
            average=False,
            name="routed",
        )
        return classified_with_logits(routed(squash(4 * primary), mask=mask))


@register_model("text_cnn", dataclasses.replace(_SPEC, has_capsules=False))
class TextConvNet(_Phrases):
    """The twin of `TextCapsNet`: the mean of the same phrases, and then class logits."""

    multi_label: bool = False

    @nn.compact
    def __call__(
        self, tokens: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, L]`, where 0 is padding. `keys` switch dropout on."""
        phrases, mask = self._phrases(tokens, keys)
        mean = (phrases * mask[..., None]).sum(-2) / jnp.maximum(mask.sum(-1, keepdims=True), 1)
        return dense_head(mean, self.classes, self.dtype, self.multi_label)
