"""No routing at all: the baseline that every rule has to beat."""

from jax import lax
from jax.typing import ArrayLike

from capsjax.activations import squash
from capsjax.routing.dynamic import dynamic_routing
from capsjax.routing.implicit import Votes
from capsjax.routing.options import Activation, Softmax
from capsjax.routing.votes import Routed


def uniform_routing(
    votes: ArrayLike | Votes,
    *,
    bias: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    output_mask: ArrayLike | None = None,
    activation: Activation = squash,
    softmax: Softmax | None = None,
    precision: lax.PrecisionLike = None,
    gates: ArrayLike | None = None,
    average: float = False,
) -> Routed:
    """Gives each output an equal share of each input, or the share that `prior` sets.

        v_j = squash(Σ_i û_ij / J)

    Paik and others (2019) and Gu and Tresp (2020) find that this often does as well as routing.
    The arguments are those of `dynamic_routing`, whose first iteration it is.

    >>> uniform_routing([[[1.0], [0.0]], [[1.0], [0.0]]]).activations.tolist()
    [0.5, 0.0]
    """
    return dynamic_routing(
        votes,
        1,
        bias=bias,
        prior=prior,
        mask=mask,
        output_mask=output_mask,
        activation=activation,
        softmax=softmax,
        precision=precision,
        gates=gates,
        average=average,
    )
