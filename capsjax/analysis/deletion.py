"""Is an explanation faithful? Deletes the ink that it ranks first, and watches the answers fail."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.inference import Run
from capsjax.inference.batches import in_batches
from capsjax.inference.explaining import places_of, spread_over
from capsjax.layers import Oriented
from capsjax.models import CapsNet, EfficientCapsNet, MatrixCapsNet

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5)
_AT_ONCE = 16
# The layer that reads the features of a model's places, where that is not its last.
_READERS: dict[type, str] = {
    CapsNet: "primary",
    EfficientCapsNet: "primary",
    MatrixCapsNet: "capsules_0",
}


def deletion_test(run: Run, images: np.ndarray) -> dict[str, float]:
    """For each order, the share of the answers that survive deleting each of `SHARES` of the ink.

    Only ink is ranked, as deleting a black pixel changes nothing. The random order is as smooth as
    the others, since scattered holes do less harm than one large one.
    """
    controls = functools.partial(_controls, run.model, run.variables)
    maps = {"explain": run.explanations(images)}
    maps |= in_batches(lambda some: controls(run.input(some)), images, _AT_ONCE)
    before = run.predictions(images)["scores"].argmax(-1)

    def surviving(ranked: np.ndarray, share: float) -> float:
        after = run.predictions(without_ink(images, ranked, share))["scores"].argmax(-1)
        return float((after == before).mean())

    return {name: float(np.mean([surviving(x, y) for y in SHARES])) for name, x in maps.items()}


def without_ink(images: np.ndarray, maps: np.ndarray, share: float) -> np.ndarray:
    """`[N, H, W, C]`, less the `share` of each one's lit pixels that its map has highest.

    >>> without_ink(np.array([[[[0], [7], [8]]]]), np.array([[[3, 2, 1]]]), 0.5).ravel().tolist()
    [0, 0, 8]
    """
    is_ink = images.any(-1).reshape(len(images), -1)
    ranks = np.where(is_ink, -maps.reshape(is_ink.shape), np.inf).argsort().argsort()
    stays = ranks >= share * is_ink.sum(-1, keepdims=True)
    return images * stays.reshape(*maps.shape, 1)


@functools.partial(jax.jit, static_argnums=0)
def _controls(model: nn.Module, variables: Any, images: Array) -> dict[str, Array]:
    """Grad-CAM (Selvaraju and others, 2017) on the features of the same places, and chance."""
    places = places_of(model, variables, images)
    reader = _READERS.get(type(model), "routed")

    def top_scores(nudge: Array) -> tuple[Array, tuple[Array, Array]]:
        seen = []

        def nudged(call: Any, arguments: tuple, options: dict, context: Any) -> Any:
            if (context.module.name, context.method_name) != (reader, "__call__"):
                return call(*arguments, **options)
            first, *others = arguments
            is_oriented = isinstance(first, Oriented)
            features = first.features if is_oriented else first
            by_place = features.reshape(*places.given.shape, -1)
            seen.append((by_place, first.weights if is_oriented else jnp.ones(())))
            features = (by_place + nudge).reshape(features.shape)
            first = first._replace(features=features) if is_oriented else features
            return call(first, *others, **options)

        with nn.intercept_methods(nudged):
            outputs: Any = model.apply(variables, images)
        return outputs.scores.max(-1).sum(), seen[0]

    _, (features, weights) = top_scores(jnp.zeros(()))
    # The gradient of a nudge that all places share is the sum of theirs.
    importance, _ = jax.grad(top_scores, has_aux=True)(jnp.zeros_like(features[:, :1]))
    key = jax.random.fold_in(jax.random.key(0), images.sum().astype(jnp.int32))
    amounts = {
        "grad_cam": nn.relu((importance * features).sum(-1)) * weights,
        "random": jax.random.uniform(key, features.shape[:2]),
    }
    return {k: spread_over(places, x, images.shape[1:3]) for k, x in amounts.items()}
