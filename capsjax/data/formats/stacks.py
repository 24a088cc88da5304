"""TIFF files through tifffile, by the axes that ImageJ, OME or tifffile wrote into them."""

import contextlib
import io
import math
import struct
from typing import IO, Any, NamedTuple

import numpy as np
from etils import epath
from PIL import Image, ImageSequence

from capsjax.data.formats.raw import contents
from capsjax.data.scans.grids import Volume
from capsjax.errors import MissingExtra, import_extra

MOST_CHANNELS = 4
"""An axis that is no longer than this holds channels, unless the file says otherwise."""
_DESCRIPTION, _IMAGE_DEPTH = 270, 32997  # TIFF's tags
_MILLIMETRES = {"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1e3}
_MILLIMETRES |= dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1e-3)


class Layout(NamedTuple):
    """A file's shape, and tifffile's letter for each axis."""

    shape: tuple[int, ...]
    axes: str

    @property
    def depth(self) -> int | None:
        """The axis Z, or else that of time or of the pages. Every other axis holds channels."""
        deep = [k for k, axis in enumerate(self.axes) if axis in "ZTIQ" and self.shape[k] > 1]
        return max(deep, key=lambda k: (self.axes[k] == "Z", self.shape[k]), default=None)

    @property
    def as_volume(self) -> tuple[int, ...]:
        """`(D, H, W, C)`. A picture is one slice."""
        height, width = (self.shape[self.axes.index(axis)] for axis in "YX")
        depth = 1 if self.depth is None else self.shape[self.depth]
        return depth, height, width, math.prod(self.shape) // (depth * height * width)

    def values_in(self, tiff: Any) -> np.ndarray:
        """In that shape."""
        parts = tiff.series if math.prod(self.shape) > tiff.series[0].size else tiff.series[:1]
        values = np.stack([part.asarray() for part in parts]).reshape(self.shape)
        sides = [k for k in (self.depth, *map(self.axes.index, "YX")) if k is not None]
        return np.moveaxis(values, sides, range(len(sides))).reshape(self.as_volume)


def opened(file: IO[bytes]) -> Any:
    """tifffile's `TiffFile`."""
    return _tifffile().TiffFile(file)


def is_stack(path: epath.Path, by_pages: bool = False) -> bool:
    """Whether a TIFF file has slices. Pages that are channels or previews are none."""
    # Ordinary pictures are told without tifffile, which is optional.
    with contextlib.suppress(Exception), path.open("rb") as file:
        image: Any = Image.open(file, formats=["TIFF"])
        size, tags = image.size, dict(image.tag_v2)
        is_one_page = not image.is_animated or ImageSequence.Iterator(image)[1].size != size
        may_hold_more = _IMAGE_DEPTH in tags or "images=" in str(tags.get(_DESCRIPTION))
        if by_pages or (is_one_page and not may_hold_more):
            return not is_one_page
    try:
        with path.open("rb") as file:
            return layout_of(opened(file)).depth is not None
    except MissingExtra:
        raise
    except Exception:  # of a damaged file it cannot be told, so it fails by name when it is read
        return True


def read(path: epath.Path) -> Volume:
    """A stack, with its calibration."""
    with path.open("rb") as file:
        layout = layout_of(tiff := opened(file))
        if layout.depth is None:
            raise ValueError(f"it is one picture, whose axes are {layout.axes}")
        steps = _steps(tiff) if layout.axes[layout.depth] == "Z" else None

    def load() -> np.ndarray:
        with path.open("rb") as file:
            return layout.values_in(opened(file))

    is_colour = "S" in layout.axes
    return Volume(path, layout.as_volume, load, steps=steps, slices_first=True, is_colour=is_colour)


def read_pages(path: epath.Path) -> Volume:
    """Each page as a slice, whatever the file says of it."""
    image: Any = Image.open(io.BytesIO(contents(path)), formats=["TIFF"])
    shape = (image.n_frames, image.height, image.width, len(image.getbands()))
    return Volume(path, shape, lambda: np.stack([*map(np.asarray, ImageSequence.Iterator(image))]))


def encoded(values: np.ndarray, like: Volume, is_colour: bool) -> bytes:
    """A mask `[D, H, W, C]`, with the calibration of its stack."""
    options: dict[str, Any] = {"metadata": {"axes": "ZYXS" if is_colour else "ZCYX"}}
    if like.steps:
        depth, height, width = (1000 * step for step in like.steps)
        options["metadata"] |= {"spacing": depth, "unit": "um"}
        options["resolution"] = (1 / width, 1 / height)
    _tifffile().imwrite(
        buffer := io.BytesIO(),
        values if is_colour else np.moveaxis(values, 3, 1),
        imagej=values.dtype in ("u1", "u2", "f4"),
        photometric="rgb" if is_colour else "minisblack",
        compression="zlib",
        **options,
    )
    return buffer.getvalue()


def layout_of(tiff: Any) -> Layout:
    """From the header. Pages that were appended one at a time are slices."""
    first, *others = tiff.series
    # tifffile reads as far as it can, and only logs that the rest is missing.
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    (after,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    listed = (tiff.imagej_metadata or {}).get("images", 0) * first.keyframe.size
    if after or listed > first.size or (tiff.is_ome and any(page is None for page in first)):
        raise ValueError("it is cut short, or some of its pages are in other files")
    shape, axes = first.shape, first.axes
    # Of a bare array tifffile knew no axes, so a short one is taken for channels.
    if axes.endswith("QYX") and shape[-1] <= MOST_CHANNELS < shape[-3]:
        axes = f"{axes[:-3]}YXC"
    elif axes == "QYX" and shape[0] <= MOST_CHANNELS:
        axes = "CYX"
    alike = [x for x in others if (x.shape, x.dtype) == (shape, first.dtype)]
    if alike and {*axes} & {*"ZTIQ"}:
        raise ValueError(f"it holds {len(alike) + 1} stacks. Save each in a file of its own")
    if alike and len(alike) == len(others):
        return Layout((len(alike) + 1, *shape), f"I{axes}")
    return Layout(shape, axes)


def _steps(tiff: Any) -> list[float] | None:
    """In millimetres, if the stack was calibrated along all three axes."""
    if tiff.is_ome:
        images = _tifffile().xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
        keys = [f"PhysicalSize{axis}" for axis in "ZYX"]
        found = [(pixels.get(key, 0), pixels.get(f"{key}Unit", "µm")) for key in keys]
    else:
        about = tiff.imagej_metadata or {}
        sizes = [about.get("spacing", 1), *(1 / (x or 1) for x in tiff.pages[0].resolution[::-1])]
        units = (about.get(f"{axis}unit", about.get("unit")) for axis in "zyx")
        found = list(zip(sizes, units, strict=True))
    steps = [abs(float(size)) * _MILLIMETRES.get(unit, 0) for size, unit in found]
    return steps if all(steps) else None


def _tifffile() -> Any:
    return import_extra("tifffile", "Reading this kind of TIFF file")
