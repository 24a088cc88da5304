"""What routing rules are made of. Given `votes_of(poses, weights)`, none of these stores the votes.

Each takes votes `[..., I, J, E]` as an array too, computes in at least float32, and composes with
every transformation of JAX. A `mask`, `[..., I]`, is false for padding, which may hold NaN.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.precision import float_types
from capsjax.routing.implicit import Votes, as_votes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import broadcastable, checked_options, couplings_of, without_padding
from capsjax.routing.passes import Options


class Attended(NamedTuple):
    """The results of `attend`.

    Attributes:
        sums: `Σ_i c_ij û_ij`, `[..., J, E]`.
        loads: `Σ_i c_ij`, `[..., J]`.
        couplings: `c`, `[..., I, J]`. Under `jit` they are made only if they are used.
    """

    sums: Array
    loads: Array
    couplings: Array


@boolean_masks
def agree(
    votes: ArrayLike | Votes,
    query: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Each vote's agreement with its output's query, `û_ij · q_j`, from `[..., J, E]`.

    >>> agree(jnp.ones((3, 2, 4)), jnp.ones((2, 4))).tolist()
    [[4.0, 4.0], [4.0, 4.0], [4.0, 4.0]]
    """
    votes, _ = _prepared(votes, mask)
    return votes.agree(_for_outputs(query, votes, "query"), precision)


@boolean_masks
def pool(
    votes: ArrayLike | Votes,
    shares: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    precision: lax.PrecisionLike = None,
) -> Array:
    """The coupled sum `Σ_i c_ij û_ij`, from shares `[..., I, J]` or, faster, one number for all.

    >>> pool(jnp.ones((3, 2, 1)), 0.5).tolist()
    [[1.5], [1.5]]
    """
    votes, mask = _prepared(votes, mask)
    if not jnp.ndim(shares):
        return votes.total(mask, precision) * jnp.asarray(shares, votes.dtype)
    return votes.pool(_for_pairs(shares, votes, mask, "share"), precision)


@boolean_masks
def attend(
    votes: ArrayLike | Votes,
    query: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    precision: lax.PrecisionLike = None,
) -> Attended:
    """`pool` by the couplings `c = softmax(prior + agree(votes, query))`, over the outputs.

    This is an iteration of most rules. Without a mask it takes a single pass over the votes.

    >>> attend(jnp.ones((3, 2, 4)), jnp.zeros((2, 4))).loads.tolist()
    [1.5, 1.5]
    """
    votes, mask = _prepared(votes, mask)
    query = _for_outputs(query, votes, "query")
    prior = None if prior is None else _for_pairs(prior, votes, mask, "prior")
    couplings = couplings_of(votes.agree(query, precision), prior, mask, None)
    if mask is not None:
        return Attended(votes.pool(couplings, precision), couplings.sum(-2), couplings)
    sums, loads = votes.attend(query, prior, Options(precision=precision))
    return Attended(sums, loads, couplings)


@boolean_masks
def moments(
    votes: ArrayLike | Votes, shares: ArrayLike, *, mask: ArrayLike | None = None
) -> tuple[Array, Array]:
    """For rules that fit a Gaussian: the mean and the variance of each output's votes."""
    votes, mask = _prepared(votes, mask)
    shares = _for_pairs(shares, votes, mask, "share")
    return votes.moments(shares, shares.sum(-2))


@boolean_masks
def distances(
    votes: ArrayLike | Votes,
    means: ArrayLike,
    variances: ArrayLike = 1.0,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """Each vote's squared distance from its output's mean, `Σ_e (û_ij − μ_j)² / σ²_j`."""
    votes, _ = _prepared(votes, mask)
    return votes.distances(
        _for_outputs(means, votes, "mean"), _for_outputs(variances, votes, "variance")
    )


def _prepared(votes: ArrayLike | Votes, mask: ArrayLike | None) -> tuple[Votes, Array | None]:
    votes = as_votes(votes)
    *_, mask = checked_options(votes.shape, 1, mask=mask)
    return votes.prepared(float_types(votes.dtype)[1], mask, None), mask


def _for_outputs(array: ArrayLike, votes: Votes, name: str) -> Array:
    shape = (*votes.shape[:-3], *votes.shape[-2:])
    array = broadcastable(array, shape, name, "[..., J, E]")
    return jnp.broadcast_to(array.astype(votes.dtype), shape)


def _for_pairs(array: ArrayLike, votes: Votes, mask: Array | None, name: str) -> Array:
    array = broadcastable(array, votes.shape[:-1], name, "[..., I, J]")
    return without_padding(jnp.broadcast_to(array.astype(votes.dtype), votes.shape[:-1]), mask)
