"""Image files and class folders as people have them."""

import io
import struct
import unicodedata

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from capsjax.data.decoding import Streamed
from capsjax.data.formats import images
from capsjax.errors import CapsjaxError
from tests.helpers import assert_identical, everything
from tests.own.pictures import class_files, contents, encoded, picture, read

# Few colours, in blocks, so that a palette and JPEG can hold them.
COLOUR = (np.random.default_rng(0).integers(4, size=(2, 3, 3)) * 85).astype(np.uint8)
COLOUR = COLOUR.repeat(16, 0).repeat(16, 1)
GREY = COLOUR[..., 0]
CLEAN = Image.fromarray(COLOUR)
FILES = class_files()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    return encoded(np.rot90(COLOUR), exif=exif)


def turned_with_a_wrong_tag():
    """The resolution, which should be a fraction, is text."""
    tags = struct.pack("<HHHII", 2, 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0" + tags + bytes(4)
    return encoded(np.rot90(COLOUR), "JPEG", quality=100, subsampling=0, exif=exif)


def heic(image):
    buffer = io.BytesIO()
    pillow_heif.from_pillow(image).save(buffer, quality=-1, chroma=444)
    return buffer.getvalue()


def half_transparent():
    alpha = np.where(np.arange(48) < 24, 255, 0).astype(np.uint8)
    return encoded(np.dstack([COLOUR, np.broadcast_to(alpha, GREY.shape)]))


FORMS = {
    "bmp": (encoded(CLEAN, "BMP"), COLOUR),
    "tiff": (encoded(CLEAN, "TIFF", compression="tiff_lzw"), COLOUR),
    "webp": (encoded(CLEAN, "WEBP", lossless=True), COLOUR),
    "jpeg": (encoded(CLEAN, "JPEG", quality=100, subsampling=0), COLOUR),
    "cmyk jpeg": (encoded(CLEAN.convert("CMYK"), "JPEG", quality=100), COLOUR),
    "palette": (encoded(CLEAN.quantize(64)), COLOUR),
    "alpha": (half_transparent(), np.where(np.arange(48)[:, None] < 24, COLOUR, 255)),
    "grey": (encoded(GREY), GREY[..., None]),
    "16-bit png": (encoded(GREY.astype(np.uint16) * 257), GREY[..., None]),
    "16-bit tiff": (encoded(GREY.astype(np.uint16) * 257, "TIFF"), GREY[..., None]),
    "exif": (turned(), COLOUR),
    "jpeg with a tag of the wrong type": (turned_with_a_wrong_tag(), COLOUR),
    "pnm": (encoded(CLEAN, "PPM"), COLOUR),
    "jp2": (encoded(CLEAN, "JPEG2000"), COLOUR),
    "tga": (encoded(CLEAN, "TGA"), COLOUR),
    "lossy avif": (encoded(CLEAN, "AVIF", quality=100, subsampling="4:4:4"), COLOUR),
    "lossy heic": (heic(CLEAN), COLOUR),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_pixels(form):
    data, expected = FORMS[form]
    pixels = images.fitted(images.upright(images.decode_image(data, form)), COLOUR.shape)
    assert np.abs(pixels.astype(int) - expected).max() <= (
        3 if "jpeg" in form or "lossy" in form else 0
    )


CLUTTER = {".DS_Store": b"x", "cat/Thumbs.db": b"x", "cat/._0.png": b"x", "dog/notes.txt": b"x"}
LAYOUTS = {
    "clutter": FILES | CLUTTER | {"__MACOSX/cat/._0.png": b"x"},
    "upper case": {name.replace("png", "PNG"): data for name, data in FILES.items()},
    "wrong extension": {name.replace("png", "jpg"): data for name, data in FILES.items()},
    "no extension": {name[:-4]: data for name, data in FILES.items()},
    "any script": {name.replace("/", "/写真 é "): data for name, data in FILES.items()},
    "an archive's folder": class_files(prefix="pets/"),
    "train alone": class_files(prefix="Train/"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_untidy_folders_give_the_same_data(tmp_path, layout):
    untidy, clean = read(tmp_path / "a", LAYOUTS[layout]), read(tmp_path / "b", FILES)
    assert (untidy.class_names, untidy.fingerprint) == (("cat", "dog"), clean.fingerprint)
    assert_identical(contents(untidy), contents(clean))


def test_the_held_out_examples_are_stratified_seeded_and_apart(tmp_path):
    files = class_files(count=40) | class_files(("eel",), 10)
    files = {name: encoded(picture(0, k)) for k, name in enumerate(files)}
    splits = contents(read(tmp_path, files))
    assert [np.bincount(x["label"]).tolist() for x in splits] == [[32, 32, 8], [4, 4, 1], [4, 4, 1]]
    assert len({image.tobytes() for x in splits for image in x["image"]}) == 90
    assert_identical(contents(read(tmp_path, eval_examples=None)), splits)
    assert not np.array_equal(
        contents(read(tmp_path, split_seed=1))[1]["image"], splits[1]["image"]
    )


def test_given_splits_are_kept_and_names_are_normalised(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    files = class_files(("café", "10", "9"), 4, "train/") | class_files(
        (decomposed,), 2, "val/", first=4
    )
    dataset = read(tmp_path, files | class_files(("9",), 3, "test/", first=6))
    assert dataset.class_names == ("9", "10", "café")
    assert [x["label"].tolist() for x in contents(dataset)[1:]] == [[2, 2], [0, 0, 0]]


def test_splits_with_longer_names_are_not_taken_for_classes(tmp_path):
    files = class_files(prefix="training_set/") | class_files(count=3, prefix="test_set/", first=10)
    dataset = read(tmp_path, files)
    assert (dataset.class_names, len(dataset.test)) == (("cat", "dog"), 6)


def test_a_split_that_was_unpacked_into_a_folder_of_its_name_is_read(tmp_path):
    files = class_files(prefix="seg_train/seg_train/") | {
        "seg_pred/seg_pred/0.png": FILES["cat/0.png"]
    }
    dataset = read(tmp_path, files | class_files(count=3, prefix="seg_test/seg_test/", first=10))
    assert (dataset.class_names, len(dataset.test)) == (("cat", "dog"), 6)


def test_a_class_may_be_called_train(tmp_path, capsys):
    assert read(tmp_path, class_files(("bus", "train"))).class_names == ("bus", "train")
    assert not capsys.readouterr().err


def test_one_changed_image_changes_the_fingerprint(tmp_path):
    files = class_files(count=100, prefix="train/") | class_files(count=1, prefix="val/")
    before = read(tmp_path, files).fingerprint
    assert read(tmp_path, {"train/cat/5.png": files["train/cat/6.png"]}).fingerprint != before


def test_rows_of_missing_images_are_skipped_on_request(tmp_path, capsys):
    table = "".join(f"{name},{name[:3]}\n" for name in [*FILES, "cat/gone.png"])
    dataset = read(
        tmp_path, FILES | {"t.csv": table.encode()}, labels="t.csv", skip_unreadable=True
    )
    assert sum(len(x["label"]) for x in contents(dataset)) == 20
    assert "gone.png" in capsys.readouterr().err


def test_size_and_channels_follow_the_images(tmp_path):
    sizes = [(300, 448), (300, 448), (300, 448), (20, 20)]
    files = {
        f"{name}/{k}.png": encoded(np.full((*size, 3), 9 * k, np.uint8))
        for name in "ab"
        for k, size in enumerate(sizes)
    }
    assert read(tmp_path, files).image_shape == (150, 224, 1)
    assert read(tmp_path, image_size=(8,), channels=3).image_shape == (8, 8, 3)


def test_streaming_gives_what_memory_does(tmp_path):
    held, streamed = (read(tmp_path, FILES, image_size=(96,), memory_mb=x) for x in (100, 0))
    assert isinstance(streamed.train, Streamed)
    assert_identical(contents(streamed), contents(held))
    assert streamed.fingerprint == held.fingerprint


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FILES | {"cat/bad.png": FILES["cat/0.png"][:80]}, r"(?s)cat/bad.png.*--skip_unreadable"),
        (FILES | {"cat/page.jpg": b"<html>"}, "page.jpg: it is no PNG"),
        (FILES | {"eel/.DS_Store": b""}, "eel holds no images"),
        (class_files(("cat",)), "one class, 'cat'"),
        (FILES | {"cat/huge.png": encoded(Image.new("1", (9000, 9000)))}, "64,000,000 pixels"),
        (
            class_files(prefix="train/") | class_files(("eel",), 1, "test/"),
            "no training.*'eel'.*test/eel/0.png",
        ),
        (FILES | {"cat/f.tif": encoded(np.float32(16 * GREY + 300.0), "TIFF")}, "two scales"),
        ({"0.png": FILES["cat/0.png"]}, "no folders of images"),
    ],
    ids=[
        "cut",
        "web page",
        "empty class",
        "one class",
        "huge",
        "test-only class",
        "float",
        "no classes",
    ],
)
def test_refusals_name_the_cause(tmp_path, files, message):
    with pytest.raises(CapsjaxError, match=message):
        read(tmp_path, files)


def test_unreadable_images_are_named_and_skipped_on_request(tmp_path, capsys):
    skipped = read(tmp_path / "a", FILES | {"cat/bad.png": b""}, skip_unreadable=True)
    assert "bad.png: it is empty" in capsys.readouterr().err
    assert_identical(everything(skipped.train), everything(read(tmp_path / "b", FILES).train))
