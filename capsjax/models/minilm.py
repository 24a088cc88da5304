"""Text through a frozen MiniLM. The tokens of a long text are averaged in 16 stretches."""

import dataclasses
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.models import backbones
from capsjax.models.building import register_model
from capsjax.models.token_heads import PARTS, SPEC, OnTokens, TokenCapsules, TokenMeans
from capsjax.models.transformers import bert

_LONGEST = 510
_SPEC = dataclasses.replace(
    SPEC, axes=(1,), twin="minilm_pooled", weights=backbones.weights_for("minilm")
)


class _OnText(OnTokens, kw_only=True):
    """It takes `[N, L]`: 0 for padding, 1 for an unknown token, or else its id plus 2."""

    backbone: str = backbones.name_option("minilm")

    @nn.nowrap
    def tokens(self, weights: Mapping[str, Array], inputs: Array) -> Array:
        if inputs.shape[1] > _LONGEST:
            raise CapsjaxError(
                f"--backbone={self.backbone} reads at most {_LONGEST} tokens. Lower --text_length, "
                "or pass --backbone=none."
            )
        unknown, first, last = backbones.BACKBONES[self.backbone].marks
        stored = jnp.pad(inputs.astype(jnp.int32), [(0, 0), (1, 1)])
        places, length = jnp.arange(stored.shape[1])[None], (stored > 0).sum(1, keepdims=True) + 2
        ids = jnp.where(places == length - 1, last, jnp.where(stored > 1, stored - 2, unknown))
        tokens = bert(weights, jnp.where(places == 0, first, ids), places < length, self.dtype)
        stretch = jnp.where(places < length, places * PARTS // jnp.maximum(length, PARTS), -1)
        # Sums serve as means, as each is standardised next.
        parts = jnp.einsum("nlp,nld->npd", jax.nn.one_hot(stretch, PARTS), tokens)
        return jnp.concatenate([parts.sum(1, keepdims=True), parts], 1)


@register_model("minilm", _SPEC)
class MiniLmCapsules(_OnText, TokenCapsules):
    """Each token of a text votes for the classes. Their mean is the routing's bias."""


@register_model("minilm_pooled", dataclasses.replace(_SPEC, has_capsules=False))
class MiniLmPooled(_OnText, TokenMeans):
    """The twin of `MiniLmCapsules`, which averages the tokens."""
