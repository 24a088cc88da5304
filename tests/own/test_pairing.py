"""Examples find their masks by one rule, whatever the layout."""

import collections
import re

import numpy as np
import pytest
from etils import epath

from capsjax.data.labelled import IMAGES
from capsjax.data.pairing.pairing import to_predict
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.storage.migration import migrated
from tests.helpers import write_files
from tests.own.masked import below, codes_of, drawings, find, pairs_of, photos, region
from tests.tasks.commands import rows_of, succeed

CITY = "train/ulm/ulm_{:06}_000019"
# The examples, their masks, and other flat pictures.
LAYOUTS = {
    "suffix": ("{}.jpg", "{}_mask.png"),
    "prefix": ("x{}.png", "mask_x{}.png"),
    "joined words": ("image{:03}.png", "mask{:03}.png"),
    "extension": ("{}.jpg", "{}.png"),
    "lossy masks": ("{}.png", "{}_mask.jpg"),
    "unknown suffix": ("im{:04}.ppm", "im{:04}.ah.ppm"),
    "both have words": ("train/{}_sat.jpg", "train/{}_mask.png"),
    "zeros": ("images/{:04}.jpg", "masks/{}.png"),
    "within one folder": ("Segmentation/images/{}.png", "Segmentation/masks/{}.png"),
    "ground truth": ("Original/{}.tif", "Ground Truth/{}.tif"),
    "camvid": ("train/a_{}.png", "train_labels/a_{}_L.png"),
    "segnet": ("train/{}.png", "trainannot/{}.png"),
    "keras": ("train_images/img/{}.png", "train_masks/img/{}.png"),
    "isic": (
        "ISIC_Training_Data/ISIC_{:07}.jpg",
        "ISIC_Training_GroundTruth/ISIC_{:07}_segmentation.png",
        "ISIC_Training_Data/ISIC_{:07}_superpixels.png",
    ),
    "drive": (
        "training/images/2{}_training.tif",
        "training/1st_manual/2{}_manual1.gif",
        "training/mask/2{}_training_mask.gif",
    ),
    "cityscapes": (
        f"leftImg8bit/{CITY}_leftImg8bit.png",
        *(f"gtFine/{CITY}_gtFine_{x}.png" for x in ("labelIds", "color", "instanceIds")),
    ),
    "cases": ("case_{:03}/imaging.png", "case_{:03}/segmentation.png"),
    "labelme's export": ("{}_json/img.png", "{}_json/label.png", "{}_json/label_viz.png"),
    "ph2": ("IMD00{0}/IMD00{0}_Image/IMD00{0}.bmp", "IMD00{0}/IMD00{0}_lesion/IMD00{0}_lesion.bmp"),
    "cell tracking": ("01/t00{}.tif", "01_GT/SEG/man_seg00{}.tif"),
    "x and y": ("x_train/{}.png", "y_train/{}.png"),
    "bowl": ("a{0}f/images/a{0}f.png", "a{0}f/masks/9c{0}e.png"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_pairs(tmp_path, layout):
    examples, masks, *others = LAYOUTS[layout]
    files = photos(examples) | drawings(masks)
    for other in others:
        files |= drawings(other, left=9)
    wanted = {examples.format(k): masks.format(k) for k in range(6)}
    assert pairs_of(tmp_path, find(tmp_path, files)) == wanted


@pytest.mark.parametrize(
    ("examples", "masks"),
    [
        ("C/Imgs/x{}.jpg", "C/Imgs/x{}.png"),
        ("train/C/C ({}).png", "train/C/C ({})_mask.png"),
        ("C/images/{}.png", "C/masks/{}.png"),
        ("C/photo/{}.png", "C/binary/{}.png"),
        ("C/{}.jpg", "C/{}m.png"),
        ("C/{}.jpg", "C/{}_fg_bin.png"),
        ("C/{}_rgb.png", "C/{}_bin.png"),
    ],
)
def test_in_class_folders_the_task_chooses_between_classes_and_masks(tmp_path, examples, masks):
    wanted = {}
    for name in ("cat", "dog"):
        own, theirs = examples.replace("C", name), masks.replace("C", name)
        write_files(tmp_path, photos(own) | drawings(theirs))
        wanted |= {own.format(k): theirs.format(k) for k in range(6)}
    classes = find(tmp_path).as_classes()
    assert [below(tmp_path, x) for x in classes.inputs.items] == list(wanted)
    assert classes.labels == [("cat",)] * 6 + [("dog",)] * 6
    assert re.fullmatch("12 files of masks .*--task=segmentation", *classes.account.passed_over)
    assert pairs_of(tmp_path, find(tmp_path, task="segmentation")) == wanted
    assert len(find(tmp_path, folders="classes").as_classes().labels) == 12
    assert len(find(tmp_path, folders_only=True).as_classes().labels) == 24


def test_classes_within_parallel_folders_can_be_learnt(tmp_path):
    for name in ("cat", "dog"):
        write_files(
            tmp_path, photos(f"images/{name}/{{}}.jpg") | drawings(f"masks/{name}/{{}}.png")
        )
    assert pairs_of(tmp_path, find(tmp_path))["images/dog/3.jpg"] == "masks/dog/3.png"
    classes = find(tmp_path, task="classification").as_classes()
    assert collections.Counter(classes.labels) == {("cat",): 6, ("dog",): 6}


@pytest.mark.parametrize("labels", [None, "labels.csv"])
def test_a_table_of_bare_names_means_the_photographs(tmp_path, labels):
    rows = "image ID,class label\n" + "".join(f"{k},{'ab'[k % 2]}\n" for k in range(6))
    files = photos("{:03}.bmp") | drawings("{:03}.png") | {"labels.csv": rows.encode()}
    classes = find(tmp_path, files, labels=labels).as_classes()
    assert [x.name for x in classes.inputs.items] == [f"{k:03}.bmp" for k in range(6)]
    found = find(tmp_path, task="segmentation", labels=labels)
    assert pairs_of(tmp_path, found) == {f"{k:03}.bmp": f"{k:03}.png" for k in range(6)}


@pytest.mark.parametrize("labels", [None, "classes.csv"])
def test_a_table_of_classes_divides_the_pairs(tmp_path, labels):
    rows = "file,label,patient_id,split\n" + "".join(
        f"{k}.jpg,{'ab'[k % 2]},p{k // 2},{'test' if k > 3 else 'train'}\n" for k in range(6)
    )
    files = photos("{}.jpg") | drawings("{}.png") | {"classes.csv": rows.encode()}
    found = find(tmp_path, files, task="segmentation", labels=labels).labelled
    assert found.splits == ["train"] * 4 + ["test"] * 2
    assert found.groups == ["p0", "p0", "p1", "p1", "p2", "p2"]


@pytest.mark.parametrize(
    ("examples", "masks", "splits"),
    [
        ("S_{}.bmp", "S_{}_anno.bmp", ("train", "testA")),
        ("images/{}_S.png", "masks/{}_S.png", ("training", "test")),
        ("D-S/D-S-Image/{}.jpg", "D-S/D-S-Mask/{}.png", ("TR", "TE")),
        ("cat/S_{}.jpg", "dog/S_{}.png", ("train", "test")),
    ],
)
def test_names_give_the_splits(tmp_path, examples, masks, splits):
    second = photos if "dog" in masks else drawings
    for split in splits:
        write_files(tmp_path, photos(examples.replace("S", split)))
        write_files(tmp_path, second(masks.replace("S", split)))
    found = find(tmp_path).labelled
    are_tests = [splits[1] in below(tmp_path, x) for x in found.inputs.items]
    assert list(found.splits) == ["test" if x else "train" for x in are_tests]
    assert any(are_tests)


def test_plain_modalities_in_class_folders_are_channels(tmp_path):
    for name in ("a/{}_t1.png", "a/{}_t2.png", "b/{}_t1.png", "b/{}_t2.png"):
        write_files(tmp_path, photos(name))
    assert below(tmp_path, find(tmp_path).labelled.inputs.items[6]) == "b/0_t1.png+b/0_t2.png"
    assert len(find(tmp_path, modalities=()).labelled.labels) == 24


def test_a_table_of_pairs_keeps_its_say(tmp_path):
    rows = "image,mask,split\n" + "".join(
        f"{k}.jpg,{k}_mask.png,{'test' if k > 3 else 'train'}\n" for k in range(6)
    )
    files = photos("{}.jpg") | drawings("{}_mask.png") | {"pairs.csv": rows.encode()}
    assert find(tmp_path, files, task="segmentation").labelled.splits.count("test") == 2


@pytest.mark.parametrize(
    "files",
    [
        photos("a/{}.jpg") | photos("a/{}.png") | photos("b/{}.jpg") | photos("b/{}_2.jpg"),
        photos("mask/{}.jpg") | photos("none/{}.jpg"),
        photos("train/mask/{}.jpg") | photos("train/no_mask/{}.jpg"),
        photos("train/mask/{}.jpg") | photos("train/nomask/{}.jpg"),
        photos("with_mask/{}-with-mask.jpg") | photos("bare/{}.jpg") | photos("bare/{}-a.jpg"),
        drawings("mask/{}.png") | drawings("hat/{}.png", left=9) | drawings("hat/{}.gif"),
        photos("a/photo/{}.png") | drawings("a/sketch/{}.png", left=12) | photos("b/photo/{}.png"),
        photos("photo/{}.png") | drawings("sketch/{}.png", left=12),
        photos("a/t{}.png", range(1, 3)) | photos("b/t{}.png", range(1, 3)),
        drawings("target/t{}.png") | photos("house/h{}.png", range(6, 12)),
    ],
)
def test_pictures_that_only_have_the_names_of_masks_are_examples(tmp_path, files):
    assert len(find(tmp_path, files).as_classes().labels) == len(files)


def test_a_few_masks_are_told_from_the_photographs_of_their_suffix(tmp_path):
    files = (
        photos("a/{}.jpg") | photos("a/{}.png") | drawings("a/{}.png", [1, 4]) | photos("b/{}.jpg")
    )
    assert len(find(tmp_path, files).as_classes().labels) == len(files) - 2


def test_two_folders_of_other_names_are_a_doubt(tmp_path):
    with pytest.raises(CapsjaxError, match=r"--task=segmentation.*--folders=classes"):
        find(tmp_path, photos("X/{}.png") | drawings("Y/{}.png"))
    assert pairs_of(tmp_path, find(tmp_path, task="segmentation"))["X/2.png"] == "Y/2.png"
    assert find(tmp_path, folders="classes").as_classes().class_names == ["X", "Y"]
    assert pairs_of(tmp_path, find(tmp_path, masks="Y/"))["X/2.png"] == "Y/2.png"


def test_a_table_of_pairs_settles_that_doubt(tmp_path):
    rows = "image,mask\n" + "".join(f"X/{k}.png,Y/{k}.png\n" for k in range(4))
    files = photos("X/{}.png") | drawings("Y/{}.png") | {"pairs.csv": rows.encode()}
    assert len(pairs_of(tmp_path, find(tmp_path, files))) == 4


def test_a_tables_labels_for_cases_are_read_again_once_the_task_is_stored(tmp_path):
    rows = "file,label\n" + "".join(f"p{k}/scan.png,{'ab'[k % 2]}\n" for k in range(6))
    files = photos("p{}/scan.png") | drawings("p{}/mask.png") | {"labels.csv": rows.encode()}
    for task in (None, "classification"):
        assert find(tmp_path, files, task=task).as_classes().labels == [("a",), ("b",)] * 3


def test_a_mask_is_not_given_to_another_cases_example(tmp_path):
    files = photos("p1/images/{}.png") | drawings("p1/masks/{}.png", range(1, 6))
    files |= photos("p2/images/{}.png", range(1, 6)) | drawings("p2/masks/{}.png")
    with pytest.raises(
        CapsjaxError, match=r"p1/images/0.png has no mask.*\n.*--missing_masks=skip"
    ):
        find(tmp_path, files, task="segmentation")
    assert len(find(tmp_path, task="segmentation", missing_masks="skip").labelled.labels) == 10
    assert not codes_of(find(tmp_path, task="segmentation", missing_masks="empty")).any()


def test_the_slices_of_a_patient_are_a_group_and_no_class(tmp_path):
    for case in ("TCGA_4941", "TCGA_4942", "TCGA_5393"):
        name = f"{case}/{case}_{{}}"
        write_files(tmp_path, photos(f"{name}.tif") | drawings(f"{name}_mask.tif"))
    found = find(tmp_path).labelled
    assert (len(found.labels), found.groups[6]) == (18, "TCGA_4942")
    assert not find(tmp_path, group_column="none").labelled.groups


def test_a_mask_for_each_object_is_one_class(tmp_path):
    files = photos("images/{}.png") | drawings("masks/{}_mask.png")
    found = find(tmp_path, files | drawings("masks/{}_mask_1.png", [0, 3], left=9))
    np.testing.assert_array_equal(codes_of(found), region(0) | region(0, 9))
    np.testing.assert_array_equal(codes_of(found, 1), region(1))


def test_the_objects_in_a_cases_folder_are_one_class(tmp_path):
    files = photos("stage1_train/a{0}f/images/a{0}f.png") | photos(
        "stage1_test/b{0}/images/b{0}.png"
    )
    for left, name in ((2, "07a9bf1d7594af2763c8"), (9, "0e548d0af63ab451616f")):
        files |= drawings(f"stage1_train/a{{0}}f/masks/{name}{{0}}.png", left=left)
    np.testing.assert_array_equal(codes_of(find(tmp_path, files)), region(0) | region(0, 9))


@pytest.mark.parametrize("pattern", ["masks/C/{}.png", "masks/{}_C.png", "C_masks/{}.png"])
def test_a_mask_for_each_class_keeps_its_number_in_other_data(tmp_path, pattern):
    files = photos("images/{}.png") | drawings(pattern.replace("C", "lung"))
    found = find(tmp_path / "a", files | drawings(pattern.replace("C", "heart"), [0, 1], left=9))
    assert found.labelled.class_names == ("background", "heart", "lung")
    np.testing.assert_array_equal(codes_of(found), 2 * region(0) + region(0, 9))
    again = find(tmp_path / "b", files, **found.labelled.account.settings)
    np.testing.assert_array_equal(codes_of(again), 2 * region(0))


@pytest.mark.parametrize("names", [("rater1", "rater2", "rater3"), ("ann_lee", "bob", "cy")])
def test_several_raters_are_a_doubt(tmp_path, names):
    files = photos("images/{}.png")
    for left, name in enumerate(names, 2):
        files |= drawings(f"masks/{name}/{{}}.png", left=left)
    with pytest.raises(CapsjaxError, match="--mask_classes=object") as doubt:
        find(tmp_path, files)
    (word,) = re.findall("--masks='(.*?)'", str(doubt.value))
    np.testing.assert_array_equal(codes_of(find(tmp_path, masks=word)), 255 * region(0))
    joined = find(tmp_path, mask_classes=("object",))
    np.testing.assert_array_equal(codes_of(joined), region(0) | region(0, 4))


def test_the_same_numbers_for_every_example_are_a_doubt(tmp_path):
    files = (
        photos("images/{}.png") | drawings("masks/{}_1.png") | drawings("masks/{}_2.png", left=9)
    )
    with pytest.raises(CapsjaxError, match="--mask_classes='1,2'"):
        find(tmp_path, files)
    for index in (0, 1, 2):
        codes = codes_of(find(tmp_path, mask_classes=("1", "2")), index)
        np.testing.assert_array_equal(codes, region(index) + 2 * region(index, 9))


def test_vocs_lists_give_the_splits_of_the_images_that_have_masks(tmp_path):
    top = "VOCdevkit/VOC2012"
    files = photos(f"{top}/JPEGImages/2007_{{}}.jpg", range(9))
    for folder in ("Class", "Object"):
        files |= drawings(f"{top}/Segmentation{folder}/2007_{{}}.png")
    lists = {"Segmentation/train": range(4), "Segmentation/val": [4, 5], "Main/train": range(9)}
    lists["Segmentation/trainval"] = range(6)
    for name, numbers in lists.items():
        files[f"{top}/ImageSets/{name}.txt"] = "".join(f"2007_{k}\n" for k in numbers).encode()
    found = find(tmp_path, files)
    assert found.labelled.splits == ["train"] * 4 + ["validation"] * 2
    assert all("SegmentationClass" in x for x in pairs_of(tmp_path, found).values())


def test_lists_may_name_the_videos(tmp_path):
    for name in ("bear", "cow"):
        write_files(tmp_path, photos(f"JPEGImages/{name}/{{}}.jpg"))
        write_files(tmp_path, drawings(f"Annotations/{name}/{{}}.png"))
    lists = {"ImageSets/train.txt": b"bear\n", "ImageSets/val.txt": b"cow\n"}
    assert find(tmp_path, lists).labelled.splits == ["train"] * 6 + ["validation"] * 6


def test_a_folder_of_masks_among_several_is_a_doubt(tmp_path):
    with pytest.raises(CapsjaxError, match=r"bw/0\.png looks like the mask of"):
        find(tmp_path, photos("raw/{}.png") | photos("tinted/{}.png") | drawings("bw/{}.png"))


def test_masks_whose_names_match_nothing_are_no_class(tmp_path):
    with pytest.raises(CapsjaxError, match=r"none is named after(.|\n)*--folders=classes"):
        find(tmp_path, photos("raw/a{}.png") | drawings("hand_masks/b7{}.png"))
    assert len(find(tmp_path, folders="classes").as_classes().labels) == 12


def test_oxfords_pets_have_their_lists(tmp_path):
    files = photos("images/pug_{}.jpg") | drawings("annotations/trimaps/pug_{}.png", value=1)
    lists = {"trainval": range(4), "test": [4, 5], "list": range(6)}
    for name, numbers in lists.items():
        files[f"annotations/{name}.txt"] = "".join(f"pug_{k} 3 2 1\n" for k in numbers).encode()
    found = find(tmp_path, files).labelled
    assert found.splits.count("test") == 2


def test_cityscapes_blank_test_masks_are_no_test(tmp_path):
    for split in ("train", "val", "test"):
        examples, masks = (x.replace("train", split) for x in LAYOUTS["cityscapes"][:2])
        write_files(tmp_path, photos(examples) | drawings(masks))
    assert set(find(tmp_path).labelled.splits) == {"train", "validation"}


@pytest.mark.parametrize(
    ("table", "header", "row"),
    [
        ("val/val_annotations.txt", "", "val_{k}.JPEG\t{name}\t0\t{k}\t9\t12\n"),
        ("val.csv", "file,label\n", "val_{k}.JPEG,{name}\n"),
    ],
)
def test_a_flat_split_with_a_table_joins_the_class_folders(tmp_path, table, header, row):
    files = photos("train/n01/images/{}.JPEG") | photos("train/n02/images/{}.JPEG")
    files |= photos("val/images/val_{}.JPEG") | photos("test/images/test_{}.JPEG")
    rows = "".join(row.format(k=k, name=f"n0{1 + k % 2}") for k in range(6))
    files |= {table: (header + rows).encode(), "words.txt": b"n01\tcat\nn02\tdog\n"}
    found = find(tmp_path, files).as_classes()
    assert found.splits == ["train"] * 12 + ["validation"] * 6
    assert list(found.labels[12:]) == [("n01",), ("n02",)] * 3


def test_a_run_of_an_earlier_format_keeps_its_examples(tmp_path):
    stored = {"format_version": 2, "experiment": "train", "config": {"split_seed": 0}}
    assert migrated(stored, epath.Path(tmp_path))["config"]["folders_only"]
    examples, masks, fields = LAYOUTS["drive"]
    found = find(tmp_path, photos(examples) | drawings(masks) | drawings(fields), folders_only=True)
    assert list(pairs_of(tmp_path, found).values()) == [fields.format(k) for k in range(6)]


@pytest.mark.slow
def test_a_run_on_drawn_masks_resumes_and_predicts_only_the_examples(tmp_path, command):
    numbers = range(12)
    files = photos("d/{}.jpg", numbers) | drawings("d/{}_mask_lung.png", numbers)
    write_files(tmp_path, files | drawings("d/{}_mask_heart.png", numbers, left=9))
    flags = ("train", "--data_dir=d", "--workdir=run", "--model=unet", "--width=4", "--nofigures")
    succeed(command, *flags, "--steps=1", "--batch_size=2", "--patch_size=16")
    assert "Resuming" in succeed(command, *flags, "--steps=2").out
    assert "Dice" in succeed(command, "evaluate", "--workdir=run", "--data_dir=d").out
    assert "24 masks" in succeed(command, "predict", "--workdir=run", "d").err
    rows = rows_of("predicted_masks/masks.csv")
    assert [row["path"] for row in rows] == [f"d/{k}.jpg" for k in numbers]
    assert "pixels_of_heart" in rows[0]


def test_a_mask_is_predicted_only_if_it_is_asked_for_by_name(tmp_path):
    write_files(tmp_path, photos("{}.jpg", [1]) | drawings("{}.png", [1]))
    files = [(name, epath.Path(tmp_path / name)) for name in ("1.jpg", "1.png")]
    assert to_predict(files, IMAGES, Options()) == files[:1]
    assert to_predict(files, IMAGES, Options(), {"1.png"}) == files
    assert to_predict(files, IMAGES, Options(folders_only=True)) == files
