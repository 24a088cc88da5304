"""The transforming auto-encoder of Hinton, Krizhevsky and Wang (2011), and its options."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax.config import Config, option
from capsjax.errors import CapsjaxError
from capsjax.layers import CapsuleBank, Encoded, Fields
from capsjax.poses import Action, multiply, translate


class TransformingAutoencoder(nn.Module):
    """Redraws an image as it would look after a known transformation.

    The defaults are the paper's model of shifted digits.

    Attributes:
        image_shape: `(H, W, C)`.
        act: how a transformation changes the poses; see `capsjax.poses`.
        capsules: their number, if each sees and draws the whole image.
        fields: a grid of local capsules instead, which share no weights.
        mean_pixel: taken from the input, and where the output starts.
        logistic_pixels: whether the summed drawings pass through a sigmoid.
        pose_shape, recognition_sizes, generation_sizes, activation, pose_scale, dtype:
            as for `CapsuleBank`.
    """

    image_shape: tuple[int, int, int] = (28, 28, 1)
    act: Action = translate
    pose_shape: tuple[int, ...] = (2,)
    capsules: int = 30
    fields: Fields | None = None
    recognition_sizes: Sequence[int] = (10,)
    generation_sizes: Sequence[int] = (20,)
    activation: Callable[[Array], Array] = nn.sigmoid
    pose_scale: float = 8.0
    mean_pixel: float = 0.13
    dtype: Dtype | None = None
    logistic_pixels: bool = False

    def setup(self) -> None:
        capsules, output_size = self.capsules, math.prod(self.image_shape)
        if self.fields:
            capsules = math.prod(map(self.fields.count, self.image_shape[:2]))
            output_size = self.fields.drawn**2 * self.image_shape[2]
        self.bank = CapsuleBank(
            capsules,
            self.pose_shape,
            output_size,
            self.recognition_sizes,
            self.generation_sizes,
            self.activation,
            self.fields is not None,
            self.pose_scale,
            self.dtype,
        )

    def __call__(self, images: Array, transformations: Array) -> Array:
        """Transforms `[..., H, W, C]`, valued 0 to 1, each by its own one of `transformations`."""
        poses, presences = self.encode(images)
        return self.decode(self.act(poses, transformations), presences)

    def encode(self, images: Array) -> Encoded:
        """The poses and presences of `[..., H, W, C]`."""
        if images.shape[-3:] != tuple(self.image_shape):
            raise ValueError(
                f"This model has image_shape={self.image_shape}, but got images {images.shape}."
            )
        centred = images - self.mean_pixel
        if self.fields:
            return self.bank.encode(self.fields.cut(centred))
        return self.bank.encode(centred.reshape(*images.shape[:-3], math.prod(self.image_shape)))

    def decode(self, poses: Array, presences: Array) -> Array:
        """The image that capsules with these poses and presences draw."""
        drawn = self.bank.decode(poses, presences)
        if self.fields:
            image = self.fields.paste(drawn, self.image_shape)
        else:
            image = drawn.reshape(*drawn.shape[:-1], *self.image_shape)
        if self.logistic_pixels:
            return nn.sigmoid(image + math.log(self.mean_pixel / (1 - self.mean_pixel)))
        return image + self.mean_pixel


_POSES: dict[str, tuple[Action, tuple[int, ...]]] = {
    "shift": (translate, (2,)),
    "affine": (multiply, (3, 3)),
    "stereo": (multiply, (3, 3)),
    "lighting": (multiply, (3, 1)),
}
_ACTIVATIONS = {"logistic": nn.sigmoid, "relu": nn.relu}


@dataclasses.dataclass(frozen=True)
class AutoencoderConfig(Config):
    """The auto-encoder. Each --transform has defaults of its own."""

    transform: str = option("shift", "What changes from input to target.", choices=[*_POSES])
    capsules: int = option(30, "Capsules, if they see the whole image.", at_least=1)
    recognition_sizes: tuple[int, ...] = option(
        (10,), "A capsule's recognition layers.", at_least=1
    )
    generation_sizes: tuple[int, ...] = option((20,), "A capsule's generation layers.", at_least=1)
    activation: str = option("logistic", "The kind of hidden unit.", choices=[*_ACTIVATIONS])
    field_seen: int = option(0, "Side of the square that a capsule sees; 0 for all.", at_least=0)
    field_drawn: int = option(22, "Side of the square that a local capsule draws into.", at_least=1)
    field_stride: int = option(3, "Pixels between local capsules.", at_least=1)
    pose_scale: float = option(8.0, "Multiplies the readout of the poses.", above=0)
    mean_pixel: float = option(
        0.13, "Taken from the input, and where the output starts.", above=0, at_most=0.99
    )
    logistic_pixels: bool = option(False, "Pass the summed drawings through a sigmoid.")
    dtype: str = option(
        "float32",
        "Type of the computation; parameters stay float32.",
        choices=("float32", "bfloat16"),
    )

    def ignored(self) -> dict[str, str]:
        unread = ("capsules",) if self.field_seen else ("field_drawn", "field_stride")
        return dict.fromkeys(unread, f"--field_seen={self.field_seen}")

    def build(self, image_shape: tuple[int, int, int]) -> TransformingAutoencoder:
        """The module, for these images."""
        if not self.recognition_sizes or not self.generation_sizes:
            raise CapsjaxError("--recognition_sizes and --generation_sizes need a layer each.")
        if self.field_seen > min(image_shape[:2]) + 2:
            raise CapsjaxError(f"--field_seen={self.field_seen} exceeds the images, {image_shape}.")
        fields = Fields(self.field_seen, self.field_drawn, self.field_stride)
        return TransformingAutoencoder(
            image_shape,
            *_POSES[self.transform],
            self.capsules,
            fields if self.field_seen else None,
            self.recognition_sizes,
            self.generation_sizes,
            _ACTIVATIONS[self.activation],
            self.pose_scale,
            self.mean_pixel,
            jnp.dtype(self.dtype),
            self.logistic_pixels,
        )
