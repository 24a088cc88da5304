"""Winograd's algorithm in JAX, for a CPU where the native kernels do not apply.

Arrays are `[positions, batch, channels]`, so that every transform is a plain matrix product, and
automatic differentiation gives a backward pass of the same form.
"""

import functools
import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.convolution.patches import MEMORY_COST, Shape
from capsjax.convolution.tiling import Segment, Tiling, tilings, transforms

_FULL = lax.Precision.HIGHEST


def convolve(images: Array, kernel: Array, strides: tuple[int, int]) -> Array:
    """Convolves `[B, H, W, C]` with `[h, w, C, O]`, without padding."""
    rows, columns = _plan(images.shape, kernel.shape, strides)
    batch, features = len(images), kernel.shape[-1]
    images = images.transpose(1, 2, 0, 3)

    def convolve_segment(segments: tuple[Segment, Segment], taps: Array) -> Array:
        row, column = segments
        a, g, b = zip(
            transforms(rows.tile, row.taps), transforms(columns.tile, column.taps), strict=True
        )
        inputs = images[rows.inputs_of(row), columns.inputs_of(column)]
        tiles = _tiles(inputs, rows, columns, (rows.points(row), columns.points(column)))
        products = jnp.matmul(
            _transform_each_axis(*b, tiles), _transform(np.kron(*g), taps), precision=_FULL
        )
        return _transform(np.kron(*a), products)

    segments = list(itertools.product(rows.segments, columns.segments))
    parts = map(convolve_segment, segments, _kernel_segments(kernel, rows, columns))
    outputs = functools.reduce(jnp.add, parts)
    outputs = outputs.reshape(rows.tile, columns.tile, rows.tiles, columns.tiles, batch, features)
    outputs = outputs.transpose(4, 2, 0, 3, 1, 5)
    outputs = outputs.reshape(batch, rows.tiles * rows.tile, -1, features)
    return outputs[:, : rows.outputs, : columns.outputs]


def cost(images: Shape, kernel: Shape, strides: tuple[int, int]) -> float:
    """An estimate of the time, in multiply-adds."""
    return _cost(images, kernel, _plan(images, kernel, strides))


def _cost(images: Shape, kernel: Shape, axes: tuple[Tiling, Tiling]) -> float:
    rows, columns = axes
    channels, features = kernel[2:]
    tiles = images[0] * rows.tiles * columns.tiles
    total = 0
    for row, column in itertools.product(rows.segments, columns.segments):
        points = rows.points(row) * columns.points(column)
        per_point = (
            tiles * channels * 6 * MEMORY_COST
            + channels * features * (row.taps * column.taps + 2 * MEMORY_COST)
            + tiles * channels * features
            + tiles * features * (rows.tile * columns.tile + 2 * MEMORY_COST)
        )
        total += points * per_point
    return total


def _plan(images: Shape, kernel: Shape, strides: tuple[int, int]) -> tuple[Tiling, Tiling]:
    """The cheapest tiling. Small batches get small tiles, which have less kernel to transform."""
    rows, columns = (tilings(images[1 + axis], kernel[axis], strides[axis]) for axis in (0, 1))
    return min(itertools.product(rows, columns), key=functools.partial(_cost, images, kernel))


def _kernel_segments(kernel: Array, rows: Tiling, columns: Tiling) -> list[Array]:
    """Each pair of segments' taps, `[taps, C, O]`. One gather has a cheaper gradient than many."""
    numbers = np.arange(math.prod(kernel.shape[:2])).reshape(kernel.shape[:2])
    groups = [
        numbers[rows.taps_of(row), columns.taps_of(column)].ravel()
        for row, column in itertools.product(rows.segments, columns.segments)
    ]
    flat = kernel.reshape(-1, *kernel.shape[2:])
    grouped = flat.at[np.concatenate(groups)].get(mode="promise_in_bounds", unique_indices=True)
    return jnp.split(grouped, np.cumsum([len(group) for group in groups[:-1]], dtype=int).tolist())


def _tiles(inputs: Array, rows: Tiling, columns: Tiling, points: tuple[int, int]) -> Array:
    """Cuts `[H, W, B, C]` into overlapping tiles, `[points, tiles · B, C]`."""
    if rows.tiles > 1 or columns.tiles > 1:
        padding = [(0, axis.tiles * axis.tile - axis.outputs) for axis in (rows, columns)]
        inputs = jnp.pad(inputs, [*padding, (0, 0), (0, 0)])
        row, column = (
            np.arange(count)[:, None] + axis.tile * np.arange(axis.tiles)
            for axis, count in zip((rows, columns), points, strict=True)
        )
        positions = row[:, None, :, None] * inputs.shape[1] + column[None, :, None, :]
        flat = inputs.reshape(-1, *inputs.shape[2:])
        inputs = flat.at[positions.ravel()].get(mode="promise_in_bounds")
    return inputs.reshape(math.prod(points), -1, inputs.shape[-1])


def _transform(matrix: np.ndarray, array: Array) -> Array:
    # Flattened, because XLA transposes the operands of a higher-rank product's gradient.
    flat = array.reshape(len(array), -1)
    product = jnp.matmul(matrix.astype(array.dtype), flat, precision=_FULL)
    return product.reshape(-1, *array.shape[1:])


def _transform_each_axis(for_rows: np.ndarray, for_columns: np.ndarray, array: Array) -> Array:
    """`_transform` by the Kronecker product of two square matrices, in a fifth of the work."""
    half_done = _transform(for_rows, array.reshape(len(for_rows), len(for_columns), -1))
    repeated = np.broadcast_to(for_columns, (len(for_rows), *for_columns.shape))
    return jnp.matmul(repeated.astype(array.dtype), half_done, precision=_FULL).reshape(array.shape)
