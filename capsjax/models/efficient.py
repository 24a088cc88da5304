"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021)."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.activations import exponential_squash, length
from capsjax.convolution.maps import Deferred
from capsjax.errors import CapsjaxError
from capsjax.layers import Conv, RoutedCapsules, Stem
from capsjax.layers.conv import square
from capsjax.layers.norm import BatchNorm
from capsjax.models.building import WithDecoder, WithRouting, register_model
from capsjax.models.classification import Classification, classified
from capsjax.models.network import ModelSpec
from capsjax.models.places import Places, sought_in, wants_places

# The channels, kernel side and stride of each convolution.
_CONVOLUTIONS = ((32, 5, 1), (64, 3, 1), (64, 3, 1), (128, 3, 2))
_SMALLEST_SIDE = 11
_PRIMARY_SIZE = 8


class _Depthwise(nn.Module):
    """A depthwise convolution as large as its input: a weighted sum over each channel's map."""

    @nn.compact
    def __call__(self, features: Array) -> tuple[Array, Array]:
        """The sums, and their terms."""
        init = nn.initializers.normal((features.shape[-3] * features.shape[-2]) ** -0.5)
        kernel = self.param("kernel", init, features.shape[-3:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, features.shape[-1:], jnp.float32)
        terms = features * jnp.broadcast_to(kernel, features.shape)
        total = terms.sum((-3, -2))
        return total + jnp.broadcast_to(bias, total.shape), terms


@register_model("efficient", ModelSpec(overrides={"routing": "attention"}))
class EfficientCapsNet(WithRouting, WithDecoder):
    """Four normalised convolutions, 16 primary capsules, and self-attention routing.

    Without its decoder it has 161,824 parameters on MNIST.
    """

    classes: int = 10
    _: dataclasses.KW_ONLY
    class_size: int = 16
    routing: str = "attention"
    stem: Sequence[int] = ()
    convolution: str = "auto"
    axis_name: str | None = None
    rule_tuning = ()

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. With `keys`, in training, it uses the batch's statistics."""
        features = Stem(self.stem, self.convolution, self.dtype, name="stem_layers")(images)
        if any(1 < side < _SMALLEST_SIDE for side in features.shape[-3:-1]):
            raise CapsjaxError(f"--model=efficient needs at least {_SMALLEST_SIDE} pixels a side.")
        maps = Deferred(features)
        for index, (channels, side, stride) in enumerate(_CONVOLUTIONS):
            conv = Conv(
                channels,
                square(side, self.image_shape),
                stride,
                convolution=self.convolution,
                dtype=self.dtype,
                kernel_init=nn.initializers.he_normal(),
                name=f"conv_{index}",
            )
            norm = BatchNorm(axis_name=self.axis_name, name=f"norm_{index}")
            maps = norm.after_relu(conv, maps, training=keys is not None)
        sums, terms = _Depthwise(name="primary")(maps.array())
        types = sums.shape[-1] // _PRIMARY_SIZE
        poses = exponential_squash(sums.reshape(*sums.shape[:-1], types, _PRIMARY_SIZE))
        self.sow("intermediates", "inputs", length(poses)[..., None, None, :])
        layer = RoutedCapsules(
            self.classes, self.class_size, self.router(), 0.5, dtype=self.dtype, name="routed"
        )
        routed = layer(poses)
        if wants_places(self):
            # Each primary capsule sums over all places, so its vote is a sum of theirs.
            sought = sought_in(sums, poses, layer.variables["params"]["weights"], routed)
            given = jnp.einsum("nrck,nk->nrc", terms, sought)
            self.sow("places", "all", Places.on_grid(given, images.shape[1:3], 2 << len(self.stem)))
        return classified(routed, targets, self.decode if self.reconstruction else None)
