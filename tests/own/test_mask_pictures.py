"""Masks that number their objects, lie in an alpha channel, or are turned or sized otherwise."""

import csv
import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from scipy import ndimage

from capsjax.cli.mask_files import MaskFolder
from capsjax.data.formats import masks
from capsjax.data.formats.deep import oriented, unoriented
from capsjax.data.labelled import Labelled
from capsjax.data.memory import InMemory
from capsjax.data.own import OwnDataConfig
from capsjax.data.patches import IGNORED
from capsjax.errors import CapsjaxError
from capsjax.storage.files import as_path
from capsjax.storage.outputs import Outputs
from capsjax.tables import as_csv
from capsjax.tasks.preparing import load_own
from tests.helpers import write_files
from tests.own.pictures import encoded
from tests.own.scans import slice_of
from tests.own.test_bands import tiff

COUNT = 10
CONFIG = OwnDataConfig(validation_fraction=0, test_fraction=0)


def photograph(mask, seed):
    """It has its number in its first pixel."""
    pixels = (mask + np.random.default_rng(seed).integers(40, size=mask.shape)).astype("u1")
    pixels[0, 0] = seed
    return pixels


def read(folder, photographs, labels, **settings):
    """The task, and each example's classes."""
    files = {f"images/{k}.png": x for k, x in enumerate(photographs)}
    files |= {f"masks/{k}.png": x for k, x in enumerate(labels)}
    files = {k: x if isinstance(x, bytes) else encoded(x) for k, x in files.items()}
    data = load_own(CONFIG.override(data_dir=str(write_files(folder, files))), settings)
    return data.kind, in_order(data.dataset.train)


def in_order(train):
    return np.stack(list(train.masks))[np.argsort([x[0, 0, 0] for x in train.cases])]


def objects(seed, count):
    """Squares numbered from 1, at random places on a grid."""
    numbers = np.random.default_rng(seed).permutation(36).reshape(6, 6) + 1
    return np.kron(numbers * (numbers <= count), np.pad(np.ones((4, 4), int), 1))


NUMBERED = np.stack([objects(k, 5 + 2 * k) for k in range(COUNT)])
ALIKE = [photograph(150 * (x > 0), k) for k, x in enumerate(NUMBERED)]
COLOURS = np.vstack([[0, 0, 0], np.random.default_rng(0).integers(256, size=(400, 3))]).astype("u1")
NUMBERINGS = {
    "from 1": lambda x, k: x.astype("u2"),
    "row by row": lambda x, k: ndimage.label(x)[0].astype("u1"),
    "through the data set": lambda x, k: ((x + 30 * k) * (x > 0)).astype("u2"),
    "a list of colours": lambda x, k: COLOURS[x],
    "random colours": lambda x, k: COLOURS[(x + 30 * k) * (x > 0)],
    "int64": lambda x, k: tiff(x),
}


@pytest.mark.parametrize("form", NUMBERINGS)
def test_numbered_objects_are_one_class(tmp_path, form, capsys):
    kind, found = read(tmp_path, ALIKE, [NUMBERINGS[form](x, k) for k, x in enumerate(NUMBERED)])
    assert kind.class_names == ("0", "255")
    np.testing.assert_array_equal(found, NUMBERED > 0)
    assert "--mask_values=all" in capsys.readouterr().err


def test_the_void_between_objects_stays_void_in_arrays_too():
    numbered = NUMBERED.copy()
    numbered[:, 0] = 255
    train = load_own(CONFIG, given=InMemory(np.stack(ALIKE), numbered)).dataset.train
    np.testing.assert_array_equal(in_order(train), np.where(numbered == 255, IGNORED, numbered > 0))


def test_numbers_with_a_look_of_their_own_are_classes(tmp_path):
    photographs = [photograph(9 * x, k) for k, x in enumerate(NUMBERED)]
    np.testing.assert_array_equal(read(tmp_path, photographs, NUMBERED.astype("u1"))[1], NUMBERED)


def test_as_many_like_regions_in_every_mask_are_a_doubt(tmp_path):
    numbered = np.stack([objects(k, 9) for k in range(COUNT)]).astype("u1")
    photographs = [photograph(150 * (x > 0), k) for k, x in enumerate(numbered)]
    with pytest.raises(CapsjaxError, match=r"--mask_threshold=0 .*--mask_values=all"):
        read(tmp_path, photographs, numbered)
    for flag, wanted in [
        ({"mask_threshold": 0}, numbered > 0),
        ({"mask_values": ("all",)}, numbered),
    ]:
        np.testing.assert_array_equal(read(tmp_path, photographs, numbered, **flag)[1], wanted)


def shape(seed, sides=(24, 24)):
    """An L, which no turn or mirror leaves as it is."""
    mask, (top, left) = np.zeros(sides, "u1"), np.random.default_rng(seed).integers(2, 8, 2)
    mask[top : top + 13, left : left + 4] = mask[top + 9 : top + 13, left : left + 9] = 1
    return mask


SHAPES = np.stack([shape(k) * (k > 0) for k in range(COUNT)])
PHOTOGRAPHS = [photograph(150 * x, k) for k, x in enumerate(SHAPES)]


def rgba(colour, alpha):
    return np.dstack([np.broadcast_to(colour, (24, 24, 3)), alpha]).astype("u1")


ALPHAS = {
    "white": lambda x: rgba(255, 255 * x),
    "black": lambda x: rgba(0, 255 * x),
    "a faint red": lambda x: rgba([255, 0, 0], 90 * x),
    "red on white": lambda x: rgba(np.where(x[..., None], [255, 0, 0], 255), 255 * x),
    "grey and alpha": lambda x: np.dstack([0 * x, 255 * x]),
    "cut out": lambda x: rgba(np.random.default_rng(0).integers(256, size=(24, 24, 3)), 255 * x),
    "opaque": lambda x: rgba(255 * x[..., None], 0 * x + 255),
}


@pytest.mark.parametrize("form", ALPHAS)
def test_a_mask_may_be_in_the_alpha_channel(tmp_path, form):
    labels = [ALPHAS[form](x) for x in SHAPES]
    np.testing.assert_array_equal(read(tmp_path, PHOTOGRAPHS, labels)[1], SHAPES)


def test_a_plain_mask_is_only_its_colours(tmp_path):
    path = as_path(write_files(tmp_path, {"a.png": encoded(ALPHAS["white"](SHAPES[1]))}) / "a.png")
    assert (masks.read(path, np.zeros((24, 24, 1)), masks.Source(is_plain=True)).codes == 255).all()


def tagged(shown, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(unoriented(shown, orientation), exif=exif)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_arrays_are_turned_as_pillow_turns_pictures(orientation):
    file = Image.open(io.BytesIO(tagged(wide := shape(0, (24, 30)), orientation)))
    np.testing.assert_array_equal(ImageOps.exif_transpose(file), wide)
    np.testing.assert_array_equal(oriented(np.asarray(file), orientation), wide)


@pytest.mark.parametrize(("orientation", "sides"), [(6, (24, 24)), (3, (24, 30)), (8, (24, 30))])
@pytest.mark.parametrize("form", ["stored", "shown", "both tagged", "only the mask", "stale tag"])
def test_a_mask_is_aligned_with_its_turned_photograph(tmp_path, orientation, sides, form):
    wanted = np.stack([shape(k, sides) for k in range(COUNT)])
    own = 1 if form in ("only the mask", "stale tag") else orientation
    photographs = [tagged(photograph(150 * x, k), own) for k, x in enumerate(wanted)]
    save = {
        "stored": lambda x: unoriented(x, orientation),
        "shown": lambda x: x,
        "stale tag": lambda x: tagged(oriented(x, orientation), orientation),
    }.get(form, lambda x: tagged(x, orientation))
    kind, found = read(tmp_path, photographs, list(map(save, wanted)))
    np.testing.assert_array_equal(found, wanted)
    _, data = kind.as_file({"mask": wanted[0]}, as_path(tmp_path / "images/0.png"))
    written = Image.open(io.BytesIO(data))
    np.testing.assert_array_equal(ImageOps.exif_transpose(written), wanted[0])
    if form in ("stored", "shown"):
        np.testing.assert_array_equal(written, save(wanted[0]))


def test_a_mask_of_several_files_is_aligned_with_its_turned_photograph(tmp_path):
    files = {f"images/{k}.png": tagged(x, 3) for k, x in enumerate(PHOTOGRAPHS)}
    for name, part in {"left": np.arange(24) < 9, "right": np.arange(24) >= 9}.items():
        stored = (unoriented(255 * x * part, 3) for x in SHAPES)
        files |= {f"masks/{name}/{k}.png": encoded(x) for k, x in enumerate(stored)}
    train = load_own(CONFIG.override(data_dir=str(write_files(tmp_path, files)))).dataset.train
    np.testing.assert_array_equal(in_order(train) > 0, SHAPES)


def test_a_turn_that_the_edges_do_not_tell_is_a_doubt(tmp_path):
    photographs = [tagged(photograph(0 * x, k), 6) for k, x in enumerate(SHAPES)]
    with pytest.raises(CapsjaxError, match=r"--mask_frame=shown .*--mask_frame=stored"):
        read(tmp_path, photographs, SHAPES)
    for frame, wanted in [("shown", SHAPES), ("stored", np.rot90(SHAPES, -1, (1, 2)))]:
        found = read(tmp_path, photographs, SHAPES, mask_frame=frame)[1]
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("form", ["larger", "smaller", "smaller and soft"])
def test_a_mask_of_another_resolution_is_brought_to_its_image(tmp_path, form, capsys):
    doubled = SHAPES.repeat(2, 1).repeat(2, 2)
    wanted, labels = (SHAPES, doubled) if form == "larger" else (doubled, SHAPES)
    labels = ndimage.gaussian_filter(255 * labels, 0.5 * ("soft" in form), axes=(1, 2))
    photographs = [photograph(150 * x, k) for k, x in enumerate(wanted)]
    np.testing.assert_array_equal(read(tmp_path, photographs, labels)[1], wanted)
    assert "10 masks are brought to the size" in capsys.readouterr().err


def dicom(values):
    slice_of(values).save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "save", [lambda x: tiff(x > 0), lambda x: tiff(255 * x, photometric="miniswhite"), dicom]
)
def test_a_mask_has_the_values_that_were_stored(tmp_path, save):
    np.testing.assert_array_equal(read(tmp_path, PHOTOGRAPHS, list(map(save, SHAPES)))[1], SHAPES)


def test_boolean_masks_fit_any_two_classes_and_come_back_boolean():
    examples = np.stack(PHOTOGRAPHS)[..., None]
    for name, labels in {"bytes": 255 * SHAPES, "booleans": SHAPES > 0}.items():
        data = load_own(CONFIG, given=InMemory(examples, labels))
        later = Labelled(examples, list(SHAPES > 0), ["test"] * COUNT)
        np.testing.assert_array_equal(np.stack(list(data.kind.targets(later))), SHAPES)
        found = data.kind.segmented(
            data.input, examples, lambda x: {"scores": np.eye(2)[1 * (x[..., 0] > 99)]}
        )
        np.testing.assert_array_equal(data.kind.answers(found)["mask"], labels, name, strict=True)


@pytest.mark.parametrize("labels", [np.arange(COUNT) % 2, ["cat", "dog"] * 5, np.eye(COUNT)])
def test_labels_in_the_place_of_the_examples_are_named(labels):
    with pytest.raises(CapsjaxError, match="swapped"):
        load_own(CONFIG, given=InMemory(labels, np.stack(PHOTOGRAPHS)))


def test_no_data_in_a_mask_are_void(tmp_path):
    labels = np.where(np.arange(24) < 2, np.nan, SHAPES).astype("f4")
    found = read(tmp_path, PHOTOGRAPHS, list(map(tiff, labels)))[1]
    np.testing.assert_array_equal(found, np.nan_to_num(labels, nan=IGNORED))


def test_the_mask_of_a_geotiff_lies_on_the_same_ground(tmp_path):
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))]
    tags += [(34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633))]
    write_files(tmp_path, {"a.tif": tiff(np.zeros((24, 24, 4), "u2"), extratags=tags)})
    suffix, data = masks.encoded(SHAPES[1], (), as_path(tmp_path / "a.tif"))
    page = tifffile.TiffFile(io.BytesIO(data)).pages[0]
    assert (suffix, [page.tags[x[0]].value for x in tags]) == (".tif", [x[3] for x in tags])
    np.testing.assert_array_equal(page.asarray(), SHAPES[1])


def test_a_folder_of_masks_keeps_those_of_earlier_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def predict(name, output, data):
        outputs = Outputs("predict", [name])
        folder = MaskFolder(output, [name], outputs)
        rows = [{"path": name, **folder.write(name, ".png", data), "pixels_of_1": len(data)}]
        outputs.write({folder.table: as_csv(folder.with_earlier(rows))})

    predict("a/x.png", "out", b"1")
    predict("a/y.png", str(tmp_path / "out"), b"22")
    predict("b/x.png", "./out/", b"333")
    predict("./a/x.png", "out", b"4444")
    rows = csv.DictReader((tmp_path / "out/masks.csv").read_text().splitlines())
    found = {x["path"]: (len((tmp_path / x["mask"]).read_bytes()), x["pixels_of_1"]) for x in rows}
    assert found == {"a/y.png": (2, "2"), "b/x.png": (3, "3"), "./a/x.png": (4, "4")}
