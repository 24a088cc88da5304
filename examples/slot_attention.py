"""A rule with parameters, initial poses and a random key: slot attention (Locatello and others).

The votes are both its keys and its values, and a gate stands in for its GRU.

python -m examples.slot_attention
python -m experiments.mnist --plugins=examples/slot_attention.py --routing=slots
"""

import jax
import jax.numpy as jnp
from jax import Array

from capsjax import Routed, length, squash
from capsjax.activations import layer_norm
from capsjax.layers import register_rule
from capsjax.routing import Votes, attend
from capsjax.testing import check_rule


def slot_params(key: Array, shape: tuple[int, ...]) -> dict[str, Array]:
    size = shape[-1]
    query, gate = jax.random.normal(key, (2, size, size)) / size
    return {"mean": jnp.zeros(size), "spread": jnp.full(size, 0.1), "query": query, "gate": gate}


@register_rule("slots", slot_params)
def slot_attention(
    votes: Votes,
    iterations: int = 3,
    *,
    params: dict[str, Array],
    key: Array,
    initial: Array | None = None,
    mask: Array | None = None,
) -> Routed:
    """Slots compete for the inputs, and each moves towards the mean of those that it wins."""
    if initial is None:
        noise = jax.random.normal(key, votes.shape[-2:])
        initial = params["mean"][None] + params["spread"][None] * noise
    slots = jnp.broadcast_to(initial, (*votes.shape[:-3], *votes.shape[-2:]))
    for _ in range(iterations):
        sums, loads, couplings = attend(votes, layer_norm(slots) @ params["query"], mask=mask)
        means = sums / (loads[..., None] + 1e-6)
        slots += jax.nn.sigmoid(means @ params["gate"] + 2) * (means - slots)
    poses = squash(slots) * (loads[..., None] > 0)
    return Routed(*(x.astype(votes.dtype) for x in (poses, length(poses), couplings)))


if __name__ == "__main__":
    check_rule(slot_attention, slot_params)
    print("The rule passes every check.")
