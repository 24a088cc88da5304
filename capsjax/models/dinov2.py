"""Capsules on the tokens of a frozen DINOv2, and their twin, which is linear in the same tokens."""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from capsjax.config import Settings
from capsjax.errors import CapsjaxError
from capsjax.models import backbones
from capsjax.models.building import register_model
from capsjax.models.classification import (
    Classification,
    classified_with_logits,
    dense_head,
    dropped,
)
from capsjax.models.network import FROZEN, ModelSpec, Weights
from capsjax.models.places import Places, of_the_best, wants_places
from capsjax.models.vision_transformer import PATCH, WIDTH, dinov2
from capsjax.routing import dynamic_routing

_GRID = 4
# Short votes and mild routing keep the head nearly linear, which suits a few examples.
_VOTE_GAIN, _TEMPERATURE = 0.05, 5


def _weights(settings: Settings) -> Weights:
    if (kind := settings["backbone"]) != "dinov2":
        raise CapsjaxError(f"--backbone={kind} does not go with this --model. Leave one out.")
    place, published = settings["backbone_weights"], backbones.DINOV2
    return Weights(
        name=f"dinov2 from {place}" if place else f"{published.repository} at {published.revision}",
        read=functools.partial(backbones.read_tensors, published, place),
        rate=0,
        normalises=True,
        is_outside=True,
    )


_SPEC = ModelSpec(
    defaults={"reconstruction": False},
    fit=lambda *_: {},
    backbone=(),
    head=("votes", "summary", "bias", "logits"),
    has_logits=True,
    twin="dinov2_linear",
    weights=_weights,
)


class _OnTokens(nn.Module):
    """What the two models share. The backbone's weights are in the collection `frozen`.

    Attributes:
        takes_tokens: whether its inputs are what `encode` gives, so that it needs no backbone.
    """

    image_shape: tuple[int, ...] = (224, 224, 3)
    classes: int = 10
    _: dataclasses.KW_ONLY
    backbone: str = backbones.name_option("dinov2")
    backbone_weights: str = backbones.weights_option()
    backbone_side: int = backbones.side_option(224)
    dropout: float = 0.2
    takes_tokens: bool = False

    def encode(self, images: Array) -> Array:
        """Pixels valued 0 to 1, to `[N, 1, 17, D]`: a summary, and the means of 4×4 regions."""
        count, *sides, channels = images.shape
        backbones.check_pictures(sides, channels)
        if self.is_initializing():
            return jnp.zeros((count, 1, 1 + _GRID**2, WIDTH))
        if FROZEN not in self.variables:
            raise CapsjaxError("This run lacks its backbone.npz, which has DINOv2's weights.")
        zoom = self.backbone_side / math.sqrt(math.prod(sides)) / PATCH
        rows, columns = (max(round(zoom * side), 1) for side in sides)
        images = jax.image.resize(images, (count, PATCH * rows, PATCH * columns, channels), "cubic")
        colours = backbones.normalised(jnp.broadcast_to(images, (*images.shape[:-1], 3)))
        tokens = dinov2(self.variables[FROZEN], colours)
        patches = tokens[:, 1:].reshape(count, rows, columns, WIDTH)
        regions = jax.image.resize(patches, (count, _GRID, _GRID, WIDTH), "linear")
        joined = jnp.concatenate([tokens[:, :1], regions.reshape(count, _GRID**2, WIDTH)], 1)
        return jax.nn.standardize(joined)[:, None]

    def _tokens(self, inputs: Array, keys: Array | None) -> tuple[Array, Array]:
        """The summary `[N, D]` and the regions `[N, 16, D]`. Dropout hides a feature in all."""
        tokens = (inputs if self.takes_tokens else self.encode(inputs))[:, 0]
        tokens *= dropped(keys, jnp.ones_like(tokens[:, :1]), self.dropout)
        return tokens[:, 0], tokens[:, 1:]


@register_model("dinov2", _SPEC)
class DinoCapsules(_OnTokens):
    """Each region of the image votes for the classes. The summary token is the routing's bias."""

    routing_iters: int = 3
    class_size: int = 8

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. `keys` switch dropout on."""
        summary, regions = self._tokens(images, keys)
        small = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        options: dict[str, Any] = {"use_bias": False, "kernel_init": small}
        shape, share = (self.classes, self.class_size), self.classes / _GRID**2
        votes = _VOTE_GAIN * share * nn.DenseGeneral(shape, name="votes", **options)(regions)
        # A length cannot tell a vote from its opposite, unless the capsule starts away from 0.
        start = self.param("bias", nn.initializers.constant(self.class_size**-0.5), shape)
        bias = start[None] + _VOTE_GAIN * nn.DenseGeneral(shape, name="summary", **options)(summary)
        route = functools.partial(dynamic_routing, temperature=_TEMPERATURE * share)
        routed = jax.vmap(lambda own, x: route(own, self.routing_iters, bias=x))(votes, bias)
        if wants_places(self):
            given = routed.couplings * jnp.einsum("nije,nje->nij", votes, routed.poses)
            grid, (height, width) = of_the_best(given, routed), self.image_shape[:2]
            places = Places.on_grid(grid.reshape(-1, _GRID, _GRID), (height, width), width / _GRID)
            where = places.positions.at[..., 1].multiply(height / width)
            self.sow("places", "all", places._replace(positions=where))
        return dataclasses.replace(classified_with_logits(routed), features=summary)


@register_model("dinov2_linear", dataclasses.replace(_SPEC, has_capsules=False))
class DinoLinear(_OnTokens):
    """The twin of `DinoCapsules`: a logistic regression on the summary and the mean region."""

    multi_label: bool = False

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. `keys` switch dropout on."""
        summary, regions = self._tokens(images, keys)
        features = 0.1 * jnp.concatenate([summary, regions.mean(1)], -1)
        return dense_head(features, self.classes, None, self.multi_label)
