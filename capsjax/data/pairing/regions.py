"""Masks that are drawn from regions: outlines, run lengths, or a file for each."""

import base64
import dataclasses
import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from PIL import Image, ImageDraw

from capsjax.data.formats import masks
from capsjax.data.formats.parts import Drawn
from capsjax.data.formats.raw import explaining
from capsjax.errors import CapsjaxError

VOID = -1
Region = Callable[[np.ndarray, epath.Path | None], np.ndarray]
"""Given an example's pixels and its file, whether each pixel is inside."""
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # as LabelMe exports them


@dataclasses.dataclass(frozen=True, eq=False)
class Painted(Drawn):
    """Regions on a background of 0, each with its number.

    Attributes:
        size: the height and the width of the picture that they were drawn on, if that is known.
        is_in_order: whether later regions cover earlier ones. Otherwise smaller ones cover larger.
    """

    paths: tuple[epath.Path, ...]
    regions: Sequence[tuple[int, Region]] = ()
    size: tuple[int, ...] = ()
    is_in_order: bool = False

    def codes(self, pixels: np.ndarray, example: Any) -> np.ndarray:
        if self.size and self.size != pixels.shape[:-1]:
            raise _other_size(self, self.size, pixels, example)
        codes, areas = np.zeros(pixels.shape[:-1], np.int64), np.full(pixels.shape[:-1], np.inf)
        for code, region in self.regions:
            with explaining(f"the mask of {example} in {self}"):
                inside = region(pixels, example)
            area = 0 if self.is_in_order else inside.sum()
            inside = inside & (area <= areas)
            codes[inside], areas[inside] = code, area
        return codes


@dataclasses.dataclass(frozen=True)
class Voided(Drawn):
    """A mask in which one value marks the pixels that have no label."""

    paths: tuple[epath.Path, ...]
    value: int

    def codes(self, pixels: np.ndarray, example: Any) -> np.ndarray:
        codes = _read(self.paths[0], pixels, example).codes
        return np.where(codes == self.value, VOID, codes)


def of_file(path: epath.Path, pixels: np.ndarray, example: Any) -> np.ndarray:
    """What a mask marks. Among grey levels, the darker half is blur."""
    mask = _read(path, pixels, example)
    values = masks.channels(mask.codes).max(-1)
    return values > (127 if mask.is_jpeg or values.max() == 255 else 0)


def of_runs(
    starts: np.ndarray, lengths: np.ndarray, order: Any, pixels: np.ndarray, example: object = None
) -> np.ndarray:
    """Runs that start from 0, down the columns if `order` is F, and along the rows if it is C."""
    if pixels.ndim != 3:
        raise ValueError("runs do not say how a volume's axes lie. Save its mask as a volume")
    size = math.prod(pixels.shape[:-1])
    if len(starts) and (last := (starts + lengths).max()) > size:
        raise ValueError(f"its runs end at pixel {last:,} of {size:,}")
    steps = np.zeros(size + 1, np.int32)
    np.add.at(steps, starts, 1)
    np.add.at(steps, starts + lengths, -1)
    return (steps.cumsum()[:-1] > 0).reshape(pixels.shape[:-1], order=order)


def of_coco(segmentation: Any, pixels: np.ndarray, example: Any) -> np.ndarray:
    """Polygons, or the lengths of the runs outside and inside in turn, which may be compressed."""
    sides = pixels.shape[:-1]
    if isinstance(segmentation, list):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        return np.any([_polygon(np.reshape(x, (-1, 2)), sides) for x in polygons], 0)
    if (size := tuple(segmentation["size"])) != sides:
        raise _other_size("a run-length mask", size, pixels, example)
    counts = segmentation["counts"]
    counts = np.array(_decompressed(counts) if isinstance(counts, str) else counts, np.int64)
    if (counts < 0).any():
        raise ValueError("a run has a negative length")
    return of_runs((counts.cumsum() - counts)[1::2], counts[1::2], "F", pixels)


def of_labelme(shape: Mapping[str, Any], pixels: np.ndarray, example: object) -> np.ndarray:
    """One of LabelMe's shapes, whose edges are inside."""
    canvas = Image.new("L", pixels.shape[1::-1])
    pen, form = ImageDraw.Draw(canvas), shape.get("shape_type") or "polygon"
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if form in ("circle", "point"):
        (x, y), radius = points[0], math.dist(*points) if form == "circle" else _POINT_RADIUS
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], 1, 1)
    elif form == "rectangle":  # it may have been dragged from any corner
        pen.rectangle([*np.min(points, 0), *np.max(points, 0)], 1, 1)
    elif form in ("line", "linestrip"):
        pen.line(points, 1, _LINE_WIDTH)
    elif form == "mask":
        patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
        canvas.paste(patch.convert("L"), (int(points[0][0]), int(points[0][1])))
    elif form in ("polygon", "oriented_rectangle", "rotation"):
        pen.polygon(points, 1, 1)
    else:
        raise ValueError(f"a shape of the type '{form}' is no region")
    return np.asarray(canvas) > 0


def _polygon(corners: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres are inside. Pillow would add the outline, which COCO does not."""
    (x, y), (next_x, next_y) = corners.T, np.roll(corners, -1, 0).T
    centres = np.arange(sides[0])[:, None] + 0.5
    rows, edges = np.nonzero((y[None] < centres) != (next_y[None] < centres))
    crossings = x[edges] + (rows + 0.5 - y[edges]) * (next_x - x)[edges] / (next_y - y)[edges]
    flips = np.zeros((sides[0], sides[1] + 1), np.uint8)
    np.add.at(flips, (rows, np.floor(crossings + 0.5).clip(0, sides[1]).astype(int)), 1)
    return flips.cumsum(1, np.uint8)[:, :-1] % 2 == 1


def _decompressed(text: str) -> list[int]:
    """Each letter has 5 bits of a signed number. From the fourth on, those are differences."""
    counts: list[int] = []
    number = shift = 0
    for letter in text:
        bits = ord(letter) - 48
        number, shift = number | (bits & 31) << shift, shift + 5
        if not bits & 32:
            number -= (bits >> 4 & 1) << shift
            counts.append(number + (counts[-2] if len(counts) > 2 else 0))
            number = shift = 0
    return counts


def _read(path: epath.Path, pixels: np.ndarray, example: Any) -> masks.Mask:
    mask = masks.read(path, pixels, example)
    if mask.codes.shape != pixels.shape[:-1]:
        raise _other_size(path, mask.codes.shape, pixels, example)
    return mask


def _other_size(
    mask: object, size: Sequence[int], pixels: np.ndarray, example: object
) -> CapsjaxError:
    own, other = ("×".join(map(str, x)) for x in (size, pixels.shape[:-1]))
    return CapsjaxError(f"{mask} is for the size {own}, but {example} has {other}.")
