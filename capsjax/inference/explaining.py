"""The share that each place of an image gave to a prediction, from the votes and the couplings."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.frames import centred
from capsjax.models.classification import Places


@functools.partial(jax.jit, static_argnums=(0, 3))
def shares_of_places(model: nn.Module, variables: Any, images: Array, size: tuple) -> Array:
    """`[N, *size]`, for the class that scores highest. The `images` are the middle of that size."""
    scores, places = places_of(model, variables, images)
    given = jnp.take_along_axis(places.given, scores.argmax(-1)[:, None, None], -1)[..., 0]
    return spread_over(places, given, size)


def places_of(model: nn.Module, variables: Any, images: Array) -> tuple[Array, Places]:
    """The scores, and what each place gave to them."""
    outputs, sown = model.apply(variables, images, mutable="intermediates")
    return outputs.scores, _places(model, sown.get("intermediates", {}), images.shape[1:3])


def spread_over(places: Places, amounts: Array, size: tuple[int, ...]) -> Array:
    """Maps `[N, *size]` that sum to 1, from an amount `[N, P]` for each place."""

    def along(axis: int, pixels: int) -> Array:
        gaps = (places.positions[..., axis, None] - centred(pixels)[None, None]) / places.spread
        return jax.nn.softmax(-(gaps**2) / 2)

    rows, columns = along(1, size[0]), along(0, size[1])
    shares = jnp.einsum("np,nph,npw->nhw", amounts.astype(jnp.float32), rows, columns)
    shares = jnp.maximum(shares, 0)
    return shares / (shares.sum((1, 2), keepdims=True) + 1e-30)


def can_explain(model: nn.Module, variables: Any, shape: tuple[int, ...]) -> bool:
    """Whether the model sows what `shares_of_places` needs, for inputs of this shape."""
    images = jax.ShapeDtypeStruct((1, *shape), jnp.float32)
    try:
        shares_of_places.eval_shape(model, variables, images, shape[:2])
    except CapsjaxError:
        return False
    return True


def highlighted(images: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`[N, H, W, 3]`: the images, valued 0 to 1, in grey, and orange by their shares."""
    opacity = 0.85 * shares[..., None] / (shares.max((1, 2))[:, None, None, None] + 1e-30)
    grey = np.clip(images, 0, 1).mean(-1, keepdims=True)
    return (1 - opacity) * 0.8 * grey + opacity * (0.6 + 0.4 * grey) * np.array([1, 0.5, 0])


def _places(model: nn.Module, sown: dict[str, Any], size: tuple[int, ...]) -> Places:
    if "places" in sown:
        return sown["places"][0]
    if "given" not in sown.get("routed", {}) or "inputs" not in sown or sown["inputs"][0].ndim != 4:
        raise CapsjaxError(
            "Only a capsule model of images can explain a prediction, as that is read from the "
            "votes of its places."
        )
    count, *grid, types = sown["inputs"][0].shape
    given = sown["routed"]["given"][0].reshape(count, *grid, types, -1).sum(3)
    stride = getattr(model, "grid_stride", None)
    return Places.on_grid(given, size, stride or math.ceil(size[1] / grid[1]))
