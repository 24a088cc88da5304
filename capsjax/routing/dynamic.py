"""Routing by agreement, written as the paper states it."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.activations import length, squash
from capsjax.precision import float_types
from capsjax.routing.implicit import SharedVotes, Votes, as_votes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import (
    Activation,
    Softmax,
    checked_options,
    checked_temperature,
    couple,
    iterate,
    tempered,
    without_padding,
)
from capsjax.routing.outputs import checked_output_mask, closed_logits, kept_pairs, kept_results
from capsjax.routing.votes import Routed
from capsjax.varying import varying_like


@boolean_masks
def dynamic_routing(
    votes: ArrayLike | Votes,
    iterations: int = 3,
    *,
    bias: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    output_mask: ArrayLike | None = None,
    leaky: bool = False,
    stop_gradient: bool = False,
    activation: Activation = squash,
    precision: lax.PrecisionLike = None,
    softmax: Softmax | None = None,
    temperature: ArrayLike = 1.0,
) -> Routed:
    """Sends each input capsule to the outputs that agree with its votes.

        c_i = softmax over j of b_i / T;   v_j = squash(Σ_i c_ij û_ij);   b_ij += û_ij · v_j

    Procedure 1 of Sabour, Frosst and Hinton (2017). It composes with every JAX transformation.

    Args:
        votes: `[..., I, J, E]`, as from `compute_votes`.
        iterations: a Python int of at least 1. With 1, the couplings are those of the prior.
        bias: `[J, E]`, added before the activation.
        prior: the initial logits, broadcast to `[..., I, J]`. Zero by default.
        mask: `[..., I]`, false or 0 for padding, whose couplings are 0. With nothing but padding,
            all results are 0. A value other than 0 and 1 is an error, or under `jit` gives NaN.
        output_mask: broadcast to `[..., J]`, false for outputs that are padding. Their couplings,
            poses and activations are 0, and the others are routed as if they were not there.
        leaky: adds a constant zero logit to the softmax, so that an input may go nowhere.
        stop_gradient: treats the couplings as constants.
        activation: maps the summed votes `[..., J, E]` to poses of the same shape.
        precision: of the matrix products.
        softmax: replaces the softmax over outputs, as `Windows.softmax` does for a convolution.
        temperature: `T`, a positive scalar that divides the logits, the prior included. Below 1
            it sharpens the couplings. It may be traced or learned.

    Returns:
        The poses, their lengths and the couplings that produced them.

    Here three inputs agree about the first output and disagree about the second:

    >>> votes = jnp.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[1, 1], [0, 1]]])
    >>> [f"{x:.3f}" for x in dynamic_routing(votes).activations]
    ['0.869', '0.072']
    """
    votes = as_votes(votes)
    bias, prior, mask = checked_options(votes.shape, iterations, bias, prior, mask)
    output_mask = checked_output_mask(output_mask, votes.shape)
    if leaky and softmax:
        raise ValueError("`leaky` changes the built-in softmax, so it cannot go with another.")
    # Compiling keeps eager calls quick, but a user's function may not be hashable.
    route = _compiled_route if activation is squash and softmax is None else _route
    options = (iterations, leaky, stop_gradient, activation, precision, softmax)
    return route(votes, bias, prior, mask, output_mask, checked_temperature(temperature), *options)


def _route(
    votes: Votes,
    bias: Array | None,
    prior: Array | None,
    mask: Array | None,
    output_mask: Array | None,
    temperature: Array | None,
    iterations: int,
    leaky: bool,
    stop_gradient: bool,
    activation: Activation,
    precision: lax.PrecisionLike,
    softmax: Softmax | None,
) -> Routed:
    result, wide = float_types(votes.dtype, bias, prior)
    votes = votes.prepared(wide, mask, output_mask)
    shape = votes.shape[:-1]

    def spread(array: Array) -> Array:
        """One value for each pair. Under an explicit mesh it must be sharded as the votes are."""
        array = jnp.broadcast_to(array, shape)
        if jax.sharding.get_abstract_mesh().explicit_axes:
            array += jnp.zeros_like(votes.array()[..., 0], array.dtype)
        return array

    def couplings_of(logits: Array) -> Array:
        if output_mask is not None:
            logits = closed_logits(spread(logits), output_mask)
        couplings = softmax(spread(logits)) if softmax else couple(logits, leaky)
        couplings = without_padding(spread(couplings), mask)
        return lax.stop_gradient(couplings) if stop_gradient else couplings

    def activated(total: Array) -> Array:
        if bias is not None:
            total += without_padding(jnp.broadcast_to(bias, total.shape), output_mask)
        return activation(total).astype(wide)

    def poses_of(logits: Array) -> Array:
        return activated(votes.pool(couplings_of(logits), precision))

    def step(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        logits, poses = carry
        logits += votes.agree(tempered(poses, temperature), precision)
        return logits, poses_of(logits)

    if prior is None:
        # One row only: XLA would spend seconds folding a softmax of a large constant.
        logits = jnp.zeros(shape[-1], wide)
        if softmax or output_mask is not None:  # these need all the rows, so hide the constant
            logits = lax.optimization_barrier(logits)
    else:
        logits = without_padding(spread(prior.astype(wide)), mask)
        logits = tempered(kept_pairs(logits, output_mask), temperature)
    is_plain = prior is None and output_mask is None and not (softmax or stop_gradient)
    if is_plain and isinstance(votes, SharedVotes) and votes.offsets is None:
        query, poses = _iterate_on_queries(
            votes, activated, temperature, iterations, leaky, precision
        )
        logits = votes.agree(query, precision) if iterations > 1 else logits
    else:
        poses = poses_of(logits)
        if iterations > 1:
            logits = varying_like(spread(logits), poses)
            logits, poses = lax.fori_loop(1, iterations, step, (logits, poses))
    routed = Routed(*(x.astype(result) for x in (poses, length(poses), couplings_of(logits))))
    return kept_results(routed, mask, output_mask)


def _iterate_on_queries(
    votes: SharedVotes,
    activated: Activation,
    temperature: Array | None,
    iterations: int,
    leaky: bool,
    precision: lax.PrecisionLike,
) -> tuple[Array, Array]:
    """The last query and poses. The logits are `û · q`, so only the sum of the poses is carried."""

    def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        query = carry[0] + tempered(carry[1], temperature)
        return query, activated(votes.pool_by_agreement(query, leaky, precision))

    poses = activated(votes.total(None, precision) / (votes.shape[-2] + leaky))
    query = jnp.zeros_like(tempered(poses, temperature))
    return iterate(iterations, step, (query, poses))


_compiled_route = jax.jit(_route, static_argnums=range(6, 12))
