"""Masks, whose pixels name classes by an index, a grey level or a colour.

Each pixel is read as a *code*: its number, or `COLOUR` plus its red, green and blue bytes.
Codes are integers, unless the mask holds fractions. Those are kept to three decimals.
"""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from PIL import Image, ImageOps

from capsjax.data.formats import npz, volumes
from capsjax.data.formats.parts import Drawn
from capsjax.data.formats.raw import contents, explaining
from capsjax.errors import CapsjaxError

COLOUR = 1 << 40
_FORMATS = ("PNG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "JPEG")


class Mask(NamedTuple):
    """The codes, with an axis for each side, and those of its file's palette if it has one."""

    codes: np.ndarray
    palette: tuple[int, ...] = ()
    is_jpeg: bool = False


def read(
    label: epath.Path | np.ndarray | Drawn, pixels: np.ndarray, example: epath.Path | None = None
) -> Mask:
    """The mask of the example with these `pixels`, which is in the file `example`."""
    sides = pixels.ndim - 1
    if isinstance(label, Drawn):
        return Mask(label.codes(pixels, example))
    if isinstance(label, np.ndarray):
        return Mask(_codes(label, sides, "an array of labels"))
    if sides == 3:
        return Mask(_codes(volumes.read_mask(label, pixels.shape[:3], example), sides, label))
    if label.suffix.lower() == ".npy":
        return Mask(_codes(npz.read_arrays(label)[npz.UNNAMED], sides, label))
    data = contents(label)
    with explaining(f"the mask {label}"):
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=_FORMATS))
        if image.mode == "P":
            return _of_a_palette(image)
        is_grey = image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")
        plain = image.convert("L") if image.mode in ("1", "LA") else image
        values = np.asarray(plain if is_grey else image.convert("RGB"))
    return Mask(_codes(values, sides, label), is_jpeg=data.startswith(b"\xff\xd8"))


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
    values: np.ndarray, sides: int, palette: Sequence[int], source: epath.Path | None
) -> tuple[str, bytes]:
    """The suffix and the bytes of a mask's file, in a format that suits its example's `source`."""
    buffer = io.BytesIO()
    if source and sides == 3:
        return volumes.encoded_like(values, source)
    if not source or source.suffix.lower() == ".npy":
        np.save(buffer, values)
        return ".npy", buffer.getvalue()
    image = Image.fromarray(values)
    if palette and image.mode == "L":
        image.putpalette([byte for code in palette for byte in _colour(code)])
    suffix = ".png" if values.dtype.kind == "u" else ".tif"
    image.save(buffer, Image.registered_extensions()[suffix])
    return suffix, buffer.getvalue()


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
