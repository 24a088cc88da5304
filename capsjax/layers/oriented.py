"""Capsules that have a place, an angle and a size in the image."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax import frames, parts
from capsjax.layers.conv import Conv
from capsjax.layers.decoder import Decoder
from capsjax.layers.drawing import as_matrix
from capsjax.routing import Routed
from capsjax.routing.consensus import consensus_routing, separate_objects

# As shares of a part's side: how closely votes must agree, and how far one can reach.
_TOLERANCE, _REACH = 0.18, 0.7
_SIZE_REACH = 0.6  # in log size
# Parts that cover this share of one part's area, and all agree, make an activation of a half.
_HALF_ACTIVE = 0.06
_LARGEST_DRAWING = 32
# The channels as a multiple of the width, the kernel's side and the stride.
_CONVOLUTIONS = ((1, 4, 2), (2, 3, 2))


Prior = Callable[[Array], Array]
"""How much each of the votes `[N, I, J, 5]` is to count for its pose, from 0 to 1."""


class Oriented(NamedTuple):
    """Primary capsules.

    Attributes:
        features: `[N, I, D]`, what each part looks like from its own frame.
        frames: `[N, I, 5]`, as in `capsjax.frames`.
        weights: `[N, I]`, how much each counts.
    """

    features: Array
    frames: Array
    weights: Array

    def pooled(self) -> Array:
        """`[N, D]`: the weighted mean of the features."""
        shares = self.weights / (self.weights.sum(-1, keepdims=True) + 1e-12)
        return jnp.einsum("ni,nid->nd", shares, self.features.astype(shares.dtype))


class OrientedCapsules(nn.Module):
    """Primary capsules on the edges of an image of any size, each seeing it from its own frame.

    Moving or turning the image does the same to their frames, and leaves their features unchanged.

    Attributes:
        part_size: the side in pixels of what a capsule sees. Each place is tried at three sizes.
        width: the channels of the first of its two convolutions. It has `8 · width` features.
        sampled: how many capsules stand in for them all in training.
        convolution, dtype: as for `Conv`.
    """

    part_size: float = 22
    width: int = 16
    sampled: int = 8
    convolution: str = "auto"
    dtype: Dtype | None = None

    @nn.compact
    def __call__(
        self, images: Array, keys: Array | None = None, floor: Array | float = 0.0
    ) -> Oriented:
        """Finds those of `[N, H, W, C]`. With `keys`, one an image, it trains on a sample.

        A slope below `floor` is no edge.
        """
        side, images = self.part_size, images.astype(jnp.float32)
        found = jax.vmap(lambda image: parts.find_parts(image, side, floor))(images)
        if keys is not None:
            found = jax.vmap(lambda k, x: parts.sample_parts(k, x, self.sampled, side))(keys, found)
        else:
            found = jax.vmap(parts.strongest_parts)(found)
        seen = jax.vmap(lambda image, at: parts.patches(image, at, side))(images, found.frames)
        maps = seen.reshape(-1, *seen.shape[2:])
        init = as_matrix(nn.initializers.he_normal())
        for index, (times, kernel, stride) in enumerate(_CONVOLUTIONS):
            layout = times * self.width, kernel, stride, "VALID", self.convolution
            conv = Conv(*layout, dtype=self.dtype, kernel_init=init, name=f"conv_{index}")
            maps = conv(maps, rectify=True)
        dense = nn.DenseGeneral(8 * self.width, (-3, -2, -1), dtype=self.dtype, name="dense")
        features = nn.LayerNorm(dtype=self.dtype, name="norm")(nn.relu(dense(maps)))
        return Oriented(features.reshape(*seen.shape[:2], 8 * self.width), *found)


class PoseCapsules(nn.Module):
    """Wholes that `Oriented` parts vote for, by `capsjax.routing.consensus_routing`.

    From its features, a part says how likely each whole is, and where it would be as seen from the
    part's own frame. So votes agree only if the parts fit together.

    Attributes:
        capsules: the number of wholes, `J`.
        size: the numbers in a whole's appearance, which its pose does not change.
        part_size: that of the parts, in pixels.
        iterations, temperature: as for `consensus_routing`.
    """

    capsules: int
    size: int = 16
    part_size: float = 22
    iterations: int = 3
    temperature: float = 1.0

    def setup(self) -> None:
        small = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        self.voting = nn.DenseGeneral((6, self.capsules), kernel_init=small)
        self.appearance = nn.Dense(self.size, kernel_init=small)

    def __call__(self, inputs: Oriented, prior: Prior | None = None) -> Routed:
        """Poses `[N, J, size + 5]`: each whole's appearance and then its frame.

        The couplings `[N, I, J]` are what each part gave to each activation, before its squash.
        """
        votes, strengths = self.votes(inputs, prior)
        routed = consensus_routing(votes, strengths, self.iterations, **self._options)
        given = routed.couplings * strengths
        pooled = jnp.einsum("nij,nid->njd", given, inputs.features.astype(given.dtype))
        appearance = jnp.tanh(self.appearance(pooled / (given.sum(1)[..., None] + 1e-3)))
        return Routed(jnp.concatenate([appearance, routed.poses], -1), routed.activations, given)

    def votes(self, inputs: Oriented, prior: Prior | None = None) -> tuple[Array, Array]:
        """The frames `[N, I, J, 5]` that the parts vote for, and those votes' strengths."""
        logits, x, y, cos, sin, size = jnp.unstack(self.voting(inputs.features), axis=-2)
        # Without these bounds, a vote that strays in training is never called back.
        x, y = (_REACH * self.part_size * jnp.tanh(offset / 2) for offset in (x, y))
        relative = jnp.stack([x, y, cos, sin, _SIZE_REACH * jnp.tanh(size / 2)], -1)
        votes = frames.compose(inputs.frames[:, :, None], frames.normalised(relative))
        # With one more logit of 0, a part may belong to nothing.
        chances = nn.softmax(jnp.pad(3 * logits, [(0, 0), (0, 0), (0, 1)]))[..., :-1]
        strengths = chances * inputs.weights[..., None] / _HALF_ACTIVE
        return votes, strengths * prior(votes) if prior else strengths

    def objects(
        self, inputs: Oriented, count: int, prior: Prior | None = None
    ) -> tuple[Array, Array, Array]:
        """The classes, activations and frames of `count` objects, as from `separate_objects`."""
        return separate_objects(*self.votes(inputs, prior), count, self.iterations, **self._options)

    @property
    def _options(self) -> dict[str, Any]:
        return {"tolerance": _TOLERANCE * self.part_size, "temperature": self.temperature}


class PoseDecoder(nn.Module):
    """Draws a whole from its appearance, in its own frame, and then puts the drawing at its pose.

    Attributes:
        image_shape, hidden_sizes, dtype: as for `Decoder`.
    """

    image_shape: tuple[int, ...]
    hidden_sizes: Sequence[int] = (128, 256)
    dtype: Dtype | None = None

    @nn.compact
    def __call__(self, poses: Array, targets: Array) -> Array:
        """Maps the poses `[..., J, size + 5]` of `PoseCapsules` and labels to `[..., H, W, C]`."""
        height, width, channels = self.image_shape
        side = min(max(height, width), _LARGEST_DRAWING)
        draw = Decoder((side, side, channels), self.hidden_sizes, self.dtype, name="drawing")
        drawings = draw(poses[..., :-5] / math.sqrt(poses.shape[-1] - 5), targets)
        where = jnp.take_along_axis(poses[..., -5:], jnp.asarray(targets)[..., None, None], -2)
        shrunk = frames.frame(size=side / max(height, width))[None]
        seen_from = frames.compose(shrunk, frames.inverse(frames.normalised(where.reshape(-1, 5))))
        placed = jax.vmap(lambda image, at: frames.view(image, at, (height, width)))(
            drawings.reshape(-1, side, side, channels), seen_from
        )
        return placed.reshape(*poses.shape[:-2], *self.image_shape)
