"""Pairs of images with a known transformation between them, made on the device from one example."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.data import geometry
from capsjax.data.examples import Batch, Examples

MOST_SHIFT = 2
MOST_ROTATION, MOST_ZOOM, MOST_SHEAR, MOST_TRANSLATION = 20.0, 0.2, 0.2, 3.0
AFFINE_UNIT = 7.0
"""Affine matrices measure translation in this many pixels, so that all entries are of one size."""

_CHUNK = 1000
T = TypeVar("T")


class Pair(NamedTuple):
    """Two images valued 0 to 1, and what turns the first into the second."""

    source: Array
    target: Array
    transformation: Array


PairMaker = Callable[[Array, Batch], Pair]


def shifted(key: Array, example: Batch) -> Pair:
    """Each image is shifted by whole pixels. The transformation is `(x, y)`, right and down."""
    offsets = jax.random.randint(key, (2, 2), -MOST_SHIFT, MOST_SHIFT + 1)
    source, target = (geometry.shift(example["image"], x, MOST_SHIFT) / 255 for x in offsets)
    return Pair(source, target, (offsets[1] - offsets[0]).astype(jnp.float32))


def affine_map(draws: Array, most_translation: float = 0) -> Array:
    """The matrix for six `draws` from −1 to 1, within the limits that affNIST has."""
    rotation, scale = MOST_ROTATION * draws[0], 1 + MOST_ZOOM * draws[1:3]
    return geometry.affine_matrix(
        rotation, scale, MOST_SHEAR * draws[3], most_translation * draws[4:]
    )


def warped(key: Array, example: Batch) -> Pair:
    """Each image has its own affine map. The transformation moves `(x, y, 1)` in `AFFINE_UNIT`s."""
    draws = jax.random.uniform(key, (2, 6), minval=-1, maxval=1)
    first, second = (affine_map(x, MOST_TRANSLATION) for x in draws)
    source, target = (geometry.warp(example["image"] / 255, x) for x in (first, second))
    return Pair(source, target, _change(first, second).at[:2, 2].divide(AFFINE_UNIT))


def two_views(key: Array, example: Batch) -> Pair:
    """Two of an example's `images`, and the matrix that takes one's `frames` to the other's."""
    (source, target), frames = _two_of(key, example["images"], example["frames"])
    return Pair(source, target, _change(*frames))


def relit(key: Array, example: Batch) -> Pair:
    """Two of an example's `images`, and a scaled rotation that takes one's light to the other's.

    Its twist about the light is random. Only a pose along the light itself can follow that;
    otherwise each capsule would hold the light in a frame of its own.
    """
    choosing, twisting = jax.random.split(key)
    (source, target), (before, after) = _two_of(choosing, example["images"], example["frames"])
    twist = geometry.affine_matrix(jax.random.uniform(twisting, minval=-90, maxval=90))
    return Pair(source, target, _change(before, (after[:, :, None] * twist[None]).sum(1)))


def fixed_pairs(make: Callable[[Array, Batch], T], examples: Examples) -> T:
    """What `make` gives for each example, such as a pair: the same every time, as NumPy arrays."""
    make_all = jax.jit(jax.vmap(lambda k, x: make(jax.random.fold_in(jax.random.key(0), k), x)))
    chunks = np.split(np.arange(len(examples)), range(_CHUNK, len(examples), _CHUNK))
    parts = [make_all(chunk, examples.batch(chunk)) for chunk in chunks]
    return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)


def _two_of(key: Array, images: Array, settings: Array) -> tuple[Array, Array]:
    chosen = jax.random.choice(key, len(images), (2,), replace=False)
    return images[chosen] / 255, settings[chosen]


def _change(first: Array, second: Array) -> Array:
    """`second @ inverse(first)`. Cross products invert a 3×3 matrix without a call to LAPACK."""
    cofactors = jnp.cross(jnp.roll(first, -1, 0), jnp.roll(first, -2, 0))
    return (second[:, None] * cofactors[None]).sum(-1) / (first[0] * cofactors[0]).sum()
