"""Routing by agreement, on votes that may or may not be stored."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.activations import length, squash
from capsjax.precision import float_types
from capsjax.routing.implicit import Votes, as_votes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import (
    Activation,
    Softmax,
    averaging,
    checked_gates,
    checked_options,
    checked_temperature,
    couple,
    gated,
    iterate,
    tempered,
    without_padding,
)
from capsjax.routing.outputs import checked_output_mask, closed_logits, kept_pairs, kept_results
from capsjax.routing.passes import Options
from capsjax.routing.votes import Routed
from capsjax.varying import is_explicitly_sharded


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
    gates: ArrayLike | None = None,
    average: float = False,
) -> Routed:
    """Sends each input capsule to the outputs that agree with its votes.

        c_i = softmax over j of b_i / T;   v_j = squash(Σ_i c_ij û_ij);   b_ij += û_ij · v_j

    Procedure 1 of Sabour, Frosst and Hinton (2017). It composes with every JAX transformation.

    Args:
        votes: `[..., I, J, E]`, as from `compute_votes` or `votes_of`.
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
        gates: broadcast to `[..., I]`, such as the inputs' activations. Each scales its input's
            couplings, so that 0 drops a finite input, and 2 is as good as a second copy.
        average: if true, multiplies each sum by `J / n`, for `n` inputs, so that a large set does
            not saturate the outputs. Votes that are only noise then fade as the set grows; 0.5
            takes `J / √n`, under which they do not. An input counts as much as its gate.

    Returns:
        The poses, their lengths and the couplings that produced them.

    Here three inputs agree about the first output and disagree about the second:

    >>> votes = jnp.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[1, 1], [0, 1]]])
    >>> [f"{x:.3f}" for x in dynamic_routing(votes).activations]
    ['0.869', '0.072']
    """
    votes = as_votes(votes)
    given = Given.of(votes.shape, iterations, bias, prior, mask, output_mask, temperature, gates)
    if leaky and softmax:
        raise ValueError("`leaky` changes the built-in softmax, so it cannot go with another.")
    # Compiling keeps eager calls quick, but a user's function may not be hashable.
    route = _compiled_route if activation is squash and softmax is None else _route
    options = Options(iterations, leaky, stop_gradient, precision)
    return route(votes, given, options, average, activation, softmax)


class Given(NamedTuple):
    """Those arguments of `dynamic_routing` that are arrays, once they have been checked."""

    bias: Array | None
    prior: Array | None
    mask: Array | None
    output_mask: Array | None
    temperature: Array | None
    gates: Array | None

    @classmethod
    def of(cls, shape: tuple[int, ...], iterations: int, *arrays: Any) -> "Given":
        """From a caller's `arrays`, in the order of the fields, for votes of this `shape`."""
        bias, prior, mask = checked_options(shape, iterations, *arrays[:3])
        output_mask, temperature = (
            checked_output_mask(arrays[3], shape),
            checked_temperature(arrays[4]),
        )
        return cls(
            bias, prior, mask, output_mask, temperature, checked_gates(arrays[5], shape, mask)
        )

    def first_logits(self, shape: tuple[int, ...], dtype: jnp.dtype) -> Array | None:
        """`[..., I, J]`: the tempered prior, closed to the masked outputs, or None for zeros."""
        if self.prior is None and self.output_mask is None:
            return None
        logits = jnp.broadcast_to(
            jnp.asarray(0 if self.prior is None else self.prior, dtype), shape
        )
        logits = kept_pairs(without_padding(logits, self.mask), self.output_mask)
        return closed_logits(tempered(logits, self.temperature), self.output_mask)

    def kept_bias(self, shape: tuple[int, ...], dtype: jnp.dtype) -> Array | None:
        """`[..., J, E]`, and 0 for the masked outputs."""
        if self.bias is None:
            return None
        return without_padding(jnp.broadcast_to(self.bias.astype(dtype), shape), self.output_mask)


def coupled(
    votes: Votes, query: Array | None, given: Given, options: Options, softmax: Softmax | None
) -> Array:
    """The couplings for a `query`, which is the sum of the outputs so far, over the temperature."""
    shape = votes.shape[:-1]
    logits = given.first_logits(shape, votes.dtype)
    if query is not None:
        agreement = votes.agree(query, options.precision)
        logits = agreement if logits is None else logits + agreement
    elif softmax or logits is not None:  # or XLA would spend seconds folding a large constant
        logits = lax.optimization_barrier(votes.zero_logits() if logits is None else logits)
    else:
        logits = jnp.zeros(shape[-1], votes.dtype)
    couplings = jnp.broadcast_to(
        softmax(logits) if softmax else couple(logits, options.leaky), shape
    )
    if is_explicitly_sharded(*jax.tree.leaves(votes)):  # they must be sharded as the votes are
        couplings += votes.zero_logits()
    couplings = lax.stop_gradient(couplings) if options.stop_gradient else couplings
    return gated(without_padding(couplings, given.mask), given.gates)


def _route(
    votes: Votes,
    given: Given,
    options: Options,
    average: float,
    activation: Activation,
    softmax: Softmax | None,
) -> Routed:
    result, wide = float_types(votes.dtype, given.bias, given.prior)
    votes = votes.prepared(wide, given.mask, given.output_mask)
    prior = given.first_logits(votes.shape[:-1], wide)
    is_plain = not (softmax or options.stop_gradient) and given.gates is None
    # Padding with a zero pose casts no vote, unless coordinates are added to it.
    is_plain = is_plain and (given.mask is None or getattr(votes, "offsets", None) is None)

    def poses_for(query: Array | None) -> Array:
        if is_plain and query is not None:
            sums = votes.attend(query, prior, options)[0]
        elif is_plain and prior is None:
            sums = votes.total(given.mask, options.precision) / (votes.shape[-2] + options.leaky)
        else:
            sums = votes.pool(coupled(votes, query, given, options, softmax), options.precision)
        if average:
            sums *= averaging(
                average, votes.shape, given.mask, given.output_mask, given.gates
            ).astype(wide)
        bias = given.kept_bias(sums.shape, wide)
        return activation(sums if bias is None else sums + bias).astype(wide)

    # The logits are the prior and the agreement with the sum of the poses, so only that is carried.
    def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        query = carry[0] + tempered(carry[1], given.temperature)
        return query, poses_for(query)

    poses = poses_for(None)
    query = jnp.zeros_like(tempered(poses, given.temperature))
    query, poses = iterate(options.iterations, step, (query, poses))
    couplings = coupled(votes, query if options.iterations > 1 else None, given, options, softmax)
    routed = Routed(*(x.astype(result) for x in (poses, length(poses), couplings)))
    return kept_results(routed, given.mask, given.output_mask)


_compiled_route = jax.jit(_route, static_argnums=range(2, 6))
