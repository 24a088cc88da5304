"""Several files that are the channels of one example."""

import json

import numpy as np
import pytest
from etils import epath

from capsjax.data.own import OwnDataConfig
from capsjax.data.pairing.pairing import to_predict
from capsjax.data.patches import IGNORED
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.inputs import VolumeInput
from capsjax.tasks.preparing import load_own
from tests.helpers import write_files
from tests.own.masked import below, drawings, find, pairs_of, photos, region, saved


def volumes(folder, pattern, is_mask=False):
    for k in range(4):
        mask = np.stack([region(k)] * 6)
        (path := folder / pattern.format(k)).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, mask if is_mask else mask + np.random.default_rng(k).random(mask.shape))


@pytest.mark.parametrize(
    ("examples", "words", "masks"),
    [
        ("imagesTr/c_{0:04}_M.npy", ("0000", "0001"), "labelsTr/c_{0:04}.npy"),
        ("B_00{0}/B_00{0}_M.npy", ("flair", "t1", "t1ce", "t2"), "B_00{0}/B_00{0}_seg.npy"),
        ("B-00{0}/B-00{0}-M.npy", ("t1c", "t2w"), "B-00{0}/B-00{0}-seg.npy"),
        ("p{0}/M.npy", ("CT", "PET"), "p{0}/mask.npy"),
        ("train_M/M_patch_{0}.npy", ("blue", "nir", "red"), "train_gt/gt_patch_{0}.npy"),
    ],
)
def test_modalities_are_channels_in_training_and_prediction(tmp_path, examples, words, masks):
    for word in words:
        volumes(tmp_path, examples.replace("M", word))
    volumes(tmp_path, masks, is_mask=True)
    kind = VolumeInput().file_type
    found = find(tmp_path, kind=kind)
    wanted = ["+".join(examples.replace("M", x).format(k) for x in words) for k in range(4)]
    assert pairs_of(tmp_path, found) == {x: masks.format(k) for k, x in enumerate(wanted)}
    files = [(str(x), epath.Path(x)) for x in sorted(tmp_path.rglob("*.npy"))]
    options = Options(modalities=found.labelled.account.settings["modalities"])
    assert [below(tmp_path, x) for _, x in to_predict(files, kind, options)] == wanted
    (tmp_path / examples.replace("M", words[1]).format(2)).unlink()
    with pytest.raises(CapsjaxError, match=f"no file for '{words[1].lower()}'"):
        find(tmp_path, kind=kind)


def test_files_of_unknown_kinds_that_share_a_mask_are_a_doubt(tmp_path):
    files = photos("before/{}.png") | photos("after/{}.png") | drawings("label/{}.png")
    with pytest.raises(CapsjaxError, match="--modalities=after,before"):
        find(tmp_path, files)
    found = find(tmp_path, modalities=("before", "after"))
    assert pairs_of(tmp_path, found)["before/1.png+after/1.png"] == "label/1.png"
    assert pairs_of(tmp_path, find(tmp_path, modalities=("after",)))["after/1.png"] == "label/1.png"


def test_the_bands_of_classified_examples_can_be_named(tmp_path):
    for name in ("a/{}_w1.png", "a/{}_w2.png", "b/{}_w1.png", "b/{}_w2.png"):
        write_files(tmp_path, photos(name))
    found = find(tmp_path, modalities=("w2", "w1")).as_classes()
    assert (below(tmp_path, found.inputs.items[6]), found.labels[6]) == (
        "b/0_w2.png+b/0_w1.png",
        ("b",),
    )


@pytest.mark.parametrize(
    "labels",
    [{"0": "background", "1": "core", "2": "ignore"}, {"background": 0, "core": 1, "ignore": 2}],
)
def test_nnunet_names_its_classes_and_what_to_ignore(tmp_path, labels):
    files = photos("D1/imagesTr/c_{}_0000.png", range(12)) | photos("D1/imagesTs/t_{}_0000.png")
    for k in range(12):
        files[f"D1/labelsTr/c_{k}.png"] = saved("x.png", region(k) + 2 * region(k, 9))
    write_files(tmp_path, files | {"D1/dataset.json": json.dumps({"labels": labels}).encode()})
    data = load_own(OwnDataConfig(data_dir=str(tmp_path)))
    assert data.kind.class_names == ("background", "core")
    assert np.count_nonzero(data.dataset.train.masks[0] == IGNORED) == 30


def test_tables_beside_scans_do_not_hide_them(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    for k in range(12):
        mask = np.stack([region(k)] * 8).astype(np.uint8)
        scan = mask + np.random.default_rng(k).random(mask.shape)
        for name, values in (("t1", scan), ("seg", mask)):
            (folder := tmp_path / f"B_{k:03}").mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), folder / f"B_{k:03}_{name}.nii.gz")
    write_files(tmp_path, {"survival.csv": b"id,age\nB_000,61\n", "mapping.csv": b"a,b\n1,2\n"})
    assert load_own(OwnDataConfig(data_dir=str(tmp_path))).kind.class_names == ("0", "1")
