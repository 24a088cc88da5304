"""The options that describe a classifier, and the way from them to a module."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from capsjax.config import Config, option
from capsjax.convolution import METHODS
from capsjax.layers import ROUTERS
from capsjax.models.capsnet import CapsNet
from capsjax.models.convnet import ConvNet
from capsjax.models.efficient import EfficientCapsNet
from capsjax.models.matrix import MatrixCapsNet
from capsjax.registry import Registry


@dataclasses.dataclass(frozen=True)
class NetworkConfig(Config):
    """The network. The defaults are the 2017 paper's."""

    model: str = option(
        "capsnet",
        "capsnet, efficient, matrix, or a baseline: cnn, pooled_cnn, affnist_cnn, multimnist_cnn.",
    )
    routing: str = option("dynamic", "dynamic, uniform, attention, inverted, em, or your own rule.")
    routing_iters: int = option(3, "Routing iterations.", at_least=1)
    reconstruction: bool = option(True, "Train a decoder that redraws the image.")
    stem: tuple[int, ...] = option(
        (), "Channels of convolutions that each halve the input first.", at_least=1
    )
    conv_channels: int = option(
        256, "Channels of the first convolution. A baseline's layers all scale with it.", at_least=1
    )
    conv_kernel: int = option(9, "Side of the first convolution's kernel.", at_least=1)
    primary_types: int = option(32, "Primary capsules at each position.", at_least=1)
    primary_size: int = option(8, "Dimensions of a primary capsule.", at_least=1)
    primary_kernel: int = option(9, "Side of the primary capsules' kernel.", at_least=1)
    primary_stride: int = option(2, "Stride of the primary capsules.", at_least=1)
    class_size: int = option(16, "Dimensions of a class capsule.", at_least=1)
    padding: str = option("VALID", "Padding of the convolutions.", choices=("VALID", "SAME"))
    decoder_sizes: tuple[int, ...] = option((512, 1024), "The decoder's hidden layers.", at_least=1)
    leaky: bool = option(False, "Let an input capsule route to none of the classes.")
    stop_gradient: bool = option(False, "Treat the couplings as constants in the gradient.")
    official: bool = option(False, "Use the initialisation, biases and scale of the authors' code.")
    dropout: float = option(
        0.5, "Dropout before a baseline's last layer.", at_least=0, at_most=0.99
    )
    multi_label: bool = option(
        False, "Images may have several labels. A baseline then has sigmoid scores."
    )
    fused: bool = option(True, "Route without storing the votes.")
    convolution: str = option(
        "auto", "How to convolve. 'exact' never uses Winograd's algorithm.", choices=METHODS
    )
    dtype: str = option(
        "float32",
        "Type of the computation; parameters stay float32.",
        choices=("float32", "bfloat16"),
    )


ImageShape = tuple[int, int, int]
ModelBuilder = Callable[[NetworkConfig, ImageShape, int], nn.Module]
MODELS: Registry[ModelBuilder] = Registry("model")
"""The builders that `--model` chooses from. Add one with `@MODELS.register("name")`."""


def build_model(config: NetworkConfig, image_shape: ImageShape, classes: int) -> nn.Module:
    """The module that `config.model` names, for these images and this many classes.

    Every option is taken as it stands, also where the module's own default differs. As published,
    `efficient` has `routing="attention"`, and `matrix` has `routing="em", conv_channels=32`.
    """
    ROUTERS[config.routing]  # a wrong name is refused now, and not at the first call
    return MODELS[config.model](config, image_shape, classes)


def _shared_options(config: NetworkConfig, module: type[nn.Module]) -> dict[str, Any]:
    """The options that `module` has an attribute for."""
    attributes = {field.name for field in dataclasses.fields(module)}
    options = {field.name: value for field, value in config.options() if field.name in attributes}
    return options | {"dtype": jnp.dtype(config.dtype)}


@MODELS.register("capsnet")
def _capsnet(config: NetworkConfig, image_shape: ImageShape, classes: int) -> nn.Module:
    return CapsNet(image_shape, classes, **_shared_options(config, CapsNet))


@MODELS.register("efficient")
def _efficient(config: NetworkConfig, image_shape: ImageShape, classes: int) -> nn.Module:
    return EfficientCapsNet(image_shape, classes, **_shared_options(config, EfficientCapsNet))


@MODELS.register("matrix")
def _matrix(config: NetworkConfig, _: ImageShape, classes: int) -> nn.Module:
    return MatrixCapsNet(classes, **_shared_options(config, MatrixCapsNet))


def _baseline(
    channels: tuple[int, ...], kernels: tuple[int, ...], dense_sizes: tuple[int, ...], pooled: bool
) -> ModelBuilder:
    def build(config: NetworkConfig, _: ImageShape, classes: int) -> nn.Module:
        def scaled(sizes: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(math.ceil(size * config.conv_channels / 256) for size in sizes)

        options = _shared_options(config, ConvNet)
        return ConvNet(classes, scaled(channels), kernels, pooled, scaled(dense_sizes), **options)

    return build


BASELINES = {
    "cnn": _baseline((256, 256, 128), (5, 5, 5), (328, 192), pooled=False),  # the paper's Table 1
    "pooled_cnn": _baseline((512, 256), (5, 5), (1024,), pooled=True),  # the authors' code
    "multimnist_cnn": _baseline((512, 256), (9, 5), (1024,), pooled=True),
    # The paper says only "a similar number of parameters", which this has at 40×40.
    "affnist_cnn": _baseline((512, 256), (5, 5), (400,), pooled=True),
}
for _name, _builder in BASELINES.items():
    MODELS.register(_name)(_builder)
