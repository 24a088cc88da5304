"""The convolutional networks that the 2017 paper compares its capsules with."""

import math
from collections.abc import Sequence

import flax.linen as nn
from flax.typing import Dtype
from jax import Array

from capsjax.config import Settings
from capsjax.convolution.maps import Deferred
from capsjax.errors import CapsjaxError
from capsjax.layers import Conv, Stem
from capsjax.layers.conv import square
from capsjax.models import sizing
from capsjax.models.classification import Classification, dense_head, dropped
from capsjax.models.network import MODELS, ImageShape, ModelSpec, NetworkConfig


class ConvNet(nn.Module):
    """SAME convolutions with ReLU, perhaps pooled, then dense layers, dropout and class logits.

    The defaults are the paper's MNIST baseline, with 35,445,522 parameters.

    Attributes:
        classes: the number of outputs.
        channels, kernels: of each convolution.
        pooled: whether 2×2 max pooling follows each convolution.
        dense_sizes: the hidden dense layers.
        dropout: the fraction of the last of them that is dropped in training.
        multi_label: whether the scores are sigmoids and not a softmax.
        convolution: see `capsjax.convolution.convolve`.
        dtype: of the computation. Parameters are float32.
        stem: the channels of convolutions that each halve a large input first.
    """

    classes: int = 10
    channels: Sequence[int] = (256, 256, 128)
    kernels: Sequence[int] = (5, 5, 5)
    pooled: bool = False
    dense_sizes: Sequence[int] = (328, 192)
    dropout: float = 0.5
    multi_label: bool = False
    convolution: str = "auto"
    dtype: Dtype | None = None
    stem: Sequence[int] = ()

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`."""
        hidden = Stem(self.stem, self.convolution, self.dtype, name="stem_layers")(images)
        init = nn.initializers.he_normal()
        for index, (channels, kernel) in enumerate(zip(self.channels, self.kernels, strict=True)):
            hidden = Conv(
                channels,
                square(kernel, images.shape[-3:]),
                padding="SAME",
                convolution=self.convolution,
                dtype=self.dtype,
                kernel_init=init,
                name=f"conv_{index}",
            )(hidden, rectify=not self.pooled)
            hidden = _max_pool(hidden) if self.pooled else hidden
        hidden = hidden.reshape(*hidden.shape[:-3], math.prod(hidden.shape[-3:]))
        for index, size in enumerate(self.dense_sizes):
            dense = nn.Dense(size, dtype=self.dtype, kernel_init=init, name=f"dense_{index}")
            hidden = nn.relu(dense(hidden))
        hidden = dropped(keys, hidden, self.dropout, salt=None)
        return dense_head(hidden, self.classes, self.dtype, self.multi_label)


def _max_pool(features: Array) -> Array:
    """ReLU, and the largest of each 2×2. An odd edge is dropped."""
    if min(features.shape[-3:-1]) < 2:
        raise CapsjaxError("The images are too small to be pooled twice. Use --model=cnn.")
    pooled = Deferred(features.reshape(-1, *features.shape[-3:]), rectify=True).max_pooled(2, 2)
    return pooled.reshape(*features.shape[:-3], *pooled.shape[1:])


def _fit(shape: ImageShape, classes: int, given: Settings) -> Settings:
    return {**sizing.stem_only(shape, classes, given), "conv_channels": 64}


def _register(
    name: str, channels: Sequence[int], kernels: Sequence[int], dense: Sequence[int], pooled: bool
) -> None:
    """A baseline, whose layers all scale with `--conv_channels`."""
    reads = ("stem", "dropout", "multi_label", "convolution", "dtype")

    @MODELS.register(name, ModelSpec(reads=(*reads, "conv_channels"), fit=_fit, has_capsules=False))
    def build(network: NetworkConfig, image_shape: ImageShape, classes: int) -> ConvNet:
        def scaled(sizes: Sequence[int]) -> tuple[int, ...]:
            return tuple(math.ceil(size * network.conv_channels / 256) for size in sizes)

        attributes = network.attributes(reads)
        return ConvNet(classes, scaled(channels), kernels, pooled, scaled(dense), **attributes)


_register("cnn", (256, 256, 128), (5, 5, 5), (328, 192), pooled=False)  # the paper's Table 1
_register("pooled_cnn", (512, 256), (5, 5), (1024,), pooled=True)  # the authors' code
_register("multimnist_cnn", (512, 256), (9, 5), (1024,), pooled=True)
# The paper says only "a similar number of parameters", which this has at 40×40.
_register("affnist_cnn", (512, 256), (5, 5), (400,), pooled=True)
