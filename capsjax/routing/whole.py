"""Dynamic routing in one native kernel, for many small problems such as an image's pixels."""

import math
from typing import Any

from jax import Array

from capsjax import native
from capsjax.routing.blocks import Blocks
from capsjax.routing.loop import Shaping, routing_loop
from capsjax.routing.passes import Operands, Options

_MOST_VOTES, _MOST_WEIGHTS, _FEWEST_PROBLEMS = 2**12, 2**16, 256
_PARTS = 16  # of the weights' gradient


def fits_whole(poses: Array, weights: Array) -> bool:
    """Whether these are many problems, each so small that its votes stay in a core's cache."""
    votes = weights.size // weights.shape[2]
    is_small = votes <= _MOST_VOTES and weights.size <= _MOST_WEIGHTS
    return is_small and math.prod(poses.shape[:-2]) >= _FEWEST_PROBLEMS


def route_whole(poses: Array, weights: Array, options: Options) -> Array:
    """The output poses, with all the iterations and their squashes in one kernel."""
    given: Any = {"iterations": options.iterations, "leaky": options.leaky}

    def forward(poses: Array, weights: Array) -> Array:
        shape = (len(poses), *weights.shape[1::2])
        return native.call("routing_whole", [shape], poses[..., None], weights, **given)[0]

    def twin(poses: Array, weights: Array) -> Array:
        return routing_loop(Blocks, options)(Operands(poses, weights, None), Shaping())[0]

    def backward(arguments: tuple, _: Array, d_outputs: Array, wanted: tuple) -> tuple:
        poses, weights = arguments
        shapes = [(*poses.shape, 1), (_PARTS, *weights.shape)]
        arrays = poses[..., None], weights, d_outputs
        d_poses, parts = native.call(
            "routing_whole_backward", shapes, *arrays, input_blocks=1, **given
        )
        return d_poses[..., 0], native.total(parts)

    operation = native.operation(forward, twin, backward, split=native.Split((True, False), True))
    return operation(poses, weights, batch_axes=poses.ndim - 2)
