"""An image that is resized keeps its shape, however it reaches the model."""

import numpy as np
import pytest
from PIL import Image

from capsjax.data import AugmentationConfig, Preprocessing
from capsjax.data.decoding import Streamed
from capsjax.data.formats.images import fitted, padded
from capsjax.data.labelled import Files
from capsjax.data.own import OwnDataConfig
from capsjax.inputs import ImageInput
from capsjax.tasks.preparing import load_own
from tests.helpers import assert_identical, everything, npz_bytes, write_files
from tests.own.pictures import encoded

WIDE, TALL, PAPER = (80, 240), (180, 90), (30, 60, 90)


def circle(size, number=0):
    """A white one that fills most of the shorter side. `number` makes it no copy of another."""
    y, x = np.indices(size) - (np.reshape(size, (2, 1, 1)) - 1) / 2
    is_inside = np.hypot(x, y)[..., None] < 0.4 * min(size)
    return np.where(is_inside, 255 - number, PAPER).astype(np.uint8)


def assert_round(images):
    for image in images:
        is_inside = image[..., 0] > (float(image[..., 0].min()) + image[..., 0].max()) / 2
        down, across = np.argwhere(is_inside).std(0)
        assert down > 2 and down == pytest.approx(across, rel=0.05)


def circles(convert=lambda x: x):
    return {
        f"{name}/{k}.png": encoded(convert(circle(size, k)))
        for name, size in {"wide": WIDE, "tall": TALL}.items()
        for k in range(10)
    }


def read(place, resize=None, **settings):
    config = OwnDataConfig().override(data_dir=str(place), **settings)
    return load_own(config, {"resize": resize} if resize else {})


@pytest.mark.parametrize(
    "convert",
    [lambda x: x, lambda x: x[..., 0], lambda x: x[..., 0].astype(np.uint16) * 99],
    ids=["colour", "grey", "deep"],
)
def test_circles_in_files_stay_round_in_memory_and_streamed(tmp_path, convert):
    write_files(tmp_path, circles(convert))
    held, streamed = (read(tmp_path, memory_mb=x).dataset.train for x in (100, 0))
    assert isinstance(streamed, Streamed)
    assert_identical(everything(streamed), everything(held))
    assert_round(everything(held)["image"])


def test_circles_in_arrays_stay_round(tmp_path):
    images = np.stack([circle(WIDE, k) for k in range(20)])
    write_files(tmp_path, {"d.npz": npz_bytes(images=images, labels=np.arange(20) % 2)})
    found = everything(read(tmp_path / "d.npz", image_size=(48,)).dataset.train)["image"]
    assert found.shape[1:] == (48, 48, 3) and (found[:, :16] == PAPER).all()
    assert_round(found)


@pytest.mark.parametrize("resize", ["pad", "stretch"])
def test_prediction_resizes_files_and_arrays_as_training_did(tmp_path, resize):
    write_files(tmp_path, circles())
    data = read(tmp_path, resize, image_size=(48,))
    input = data.input.fitted(data.dataset.train, AugmentationConfig(), None)
    splits = data.dataset.train, data.dataset.validation, data.dataset.test
    ((_, of_file),) = input.read(Files([tmp_path / "wide/0.png"], input.open), skip=False)
    assert any((x == of_file).all() for split in splits for x in everything(split)["image"])
    np.testing.assert_array_equal(input.conformed(circle(WIDE)[None])[0], of_file)
    stretched = Image.fromarray(circle(WIDE)).resize((48, 48), Image.Resampling.BICUBIC)
    assert np.array_equal(of_file, stretched) == (resize == "stretch")
    assert ("keeping the proportions" in input.export_notes()["image_files"]) == (resize == "pad")
    assert input.shape_settings()["resize"] == resize


def test_files_that_keep_their_own_values_are_padded_too(tmp_path):
    write_files(tmp_path, {"x.tif": encoded(circle(TALL)[..., 0] / np.float32(100), "TIFF")})
    input = ImageInput(preprocessing=Preprocessing((48, 48, 1), value_range=(0, 3)))
    ((_, image),) = input.read(Files([tmp_path / "x.tif"], input.open), skip=False)
    assert image[0, 0, 0] == pytest.approx(0.3)
    assert_round([image])


def test_an_object_at_the_edge_does_not_tint_the_padding():
    image = np.full((16, 32), 200, np.uint8)
    image[:, :6] = 0
    found = np.asarray(padded(Image.fromarray(image), (32, 32, 1)))
    np.testing.assert_array_equal(found, np.pad(image, [(8, 8), (0, 0)], constant_values=200))


@pytest.mark.parametrize(("own", "size"), [((427, 640), (149, 224)), ((90, 1000), (20, 224))])
def test_the_rounding_of_a_size_brings_no_padding(own, size):
    picture = Image.new("L", own[::-1])
    assert padded(picture, (*size, 1)) is picture


def test_a_sliver_keeps_one_row():
    sliver = Image.fromarray(np.repeat(np.uint8([[0, 0, 0, 255]]), 500, 1))
    found = fitted(padded(sliver, (8, 8, 1)), (8, 8, 1))
    assert np.flatnonzero(found[:, -1, 0]).tolist() == [3]
