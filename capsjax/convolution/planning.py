"""Chooses the tiles of a native convolution, by a model of their cost in a core's cycles.

It knows nothing of the processor or the threads, so that every machine takes the same sums.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from capsjax.convolution.tiling import Segment, tilings

Shape = tuple[int, ...]

# The places that a chunk of tiles should have. Each chunk transforms the kernel again.
_PLACES_IN_CHUNK, _PLACES_IN_DIRECT_CHUNK = 64, 192
# One that would not stay in the caches has fewer.
_FEWEST_PLACES_IN_CHUNK, _CACHED_FLOATS, _MOST_FLOATS_IN_CHUNK = 30, 2**19, 2**22
_LONGEST_DIRECT_ROW, _MOST_DIRECT_ROWS = 64, 16
# With no more channels than this, or from one, the transforms cost all that they save.
_MOST_NARROW_CHANNELS = 8
# Cycles for a vector of eight floats: to copy it, to make a point, and to read it from a kernel.
_COPY, _POINT, _FROM_CACHE, _FROM_MEMORY = 2.5, 0.8, 2.0, 5.0
# A prepared kernel stays in the caches, or else is at most this many times the kernel itself.
_MOST_GROWTH = 3


class Cut(NamedTuple):
    """How an axis is cut into tiles of outputs and segments of taps."""

    outputs: int
    stride: int
    tile: int
    segments: tuple[Segment, ...]
    is_direct: bool

    @property
    def tiles(self) -> int:
        return math.ceil(self.outputs / self.tile)

    def transforms(self, segment: Segment) -> bool:
        """Whether Winograd's algorithm takes this segment. With one tap it would save nothing."""
        return not self.is_direct and segment.taps > 1

    def window(self, segment: Segment) -> int:
        """The samples of the images that a tile's segment reads."""
        advance = self.stride if self.is_direct and segment.taps > 1 else 1
        return (self.tile - 1) * advance + segment.taps


@dataclasses.dataclass(frozen=True)
class Plan:
    """A convolution of `[N, Z, H, W, C]` with `[z, h, w, C, O]`.

    Attributes:
        paddings: the zeros before each axis.
        is_prepared: whether the kernel is taken to the points beforehand.
    """

    images: Shape
    kernel: Shape
    paddings: Shape
    cuts: tuple[Cut, ...]
    is_prepared: bool

    @property
    def outputs(self) -> Shape:
        return (self.images[0], *(cut.outputs for cut in self.cuts), self.kernel[-1])

    @property
    def tiles(self) -> int:
        return self.images[0] * math.prod(cut.tiles for cut in self.cuts)

    @property
    def chunk(self) -> int:
        """The most tiles that a thread takes at a time."""
        places = math.prod(cut.tile for cut in self.cuts if cut.is_direct)
        is_direct = all(cut.is_direct for cut in self.cuts)
        wanted = _PLACES_IN_DIRECT_CHUNK if is_direct else _PLACES_IN_CHUNK
        window = math.prod(max(map(cut.window, cut.segments)) for cut in self.cuts)
        floats = window * sum(self.kernel[3:])
        wanted = min(wanted, max(_FEWEST_PLACES_IN_CHUNK, _CACHED_FLOATS * places // floats))
        return max(1, min(round(wanted / places), _MOST_FLOATS_IN_CHUNK // floats))

    @property
    def prepared_size(self) -> int:
        """The floats of the kernel at the points, with room for the widest vectors."""
        channels, features = self.kernel[3:]
        matrices = math.prod(
            sum(cut.window(x) if cut.transforms(x) else x.taps for x in cut.segments)
            for cut in self.cuts
        )
        return matrices * channels * (features + -features % 16)

    @property
    def multiply_adds(self) -> int:
        """Those of the forward products, which is the most of the arithmetic."""
        in_tile = math.prod(
            sum(cut.window(x) if cut.transforms(x) else cut.tile * x.taps for x in cut.segments)
            for cut in self.cuts
        )
        return self.tiles * in_tile * math.prod(self.kernel[3:])

    def cost(self) -> float:
        """Of the forward pass. The backward one takes about twice as long."""
        channels, features = self.kernel[3:]
        inward, outward = math.ceil(channels / 8), math.ceil(features / 8)
        chunks = max(1, round(self.tiles / self.chunk))
        places = self.tiles / chunks * math.prod(cut.tile for cut in self.cuts if cut.is_direct)
        # A product needs four rows to keep the multipliers busy.
        total = self.multiply_adds / features * outward / 2 * max(1, 4 / places)
        for segments in itertools.product(*(cut.segments for cut in self.cuts)):
            axes = [*zip(self.cuts, segments, strict=True)]
            points = [cut.window(x) if cut.transforms(x) else 0 for cut, x in axes]
            total += self.tiles * inward * _moving([cut.window(x) for cut, x in axes], points)
            total += self.tiles * outward * _moving([cut.tile for cut, _ in axes], points)
            if not self.is_prepared:
                total += chunks * channels * outward * _moving([x.taps for x in segments], points)
        read = self.prepared_size if self.is_prepared else math.prod(self.kernel)
        return total + chunks * read / 8 * (_FROM_CACHE if read <= _CACHED_FLOATS else _FROM_MEMORY)


@functools.lru_cache(1024)
def cheapest(
    images: Shape,
    kernel: Shape,
    strides: Shape,
    pads: tuple[tuple[int, int], ...],
    method: str,
    may_prepare: bool,
) -> Plan:
    """The best plan that `method` allows, for a convolution of one to three axes."""
    missing = 3 - len(strides)
    images, kernel = (images[0], *[1] * missing, *images[1:]), (*[1] * missing, *kernel)
    strides, pads = (*[1] * missing, *strides), (*[(0, 0)] * missing, *pads)
    sizes = [size + sum(pad) for size, pad in zip(images[1:4], pads, strict=True)]
    if method == "auto" and (kernel[3] == 1 or max(kernel[3:]) <= _MOST_NARROW_CHANNELS):
        method = "exact"
    choices = [_cuts(*axis, method) for axis in zip(sizes, kernel, strides, strict=False)]
    choices[0] = _cuts(sizes[0], kernel[0], strides[0], "exact")
    paddings = tuple(before for before, _ in pads)
    plans = [
        Plan(images, kernel, paddings, _with_direct_tiles(cuts), False)
        for cuts in itertools.product(*choices)
    ]
    most = max(_CACHED_FLOATS, _MOST_GROWTH * math.prod(kernel)) * may_prepare
    plans += [dataclasses.replace(x, is_prepared=True) for x in plans if x.prepared_size <= most]
    return min(plans, key=Plan.cost)


def _cuts(size: int, taps: int, stride: int, method: str) -> Iterator[Cut]:
    outputs = (size - taps) // stride + 1
    if method != "winograd" or taps == 1:
        yield Cut(outputs, stride, 1, (Segment(0, taps),), is_direct=True)
    if method in ("auto", "winograd") and taps > 1:
        yield from (Cut(*tiling, is_direct=False) for tiling in tilings(size, taps, stride))


def _with_direct_tiles(cuts: tuple[Cut, ...]) -> tuple[Cut, ...]:
    """Along a direct axis a tile is long, so that few pixels are copied twice."""
    room = _PLACES_IN_DIRECT_CHUNK if all(cut.is_direct for cut in cuts) else _PLACES_IN_CHUNK
    sized = []
    for cut, most in zip(cuts[::-1], (_LONGEST_DIRECT_ROW, *[_MOST_DIRECT_ROWS] * 2), strict=True):
        if cut.is_direct:
            tiles = math.ceil(cut.outputs / max(1, min(most, room)))
            cut = cut._replace(tile=math.ceil(cut.outputs / tiles))
            room //= cut.tile
        sized.append(cut)
    return tuple(sized[::-1])


def _moving(samples: list[int], points: list[int]) -> float:
    """The cycles that copy a box of `samples`, and take it to any `points` along each axis."""
    size = math.prod(samples)
    cycles = size * _COPY
    for count, made in zip(samples, points, strict=True):
        if made:
            size = size // count * made
            cycles += size * (count / 4 + _POINT)
    return cycles
