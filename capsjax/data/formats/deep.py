"""Pictures of more than 8 bits a value, or of many bands, which Pillow would clip or cut down."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageFile

_BITS_PER_SAMPLE, _PLANAR_CONFIGURATION, _SAMPLE_FORMAT = 258, 284, 339  # TIFF's tags
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


@dataclasses.dataclass(frozen=True)
class DeepPicture:
    """A picture's values as they are in its file. It takes a scale to make pixels of them.

    Attributes:
        values: `[H, W]` or `[H, W, 3]`.
        alpha: its opacity, if it has any transparency.
        info: as that of a Pillow image.
        no_data: the values that its file says are none.
    """

    values: np.ndarray
    alpha: Image.Image | None = None
    info: dict[Any, Any] = dataclasses.field(default_factory=dict)
    no_data: tuple[float, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height, as Pillow gives them."""
        return self.values.shape[1], self.values.shape[0]

    def between(self, black: float, white: float) -> Image.Image:
        """In 8 bits, with these values as 0 and 255."""
        return self._image(as_bytes(self.values, (black, white)))

    def over_whole_range(self) -> Image.Image:
        """In 8 bits where no data set gives a scale, and as runs of format 1 read it."""
        if self.values.ndim == 3 and self.values.dtype.name == "uint16":
            return self._image((self.values >> 8).astype(np.uint8))
        if not np.isfinite(self.values).all():
            raise ValueError("it holds NaN or an infinite value")
        values = self.values.astype(np.float64)
        factor = 1 / 257 if self.values.dtype.kind != "f" else 255 if values.max() <= 1 else 1
        pixels = np.round(values * factor)
        if pixels.min() < 0 or pixels.max() > 255:
            raise ValueError("its values would be clipped. Save it with 8 bits")
        return self._image(pixels.astype(np.uint8))

    def _image(self, pixels: np.ndarray) -> Image.Image:
        image = Image.fromarray(pixels)
        if self.alpha:
            image.putalpha(self.alpha)
        return image


@dataclasses.dataclass(frozen=True)
class Bands(DeepPicture):
    """`[H, W, C]` of any type. Only its data set tells whether they are colours or measurements.

    Attributes:
        has_alpha: whether the last of two or four may be opacity.
    """

    has_alpha: bool = False

    def as_colours(self) -> DeepPicture:
        """The first three bands, or the first of two, and any opacity."""
        values, last, alpha = self.values, self.values[..., -1], None
        if self.has_alpha:
            white = 255 if last.dtype == np.uint8 else max(float(last.max()), 1)
            alpha = Image.fromarray(as_bytes(last, (0, white)))
        colours = values[..., 0] if values.shape[2] < 3 else values[..., :3]
        return DeepPicture(colours, alpha, self.info, self.no_data)


def as_bytes(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """uint8, with the two `levels` as 0 and 255. What lies beyond them is clipped, and NaN is 0."""
    black, white = levels
    within = np.fmin(np.fmax(values.astype(np.float64), black), white)
    return np.round((within - black) * (255 / (white - black))).astype(np.uint8)


def oriented(values: np.ndarray, orientation: int) -> np.ndarray:
    """`[H, W, ...]` as a viewer shows it, given the orientation in its EXIF data."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def unoriented(values: np.ndarray, orientation: int) -> np.ndarray:
    """The reverse of `oriented`."""
    return oriented(values, {6: 8, 8: 6}.get(orientation, orientation))


def in_proportion(sides: Sequence[int], others: Sequence[int]) -> bool:
    """Whether one height and width could be the other, scaled and rounded.

    >>> in_proportion((333, 500), (166, 250)), in_proportion((9, 16), (16, 16))
    (True, False)
    """
    small, large = sorted([np.array(sides), np.array(others)], key=np.prod)
    if len(small) != 2 or abs(large - small).max() <= 2:  # that is a border, or a slip
        return np.array_equal(small, large)
    return bool(abs(small[0] - large[0] * small[1] / large[1]) < max(1, large[0] / large[1]))


def stretched(values: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """With these as their first sides. Each pixel takes the nearest, so no new value arises.

    >>> stretched(np.array([0, 7]), [6]).tolist()
    [0, 0, 0, 7, 7, 7]
    """
    for axis, (own, side) in enumerate(zip(values.shape, sides, strict=False)):
        if own != side:
            values = values.take((2 * np.arange(side) + 1) * own // (2 * side), axis)
    return values


def depth_of(dtype: np.dtype) -> str:
    """What files and arrays of this type are called.

    >>> depth_of(np.dtype("int16")), depth_of(np.dtype("float32"))
    ('16-bit', 'float')
    """
    if dtype == np.int8:
        return "signed 8-bit"
    return "float" if dtype.kind == "f" else f"{8 * dtype.itemsize}-bit"


def is_deep(image: Image.Image) -> bool:
    """Whether Pillow holds it as greys of more than 8 bits."""
    return image.mode.startswith("I") or image.mode == "F"


def deep_greys(image: Image.Image, file: Image.Image | None = None) -> DeepPicture:
    """The values of an image that `is_deep`, in the type that they have in its `file`."""
    values = np.asarray(image)
    if image.mode == "I" and file:  # Pillow widens several types to int32
        if tags := getattr(file, "tag_v2", None):
            sign = "i" if tags.get(_SAMPLE_FORMAT, (1,))[0] == 2 else "u"
            values = values.astype(f"{sign}{tags[_BITS_PER_SAMPLE][0] // 8}")
        elif file.format in ("PNG", "PPM"):
            values = values.astype(np.uint16)
    return DeepPicture(values)


def deep_colours(
    file: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]
) -> tuple[Image.Image, Image.Image] | None:
    """The high and the low bytes of a 16-bit colour PNG or TIFF file that is not yet loaded.

    Pillow keeps only the high ones. Told that the byte order is the other, it gives the low ones.
    """
    if file.format not in ("PNG", "TIFF") or not file.tile:
        return None
    arguments: Any = file.tile[0].args
    mode = arguments if isinstance(arguments, str) else arguments[0]
    if _has_deep_planes(file):
        raise ValueError("its 16-bit colours are stored plane by plane. Save them interleaved")
    if mode == "LA;16B":  # four bytes, of which the second is the grey's low one
        other = "RGBA"
    elif mode[:-1] in ("RGB;16", "RGBA;16", "RGBX;16"):
        other = mode[:-1] + _OTHER_BYTE[mode[-1]]
    else:
        return None
    low = reopen()
    changed = other if isinstance(arguments, str) else (other, *arguments[1:])
    low.tile = [tile._replace(args=changed) for tile in low.tile]
    return file, low.getchannel("G") if mode == "LA;16B" else low


def joined(high: Image.Image, low: Image.Image) -> DeepPicture:
    """The picture whose bytes `deep_colours` gave."""
    upper, lower = (np.asarray(x.convert("RGB"), np.uint16) for x in (high, low))
    return DeepPicture(upper << 8 | lower, high.getchannel("A") if "A" in high.mode else None)


def is_truncated(file: ImageFile.ImageFile, data: bytes) -> bool:
    """Whether a file that Pillow is about to give in 8 bits has more."""
    if file.format == "JPEG2000":
        return data[data.find(b"\xff\x4f\xff\x51") + 42] & 127 >= 8  # in the marker SIZ
    if file.format == "PPM":
        arguments = file.tile[0].args
        return isinstance(arguments, tuple) and isinstance(top := arguments[-1], int) and top > 255
    if file.format == "SGI":
        return data[3] > 1
    return max(getattr(file, "tag_v2", {}).get(_BITS_PER_SAMPLE, (8,))) > 8


def _has_deep_planes(file: ImageFile.ImageFile) -> bool:
    tags = getattr(file, "tag_v2", {})
    bits = tags.get(_BITS_PER_SAMPLE, (8,))
    return tags.get(_PLANAR_CONFIGURATION) == 2 and len(file.getbands()) > 1 and max(bits) > 8
