"""Native passes over the votes `V` for any rule. `native/kernels/moments.cc` has the equations.

poses [N, I, D, R]      weights [I, J, D, E]      shares [N, I, J]      the rest [N, J, E·R]
"""

import jax.numpy as jnp
from jax import Array

from capsjax import native
from capsjax.routing.on_cpu import input_parts, pull_back


def votes(poses: Array, weights: Array) -> Array:
    """`V`, as `[N, I, J, E·R]`."""
    matrices = jnp.einsum("nidr,ijde->nijer", poses, weights)
    return matrices.reshape(*matrices.shape[:3], -1)


def _moments_twin(poses: Array, weights: Array, centres: Array, shares: Array) -> list[Array]:
    misses = votes(poses, weights) - centres[:, None]
    weighted = shares[..., None] * misses
    return [weighted.sum(1), (weighted * misses).sum(1)]


def _score_twin(
    poses: Array, weights: Array, centres: Array, linear: Array, square: Array
) -> Array:
    misses = votes(poses, weights) - centres[:, None]
    return ((linear[:, None] + square[:, None] * misses) * misses).sum(-1)


def _moments(poses: Array, weights: Array, centres: Array, shares: Array) -> list[Array]:
    shape = (input_parts(poses, weights), *centres.shape)
    parts = native.call("votes_moments", [shape, shape], poses, weights, centres, shares)
    return list(map(native.total, parts))


def _score(poses: Array, weights: Array, *coefficients: Array) -> Array:
    shape, parts = (len(poses), *weights.shape[:2]), input_parts(poses, weights)
    return native.call("votes_score", [shape], poses, weights, *coefficients, parts=parts)[0]


def _moments_backward(
    arguments: tuple, sums: list[Array], cotangents: list[Array], _: tuple
) -> tuple:
    poses, weights, centres, shares = arguments
    d_shares = _score(poses, weights, centres, *cotangents)
    return *_backward(poses, weights, centres, *cotangents, shares, sums[0]), d_shares


def _score_backward(arguments: tuple, scores: Array, d_scores: Array, wanted: tuple) -> tuple:
    poses, weights, centres, *_ = arguments
    sums = _moments(poses, weights, centres, d_scores)
    return *_backward(*arguments, d_scores, sums[0]), *sums


def _backward(*arrays: Array) -> tuple[Array, ...]:
    """The derivatives of `F` by the poses, the weights and the centres."""
    poses, weights, centres, linear, square, shares, firsts = arrays
    d_centres = -linear * shares.sum(1)[..., None] - 2 * square * firsts
    operands = (poses, weights, centres, linear, square, shares)
    return *pull_back("votes_backward", [], *operands), d_centres


moments = native.operation(_moments, _moments_twin, _moments_backward)
"""Of poses, weights, centres `m` and shares `c`: `Σ_i c (V − m)` and `Σ_i c (V − m)²`."""

score = native.operation(_score, _score_twin, _score_backward)
"""Of poses, weights, centres `m`, `a` and `b`: `Σ_e a (V − m) + b (V − m)²`."""
