"""Inverted dot-product attention routing."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.activations import layer_norm
from capsjax.precision import float_types
from capsjax.routing.implicit import Votes, as_votes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import (
    Activation,
    Softmax,
    broadcastable,
    checked_gates,
    checked_options,
    couplings_of,
    iterate,
)
from capsjax.routing.outputs import checked_output_mask, closing, kept_results, without_unreachable
from capsjax.routing.votes import Routed


@boolean_masks
def inverted_routing(
    votes: ArrayLike | Votes,
    iterations: int = 3,
    *,
    readout: ArrayLike | None = None,
    readout_bias: ArrayLike = 0.0,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    output_mask: ArrayLike | None = None,
    activation: Activation = layer_norm,
    softmax: Softmax | None = None,
    precision: lax.PrecisionLike = None,
    gates: ArrayLike | None = None,
) -> Routed:
    """After a uniform pass, couples by agreement with the latest poses alone.

        r_i = softmax over j of (p_j · v_ij / √E);   p_j = LayerNorm(Σ_i r_ij v_ij)

    Tsai and others (2020). Every pose has the same length, so length cannot mean presence.

    Args:
        votes: `[..., I, J, E]`.
        iterations: the number of passes, the uniform one included.
        readout, readout_bias: `[E]` and a scalar. The activations are then
            `sigmoid(readout · p_j + readout_bias)`, and else each output's share of the inputs.
        prior: added to the logits. An output whose prior is −∞ for every input has activation 0.
        mask, output_mask, activation, softmax, precision, gates: as for `dynamic_routing`.

    >>> inverted_routing(jnp.ones((6, 4, 16))).activations.tolist()
    [0.25, 0.25, 0.25, 0.25]
    """
    votes = as_votes(votes)
    _, prior, mask = checked_options(votes.shape, iterations, None, prior, mask)
    output_mask = checked_output_mask(output_mask, votes.shape)
    softmax, gates = closing(softmax, output_mask), checked_gates(gates, votes.shape, mask)
    result, wide = float_types(votes.dtype, readout, prior)
    votes = votes.prepared(wide, mask, output_mask)

    def pool(couplings: Array) -> tuple[Array, Array]:
        return activation(votes.pool(couplings, precision)).astype(wide), couplings

    def reroute(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        logits = votes.agree(carry[0], precision) / math.sqrt(votes.shape[-1])
        return pool(couplings_of(logits, prior, mask, softmax, gates))

    zeros = votes.zero_logits()
    first = pool(couplings_of(lax.optimization_barrier(zeros), prior, mask, softmax, gates))
    poses, couplings = iterate(iterations, reroute, first)
    if readout is None:
        activations = couplings.sum(-2) / jnp.maximum(couplings.sum((-2, -1))[..., None], 1e-12)
    else:
        weighted = poses * broadcastable(readout, poses.shape, "readout", "[..., J, E]")
        activations = jax.nn.sigmoid(weighted.sum(-1) + readout_bias)
        activations = without_unreachable(activations, prior, mask)
    routed = Routed(*(x.astype(result) for x in (poses, activations, couplings)))
    return kept_results(routed, mask, output_mask)
