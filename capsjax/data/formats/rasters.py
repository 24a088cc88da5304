"""TIFF files of one plane, with every band and in any type of number."""

import contextlib
import io
import math
import re
from collections.abc import Mapping
from typing import IO, Any

from etils import epath
from PIL import Image, TiffImagePlugin

from capsjax.data.formats import stacks
from capsjax.data.formats.deep import Bands, DeepPicture, oriented
from capsjax.data.formats.raw import check_room

Tags = Mapping[int, Any]
PAGES = "capsjax_pages"
"""The key of a picture's `info` that has its file's number of pages."""
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_BITS, _COMPRESSION, _PHOTOMETRIC, _DESCRIPTION, _ORIENTATION = 258, 259, 262, 270, 274
_SAMPLES, _PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT, _NO_DATA = 277, 284, 338, 339, 42113
_GEOGRAPHY = (33550, 33922, 34264, 34735, 34736, 34737)
_COLOURS = {2: 3, 5: 4, 6: 3, 8: 3}  # by the photometric: RGB, CMYK, YCbCr and Lab
_ALPHAS = ((1,), (2,))
_USUAL_COMPRESSIONS = {*range(1, 9), 32773, 32946}
_DEEP_GREYS = {(12, 1), (16, 1), (16, 2), (32, 2), (32, 3)}  # the bits and their format
# How ImageJ, OME and tifffile say that further pages may be channels.
_HAS_AXES = re.compile(r'\bchannels=(?!1\b)|\bSizeC="(?!1")|^\{"shape": \[\d+, \d+, ')
_MOST_UNNAMED_BANDS = 32


def tags_of(file: IO[bytes]) -> TiffImagePlugin.ImageFileDirectory_v2:
    """Those of the first page. There are none unless it is a TIFF file."""
    with contextlib.suppress(Exception):  # whoever reads the pixels names the damage
        head = file.read(16)
        tags = TiffImagePlugin.ImageFileDirectory_v2(head if head[2] == ord("+") else head[:8])
        file.seek(tags.next)
        tags.load(file)
        return tags
    return TiffImagePlugin.ImageFileDirectory_v2()


def is_beyond_pillow(data: bytes) -> bool:
    """Whether it is a TIFF file that Pillow would refuse, cut down or read wrongly."""
    if not data.startswith(SIGNATURES[:3]):
        return data.startswith(SIGNATURES)
    if not (tags := tags_of(io.BytesIO(data))):
        return False
    compression, samples = tags.get(_COMPRESSION, 1), tags.get(_SAMPLES, 1)
    number = max(tags.get(_BITS, (1,))), tags.get(_SAMPLE_FORMAT, (1,))[0]
    has_axes = samples == 1 and tags.next and _HAS_AXES.search(str(tags.get(_DESCRIPTION)))
    if has_axes or compression not in _USUAL_COMPRESSIONS:
        return True
    if number[0] > 8 or number[1] != 1:
        is_swapped = data.startswith(b"MM") and compression != 1
        return samples > 1 or is_swapped or number not in _DEEP_GREYS
    extra = samples - _COLOURS.get(tags.get(_PHOTOMETRIC, 1), 1)
    is_alpha = tags.get(_EXTRA_SAMPLES) in _ALPHAS and tags.get(_PLANAR, 1) == 1
    return extra > 1 or (extra == 1 and not is_alpha)


def read(data: bytes, name: Any, most_pixels: int) -> DeepPicture:
    """Upright, by the file's own axes. Of slices or times, it is the first."""
    with stacks.opened(io.BytesIO(data)) as file:
        layout, page = stacks.layout_of(file), file.series[0].keyframe
        if layout.axes == "QYX" and min(layout.shape) <= _MOST_UNNAMED_BANDS:  # a bare array
            layout = layout._replace(axes="YXC" if layout.shape[2] == min(layout.shape) else "CYX")
        if math.prod(layout.as_volume[1:3]) > most_pixels:
            raise Image.DecompressionBombError(f"it has more than {most_pixels:,} pixels")
        check_room(name, math.prod(layout.shape) * page.dtype.itemsize, 0)
        stack = layout.values_in(file)
        tags = {code: page.tags.valueof(code) for code in (_ORIENTATION, _NO_DATA)}
        has_alpha = tuple(page.extrasamples) in _ALPHAS or (
            (page.photometric, page.samplesperpixel, page.extrasamples) == (2, 4, ())
        )
    if stack.dtype.kind not in "biuf":
        raise ValueError(f"it holds {stack.dtype} values")
    values = oriented(stack[0], tags[_ORIENTATION] or 1)
    values = values.astype({"bool": "u1", "float16": "f4"}.get(stack.dtype.name, stack.dtype.name))
    facts: Any = {"info": {PAGES: len(stack)}, "no_data": no_data_of(tags)}
    if values.shape[2] == 1:
        return DeepPicture(values[..., 0], **facts)
    return Bands(values, has_alpha=has_alpha and values.shape[2] in (2, 4), **facts)


def no_data_of(tags: Tags) -> tuple[float, ...]:
    """The value that GDAL's tag names, if there is one."""
    with contextlib.suppress(ValueError):
        return (float(str(tags.get(_NO_DATA)).replace(",", ".")),)
    return ()


def has_straight_alpha(tags: Tags) -> bool:
    """GDAL and tifffile call any fourth band so, unless they are told not to."""
    return tags.get(_EXTRA_SAMPLES) == (2,)


def is_shown_inverted(image: Image.Image) -> bool:
    """Whether Pillow gives white for a stored 0. ImageJ and tifffile save binary masks so."""
    return image.mode in ("1", "L") and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0


def geography_of(path: epath.Path) -> TiffImagePlugin.ImageFileDirectory_v2:
    """The tags that put a GeoTIFF on the map."""
    kept = TiffImagePlugin.ImageFileDirectory_v2()
    with contextlib.suppress(OSError), path.open("rb") as file:
        for code in (tags := tags_of(file)).keys() & _GEOGRAPHY:
            kept.tagtype[code] = tags.tagtype[code]
            kept[code] = tags[code]
    return kept
