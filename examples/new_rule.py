"""A routing rule of one's own: Sinkhorn's, under which every output takes an equal load.

python -m examples.new_rule
python -m experiments.mnist --plugins=examples/new_rule.py --routing=sinkhorn
"""

import jax.numpy as jnp
from jax import Array

from capsjax import Routed, length, squash
from capsjax.layers import register_rule
from capsjax.routing import Votes, attend, pool
from capsjax.testing import check_rule


@register_rule("sinkhorn")
def sinkhorn_routing(votes: Votes, iterations: int = 3, *, mask: Array | None = None) -> Routed:
    """A softmax normalises each input's couplings, and an offset in turn each output's."""
    outputs = votes.shape[-2]
    query = poses = squash(pool(votes, 1 / outputs, mask=mask))
    couplings = jnp.full(votes.shape[:-1], 1 / outputs) * (1 if mask is None else mask[..., None])
    offsets = jnp.zeros_like(poses[..., 0])
    for _ in range(iterations - 1):
        sums, loads, couplings = attend(votes, query, prior=offsets[..., None, :], mask=mask)
        poses = squash(sums)
        query, offsets = query + poses, offsets - jnp.log(loads + 1e-6)
    return Routed(*(x.astype(votes.dtype) for x in (poses, length(poses), couplings)))


if __name__ == "__main__":
    check_rule(sinkhorn_routing)
    print("The rule passes every check.")
