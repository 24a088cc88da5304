"""Capsules on a residual stem, and their twin, which pools the same features by their average."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array, lax

from capsjax.activations import length
from capsjax.config import Settings, option
from capsjax.convolution.maps import Deferred
from capsjax.layers import Conv, GridCapsules, RoutedCapsules, Stem
from capsjax.layers.conv import square
from capsjax.layers.drawing import as_matrix
from capsjax.layers.norm import BatchNorm, squashed
from capsjax.models import sizing
from capsjax.models.building import WithDecoder, WithRouting, register_model
from capsjax.models.classification import Classification, classified, dense_head
from capsjax.models.network import ImageShape, ModelSpec
from capsjax.routing import Routed


def _fit(shape: ImageShape, classes: int, given: Settings) -> Settings:
    return {**sizing.for_capsules(shape, classes, given), "reconstruction": False}


_SPEC = ModelSpec(
    defaults={"reconstruction": False},
    preset_overrides={"quick": {"learning_rate": 5e-3}},
    fit=_fit,
    backbone=("stem", "stage"),
    axes=(3, 4),
    twin="deep_cnn",
)


class CapsuleHead(WithRouting):
    """A base for a model that groups a grid of features into capsules, and routes them."""

    image_shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    _: dataclasses.KW_ONLY
    primary_types: int = 8
    primary_size: int = 16
    class_size: int = 16
    dtype: Dtype | None = None
    grid_lean: ClassVar[int] = 1  # as for `Places.on_grid`

    @nn.nowrap
    def route(self, maps: Deferred, shared_weights: bool = True) -> Routed:
        """From normalised `[N, *sides, primary_types · primary_size]` to the class capsules."""
        grid = squashed(maps, self.primary_types)
        self.sow("intermediates", "inputs", length(grid))
        layer, sides = (self.classes, self.class_size, self.router()), len(self.image_shape) - 1
        options: dict[str, Any] = {"gain": 0.5, "dtype": self.dtype, "name": "routed"}
        if shared_weights:
            return GridCapsules(*layer, coordinates=False, dimensions=sides, **options)(grid)
        inputs = lax.collapse(grid, grid.ndim - sides - 2, grid.ndim - 1)
        return RoutedCapsules(*layer, **options)(inputs)


class _Residual(nn.Module):
    """What the two models share: everything up to the channels of the primary capsules."""

    image_shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    _: dataclasses.KW_ONLY
    depth: int = option(1, "Residual blocks in each stage.", at_least=0, at_most=100)
    width: int = option(32, "Channels of the first stage. Each later one doubles them.", at_least=1)
    stage_strides: tuple[int, ...] = option((2, 2), "The stride of each stage.", at_least=1)
    flip_at_test: bool = option(
        False,
        "Average the scores of an image and its mirror image. Predicting takes twice as long.",
    )
    primary_types: int = 8
    primary_size: int = 16
    stem: Sequence[int] = ()
    convolution: str = "auto"
    axis_name: str | None = None
    dtype: Dtype | None = None

    @property
    def _sides(self) -> int:
        return len(self.image_shape) - 1

    def _features(self, images: Array, training: bool) -> Deferred:
        """`[N, H', W', types · size]`, normalised."""

        def layer(name: str, maps: Any, channels: int, stride: int = 1, **then: Any) -> Deferred:
            size, init = square(3, self.image_shape), as_matrix(nn.initializers.he_normal())
            options: dict[str, Any] = {"dtype": self.dtype, "kernel_init": init, "use_bias": False}
            convolve = Conv(channels, size, stride, "SAME", self.convolution, **options, name=name)
            norm = BatchNorm(axis_name=self.axis_name, name=f"{name}_norm")
            return norm.after(convolve, maps, training, **then)

        stem = Stem(self.stem, self.convolution, self.dtype, self._sides, name="stem_layers")
        maps: Any = stem(images)
        for stage, stride in enumerate(self.stage_strides):
            name, channels = f"stage_{stage}", self.width << stage
            maps = layer(name, maps, channels, stride)
            for block in range(self.depth):
                skip = maps.array()
                hidden = layer(f"{name}_{block}a", skip, channels)
                maps = layer(f"{name}_{block}b", hidden, channels, skip=skip)
        return layer("primary", maps, self.primary_types * self.primary_size, rectify=False)

    def _of_mirror(self, images: Array, training: bool) -> Classification | None:
        """The outputs for the mirror images, if they count. Nothing of them is sown."""
        if training or not self.flip_at_test or self.is_initializing():
            return None
        one_way: Any = self.clone(flip_at_test=False)
        return one_way.apply(self.variables, jnp.flip(images, -2))


@register_model("deep", _SPEC)
class DeepCapsNet(_Residual, CapsuleHead, WithDecoder):
    """Residual stages with batch norm, primary capsules, and class capsules under any rule.

    A stage is a strided convolution and then `depth` blocks of two convolutions. All are 3×3,
    or 3×3×3 for volumes. With `shared_weights`, a shifted object gives the same class capsule.
    """

    _: dataclasses.KW_ONLY
    shared_weights: bool = option(True, "Let all positions vote through the same matrices.")
    reconstruction: bool = False

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. With `keys`, in training, it uses the batch's statistics."""
        features = self._features(images, training=keys is not None)
        routed = self.route(features, self.shared_weights)
        if mirror := self._of_mirror(images, training=keys is not None):
            routed = routed._replace(activations=(routed.activations + mirror.scores) / 2)
        return classified(routed, targets, self.decode if self.reconstruction else None)


@register_model("deep_cnn", dataclasses.replace(_SPEC, fit=sizing.stem_only, has_capsules=False))
class DeepConvNet(_Residual):
    """The twin of `DeepCapsNet`: the same convolutions, then average pooling and class logits."""

    multi_label: bool = False

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. With `keys`, in training, it uses the batch's statistics."""
        features = dataclasses.replace(
            self._features(images, keys is not None), rectify=True
        ).array()
        pooled = features.mean(range(-self._sides - 1, -1))
        if mirror := self._of_mirror(images, training=keys is not None):
            assert mirror.features is not None
            pooled = (pooled + mirror.features) / 2  # and so the mean of the logits
        return dense_head(pooled, self.classes, self.dtype, self.multi_label)
