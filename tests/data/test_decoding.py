"""Decoding on threads, and the images that need more than Pillow's own reading."""

import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from capsjax.data import decoding
from capsjax.data.formats.images import UnreadableImage, decode_image
from capsjax.data.labelled import Files
from capsjax.errors import MissingExtra

ON_THREADS = (96, 96, 1)


def greys(count, opened):
    """Each picture has its number as its value, and the fourth cannot be read."""

    def open_grey(number):
        opened.append(number)
        return decode_image(b"", "3.png") if number == 3 else Image.new("L", (4, 4), number)

    return Files(list(range(count)), open_grey)


def test_threads_keep_the_order_and_skip_on_request():
    found = decoding.readable(greys(200, []), ON_THREADS, skip=True)
    assert [(k, image.max()) for k, image in found] == [(k, k) for k in range(200) if k != 3]


def test_threads_read_only_a_little_past_a_bad_file():
    with pytest.raises(UnreadableImage, match=r"3.png: it is empty.\n.*--skip_unreadable.$"):
        list(decoding.readable(greys(250, opened := []), ON_THREADS, skip=False))
    assert len(opened) < 100


def test_a_missing_reader_is_named_and_not_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    files = Files(["a.heic"], lambda name: decode_image(b"\0\0\0\x18ftypheic" + bytes(12), name))
    with pytest.raises(MissingExtra, match="pip install pillow_heif"):
        list(decoding.readable(files, ON_THREADS, skip=True))


@pytest.mark.parametrize(("channels", "colour_type"), [(3, 2), (2, 4)], ids=["RGB", "LA"])
def test_a_16_bit_png_keeps_both_bytes_and_is_turned(channels, colour_type):
    values = np.random.default_rng(0).integers(2**16, size=(5, 7, channels)).astype(">u2")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8  # to be shown a quarter turn anticlockwise
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", 7, 5, 16, colour_type),
        b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0"),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND",
    ]
    framed = ((len(x) - 4).to_bytes(4) + x + zlib.crc32(x).to_bytes(4) for x in chunks)
    picture = decode_image(b"\x89PNG\r\n\x1a\n" + b"".join(framed), "deep.png")
    colours = values if channels == 3 else values[..., [0, 0, 0]]
    np.testing.assert_array_equal(picture.values, np.rot90(colours))
