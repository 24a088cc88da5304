"""Masks on the outputs, with which the examples of a batch can have different numbers of them.

A rule gives a masked output a logit so low that it wins no share of any input, and zeroes its
results at the end. Everywhere here, `output_mask` is `[..., J]`, or None for no mask.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.routing.options import Softmax, broadcastable, couple, without_padding
from capsjax.routing.votes import Routed


def checked_output_mask(output_mask: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    """A boolean `output_mask` as `[..., J]`, if it fits votes of this `shape`."""
    if output_mask is None:
        return None
    outputs = (*shape[:-3], shape[-2])
    output_mask = broadcastable(output_mask, outputs, "mask of outputs", "[..., J]")
    return jnp.broadcast_to(output_mask, outputs)


def closed_logits(logits: Array, output_mask: Array | None) -> Array:
    """Logits `[..., I, J]` that keep every input away from the masked outputs."""
    if output_mask is None:
        return logits
    # Not −∞, whose softmax is NaN if every output is masked. A quarter leaves room for sums.
    return jnp.where(output_mask[..., None, :], logits, jnp.finfo(logits.dtype).min / 4)


def closing(softmax: Softmax | None, output_mask: Array | None) -> Softmax | None:
    """`softmax`, by default that over the outputs, made to pass over the masked ones."""
    if output_mask is None:
        return softmax
    return lambda logits: (softmax or couple)(closed_logits(logits, output_mask))


def kept_pairs(array: Array, output_mask: Array | None) -> Array:
    """Zeroes the masked outputs of `[..., I, J, *rest]`, whatever they hold, NaN included."""
    if output_mask is None:
        return array
    kept = output_mask[..., None, :]
    return jnp.where(jnp.expand_dims(kept, range(kept.ndim, array.ndim)), array, 0)


def kept_weights(weights: Array, output_mask: Array | None) -> Array:
    """Zeroes the matrices of `[I, J, D, E]` for the outputs that every example masks."""
    if output_mask is None:
        return weights
    is_used = output_mask.any(range(output_mask.ndim - 1))
    return jnp.where(is_used[None, :, None, None], weights, 0)


def kept_results(routed: Routed, mask: Array | None, output_mask: Array | None) -> Routed:
    """Zeroes the masked outputs, and all those of an example whose inputs are all masked."""
    poses, activations, couplings = routed
    # XLA would spend seconds folding the reduction of a large constant, as a convolution's mask is.
    has_inputs = None if mask is None else lax.optimization_barrier(mask).any(-1)
    for kept in (has_inputs, output_mask):
        poses, activations = without_padding(poses, kept), without_padding(activations, kept)
    return Routed(poses, activations, kept_pairs(couplings, output_mask))


def without_unreachable(activations: Array, prior: Array | None, mask: Array | None) -> Array:
    """Zeroes the activations `[..., J]` of outputs that a prior of −∞ closes to every input.

    A length is zero there anyway. An activation from a sigmoid is not.
    """
    if prior is None:
        return activations
    is_padding = False if mask is None else ~mask[..., None]
    return jnp.where((jnp.isneginf(prior) | is_padding).all(-2), 0, activations)
