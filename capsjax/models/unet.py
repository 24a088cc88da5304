"""A U-Net of capsules for segmentation, in 2-D or 3-D, and a plain U-Net of the same widths."""

import dataclasses
import math
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array, lax

from capsjax.config import option
from capsjax.convolution.maps import Deferred
from capsjax.layers import Conv, RoutedCapsules
from capsjax.layers.conv import DenseConv
from capsjax.layers.norm import BatchNorm, squashed
from capsjax.models.building import WithRouting, register_model
from capsjax.models.classification import Classification, from_lengths
from capsjax.models.network import ModelSpec

LEVELS = 3
"""The sides are halved this many times, so those of a patch are multiples of 8."""
_FINE_CHANNELS, _TYPES, _CLASS_SIZE = 8, 4, 4
_SPEC = ModelSpec(
    defaults={"reconstruction": False},
    preset_overrides={"quick": {"learning_rate": 4e-3}},
    fit=lambda *_: {},
    backbone=("conv", "down"),
    axes=(3, 4),
    is_dense=True,
    twin="unet",
)


class _Halving(Conv):
    """A convolution of size 2 and stride 2, stored as one of size 1 on folded blocks."""

    @nn.nowrap
    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*[1] * (len(shape) - 2), math.prod(shape[:-1]), shape[-1])


@register_model("unet", dataclasses.replace(_SPEC, has_capsules=False))
class UNet(nn.Module):
    """Convolutions with batch norm and ReLU, at a half, a quarter and an eighth of the size.

    At the full size there are only a few channels, as most of the time would go there. The
    first stage is at half the size. `classes` include the background.
    """

    classes: int = 2
    width: int = option(
        32, "Channels of the first stage. Each later one doubles them.", at_least=_TYPES
    )
    convolution: str = "auto"
    axis_name: str | None = None
    dtype: Dtype | None = None
    types: ClassVar[int] = 1  # the width is rounded down to a multiple

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Scores each pixel of `[N, *sides, C]`. With `keys` it uses the batch's statistics."""
        sides, width = images.ndim - 2, self.width - self.width % self.types

        def layer(
            name: str, maps: Any, channels: int, size: int = 3, rectify: bool = True
        ) -> Deferred:
            options: dict[str, Any] = {"dtype": self.dtype, "use_bias": False, "name": name}
            kind, stride = (_Halving, 2) if size == 2 else (Conv, 1)
            convolve = kind(channels, (size,) * sides, stride, "SAME", self.convolution, **options)
            norm = BatchNorm(axis_name=self.axis_name, name=f"{name}_norm")
            return norm.after(convolve, maps, keys is not None, rectify=rectify)

        def last(name: str, maps: Any, channels: int) -> Deferred:
            return self.activate(layer(name, maps, channels, rectify=self.types == 1))

        fine = layer("conv_fine", images, _FINE_CHANNELS).array()
        maps: Any = layer("conv_in", fine, width, 2)
        skips = []
        for level in range(LEVELS):
            channels = width << level
            if level:
                skips.append(maps.array())
                maps = self.down(f"down_{level}", skips[-1], channels)
            maps = last(f"conv_{level}b", layer(f"conv_{level}a", maps, channels), channels)
        for level in reversed(range(LEVELS - 1)):
            channels = width << level
            joined = jnp.concatenate([self.up(f"up_{level}", maps, channels), skips.pop()], -1)
            maps = (last if level else layer)(f"merge_{level}", joined, channels)
        coarse = layer("out", maps, _FINE_CHANNELS << sides, 1, rectify=False).array()
        outputs = self.head(Deferred(unfold(coarse) + fine, rectify=True))
        return dataclasses.replace(outputs, features=coarse)

    @nn.nowrap
    def activate(self, maps: Deferred) -> Deferred:
        """The non-linearity before a change of size, if it is not ReLU."""
        return maps

    @nn.nowrap
    def down(self, name: str, features: Array, channels: int) -> Array:
        """Halves the sides, as a convolution of size 2 and stride 2."""
        return self._dense(name, features, channels, 2, rectify=True)

    @nn.nowrap
    def up(self, name: str, maps: Deferred, channels: int) -> Array:
        """Doubles the sides, as a transposed convolution of size 2 and stride 2."""
        return unfold(self._dense(name, maps, channels << (len(maps.shape) - 2), rectify=True))

    @nn.nowrap
    def head(self, maps: Deferred) -> Classification:
        """Each pixel's scores."""
        logits = self._dense("logits", maps, self.classes)
        return Classification(nn.softmax(logits), logits)

    @nn.nowrap
    def _dense(self, name: str, maps: Any, channels: int, side: int = 1, **then: bool) -> Array:
        window = (side,) * (len(maps.shape) - 2), side, "VALID"
        dense = DenseConv(channels, *window, self.convolution, dtype=self.dtype, name=name)
        return dense(maps, **then)


@register_model("caps_unet", _SPEC)
class CapsUNet(WithRouting, UNet):
    """That U-Net with four types of capsule at each level, and routing from one level to the next.

    Going down, each block of 2×2(×2) positions is routed to one. Going up, one position is routed
    to such a block. These are `ConvCapsules` and `TransposedConvCapsules` whose windows do not
    overlap, which makes them ordinary routed layers, and several times as fast. As in SegCaps
    (LaLonde and Bagci, 2018), a pixel's score for a class is the length of a capsule.
    """

    types = _TYPES

    @nn.nowrap
    def activate(self, maps: Deferred) -> Deferred:
        return Deferred(_as_channels(squashed(maps, _TYPES)))

    @nn.nowrap
    def down(self, name: str, features: Array, channels: int) -> Array:
        children = _as_capsules(fold(features), _TYPES << (features.ndim - 2))
        return _as_channels(self._routed(name, _TYPES, channels // _TYPES)(children).poses)

    @nn.nowrap
    def up(self, name: str, maps: Deferred, channels: int) -> Array:
        features = maps.array()
        layer = self._routed(name, _TYPES << (features.ndim - 2), channels // _TYPES)
        return unfold(_as_channels(layer(_as_capsules(features, _TYPES)).poses))

    @nn.nowrap
    def head(self, maps: Deferred) -> Classification:
        channels = self._dense("logits", maps, self.classes * _CLASS_SIZE)
        # XLA's own sum over so short an axis is slow on a CPU.
        squares: Any = sum(jnp.unstack(jnp.square(_as_capsules(channels, self.classes)), axis=-1))
        lengths = squares / (1 + squares)  # those of the squashed capsules
        return Classification(lengths, from_lengths(lengths))

    @nn.nowrap
    def _routed(self, name: str, capsules: int, size: int) -> RoutedCapsules:
        return RoutedCapsules(capsules, size, self.router(), gain=2.0, dtype=self.dtype, name=name)


def fold(features: Array) -> Array:
    """Halves each side of `[N, *sides, C]`, and lays each block's positions along the channels.

    >>> fold(jnp.arange(4).reshape(1, 2, 2, 1)).tolist()
    [[[[0, 1, 2, 3]]]]
    """
    count, *sides, channels = features.shape
    split = features.reshape(count, *(n for side in sides for n in (side // 2, 2)), channels)
    axes = range(1, 2 * len(sides) + 1)
    blocks = split.transpose(0, *axes[::2], *axes[1::2], split.ndim - 1)
    return lax.collapse(blocks, len(sides) + 1)


def unfold(features: Array) -> Array:
    """The inverse of `fold`."""
    count, *sides, channels = features.shape
    blocks = features.reshape(count, *sides, *[2] * len(sides), channels >> len(sides))
    pairs = (axis for k in range(1, len(sides) + 1) for axis in (k, k + len(sides)))
    split = blocks.transpose(0, *pairs, blocks.ndim - 1)
    return split.reshape(count, *(2 * side for side in sides), split.shape[-1])


def _as_capsules(features: Array, types: int) -> Array:
    return features.reshape(*features.shape[:-1], types, features.shape[-1] // types)


def _as_channels(capsules: Array) -> Array:
    return lax.collapse(capsules, capsules.ndim - 2)
