"""Dynamic routing that never makes the votes, with a hand-written gradient.

The logits are `prior + û_ij · q_j`, where the query `q_j` is the sum of the outputs so far. So
the loop carries only `q`, and an iteration is `s = pool(softmax(agree(q)))`. Given `g = ∂L/∂s`,
its gradient has the same form:

    t = agree(g)          δ_ij = c_ij (t_ij − Σ_k c_ik t_ik)          ∂q = pool(δ)

One last pass turns `∂û_ij = Σ over iterations of c_ij g_j + δ_ij q_j` into `∂u` and `∂W`.
A temperature divides the prior, and each output as it is added to the query.
This file has the loop. The passes are native on a CPU, and in JAX elsewhere.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax import native
from capsjax.activations import length, squash
from capsjax.precision import float_types
from capsjax.routing.blocks import Blocks
from capsjax.routing.dynamic import dynamic_routing
from capsjax.routing.implicit import votes_of
from capsjax.routing.masks import boolean_masks
from capsjax.routing.on_cpu import NativePasses
from capsjax.routing.options import (
    Activation,
    checked_options,
    checked_temperature,
    tempered,
    without_padding,
)
from capsjax.routing.outputs import (
    checked_output_mask,
    closed_logits,
    kept_pairs,
    kept_results,
    kept_weights,
)
from capsjax.routing.passes import History, Operands, Options, Passes
from capsjax.routing.votes import Routed, are_shared, compute_votes, votes_shape
from capsjax.routing.whole import fits_whole, route_whole
from capsjax.varying import is_explicitly_sharded, varying_like

# In JAX a smaller batch gains nothing, as its votes are no larger than the weights. It is routed
# plainly there, and so has forward mode, which it must then have on every path.
SMALLEST_FUSED_BATCH = 8
# The kernels put an example in each lane, so a large layer routes a lone one faster by its votes.
_FEWEST_WEIGHTS_FOR_LONE_VOTES, _MOST_TERMS_IN_LONE_VOTES = 2**18, 16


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
) -> Routed:
    """`dynamic_routing(compute_votes(poses, weights), ...)`, faster and in far less memory.

    Values and reverse-mode gradients are the same. Forward mode (`jvp`, `jacfwd`, `hessian`) works
    only for fewer than 8 examples. Pass the whole batch rather than `vmap` over examples: the
    speed comes from it. Shared weights have neither limit.

    Args:
        poses: the input capsules, `[..., I, D]`.
        weights: `[I, J, D, E]`, or `[J, D, E]` or `[1, J, D, E]` if all inputs share them.
        iterations, bias, prior, mask, output_mask, leaky, stop_gradient, activation, precision,
            temperature: as for `dynamic_routing`.

    >>> routed = fused_dynamic_routing(jnp.ones((32, 6, 8)), jnp.ones((6, 10, 8, 16)))
    >>> [x.shape for x in routed]
    [(32, 10, 16), (32, 10), (32, 6, 10)]
    """
    poses, weights = jnp.asarray(poses), jnp.asarray(weights)
    shape = votes_shape(poses, weights)
    bias, prior, mask = checked_options(shape, iterations, bias, prior, mask)
    output_mask = checked_output_mask(output_mask, shape)
    options = Options(iterations, leaky, stop_gradient, precision)
    if are_shared(poses, weights):
        # These multiply the queries and the sums, rather than each input.
        return dynamic_routing(
            votes_of(poses, weights),
            bias=bias,
            prior=prior,
            mask=mask,
            output_mask=output_mask,
            activation=activation,
            temperature=temperature,
            **options._asdict(),
        )
    arrays = (poses, weights, bias, prior, mask, output_mask, checked_temperature(temperature))
    route = _compiled_route if activation is squash else _route
    return route(*arrays, options, activation)


def _route(
    poses: Array,
    weights: Array,
    bias: Array | None,
    prior: Array | None,
    mask: Array | None,
    output_mask: Array | None,
    temperature: Array | None,
    options: Options,
    activation: Activation,
) -> Routed:
    result, wide = float_types(poses, weights, bias, prior)
    poses, weights = without_padding(poses, mask), kept_weights(weights, output_mask)
    batch = math.prod(poses.shape[:-2])
    is_small = not jax.export.is_symbolic_dim(batch) and batch < SMALLEST_FUSED_BATCH
    is_native = native.applies(wide, poses, weights) and (activation is squash or not is_small)
    is_lone = is_native and batch == 1 and weights.size >= _FEWEST_WEIGHTS_FOR_LONE_VOTES
    is_lone = is_lone and weights.shape[-2] <= _MOST_TERMS_IN_LONE_VOTES
    if is_native and not is_lone:
        passes: type[Passes] = NativePasses
        poses, weights = poses.astype(wide), weights.astype(wide)
    elif not _suits_blocks(poses, weights):
        make = (
            _lone_votes
            if is_lone
            else functools.partial(compute_votes, precision=options.precision)
        )
        votes = make(poses.astype(wide), weights.astype(wide))
        arrays: dict[str, Any] = {
            "bias": bias,
            "prior": prior,
            "mask": mask,
            "output_mask": output_mask,
        }
        arrays["temperature"] = 1 if temperature is None else temperature
        routed = dynamic_routing(votes, activation=activation, **arrays, **options._asdict())
        return Routed(*(x.astype(result) for x in routed))
    else:
        passes, poses, weights = Blocks, poses.astype(result), weights.astype(result)

    *batch_shape, inputs, outputs, size = votes_shape(poses, weights)
    if prior is not None:
        prior = jnp.broadcast_to(prior, (*batch_shape, inputs, outputs))
        prior = kept_pairs(without_padding(prior.astype(wide), mask), output_mask)
        prior = tempered(prior, temperature)
    if output_mask is not None:
        zeros = jnp.zeros((*batch_shape, inputs, outputs), wide)
        prior = closed_logits(zeros if prior is None else prior, output_mask)
        if bias is not None:
            bias = without_padding(
                jnp.broadcast_to(bias, (*batch_shape, outputs, size)), output_mask
            )
    if prior is not None:
        prior = prior.reshape(batch, inputs, outputs)

    def activate(totals: Array) -> tuple[Array, Array]:
        shaped = totals.reshape(*batch_shape, outputs, size)
        if bias is not None:
            shaped += jnp.broadcast_to(bias, shaped.shape)
        routed = activation(shaped).astype(wide).reshape(totals.shape)
        return routed, tempered(routed, temperature)

    # Whatever `activate` closes over, such as the bias, becomes an argument that gets a gradient.
    totals = jnp.zeros((batch, outputs, size), wide)
    totals = varying_like(totals, poses, weights, bias, prior, temperature)
    bias, temperature = jax.tree.map(lambda x: varying_like(x, totals), (bias, temperature))
    pure_activate, parameters = jax.closure_convert(activate, totals)
    operands, parameters = jax.tree.map(
        lambda array: varying_like(array, totals, *parameters),
        (Operands(poses.reshape(batch, *poses.shape[-2:]), weights, prior), parameters),
    )
    iterate = _iterate_in_both_modes if is_small else _iterate
    routed_poses, query = iterate(_Setup(passes, options, pure_activate), operands, parameters)
    is_plain = all(x is None for x in (bias, prior, temperature)) and not options.stop_gradient
    poses, weights, _ = operands
    if is_plain and activation is squash and passes is NativePasses and fits_whole(poses, weights):
        routed_poses = route_whole(poses, weights, options)  # the loop is then only for couplings
    # A pass of its own, which XLA drops if the couplings are not used.
    fixed = lax.stop_gradient if options.stop_gradient else lambda tree: tree
    couplings = passes(fixed(operands), options).couplings(fixed(query))
    couplings = without_padding(couplings.reshape(*batch_shape, inputs, outputs), mask)
    routed_poses = routed_poses.reshape(*batch_shape, outputs, size)
    routed = Routed(*(x.astype(result) for x in (routed_poses, length(routed_poses), couplings)))
    return kept_results(routed, mask, output_mask)


_compiled_route = jax.jit(_route, static_argnames=("options", "activation"))


def _lone_votes(poses: Array, weights: Array) -> Array:
    """Those of one example, in one pass over the weights. XLA's products would be many and tiny."""
    rows = jnp.unstack(jnp.expand_dims(weights, range(poses.ndim - 2)), axis=-2)
    return functools.reduce(
        jnp.add, (poses[..., d, None, None] * row for d, row in enumerate(rows))
    )


def _suits_blocks(poses: Array, weights: Array) -> bool:
    batch = math.prod(poses.shape[:-2])
    if jax.export.is_symbolic_dim(batch) or is_explicitly_sharded(poses, weights):
        return False
    return batch >= SMALLEST_FUSED_BATCH and weights.size > 0


class _Setup(NamedTuple):
    """`activate` maps totals to the output poses, and to what they add to the query."""

    passes: type[Passes]
    options: Options
    activate: Callable[..., tuple[Array, Array]]


class _Iteration(NamedTuple):
    """What the gradient needs of an iteration."""

    query: Any
    totals: Array
    kept: Any


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _iterate(setup: _Setup, operands: Operands, parameters: list[Array]) -> tuple[Array, Any]:
    """The output poses, and the last iteration's query if it has one."""
    return _forward(setup, operands, parameters)[0]


def _forward(setup: _Setup, operands: Operands, parameters: list[Array]) -> tuple[Any, Any]:
    passes, count = setup.passes(operands, setup.options), setup.options.iterations - 1
    first = _Iteration(None, *passes.pool(None))
    routed, query = setup.activate(first.totals, *parameters)
    if not count:
        return (routed, None), (operands, parameters, first, None)

    def iterate(index: Array, carry: tuple[Array, Array, _Iteration]) -> Any:
        query, _, later = carry
        this = _Iteration(query, *passes.pool(query))
        routed, step = setup.activate(this.totals, *parameters)
        return query + step, routed, jax.tree.map(lambda x, y: x.at[index].set(y), later, this)

    blank = jax.tree.map(
        lambda x: jnp.zeros_like(routed, x.dtype, (count, *x.shape)),
        _Iteration(routed, *jax.eval_shape(passes.pool, routed)),
    )
    _, routed, later = lax.fori_loop(0, count, iterate, (query, routed, blank))
    return (routed, later.query[-1]), (operands, parameters, first, later)


def _backward(setup: _Setup, residuals: Any, cotangents: tuple[Array, Any]) -> tuple[Any, Any]:
    operands, parameters, first, later = residuals
    d_routed, d_last_query = cotangents
    zero = jnp.zeros_like(d_routed)
    d_outputs = (d_routed, zero)
    passes = setup.passes(operands, setup.options)

    def through_activation(totals: Array, d_outputs: Any, so_far: list[Array]) -> tuple[Any, Any]:
        d_totals, *more = jax.vjp(setup.activate, totals, *parameters)[1](d_outputs)
        return d_totals, jax.tree.map(jnp.add, so_far, more)

    def go_back(carry: Any, iteration: _Iteration) -> tuple[Any, History]:
        d_outputs, d_query, d_parameters = carry
        query, totals, kept = iteration
        d_totals, d_parameters = through_activation(totals, d_outputs, d_parameters)
        d_own_query, kept_backward = passes.pool_backward(query, kept, d_totals)
        # An earlier iteration reaches the result only through the queries after it.
        d_query += d_own_query
        carry = ((zero, d_query), d_query, d_parameters)
        return carry, History(query, d_totals, kept, kept_backward)

    d_parameters, history = jax.tree.map(jnp.zeros_like, parameters), None
    if later is not None and setup.options.stop_gradient:
        d_totals, d_parameters = through_activation(later.totals[-1], d_outputs, d_parameters)
        query, _, kept = jax.tree.map(lambda x: x[-1:], later)
        return passes.votes_backward(None, History(query, d_totals[None], kept)), d_parameters
    if later is not None:
        start = (d_outputs, d_last_query, d_parameters)
        (d_outputs, _, d_parameters), history = lax.scan(go_back, start, later, reverse=True)
    d_totals, d_parameters = through_activation(first.totals, d_outputs, d_parameters)
    return passes.votes_backward(History(None, d_totals, first.kept), history), d_parameters


_iterate.defvjp(_forward, _backward)


def _iterate_in_both_modes(setup: _Setup, operands: Operands, parameters: list[Array]) -> Any:
    """`_iterate` on native passes, with forward mode through their twins."""

    def forward(*arguments: Any) -> Any:
        results, (_, _, *history) = _forward(setup, *arguments)
        return results, history

    def backward(arguments: tuple, outputs: Any, cotangents: Any, wanted: tuple) -> tuple:
        return _backward(setup, (*arguments, *outputs[1]), cotangents[0])

    return native.operation(forward, forward, backward)(operands, parameters)[0]
