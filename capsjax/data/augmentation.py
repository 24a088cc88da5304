"""Random changes of the training images, made on the device inside the training step."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from capsjax.config import Config, option
from capsjax.data import geometry
from capsjax.errors import CapsjaxError

# A resized crop is up to this much wider or taller than the image, in proportion.
_MOST_STRETCH = 4 / 3


@dataclasses.dataclass(frozen=True)
class AugmentationConfig(Config):
    """The largest random change of each kind."""

    shift: int = option(0, "Shift training images by up to this many pixels.", at_least=0)
    crop: int | None = option(
        None, "Side of a square crop: random in training, central in testing.", at_least=1
    )
    flip: bool = option(False, "Mirror half of the training images.")
    rotation: float = option(0.0, "Rotate by up to this many degrees.", at_least=0, at_most=180)
    zoom: float = option(0.0, "Scale each axis by up to 1 ± this.", at_least=0, at_most=0.9)
    erase: int = option(0, "Black out a random square of this side.", at_least=0)
    brightness: float = option(0.0, "Add up to ± this to pixels that span 0 to 1.", at_least=0)
    contrast: float = option(0.0, "Scale the contrast by up to 1 ± this.", at_least=0, at_most=1)
    standardize: bool = option(False, "Give every image zero mean and unit variance.")
    resized_crop: float = option(
        1.0,
        "Magnify a random window that has at least this share of the area, such as 0.5.",
        above=0,
        at_most=1,
    )
    elastic: float = option(
        0.0, "Distort elastically, by this many pixels (root mean square).", at_least=0
    )
    elastic_sigma: float = option(
        4.0, "The distance in pixels over which that distortion is smooth.", above=0
    )
    mixup: float = option(
        0.0, "Blend pairs of examples in shares drawn from Beta(this, this).", at_least=0
    )

    def ignored(self) -> dict[str, str]:
        return {} if self.elastic else {"elastic_sigma": "--elastic=0"}


class Mixed(NamedTuple):
    """A batch after mixup.

    Attributes:
        inputs: `shares · inputs + (1 − shares) · inputs[partners]`.
        partners: `[N]`, the index in the batch of the example that each was blended with.
        shares: `[N]`, how much of each blend is the example itself, from 0.5 to 1.
    """

    inputs: Array
    partners: Array
    shares: Array


def augment(config: AugmentationConfig, keys: Array, images: Array) -> Array:
    """Changes each of `[N, H, W, C]`, valued 0 to 1, with its own one of `keys`."""
    if config.shift > (side := max(images.shape[1:-1])):
        raise CapsjaxError(f"--shift={config.shift} would empty inputs of {side:,}. Lower it.")
    return jax.vmap(lambda key, image: _augment_one(config, key, image))(keys, images)


def mix(config: AugmentationConfig, keys: Array, inputs: Array) -> Mixed:
    """Mixup (Zhang et al., 2018) of `[N, ...]`, after `augment` and with the same `keys`.

    An example's loss is then `shares · loss(targets) + (1 − shares) · loss(targets[partners])`.
    Without `config.mixup`, each example is its own partner and its share is 1.

    >>> keys = jax.random.split(jax.random.key(0), 4)
    >>> mix(AugmentationConfig(mixup=0.2), keys, jnp.ones((4, 3))).partners.tolist()
    [1, 0, 3, 2]
    """
    count = len(inputs)
    if not config.mixup:
        return Mixed(inputs, jnp.arange(count), jnp.ones(count, jnp.float32))
    if count % 2:
        raise CapsjaxError(
            f"--mixup blends pairs of examples, but a device takes {count} at a time. Make "
            "--batch_size a multiple of 2 × the number of devices × --accumulate."
        )
    # Neighbours in a shuffled batch are random pairs. Unlike any other pairs, they stay together
    # however the batch is split over devices and accumulated parts.
    partners = jnp.arange(count) ^ 1

    def draw(key: Array) -> Array:
        key = jax.random.fold_in(key, 12)
        return jax.random.beta(key, config.mixup, config.mixup, dtype=jnp.float32)

    shares = jax.vmap(draw)(keys)
    shares = jnp.maximum(shares, 1 - shares)  # so that every example leads one blend
    weights = jnp.expand_dims(shares, range(1, inputs.ndim))
    return Mixed(weights * inputs + (1 - weights) * inputs[partners], partners, shares)


def _uniform(key: Array, kind: int, most: float, shape: tuple[int, ...] = ()) -> Array:
    """Within ±`most`. Each kind has a number, so that turning one on leaves the others' draws."""
    return jax.random.uniform(jax.random.fold_in(key, kind), shape, minval=-most, maxval=most)


def _moved(config: AugmentationConfig, key: Array, image: Array) -> Array:
    """A resized crop, elastic distortion, rotation and zoom, and a shift, in that order.

    Every resampling blurs, and a model that has seen only blurred images misreads sharp ones. So
    each pixel is traced back through them all, and the image is sampled once.
    """
    height, width, _ = image.shape
    within = functools.partial(_uniform, key)
    offset = jax.random.randint(jax.random.fold_in(key, 2), (2,), -config.shift, config.shift + 1)
    if height == 1:  # a signal moves only in time
        offset = offset.at[1].set(0)
    if not (config.rotation or config.zoom or config.elastic or config.resized_crop < 1):
        return geometry.shift(image, offset, config.shift) if config.shift else image
    angle, scale = within(0, config.rotation), 1 + within(1, config.zoom, (2,))
    matrix = geometry.affine_matrix(angle, scale, translation=offset)
    rows, columns = geometry.sources(matrix, height, width)
    # What is moved in from outside is black. A distortion or a crop never shows any of that.
    inside = jnp.clip(jnp.minimum(rows + 1, height - rows), 0, 1)
    inside *= jnp.clip(jnp.minimum(columns + 1, width - columns), 0, 1)
    if config.elastic:
        x, y = geometry.smooth_noise(
            jax.random.fold_in(key, 11), height, width, config.elastic_sigma
        )
        rows, columns = rows + config.elastic * y, columns + config.elastic * x
    if config.resized_crop < 1:
        area = 1 - (1 - config.resized_crop) * abs(within(8, 1))
        if height == 1:  # a signal is cropped only in time
            extent = jnp.array([area, 1])
        else:  # the window is never so stretched that it would not fit
            stretch = within(9, 1) * jnp.minimum(math.log(_MOST_STRETCH), -jnp.log(area))
            extent = jnp.sqrt(area * jnp.exp(jnp.array([stretch, -stretch])))
        left, top = (1 - extent) * abs(within(10, 1, (2,)))
        rows = top * height + (rows + 0.5) * extent[1] - 0.5
        columns = left * width + (columns + 0.5) * extent[0] - 0.5
    return inside[..., None] * geometry.sampled(image, rows, columns)


def _augment_one(config: AugmentationConfig, key: Array, image: Array) -> Array:
    def corner(kind: int, side: int) -> Array:
        room = jnp.maximum(jnp.array([image.shape[1], image.shape[0]]) - side, 0)
        return jax.random.randint(jax.random.fold_in(key, kind), (2,), 0, room + 1)

    within = functools.partial(_uniform, key)
    image = _moved(config, key, image)
    if config.crop:
        left, top = corner(3, config.crop)
        size = (config.crop, config.crop, image.shape[2])
        image = lax.dynamic_slice(image, (top, left, jnp.zeros_like(top)), size)
    if config.flip:
        image = jnp.where(within(4, 1) < 0, image[:, ::-1], image)
    if config.erase:
        image = geometry.erase(image, corner(5, config.erase), config.erase)
    if config.brightness:
        image += within(6, config.brightness)
    if config.contrast:
        mean = image.mean((0, 1), keepdims=True)
        image = mean + (image - mean) * (1 + within(7, config.contrast))
    return image
