"""The fully connected capsule layer."""

import flax.linen as nn
from jax import Array

from capsjax.layers.voting import VotingLayer, checked_activations, checked_mask, if_given
from capsjax.routing import Routed
from capsjax.routing.implicit import votes_of
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import without_padding
from capsjax.routing.outputs import checked_output_mask, kept_weights


class RoutedCapsules(VotingLayer):
    """Every input capsule votes for every output capsule, through a matrix of its own.

    Applied with `mutable="intermediates"`, each routed layer sows a `Trace` as `trace`.

    Attributes:
        capsules: the number of outputs, `J`.
        size: their number of dimensions, `E`.
        router: the routing rule. By default three iterations of dynamic routing.
        gain: about how many times longer than an input an output starts, before its squash,
            whatever the layer's sizes. A squash squares short lengths, so a stack needs over 2.
        weights_init: replaces the initialisation that `gain` sets.
        dtype: of the computation. Parameters are float32.
        matrix: whether poses are flattened square matrices, which vote by a matrix product.

    >>> import jax
    >>> layer, capsules = RoutedCapsules(capsules=10, size=16), jax.numpy.ones((2, 72, 8))
    >>> routed, variables = layer.init_with_output(jax.random.key(0), capsules)
    >>> routed.poses.shape, variables["params"]["weights"].shape
    ((2, 10, 16), (72, 10, 8, 16))
    """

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
        """Routes `[..., I, D]` to `[..., J, E]`.

        Args:
            poses: the input capsules.
            activations: `[..., I]`, for a rule such as EM. By default the poses' lengths.
            prior, mask, output_mask, gates: as for `dynamic_routing`.
            initial: `[..., J, E]`, for a rule that starts from given poses.
        """
        mask = checked_mask(mask, poses)
        poses = without_padding(poses, mask)
        activations = checked_activations(poses, activations)
        context = {"activations": activations, "prior": prior, "mask": mask}
        context |= if_given(gates=gates, initial=initial)
        poses, weights = self._operands(poses, poses.shape[-2], self.capsules)
        if output_mask is not None:
            shape = (*poses.shape[:-1], self.capsules, self.size)
            context["output_mask"] = checked_output_mask(output_mask, shape)
            weights = kept_weights(weights, context["output_mask"])
        if self.matrix:
            return self._route(self.router, votes_of(poses, weights, matrix=True), **context)
        if self.is_mutable_collection("intermediates"):
            self._record(self.router, votes_of(poses, weights), **context)
        return self.router.from_poses(poses, weights, **context)
