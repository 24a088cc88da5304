"""What the routed layers have in common: their weights, their router and their checks."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array
from jax.typing import ArrayLike

from capsjax.activations import length
from capsjax.layers.drawing import as_matrix
from capsjax.layers.routers import DynamicRouter, Router
from capsjax.routing import Routed
from capsjax.routing.implicit import Votes
from capsjax.routing.options import broadcastable, checked_gates, without_padding


class VotingLayer(nn.Module):
    """The base of the routed layers. `RoutedCapsules` describes its attributes."""

    capsules: int
    size: int
    router: Router = dataclasses.field(default_factory=lambda: DynamicRouter(parent=None))
    gain: float = 3.0
    weights_init: Initializer | None = None
    dtype: Dtype | None = None
    matrix: bool = False

    def _operands(
        self, poses: Array, inputs: float, outputs: float, taps: int = 1
    ) -> tuple[Array, Array]:
        """Poses `[..., I, D]`, ready to vote, and their weights `[taps·I, J, D, E]`.

        The weights start at a scale that suits this many `inputs` to a parent, and this many
        `outputs` that compete for a child.
        """
        shape, fan_out = (poses.shape[-1], self.size), self.size
        if self.matrix:
            fan_out = math.isqrt(self.size)
            if shape != (fan_out**2, fan_out**2):
                raise ValueError(f"Matrix poses need one square size, such as 16, but got {shape}.")
            shape = (fan_out, fan_out)
        deviation = self.gain * self.router.vote_gain(inputs, outputs) / math.sqrt(fan_out)
        init = self.weights_init or as_matrix(nn.initializers.normal(deviation))
        pairs = (taps * poses.shape[-2], self.capsules)
        weights = self.param("weights", init, (*pairs, *shape), jnp.float32)
        poses, weights = nn.dtypes.promote_dtype(
            self.router.prepare(poses), weights, dtype=self.dtype
        )
        return poses, weights

    def _record(self, router: Router, votes: Votes, **context: Any) -> None:
        if self.is_mutable_collection("intermediates"):
            trace = router.trace(votes.array(), **context)
            self.sow("intermediates", "trace", trace)
            if not router.sums_votes and context.get("activations") is not None:
                pushes = context["activations"][..., None]
            else:  # how far each vote pushed its output along the direction that it has
                pushes = votes.agree(trace.poses[-1])
            self.sow("intermediates", "given", trace.couplings[-1] * pushes)

    def _route(self, router: Router, votes: Votes, **context: Any) -> Routed:
        self._record(router, votes, **context)
        return router.from_votes(votes, **context)


def checked_activations(poses: Array, activations: Array | None) -> Array:
    """The activations of the inputs `[..., I, D]`, by default their lengths."""
    if poses.ndim < 2:
        raise ValueError(f"Expected capsules [..., I, D], but got {poses.shape}.")
    if activations is not None and activations.shape != poses.shape[:-1]:
        raise ValueError(f"Activations {activations.shape} do not fit the poses {poses.shape}.")
    return length(poses) if activations is None else activations


def if_given(**context: Any) -> dict[str, Any]:
    """Those that are not None, as a router of the user's own need not take the others."""
    return {name: value for name, value in context.items() if value is not None}


def checked_mask(mask: ArrayLike | None, poses: Array) -> Array | None:
    """A boolean `mask`, broadcast to the inputs `[..., I]`."""
    if mask is None:
        return None
    shape = poses.shape[:-1]
    return jnp.broadcast_to(broadcastable(mask, shape, "mask", "[..., I]"), shape)


def of_each_input(
    poses: Array, activations: Array | None, mask: Array | None, gates: Array | None
) -> tuple[Array, dict[str, Array]]:
    """The poses without their padding, and what a rule is told of them, each as `[..., I]`."""
    mask = checked_mask(mask, poses)
    poses = without_padding(poses, mask)
    activations = without_padding(checked_activations(poses, activations), mask)
    gates = checked_gates(gates, (*poses.shape, 1), mask)
    return poses, if_given(activations=activations, mask=mask, gates=gates)
