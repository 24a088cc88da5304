"""The network of "Dynamic Routing Between Capsules" (Sabour, Frosst and Hinton, 2017)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
from flax.typing import Initializer
from jax import Array, lax

from capsjax.activations import length
from capsjax.config import Settings, option
from capsjax.convolution import output_size
from capsjax.errors import CapsjaxError
from capsjax.layers import Conv, Decoder, PrimaryCapsules, RoutedCapsules, Router, Stem
from capsjax.layers.conv import square
from capsjax.layers.drawing import as_matrix
from capsjax.models import sizing
from capsjax.models.building import WithDecoder, WithRouting, register_model
from capsjax.models.classification import Classification, classified
from capsjax.models.network import RULE_TUNING, ImageShape, ModelSpec
from capsjax.models.places import Places, sought_in, wants_places
from capsjax.routing import Routed

_MOST_CAPSULES, _MOST_PAIRS = 512, 20_000


def _fit(shape: ImageShape, classes: int, given: Settings) -> Settings:
    """The routing weights grow with positions × types × classes, so those are kept in bounds.

    >>> options = _fit((224, 224, 3), 10, {})
    >>> options["stem"], options["primary_types"]
    ((16, 32, 64), 14)
    """
    common = sizing.for_capsules(shape, classes, given)
    sides = sizing.sides_after(common["stem"], shape)
    kernel = min(9, (min(sides) + 2) // 3)
    sizes = {"conv_kernel": kernel, "primary_kernel": kernel, "primary_stride": 2}
    used = {"padding": "VALID", **sizes, **given}
    for side, stride in (("conv_kernel", 1), ("primary_kernel", used["primary_stride"])):
        sides = [output_size(x, used[side], stride, used["padding"]) for x in sides]
    capsules = min(_MOST_CAPSULES, _MOST_PAIRS // classes)
    types = min(max(capsules // max(math.prod(sides), 1), 4), 16)
    return {**common, "conv_channels": 64, "primary_types": types, **sizes}


@register_model("capsnet", ModelSpec(fit=_fit))
class CapsNet(WithRouting, WithDecoder):
    """A convolution, primary capsules, routed class capsules and a decoder.

    The defaults are the paper's MNIST network, with 8,215,568 parameters. A signal gets kernels
    of one row.

    Attributes:
        classes: the number of class capsules.
        conv_channels, conv_kernel: the first convolution.
        primary_types, primary_size, primary_kernel, primary_stride: the primary capsules.
        class_size: the number of dimensions of a class capsule.
        padding: of both convolutions, "VALID" or "SAME".
        leaky, stop_gradient, fused: see `DynamicRouter`.
        official: follows the authors' code where it differs from their paper: truncated-normal
            weights, a bias before every squash, and primary capsules divided by their types.
        convolution: see `capsjax.convolution.convolve`.
        stem: the channels of convolutions that each halve a large input first.
        routing_gain: the `gain` of `RoutedCapsules`, which sets how long the votes start.
    """

    classes: int = 10
    conv_channels: int = 256
    conv_kernel: int = 9
    primary_types: int = 32
    primary_size: int = 8
    primary_kernel: int = 9
    primary_stride: int = 2
    class_size: int = 16
    padding: str = "VALID"
    _: dataclasses.KW_ONLY
    leaky: bool = False
    stop_gradient: bool = False
    fused: bool = True
    official: bool = False
    convolution: str = "auto"
    stem: Sequence[int] = ()
    # The last layer starts short, as most classes are absent.
    routing_gain: float = option(0.5, "How long the votes start. --official has its own.", above=0)
    rule_tuning = ()  # it has those as fields

    def setup(self) -> None:
        bias_init = nn.initializers.constant(0.1) if self.official else None
        self.stem_layers = Stem(self.stem, self.convolution, self.dtype)
        self.conv = Conv(
            self.conv_channels,
            square(self.conv_kernel, self.image_shape),
            padding=self.padding,
            convolution=self.convolution,
            dtype=self.dtype,
            kernel_init=self._kernel_init(0.05),
        )
        self.primary = PrimaryCapsules(
            self.primary_types,
            self.primary_size,
            square(self.primary_kernel, self.image_shape),
            self.primary_stride,
            self.padding,
            convolution=self.convolution,
            scale=1 / (self.primary_types + self.leaky) if self.official else 1,
            dtype=self.dtype,
            kernel_init=self._kernel_init(0.1),
            bias_init=bias_init or nn.initializers.zeros,
        )
        self.routed = RoutedCapsules(
            self.classes,
            self.class_size,
            self._router(bias_init),
            gain=self.routing_gain,
            weights_init=self._kernel_init(0.1) if self.official else None,
            dtype=self.dtype,
        )
        kernel_init = self._kernel_init(0.1) if self.official else None
        self.decoder = Decoder(self.image_shape, self.decoder_sizes, self.dtype, kernel_init)

    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[..., H, W, C]`, and draws the targets' capsule, or else the longest."""
        grid = self.primary(features := self._features(images))
        self.sow("intermediates", "inputs", length(grid))
        inputs = math.prod(grid.shape[-4:-1])
        routed = self.routed(grid.reshape(*grid.shape[:-4], inputs, grid.shape[-1]))
        if wants_places(self):
            self.sow("places", "all", self._places(features, grid, routed))
        return classified(routed, targets, self.decode if self.reconstruction else None)

    def primary_capsules(self, images: Array) -> Array:
        """The grid of primary capsules, `[..., H', W', types, size]`."""
        return self.primary(self._features(images))

    def _features(self, images: Array) -> Array:
        if images.shape[-3:] != tuple(self.image_shape):
            raise ValueError(
                f"This CapsNet has image_shape={self.image_shape}, but got images {images.shape}."
            )
        smallest = self.conv_kernel + self.primary_kernel - 1
        smallest = (smallest - 1) * 2 ** len(self.stem) + 1
        sides = zip(self.image_shape, square(smallest, self.image_shape), strict=False)
        if self.padding == "VALID" and any(side < needed for side, needed in sides):
            raise CapsjaxError(
                f"Images of {self.image_shape[0]}×{self.image_shape[1]} are too small for the "
                f"kernels, which need at least {smallest} pixels a side. Use a smaller "
                "--conv_kernel or --primary_kernel, or --padding=SAME."
            )
        return self.conv(self.stem_layers(images), rectify=True)

    def _places(self, features: Array, grid: Array, routed: Routed) -> Places:
        """A primary capsule sees most of a digit, so its vote is split among its features."""
        kernel = self.primary.variables["params"]["conv"]["kernel"]

        def convolve(maps: Array) -> Array:
            options: Any = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
            strides = (self.primary_stride,) * 2
            return lax.conv_general_dilated(maps, kernel, strides, self.padding, **options)

        features = features.astype(kernel.dtype)
        sums = convolve(features)
        sought = sought_in(sums, grid, self.routed.variables["params"]["weights"], routed)
        (back,) = jax.linear_transpose(convolve, features)(sought)
        return Places.on_grid((back * features).sum(-1), self.image_shape, 1 << len(self.stem), 1)

    @nn.nowrap
    def _router(self, bias_init: Initializer | None) -> Router:
        if self.routing == "dynamic":
            tuning = {name: getattr(self, name) for name in RULE_TUNING}
            return self.router(bias_init=bias_init, **tuning)
        if self.leaky or self.stop_gradient or self.official:
            raise CapsjaxError(
                f"--leaky, --stop_gradient and --official do not go with --routing={self.routing}."
            )
        return self.router()

    def _kernel_init(self, official_deviation: float) -> Initializer:
        if self.official:
            return as_matrix(nn.initializers.truncated_normal(official_deviation))
        return as_matrix(nn.initializers.lecun_normal())
