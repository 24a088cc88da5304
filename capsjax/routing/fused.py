"""Dynamic routing from poses and weights, which never stores the votes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax import native
from capsjax.activations import length, squash
from capsjax.precision import float_types
from capsjax.routing import trials
from capsjax.routing.blocks import Blocks
from capsjax.routing.dynamic import Given, coupled, dynamic_routing
from capsjax.routing.implicit import FreshVotes, votes_of
from capsjax.routing.loop import Shaping, routing_loop
from capsjax.routing.masks import boolean_masks
from capsjax.routing.on_cpu import NativePasses
from capsjax.routing.options import Activation, averaging, without_padding
from capsjax.routing.outputs import kept_results, kept_weights
from capsjax.routing.passes import Operands, Options, Passes
from capsjax.routing.votes import Routed, votes_shape
from capsjax.routing.whole import fits_whole, route_whole


@boolean_masks
def fused_dynamic_routing(
    poses: ArrayLike,
    weights: ArrayLike,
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
    temperature: ArrayLike = 1.0,
    gates: ArrayLike | None = None,
    average: float = False,
) -> Routed:
    """`dynamic_routing(compute_votes(poses, weights), ...)`, faster and in far less memory.

    It composes with every JAX transformation, and is as fast under `vmap` and on a sharded batch.

    Args:
        poses: the input capsules, `[..., I, D]`.
        weights: `[I, J, D, E]`, or `[J, D, E]` or `[1, J, D, E]` if all inputs share them.
        iterations, bias, prior, mask, output_mask, leaky, stop_gradient, activation, precision,
            temperature, gates, average: as for `dynamic_routing`.

    >>> routed = fused_dynamic_routing(jnp.ones((32, 6, 8)), jnp.ones((6, 10, 8, 16)))
    >>> [x.shape for x in routed]
    [(32, 10, 16), (32, 10), (32, 6, 10)]
    """
    poses, weights = jnp.asarray(poses), jnp.asarray(weights)
    shape, votes = votes_shape(poses, weights), votes_of(poses, weights)
    options = Options(iterations, leaky, stop_gradient, precision)
    arrays: Any = (bias, prior, mask, output_mask, temperature, gates)
    if not isinstance(votes, FreshVotes) or activation is not squash or gates is not None:
        named = dict(zip(Given._fields, arrays, strict=True)) | options._asdict()
        return dynamic_routing(votes, activation=activation, average=average, **named)
    given = Given.of(shape, iterations, *arrays)
    result, wide = float_types(poses, weights, given.bias, given.prior)
    passes: type[Passes] = NativePasses if native.applies(wide, poses, weights) else Blocks
    if wide == jnp.float32 and not jax.export.is_symbolic_dim(examples := math.prod(shape[:-3])):
        has_prior = prior is not None or output_mask is not None
        layer = trials.Layer(weights.shape, options, has_prior, result.name)
        passes = trials.chosen_kernel(layer, examples) or passes
    return _route(poses, weights, given, options, average, passes)


@jax.jit(static_argnums=(3, 4, 5))
def _route(
    poses: Array,
    weights: Array,
    given: Given,
    options: Options,
    average: float,
    passes: type[Passes],
) -> Routed:
    result, wide = float_types(poses, weights, given.bias, given.prior)
    *batch, inputs, outputs, size = shape = votes_shape(poses, weights)
    dtype = result if passes is Blocks else wide  # an accelerator multiplies half precision faster
    operands = Operands(
        without_padding(poses, given.mask).astype(dtype),
        kept_weights(weights, given.output_mask).astype(dtype),
        given.first_logits((*batch, inputs, outputs), wide),
    )
    shaping = Shaping(
        averaging(average, shape, given.mask, given.output_mask, None).astype(wide)
        if average
        else None,
        given.kept_bias((*batch, outputs, size), wide),
        None if given.temperature is None else jnp.full((*batch, 1, 1), given.temperature, wide),
    )
    routed, query, _ = routing_loop(passes, options)(operands, shaping, batch_axes=len(batch))
    is_plain = not (jax.tree.leaves((operands.prior, shaping)) or options.stop_gradient)
    if is_plain and passes is NativePasses and fits_whole(*operands[:2]):
        routed = route_whole(*operands[:2], options)  # the loop is then only for the couplings
    # A pass of its own, which XLA drops if the couplings are not used.
    votes = votes_of(*operands[:2]).prepared(wide, None, None)
    couplings = coupled(votes, query, given, options, None)
    results = Routed(*(x.astype(result) for x in (routed, length(routed), couplings)))
    return kept_results(results, given.mask, given.output_mask)
