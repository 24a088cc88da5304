"""Routing by expectation-maximisation, from "Matrix Capsules with EM Routing"."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.precision import float_types
from capsjax.routing.implicit import LEAST_MASS, Votes, as_votes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import (
    Softmax,
    broadcastable,
    checked_gates,
    checked_options,
    couplings_of,
    iterate,
    without_padding,
)
from capsjax.routing.outputs import checked_output_mask, closing, kept_results, without_unreachable
from capsjax.routing.votes import Routed


class _Mixture(NamedTuple):
    couplings: Array
    means: Array
    variances: Array
    logits: Array


@boolean_masks
def em_routing(
    votes: ArrayLike | Votes,
    iterations: int = 3,
    *,
    activations: ArrayLike = 1.0,
    beta_a: ArrayLike = 0.0,
    beta_u: ArrayLike = 0.0,
    inverse_temperature: float = 1.0,
    variance_floor: float = 0.1,
    normalize_mass: bool = True,
    assignment_temperature: float = 16.0,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    output_mask: ArrayLike | None = None,
    softmax: Softmax | None = None,
    gates: ArrayLike | None = None,
) -> Routed:
    """Fits a Gaussian to each output's votes, and activates those that explain theirs tightly.

        r_ij = R_ij a_i;   N_j = Σ_i r_ij;   μ_j, σ²_j = the votes' mean and variance under r
        a_j = sigmoid(λ_t (β_a − N_j Σ_h (β_u + log σ_jh)));   R_ij ∝ a_j Normal(V_ij | μ_j, σ²_j)

    Hinton, Sabour and Frosst (2018). Train it with `spread_loss`. The defaults learn in a short
    run. The paper has `inverse_temperature=0.01, normalize_mass=False, assignment_temperature=1`,
    and no floor, for which `variance_floor=1e-4` stands in.

    Args:
        votes: `[..., I, J, E]`, as from `compute_matrix_votes`.
        iterations: the number of M steps. The first has uniform couplings.
        activations: of the inputs, broadcast to `[..., I]`.
        beta_a, beta_u: the costs of an output and of an input, broadcast to `[..., J]`.
        inverse_temperature: `λ`. Iteration `t`, from 0, uses `λ_t = λ (1 − 0.95^(t+1))`.
        variance_floor: added to each variance, which one input or equal votes would make zero.
            With a low one, short votes saturate the activations, which then do not learn.
        normalize_mass: divides `N_j` by what fully active inputs would first give it, such as
            `I / J`, so that one `λ` suits layers of any size (Gritzman, 2019).
        assignment_temperature: divides the logits of `R`. At 1, a parent with few children soon
            keeps only one or two of them, and a stack of such layers does not learn.
        prior: added to the logits of `R`. An output whose prior is −∞ for every input has
            activation 0.
        mask, output_mask, softmax, gates: as for `dynamic_routing`.

    Returns:
        The means, the activations, and `R`.

    >>> votes = jnp.array([[[1.0], [0.0]], [[1.0], [2.0]], [[1.0], [-2.0]]])
    >>> tight, loose = em_routing(votes).activations
    >>> bool(tight > loose)
    True
    """
    votes = as_votes(votes)
    _, prior, mask = checked_options(votes.shape, iterations, None, prior, mask)
    output_mask = checked_output_mask(output_mask, votes.shape)
    softmax, gates = closing(softmax, output_mask), checked_gates(gates, votes.shape, mask)
    result, wide = float_types(votes.dtype, activations, beta_a, beta_u, prior)
    *batch, inputs, outputs, size = votes.shape
    votes = votes.prepared(wide, mask, output_mask)
    active = broadcastable(activations, (*batch, inputs), "activations", "[..., I]").astype(wide)
    active = without_padding(jnp.broadcast_to(active, (*batch, inputs)), mask)
    beta_a, beta_u = (
        without_padding(
            broadcastable(x, (*batch, outputs), "beta", "[..., J]").astype(wide), output_mask
        )
        for x in (beta_a, beta_u)
    )
    zeros = lax.optimization_barrier(votes.zero_logits())
    uniform = couplings_of(zeros, prior, mask, softmax, gates)
    usual_mass = uniform.sum(-2) + LEAST_MASS if normalize_mass else 1

    def maximise(t: ArrayLike, couplings: Array) -> _Mixture:
        assigned = couplings * active[..., None]
        mass = assigned.sum(-2)
        means, variances = votes.moments(assigned, mass)
        variances += variance_floor
        cost = (size * beta_u + jnp.log(variances).sum(-1) / 2) * mass / usual_mass
        sharpness = inverse_temperature * (1 - 0.95 ** (jnp.asarray(t, wide) + 1))
        return _Mixture(couplings, means, variances, sharpness * (beta_a - cost))

    def reroute(t: Array, mixture: _Mixture) -> _Mixture:
        _, means, variances, logits = mixture
        distances = votes.distances(means, variances)
        own = jax.nn.log_sigmoid(logits) - jnp.log(variances).sum(-1) / 2
        fits = (own[..., None, :] - distances / 2) / assignment_temperature
        return maximise(t, couplings_of(fits, prior, mask, softmax, gates))

    couplings, means, _, logits = iterate(iterations, reroute, maximise(0, uniform))
    present = without_unreachable(jax.nn.sigmoid(logits), prior, mask)
    routed = Routed(*(x.astype(result) for x in (means, present, couplings)))
    return kept_results(routed, mask, output_mask)
