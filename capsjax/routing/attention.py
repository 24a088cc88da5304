"""The self-attention routing of Efficient-CapsNet."""

import math

from jax import lax
from jax.typing import ArrayLike

from capsjax.activations import exponential_squash, length
from capsjax.precision import float_types
from capsjax.routing.implicit import Votes, as_votes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import (
    Activation,
    Softmax,
    averaging,
    broadcastable,
    checked_gates,
    checked_options,
    couplings_of,
    gated,
    without_padding,
)
from capsjax.routing.outputs import checked_output_mask, closing, kept_pairs, kept_results
from capsjax.routing.votes import Routed


@boolean_masks
def attention_routing(
    votes: ArrayLike | Votes,
    *,
    offsets: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    output_mask: ArrayLike | None = None,
    activation: Activation = exponential_squash,
    softmax: Softmax | None = None,
    precision: lax.PrecisionLike = None,
    gates: ArrayLike | None = None,
    average: float = False,
) -> Routed:
    """Couples each vote by its agreement with all the votes for the same output, in one pass.

        c_i = softmax over j of (û_ij · Σ_k û_kj / √E);   v_j = squash(Σ_i (c_ij + b_ij) û_ij)

    Mazzia, Salvetti and Chiaberge (2021).

    Args:
        votes: `[..., I, J, E]`.
        offsets: `b`, broadcast to `[..., I, J]`. The returned couplings are `c` alone.
        prior: added to the logits.
        mask, output_mask, activation, softmax, precision, gates, average: as for `dynamic_routing`.

    >>> import jax.numpy as jnp
    >>> attention_routing(jnp.ones((6, 10, 16))).couplings.shape
    (6, 10)
    """
    votes = as_votes(votes)
    _, prior, mask = checked_options(votes.shape, 1, None, prior, mask)
    output_mask = checked_output_mask(output_mask, votes.shape)
    softmax = closing(softmax, output_mask)
    result, wide = float_types(votes.dtype, offsets, prior)
    votes = votes.prepared(wide, mask, output_mask)
    gates = checked_gates(gates, votes.shape, mask)
    scale = averaging(average, votes.shape, mask, output_mask, gates).astype(wide) if average else 1
    if gates is None:
        total = votes.total(mask, precision)
    else:
        total = votes.pool(gated(votes.zero_logits() + 1, gates), precision)
    logits = votes.agree(scale * total, precision) / math.sqrt(votes.shape[-1])
    shares = couplings = couplings_of(logits, prior, mask, softmax, gates)
    if offsets is not None:
        offsets = broadcastable(offsets, couplings.shape, "offsets", "[..., I, J]")
        shares += gated(kept_pairs(without_padding(offsets, mask), output_mask), gates)
    poses = activation(scale * votes.pool(shares, precision))
    routed = Routed(*(x.astype(result) for x in (poses, length(poses), couplings)))
    return kept_results(routed, mask, output_mask)
