"""Digits on a 40×40 canvas: centred, translated, or under random affine maps like affNIST's."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.data import geometry
from capsjax.data.examples import Arrays, Batch, Examples
from capsjax.data.generated.multimnist import placed
from capsjax.data.generated.pairs import affine_map, fixed_pairs
from capsjax.order import scramble

MARGIN = 6


def centred(digits: Examples) -> Arrays:
    """The digits in the middle of the canvas, from where a shift of `MARGIN` reaches its edges."""
    return _placed(digits, np.full((len(digits), 2), MARGIN))


def translated(digits: Examples) -> Arrays:
    """The digits anywhere on the canvas, and in the same places every time."""
    corners = scramble(np.arange(2 * len(digits))).reshape(-1, 2) % (2 * MARGIN + 1)
    return _placed(digits, corners.astype(int))


def transformed(digits: Examples) -> Arrays:
    """Each digit rotated, sheared, scaled, and moved anywhere that keeps its ink on the canvas."""
    middle = centred(digits)
    return Arrays(middle.arrays | {"image": fixed_pairs(_transform_one, middle)})


def _placed(digits: Examples, corners: np.ndarray) -> Arrays:
    batch = digits.batch(np.arange(len(digits)))
    return Arrays(batch | {"image": placed(batch["image"], corners, MARGIN)})


def _transform_one(key: Array, example: Batch) -> Array:
    draws = jax.random.uniform(key, (6,), minval=-1, maxval=1)
    image, matrix = example["image"], affine_map(draws)
    half = (jnp.array([image.shape[1], image.shape[0]]) - 1) / 2
    y, x = jnp.indices(image.shape[:2]).reshape(2, -1)
    moved = matrix[:2, :2] @ jnp.stack([x - half[0], y - half[1]])
    has_ink = image.max(-1).reshape(1, -1) > 0
    lowest = -half - jnp.min(moved, 1, where=has_ink, initial=0)
    highest = half - jnp.max(moved, 1, where=has_ink, initial=0)
    translation = (lowest + highest) / 2 + draws[4:] * jnp.maximum(highest - lowest, 0) / 2
    warped = geometry.warp(image.astype(jnp.float32), matrix.at[:2, 2].set(translation))
    return jnp.round(warped).astype(jnp.uint8)
