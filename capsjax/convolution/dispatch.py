"""Chooses how to compute a convolution, from the hardware and the shapes."""

import functools
import math
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax import native
from capsjax.convolution import patches, winograd
from capsjax.convolution.on_cpu import Plan
from capsjax.precision import float_types
from capsjax.varying import is_explicitly_sharded

METHODS = ("auto", "exact", "winograd", "patches", "lax")
"""The values of `convolve`'s `method`, and of a layer's `convolution`."""
# In JAX, the other methods take several times the memory of an image, too much for a large one.
_MOST_PIXELS_FOR_PRODUCTS = 256 * 256


def convolve(
    images: ArrayLike,
    kernel: ArrayLike,
    stride: int | tuple[int, int] = 1,
    padding: str = "VALID",
    *,
    method: str = "auto",
) -> Array:
    """The convolution of deep learning (a cross-correlation), as `lax.conv` computes it.

    Args:
        images: `[..., H, W, C]`.
        kernel: `[h, w, C, O]`.
        stride: for both axes, or for each.
        padding: "VALID" or "SAME".
        method: "auto" is `lax.conv` on an accelerator, and on a CPU the cheaper of "winograd" and
            "patches". "exact" is the same without Winograd, whose relative error in float32 is
            some 1e-5 instead of 1e-7, and which spreads a NaN over a tile of up to 10×10 outputs.
            "winograd", "patches" and "lax" force one method.

    Returns:
        `[..., H', W', O]`.

    >>> convolve(jnp.ones((2, 20, 20, 3)), jnp.ones((9, 9, 3, 5)), stride=2).shape
    (2, 6, 6, 5)
    """
    return convolve_with_bias(images, kernel, None, stride, padding, method=method, rectify=False)


def convolve_with_bias(
    images: ArrayLike,
    kernel: ArrayLike,
    bias: Array | None,
    stride: int | tuple[int, int],
    padding: str,
    *,
    method: str,
    rectify: bool,
) -> Array:
    """`convolve`, plus a bias `[O]`, and then ReLU if `rectify`. A CPU does all in one pass."""
    images, kernel = jnp.asarray(images), jnp.asarray(kernel)
    each: Any = (stride, stride) if isinstance(stride, Integral) else stride
    strides = (int(each[0]), int(each[1]))
    if images.ndim < 3 or kernel.ndim != 4 or images.shape[-1] != kernel.shape[2]:
        raise ValueError(
            "Expected images [..., H, W, C] and a kernel [h, w, C, O], "
            f"but got {images.shape} and {kernel.shape}."
        )
    if method not in METHODS:
        raise ValueError(f"`method` must be one of {METHODS}, but got {method!r}.")
    if padding not in ("VALID", "SAME"):
        raise ValueError(f"`padding` must be 'VALID' or 'SAME', but got {padding!r}.")
    if min(strides) < 1:
        raise ValueError(f"`stride` must be at least 1, but got {stride}.")
    axes = zip(images.shape[-3:-1], kernel.shape, strides, strict=False)
    if any(output_size(*axis, padding) < 1 for axis in axes):
        raise ValueError(f"Images {images.shape} are smaller than the kernel {kernel.shape}.")
    return _convolve(images, kernel, bias, strides, padding, method, rectify)


def output_size(size: int, kernel_size: int, stride: int, padding: str = "VALID") -> int:
    """The length of one spatial axis after a convolution."""
    return ((size - 1) if padding == "SAME" else (size - kernel_size)) // stride + 1


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _convolve(
    images: Array,
    kernel: Array,
    bias: Array | None,
    strides: tuple[int, int],
    padding: str,
    method: str,
    rectify: bool,
) -> Array:
    result, wide = float_types(images, kernel, bias)
    batch_shape = images.shape[:-3]
    images = images.reshape(math.prod(batch_shape), *images.shape[-3:])
    pads = tuple(lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], strides, padding))
    plan = Plan(images.shape, kernel.shape, strides, pads, rectify)
    method = "lax" if is_explicitly_sharded(images, kernel) else method
    compute: Any = functools.partial(_in_jax, plan, method)
    dtype = result
    if method != "lax" and native.applies(wide, images, kernel):
        plan = plan.cheapest(method)
        compute, dtype = native.operation(plan.forward, compute, plan.backward), wide
    outputs = compute(*jax.tree.map(lambda x: x.astype(dtype), (images, kernel, bias)))
    return outputs.astype(result).reshape(*batch_shape, *outputs.shape[1:])


def _in_jax(plan: Plan, method: str, images: Array, kernel: Array, bias: Array | None) -> Array:
    strides, (result, wide) = plan.strides, float_types(images)

    def with_lax(images: Array, kernel: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(images, kernel, strides, plan.pads, None, None, layout)

    def with_products(images: Array, kernel: Array) -> Array:
        images = jnp.pad(images.astype(wide), [(0, 0), *plan.pads, (0, 0)])
        use_winograd = method == "winograd" or (
            method == "auto"
            and winograd.cost(images.shape, kernel.shape, strides)
            < patches.cost(images.shape, kernel.shape, strides)
        )
        compute = winograd.convolve if use_winograd else patches.convolve
        return compute(images, kernel.astype(wide), strides).astype(result)

    if method == "lax" or jax.export.is_symbolic_dim(images.shape[0]) or not images.size:
        outputs = with_lax(images, kernel)
    elif method in ("winograd", "patches"):
        outputs = with_products(images, kernel)
    elif math.prod(images.shape[1:3]) > _MOST_PIXELS_FOR_PRODUCTS:
        outputs = with_lax(images, kernel)
    else:
        outputs = lax.platform_dependent(images, kernel, cpu=with_products, default=with_lax)
    if bias is not None:
        outputs += jnp.broadcast_to(bias, outputs.shape)
    return jax.nn.relu(outputs) if plan.rectify else outputs
