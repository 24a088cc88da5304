"""Digits in poses that training never showed: turned, with their parts swapped, and in scenes."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.data import geometry
from capsjax.data.examples import Arrays, Examples

SCENE_SIDE, CLOSEST = 72, 22


class Scene(NamedTuple):
    """An image, and the labels `[K]` and centres `(x, y)` `[K, 2]` of the digits in it."""

    image: np.ndarray
    labels: np.ndarray
    centres: np.ndarray


def angles_for(count: int) -> np.ndarray:
    """Those that `turned` gives to so many digits, in degrees."""
    return np.random.default_rng(0).uniform(-180, 180, count)


def turned(digits: Examples) -> Arrays:
    """Each digit at an angle of its own, the same every time."""
    batch = digits.batch(np.arange(len(digits)))
    return Arrays(batch | {"image": turned_by(batch["image"], angles_for(len(digits)))})


def turned_by(images: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """`[N, H, W, C]` in 8 bits, each turned anticlockwise about its centre."""
    return np.asarray(jax.vmap(_turned)(images, angles))


def scrambled(digits: Examples) -> Arrays:
    """Each digit with every one of its quarters in another's place."""
    batch = digits.batch(np.arange(len(digits)))
    orders = [x for x in itertools.permutations(range(4)) if all(np.not_equal(x, range(4)))]

    def swapped(image: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
        quarters = [x for half in np.split(image, 2) for x in np.split(half, 2, 1)]
        return np.vstack([np.hstack([quarters[k] for k in row]) for row in (order[:2], order[2:])])

    images = np.stack(list(map(swapped, batch["image"], itertools.cycle(orders))))
    return Arrays(batch | {"image": images})


def scenes(digits: Examples, count: int) -> list[Scene]:
    """Two and three digits in turn, anywhere that leaves `CLOSEST` pixels between their centres."""
    random = np.random.default_rng(0)

    def scene(objects: int) -> Scene:
        batch = digits.batch(random.integers(len(digits), size=objects))
        side, channels = batch["image"].shape[2:]
        while True:
            corners = random.integers(SCENE_SIDE - side + 1, size=(objects, 2))
            if all(np.hypot(*(a - b)) >= CLOSEST for a, b in itertools.combinations(corners, 2)):
                break
        image = np.zeros((SCENE_SIDE, SCENE_SIDE, channels), np.uint8)
        for digit, (left, top) in zip(batch["image"], corners, strict=True):
            place = image[top : top + side, left : left + side]
            np.maximum(place, digit, out=place)
        return Scene(image, batch["label"], corners + (side - 1) / 2)

    return [scene(2 + index % 2) for index in range(count)]


@jax.jit
def _turned(image: Array, angle: Array) -> Array:
    warped = geometry.warp(image.astype(jnp.float32), geometry.affine_matrix(angle))
    return jnp.round(warped).astype(jnp.uint8)
