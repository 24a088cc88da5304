"""Rasters: every band is a channel, on a scale that pixels with no data do not set."""

import io
import json
import sys

import numpy as np
import pytest
import tifffile
from etils import epath

from capsjax.data import AugmentationConfig
from capsjax.data.formats import images, raw
from capsjax.data.formats.parts import Channels
from capsjax.data.labelled import Files, Labelled
from capsjax.data.memory import InMemory
from capsjax.data.own import OwnDataConfig
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError, MissingExtra
from capsjax.inference.batches import stored_examples
from capsjax.inputs import INPUTS, ImageInput
from capsjax.registry import facts_of, restored
from capsjax.tasks.preparing import load_own
from tests.helpers import everything, npz_bytes, write_files
from tests.own.pictures import encoded

X = np.random.default_rng(0).integers(256, size=(12, 16, 18, 13), dtype=np.uint8)
X[:, 5, 8:12], X[:, 6, 8:12] = 0, 255
Y = np.arange(12) % 2
WHOLE = {"validation_fraction": 0, "test_fraction": 0}
PLANES = {"photometric": "minisblack", "planarconfig": "separate"}
SAMPLES = {"photometric": "minisblack", "planarconfig": "contig"}


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def first(values):
    return np.moveaxis(values, -1, 0)


def in_classes(files):
    return {f"{Y[k]}/{k}.tif": data for k, data in enumerate(files)}


def trained(folder, files=None, given=None, **settings):
    """The input as a run has it once it is loaded again, and its training examples."""
    place = {"data_dir": str(write_files(folder, files))} if files else {}
    config = OwnDataConfig().override(**place, **WHOLE, channels=settings.pop("channels", None))
    settings |= {"input": "image"} if any(x.endswith(".tif") for x in files or ()) else {}
    data = load_own(config, settings, given=given)
    input = data.input.fitted(data.dataset.train, AugmentationConfig(), None)
    facts = json.loads(json.dumps(facts_of(input)))
    name = INPUTS.name_of(type(input))
    input = restored(INPUTS, name, settings, preprocessing=input.scale, **facts)
    return input, everything(data.dataset.train)["image"]


def predicted(input, data):
    stored, _ = stored_examples(data, input, Options(input="image"))
    return input.checked(np.asarray(stored))


def assert_same_set(found, wanted, tolerance=0):
    assert found.shape == wanted.shape
    apart = np.abs(found[:, None].astype(float) - wanted[None]).max((2, 3, 4))
    assert apart.min(0).max() <= tolerance


SAVED = {
    "unspecified": (4, lambda x: tiff(x, photometric="rgb", extrasamples=["unspecified"])),
    "called alpha": (4, lambda x: tiff(x, photometric="rgb")),
    "two": (2, lambda x: tiff(x, **SAMPLES)),
    "planar": (5, lambda x: tiff(first(x), **PLANES, compression="lzw")),
    "thirteen": (13, lambda x: tiff(x, **SAMPLES, tile=(16, 16), bigtiff=True, byteorder=">")),
    "imagej": (2, lambda x: tiff(first(x), imagej=True, metadata={"axes": "CYX"})),
    "imagej of three": (3, lambda x: tiff(first(x), imagej=True, metadata={"axes": "CYX"})),
    "ome": (5, lambda x: tiff(first(x), ome=True, metadata={"axes": "CYX"})),
    "an array with its channels first": (3, lambda x: tiff(first(x), photometric="minisblack")),
    "an array as it was": (5, tiff),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_band_is_a_channel(tmp_path, form):
    count, save = SAVED[form]
    files = in_classes(save(x[..., :count]) for x in X)
    input, train = trained(tmp_path, files)
    assert_same_set(train, X[..., :count])
    np.testing.assert_array_equal(predicted(input, tmp_path / "1/3.tif")[0], X[3, ..., :count])


@pytest.mark.parametrize("count", [3, 4])
def test_each_band_has_its_own_scale_in_files_and_arrays(tmp_path, count):
    values = (X[..., :count] * [1e-3, 40, 0.1, 2][:count] + [0, 0, -30, 900][:count]).astype("f4")
    input, train = trained(tmp_path, in_classes(tiff(x, photometric="rgb") for x in values))
    assert_same_set(train, X[..., :count])
    assert f"{count}-band images" in input.described()
    np.testing.assert_array_equal(predicted(input, values[:2]), X[:2, ..., :count])
    assert predicted(input, values[:2].repeat(2, 1)).shape == (2, 16, 18, count)
    with pytest.raises(CapsjaxError, match="Band 1 of the training data is on a scale"):
        predicted(input, values * 1000 + 1e6)


def test_true_alpha_is_transparency_and_needs_no_extra(tmp_path, monkeypatch):
    rgba = X[..., :4].copy()
    rgba[..., 3] = np.where(np.arange(18) < 6, 0, 255)
    files, four = in_classes(encoded(x, "TIFF") for x in rgba), SAVED["unspecified"][1](rgba[0])
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert_same_set(trained(tmp_path, files)[1], np.where(rgba[..., 3:], rgba[..., :3], 255))
    assert_same_set(trained(tmp_path, files, channels=4)[1], rgba)
    with pytest.raises(MissingExtra, match=r"\[tiff\]"):
        images.decode_image(four, "a.tif")


def test_unlike_numbers_of_bands_are_refused_until_a_flag_says(tmp_path, capsys):
    for odd in (range(1), range(1, 12)):
        files = in_classes(tiff(x[..., : 5 if k in odd else 3], **SAMPLES) for k, x in enumerate(X))
        with pytest.raises(CapsjaxError, match=r"0.tif has \d bands(.|\n)*--channels=3"):
            trained(tmp_path, files)
        assert_same_set(trained(tmp_path, files, channels=3)[1], X[..., :3])
        assert "Only the colours are read" in capsys.readouterr().err


def test_plain_tiff_reads_the_colours_alone(tmp_path):
    files = in_classes(SAVED["unspecified"][1](x[..., :4]) for x in X)
    assert_same_set(trained(tmp_path, files, plain_tiff=True)[1], X[..., :3])


@pytest.mark.parametrize(
    ("dtype", "channels", "options"),
    [
        ("u2", 3, {"photometric": "rgb"}),
        ("i1", 1, {}),
        ("f8", 1, {}),
        ("f2", 1, {}),
        ("u4", 1, {}),
        ("i2", 1, {"byteorder": ">", "compression": "zlib"}),
        ("f4", 1, {"byteorder": ">", "compression": "lzw", "predictor": True}),
        ("f4", 1, {"byteorder": ">"}),
        ("u1", 1, {"compression": "zstd"}),
    ],
    ids=str,
)
def test_any_type_of_number_gives_its_values_upright(dtype, channels, options):
    values = (X[0, ..., :channels].astype(int) * 201 - 3).astype(dtype)
    data = tiff(values.squeeze(), extratags=[(274, "H", 1, 6)], **options)
    found = images.values_of(images.decode_image(data, "a.tif"))
    np.testing.assert_array_equal(found, np.rot90(values, -1))


def test_a_file_for_each_band_may_have_its_own_type_and_resolution(tmp_path):
    coarse, items = X[:, ::2, ::2, 3].astype("u2") * 9 + 100, []
    for k in range(12):
        write_files(tmp_path, {f"{k}.png": encoded(X[k, ..., :3]), f"{k}.tif": tiff(coarse[k])})
        items.append(Channels(tuple(epath.Path(tmp_path / f"{k}.{x}") for x in ("png", "tif"))))
    labelled = Labelled(Files(items, ImageInput().open), [("a",)] * 12, ["train"] * 12)
    found = ImageInput().decode(labelled, OwnDataConfig()).labelled.inputs
    fourth = X[:, ::2, ::2, 3:4].repeat(2, 1).repeat(2, 2)
    np.testing.assert_array_equal(found, np.concatenate([X[..., :3], fourth], -1))
    write_files(tmp_path, {"0.tif": tiff(coarse[0, :3])})
    with pytest.raises(CapsjaxError, match=r"0.tif has the size 3×9"):
        ImageInput().open(items[0])


def test_a_header_that_promises_too_much_is_refused(monkeypatch):
    data = tiff(np.zeros((13, 400, 400), "f4"), **PLANES, compression="zlib")
    monkeypatch.setattr(raw, "spare_bytes", lambda: 10**6)
    monkeypatch.setattr(tifffile.TiffPageSeries, "asarray", pytest.fail)
    for huge in (data, encoded(np.zeros((900, 900), "u1"))):
        with pytest.raises(images.UnreadableImage, match="Once read"):
            images.decode_image(huge, "huge")


def with_a_border(marker, dtype="f4", channels=1):
    values = X[..., :channels] * 4.0 + 1000
    return np.where(np.arange(18)[:, None] < 3, marker, values).astype(dtype)


@pytest.mark.parametrize(
    ("marker", "dtype", "tag"),
    [
        *[(x, "f4", None) for x in (-9999, np.finfo("f4").min, np.nan, 9.96921e36, -1e10)],
        (np.finfo("f8").min, "f8", None),
        (-32768, "i2", None),
        (65535, "u2", None),
        (0, "u2", "0"),
    ],
)
@pytest.mark.parametrize("channels", [1, 4])
def test_no_data_are_left_out_of_the_scale(tmp_path, marker, dtype, tag, channels):
    values = with_a_border(marker, dtype, channels)
    options = {"extratags": [(42113, "s", 0, tag)] if tag else []} | (
        SAMPLES if channels > 1 else {}
    )
    input, train = trained(tmp_path, in_classes(tiff(x.squeeze(), **options) for x in values))
    wanted = X[..., :channels].copy()
    wanted[:, :, :3] = 255 * (marker > 2000)
    assert_same_set(train, wanted)
    np.testing.assert_array_equal(predicted(input, tmp_path / "0/0.tif"), wanted[:1])
    if not tag:
        np.testing.assert_array_equal(predicted(input, values)[:, :, 3:], wanted[:, :, 3:])


@pytest.mark.parametrize("form", ["nan", "marker", "masked", "npz", "npy"])
def test_arrays_with_no_data_behave_as_their_files(tmp_path, form):
    values = with_a_border(-9999 if form in ("marker", "npz") else np.nan, channels=4)
    files = {
        "npz": {"a.npz": npz_bytes(x=values, y=Y)},
        "npy": {f"{Y[k]}/{k}.npy": npy(x) for k, x in enumerate(values)},
    }.get(form)
    data = np.ma.masked_invalid(values) if form == "masked" else values
    input, train = trained(tmp_path / "a", files, None if files else InMemory(data, Y))
    wanted = np.where(np.arange(18)[:, None] < 3, 0, X[..., :4]) / 255
    assert_same_set(np.asarray(input.seen(train)), wanted, 1e-5)
    later = [values[:1]]
    if form != "npy":
        later += [write_files(tmp_path, {"b.tif": tiff(values[0], **SAMPLES)}) / "b.tif"]
    for each in later:
        np.testing.assert_allclose(input.seen(predicted(input, each)), wanted[:1], atol=1e-5)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_arrays_of_four_channels_and_different_sizes_keep_all_four(tmp_path):
    arrays = [x[..., :4] for x in X]
    input, train = trained(tmp_path, given=InMemory([*arrays, arrays[0][:9]], [*Y, 0]))
    assert train.shape == (13, 16, 18, 4)
    np.testing.assert_array_equal(predicted(input, [arrays[1], arrays[0][:9]])[0], arrays[1])


def test_arrays_of_floats_are_resized_without_their_markers():
    values = np.where(np.arange(18) < 3, -9999, X[..., 0] / 255).astype("f4")
    config = OwnDataConfig(image_size=(8, 9), **WHOLE)
    data = load_own(config, given=InMemory(values, Y))
    train = everything(data.dataset.train)["image"]
    assert train.shape == (12, 8, 9, 1) and train.min() > -0.2
    input = data.input.fitted(data.dataset.train, AugmentationConfig(), None)
    assert_same_set(predicted(input, values), train)
    assert_same_set(input.conformed(values[..., None]), train)


def test_values_that_only_look_like_markers_set_the_scale(tmp_path):
    values = X[..., 0].astype("i2") * 8 - 999  # as air is in CT
    assert_same_set(trained(tmp_path, in_classes(map(tiff, values)))[1], X[..., :1])


def test_a_run_that_scaled_its_markers_goes_on_doing_so(tmp_path):
    write_files(tmp_path, in_classes(tiff(x[..., 0]) for x in with_a_border(-9999)))
    scale = trained(tmp_path / "b", in_classes(tiff(x[..., 0]) for x in X))[0].scale
    facts = {"levels": {"float": (-9999, 2020)}, "faintest": 1.0, "finds_markers": False}
    found = predicted(ImageInput(preprocessing=scale, **facts), sorted(tmp_path.glob("0/*")))
    assert (found[:, :, :3].max(), found[:, :, 3:].min()) == (0, 233)


def test_bands_are_the_same_when_streamed_and_beside_masks(tmp_path):
    files = [tiff(x, **SAMPLES) for x in with_a_border(-9999, channels=5)]
    _, wanted = trained(tmp_path / "a", in_classes(files))
    config = OwnDataConfig(data_dir=str(tmp_path / "a"), memory_mb=0, **WHOLE)
    streamed = load_own(config, {"input": "image"}).dataset.train
    np.testing.assert_array_equal(everything(streamed)["image"], wanted)
    pairs = {f"images/{k}.tif": x for k, x in enumerate(files)}
    pairs |= {f"masks/{k}.png": encoded(x[..., 0] > 99) for k, x in enumerate(X)}
    config = config.override(data_dir=str(write_files(tmp_path / "b", pairs)))
    assert_same_set(np.stack(load_own(config, {"input": "image"}).dataset.train.cases), wanted)
