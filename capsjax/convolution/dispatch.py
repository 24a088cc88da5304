"""Chooses how to compute a convolution, from the hardware and the shapes."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from capsjax import native
from capsjax.convolution import patches, winograd
from capsjax.convolution.axes import AXES, Sizes, per_axis
from capsjax.convolution.folding import Folding, Pads
from capsjax.convolution.maps import Deferred, channel_sums, deferred
from capsjax.convolution.on_cpu import NativeConvolution, Operands
from capsjax.convolution.planning import Shape, cheapest
from capsjax.precision import float_types

METHODS = ("auto", "exact", "winograd", "patches", "lax")
"""The values of `convolve`'s `method`, and of a layer's `convolution`."""
# In JAX, the other methods take several times the memory of an image, too much for a large one.
_MOST_PIXELS_FOR_PRODUCTS = 256 * 256
fixed_kernels: Any = jax.make_user_context(False)
"""`with fixed_kernels(True):` promises that all that depends on the kernels alone is computed only
once. A CPU may then prepare them, by an operation of their own."""


def convolve(
    images: ArrayLike,
    kernel: ArrayLike,
    stride: Sizes = 1,
    padding: str | int = "VALID",
    *,
    method: str = "auto",
) -> Array:
    """The convolution of deep learning (a cross-correlation), as `lax.conv` computes it.

    The kernel's rank sets the number of spatial axes: one, two or three.

    Args:
        images: signals `[..., L, C]`, images `[..., H, W, C]` or volumes `[..., Z, H, W, C]`.
        kernel: `[l, C, O]`, `[h, w, C, O]` or `[z, h, w, C, O]`.
        stride: for all axes, or for each.
        padding: "VALID", "SAME", or the number of zeros at both ends of each axis.
        method: "auto" is `lax.conv` on an accelerator, and on a CPU the cheaper of "winograd" and
            "patches". "exact" is the same without Winograd, whose relative error in float32 is
            some 1e-5 instead of 1e-7, and which spreads a NaN over a tile of up to 10×10 outputs.
            "winograd", "patches" and "lax" force one method.

    Returns:
        `[..., H', W', O]`, or the like for a signal or a volume.

    >>> convolve(jnp.ones((2, 20, 20, 3)), jnp.ones((9, 9, 3, 5)), stride=2).shape
    (2, 6, 6, 5)
    >>> convolve(jnp.ones((4, 8, 8, 1)), jnp.ones((3, 3, 3, 1, 5)), (1, 2, 2), "SAME").shape
    (4, 4, 4, 5)
    """
    operands = Operands(deferred(images), jnp.asarray(kernel))
    return fused_convolution(operands, stride, padding, method=method)[0]


def fused_convolution(
    operands: Operands,
    stride: Sizes,
    padding: str | int,
    *,
    method: str,
    rectify: bool = False,
    with_moments: bool = False,
) -> tuple[Array, Array | None]:
    """`relu(convolve(images, kernel) + bias + skip)`, and its moments. A CPU makes one pass.

    The moments are each channel's mean and mean square. Only outputs without a skip have them.
    """
    images, kernel = operands.images.values, operands.kernel
    dimensions = kernel.ndim - 2
    if dimensions not in AXES:
        raise ValueError(f"Expected a kernel [*taps, C, O] of 1 to 3 axes, but got {kernel.shape}.")
    if images.ndim <= dimensions or images.shape[-1] != kernel.shape[-2]:
        names = AXES[dimensions]
        raise ValueError(
            f"Expected images [..., {names}, C] and a kernel [{names.lower()}, C, O], "
            f"but got {images.shape} and {kernel.shape}."
        )
    strides = per_axis(stride, dimensions, "stride")
    if method not in METHODS:
        raise ValueError(f"`method` must be one of {METHODS}, but got {method!r}.")
    pads = pads_of(images.shape[-dimensions - 1 : -1], kernel.shape[:-2], strides, padding)
    axes = zip(images.shape[-dimensions - 1 : -1], pads, kernel.shape, strict=False)
    if any(size + sum(pad) < taps for size, pad, taps in axes):
        raise ValueError(f"Images {images.shape} are smaller than the kernel {kernel.shape}.")
    if with_moments and operands.skip is not None:
        raise ValueError("A convolution with a skip gives no moments.")
    options = _Options(Folding(strides, pads), method, rectify, with_moments)
    # Inside a call of its own, the preparation of a kernel could not be taken out.
    return (_convolve if fixed_kernels.value else _compiled_convolve)(operands, options)


def pads_of(sides: Shape, taps: Shape, strides: Shape, padding: str | int) -> Pads:
    """The zeros before and after each axis."""
    if padding in ("VALID", "SAME"):
        return tuple(lax.padtype_to_pads(sides, taps, strides, padding))
    if type(padding) is not int or padding < 0:
        raise ValueError(f"`padding` must be 'VALID', 'SAME' or a number, but got {padding!r}.")
    return ((padding, padding),) * len(sides)


def output_size(size: int, kernel_size: int, stride: int, padding: str = "VALID") -> int:
    """The length of one spatial axis after a convolution."""
    return ((size - 1) if padding == "SAME" else (size - kernel_size)) // stride + 1


class _Options(NamedTuple):
    folding: Folding
    method: str
    rectify: bool
    with_moments: bool


def _convolve(operands: Operands, options: _Options) -> tuple[Array, Array | None]:
    (images, kernel, bias, skip), (folding, method, *_) = operands, options
    result, wide = float_types(images.values, kernel, bias, skip)
    batch_axes = images.values.ndim - len(folding.strides) - 1
    is_native = method != "lax" and native.applies(wide, images.values, kernel)
    dtype = wide if is_native else result
    affine = None if images.affine is None else images.affine.astype(wide)
    operands = Operands(
        Deferred(images.values.astype(dtype), affine, images.rectify),
        *jax.tree.map(lambda x: x.astype(dtype), (kernel, bias, skip)),
    )

    def natively(operands: Operands, may_prepare: bool = False) -> NativeConvolution:
        shapes = operands.images.shape, kernel.shape, folding.strides, folding.pads
        plan = cheapest(*shapes, method, may_prepare)
        return NativeConvolution(plan, options.rectify, options.with_moments)

    twin = functools.partial(_in_jax, options)
    may_prepare = is_native and fixed_kernels.value and batch_axes == 1
    if may_prepare and (convolution := natively(operands, True)).plan.is_prepared:
        outputs, sums = _with_prepared_kernel(convolution, twin, operands)
    else:
        outputs, sums = native.operation(
            (lambda x: natively(x).forward(x)) if is_native else None,
            twin,
            lambda arguments, *rest: natively(*arguments).backward(arguments, *rest),
            split=native.Split((Operands(images.split, False, False, True),), (True, False)),  # type: ignore[arg-type]
        )(operands, batch_axes=batch_axes)
    return outputs.astype(result), None if sums is None else sums / math.prod(outputs.shape[:-1])


_compiled_convolve = jax.jit(_convolve, static_argnums=1)


def _with_prepared_kernel(
    convolution: NativeConvolution, twin: Callable[[Operands], Any], operands: Operands
) -> Any:
    size = convolution.plan.prepared_size
    prepare = native.operation(convolution.prepare, lambda x: jnp.zeros_like(x, shape=size))
    forward = native.operation(convolution.forward, lambda operands, _: twin(operands))
    return forward(operands, prepare(operands.kernel))


def _in_jax(options: _Options, operands: Operands) -> tuple[Array, Array | None]:
    (folding, method, rectify, with_moments), (_, kernel, bias, skip) = options, operands
    images = operands.images.in_jax()
    result, wide = float_types(images)

    def with_lax(images: Array, kernel: Array) -> Array:
        axes = "DHW"[-len(folding.strides) :]
        layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
        return lax.conv_general_dilated(
            images, kernel, folding.strides, folding.pads, dimension_numbers=layout
        )

    def with_products(images: Array, kernel: Array) -> Array:
        strides, pads = folding.planar
        planes, kernel = folding.fold(images.astype(wide), kernel.astype(wide))
        planes = jnp.pad(planes, [(0, 0), *pads, (0, 0)])
        use_winograd = method == "winograd" or (
            method == "auto"
            and winograd.cost(planes.shape, kernel.shape, strides)
            < patches.cost(planes.shape, kernel.shape, strides)
        )
        compute = winograd.convolve if use_winograd else patches.convolve
        return folding.unfold(compute(planes, kernel, strides), len(images)).astype(result)

    if method == "lax" or jax.export.is_symbolic_dim(images.shape[0]) or not images.size:
        outputs = with_lax(images, kernel)
    elif method in ("winograd", "patches"):
        outputs = with_products(images, kernel)
    elif math.prod(images.shape[1:-1]) > _MOST_PIXELS_FOR_PRODUCTS:
        outputs = with_lax(images, kernel)
    else:
        outputs = lax.platform_dependent(images, kernel, cpu=with_products, default=with_lax)
    if bias is not None:
        outputs += jnp.broadcast_to(bias, outputs.shape)
    outputs = Deferred(outputs, None, rectify).in_jax(skip)
    return outputs, channel_sums(outputs) if with_moments else None
