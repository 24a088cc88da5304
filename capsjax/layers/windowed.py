"""Convolutional capsule layers, which route each parent from the children near it."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.convolution.axes import Sizes, kernel_shape, per_axis, spatial_shape
from capsjax.layers.voting import VotingLayer, checked_mask, of_each_input
from capsjax.routing import Routed, Windows
from capsjax.routing.implicit import votes_of
from capsjax.routing.masks import boolean_masks
from capsjax.routing.transposed import TransposedWindows

Shape = tuple[int, ...]


class ConvCapsules(VotingLayer):
    """A grid of parents, each routed from a window of children by weights that all windows share.

    A child lies in several windows, and all their parents compete for it.

    Attributes:
        capsules: the number of types at each position, `C`.
        kernel_size: a window's size along each of 1, 2 or 3 axes. A single number is the side of a
            square.
        stride: between windows, for all axes or for each.
        padding: "VALID", or "SAME" to divide the grid by the stride, rounding up. Padding takes no
            part in routing: a window at the border has fewer children.
        size, router, gain, weights_init, dtype, matrix: as for `RoutedCapsules`.

    >>> import jax
    >>> layer = ConvCapsules(capsules=4, size=8, kernel_size=(3,), stride=2, padding="SAME")
    >>> routed, _ = layer.init_with_output(jax.random.key(0), jnp.ones((10, 2, 4)))
    >>> routed.poses.shape, routed.couplings.shape
    ((5, 4, 8), (5, 6, 4))
    """

    kernel_size: Sizes = 3
    stride: Sizes = 1
    padding: str = "VALID"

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
        """Routes `[..., *grid, B, D]`. The result has the parents' grid as batch axes.

        The weights and the couplings have a window's children as inputs: `B` for each of its taps.
        `mask` and `gates` are as for `dynamic_routing`, and broadcast to `[..., *grid, B]`.
        """
        windows = Windows(*_geometry(poses, self.kernel_size, self.stride), self.padding)
        poses, context = _gathered(windows, poses, activations, mask, gates)
        types, poses = poses.shape[-2], windows.gather(poses)
        operands = self._operands(poses, types * windows.children, self.capsules * windows.overlap)
        votes = votes_of(*operands, matrix=self.matrix)
        if windows.is_padded and mask is None:
            context["mask"] = checked_mask(windows.mask(types), poses)
        return self._route(self.router, votes, **context)


class TransposedConvCapsules(VotingLayer):
    """Routes a grid of children up to a grid of parents that is `stride` times as large.

    The child at position `p` votes for the parents at `p · stride + k − (K − stride) // 2`, through
    the weights of tap `k` of `K`, and all of them that lie on the grid compete for it. These are
    the deconvolutional capsules of SegCaps (LaLonde and Bagci, 2018). No zeros are put between the
    children, so it makes as many votes as the `ConvCapsules` that goes the other way.

    Attributes:
        capsules: the number of types at each position, `C`.
        kernel_size: the window of parents that a child votes for, along each of 1, 2 or 3 axes. A
            single number is the side of a square. It must be at least the stride, and a multiple
            of the stride gives all parents away from the border equally many children.
        stride: for all axes, or for each.
        size, router, gain, weights_init, dtype, matrix: as for `RoutedCapsules`.

    >>> import jax
    >>> layer = TransposedConvCapsules(capsules=4, size=8, kernel_size=4, stride=2)
    >>> routed, variables = layer.init_with_output(jax.random.key(0), jnp.ones((3, 5, 2, 4)))
    >>> routed.poses.shape, variables["params"]["weights"].shape
    ((6, 10, 4, 8), (32, 4, 4, 8))
    """

    kernel_size: Sizes = 4
    stride: Sizes = 2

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
        """Routes `[..., *grid, B, D]`. The result has the parents' grid as batch axes.

        The weights have `B` inputs for each tap. The couplings have `B` for each child that a
        parent may have, laid out as `TransposedWindows.gather` does. `mask` and `gates` are as
        for `ConvCapsules`.
        """
        windows = TransposedWindows(*_geometry(poses, self.kernel_size, self.stride))
        poses, context = _gathered(windows, poses, activations, mask, gates)
        types = poses.shape[-2]
        poses, weights = self._operands(
            poses,
            types * windows.children,
            self.capsules * windows.overlap,
            taps=math.prod(windows.kernel_size),
        )
        votes = windows.votes(poses, weights, matrix=self.matrix)
        if mask is None:
            context["mask"] = jnp.broadcast_to(windows.mask(types), votes.shape[:-2])
        return self._route(self.router, votes, **context)


def _gathered(windows: Windows | TransposedWindows, *inputs: Any) -> tuple[Array, dict[str, Any]]:
    """`of_each_input`, for each parent's children. A mask is false beyond the grid."""
    poses, context = of_each_input(*inputs)
    gathered = {name: windows.gather(x[..., None])[..., 0] for name, x in context.items()}
    return poses, gathered | {"softmax": windows.softmax}


def _geometry(poses: Array, kernel_size: Sizes, stride: Sizes) -> tuple[Shape, Shape, Shape]:
    """The children's grid, the kernel's size and the stride, along each spatial axis."""
    kernel = kernel_shape(kernel_size)
    grid = spatial_shape(poses.shape, len(kernel), "B", "D")
    return grid, kernel, per_axis(stride, len(kernel), "stride")
