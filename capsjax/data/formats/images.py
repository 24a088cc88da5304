"""Image files as people have them, decoded to the same pixels as clean ones."""

import contextlib
import dataclasses
import io
import re
from typing import Any

import numpy as np
from etils import epath
from PIL import ExifTags, Image, ImageFile, ImageOps

from capsjax.data.formats import deep, rasters
from capsjax.data.formats.deep import Bands, DeepPicture
from capsjax.data.formats.parts import Channels
from capsjax.data.formats.raw import check_room
from capsjax.errors import CapsjaxError, MissingExtra, import_extra
from capsjax.storage.files import reading

Picture = Image.Image | DeepPicture
MOST_PIXELS = 64_000_000
PAGES, TRUNCATED = rasters.PAGES, "capsjax_truncated"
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


def open_image(path: epath.Path | Channels, plain_tiff: bool = False) -> Picture:
    """An upright picture: in mode L or RGB, or deep, or bands. The contents decide the format.

    With `plain_tiff`, a TIFF file is only what Pillow makes of it.
    """
    if isinstance(path, Channels):
        return _stacked(path, [open_image(each, plain_tiff) for each in path.paths])
    try:
        with reading(path):
            data = path.read_bytes()
    except CapsjaxError as error:
        raise UnreadableImage(str(error)) from error
    return decode_image(data, path, plain_tiff)


def decode_image(data: bytes, path: object, plain_tiff: bool = False) -> Picture:
    """`open_image`, for a file's bytes. `path` names it in errors."""
    try:
        if plain_tiff or not data.startswith(rasters.SIGNATURES):
            return _first_page(data, path)
        return _tiff(data, path)
    except Image.DecompressionBombError as error:
        raise UnreadableImage(
            f"{path} has more than the limit of {MOST_PIXELS:,} pixels. Scale it down first."
        ) from error
    except MissingExtra:
        raise
    except CapsjaxError as error:
        raise UnreadableImage(str(error)) from error
    except Exception as error:  # each decoder fails in its own way
        reason = _reason(error, data, path)
        raise UnreadableImage(f"Cannot read the image {path}: {reason}.") from error


def fitted(picture: Picture, shape: tuple[int, int, int]) -> np.ndarray:
    """The whole picture, stretched to `(H, W, C)`: uint8 if it has 8 bits, and else float32.

    A height of 0 leaves it at its own size.
    """
    shape = shape if shape[0] else (*picture.size[::-1], shape[2])
    height, width, channels = shape
    if isinstance(picture, Image.Image) and channels in (1, 3):
        image = picture.convert("L" if channels == 1 else "RGB")
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)
    values = values_of(picture)
    if values.shape[2] != channels and {values.shape[2], channels} != {1, 3}:
        raise CapsjaxError(f"This model takes {channels} channels, not {values.shape[2]}.")
    values = values if values.dtype == np.uint8 else values.astype(np.float32)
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
    return type(picture)(values) if isinstance(picture, DeepPicture) else Image.fromarray(values)


def upright(picture: Picture) -> Image.Image:
    """The picture turned as its EXIF data say, in mode L or RGB, and on white if transparent."""
    if isinstance(picture, Image.Image):
        picture = _turned(picture)
        if not deep.is_deep(picture):
            return on_white(picture)
        picture = deep.deep_greys(picture)
    plain = in_colours(picture)
    return plain if isinstance(plain, Image.Image) else on_white(plain.over_whole_range())


def in_colours(picture: Picture) -> Picture:
    """Less any further bands. If it has 8 bits it is then Pillow's, and on white."""
    picture = picture.as_colours() if isinstance(picture, Bands) else picture
    if isinstance(picture, Image.Image) or picture.values.dtype != np.uint8:
        return picture
    image = on_white(picture.between(0, 255))
    image.info = picture.info
    return image


def values_of(picture: Picture) -> np.ndarray:
    """`[H, W, C]`."""
    values = picture.values if isinstance(picture, DeepPicture) else np.asarray(picture)
    return np.atleast_3d(values)


def orientation_of(path: epath.Path) -> int:
    """How its EXIF data turn a file, from its header. It is 1 for what is no such picture."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        if tags := rasters.tags_of(file):
            return _as_orientation(tags.get(ExifTags.Base.Orientation, 1))
        exif = Image.Image.getexif(Image.open(file, formats=_FORMATS))  # PNG's own would decode it
        return _as_orientation(exif.get(ExifTags.Base.Orientation, 1))
    return 1


def orientation(image: Image.Image) -> int:
    """How its EXIF data turn a picture that is yet to be turned."""
    image.load()  # which turns a TIFF file, and drops its tag
    with contextlib.suppress(Exception):  # damaged metadata do not spoil the pixels
        return _as_orientation(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def check_size(file: Image.Image, name: Any) -> None:
    """Refuses a picture whose header promises too much."""
    if file.width * file.height > MOST_PIXELS:
        raise Image.DecompressionBombError(f"it has more than {MOST_PIXELS:,} pixels")
    check_room(name, 4 * file.width * file.height, 0)  # Pillow's widest pixel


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


def _stacked(files: Channels, pictures: list[Picture]) -> Picture:
    """A coarser band is brought to the size of the finest."""
    planes = [values_of(picture) for picture in pictures]
    sides = max(x.shape[:2] for x in planes)
    for path, plane in zip(files.paths, planes, strict=True):
        if not deep.in_proportion(plane.shape[:2], sides):
            raise UnreadableImage(
                f"{path} has the size {plane.shape[0]}×{plane.shape[1]}, but another channel of "
                f"its example has {sides[0]}×{sides[1]}."
            )
    if len(pictures) == 1:
        return pictures[0]
    values = np.dstack([deep.stretched(x, sides) for x in planes])
    return Bands(values, no_data=sum((getattr(x, "no_data", ()) for x in pictures), ()))


def _tiff(data: bytes, path: object) -> Picture:
    """Pillow reads those that it can, so that ordinary files need no extra."""
    if rasters.is_beyond_pillow(data):
        picture: Picture = rasters.read(data, path, MOST_PIXELS)
        return picture if isinstance(picture, Bands) else in_colours(picture)
    tags = rasters.tags_of(io.BytesIO(data))
    picture = _first_page(data, path, keeps_alpha=rasters.has_straight_alpha(tags))
    if isinstance(picture, DeepPicture):
        return dataclasses.replace(picture, no_data=rasters.no_data_of(tags))
    return picture


def _first_page(data: bytes, path: object, keeps_alpha: bool = False) -> Picture:
    check_size(file := _opened(data), path)
    picture: Picture
    is_truncated = False
    if keeps_alpha and file.mode in ("LA", "RGBA"):
        picture = Bands(np.asarray(_turned(file)), has_alpha=True)
    elif halves := deep.deep_colours(file, lambda: _opened(data)):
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


def _as_orientation(value: Any) -> int:
    """Some programs write a byte, or text."""
    return value[0] % ord("0") if isinstance(value, bytes) else int(value)


def _turned(image: Image.Image) -> Image.Image:
    """Without its metadata, which Pillow would write anew, and fail on any tag of a wrong type."""
    turn, bare = orientation(image), image.copy()
    bare.info = {key: image.info[key] for key in image.info.keys() & {"transparency"}}
    bare.getexif()[ExifTags.Base.Orientation] = turn
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _reason(error: Exception, data: bytes, path: object) -> str:
    if _starts(data, _DICOM_SIGNATURE) or str(path).lower().endswith((".dcm", ".dicom")):
        return "DICOM files are not read. Convert it to a 16-bit PNG or TIFF file"
    if not isinstance(error, Image.UnidentifiedImageError):
        return str(error).strip().rstrip(".")
    if data.startswith((b"II*\0", b"MM\0*")):
        return "it is a damaged TIFF file, or of a kind that is not read"
    return "it is no PNG, JPEG, TIFF or other image that Pillow reads" if data else "it is empty"
