"""Finds the parts of an image: places on its edges, each with a frame that turns as they do.

A part faces up the steepest slope among the channels. So what it sees from its own frame is the
same however the image is turned, and nothing has to be learnt once for each angle.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.frames import centred, compose, frame, normalised, view

PATCH_SIDE = 16
_SIZE_STEP = 1.25
_SIZES = (1 / _SIZE_STEP, 1.0, _SIZE_STEP)
# Lengths, in 22nds of a part's side. For a digit of 28 pixels, those are pixels.
_UNITS, _SPACING, _SLOPE_BLUR, _PATCH_BLUR, _PATCH_PITCH = 22, 2, 1.8, 0.6, 1.4
# A part counts half if its slope is this share of the steepest. Below `_FLAT` is rounding.
_HALF_WEIGHT, _FLAT = 0.1, 1e-4
_TIE = 1.5


class Parts(NamedTuple):
    """The parts of one image, or with leading axes of several.

    Attributes:
        frames: `[I, 5]`, as in `capsjax.frames`.
        weights: `[I]`, the share of a part's area that each stands for. It is 0 on flat ground.
    """

    frames: Array
    weights: Array


def count_parts(shape: tuple[int, ...], side: float) -> int:
    """How many `find_parts` gives for an image of this shape.

    >>> count_parts((28, 28), 22)
    588
    """
    return len(_SIZES) * math.prod(len(_lattice(x, side)) for x in shape[:2])


def find_parts(image: Array, side: float, floor: Array | float = 0.0) -> Parts:
    """A part at each point of a lattice on `[H, W, C]`, in three sizes around `side` pixels.

    One has weight only if its slope is above the image's mean, and above `floor`.
    """
    right, down = _slopes(image, side)
    slopes = jnp.hypot(right, down)
    slopes = jnp.maximum(slopes - jnp.maximum(slopes.mean(), floor), 0)
    weights = slopes**2 / (slopes**2 + (_HALF_WEIGHT * slopes.max() + _FLAT) ** 2)
    lattice = (_lattice(x, side) for x in image.shape[:2])
    sizes, y, x = np.meshgrid(np.log(_SIZES, dtype=np.float32), *lattice, indexing="ij")
    frames = jnp.stack([x.ravel(), y.ravel(), right, -down, sizes.ravel()], -1)
    return Parts(normalised(frames), weights * (_SPACING / _UNITS) ** 2 / len(_SIZES))


def mean_slope(image: Array, side: float) -> Array:
    """How much there is to see in `[H, W, C]`."""
    return jnp.hypot(*_slopes(image, side)).mean()


def strongest_parts(parts: Parts) -> Parts:
    """The half with the most weight. Seldom do more than that have any."""
    weights, order = lax.top_k(parts.weights, max(len(parts.weights) // 2, 1))
    return Parts(parts.frames[order], weights)


def sample_parts(key: Array, parts: Parts, count: int, side: float) -> Parts:
    """A few that stand for them all, drawn by weight and moved off the lattice by up to a step."""
    choosing, moving = jax.random.split(key)
    totals = jnp.cumsum(parts.weights)
    drawn = (jnp.arange(count) + jax.random.uniform(choosing, (count,))) * totals[-1] / count
    chosen = jnp.minimum((totals[None, :] < drawn[:, None]).sum(-1), len(totals) - 1)
    x, y, size = jax.random.uniform(moving, (3, count), minval=-0.5, maxval=0.5)
    step = _SPACING * side / _UNITS
    moved = compose(parts.frames[chosen], frame(step * x, step * y, size=_SIZE_STEP**size))
    return Parts(moved, jnp.full(count, totals[-1] / count))


def patches(image: Array, frames: Array, side: float) -> Array:
    """What each of the parts `[I, 5]` sees of `[H, W, C]`: `[I, 16, 16, C]`."""
    unit = side / _UNITS
    # Two more on each side, so that what goes on beyond the edge is the edge, and not its blur.
    rows, columns = (
        _gaussian(centred(math.ceil(x / unit) + 4, unit), x, max(_PATCH_BLUR * unit, 0.5))
        for x in image.shape[:2]
    )
    smooth = jnp.einsum("rh,hwk,cw->rck", rows, image, columns, precision="highest")
    in_units = frames.at[:, :2].divide(unit)
    return view(smooth, in_units, (PATCH_SIDE, PATCH_SIDE), _PATCH_PITCH)


def _slopes(image: Array, side: float) -> Array:
    """`[2, I]`, to the right and down, of whichever channel is steepest at each part."""

    def filters(pixels: int, is_slope: bool) -> np.ndarray:
        blurs = (_SLOPE_BLUR * side / _UNITS * size for size in _SIZES)
        return np.stack([_gaussian(_lattice(pixels, side), pixels, x, is_slope) for x in blurs])

    def along(is_down: bool) -> Array:
        rows, columns = filters(image.shape[0], is_down), filters(image.shape[1], not is_down)
        slopes = jnp.einsum("srh,hwk,scw->ksrc", rows, image, columns, precision="highest")
        return slopes.reshape(len(slopes), -1)

    each = jnp.stack([along(False), along(True)], 1)
    return functools.reduce(_steeper, jnp.unstack(each))


def _steeper(first: Array, other: Array) -> Array:
    """Red on green rises as steeply as it falls, and rounding must not choose between those."""
    is_steeper = (other**2).sum(0, keepdims=True) > _TIE * (first**2).sum(0, keepdims=True)
    return jnp.where(is_steeper, other, first)


def _lattice(pixels: int, side: float) -> np.ndarray:
    spacing = _SPACING * side / _UNITS
    return centred(math.ceil(pixels / spacing), spacing)


def _gaussian(places: np.ndarray, pixels: int, blur: float, is_slope: bool = False) -> np.ndarray:
    """`[places, pixels]`, which gives a blurred row's values there, or its slopes times `blur`."""
    blur = max(blur, 0.5)
    reach = math.ceil(4 * blur + np.abs(places).max() - pixels / 2) + 1
    margin = max(reach, 1)
    distances = (centred(pixels + 2 * margin)[None, :] - places[:, None]).astype(np.float64) / blur
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 4)
    weights /= weights.sum(-1, keepdims=True)
    if is_slope:
        weights *= distances - (weights * distances).sum(-1, keepdims=True)
    # The pixels at each end stand in for those beyond it.
    starts = [0, *range(margin + 1, margin + pixels)]
    return np.add.reduceat(weights, starts, axis=-1).astype(np.float32)
