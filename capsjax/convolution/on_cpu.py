"""Plans a convolution for the native kernels, and calls them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from capsjax import native
from capsjax.convolution.tiling import MOST_POINTS, Tiling, tilings, transforms

Shape = tuple[int, ...]

# Sums over the pixels are taken in this many parts, so that as many threads can share them.
_PARTS = 16
_FEWEST_PIXELS_IN_PART = 96
_MOST_FLOATS_IN_PARTS = 2**19
# Winograd's transformed arrays are made this many channels at a time, in this much memory.
_BLOCK = 64
_WORKING_FLOATS = 2**20
_MOST_FLOATS_IN_BATCH_PARTS = 2**22

# Costs, in multiply-adds of a large product. They were chosen by comparing with timings.
_TRANSFORM_COST = 1.25  # of one multiply-add
_MEMORY_COST = 9  # of a number that passes through the shared cache
_CALL_COST = 800  # of starting a small product
# With no more channels than this, Winograd's transforms cost about all that it saves.
_MOST_NARROW_CHANNELS = 16


@dataclasses.dataclass(frozen=True)
class Plan:
    """A convolution's shapes and options. Without `tiling` it is a product of patches."""

    images: Shape
    kernel: Shape
    strides: tuple[int, int]
    pads: tuple[tuple[int, int], ...]
    rectify: bool
    tiling: tuple[Tiling, ...] | None = None

    @property
    def padded(self) -> list[int]:
        return [size + sum(pad) for size, pad in zip(self.images[1:3], self.pads, strict=True)]

    @property
    def outputs(self) -> Shape:
        axes = zip(self.padded, self.kernel, self.strides, strict=False)
        sides = [(size - taps) // stride + 1 for size, taps, stride in axes]
        return (self.images[0], *sides, self.kernel[3])

    def cheapest(self, method: str) -> "Plan":
        """This convolution by the best of the ways that `method` allows."""
        choices = [] if method == "winograd" else [self]
        is_wide = max(self.kernel[2:]) > _MOST_NARROW_CHANNELS
        if method == "winograd" or (method == "auto" and is_wide):
            axes = map(tilings, self.padded, self.kernel[:2], self.strides)
            choices += [dataclasses.replace(self, tiling=x) for x in itertools.product(*axes)]
        return min(choices, key=Plan._cost)

    def forward(self, images: Array, kernel: Array, bias: Array | None) -> Array:
        """The outputs, with the bias and any ReLU."""
        arrays = (images, kernel, bias)
        return self._call("outputs", self.outputs, self.kernel[2:], arrays, rectify=self.rectify)

    def backward(self, arguments: tuple, outputs: Array, d_outputs: Array) -> tuple:
        """The cotangents of `forward`'s arguments. XLA drops any that is not used."""
        images, kernel, bias = arguments
        d_bias = None
        if bias is not None or self.rectify:
            d_bias, d_outputs = self._through_bias(outputs, d_outputs)
        turned = (d_outputs, kernel.transpose(3, 0, 1, 2))
        d_images = self._call("image_gradient", self.images, self.kernel[:1:-1], turned)
        shape = (self._batch_parts or self._parts(math.prod(self.kernel)), *self.kernel)
        d_kernel = self._call("kernel_gradient", shape, self.kernel[2:], (images, d_outputs))
        return d_images, native.total(d_kernel), None if bias is None else d_bias

    def _through_bias(self, outputs: Array, d_outputs: Array) -> tuple[Array, Array]:
        features = self.kernel[3]
        d_bias, passed = native.call(
            "bias_gradient",
            [(self._parts(features), 1, features), outputs.shape if self.rectify else None],
            d_outputs,
            outputs if self.rectify else None,
            in_place={0: 1} if self.rectify else None,
        )
        return native.total(d_bias)[0], passed if self.rectify else d_outputs

    def _parts(self, floats: int) -> int:
        pixels = math.prod(self.outputs[:3])
        return max(
            1, min(_PARTS, pixels // _FEWEST_PIXELS_IN_PART, _MOST_FLOATS_IN_PARTS // floats)
        )

    def _call(
        self, name: str, result: Shape, channels: Shape, arrays: Sequence[Any], **options: Any
    ) -> Array:
        """`channels` are those of the kernel's last two axes, as this call has them."""
        (top, _), (left, _) = self.pads
        options |= {"row_stride": self.strides[0], "column_stride": self.strides[1]}
        options |= {"top": top, "left": left}
        if self.tiling is None:
            return native.call(f"patches_{name}", [result], *arrays, **options)[0]
        for axis, tiling in zip(("row", "column"), self.tiling, strict=True):
            options |= {f"{axis}_tile": tiling.tile, f"{axis}_segments": np.ravel(tiling.segments)}
        depth, block = channels[0], min(_BLOCK, channels[1])
        chunk = self._chunk(depth, block)
        matrices = ((chunk, depth), (depth, block), (chunk, block))
        floats = sum(_odd_lines(rows * _odd_lines(columns)) for rows, columns in matrices)
        results = [result, (self._most_points, floats) if self._batch_parts == 1 else None]
        options |= {"parts": self._batch_parts, "chunk": chunk, "block": block}
        arrays = (*arrays, *map(_matrices, self.tiling))
        return native.call(f"winograd_{name}", results, *arrays, **options)[0]

    @functools.cached_property
    def _tiles(self) -> int:
        return self.images[0] * math.prod(axis.tiles for axis in self.tiling or ())

    @functools.cached_property
    def _most_points(self) -> int:
        return math.prod(max(map(axis.points, axis.segments)) for axis in self.tiling or ())

    @property
    def _fewest_tiles(self) -> int:
        """Each chunk transforms the kernel again. With this many, that adds half to its work."""
        channels, features = self.kernel[2:]
        return math.ceil(2 * channels * features / (channels + features))

    @functools.cached_property
    def _batch_parts(self) -> int:
        """For Winograd: several, if threads can have parts of the batch to themselves."""
        if self.tiling is None:
            return 0
        kernels = _MOST_FLOATS_IN_BATCH_PARTS // math.prod(self.kernel)
        most = min(self.images[0], 2 * self._tiles // self._fewest_tiles, kernels)
        return next((parts for parts in (_PARTS, _PARTS // 2) if parts <= most), 1)

    def _chunk(self, depth: int, block: int) -> int:
        """The tiles that are transformed at a time."""
        tiles = math.ceil(self.images[0] / self._batch_parts) * self._tiles // self.images[0]
        most = max(self._fewest_tiles, _WORKING_FLOATS // self._most_points // (depth + block))
        return math.ceil(tiles / math.ceil(tiles / most))

    def _cost(self) -> float:
        channels, features = self.kernel[2:]
        if self.tiling is None:
            entries = math.prod(self.kernel[:3]) * (_whole_vectors(features) + _MEMORY_COST)
            return math.prod(self.outputs[:3]) * (entries + features * _MEMORY_COST)
        rows, columns = self.tiling
        chunks = math.ceil(self._tiles / self._chunk(channels, min(_BLOCK, features)))
        total = 0.0
        for row, column in itertools.product(rows.segments, columns.segments):
            points = (rows.points(row), columns.points(column))
            transform = functools.partial(_transform_cost, points)
            total += self._tiles * (
                math.prod(points) * channels * _whole_vectors(features)
                + transform(points, channels)
                + transform((rows.tile, columns.tile), features)
            )
            total += chunks * channels * transform((row.taps, column.taps), features)
        return total


def _transform_cost(points: Shape, samples: Shape, channels: int) -> float:
    """Of taking one tile from its samples to its points, or back."""
    arithmetic = points[0] * samples[1] * (samples[0] + points[1]) * _TRANSFORM_COST
    moved = (math.prod(points) + math.prod(samples)) * _MEMORY_COST
    calls = (points[0] + samples[1]) * math.ceil(channels / _BLOCK)
    return (arithmetic + moved) * _whole_vectors(channels) + calls * _CALL_COST


def _whole_vectors(channels: int) -> int:
    return channels + -channels % 16


def _odd_lines(floats: int) -> int:
    """As `winograd.cc` pads its matrices: to an odd number of cache lines."""
    return (math.ceil(floats / 16) | 1) * 16


def _matrices(tiling: Tiling) -> np.ndarray:
    """For each segment, the matrices `[points, samples]` of images, kernel and outputs."""
    matrices = np.zeros((len(tiling.segments), 3, MOST_POINTS, MOST_POINTS), np.float32)
    for three, segment in zip(matrices, tiling.segments, strict=True):
        a, g, b = transforms(tiling.tile, segment.taps)
        for padded, matrix in zip(three, (b, g, a.T), strict=True):
            padded[: len(matrix), : matrix.shape[1]] = matrix
    return matrices
