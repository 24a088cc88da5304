"""What goes into every routing rule, and what comes out."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.precision import float_types


class Routed(NamedTuple):
    """The output capsules of a routing rule.

    Attributes:
        poses: `[..., J, E]`.
        activations: `[..., J]`, how present each capsule is. For dynamic routing, its length.
        couplings: `[..., I, J]`, the share of each input that produced `poses`.
    """

    poses: Array
    activations: Array
    couplings: Array


def compute_votes(
    poses: ArrayLike, weights: ArrayLike, *, precision: lax.PrecisionLike = None
) -> Array:
    """Each input capsule's prediction of each output capsule, `û_ij = u_i W_ij`.

    Padding may hold NaN. Its votes are then NaN, but once a rule masks them, no gradient is.

    Args:
        poses: `[..., I, D]`.
        weights: `[I, J, D, E]`, or `[J, D, E]` or `[1, J, D, E]` if all inputs share them.
        precision: of the matrix product.

    Returns:
        The votes, `[..., I, J, E]`.

    >>> compute_votes(jnp.ones((2, 6, 8)), jnp.ones((6, 10, 8, 16))).shape
    (2, 6, 10, 16)
    >>> compute_votes(jnp.ones((2, 50, 8)), jnp.ones((10, 8, 16))).shape
    (2, 50, 10, 16)
    """
    poses, weights = jnp.asarray(poses), jnp.asarray(weights)
    votes_shape(poses, weights)
    result, _ = float_types(poses, weights)
    is_shared = are_shared(poses, weights)
    if is_shared:
        weights = weights.reshape(weights.shape[-3:])
    axes = "...id,jde->...ije" if is_shared else "...id,ijde->...ije"
    return _product(axes, precision, poses.astype(result), weights.astype(result)).astype(result)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _product(axes: str, precision: lax.PrecisionLike, poses: Array, weights: Array) -> Array:
    _, wide = float_types(poses, weights)
    return jnp.einsum(axes, poses, weights, precision=precision, preferred_element_type=wide)


@_product.defjvp
def _product_jvp(
    axes: str, precision: lax.PrecisionLike, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    """A masked vote's cotangent is 0, and `0 · NaN` would be NaN, so the factors are made finite.

    An unmasked NaN still shows: it is in the votes, and comes back in their cotangent.
    """
    product = functools.partial(_product.fun, axes, precision)
    poses, weights = (jnp.where(jnp.isfinite(x), x, 0) for x in primals)
    d_votes = product(tangents[0], weights) + product(poses, tangents[1])
    return _product(axes, precision, *primals), d_votes


def compute_matrix_votes(
    poses: ArrayLike, weights: ArrayLike, *, precision: lax.PrecisionLike = None
) -> Array:
    """The votes of matrix capsules, `V_ij = M_i W_ij`, with far fewer weights than vectors need.

    Args:
        poses: `[..., I, P·P]`, each a matrix flattened row by row.
        weights: `[I, J, P, P]`.
        precision: of the matrix product.

    Returns:
        The votes, `[..., I, J, P·P]`.
    """
    poses, weights = jnp.asarray(poses), jnp.asarray(weights)
    side = weights.shape[-1] if weights.ndim else 0
    if weights.shape[2:] != (side, side) or poses.shape[-2:] != (len(weights), side**2):
        raise ValueError(
            "Expected poses [..., I, P·P] and weights [I, J, P, P], "
            f"but got {poses.shape} and {weights.shape}."
        )
    rows = poses.reshape(*poses.shape[:-1], side, side).swapaxes(-3, -2)
    votes = jnp.moveaxis(compute_votes(rows, weights, precision=precision), -4, -2)
    return votes.reshape(*votes.shape[:-2], side**2)


def add_coordinates(votes: ArrayLike, dimensions: int = 2) -> Array:
    """Adds each position's row and column, scaled to (0, 1), to its votes `[..., H, W, B, J, E]`.

    Positions that share their weights would otherwise lose where they are. As in Hinton, Sabour
    and Frosst (2018), they go to the top of the last column of a square pose, and for any other
    size to the first entries. `dimensions` is the number of axes that stand for `H, W`.

    >>> add_coordinates(jnp.zeros((1, 2, 1, 1, 4)))[0, :, 0, 0].tolist()
    [[0.0, 0.5, 0.0, 0.25], [0.0, 0.5, 0.0, 0.75]]
    """
    votes = jnp.asarray(votes)
    if not 1 <= dimensions <= votes.ndim - 3:
        raise ValueError(
            f"Expected votes [..., *grid, B, J, E] on a {dimensions}-D grid, but got {votes.shape}."
        )
    offsets = coordinate_offsets(votes.shape[-dimensions - 3 : -3], votes.shape[-1])
    offsets = offsets[..., None, None, :].astype(float_types(votes)[0])
    return votes + jnp.broadcast_to(offsets, votes.shape)


def coordinate_offsets(grid: tuple[int, ...], size: int) -> np.ndarray:
    """What `add_coordinates` adds, `[*grid, E]`."""
    if size < len(grid):
        raise ValueError(
            f"Coordinates need capsules of {len(grid)} or more dimensions, but got {size}."
        )
    side, entries = math.isqrt(size), np.arange(len(grid))
    if side**2 == size and side >= len(grid):
        entries = entries * side + side - 1
    offsets = np.zeros((*grid, size))
    centres = np.moveaxis(np.indices(grid), 0, -1) + 0.5
    offsets[..., entries] = centres / grid
    return offsets


def votes_shape(poses: Array, weights: Array) -> tuple[int, ...]:
    """Checks that `poses` and `weights` fit each other, and returns the shape of their votes."""
    if (
        poses.ndim < 2
        or weights.shape[:-3] not in ((), (1,), poses.shape[-2:-1])
        or weights.ndim < 3
        or weights.shape[-2] != poses.shape[-1]
    ):
        raise ValueError(
            "Expected poses [..., I, D] and weights [I, J, D, E], or shared weights [J, D, E], "
            f"but got {poses.shape} and {weights.shape}."
        )
    return (*poses.shape[:-1], weights.shape[-3], weights.shape[-1])


def are_shared(poses: Array, weights: Array) -> bool:
    """Whether `weights`, which fit `poses`, lack a set of matrices for each input."""
    return weights.shape[:-3] != poses.shape[-2:-1]
