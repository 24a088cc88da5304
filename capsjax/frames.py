"""Frames: where a thing is in an image, how it is turned, and how large it is.

A frame is five numbers, `(x, y, cos, sin, log size)`. `x` and `y` are pixels from the image's
centre, to the right and down, and the angle is anticlockwise as seen. Frames broadcast, and must
have the same number of axes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def frame(
    x: ArrayLike = 0.0, y: ArrayLike = 0.0, angle: ArrayLike = 0.0, size: ArrayLike = 1.0
) -> Array:
    """The frames `[..., 5]` at these places, with `angle` in degrees."""
    turn = jnp.radians(angle)
    return jnp.stack(jnp.broadcast_arrays(x, y, jnp.cos(turn), jnp.sin(turn), jnp.log(size)), -1)


def angles(frames: Array) -> Array:
    """In degrees, from −180 to 180."""
    return jnp.degrees(jnp.arctan2(frames[..., 3], frames[..., 2]))


def compose(outer: Array, inner: Array) -> Array:
    """In the image, the frame that is `inner` as seen from `outer`.

    One step ahead of something that faces up and is twice the usual size:

    >>> ahead = compose(frame(10, 10, angle=90, size=2), frame(x=1))
    >>> ahead[:2].round().tolist(), round(float(angles(ahead)))
    ([10.0, 8.0], 90)
    """
    (*_, cos, sin, size), (x, y, c, s, other) = (jnp.unstack(a, axis=-1) for a in (outer, inner))
    turned = cos * c - sin * s, sin * c + cos * s
    return jnp.stack([*_placed(outer, x, y), *turned, size + other], -1)


def inverse(frames: Array) -> Array:
    """The image's own frame, as seen from each of these."""
    x, y, cos, sin, size = jnp.unstack(frames, axis=-1)
    shrink = jnp.exp(-size)
    return jnp.stack(
        [shrink * (sin * y - cos * x), -shrink * (sin * x + cos * y), cos, -sin, -size], -1
    )


def normalised(frames: Array) -> Array:
    """With `(cos, sin)` brought to unit length, as after a mean. Zero stays zero."""
    x, y, cos, sin, size = jnp.unstack(frames, axis=-1)
    shrink = jax.lax.rsqrt(cos**2 + sin**2 + 1e-12)
    return jnp.stack([x, y, cos * shrink, sin * shrink, size], -1)


def view(image: Array, frames: Array, shape: tuple[int, int], pitch: float = 1.0) -> Array:
    """What `[H, W, C]` looks like from each of the frames `[..., 5]`: `[..., *shape, C]`.

    The view's pixels are `pitch` apart, in the frame's own units. Sampling is bilinear, and beyond
    an edge the edge's values go on.

    >>> image = jnp.arange(4.0).reshape(2, 2, 1)
    >>> view(image, frame(angle=90), (2, 2))[..., 0].round().tolist()
    [[2.0, 0.0], [3.0, 1.0]]
    """
    height, width, channels = image.shape
    down, across = np.meshgrid(*(centred(side, pitch) for side in shape), indexing="ij")
    offsets = (np.expand_dims(x.ravel(), (*range(frames.ndim - 1),)) for x in (across, down))
    x, y = _placed(frames[..., None, :], *offsets)
    x, y = (jnp.clip(at + (side - 1) / 2, 0, side - 1) for at, side in ((x, width), (y, height)))
    column, row = x.astype(jnp.int32), y.astype(jnp.int32)
    # With each pixel's three neighbours beside it, one look-up does the work of four.
    wide = jnp.pad(image, [(0, 1), (0, 1), (0, 0)])
    corners = jnp.stack([wide[:-1, :-1], wide[:-1, 1:], wide[1:, :-1], wide[1:, 1:]], 2)
    found = corners.reshape(-1, 4, channels).at[row * width + column].get(mode="clip")
    a, b, c, d = jnp.unstack(found, axis=-2)
    right, low = (x - column)[..., None], (y - row)[..., None]
    above, below = a + right * (b - a), c + right * (d - c)
    return (above + low * (below - above)).reshape(*frames.shape[:-1], *shape, channels)


def centred(count: int, pitch: float = 1.0) -> np.ndarray:
    """`count` places, `pitch` apart, with 0 in their middle."""
    return (pitch * (np.arange(count) - (count - 1) / 2)).astype(np.float32)


def _placed(frames: Array, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """Where a point of each frame is in the image."""
    left, top, cos, sin, size = jnp.unstack(frames, axis=-1)
    cos, sin = jnp.exp(size) * cos, jnp.exp(size) * sin
    return left + cos * x + sin * y, top + cos * y - sin * x
