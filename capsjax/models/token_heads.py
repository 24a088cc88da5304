"""Capsules on the tokens of a frozen backbone, and their twin, which averages the same tokens."""

import dataclasses
import functools
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax.activations import squash
from capsjax.config import option
from capsjax.errors import CapsjaxError
from capsjax.models import backbones
from capsjax.models.classification import (
    Classification,
    dense_head,
    dropped,
)
from capsjax.models.network import FROZEN, ModelSpec
from capsjax.models.transformers import WIDTH
from capsjax.routing import Routed, dynamic_routing

PARTS = 16
# Short votes keep the lengths near a half, where the squash is nearly linear.
_VOTE_GAIN, _SHARPNESS = 0.0025, 48

SPEC = ModelSpec(
    defaults={"reconstruction": False},
    fit=lambda *_: {},
    backbone=(),
    head=("votes", "summary", "bias", "logits"),
    has_logits=True,
)


class OnTokens(nn.Module):
    """A base for a model whose backbone has its weights in the collection `frozen`.

    Attributes:
        dtype: of the backbone's products, and of the tokens that it gives.
        takes_tokens: whether its inputs are what `encode` gives, so that it needs no backbone.
    """

    image_shape: tuple[int, ...] = (224, 224, 3)
    classes: int = 10
    _: dataclasses.KW_ONLY
    backbone_weights: str = backbones.weights_option()
    token_layer: int = option(0, "Units of a layer that each token passes first.", at_least=0)
    dropout: float = 0.2
    multi_label: bool = False
    dtype: Dtype = jnp.float32
    takes_tokens: bool = False

    def encode(self, inputs: Array) -> Array:
        """`[N, 1, 1 + PARTS, D]`: a summary, and then the parts. One that is absent is 0."""
        if self.is_initializing():
            return jnp.zeros((len(inputs), 1, 1 + PARTS, WIDTH))
        if FROZEN not in self.variables:
            raise CapsjaxError("This run lacks its backbone.npz, which has the backbone's weights.")
        tokens = self.tokens(self.variables[FROZEN], inputs)
        return jax.nn.standardize(tokens)[:, None].astype(self.dtype)

    @nn.nowrap
    def tokens(self, weights: Mapping[str, Array], inputs: Array) -> Array:
        """`[N, 1 + PARTS, D]`, from the backbone."""
        raise NotImplementedError

    @nn.nowrap
    def _features(self, inputs: Array, keys: Array | None) -> tuple[Array, Array, Array]:
        """The summary `[N, D]`, the parts `[N, PARTS, D]`, and the share of each in their mean."""
        tokens = (inputs if self.takes_tokens else self.encode(inputs))[:, 0].astype(jnp.float32)
        present = tokens[:, 1:].any(-1)
        tokens *= dropped(keys, jnp.ones_like(tokens[:, :1]), self.dropout)
        summary, parts = tokens[:, 0], tokens[:, 1:]
        if self.token_layer:
            hidden = 2 * nn.gelu(nn.Dense(self.token_layer, name="of_summary")(summary))
            summary = jnp.concatenate([summary, dropped(keys, hidden, self.dropout, 1)], -1)
            parts = 2 * nn.gelu(nn.Dense(self.token_layer, name="of_parts")(parts))
        return summary, parts, present / jnp.maximum(present.sum(-1, keepdims=True), 1)


class TokenCapsules(OnTokens, kw_only=True):
    """Each part votes for the classes, and the summary is the routing's bias.

    The scores are a softmax of the class capsules' lengths, or sigmoids if `multi_label`.
    """

    routing_iters: int = 3
    class_size: int = 4

    @nn.compact
    def __call__(
        self, inputs: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies a batch. `keys` switch dropout on."""
        summary, parts, shares = self._features(inputs, keys)
        small = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        shape = self.classes, self.class_size
        vote = functools.partial(nn.DenseGeneral, shape, use_bias=False, kernel_init=small)
        votes = vote(name="votes")(_VOTE_GAIN * self.classes * shares[..., None] * parts)
        # A length cannot tell a vote from its opposite, unless the capsule starts away from 0.
        start = self.param("bias", nn.initializers.constant(self.class_size**-0.5), shape)
        bias = start[None] + vote(name="summary")(_VOTE_GAIN * summary)
        routed = dynamic_routing(
            votes,
            self.routing_iters,
            activation=lambda sums: squash(sums + bias),
            # Decided couplings overfit the few examples for which there is no token layer.
            temperature=(0.1 if self.token_layer else 1) * self.classes / PARTS,
        )
        self.sow_places(votes, routed)
        logits = _SHARPNESS * (routed.activations - 0.5)
        scores = nn.sigmoid(logits) if self.multi_label else nn.softmax(logits)
        found = Classification(scores, logits, routed.poses, routed.couplings, values=logits)
        return dataclasses.replace(found, features=summary[:, :WIDTH])

    @nn.nowrap
    def sow_places(self, votes: Array, routed: Routed) -> None:
        """Says what each place gave to the answer, if the parts have places."""


class TokenMeans(OnTokens, kw_only=True):
    """The twin of `TokenCapsules`: class logits from the summary and the mean part."""

    @nn.compact
    def __call__(
        self, inputs: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies a batch. `keys` switch dropout on."""
        summary, parts, shares = self._features(inputs, keys)
        features = jnp.concatenate([summary, jnp.einsum("np,npd->nd", shares, parts)], -1)
        found = dense_head(0.1 * features, self.classes, None, self.multi_label)
        return dataclasses.replace(found, features=summary[:, :WIDTH])
