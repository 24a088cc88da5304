"""How much arithmetic Winograd's algorithm saves a model."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from capsjax import native
from capsjax.convolution.axes import kernel_shape, per_axis
from capsjax.convolution.dispatch import pads_of
from capsjax.convolution.planning import cheapest
from capsjax.layers import Conv


def saved_by_winograd(function: Callable[..., Any], *arguments: Any) -> int:
    """The additions and multiplications that the products of its forward pass do without."""
    saved = []

    def count(call: Callable[..., Any], given: tuple, keywords: dict, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, Conv) and context.method_name == "fused":
            images, taps = given[0].shape, kernel_shape(layer.kernel_size)
            kernel, strides = (
                (*taps, images[-1], layer.features),
                per_axis(layer.stride, len(taps), ""),
            )
            pads = pads_of(images[1:-1], taps, strides, layer.padding)
            plan = cheapest(images, kernel, strides, pads, "auto", False)
            saved.append(math.prod((*plan.outputs[:-1], *kernel)) - plan.multiply_adds)
        return call(*given, **keywords)

    with nn.intercept_methods(count):
        jax.eval_shape(lambda *x: function(*x), *arguments)  # anew, as a cached trace calls nothing
    return 2 * sum(saved) if native.status().instruction_set else 0
