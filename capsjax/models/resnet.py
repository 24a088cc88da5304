"""Capsules on the features of a pretrained ResNet, and their twin, which averages the same."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax.config import Settings, option
from capsjax.layers.conv import DenseConv
from capsjax.layers.norm import BatchNorm
from capsjax.models import backbones, sizing
from capsjax.models.building import register_model
from capsjax.models.classification import Classification, classified, dense_head
from capsjax.models.deep import CapsuleHead
from capsjax.models.network import ImageShape, ModelSpec
from capsjax.models.residual import ResNet


def _fit(shape: ImageShape, classes: int, given: Settings) -> Settings:
    return {"down_weight": sizing.for_capsules(shape, classes, given)["down_weight"]}


_SPEC = ModelSpec(
    defaults={"reconstruction": False},
    preset_overrides={"quick": {"learning_rate": 6e-3}},
    fit=_fit,
    backbone=("backbone",),
    twin="resnet_cnn",
    weights=backbones.weights_for("resnet"),
)


class _Pretrained(nn.Module):
    """What the two models share: the ResNet, and the preparation of its input."""

    image_shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    _: dataclasses.KW_ONLY
    backbone: str = backbones.name_option("resnet18")
    backbone_weights: str = backbones.weights_option()
    backbone_rate: float = option(
        0.3, "Its share of the learning rate; 0 freezes it.", at_least=0, at_most=1
    )
    backbone_side: int = backbones.side_option(96)
    # With "imagenet" the model takes pixels valued 0 to 1, and with "data" normalised ones.
    backbone_preprocessing: str = option(
        "imagenet", "Whose mean and deviation normalise its input.", choices=("imagenet", "data")
    )
    convolution: str = "auto"
    axis_name: str | None = None
    dtype: Dtype | None = None

    def _features(self, images: Array, training: bool) -> Array:
        """A small image is enlarged first, as ImageNet's objects fill over a hundred pixels."""
        count, *sides, channels = images.shape
        backbones.check_pictures(sides, channels)
        as_in_imagenet = self.backbone_preprocessing == "imagenet"
        if (zoom := self.backbone_side / max(sides)) > 1:
            sides = [round(zoom * side) for side in sides]
            kernel = "bicubic" if as_in_imagenet else "bilinear"
            images = jax.image.resize(images, (count, *sides, channels), kernel)
        images = jnp.broadcast_to(images, (count, *sides, 3))
        images = backbones.normalised(images) if as_in_imagenet else images
        net = ResNet(self.backbone, self.convolution, self.axis_name, self.dtype, name="backbone")
        return net(images, training and self.backbone_rate > 0)  # a frozen one keeps its statistics


@register_model("resnet", _SPEC)
class ResNetCapsules(_Pretrained, CapsuleHead):
    """The capsules of `DeepCapsNet` on a ResNet."""

    grid_lean = -1

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. With `keys`, in training, it uses the batch's statistics."""
        options: dict[str, Any] = {"dtype": self.dtype, "use_bias": False, "name": "primary"}
        channels, training = self.primary_types * self.primary_size, keys is not None
        dense = DenseConv(channels, 1, convolution=self.convolution, **options)
        norm = BatchNorm(axis_name=self.axis_name, name="primary_norm")
        maps = norm.after(dense, self._features(images, training), training, rectify=False)
        return classified(self.route(maps), targets)


@register_model("resnet_cnn", dataclasses.replace(_SPEC, fit=lambda *_: {}, has_capsules=False))
class ResNetPooled(_Pretrained):
    """The twin of `ResNetCapsules`: the usual ResNet classifier."""

    multi_label: bool = False

    @nn.compact
    def __call__(
        self, images: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, H, W, C]`. With `keys`, in training, it uses the batch's statistics."""
        pooled = nn.relu(self._features(images, keys is not None)).mean((-3, -2))
        return dense_head(pooled, self.classes, self.dtype, self.multi_label)
