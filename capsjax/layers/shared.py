"""Layers that route a whole grid or set, with weights that its positions or members share."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.convolution.axes import spatial_shape
from capsjax.layers.voting import (
    VotingLayer,
    checked_activations,
    checked_mask,
    if_given,
    of_each_input,
)
from capsjax.routing import Routed
from capsjax.routing.implicit import SharedVotes, as_rows
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import checked_gates, without_padding
from capsjax.routing.outputs import checked_output_mask
from capsjax.routing.votes import coordinate_offsets


class GridCapsules(VotingLayer):
    """Routes a whole grid to `capsules` outputs, with weights that all positions share.

    Attributes:
        coordinates: whether each vote is told its position, by `add_coordinates`.
        dimensions: the number of axes of the grid: 1, 2 or 3.
        capsules, size, router, gain, weights_init, dtype, matrix: as for `RoutedCapsules`.
    """

    coordinates: bool = True
    dimensions: int = 2

    @nn.compact
    @boolean_masks
    def __call__(
        self,
        poses: Array,
        activations: Array | None = None,
        *,
        mask: Array | None = None,
        gates: Array | None = None,
    ) -> Routed:
        """Routes `[..., *grid, B, D]`, with each of the `B` types at each position as an input.

        `mask` and `gates` are as for `dynamic_routing`, and broadcast to `[..., *grid, B]`.
        """
        grid = spatial_shape(poses.shape, self.dimensions, "B", "D")
        poses, context = of_each_input(poses, activations, mask, gates)
        batch, (types, size) = poses.shape[: -len(grid) - 2], poses.shape[-2:]
        inputs, offsets = math.prod(grid) * types, None
        poses = poses.reshape(*batch, math.prod(grid), types, size)
        poses, weights = self._operands(poses, inputs, self.capsules)
        if self.coordinates:
            places = coordinate_offsets(grid, self.size).reshape(-1, self.size)
            offsets = jnp.asarray(places, poses.dtype)
        votes = SharedVotes(as_rows(poses, weights), weights, offsets)
        context = {name: x.reshape(*batch, inputs) for name, x in context.items()}
        return self._route(self.router, votes, **context)


class SetCapsules(VotingLayer):
    """Pools a set or a sequence of any length, whose members all share their weights.

    Order means nothing to it: add positions to the inputs if it should. Members may be any
    features, so without `activations` all count alike, whatever their lengths.

    Attributes:
        average: as for `dynamic_routing`, so that a large set does not saturate the outputs.
            Without it, or if the rule lacks it, votes are divided by the root of that size.
        capsules, size, router, gain, weights_init, dtype, matrix: as for `RoutedCapsules`.

    >>> import jax
    >>> layer = SetCapsules(capsules=4, size=8)
    >>> variables = layer.init(jax.random.key(0), jnp.ones((2, 5, 32)))
    >>> layer.apply(variables, jnp.ones((2, 90, 32)), mask=jnp.arange(90) < 60).poses.shape
    (2, 4, 8)
    """

    gain: float = 1.0
    average: float = True

    @nn.compact
    @boolean_masks
    def __call__(
        self,
        poses: Array,
        activations: Array | None = None,
        *,
        prior: Array | None = None,
        mask: Array | None = None,
        output_mask: Array | None = None,
        gates: Array | None = None,
        initial: Array | None = None,
    ) -> Routed:
        """Routes `[..., I, D]`. The other arguments are as for `RoutedCapsules`."""
        checked_activations(poses, activations)
        mask = checked_mask(mask, poses)
        counted = mask if gates is None else checked_gates(gates, (*poses.shape, 1), mask)
        members = poses.shape[-2] if counted is None else counted.sum(-1)[..., None, None, None]
        average = self.router.averages and self.average
        poses, weights = self._operands(
            without_padding(poses, mask)[..., None, :], 1, 1 if average else self.capsules
        )
        router = self.router.for_any_inputs()
        if router is not self.router:
            router = router.clone(parent=self, name="set_router")
        if router.sums_votes and not average:
            poses = (poses / jnp.sqrt(jnp.maximum(members, 1))).astype(poses.dtype)
        votes = SharedVotes(as_rows(poses, weights), weights)
        context = {"activations": activations, "prior": prior, "mask": mask}
        context |= if_given(gates=gates, initial=initial, average=average or None)
        if output_mask is not None:  # which a router of the user's own need not take
            context["output_mask"] = checked_output_mask(output_mask, votes.shape)
            votes = votes.with_outputs(context["output_mask"])
        return self._route(router, votes, **context)
