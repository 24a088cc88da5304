"""Images through a frozen DINOv2, whose patches are averaged in 4×4 regions."""

import dataclasses
import math
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from capsjax.models import backbones
from capsjax.models.building import register_model
from capsjax.models.places import Places, of_the_best, wants_places
from capsjax.models.token_heads import PARTS, SPEC, OnTokens, TokenCapsules, TokenMeans
from capsjax.models.transformers import PATCH, WIDTH, dinov2
from capsjax.routing import Routed

_GRID = math.isqrt(PARTS)
_SPEC = dataclasses.replace(SPEC, twin="dinov2_pooled", weights=backbones.weights_for("dinov2"))


class _OnImages(OnTokens, kw_only=True):
    """It takes pixels valued 0 to 1."""

    backbone: str = backbones.name_option("dinov2")
    backbone_side: int = backbones.side_option(224)

    @nn.nowrap
    def tokens(self, weights: Mapping[str, Array], inputs: Array) -> Array:
        count, *sides, channels = inputs.shape
        backbones.check_pictures(sides, channels)
        zoom = self.backbone_side / math.sqrt(math.prod(sides)) / PATCH
        rows, columns = (max(round(zoom * side), 1) for side in sides)
        images = jax.image.resize(inputs, (count, PATCH * rows, PATCH * columns, channels), "cubic")
        colours = backbones.normalised(jnp.broadcast_to(images, (*images.shape[:-1], 3)))
        tokens = dinov2(weights, colours, self.dtype)
        patches = tokens[:, 1:].reshape(count, rows, columns, WIDTH)
        regions = jax.image.resize(patches, (count, _GRID, _GRID, WIDTH), "linear")
        return jnp.concatenate([tokens[:, :1], regions.reshape(count, PARTS, WIDTH)], 1)


@register_model("dinov2", _SPEC)
class DinoCapsules(_OnImages, TokenCapsules):
    """Each region of an image votes for the classes. The class token is the routing's bias."""

    @nn.nowrap
    def sow_places(self, votes: Array, routed: Routed) -> None:
        if wants_places(self):
            given = routed.couplings * jnp.einsum("nije,nje->nij", votes, routed.poses)
            grid, (height, width) = of_the_best(given, routed), self.image_shape[:2]
            places = Places.on_grid(grid.reshape(-1, _GRID, _GRID), (height, width), width / _GRID)
            where = places.positions.at[..., 1].multiply(height / width)
            self.sow("places", "all", places._replace(positions=where))


@register_model("dinov2_pooled", dataclasses.replace(_SPEC, has_capsules=False))
class DinoPooled(_OnImages, TokenMeans):
    """The twin of `DinoCapsules`, which averages the regions."""
