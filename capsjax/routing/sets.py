"""Routing as pooling and clustering of plain vectors, with no weights."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.precision import float_types
from capsjax.routing.dynamic import dynamic_routing
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import checked_options, without_padding
from capsjax.routing.votes import Routed


@boolean_masks
def iterated_pooling(
    vectors: ArrayLike,
    iterations: int = 3,
    *,
    mask: ArrayLike | None = None,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Pools `[..., I, D]` to `[..., D]`, moving from the mean towards the vectors that agree.

        x = mean of x_i;   `iterations` times:  x = Σ_i softmax over i of (x · x_i) x_i

    This is routing with one output, where the inputs must compete instead. `mask` `[..., I]` is
    false for padding. A set with nothing in it gives zero.

    >>> [f"{x:.2f}" for x in iterated_pooling(jnp.array([[2.0, 0], [2, 0], [0, 2]]))]
    ['1.98', '0.02']
    """
    vectors = _vectors(vectors)
    *_, mask = checked_options((*vectors.shape[:-1], 1, 1), iterations, mask=mask)
    result, wide = float_types(vectors)
    vectors = without_padding(vectors.astype(wide), mask)

    def pool(_: int, pooled: Array) -> Array:
        logits = jnp.einsum("...id,...d->...i", vectors, pooled, precision=precision)
        if mask is not None:
            logits = jnp.where(mask, logits, jnp.finfo(wide).min)
        return jnp.einsum("...i,...id->...d", jax.nn.softmax(logits), vectors, precision=precision)

    count = vectors.shape[-2] if mask is None else mask.sum(-1, keepdims=True)
    mean = vectors.sum(-2) / jnp.maximum(count, 1)
    return lax.fori_loop(0, iterations, pool, mean).astype(result)


def cluster(
    vectors: ArrayLike, prior: ArrayLike, iterations: int = 3, *, mask: ArrayLike | None = None
) -> Routed:
    """Groups `[..., I, D]` by direction: each vector is its own vote for every cluster.

    The clusters start alike, so only `prior`, logits `[..., I, J]` such as small random numbers,
    can tell them apart. The couplings are the soft assignments.

    >>> vectors = jnp.array([[2.0, 0], [2, 0], [-2, 0], [-2, 0]])
    >>> prior = jnp.array([[0.5, 0], [0, 0], [0, 0.5], [0, 0]])
    >>> cluster(vectors, prior, 8).couplings.argmax(-1).tolist()
    [0, 0, 1, 1]
    """
    vectors, prior = _vectors(vectors), jnp.asarray(prior)
    if prior.ndim < 2:
        raise ValueError(f"Expected a prior [..., I, J], but got {prior.shape}.")
    votes = jnp.repeat(vectors[..., None, :], prior.shape[-1], -2)
    return dynamic_routing(votes, iterations, prior=prior, mask=mask)


def _vectors(vectors: ArrayLike) -> Array:
    vectors = jnp.asarray(vectors)
    if vectors.ndim < 2:
        raise ValueError(f"Expected vectors [..., I, D], but got {vectors.shape}.")
    return vectors
