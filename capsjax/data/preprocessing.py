"""From stored pixels to a model's input. A run records this, so that prediction repeats it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.data.examples import Arrays, Examples
from capsjax.errors import CapsjaxError

_MEASURED_EXAMPLES = 256
_MEASURED_AT_ONCE = 2**26


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Scale to [0, 1], crop the centre, and perhaps standardise.

    Attributes:
        image_shape: of a stored example: `(H, W, C)` for an image.
        crop: the side of the square that the model sees, if not the whole image.
        standardize: whether each image is given zero mean and unit variance.
        value_range: the stored values that map to 0 and 1.
        mean, deviation: of each channel after scaling, if they are to be made 0 and 1.
        clips: whether values beyond `value_range` are brought back to its ends.
    """

    image_shape: Any
    crop: int | None = None
    standardize: bool = False
    value_range: tuple[float, float] = (0, 255)
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    clips: bool = False

    def __post_init__(self) -> None:
        if self.crop and self.crop > min(self.image_shape[:-1]):
            size = "×".join(map(str, self.image_shape[:-1]))
            raise CapsjaxError(f"--crop={self.crop} is larger than the {size} images.")

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Preprocessing":
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in stored.items()
        }
        return cls(**values)

    @property
    def input_shape(self) -> Any:
        """`(H, W, C)` of what the model sees."""
        return (self.crop, self.crop, self.image_shape[2]) if self.crop else self.image_shape

    @property
    def takes_bytes(self) -> bool:
        """Whether the stored values are 8-bit pixels."""
        return self.value_range == (0, 255)

    def __call__(self, images: Array) -> Array:
        """The model's input for stored images `[..., H, W, C]`."""
        return self.normalized(self.centre(self.scaled(images)))

    def scaled(self, images: Array | np.ndarray) -> Array:
        """Stored values as float32 between 0 and 1."""
        low, high = self.value_range
        scaled = (images.astype(jnp.float32) - low) / (high - low)
        return jnp.clip(scaled, 0, 1) if self.clips else scaled

    def centre(self, images: Array) -> Array:
        """The central crop."""
        if not self.crop:
            return images
        height, width, _ = self.input_shape
        top, left = (images.shape[-3] - height) // 2, (images.shape[-2] - width) // 2
        return images[..., top : top + height, left : left + width, :]

    def normalized(self, images: Array) -> Array:
        """The last step, which comes after any augmentation."""
        if not self.standardize:
            if not len(self.mean):
                return images
            mean, deviation = (
                jnp.broadcast_to(jnp.array(x), images.shape) for x in (self.mean, self.deviation)
            )
            return (images - mean) / deviation
        axes = tuple(range(-len(self.image_shape), 0))
        floor = 1 / math.sqrt(math.prod(self.input_shape)) / 255  # for blank images
        deviation = jnp.maximum(images.std(axes, keepdims=True), floor)
        return (images - images.mean(axes, keepdims=True)) / deviation


def measured(
    examples: Examples,
    crop: int | None = None,
    standardize: bool = False,
    usual_range: tuple[float, float] | None = None,
) -> Preprocessing:
    """Preprocessing that brings these training examples, in any range, to a common scale.

    If a `usual_range` is given, any values beyond it are clipped.
    """
    example = examples.batch(np.arange(1))["image"][0]
    whole = 0.0, 255.0
    if isinstance(examples, Arrays) and example.dtype != np.uint8:
        whole = float(examples.arrays["image"].min()), float(examples.arrays["image"].max())
    low, high = usual_range or whole
    if low == high:
        raise CapsjaxError(f"Every value in the training inputs is {low:g}: nothing can be learnt.")
    clips = (low, high) != whole
    mean, deviation = _moments(examples, example.size, (low, high) if clips else None)
    mean, deviation = (mean - low) / (high - low), deviation / (high - low)
    means, deviations = (tuple(x.tolist()) for x in (mean, np.where(deviation > 0, deviation, 1)))
    return Preprocessing(example.shape, crop, standardize, (low, high), means, deviations, clips)


def _moments(
    examples: Examples, size: int, limits: tuple[float, float] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and deviation in the first examples, a few at a time if they are big."""
    count, step = min(len(examples), _MEASURED_EXAMPLES), max(1, _MEASURED_AT_ONCE // size)
    chunks = np.split(np.arange(count), range(step, count, step))
    means, variances = [], []
    for chunk in chunks:
        images = examples.batch(chunk)["image"]
        images, positions = images.clip(*limits) if limits else images, range(images.ndim - 1)
        means.append(images.mean(tuple(positions), np.float64))
        variances.append(images.var(tuple(positions), np.float64))
    shares = np.array([len(chunk) / count for chunk in chunks])
    mean = shares @ np.array(means)
    return mean, np.sqrt(shares @ (np.array(variances) + np.square(means - mean)))
