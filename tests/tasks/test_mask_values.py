"""What a mask's values are taken to mean: classes, void or blur."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage

from capsjax.data.formats import masks
from capsjax.data.patches import IGNORED
from capsjax.errors import CapsjaxError
from capsjax.tasks.mask_reading import Reader
from capsjax.tasks.mask_values import Legend, Wishes, legend_of

BLACK_RED_GREEN = [[0, 0, 0], [255, 0, 0], [0, 255, 0]]


def discs(classes, count=8):
    """Class numbers, with a disc for each but 0."""
    random, (rows, columns) = np.random.default_rng(0), np.mgrid[:32, :32]
    found = np.zeros((count, 32, 32), np.uint8)
    for mask in found:
        for number in range(1, classes):
            row, column = random.uniform(6, 26, 2)
            mask[np.hypot(rows - row, columns - column) < random.uniform(4, 8)] = number
    return found


def squares(values, side=12):
    random, found = np.random.default_rng(0), np.zeros((20, 48, 48), np.uint8)
    for mask in found:
        for value in values:
            row, column = random.integers(0, 48 - side, 2)
            mask[row : row + side, column : column + side] = value
    return found


def jpeg(values, quality=85):
    Image.fromarray(values).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def resized(values, side, how=Image.BILINEAR):
    return np.asarray(Image.fromarray(values).resize((side, side), how))


def as_mask(values, sides=2):
    return masks.read(values, np.zeros((*values.shape[:sides], 1)))


def legend(arrays, is_jpeg=False, **wishes):
    def read(places):
        return ((f"mask {k}", as_mask(arrays[k])._replace(is_jpeg=is_jpeg)) for k in places)

    return legend_of(read, len(arrays), Wishes(**wishes))


def numbered(legend, arrays, ignored=(), is_jpeg=False):
    reader = Reader(legend, ignored, is_given=False)
    every = (as_mask(x)._replace(is_jpeg=is_jpeg) for x in arrays)
    found = np.stack([reader.numbered("a mask", x) for x in every])
    reader.account_for_strays()
    return found


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 255],
        [0, 1, 2, 255],
        [0, 15, 255],
        [0, 7, 8, 11, 26, 33, 255],
        [0, 10, 20, 30, 40, 255],
        [0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 100, 255],
        [0, 1, 2, -1],
        [0, 255, -1],
        [0, 1, 65535],
        [[0, 0, 0], [128, 0, 0], [224, 224, 192]],
    ],
    ids=str,
)
def test_a_marker_beside_class_indices_is_void(values):
    classes, last = discs(len(values)), len(values) - 1
    arrays = np.array(values)[classes]
    wanted = np.where(classes == last, IGNORED, classes)
    np.testing.assert_array_equal(numbered(legend(arrays), arrays), wanted)


def test_the_border_of_a_palette_is_void():
    palette = (0, *range(masks.COLOUR + 1, masks.COLOUR + 256))
    codes = np.array(palette)[np.array([0, 1, 2, 255])[discs(4)]]
    found = legend_of(lambda _: (("", masks.Mask(x, palette)) for x in codes), 8, Wishes())
    assert (found.names(found.codes), found.names(found.void)) == (["0", "1", "2"], ["255"])


@pytest.mark.parametrize(
    "values",
    [
        *([0, *greys, 255] for greys in [(), (128,), (85, 170), (50, 100), (29, 76, 150)]),
        *([-1, 1], [0, 65535], [0, 0.5, 1]),
    ],
    ids=str,
)
def test_among_grey_levels_it_is_a_class(values):
    found = legend(np.array(values)[discs(len(values))])
    assert (sorted(found.codes), found.void, found.is_blurred) == (values, (), False)


def test_the_user_has_the_last_word_on_the_classes():
    assert legend(np.array([0, 1, 255])[discs(3)], classes=["0", "1", "255"]).codes == (0, 1, 255)
    with pytest.raises(CapsjaxError, match="--mask_values has '7'"):
        legend(discs(2), classes=["0", "7"])


def test_a_foreground_that_is_1_or_255_by_the_file_is_a_doubt():
    arrays = discs(2) * np.array([1, 255] * 4)[:, None, None]
    with pytest.raises(CapsjaxError, match="--mask_threshold=0"):
        legend(arrays)
    assert legend(arrays, ignored=["255"]).codes == (0, 1)


@pytest.mark.parametrize(
    ("values", "border"), [([0, 50, 100], 255), ([0, 20, 60, 255], 0), ([255, 10, 20, 30], 255)]
)
def test_a_255_that_could_be_void_or_a_class_is_a_doubt(values, border):
    arrays, others = np.array(values)[discs(len(values))], sorted({*values} - {255})
    arrays[:, :2] = border
    every = [*map(str, others), "255"]
    with pytest.raises(
        CapsjaxError, match=f"--ignore_labels=255 .*--mask_values={','.join(every)}"
    ):
        legend(arrays)
    assert sorted(legend(arrays, ignored=["255"]).codes) == others
    assert sorted(legend(arrays, classes=every).codes) == [*others, 255]


def test_the_classes_that_are_in_only_one_mask_share_a_warning(monkeypatch):
    monkeypatch.setattr("capsjax.tasks.mask_values.warn", (said := []).append)
    arrays = discs(2, 30)
    arrays[:, :3, :3] = np.arange(2, 32)[:, None, None]
    assert len(legend(arrays).codes) == 32
    (line,) = said
    assert line.startswith("30 classes are in only one mask: ") and len(line) < 120


@pytest.mark.parametrize("quality", [75, 90, 100])
@pytest.mark.parametrize("values", [(1,), (1, 2), (1, 2, 3, 4)], ids=str)
def test_the_overshoots_of_jpeg_are_no_class_indices(values, quality, monkeypatch):
    monkeypatch.setattr("capsjax.tasks.mask_reading.warn", pytest.fail)
    found = legend(arrays := [jpeg(x, quality) for x in squares(values)], is_jpeg=True)
    assert found.codes == (0, *values)
    assert numbered(found, arrays, is_jpeg=True).max() == max(values)


def test_an_unknown_index_in_jpeg_is_refused():
    arrays = [jpeg(x) for x in squares([1, 2])]
    with pytest.raises(CapsjaxError, match="--ignore_labels='2'"):
        numbered(Legend((0, 1), is_blurred=True), arrays, is_jpeg=True)


def test_a_rare_class_in_jpeg_is_no_overshoot():
    arrays = squares([1], 24)
    arrays[:3, 3:13, 3:13] = 2
    assert legend([jpeg(x, 90) for x in arrays], is_jpeg=True).codes == (0, 1, 2)


@pytest.mark.parametrize(
    ("value", "side", "sigma"), [(255, 12, 3), (255, 12, 5), (255, 8, 2), (200, 20, 2)]
)
@pytest.mark.parametrize("objects", [1, 2])
def test_smoothing_does_not_change_a_class_value(value, side, sigma, objects):
    crisp = (Image.fromarray(x) for x in squares([value] * objects, side))
    arrays = [np.asarray(x.filter(ImageFilter.GaussianBlur(sigma))) for x in crisp]
    assert legend(arrays).codes == (0, value)


def test_a_grey_class_outlasts_smoothing_that_spares_white():
    crisp = (Image.fromarray(x) for x in squares([128, 255], 20))
    arrays = [np.asarray(x.filter(ImageFilter.GaussianBlur(3))) for x in crisp]
    assert legend(arrays).codes == (0, 128, 255)


def test_specks_make_no_class_and_no_void():
    arrays = 255 * discs(2, 12)
    arrays[:, 0, 0] = 1
    assert legend(arrays)[:3] == ((0, 255), (), ())
    arrays = discs(2, 12)
    arrays[3, 0, 0] = 7
    assert legend(arrays).codes == (0, 1)


BLURS = {
    "jpeg": jpeg,
    "best jpeg": lambda x: jpeg(x, 100),
    "doubled": lambda x: resized(x, 64),
    "fourfold": lambda x: resized(x, 128),
    "shrunk": lambda x: resized(x, 27),
    "lanczos": lambda x: resized(x, 55, Image.LANCZOS),
    "gaussian": lambda x: ndimage.gaussian_filter(x, 0.8, axes=(0, 1)),
}
LEVELS = {
    "two": np.array([0, 255], np.uint8),
    "greys": np.array([0, 128, 255], np.uint8),
    "colours": np.array(BLACK_RED_GREEN, np.uint8),
    "fractions": np.array([0, 1], np.float32),
}


@pytest.mark.parametrize(
    ("blur", "levels"),
    [(x, y) for x in BLURS for y in LEVELS if not ("jpeg" in x and y == "fractions")],
)
def test_blurred_masks_are_read_as_their_real_values(blur, levels):
    crisp = LEVELS[levels][discs(len(LEVELS[levels]))]
    found = legend(arrays := [BLURS[blur](x) for x in crisp])
    values = masks.values_of(found.codes)
    assert sorted(values.tolist()) == sorted(LEVELS[levels].tolist())
    wanted = np.stack([resized(x, len(arrays[0]), Image.NEAREST) for x in crisp])
    is_right = (values[numbered(found, arrays)] == wanted).reshape(*wanted.shape[:3], -1).all(-1)
    assert is_right.mean() > 0.98


def test_a_blurred_volume_and_blurred_lines_have_two_classes():
    volume = np.pad(np.ones((6, 6, 6)), 4)
    mask = as_mask(ndimage.zoom(volume, 1.5, order=1), 3)
    assert legend_of(lambda _: [("", mask)], 1, Wishes()).codes == (0, 1)
    lines = resized(255 * np.eye(32, dtype=np.uint8), 70)
    assert legend([lines]).codes == (0, 255)


@pytest.mark.parametrize(("classes", "step"), [(21, 1), (150, 1), (40, 6), (6, 51)])
@pytest.mark.parametrize("shape", ["blocks", "lines", "dots"])
@pytest.mark.parametrize("void", [False, True])
def test_many_classes_and_thin_ones_stay_as_they_are(classes, step, shape, void):
    block = {"blocks": np.ones((4, 4)), "lines": np.eye(4), "dots": np.diag([0, 1, 0, 0])}[shape]
    numbers = np.random.default_rng(0).permutation(600).reshape(6, 10, 10) % classes
    arrays = np.stack([np.kron(step * x, block.astype(int)) for x in numbers])
    if void and step == 1:
        arrays[:, :, :1] = 255
    found = legend(arrays)
    assert (found.codes, found.is_blurred) == (tuple(range(0, step * classes, step)), False)


def test_a_field_of_measurements_is_refused():
    depths = ndimage.gaussian_filter(np.random.default_rng(0).random((4, 32, 32)), (0, 2, 2))
    with pytest.raises(CapsjaxError, match="do not gather into classes"):
        legend(100 * depths)


@pytest.mark.parametrize("is_blurred", [False, True])
def test_an_unknown_class_under_blur_is_not_merged(is_blurred):
    run, classes = Legend((0, 255), is_blurred=is_blurred), discs(3)
    arrays = [jpeg(x) for x in np.array([0, 255, 128], np.uint8)[classes]]
    with pytest.raises(CapsjaxError, match="--ignore_labels='128'"):
        numbered(run, arrays)
    assert (numbered(run, arrays, ["128"]) == np.array([0, 1, IGNORED])[classes]).mean() > 0.99


def test_stored_codes_are_classes_whatever_they_look_like():
    codes, classes = (0, 1, 2, 3, 252, 253, 254, 255), discs(8)
    np.testing.assert_array_equal(numbered(Legend(codes), np.array(codes)[classes]), classes)
