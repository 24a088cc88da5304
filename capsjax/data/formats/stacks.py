"""TIFF stacks, by the axes that ImageJ, OME or tifffile wrote into them."""

import contextlib
import io
import math
import struct
from typing import Any

import numpy as np
from etils import epath
from PIL import Image, ImageSequence

from capsjax.data.formats.grids import Volume
from capsjax.data.formats.raw import contents
from capsjax.errors import MissingExtra, import_extra

MOST_CHANNELS = 4
"""A last axis that is no longer than this holds channels, unless the file says otherwise."""
_DESCRIPTION, _IMAGE_DEPTH = 270, 32997  # TIFF's tags
_MILLIMETRES = {"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1e3}
_MILLIMETRES |= dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1e-3)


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
            return _layout(_tifffile().TiffFile(file))[1] is not None
    except MissingExtra:
        raise
    except Exception:  # of a damaged file it cannot be told, so it fails by name when it is read
        return True


def read(path: epath.Path) -> Volume:
    """Its depth is Z, or else time or the pages. Every other axis holds channels."""
    with path.open("rb") as file:
        tiff = _tifffile().TiffFile(file)
        (shape, axes), depth = _layout(tiff)
        if depth is None:
            raise ValueError(f"it is one picture, whose axes are {axes}")
        steps = _steps(tiff) if axes[depth] == "Z" else None
    order = [depth, axes.index("Y"), axes.index("X")]
    sides = [shape[k] for k in order]

    def load() -> np.ndarray:
        with path.open("rb") as file:
            found = _tifffile().TiffFile(file).series
            parts = found if math.prod(shape) > found[0].size else found[:1]
            values = np.stack([part.asarray() for part in parts]).reshape(shape)
        return np.moveaxis(values, order, range(3))

    shaped = (*sides, math.prod(shape) // math.prod(sides))
    return Volume(shaped, load, steps=steps, slices_first=True, is_colour="S" in axes)


def read_pages(path: epath.Path) -> Volume:
    """Each page as a slice, whatever the file says of it."""
    image: Any = Image.open(io.BytesIO(contents(path)), formats=["TIFF"])
    shape = (image.n_frames, image.height, image.width, len(image.getbands()))
    return Volume(shape, lambda: np.stack([np.asarray(x) for x in ImageSequence.Iterator(image)]))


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


def _layout(tiff: Any) -> tuple[tuple[tuple[int, ...], str], int | None]:
    """The shape and the axes, and which of those is the depth."""
    first, *others = tiff.series
    # tifffile reads as far as it can, and only logs that the rest is missing.
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    (after,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    listed = (tiff.imagej_metadata or {}).get("images", 0) * first.keyframe.size
    if after or listed > first.size or (tiff.is_ome and any(page is None for page in first)):
        raise ValueError("it is cut short, or some of its pages are in other files")
    shape, axes = first.shape, first.axes
    if axes.endswith("QYX") and shape[-1] <= MOST_CHANNELS < shape[-3]:
        axes = f"{axes[:-3]}YXC"  # an array with its channels last, of which tifffile knew nothing
    alike = [x for x in others if x.shape == shape]
    if alike and {*axes} & {*"ZTIQ"}:
        raise ValueError(f"it holds {len(alike) + 1} stacks. Save each in a file of its own")
    if alike and len(alike) == len(others):  # the pages were appended one at a time
        shape, axes = (len(alike) + 1, *shape), f"I{axes}"
    deep = [k for k, axis in enumerate(axes) if axis in "ZTIQ" and shape[k] > 1]
    return (shape, axes), max(deep, key=lambda k: (axes[k] == "Z", shape[k]), default=None)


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
    return import_extra("tifffile", "Reading a TIFF stack")
