"""Capsules on the features of a pretrained ResNet, and their twin, which averages the same."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from capsjax.config import Settings, option
from capsjax.errors import CapsjaxError
from capsjax.layers.norm import BatchNorm
from capsjax.models import sizing
from capsjax.models.backbones import BACKBONES, ResNet, normalised, read_weights
from capsjax.models.deep import DeepCapsNet, DeepConvNet
from capsjax.models.network import MODELS, RULE_READS, ImageShape, ModelSpec, NetworkConfig, Weights

_SMALLEST_SIDE = 32


def _backbone_features(model: Any, images: Array, training: bool) -> Array:
    """A small image is enlarged first, as ImageNet's objects fill over a hundred pixels."""
    count, *sides, channels = images.shape
    if channels not in (1, 3) or min(sides) == 1:
        raise CapsjaxError("--backbone takes grey or colour images, and these are neither.")
    as_in_imagenet = model.preprocessing == "imagenet"
    if (zoom := model.backbone_side / max(sides)) > 1:
        sides = [round(zoom * side) for side in sides]
        kernel = "bicubic" if as_in_imagenet else "bilinear"
        images = jax.image.resize(images, (count, *sides, channels), kernel)
    images = jnp.broadcast_to(images, (count, *sides, 3))
    resnet = ResNet(model.kind, model.convolution, model.axis_name, model.dtype, name="backbone")
    images = normalised(images) if as_in_imagenet else images
    return resnet(images, training and not model.is_frozen)


class ResNetCapsules(DeepCapsNet):
    """`DeepCapsNet` with a ResNet for its stem.

    Attributes:
        kind: a name in `BACKBONES`.
        backbone_side: smaller images are enlarged until their longer side has this many pixels.
        is_frozen: whether the ResNet keeps its batch statistics in training.
        preprocessing: with "imagenet" it takes pixels valued 0 to 1, and prepares them as the
            weights expect. With "data" it takes normalised ones, and enlarges them bilinearly.
    """

    kind: str = "resnet18"
    backbone_side: int = 96
    is_frozen: bool = False
    preprocessing: str = "imagenet"

    def _features(self, images: Array, training: bool) -> Array:
        dense = nn.Dense(self.primary_types * self.primary_size, False, self.dtype, name="primary")
        norm = BatchNorm(axis_name=self.axis_name, dtype=self.dtype, name="primary_norm")
        return norm(dense(_backbone_features(self, images, training)), not training)


class ResNetPooled(DeepConvNet):
    """The twin of `ResNetCapsules`, with its attributes: the usual ResNet classifier."""

    kind: str = "resnet18"
    backbone_side: int = 96
    is_frozen: bool = False
    preprocessing: str = "imagenet"

    def _features(self, images: Array, training: bool) -> Array:
        return _backbone_features(self, images, training)


def _fit(shape: ImageShape, classes: int, given: Settings) -> Settings:
    return {"down_weight": sizing.for_capsules(shape, classes, given)["down_weight"]}


def _weights(settings: Settings) -> Weights:
    kind, place = settings["backbone"], settings["backbone_weights"]
    on_the_hub = f"{BACKBONES[kind].repository} at {BACKBONES[kind].revision}, on ImageNet"
    return Weights(
        name=f"{kind} from {place}" if place else on_the_hub,
        read=functools.partial(read_weights, kind, place),
        rate=settings["backbone_rate"],
        normalises=settings["backbone_preprocessing"] == "imagenet",
    )


def _attributes(
    backbone: str, backbone_side: int, backbone_rate: float, backbone_preprocessing: str, **_: Any
) -> dict[str, Any]:
    return {
        "kind": backbone,
        "backbone_side": backbone_side,
        "is_frozen": not backbone_rate,
        "preprocessing": backbone_preprocessing,
    }


_READS = ("convolution", "dtype")
_HEAD_READS = ("primary_types", "primary_size", "class_size")
_TWIN = ModelSpec(
    options={
        "backbone": option("resnet18", "A pretrained network to build on.", choices=(*BACKBONES,)),
        "backbone_weights": option(
            "",
            "A folder with its model.safetensors, in place of the hub.",
            identity=False,
            is_path=True,
        ),
        "backbone_rate": option(
            0.3, "Its share of the learning rate; 0 freezes it.", at_least=0, at_most=1
        ),
        "backbone_side": option(
            96, "Enlarge smaller images to this side for it.", at_least=_SMALLEST_SIDE, at_most=1024
        ),
        "backbone_preprocessing": option(
            "imagenet",
            "Whose mean and deviation normalise its input.",
            choices=("imagenet", "data"),
        ),
    },
    reads=_READS,
    defaults={"primary_types": 8, "primary_size": 16, "reconstruction": False},
    preset_overrides={"quick": {"learning_rate": 6e-3}},
    fit=lambda shape, classes, given: {},
    backbone=("backbone",),
    has_capsules=False,
    twin="resnet_cnn",
    weights=_weights,
)
_CAPSULES = dataclasses.replace(
    _TWIN, reads=(*_READS, *_HEAD_READS, *RULE_READS), fit=_fit, has_capsules=True
)


@MODELS.register("resnet", _CAPSULES)
def _build(network: NetworkConfig, shape: ImageShape, classes: int, **own: Any) -> ResNetCapsules:
    attributes = network.attributes((*_READS, *_HEAD_READS)) | network.for_the_rule()
    return ResNetCapsules(shape, classes, **attributes, **_attributes(**own))


@MODELS.register("resnet_cnn", _TWIN)
def _build_twin(
    network: NetworkConfig, shape: ImageShape, classes: int, **own: Any
) -> ResNetPooled:
    attributes = network.attributes((*_READS, "multi_label"))
    return ResNetPooled(shape, classes, **attributes, **_attributes(**own))
