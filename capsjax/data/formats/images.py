"""Image files as people have them, decoded to the same pixels as clean ones."""

import io
import re
import warnings

import numpy as np
from etils import epath
from PIL import Image, ImageOps

from capsjax.errors import CapsjaxError
from capsjax.storage.files import reading

MOST_PIXELS = 64_000_000
SUFFIXES = frozenset(
    f".{name}"
    for name in "png jpg jpeg jpe jfif bmp tif tiff webp gif pgm ppm heic avif".split()  # noqa: SIM905
)
_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|BM....\0{4}|II\*\0|MM\0\*|RIFF....WEBP|GIF8", re.DOTALL
)
# No others, as some of Pillow's plugins start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")


class UnreadableImage(CapsjaxError):
    """A file that should be an image cannot be decoded."""


def is_image(path: epath.Path) -> bool:
    """Whether a file is meant as an image, by its suffix or else by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if path.is_dir() or not path.exists():
        return False
    with reading(path), path.open("rb") as file:
        return bool(_SIGNATURE.match(file.read(16)))


def open_image(path: epath.Path) -> Image.Image:
    """An upright 8-bit image, in mode L or RGB. The contents decide the format, not the name."""
    try:
        with reading(path):
            data = path.read_bytes()
    except CapsjaxError as error:
        raise UnreadableImage(str(error)) from error
    return decode_image(data, path)


def decode_image(data: bytes, path: object) -> Image.Image:
    """`open_image`, for a file's bytes. `path` names it in errors."""
    too_large = f"{path} has more than the limit of {MOST_PIXELS:,} pixels. Scale it down first."
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            if image.width * image.height <= MOST_PIXELS:
                return upright(image)
    except Image.DecompressionBombError:
        pass
    except Image.UnidentifiedImageError as error:
        reason = "it is no PNG, JPEG, BMP, TIFF, WebP or GIF file" if data else "it is empty"
        raise UnreadableImage(f"Cannot read the image {path}: {reason}.") from error
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise UnreadableImage(f"Cannot read the image {path}: {error}.") from error
    raise UnreadableImage(too_large)


def fitted(image: Image.Image, shape: tuple[int, int, int]) -> np.ndarray:
    """The whole image, stretched to uint8 `(H, W, C)`, with one channel or three."""
    height, width, channels = shape
    if channels not in (1, 3):
        raise CapsjaxError(f"This model takes {channels} channels, which no image file has.")
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)


def upright(image: Image.Image) -> Image.Image:
    """The image turned as its EXIF data say, in mode L or RGB, and on white if transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, np.float64)
        # Pillow's own conversion clips 16 bits to 8 instead of scaling them.
        scale = 1 / 257 if image.mode != "F" else 255 if values.max() <= 1 else 1
        pixels = np.round(values * scale)
        if not (pixels.min() >= 0 and pixels.max() <= 255):
            raise ValueError("its values would be clipped. Scale them, or pass a .npz of arrays")
        return Image.fromarray(pixels.astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")
