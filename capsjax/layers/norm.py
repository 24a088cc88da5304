"""Batch normalisation, which on a CPU rides along in the passes of the convolutions around it."""

import dataclasses
import math

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array, lax

from capsjax.activations import squash
from capsjax.convolution.maps import Deferred, moments
from capsjax.layers.conv import Conv
from capsjax.precision import float_types


class BatchNorm(nn.Module):
    """`flax.linen.BatchNorm` of feature maps, with the same variables, but faster on a CPU.

    Attributes:
        momentum: of the running averages.
        epsilon: added to the variance.
        axis_name: of the devices that the batch is spread over.
        dtype: of the result. Parameters and statistics are float32.
    """

    momentum: float = 0.9
    epsilon: float = 1e-3
    axis_name: str | None = None
    dtype: Dtype | None = None

    def __call__(self, features: Array, use_running_average: bool) -> Array:
        """Normalises each channel of `[..., C]`, with any number of spatial axes."""
        affine = self.affine(features.shape[-1], None if use_running_average else moments(features))
        result, wide = float_types(features, affine)
        return Deferred(features.astype(wide), affine).array().astype(self.dtype or result)

    def after(
        self,
        conv: Conv,
        images: Array | Deferred,
        training: bool,
        skip: Array | None = None,
        *,
        rectify: bool = True,
    ) -> Deferred:
        """`relu(self(conv(images)) + skip)`. Outside training it is folded into the convolution."""
        if self.is_mutable_collection("intermediates"):  # each layer's own outputs may be wanted
            maps = Deferred(self(conv(images), not training), None, rectify)
            return Deferred(maps.array(skip))
        if not training:
            return Deferred(
                conv.fused(images, self.affine(conv.features), skip, rectify=rectify)[0]
            )
        outputs, found = conv.fused(images, with_moments=True)
        maps = Deferred(outputs, self.affine(conv.features, found), rectify)
        return maps if skip is None else Deferred(maps.array(skip))

    def after_relu(self, conv: Conv, images: Array | Deferred, training: bool) -> Deferred:
        """`self(relu(conv(images)))`."""
        if self.is_mutable_collection("intermediates"):
            return Deferred(self(conv(images, rectify=True), not training))
        outputs, found = conv.fused(images, rectify=True, with_moments=training)
        return Deferred(outputs, self.affine(conv.features, found))

    @nn.compact
    def affine(self, channels: int, moments: Array | None = None) -> Array:
        """The factors and offsets that normalise, by a batch's `moments` or else the averages."""
        means = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        variances = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)
        scale = self.param("scale", nn.initializers.ones, (channels,), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (channels,), jnp.float32)
        mean, variance = means.value, variances.value
        if moments is not None:
            if self.axis_name is not None and not self.is_initializing():
                moments = lax.pmean(moments, self.axis_name)
            mean, square = jnp.unstack(moments)
            variance = jnp.maximum(square - mean**2, 0)
            if not self.is_initializing():
                means.value = self.momentum * means.value + (1 - self.momentum) * mean
                variances.value = self.momentum * variances.value + (1 - self.momentum) * variance
        factor = scale * lax.rsqrt(variance + self.epsilon)
        return jnp.stack([factor, bias - mean * factor])


def squashed(maps: Deferred, types: int) -> Array:
    """Normalised maps `[..., types · D]` as capsules `[..., types, D]`, of about half a length."""
    size = maps.shape[-1] // types
    if maps.affine is None:
        features = maps.array() / math.sqrt(size)
    else:
        features = dataclasses.replace(maps, affine=maps.affine / math.sqrt(size)).array()
    return squash(features.reshape(*maps.shape[:-1], types, size))
