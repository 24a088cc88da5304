"""The arithmetic of the Pallas kernels, on one input and a tile of `B` examples.

matrix [D, J·E]    poses [D, B]    votes, queries and totals [J, E, B]    logits [J, 1, B]

The votes exist only in registers. `loop.py` has the equations.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from capsjax.routing.passes import History, Options

Product = Callable[[Array, Array, int, int], Array]
"""Multiplies two matrices, along an axis of each."""


def product_at(precision: lax.PrecisionLike) -> Product:
    """A `Product` of this precision."""

    def product(left: Array, right: Array, along_left: int, along_right: int) -> Array:
        axes = ((along_left,), (along_right,)), ((), ())
        return lax.dot_general(left, right, axes, precision, jnp.float32)

    return product


def pooled(votes: Array, prior: Array, leaky: bool, query: Array, d_totals: Array | None) -> Array:
    """`c û`, or `δ û` given the totals' cotangent."""
    shares = _couplings(votes, prior, leaky, query)
    return votes * (shares if d_totals is None else _logit_gradient(votes, shares, d_totals))


def pulled_back(
    product: Product,
    matrix: Array,
    poses: Array,
    prior: Array,
    options: Options,
    iterations: int,
    read: Callable[[Array], tuple[Array, Array]],
) -> tuple[Array, Array, Array]:
    """The cotangents of the poses, the matrix and the prior. `read(t)` gives `q` and `g`."""
    votes = votes_of(product, matrix, poses, len(prior))

    def add(iteration: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        query, d_totals = read(iteration)
        shares = _couplings(votes, prior, options.leaky, query)
        if options.stop_gradient:
            return sums[0] + shares * d_totals, sums[1]
        d_logits = _logit_gradient(votes, shares, d_totals)
        return sums[0] + shares * d_totals + d_logits * query, sums[1] + d_logits

    zeros = jnp.zeros_like(votes), jnp.zeros((len(votes), 1, votes.shape[2]), votes.dtype)
    d_votes, d_prior = lax.fori_loop(0, iterations, add, zeros)
    d_votes = d_votes.reshape(matrix.shape[1], poses.shape[1])
    return product(matrix, d_votes, 1, 0), product(poses, d_votes, 1, 1), d_prior


def votes_of(product: Product, matrix: Array, poses: Array, outputs: int) -> Array:
    """`û`."""
    return product(matrix, poses, 0, 0).reshape(outputs, matrix.shape[1] // outputs, poses.shape[1])


def stacked(first: History | None, later: History | None) -> tuple[Array, Array]:
    """The queries and the totals' cotangents, `[T, N, J, E]`. The first query is zero."""
    steps = [(jnp.zeros_like(first.d_totals[None]), first.d_totals[None])] if first else []
    queries, d_totals = zip(*steps, *([later[:2]] if later else []), strict=True)
    return jnp.concatenate(queries), jnp.concatenate(d_totals)


def types_of(arrays: Any) -> Any:
    """Results like these arrays, which under `shard_map` vary as they do."""

    def like(array: Array) -> jax.ShapeDtypeStruct:
        varying = jax.typeof(array).manual_axis_type
        return jax.ShapeDtypeStruct(array.shape, array.dtype, manual_axis_type=varying)

    return jax.tree.map(like, arrays)


def _couplings(votes: Array, prior: Array, leaky: bool, query: Array) -> Array:
    logits = (votes * query).sum(1, keepdims=True) + prior
    largest = logits.max(0, keepdims=True)
    largest = jnp.maximum(largest, 0) if leaky else largest
    weights = jnp.exp(logits - largest)
    return weights / (weights.sum(0, keepdims=True) + (jnp.exp(-largest) if leaky else 0))


def _logit_gradient(votes: Array, couplings: Array, d_totals: Array) -> Array:
    agreement = (votes * d_totals).sum(1, keepdims=True)
    return couplings * (agreement - (couplings * agreement).sum(0, keepdims=True))
