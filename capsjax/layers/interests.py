"""Several interests of one user, routed from the items that they have seen."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype
from jax import Array

from capsjax.layers.voting import checked_mask
from capsjax.routing import Routed, dynamic_routing
from capsjax.routing.implicit import SharedVotes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import without_padding


class InterestCapsules(nn.Module):
    """Groups a sequence of embeddings into a few vectors, as MIND does (Li and others, 2019).

    All items and all interests share one matrix, so only the initial logits tell the interests
    apart. Those are random, but fixed for each place counted from the sequence's end, so that
    the same history always gives the same interests. Pad a sequence at its start.

    Attributes:
        interests: their number, `J`.
        size: of an interest. By default that of an item.
        iterations, temperature, average: as for `dynamic_routing`. MIND does not average.
        prior_deviation: of the initial logits.
        dtype: of the computation. Parameters are float32.

    >>> import jax
    >>> items, mask = jnp.ones((2, 20, 64)), jnp.arange(20) >= 5
    >>> routed, _ = InterestCapsules().init_with_output(jax.random.key(0), items, mask=mask)
    >>> routed.poses.shape, routed.couplings.shape
    ((2, 4, 64), (2, 20, 4))
    """

    interests: int = 4
    size: int | None = None
    iterations: int = 3
    temperature: float = 1.0
    prior_deviation: float = 1.0
    dtype: Dtype | None = None
    average: float = False

    @nn.compact
    @boolean_masks
    def __call__(self, items: Array, *, mask: Array | None = None) -> Routed:
        """Routes `[..., I, D]` to `[..., J, size]`. `mask`, `[..., I]`, is false for padding."""
        *_, length, depth = items.shape
        shape = (depth, self.size or depth)
        matrix = self.param("weights", nn.initializers.orthogonal(), shape, jnp.float32)
        mask = checked_mask(mask, items)
        items, matrix = nn.dtypes.promote_dtype(
            without_padding(items, mask), matrix, dtype=self.dtype
        )
        weights = jnp.broadcast_to(matrix, (1, self.interests, *shape))
        prior = np.random.default_rng(0).normal(0, self.prior_deviation, (length, self.interests))
        return dynamic_routing(
            SharedVotes(items[..., None, None, :], weights),
            self.iterations,
            prior=jnp.asarray(self.temperature * prior[::-1], items.dtype),
            mask=mask,
            temperature=self.temperature,
            average=self.average,
        )
