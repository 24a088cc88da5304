"""Image files as people have them, decoded to the same pixels as clean ones."""

import contextlib
import io
import re
from typing import Any

import numpy as np
from etils import epath
from PIL import ExifTags, Image, ImageFile, ImageOps

from capsjax.data.formats import deep
from capsjax.data.formats.deep import DeepPicture
from capsjax.errors import CapsjaxError, MissingExtra, import_extra
from capsjax.storage.files import reading

Picture = Image.Image | DeepPicture
MOST_PIXELS = 64_000_000
PAGES, TRUNCATED = "capsjax_pages", "capsjax_truncated"
"""Keys of a picture's `info`: its file's number of pages, and whether low bits were lost."""


_SUFFIXES = (
    "png jpg jpeg jpe jfif bmp tif tiff webp gif pgm ppm heic heif hif avif apng mpo pbm pnm pfm "
    "jp2 j2k j2c jpf jpx tga pcx qoi sgi psd dds dib"
)
SUFFIXES = frozenset(f".{name}" for name in _SUFFIXES.split())
_HEIF_SIGNATURE = rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)"
_SIGNATURE = b"|".join(
    [
        rb"\x89PNG|\xff\xd8\xff|BM....\0{4}|II\*\0|MM\0\*|RIFF....WEBP|GIF8",
        _HEIF_SIGNATURE,
        rb"....ftypavi[fs]|II\+\0|MM\0\+|\0\0\0\x0cjP  |\xff\x4f\xff\x51|qoif|8BPS",
        rb"P[1-6f]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s",
    ]
)
_DICOM_SIGNATURE = rb".{128}DICM"
# Left out: EPS, which starts Ghostscript; IPTC, which may hold an EPS; FITS, whose values Pillow
# reads in the wrong byte order; and the formats that it only recognises.
_FORMATS = (
    *("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000", "QOI", "PSD", "SGI"),
    *("BLP", "CUR", "DCX", "DDS", "DIB", "FLI", "FTEX", "GBR", "ICNS", "ICO", "MCIDAS", "MSP"),
    *("PCX", "PIXAR", "SUN", "XBM", "XPM", "XVTHUMB", "IM", "IMT", "PCD", "SPIDER", "TGA"),
)
# The further frames of these are previews or layers.
_OF_ONE_PAGE = ("MPO", "PSD")


class UnreadableImage(CapsjaxError):
    """A file that should be an image cannot be decoded."""


def is_image(path: epath.Path) -> bool:
    """Whether a file is meant as an image, by its suffix or else by its contents."""
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return True
    if path.is_dir() or not path.exists():
        return False
    with reading(path), path.open("rb") as file:
        head = file.read(256)
    if _starts(head, _DICOM_SIGNATURE):  # which may start as a TIFF file does
        return False
    if Image.registered_extensions().get(suffix) in _FORMATS:  # other files have such suffixes too
        with contextlib.suppress(Exception), path.open("rb") as file:
            return bool(Image.open(file, formats=_FORMATS))
    return _starts(head, _SIGNATURE)


def open_image(path: epath.Path) -> Picture:
    """An upright picture: in mode L or RGB, or deep. The contents decide the format."""
    try:
        with reading(path):
            data = path.read_bytes()
    except CapsjaxError as error:
        raise UnreadableImage(str(error)) from error
    return decode_image(data, path)


def decode_image(data: bytes, path: object) -> Picture:
    """`open_image`, for a file's bytes. `path` names it in errors."""
    try:
        file = _opened(data)
        if file.width * file.height <= MOST_PIXELS:
            return _first_page(file, data)
    except Image.DecompressionBombError:
        pass
    except MissingExtra:
        raise
    except Exception as error:  # each of Pillow's decoders fails in its own way
        reason = _reason(error, data, path)
        raise UnreadableImage(f"Cannot read the image {path}: {reason}.") from error
    raise UnreadableImage(
        f"{path} has more than the limit of {MOST_PIXELS:,} pixels. Scale it down first."
    )


def fitted(picture: Picture, shape: tuple[int, int, int]) -> np.ndarray:
    """The whole picture, stretched to `(H, W, C)`: uint8, or float32 if it is deep.

    A height of 0 leaves it at its own size.
    """
    shape = shape if shape[0] else (*picture.size[::-1], shape[2])
    height, width, channels = shape
    if channels not in (1, 3):
        raise CapsjaxError(f"This model takes {channels} channels, which no image file has.")
    if isinstance(picture, Image.Image):
        image = picture.convert("L" if channels == 1 else "RGB")
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)
    values = np.atleast_3d(picture.values).astype(np.float32)
    if values.shape[2] > channels:
        values = values @ np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow weighs them
    planes = (Image.fromarray(plane) for plane in np.moveaxis(values, 2, 0))
    stretched = [plane.resize((width, height), Image.Resampling.BICUBIC) for plane in planes]
    return np.broadcast_to(np.dstack([np.asarray(x) for x in stretched]), shape)


def padded(picture: Picture, shape: tuple[int, int, int]) -> Picture:
    """A picture that can be `fitted` to `(H, W, C)` with no change in its proportions.

    One of other proportions is scaled to fit inside, and centred on its border's median colour.
    """
    size, own = np.array(shape[:2]), np.array(picture.size[::-1])
    if not shape[0] or any((abs(own * zoom - size) <= 0.5).all() for zoom in size / own):
        return picture  # they differ by no more than rounding
    height, width = np.maximum(np.round(own * min(size / own)), 1).astype(int)
    inner = fitted(picture, (height, width, shape[2]))
    border = np.concatenate([inner[0], inner[-1], inner[1:-1, 0], inner[1:-1, -1]])
    whole = np.full(shape, np.quantile(border, 0.5, 0, method="lower"), inner.dtype)
    top, left = (size - (height, width)) // 2
    whole[top : top + height, left : left + width] = inner
    values = whole[..., 0] if shape[2] == 1 else whole
    return DeepPicture(values) if isinstance(picture, DeepPicture) else Image.fromarray(values)


def upright(picture: Picture) -> Image.Image:
    """The picture turned as its EXIF data say, in mode L or RGB, and on white if transparent."""
    if isinstance(picture, Image.Image):
        picture = _turned(picture)
        if not deep.is_deep(picture):
            return on_white(picture)
        picture = deep.deep_greys(picture)
    return on_white(picture.over_whole_range())


def on_white(image: Image.Image) -> Image.Image:
    """An 8-bit image in mode L or RGB."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _starts(data: bytes, signature: bytes) -> bool:
    return bool(re.match(signature, data, re.DOTALL))


def _opened(data: bytes) -> ImageFile.ImageFile:
    if _starts(data, _HEIF_SIGNATURE) and b"avif" not in data[: int.from_bytes(data[:4])]:
        # Registering its opener would change Pillow for all.
        return import_extra("pillow_heif", "Reading a HEIC image").HeifImageFile(io.BytesIO(data))
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def _first_page(file: ImageFile.ImageFile, data: bytes) -> Picture:
    picture: Picture
    is_truncated = False
    if halves := deep.deep_colours(file, lambda: _opened(data)):
        picture = deep.joined(*map(_turned, halves))
    elif deep.is_deep(file):
        picture = deep.deep_greys(_turned(file), file)
    else:
        is_truncated = deep.is_truncated(file, data)
        picture = upright(file)
    picture.info[TRUNCATED] = is_truncated
    if file.format not in _OF_ONE_PAGE:
        with contextlib.suppress(Exception):  # damage to a later page does not spoil the first
            picture.info[PAGES] = getattr(file, "n_frames", 1)
    return picture


def _orientation(image: Image.Image) -> int:
    image.load()  # which turns a TIFF file, and drops its tag
    try:
        value: Any = image.getexif().get(ExifTags.Base.Orientation, 1)
        if isinstance(value, bytes):  # some programs write a byte, or text
            return value[0] % ord("0")
        return int(value)
    except Exception:  # damaged metadata do not spoil the pixels
        return 1


def _turned(image: Image.Image) -> Image.Image:
    """Without its metadata, which Pillow would write anew, and fail on any tag of a wrong type."""
    orientation, bare = _orientation(image), image.copy()
    bare.info = {key: image.info[key] for key in image.info.keys() & {"transparency"}}
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _reason(error: Exception, data: bytes, path: object) -> str:
    if _starts(data, _DICOM_SIGNATURE) or str(path).lower().endswith((".dcm", ".dicom")):
        return "DICOM files are not read. Convert it to a 16-bit PNG or TIFF file"
    if not isinstance(error, Image.UnidentifiedImageError):
        return str(error).strip().rstrip(".")
    if data.startswith((b"II*\0", b"MM\0*")):
        return "it is a damaged TIFF file, or of a kind that is not read, such as float colours"
    return "it is no PNG, JPEG, TIFF or other image that Pillow reads" if data else "it is empty"
