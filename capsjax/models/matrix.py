"""The network of "Matrix Capsules with EM Routing" (Hinton, Sabour and Frosst, 2018)."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax
from flax.typing import Dtype
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.layers import Conv, ConvCapsules, GridCapsules, Stem
from capsjax.layers.conv import DenseConv, square
from capsjax.models import sizing
from capsjax.models.building import WithRouting, register_model
from capsjax.models.classification import Classification, classified
from capsjax.models.network import ModelSpec
from capsjax.models.places import Places, of_the_best, wants_places
from capsjax.routing import Routed, Windows

_POSE_SIZE = 16
_SMALLEST_SIDE = 13
_SPEC = ModelSpec(
    overrides={"routing": "em", "conv_channels": 32},
    preset_overrides={"quick": {"primary_types": 8, "batch_size": 32, "learning_rate": 2e-2}},
    fit=sizing.stem_only,
)


@register_model("matrix", _SPEC)
class MatrixCapsNet(WithRouting):
    """A convolution, and then primary, two convolutional and class layers of 4×4 poses.

    Every layer but the last has `primary_types` capsules at each position.
    """

    classes: int = 10
    _: dataclasses.KW_ONLY
    conv_channels: int = 32
    primary_types: int = 32
    routing: str = "em"
    stem: Sequence[int] = ()
    convolution: str = "auto"
    dtype: Dtype | None = None
    rule_tuning = ()

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[..., H, W, C]`."""
        features = Stem(self.stem, self.convolution, self.dtype, name="stem_layers")(images)
        shape, types = features.shape[-3:], self.primary_types
        if any(1 < side < _SMALLEST_SIDE for side in shape[:2]):
            raise CapsjaxError(f"--model=matrix needs at least {_SMALLEST_SIDE} pixels a side.")
        features = Conv(
            self.conv_channels,
            square(5, shape),
            2,
            "SAME",
            self.convolution,
            dtype=self.dtype,
            kernel_init=nn.initializers.he_normal(),
            name="conv",
        )(features, rectify=True)
        primary = DenseConv(
            types * (_POSE_SIZE + 1),
            1,
            convolution=self.convolution,
            dtype=self.dtype,
            name="primary",
        )
        outputs = primary(features).reshape(*features.shape[:-1], types, _POSE_SIZE + 1)
        poses, activations = outputs[..., 1:], nn.sigmoid(outputs[..., 0])

        def options(name: str, gain: float, sharpness: float) -> dict:
            router = self.router().with_sharpness(sharpness)
            common = {"size": _POSE_SIZE, "dtype": self.dtype, "matrix": True}
            return common | {"router": router, "gain": gain, "name": name}

        # Only the classes need decided activations. Soft ones below them pass gradients on.
        below = []
        for index, stride in enumerate((2, 1)):
            window: dict = {"kernel_size": square(3, shape), "stride": stride}
            layer = ConvCapsules(types, **window | options(f"capsules_{index}", 1.5, 0.3))
            routed = layer(poses, activations)
            below.append((Windows(poses.shape[-4:-2], *window.values()), activations, routed))
            poses, activations, _ = routed
        self.sow("intermediates", "inputs", activations)
        last = GridCapsules(self.classes, **options("routed", 1.0, 3.0))
        routed = last(poses, activations)
        if wants_places(self):
            shares = of_the_best(routed.couplings, routed).reshape(activations.shape) * activations
            for level in reversed(below):
                shares = _passed_down(shares, *level)
            places = Places.on_grid(shares.sum(-1), images.shape[1:3], 2 << len(self.stem), 1)
            self.sow("places", "all", places)
        return classified(routed)


def _passed_down(shares: Array, windows: Windows, activations: Array, routed: Routed) -> Array:
    """Splits each parent's share among its children, by their couplings and `activations`."""
    gathered, scatter = jax.vjp(windows.gather, activations[..., None])
    given = routed.couplings * gathered
    given *= shares[..., None, :] / (given.sum(-2, keepdims=True) + 1e-12)
    return scatter(given.sum(-1, keepdims=True).astype(gathered.dtype))[0][..., 0]
