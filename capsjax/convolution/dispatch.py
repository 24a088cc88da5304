"""Chooses how to compute a convolution, from the hardware and the shapes."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax.convolution import patches, winograd
from capsjax.precision import float_types

METHODS = ("auto", "exact", "winograd", "patches", "lax")
"""The values of `convolve`'s `method`, and of a layer's `convolution`."""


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
            some 1e-5 instead of 1e-7. "winograd", "patches" and "lax" force one method.

    Returns:
        `[..., H', W', O]`.

    >>> convolve(jnp.ones((2, 20, 20, 3)), jnp.ones((9, 9, 3, 5)), stride=2).shape
    (2, 6, 6, 5)
    """
    images, kernel = jnp.asarray(images), jnp.asarray(kernel)
    strides = (stride, stride) if isinstance(stride, int) else (stride[0], stride[1])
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
    return _convolve(images, kernel, strides, padding, method)


def output_size(size: int, kernel_size: int, stride: int, padding: str = "VALID") -> int:
    """The length of one spatial axis after a convolution."""
    return ((size - 1) if padding == "SAME" else (size - kernel_size)) // stride + 1


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _convolve(
    images: Array, kernel: Array, strides: tuple[int, int], padding: str, method: str
) -> Array:
    result, wide = float_types(images, kernel)
    batch_shape = images.shape[:-3]
    images, kernel = images.reshape(-1, *images.shape[-3:]).astype(result), kernel.astype(result)
    pads = lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], strides, padding)

    def with_lax(images: Array, kernel: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(images, kernel, strides, pads, dimension_numbers=layout)

    def with_products(images: Array, kernel: Array) -> Array:
        images = jnp.pad(images.astype(wide), [(0, 0), *pads, (0, 0)])
        use_winograd = method == "winograd" or (
            method == "auto"
            and winograd.cost(images.shape, kernel.shape, strides)
            < patches.cost(images.shape, kernel.shape, strides)
        )
        compute = winograd.convolve if use_winograd else patches.convolve
        return compute(images, kernel.astype(wide), strides).astype(result)

    if method == "lax" or jax.export.is_symbolic_dim(images.shape[0]) or not images.size:
        outputs = with_lax(images, kernel)
    elif method in ("auto", "exact"):
        outputs = lax.platform_dependent(images, kernel, cpu=with_products, default=with_lax)
    else:
        outputs = with_products(images, kernel)
    return outputs.reshape(*batch_shape, *outputs.shape[1:])
