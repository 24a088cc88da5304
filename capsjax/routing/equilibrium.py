"""Routing until the outputs stop changing, with a gradient that does not unroll the iterations."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.activations import length, squash
from capsjax.precision import float_types
from capsjax.routing.dynamic import Given, coupled
from capsjax.routing.implicit import Votes, as_votes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import averaging, tempered
from capsjax.routing.outputs import kept_results
from capsjax.routing.passes import Options
from capsjax.routing.votes import Routed

Step = Callable[[Array], Array]


@boolean_masks
def equilibrium_routing(
    votes: ArrayLike | Votes,
    *,
    tolerance: float = 1e-5,
    most_iterations: int = 200,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    output_mask: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    gates: ArrayLike | None = None,
    average: float = False,
) -> Routed:
    """Finds the outputs that reproduce themselves, by iterating from equal couplings.

        v_j = squash(Σ_i c_ij û_ij),   where c_i = softmax over j of (û_ij · v_j / T)

    Unlike the paper's, these logits do not add up, as they would then never settle. Derivatives
    come from the equation, by the implicit function theorem, so their memory is that of one
    iteration. They are exact only for an example that has settled.

    Args:
        votes: `[..., I, J, E]`.
        tolerance: an example stops once a step changes it by less than this share of its size.
        most_iterations: after these it stops anyway.
        prior, mask, output_mask, temperature, gates, average: as for `dynamic_routing`.

    >>> votes = jnp.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[1, 1], [0, 1]]])
    >>> [f"{x:.2f}" for x in equilibrium_routing(votes).activations]
    ['0.83', '0.09']
    """
    votes = as_votes(votes)
    given = Given.of(
        votes.shape, most_iterations, None, prior, mask, output_mask, temperature, gates
    )
    result, wide = float_types(votes.dtype, given.prior)
    votes, options = votes.prepared(wide, given.mask, given.output_mask), Options()
    scale = (
        averaging(average, votes.shape, given.mask, given.output_mask, given.gates).astype(wide)
        if average
        else 1
    )

    def couplings_for(poses: Array) -> Array:
        return coupled(votes, tempered(poses, given.temperature), given, options, None)

    def step(poses: Array) -> Array:
        return squash(scale * votes.pool(couplings_for(poses)))

    settled = functools.partial(_settled, tolerance, most_iterations)

    def solve(matrix: Step, target: Array) -> Array:  # the same iteration, linearised
        return settled(lambda x: x + target - matrix(x), target)

    poses = lax.custom_root(
        lambda poses: poses - step(poses),
        jnp.zeros_like(votes.total(None)),
        lambda _, start: settled(step, start),
        lambda matrix, target: lax.custom_linear_solve(matrix, target, solve, solve),
    )
    routed = Routed(*(x.astype(result) for x in (poses, length(poses), couplings_for(poses))))
    return kept_results(routed, given.mask, given.output_mask)


def _settled(tolerance: float, most_iterations: int, step: Step, start: Array) -> Array:
    """Each example's fixed point `[..., J, E]`. Each stops by itself, whatever its batch."""

    def size(x: Array) -> Array:
        return jnp.abs(x).max((-2, -1), keepdims=True)

    def advance(carry: tuple[int, Array, Array]) -> tuple[int, Array, Array]:
        count, old, is_moving = carry
        new = jnp.where(is_moving, step(old), old)
        return count + 1, new, size(new - old) > tolerance * size(new)

    first = 0, start, jnp.ones_like(size(start), bool)
    return lax.while_loop(lambda x: (x[0] < most_iterations) & x[2].any(), advance, first)[1]
