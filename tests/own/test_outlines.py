"""Masks that are saved as COCO's or LabelMe's outlines, or as run lengths in a table."""

import base64
import json

import numpy as np
import pytest

from capsjax.data.own import OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.tasks.preparing import load_own
from tests.helpers import write_files
from tests.own.masked import SIDES, codes_of, find, pairs_of, photos, region, saved

BOX = [2, 1, 7, 1, 7, 7, 2, 7]
# `region(0, 9)`, as pycocotools encodes it.
COUNTS = [145, 6, 10, 6, 10, 6, 10, 6, 10, 6, 105]
COMPRESSED = "a46:0000000o2"


def coco(*outlines, name="{}.jpg", count=6, **changes):
    images = [
        {"id": k + 10, "file_name": name.format(k), "height": 16, "width": 20} for k in range(count)
    ]
    annotations = [
        {"image_id": k + 10, "category_id": category, "segmentation": x, "bbox": [15, 0, 2, 3]}
        for k in range(count - 1)
        for category, x in outlines
    ]
    categories = [{"id": 0, "name": "all"}, {"id": 90, "name": "cat"}, {"id": 3, "name": "dog"}]
    data = {"images": images, "categories": categories, "annotations": annotations}
    return json.dumps(data | changes).encode()


@pytest.mark.parametrize("counts", [COUNTS, COMPRESSED])
def test_cocos_polygons_and_runs_are_drawn_in_their_categories(tmp_path, counts):
    data = coco((90, [BOX]), (3, {"size": SIDES, "counts": counts}), count=12)
    found = find(tmp_path, photos("images/{}.jpg", range(12)) | {"instances.json": data})
    np.testing.assert_array_equal(codes_of(found), region(0) + 2 * region(0, 9))
    assert not codes_of(found, 11).any()
    config = OwnDataConfig(
        data_dir=str(tmp_path / "images"), labels=str(tmp_path / "instances.json")
    )
    assert load_own(config).kind.class_names == ("background", "cat", "dog")


@pytest.mark.parametrize(
    ("images", "file"),
    [
        ("S/{}.jpg", "S/_annotations.coco.json"),
        ("S2017/{}.jpg", "annotations/instances_S2017.json"),
        ("images/S/{}.jpg", "S.json"),
    ],
)
def test_each_split_has_its_own_coco_file(tmp_path, images, file):
    for split, category in (("train", 3), ("valid", 90)):
        files = {file.replace("S", split): coco((category, [BOX]))}
        write_files(tmp_path, files | photos(images.replace("S", split)))
    found = find(tmp_path)
    assert found.labelled.splits == ["train"] * 6 + ["validation"] * 6
    assert pairs_of(tmp_path, found)[images.replace("S", "valid").format(2)] == file.replace(
        "S", "valid"
    )
    assert (codes_of(found).max(), codes_of(found, 6).max()) == (2, 1)


def test_a_small_object_shows_on_a_large_one_and_a_bare_box_is_void(tmp_path):
    everything = [0, 0, 10, 0, 10, 16, 0, 16]
    found = find(
        tmp_path, photos("{}.jpg") | {"a.json": coco((90, [BOX]), (3, [everything]), (3, []))}
    )
    wanted = np.where(region(0), 1, 2 * (np.arange(20) < 10)[None])
    wanted[:3, 15:17] = -1
    np.testing.assert_array_equal(codes_of(found), wanted)
    assert codes_of(find(tmp_path, ignore_labels=("cat",)))[1, 2] == -1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (coco((3, [])), "only boxes"),
        (coco((3, [BOX]), count=7), "no image '6.jpg'"),
        (coco((4, [BOX])), "as COCO's"),
        (coco((3, [BOX]))[:-9], "as COCO's"),
        (coco((3, {"size": [20, 16], "counts": COUNTS})), "size 20×16"),
        (coco((3, {"size": SIDES, "counts": [5, 900]})), "end at pixel 905 of 320"),
    ],
)
def test_a_fault_in_a_coco_file_is_named(tmp_path, data, message):
    with pytest.raises(CapsjaxError, match=message):
        codes_of(find(tmp_path, photos("{}.jpg") | {"a.json": data}))


def labelme(number, *shapes):
    shapes = [{"label": x, "shape_type": y, "points": z} | dict(*more) for x, y, z, *more in shapes]
    path = f"..\\photos\\{number}.jpg"
    data = {"shapes": shapes, "imagePath": path, "imageHeight": 16, "imageWidth": 20}
    return json.dumps(data).encode()


PATCH = base64.b64encode(saved("x.png", np.ones((6, 5)))).decode()


@pytest.mark.parametrize(
    "shape",
    [
        ("polygon", [[2, 1], [6, 1], [6, 6], [2, 6]]),
        ("rectangle", [[6, 1], [2, 6]]),
        ("mask", [[2, 1], [6, 6]], {"mask": PATCH}),
    ],
)
@pytest.mark.parametrize("file", ["photos/{}.json", "notes/n{}.json"])
def test_labelmes_shapes_are_drawn(tmp_path, shape, file):
    circle = ("ball", "circle", [[14, 8], [14, 11]])
    files = {file.format(k): labelme(k, ("crate", *shape), circle) for k in range(5)}
    found = find(tmp_path, photos("photos/{}.jpg") | files)
    assert found.labelled.class_names == ("background", "ball", "crate")
    codes = codes_of(found)
    np.testing.assert_array_equal(codes == 2, region(0))
    assert codes[8, 10:19].tolist() == [0, 1, 1, 1, 1, 1, 1, 1, 0] and not codes[5, 11]
    assert found.labelled.account.passed_over == ("1 unlabelled .jpg image (photos/5.jpg)",)
    assert len(find(tmp_path, missing_masks="empty").labelled.labels) == 6


def test_a_picture_that_is_only_within_labelmes_file_is_named(tmp_path):
    data = json.loads(labelme(0, ("crate", "rectangle", [[6, 1], [2, 6]]))) | {"imageData": PATCH}
    with pytest.raises(CapsjaxError, match=r"only within it.* a\.png"):
        find(tmp_path, {"a.json": json.dumps(data).encode()})
    assert pairs_of(tmp_path, find(tmp_path, photos("a.png", [0]))) == {"a.png": "a.json"}


def runs(inside, order="F"):
    edges = np.flatnonzero(np.diff(np.pad(inside.ravel(order), 1))) + 1
    edges[1::2] -= edges[::2]
    return " ".join(map(str, edges))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("ImageId,ClassId,EncodedPixels", "{}.jpg,{},{}"),
        ("Image_Label,EncodedPixels", "{}.jpg_{},{}"),
    ],
)
def test_run_lengths_have_a_row_for_each_class(tmp_path, header, row):
    rows = [row.format(k, "fish", runs(region(k))) for k in range(6)]
    rows += [row.format(k, "sugar", runs(region(k, 9)) * (k == 0)) for k in range(6)]
    files = photos("train_images/{}.jpg") | photos("test_images/t{}.jpg")
    files["sample_submission.csv"] = f"{header}\n{row.format('t0', 'fish', '1 1')}".encode()
    found = find(tmp_path, files | {"train.csv": "\n".join([header, *rows]).encode()})
    assert found.labelled.class_names == ("background", "fish", "sugar")
    np.testing.assert_array_equal(codes_of(found), region(0) + 2 * region(0, 9))
    np.testing.assert_array_equal(codes_of(found, 3), region(3))


@pytest.mark.parametrize("sides", [SIDES, (16, 16)])
@pytest.mark.parametrize("order", "FC")
def test_the_order_of_the_runs_is_told_from_the_pictures(tmp_path, sides, order):
    rows = "".join(f"{k},{runs(region(k, sides=sides), order)}\n" for k in range(1, 6))
    files = photos("{}.png", sides=sides) | {"t.csv": f"id,rle_mask\n{rows}0,\n".encode()}
    found = find(tmp_path, files, labels="t.csv", label_column="rle_mask")
    np.testing.assert_array_equal(codes_of(found, 3, sides), region(4, sides=sides))
    assert not codes_of(found, 5, sides).any()


def test_an_order_that_cannot_be_told_is_a_doubt(tmp_path):
    inside = region(5, sides=(16, 16))
    files = {"0.png": saved("0.png", np.zeros((16, 16)))}
    with pytest.raises(CapsjaxError, match="--run_order=rows"):
        find(tmp_path, files | {"t.csv": f"id,rle\n0.png,{runs(inside, 'C')}".encode()})
    np.testing.assert_array_equal(codes_of(find(tmp_path, run_order="rows"), 0, (16, 16)), inside)


def test_numbers_of_rows_are_not_taken_for_the_files(tmp_path):
    rows = "".join(f"{5 - k},{k},{runs(region(k))}\n" for k in range(6))
    files = photos("{}.png") | {"t.csv": f"id,ImageId,EncodedPixels\n{rows}".encode()}
    assert find(tmp_path, files).labelled.inputs.items[0].name == "0.png"


def test_starts_may_count_from_the_last_run(tmp_path):
    rows = f"ImageId, EncodedPixels\n0, {' '.join(map(str, COUNTS[:-1]))}\n1, -1\n"
    found = find(tmp_path, photos("{}.png", [0, 1]) | {"t.csv": rows.encode()})
    np.testing.assert_array_equal(codes_of(found), region(0, 9))


def test_images_that_the_table_lacks_are_a_doubt(tmp_path):
    rows = "ImageId,EncodedPixels\n" + "".join(f"{k}.jpg,{runs(region(k))}\n" for k in range(4))
    with pytest.raises(CapsjaxError, match=r"4.jpg has no mask.*\n.*--missing_masks=empty"):
        find(tmp_path, photos("{}.jpg") | {"t.csv": rows.encode()})
    assert len(find(tmp_path, missing_masks="empty").labelled.labels) == 6
    assert len(find(tmp_path, missing_masks="skip").labelled.labels) == 4


def test_a_cell_of_runs_may_be_very_long(tmp_path):
    stripes = np.indices((300, 300))[0] % 2 == 1
    files = {"0.png": saved("0.png", stripes), "t.csv": f"id,rle\n0.png,{runs(stripes)}".encode()}
    np.testing.assert_array_equal(codes_of(find(tmp_path, files), 0, (300, 300)), stripes)
