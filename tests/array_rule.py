"""A rule that needs the votes as an array."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from capsjax import Routed, length, squash


def nearest_routing(
    votes: Array,
    iterations: int = 3,
    *,
    mask: Array | None = None,
    softmax: Callable = jax.nn.softmax,
) -> Routed:
    kept = jnp.ones((*votes.shape[:-2], 1), bool) if mask is None else mask[..., None]
    wide = jnp.where(kept[..., None], votes, 0).astype(jnp.float32)
    logits = jnp.zeros(wide.shape[:-1])
    for _ in range(iterations):
        couplings = kept * softmax(logits)
        poses = squash(jnp.einsum("...ij,...ije->...je", couplings, wide))
        logits = -length(wide - poses[..., None, :, :])
    return Routed(*(x.astype(votes.dtype) for x in (poses, length(poses), couplings)))
