"""The Winograd (Toom-Cook) algorithm, for any kernel, stride and image size.

F(m, r) computes m outputs of an r-tap filter with m + r − 1 products instead of m·r:

    y = A [(G g) ⊙ (B d)]

It needs stride 1 and few taps. So each axis of the kernel is cut into segments: taps one stride
apart, five at most. A segment sees its own strided slice of the image at stride 1, and the results
add up. The 9×9 stride-2 convolution of the primary capsules becomes four, of 5 or 4 taps a side,
and takes 361 products for each pair of channels instead of 2,916.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

_MOST_TAPS = 5
# Rounding error grows quickly with the number of interpolation points.
MOST_POINTS = 10


class Segment(NamedTuple):
    """Taps of the kernel that are one stride apart."""

    first_tap: int
    taps: int


class Tiling(NamedTuple):
    """How one spatial axis is cut into tiles of outputs and segments of taps."""

    outputs: int
    stride: int
    tile: int
    segments: tuple[Segment, ...]

    @property
    def tiles(self) -> int:
        return math.ceil(self.outputs / self.tile)

    def points(self, segment: Segment) -> int:
        return self.tile + segment.taps - 1

    def taps_of(self, segment: Segment) -> slice:
        return self._strided(segment.first_tap, segment.taps)

    def inputs_of(self, segment: Segment) -> slice:
        return self._strided(segment.first_tap, self.outputs + segment.taps - 1)

    def _strided(self, first: int, count: int) -> slice:
        return slice(first, first + self.stride * (count - 1) + 1, self.stride)


def tilings(size: int, kernel_size: int, stride: int) -> list[Tiling]:
    """Every way to cut an axis of `size` pixels, its padding included."""
    phases = (np.arange(first, kernel_size, stride) for first in range(min(stride, kernel_size)))
    segments = tuple(
        Segment(int(taps[0]), len(taps))
        for phase in phases
        for taps in np.array_split(phase, math.ceil(len(phase) / _MOST_TAPS))
    )
    outputs = (size - kernel_size) // stride + 1
    largest = min(outputs, MOST_POINTS + 1 - max(segment.taps for segment in segments))
    return [Tiling(outputs, stride, tile, segments) for tile in range(1, largest + 1)]


@functools.cache
def transforms(outputs: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, G and B of F(outputs, taps), in float64.

    The interpolation points are the tangents of almost evenly spaced angles, which written as
    (cos, sin) stay bounded. They come in pairs, +t and −t, and an odd one out is 0.
    """
    if taps == 1:  # there is nothing to save, so nothing need be rounded
        return np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs)
    points = outputs + taps - 1
    positive = np.pi * np.arange(points - 1, 0, -2) / (2 * points)
    positive += 0.08 * np.sin(4 * positive)  # near the spacing that amplifies rounding the least
    angles = np.append(np.outer(positive, [1, -1]), [0] * (points % 2))[:, None]

    def vandermonde(size: int) -> np.ndarray:
        powers = np.arange(size)
        return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]

    return vandermonde(outputs).T, vandermonde(taps), np.linalg.inv(vandermonde(points)).T
