"""Convolutional layers on the fast convolution."""

import dataclasses
import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from capsjax.convolution.axes import Sizes, kernel_shape, spatial_shape
from capsjax.convolution.dispatch import fused_convolution
from capsjax.convolution.maps import Deferred, deferred
from capsjax.convolution.on_cpu import Operands
from capsjax.layers.drawing import as_matrix


class Conv(nn.Module):
    """`flax.linen.Conv` in one to three dimensions, with the same parameters, but fast on a CPU.

    Attributes:
        features: the number of output channels.
        kernel_size: a size for each spatial axis, such as `(9,)` for signals or `(3, 3, 3)` for
            volumes. A single number is the side of a square, for images.
        stride: for all axes, or for each.
        padding: "VALID", "SAME", or the number of zeros at both ends of each axis.
        convolution: the `method` of `capsjax.convolution.convolve`.
        scale: multiplies the convolution before the bias is added.
        dtype: of the computation. Parameters are float32.
        use_bias: false before a batch norm, which would undo it.

    >>> import jax
    >>> layer = Conv(features=4, kernel_size=(9,), stride=2, padding="SAME")
    >>> layer.init_with_output(jax.random.key(0), jnp.ones((2, 100, 3)))[0].shape
    (2, 50, 4)
    """

    features: int
    kernel_size: Sizes
    stride: Sizes = 1
    padding: str | int = "VALID"
    convolution: str = "auto"
    scale: float = 1.0
    dtype: Dtype | None = None
    kernel_init: Initializer = as_matrix(nn.initializers.lecun_normal())
    bias_init: Initializer = nn.initializers.zeros
    use_bias: bool = True

    def __call__(self, images: Array | Deferred, *, rectify: bool = False) -> Array:
        """Maps `[..., H, W, C]` to `[..., H', W', features]`, or the like in 1-D or 3-D.

        `rectify` applies ReLU, which on a CPU is faster than applying it afterwards.
        """
        return self.fused(images, rectify=rectify)[0]

    @nn.compact
    def fused(
        self,
        images: Array | Deferred,
        affine: Array | None = None,
        skip: Array | None = None,
        *,
        rectify: bool = False,
        with_moments: bool = False,
    ) -> tuple[Array, Array | None]:
        """The outputs and their moments. An `affine` `[2, features]` is folded into the weights."""
        images = deferred(images)
        shape = (*kernel_shape(self.kernel_size), images.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, self.stored_shape(shape), jnp.float32)
        kernel = kernel.reshape(shape)
        bias = None
        if self.use_bias:
            bias = self.param("bias", self.bias_init, (self.features,), jnp.float32)
        if not (isinstance(self.scale, int | float) and self.scale == 1):
            kernel = kernel * jnp.broadcast_to(self.scale, kernel.shape)
        if affine is not None:
            kernel = kernel * jnp.broadcast_to(affine[0], kernel.shape)
            bias = affine[1] if bias is None else bias * affine[0] + affine[1]
        values, *others = nn.dtypes.promote_dtype(
            images.values, kernel, bias, skip, dtype=self.dtype
        )
        operands = Operands(dataclasses.replace(images, values=values), *others)
        # Initialisation needs only the shape, and `lax.conv` is the quickest to trace.
        method = "lax" if self.is_initializing() else self.convolution
        options = {"rectify": rectify, "with_moments": with_moments}
        return fused_convolution(operands, self.stride, self.padding, method=method, **options)

    @nn.nowrap
    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """That of the parameter for a kernel of this shape."""
        return shape


class DenseConv(Conv):
    """A `Conv` with the parameters of a `flax.linen.Dense` on each window, laid out flat."""

    @nn.nowrap
    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return math.prod(shape[:-1]), shape[-1]


class Stem(nn.Module):
    """Convolutions of stride 2, with ReLU, that bring a large input down in size.

    The kernel is 3×3 or 3×3×3, and nine taps long for a signal or an image of one row.

    Attributes:
        channels: of each. With none, the input passes through.
        convolution, dtype: as for `Conv`.
        dimensions: the number of spatial axes: 1, 2 or 3.
    """

    channels: Sequence[int]
    convolution: str = "auto"
    dtype: Dtype | None = None
    dimensions: int = 2

    @nn.compact
    def __call__(self, images: Array) -> Array:
        """Halves the sides of `[..., *sides, C]` once for each layer, rounding up."""
        *others, _ = spatial_shape(images.shape, self.dimensions, "C")
        size = (*others, 9) if math.prod(others) == 1 else (3,) * self.dimensions
        init = as_matrix(nn.initializers.he_normal())
        for features in self.channels:
            layer = Conv(
                features, size, 2, "SAME", self.convolution, dtype=self.dtype, kernel_init=init
            )
            images = layer(images, rectify=True)
        return images


def square(side: int, image_shape: Sequence[int]) -> tuple[int, ...]:
    """The size of a square kernel, or of a cube for a volume, or of one row for a signal."""
    return (1 if image_shape[0] == 1 else side, *[side] * (len(image_shape) - 2))
