"""Geometric changes of one image, `[H, W, C]`.

Coordinates are `(x, y)` in pixels from the image's centre, with x to the right and y down.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from jax.typing import ArrayLike


def shift(image: Array, offset: Array, most: int) -> Array:
    """Moves the picture by the whole pixels `offset = (x, y)`, each within ±`most`."""
    # Any shift past a whole side leaves the same blank, to which `dynamic_slice` clamps it.
    rows, columns = (min(most, side) for side in image.shape[:2])
    padded = jnp.pad(image, [(rows, rows), (columns, columns), (0, 0)])
    top, left = jnp.maximum(rows - offset[1], 0), jnp.maximum(columns - offset[0], 0)
    return lax.dynamic_slice(padded, (top, left, jnp.zeros_like(top)), image.shape)


def affine_matrix(
    rotation: ArrayLike = 0.0,
    scale: ArrayLike | tuple[float, float] = 1.0,
    shear: ArrayLike = 0.0,
    translation: ArrayLike | tuple[float, float] = 0.0,
) -> Array:
    """The 3×3 matrix that scales, shears along x, rotates and then translates `(x, y, 1)`.

    `rotation` is in degrees, anticlockwise as seen. `scale` and `translation` are `(x, y)`, or one
    number for both.
    """
    cos, sin = jnp.cos(jnp.radians(rotation)), jnp.sin(jnp.radians(rotation))
    rotated_shear = jnp.array([[cos, cos * shear + sin], [-sin, cos - sin * shear]])
    linear = rotated_shear * jnp.broadcast_to(jnp.asarray(scale), (2, 2))
    return jnp.eye(3).at[:2, :2].set(linear).at[:2, 2].set(jnp.asarray(translation))


def sources(matrix: Array, height: int, width: int) -> tuple[Array, Array]:
    """The row and the column that each pixel comes from, if `p` moves to `matrix @ p`."""
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    y, x = jnp.meshgrid(jnp.arange(height) - centre_y, jnp.arange(width) - centre_x, indexing="ij")
    (a, b, move_x), (c, d, move_y) = matrix[:2]
    x, y, determinant = x - move_x, y - move_y, a * d - b * c
    return (a * y - c * x) / determinant + centre_y, (d * x - b * y) / determinant + centre_x


def warp(image: Array, matrix: Array) -> Array:
    """Moves what was at `p` to `matrix @ p`, with bilinear sampling and a black surround."""
    places = sources(matrix, *image.shape[:2])
    return jax.vmap(lambda plane: map_coordinates(plane, places, 1), 2, 2)(image)


def sampled(image: Array, rows: Array, columns: Array) -> Array:
    """The values at fractional places, without blur. Beyond an edge, the edge's values go on.

    Each is the nearest pixel's, continued along that pixel's slopes. So a ramp is exact, as with
    bilinear sampling, but a step, a thin line or a mask keeps its own values.
    """
    height, width, _ = image.shape
    row, column = (
        jnp.clip(jnp.round(rows), 0, height - 1),
        jnp.clip(jnp.round(columns), 0, width - 1),
    )
    nearest = row.astype(int), column.astype(int)
    down, across = _slopes(image), _slopes(image.swapaxes(0, 1)).swapaxes(0, 1)

    def of_plane(plane: Array, down: Array, across: Array) -> Array:
        return plane[nearest] + (rows - row) * down[nearest] + (columns - column) * across[nearest]

    return jax.vmap(of_plane, 2, 2)(image, down, across)


def smooth_noise(key: Array, height: int, width: int, sigma: float) -> Array:
    """`[2, H, W]` of white noise, blurred by a Gaussian of `sigma` pixels, with unit variance."""
    # Blurring the spectrum costs the same for any `sigma`, and leaves the edges like the middle.
    squares = np.add.outer(np.fft.fftfreq(height) ** 2, np.fft.fftfreq(width) ** 2)
    gain = np.exp(-2 * (np.pi * sigma) ** 2 * squares)
    gain = (gain / np.sqrt(np.mean(gain**2))).astype(np.float32)
    noise = jax.random.normal(key, (2, height, width), jnp.float32)
    return jnp.fft.ifft2(jnp.fft.fft2(noise) * gain[None]).real


def erase(image: Array, corner: Array, side: ArrayLike) -> Array:
    """Blacks out the square whose first pixel is at the `(column, row)` of `corner`."""
    rows, columns = (jnp.arange(size) for size in image.shape[:2])
    inside_rows = (rows >= corner[1]) & (rows < corner[1] + side)
    inside_columns = (columns >= corner[0]) & (columns < corner[0] + side)
    return jnp.where(inside_rows[:, None, None] & inside_columns[None, :, None], 0, image)


def _slopes(image: Array) -> Array:
    """The gentler of each pixel's steps to the rows beside it, or 0 at a peak: minmod's limiter."""
    steps = jnp.diff(image, axis=0, prepend=image[:1], append=image[-1:])
    return jnp.clip(0, jnp.minimum(steps[:-1], steps[1:]), jnp.maximum(steps[:-1], steps[1:]))
