"""Capsules on the phrases of a text, and their twin, which averages the same phrases."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import FrozenDict
from flax.typing import Dtype
from jax import Array

from capsjax.activations import squash
from capsjax.config import option
from capsjax.layers import Conv, SetCapsules, make_router
from capsjax.models.classification import Classification, dropped, from_lengths
from capsjax.models.network import MODELS, RULE_READS, ImageShape, ModelSpec, NetworkConfig

_PADDING, _UNKNOWN = 0, 1


class _Phrases(nn.Module):
    """What the two models share: embeddings, and convolutions over a few tokens."""

    classes: int = 2
    tokens: int = 4000
    embedding_size: int = 128
    phrase_lengths: Sequence[int] = (1, 3)
    dropout: float = 0.3
    token_dropout: float = 0.1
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
        phrases = [
            Conv(
                self.embedding_size,
                (n,),
                1,
                "SAME",
                self.convolution,
                dtype=self.dtype,
                name=f"conv_{n}",
            )(words, rectify=True)
            for n in self.phrase_lengths
        ]
        return dropped(keys, jnp.concatenate(phrases, -1), self.dropout, 2), mask


class TextCapsNet(_Phrases):
    """A capsule for the phrases at each token, routed to the classes. Padding takes no part.

    It is after Capsule-B (Zhao and others, 2018), with weights that all positions share. The
    temperature of dynamic routing is multiplied by half the number of classes.

    Attributes:
        tokens: the size of the vocabulary.
        embedding_size: of an embedding, and of each convolution.
        phrase_lengths: a convolution spans each of these numbers of tokens.
        dropout: of the embeddings and of the phrases.
        token_dropout: the share of the tokens that are hidden in training.
        classes, primary_size, class_size, routing, routing_iters, routing_options, convolution,
            dtype: as for `CapsNet`.
    """

    primary_size: int = 64
    class_size: int = 16
    routing: str = "dynamic"
    routing_iters: int = 3
    routing_options: Mapping[str, Any] = FrozenDict()

    @nn.compact
    def __call__(
        self, tokens: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, L]`, where 0 is padding. `keys` switch dropout on."""
        phrases, mask = self._phrases(tokens, keys)
        primary = nn.Dense(self.primary_size, dtype=self.dtype, name="primary")(phrases)
        options, gain = dict(self.routing_options), 0.25
        # Votes start larger with more classes, and one class would then win every token for good.
        if self.routing == "dynamic":
            options["temperature"] = options.get("temperature", 1) * self.classes / 2
        else:
            gain = 1 / self.classes
        router = make_router(self.routing, self.routing_iters, options)
        layer = SetCapsules(
            self.classes, self.class_size, router, gain=gain, dtype=self.dtype, name="routed"
        )
        routed = layer(squash(4 * primary), mask=mask)
        scores = routed.activations
        return Classification(scores, from_lengths(scores), routed.poses, routed.couplings)


class TextConvNet(_Phrases):
    """The twin of `TextCapsNet`: the mean of the same phrases, and then class logits.

    Attributes:
        multi_label: whether the scores are sigmoids and not a softmax.
    """

    multi_label: bool = False

    @nn.compact
    def __call__(
        self, tokens: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, L]`, where 0 is padding. `keys` switch dropout on."""
        phrases, mask = self._phrases(tokens, keys)
        mean = (phrases * mask[..., None]).sum(-2) / jnp.maximum(mask.sum(-1, keepdims=True), 1)
        logits = nn.Dense(self.classes, dtype=self.dtype, name="logits")(mean)
        scores = nn.sigmoid(logits) if self.multi_label else nn.softmax(logits)
        return Classification(scores, logits)


_READS = ("dropout", "convolution", "dtype")
_HEAD_READS = ("primary_size", "class_size")
_TWIN = ModelSpec(
    options={
        "tokens": option(4000, "The number of embeddings, which the tokenizer sets.", at_least=2),
        "embedding_size": option(128, "Of an embedding, and of each convolution.", at_least=1),
        "phrase_lengths": option((1, 3), "Tokens that each convolution spans.", at_least=1),
        "token_dropout": option(0.1, "Hide this share of the tokens.", at_least=0, at_most=0.9),
    },
    reads=_READS,
    defaults={"dropout": 0.3, "primary_size": 64, "reconstruction": False},
    preset_overrides={"quick": {"learning_rate": 5e-3}},
    fit=lambda shape, classes, given: {"epochs": 25},
    backbone=("conv",),
    has_capsules=False,
    axes=(1,),
    twin="text_cnn",
)
_CAPSULES = dataclasses.replace(
    _TWIN, reads=(*_READS, *_HEAD_READS, *RULE_READS), has_capsules=True, has_logits=True
)


@MODELS.register("text", _CAPSULES)
def _build(network: NetworkConfig, shape: ImageShape, classes: int, **own: Any) -> TextCapsNet:
    attributes = network.attributes((*_READS, *_HEAD_READS)) | network.for_the_rule()
    return TextCapsNet(classes, **attributes, **own)


@MODELS.register("text_cnn", _TWIN)
def _build_twin(network: NetworkConfig, shape: ImageShape, classes: int, **own: Any) -> TextConvNet:
    return TextConvNet(classes, **network.attributes((*_READS, "multi_label")), **own)
