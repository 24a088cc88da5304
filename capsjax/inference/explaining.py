"""The share that each place of an image gave to a prediction, from the votes and the couplings."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.frames import centred
from capsjax.models.places import Places


@functools.partial(jax.jit, static_argnums=(0, 3))
def shares_of_places(model: nn.Module, variables: Any, images: Array, size: tuple) -> Array:
    """`[N, *size]`, for the class that scores highest. The `images` are the middle of that size."""
    places = places_of(model, variables, images)
    return spread_over(places, places.given, size)


def places_of(model: nn.Module, variables: Any, images: Array) -> Places:
    """Those that the model sows, or else its grid of votes for the classes."""
    outputs, sown = model.apply(variables, images, mutable=["places", "intermediates"])
    if "places" in sown:
        return sown["places"]["all"][0]
    return _voters(
        outputs.scores,
        sown.get("intermediates", {}),
        images.shape[1:3],
        getattr(model, "grid_lean", 0),
    )


def spread_over(places: Places, amounts: Array, size: tuple[int, ...]) -> Array:
    """Maps `[N, *size]` that sum to 1, from an amount `[N, P]` for each place."""

    def along(axis: int, pixels: int) -> Array:
        gaps = (places.positions[..., axis, None] - centred(pixels)[None, None]) / places.spread
        return jax.nn.softmax(-(gaps**2) / 2)

    rows, columns = along(1, size[0]), along(0, size[1])
    shares = jnp.einsum("np,nph,npw->nhw", amounts.astype(jnp.float32), rows, columns)
    shares = jnp.maximum(shares, 1e-25)  # so that it is even if no place spoke for the class
    return shares / shares.sum((1, 2), keepdims=True)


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


def _voters(scores: Array, sown: dict[str, Any], size: tuple[int, ...], lean: int) -> Places:
    """The grid of a model that `Routes`, taken to cover the image."""
    if "given" not in sown.get("routed", {}) or "inputs" not in sown or sown["inputs"][0].ndim != 4:
        raise CapsjaxError(
            "Only a capsule model of images can explain a prediction, as that is read from the "
            "votes of its places."
        )
    grid, best = sown["inputs"][0].shape, scores.argmax(-1)[:, None, None]
    given = jnp.take_along_axis(sown["routed"]["given"][0], best, -1).reshape(grid).sum(-1)
    return Places.on_grid(given, size, size[1] / grid[2], lean)
