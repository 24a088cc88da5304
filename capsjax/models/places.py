"""What the places of an image gave to its predicted class. A model sows them for `explain`."""

import math
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.activations import length
from capsjax.frames import centred
from capsjax.routing import Routed


class Places(NamedTuple):
    """A model sows these as `all`, in the collection `places`, if it `wants_places`.

    Attributes:
        given: `[N, P]`, to the class that scores highest.
        positions: `[N, P, 2]`, as `(x, y)` in pixels from the image's centre.
        spread: over about how many pixels each way a place reaches.
    """

    given: Array
    positions: Array
    spread: float

    @classmethod
    def on_grid(cls, given: Array, size: tuple[int, ...], stride: float, lean: int = 0) -> Self:
        """For `[N, rows, columns]`, `stride` pixels apart, on an image of `size`.

        A convolution that halves an even side leans half a cell to its end if it pads as SAME does,
        which is a `lean` of 1, or to its start if it pads as PyTorch does, which is −1.
        """

        def along(cells: int, pixels: int) -> Any:
            jumps = (stride / 2**k for k in range(1, round(math.log2(stride)) + 1))
            leaning = sum(x / 2 for x in jumps if math.ceil(pixels / x - 1e-6) % 2 == 0)
            return centred(cells, stride) + lean * leaning

        y, x = map(along, given.shape[1:], size)
        positions = jnp.stack(jnp.meshgrid(x, y), -1).reshape(1, -1, 2)
        flat = given.reshape(len(given), -1)
        return cls(flat, jnp.broadcast_to(positions, (*flat.shape, 2)), max(stride / 2, 1))


def wants_places(model: nn.Module) -> bool:
    """Whether this call is for an explanation."""
    return model.is_mutable_collection("places") and not model.is_initializing()


def of_the_best(given: Array, routed: Routed) -> Array:
    """Of `[N, ..., J]`, the part for each example's most active class."""
    best = jnp.expand_dims(routed.activations.argmax(-1), range(1, given.ndim))
    return jnp.take_along_axis(given, best, -1)[..., 0]


def sought_in(sums: Array, inputs: Array, weights: Array, routed: Routed) -> Array:
    """How far a unit of each of `sums` pushes the best class's capsule along its own direction.

    The `sums` were squashed into the capsules `inputs`, and routed through `weights`. With the
    couplings and the squash's factors as they came out, the class's capsule is linear in them.
    """
    inputs = inputs.reshape(len(inputs), *weights.shape[::2])
    squashing = length(inputs) / (length(sums.reshape(inputs.shape)) + 1e-12)
    couplings, pose = (of_the_best(x, routed) for x in (routed.couplings, routed.poses.mT))
    own = weights[:, routed.activations.argmax(-1)]
    sought = jnp.einsum("ni,inde,ne->nid", squashing * couplings, own, pose)
    return sought.reshape(sums.shape).astype(sums.dtype)
