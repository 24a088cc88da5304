"""Masks, whose pixels name classes by an index, a grey level or a colour.

Each pixel is read as a *code*: its number, or `COLOUR` plus its red, green and blue bytes.
Codes are integers, unless the mask holds fractions. Those are kept to three decimals.
"""

import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from PIL import ExifTags, Image

from capsjax.data.formats import deep, images, npz, rasters
from capsjax.data.formats.parts import Drawn, paths_of
from capsjax.data.formats.placing import STORED, Placing, placing_of
from capsjax.data.formats.raw import contents, explaining
from capsjax.data.scans import dicom, volumes
from capsjax.errors import CapsjaxError

COLOUR = 1 << 40
_FORMATS = ("PNG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "JPEG")


class Mask(NamedTuple):
    """The codes, with an axis for each side, and those of its file's palette if it has one.

    Attributes:
        placing: how it lies on its example, unless that is pixel for pixel.
        pixels: its example.
        is_boolean: whether it was an array of true and false.
    """

    codes: np.ndarray
    palette: tuple[int, ...] = ()
    is_jpeg: bool = False
    placing: Placing | None = None
    pixels: np.ndarray | None = None
    is_boolean: bool = False


class Source(NamedTuple):
    """An example's file, if it has one, and how the run reads its masks.

    Attributes:
        frame: as for `placing_of`.
        is_plain: whether a mask's picture is only the colours that Pillow gives.
    """

    path: epath.Path | None = None
    how: volumes.How = volumes.How()
    frame: str | None = None
    is_plain: bool = False

    def __str__(self) -> str:
        return str(self.path or "its example")


_NO_FILE = Source()


def read(
    label: epath.Path | np.ndarray | Drawn, pixels: np.ndarray, source: Source = _NO_FILE
) -> Mask:
    """The mask of the example with these `pixels`."""
    mask = _as_shown(label, pixels, source)._replace(pixels=pixels)
    if isinstance(label, np.ndarray) and label.dtype == bool and label.size == mask.codes.size:
        mask = mask._replace(is_boolean=True)
    if (mask.codes.ndim, pixels.ndim) != (2, 3):
        return mask
    own, other = (
        images.orientation_of(x[0]) if x else 1 for x in map(paths_of, (label, source.path))
    )
    return mask._replace(placing=placing_of(mask.codes, pixels, (own, other), source.frame))


def _as_shown(label: epath.Path | np.ndarray | Drawn, pixels: np.ndarray, source: Source) -> Mask:
    if isinstance(label, Drawn):
        return Mask(label.codes(pixels, source))
    sides, name = pixels.ndim - 1, "an array of labels" if isinstance(label, np.ndarray) else label
    if sides == 3:
        values = volumes.read_mask(label, pixels.shape[:3], source.path, source.how).values
    elif isinstance(label, np.ndarray):
        values = label
    elif label.suffix.lower() == ".npy":
        values = npz.read_arrays(label)[npz.UNNAMED]
    else:
        with explaining(f"the mask {label}"):
            return _of_a_picture(contents(label), label, source.is_plain)
    if (sides, values.shape[2:], values.dtype) == (2, (4,), np.uint8) and values.max() > 1:
        return Mask(_through_alpha(values, name))
    return Mask(_codes(values, sides, name))


def name_of(code: float, palette: Sequence[int] = ()) -> str:
    """What the user calls a code.

    >>> name_of(255), name_of(COLOUR + 0xFF8000), name_of(COLOUR + 5, palette=[0, COLOUR + 5])
    ('255', '#ff8000', '1')
    """
    if code in palette:
        return str(palette.index(code))
    return f"#{int(code) - COLOUR:06x}" if code >= COLOUR else str(code).removesuffix(".0")


def code_of(name: str, palette: Sequence[int] = ()) -> float | None:
    """The reverse of `name_of`, or None if no mask could hold that."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", name):
        return int(packed(np.array(list(bytes.fromhex(name[1:])))))
    if re.fullmatch(r"-?[0-9]+", name):
        return palette[int(name)] if 0 <= int(name) < len(palette) else int(name)
    return float(name) if re.fullmatch(r"-?[0-9]*\.[0-9]+", name) else None


def channels(codes: np.ndarray) -> np.ndarray:
    """`[..., 3]` if any of the codes is a colour, and else `[..., 1]`."""
    if codes.max() < COLOUR:
        return codes[..., None].astype(np.float32)
    colours = (codes.astype(np.int64)[..., None] >> np.array([16, 8, 0])) & 255
    return np.where(codes[..., None] >= COLOUR, colours, codes[..., None]).astype(np.float32)


def packed(colours: np.ndarray) -> np.ndarray:
    """The codes of `[..., 3]`."""
    red, green, blue = np.moveaxis(colours.astype(np.int64), -1, 0)
    is_grey = (red == green) & (green == blue)
    return np.where(is_grey, red, COLOUR + (red << 16) + (green << 8) + blue)


def values_of(codes: Sequence[float], palette: Sequence[int] = ()) -> np.ndarray:
    """What each code is in the user's own masks: a number, or else a row of three bytes."""
    if palette and set(codes) <= set(palette):
        return np.array([palette.index(code) for code in codes], np.uint8)
    if max(codes) >= COLOUR:
        return np.array([list(_colour(code)) for code in codes], np.uint8)
    if any(code % 1 for code in codes):
        return np.array(codes, np.float32)
    fits = (
        x
        for x in (np.uint8, np.uint16, np.int32)
        if np.array_equal(np.array(codes).astype(x), codes)
    )
    return np.array(codes, next(fits, np.int64))


def encoded(
    values: np.ndarray, palette: Sequence[int], source: epath.Path | None, frame: str | None = None
) -> tuple[str, bytes]:
    """The suffix and the bytes of a mask's file, in a format that suits its picture's `source`.

    In the `frame` of stored pixels, it has those and the EXIF orientation of its photograph.
    """
    buffer = io.BytesIO()
    if not source or source.suffix.lower() == ".npy":
        np.save(buffer, values)
        return ".npy", buffer.getvalue()
    orientation = images.orientation_of(source) if frame == STORED else 1
    image = Image.fromarray(deep.unoriented(values, orientation))
    if palette and image.mode == "L":
        image.putpalette([byte for code in palette for byte in _colour(code)])
    tags = rasters.geography_of(source)
    is_tiff = bool(tags) or values.dtype.kind != "u"
    exif: Any = tags if is_tiff else Image.Exif()
    if orientation != 1:
        exif[ExifTags.Base.Orientation] = orientation
    if is_tiff:
        image.save(buffer, "TIFF", tiffinfo=exif)
    else:
        image.save(buffer, "PNG", exif=exif or None)
    return ".tif" if is_tiff else ".png", buffer.getvalue()


def _of_a_picture(data: bytes, path: epath.Path, is_plain: bool) -> Mask:
    if data[128:132] == b"DICM":
        values = dicom.read_picture(path)
    elif not is_plain and rasters.is_beyond_pillow(data):
        values = rasters.read(data, path, images.MOST_PIXELS).values
    else:
        images.check_size(image := Image.open(io.BytesIO(data), formats=_FORMATS), path)
        orientation = images.orientation(image)
        if image.mode == "P":
            mask = _of_a_palette(image)
            return mask._replace(codes=deep.oriented(mask.codes, orientation))
        if image.mode in ("LA", "RGBA") and not is_plain:
            rgba = deep.oriented(np.asarray(image.convert("RGBA")), orientation)
            return Mask(_through_alpha(rgba, path))
        is_grey = image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")
        plain = image.convert("L") if image.mode in ("1", "LA") else image
        values = deep.oriented(np.asarray(plain if is_grey else image.convert("RGB")), orientation)
        if rasters.is_shown_inverted(image) and not is_plain:
            values = 255 - values
    if values.dtype.kind == "f" and not is_plain:  # in a map, no data means no label
        values = np.where(np.abs(values) < 2**32, values, -1)
    return Mask(_codes(values, 2, path), is_jpeg=data.startswith(b"\xff\xd8"))


def _through_alpha(rgba: np.ndarray, source: object) -> np.ndarray:
    """What is transparent is background. If the colours name no classes, the opacity does."""
    if (rgba.sum(-1) == 1).all():  # a plane for each of four classes
        return rgba.argmax(-1)
    colours, alpha = packed(rgba[..., :3]), rgba[..., 3].astype(np.int64)
    is_flat = colours.min() == colours.max()
    is_seen = alpha > 0
    if alpha.min() == alpha.max():
        is_blank = not is_seen.any() and (is_flat or _is_a_photograph(colours, ~is_seen))
        return alpha if is_blank else colours
    seen = np.unique(colours[is_seen]).tolist()
    if seen in ([0], [255]) or _is_a_photograph(colours, is_seen):
        return alpha
    if alpha.min() > 0:  # an overlay, whose classes are drawn more or less faintly
        return alpha if is_flat else colours
    is_seen = 2 * alpha >= np.median(alpha[is_seen])
    is_black = is_seen & (colours == 0)
    if is_black.any() and np.count_nonzero(is_seen) < is_seen.size / 2:  # so it is no background
        if 255 in seen:
            raise CapsjaxError(
                f"The mask in {source} has black, white and transparent regions. Save it with no "
                "transparency, and the background in black."
            )
        colours = np.where(is_black, 255, colours)
    return colours * is_seen


def _is_a_photograph(colours: np.ndarray, where: np.ndarray) -> bool:
    """Whether there are many colours `where`, which change from pixel to pixel."""
    changes = (colours[1:] != colours[:-1])[where[1:] & where[:-1]]
    return bool(changes.sum() > changes.size / 2) and len(np.unique(colours[where])) > 16


def _of_a_palette(image: Image.Image) -> Mask:
    """Colours name the classes, as programs reorder palettes. If they cannot, the indices do."""
    indices = np.asarray(image).astype(np.int64)
    palette = packed(np.reshape(image.getpalette() or [], (-1, 3)))
    used = np.unique(indices)
    if used.max() >= len(palette) or len(set(palette[used])) < len(used):
        return Mask(indices)
    has_colours = palette.max() >= COLOUR
    return Mask(palette[indices], tuple(palette.tolist()) if has_colours else ())


def _codes(values: np.ndarray, sides: int, source: object) -> np.ndarray:
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise CapsjaxError(f"The mask in {source} must hold a finite number for each pixel.")
    if values.ndim > sides and values.shape[0] == 1 and values.shape[-1] > 4:
        values = values[0]
    if values.ndim == sides + 1:
        if values.shape[-1] == 1:
            values = values[..., 0]
        elif values.max() <= 1 and np.allclose(values.sum(-1), 1, atol=0.01):  # one for each class
            values = values.argmax(-1)
        elif values.shape[-1] == 3 and (values == values[..., :1]).all():
            values = values[..., 0]
        elif values.shape[-1] == 3 and values.min() >= 0 and values.max() <= 255:
            if values.max() <= 1 and (values % 1).any():
                raise CapsjaxError(f"The colours in {source} must be from 0 to 255, not 0 to 1.")
            values = packed(np.round(values * 1))
    if values.dtype.kind == "f" and ((values := values.astype(float).round(3) + 0) % 1).any():
        return values
    return values.astype(np.int64)


def _colour(code: float) -> bytes:
    return (int(code) - COLOUR).to_bytes(3) if code >= COLOUR else bytes([int(code)] * 3)
