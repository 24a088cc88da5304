"""Dynamic routing within graphs or point clouds of different sizes, which lie in one array."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from capsjax.activations import length, squash
from capsjax.precision import float_types
from capsjax.routing.options import (
    Activation,
    checked_gates,
    checked_options,
    checked_temperature,
    couplings_of,
    iterate,
    tempered,
    without_padding,
)
from capsjax.routing.votes import Routed


def segment_routing(
    votes: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    iterations: int = 3,
    *,
    gates: ArrayLike | None = None,
    average: float = False,
    temperature: ArrayLike = 1.0,
    activation: Activation = squash,
) -> Routed:
    """Routes the inputs of each segment `s` to outputs of that segment's own.

        c_i = softmax over j of b_i / T;  v_sj = squash(Σ_{i in s} c_ij û_ij);  b_ij += û_ij · v_sj

    Args:
        votes: `[I, J, E]`, those of all the segments' inputs, in any order.
        segment_ids: `[I]`. One outside `0` to `num_segments − 1` marks padding, which may hold NaN.
        num_segments: `S`, a Python int. The outputs of an empty segment are 0.
        iterations, gates, average, temperature, activation: as for `dynamic_routing`.

    Returns:
        The poses `[S, J, E]`, their lengths `[S, J]`, and the couplings `[I, J]`.

    >>> segment_routing(jnp.ones((5, 2, 4)), jnp.array([0, 0, 1, 1, 1]), 2).poses.shape
    (2, 2, 4)
    """
    votes, ids = jnp.asarray(votes), jnp.asarray(segment_ids)
    if (
        votes.ndim != 3
        or ids.shape != votes.shape[:1]
        or not jnp.issubdtype(ids.dtype, jnp.integer)
    ):
        raise ValueError(
            "Expected votes [I, J, E] and whole numbers [I] as segment ids, "
            f"but got {votes.shape} and {ids.dtype} {ids.shape}."
        )
    checked_options(votes.shape, iterations)
    ids = ids.astype(jnp.int32)
    (result, wide), mask = float_types(votes), (ids >= 0) & (ids < num_segments)
    votes, divisor = without_padding(votes.astype(wide), mask), checked_temperature(temperature)
    opened = checked_gates(1 if gates is None else gates, votes.shape, mask)

    def by_segment(array: ArrayLike | None) -> Array:
        return jax.ops.segment_sum(jnp.asarray(array, wide), ids, num_segments)

    sizes = jnp.maximum(by_segment(opened), 1)[:, None, None]
    scale = votes.shape[1] / sizes ** float(average) if average else 1

    def route(logits: Array) -> tuple[Array, Array, Array]:
        couplings = couplings_of(logits, None, mask, None, opened)
        poses = activation(scale * by_segment(couplings[..., None] * votes))
        return logits, poses.astype(wide), couplings

    def step(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        logits, poses, _couplings = carry
        return route(logits + tempered((votes * poses[ids]).sum(-1), divisor))

    first = route(jax.lax.optimization_barrier(jnp.zeros_like(votes[..., 0])))
    _, poses, couplings = iterate(iterations, step, first)
    poses = without_padding(poses, by_segment(mask) > 0)
    return Routed(*(x.astype(result) for x in (poses, length(poses), couplings)))
