"""Masks and modalities meet their scans in space, and a predicted mask lies on its scan."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK
from etils import epath

import capsjax
from capsjax.data.formats.parts import Channels
from capsjax.data.memory import InMemory
from capsjax.data.own import OwnDataConfig
from capsjax.data.readers.options import Options
from capsjax.data.scans import itk, volumes
from capsjax.errors import CapsjaxError
from capsjax.inference.batches import read_batches
from capsjax.inputs import VolumeInput
from capsjax.storage.migration import migrated
from capsjax.tasks.preparing import load_own
from tests.own.scans import SIDES, TURNED, ball, dice, load, mask_of, save, upright
from tests.tasks.commands import result_of, rows_of, succeed

FORMATS = ("nii.gz", "nii", "nrrd", "nhdr", "mha", "mhd")


def square(step, origin=(16, -24, 8)):
    return nibabel.affines.from_matvec(np.eye(3) * step, origin)


def noisy(mask, seed):
    return (100 * mask + np.random.default_rng(seed).integers(9, size=mask.shape)).astype("i2")


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_mask_is_written_on_its_scans_own_grid(tmp_path, suffix):
    oblique = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1, 0.2)) @ TURNED
    scan = save(tmp_path / f"a.{suffix}", noisy(ball(), 0), oblique, compressed="h" in suffix)
    found = upright(scan)[..., 0]
    np.testing.assert_array_equal(
        found, upright(save(tmp_path / "b.nii", noisy(ball(), 0), oblique))[..., 0]
    )
    ending, data = volumes.encoded_like((found > 50).astype("u1"), scan)
    (tmp_path / f"mask{ending}").write_bytes(data)
    mask, image = (SimpleITK.ReadImage(str(x)) for x in (tmp_path / f"mask{ending}", scan))
    for of in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(mask, of)(), getattr(image, of)(), atol=1e-4)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(mask).T, ball())
    if "nii" in suffix:
        np.testing.assert_allclose(nibabel.load(tmp_path / f"mask{ending}").affine, oblique, 1e-6)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_cut_file_is_named(tmp_path, suffix):
    scan = save(tmp_path / f"cut.{suffix}", noisy(ball(), 0))
    values = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    values.write_bytes(values.read_bytes()[:-40])
    with pytest.raises(CapsjaxError, match=f"cut.{suffix}"):
        upright(scan)


@pytest.mark.parametrize("suffix", ["nii", "seg.nrrd", "mha"])
def test_a_mask_on_another_grid_is_aligned_in_space(tmp_path, suffix):
    scan = save(tmp_path / "scan.nii", ball())
    shifted = TURNED @ square(1, (-2, 1, 0))
    grids = [
        (shifted, SIDES),
        (square(0.5), (40, 40, 40)),
        (shifted @ square(1, (3, 3, 2)), (9, 7, 7)),
    ]
    for (affine, sides), least in zip(grids, (1, 0.9, 1), strict=True):
        mask = save(tmp_path / f"mask.{suffix}", ball(affine, sides), affine)
        assert dice(mask_of(mask, scan), upright(scan)[..., 0]) >= least


def test_a_mask_with_no_geometry_of_its_own_is_aligned_by_index(tmp_path):
    scan, default = save(tmp_path / "scan.nii", ball()), nibabel.Nifti1Image(ball(), None)
    affines = (None, np.eye(4), np.diag([-1.0, -1, 1, 1]), default.header.get_best_affine())
    masks = [save(tmp_path / f"{k}.nii", ball(), affine) for k, affine in enumerate(affines)]
    masks += [save(tmp_path / name, ball(), None) for name in ("a.nrrd", "a.mha", "a.tif")]
    for name, values in {"nibabel": ball(), "itk": ball().T}.items():
        np.save(tmp_path / name, values)
        masks.append(tmp_path / f"{name}.npy")
    for mask in masks:
        np.testing.assert_array_equal(mask_of(mask, scan), upright(scan)[..., 0], str(mask))
    unplaced = save(tmp_path / "unplaced.nii", ball(), None)
    np.testing.assert_array_equal(mask_of(scan, unplaced), upright(unplaced)[..., 0])


def test_a_mask_that_misses_its_scan_is_a_doubt_which_a_flag_settles(tmp_path):
    for k in range(2):
        scan = save(tmp_path / f"images/{k}.nii", noisy(ball(), k))
        mask = save(tmp_path / f"masks/{k}.nii", ball(), np.diag([1.5, 2, 2, 1]))
    with pytest.raises(CapsjaxError, match=r"--geometry=index.*--geometry=space"):
        load(tmp_path)
    train = load(tmp_path, geometry="index").dataset.train
    assert dice(train.masks[0], train.cases[0][..., 0] > 50) == 1
    assert not mask_of(mask, scan, geometry="space").any()


def test_an_earlier_run_reads_its_masks_and_spacings_as_it_did(tmp_path):
    stored = {"format_version": 2, "experiment": "train", "config": {"input": "volume"}}
    settings = migrated(json.loads(json.dumps(stored)), epath.Path(tmp_path))["config"]
    for k in range(2):
        save(tmp_path / f"images/{k}.nii", ball() + k, square(1 + k))
        save(tmp_path / f"masks/{k}.nii", ball(), None)
    train = load(tmp_path, **settings).dataset.train
    for case, mask in zip(train.cases, train.masks, strict=True):
        np.testing.assert_array_equal(case[..., 0] - case.min(), ball().T)
        np.testing.assert_array_equal(mask, ball()[::-1].T)


def test_scans_are_brought_to_one_spacing(tmp_path):
    for k, step in enumerate((1, 1, 2)):
        mask = ball(square(step), (20 // step,) * 3)
        save(tmp_path / f"images/{k}.nii", noisy(mask, k), square(step))
        save(tmp_path / f"masks/{k}.nii", mask, None)
    data = load(tmp_path)
    assert data.input.steps == (1, 1, 1)
    for case, mask in zip(data.dataset.train.cases, data.dataset.train.masks, strict=True):
        assert mask.shape == (20, 20, 20) and dice(mask, case[..., 0] > 50) > 0.9
    for spacing, sides in {2: {10}, 0: {10, 20}}.items():
        assert {len(x) for x in load(tmp_path, spacing=(spacing,)).dataset.train.cases} == sides
    with pytest.raises(CapsjaxError, match="--spacing=0"):
        load(tmp_path, spacing=(1e-3,))


def test_a_resampled_scan_is_predicted_at_its_own_size(tmp_path):
    save(tmp_path / "d/images/0.nii", noisy(ball(square(1), (20, 20, 20)), 0), square(1))
    save(tmp_path / "d/masks/0.nii", ball(square(1), (20, 20, 20)), square(1))
    data, scan = load(tmp_path / "d"), save(tmp_path / "new.nii", noisy(ball(), 1))
    input = data.input.fitted(data.dataset.train, capsjax.data.AugmentationConfig(), None)
    ((_, examples),) = read_batches([scan], input, Options())
    assert examples.shape == (1, 20, 21, 24, 1)
    found = data.kind.segmented(
        input, examples, lambda x: {"scores": np.eye(2)[1 * (x[..., 0] > x.mean() + 40)]}
    )
    assert dice(data.kind.answers(found)["mask"][0], ball()) > 0.9


@pytest.mark.parametrize("mask", [ball(), ball().T, ball()[None]], ids=["nibabel", "itk", "torch"])
def test_an_array_of_labels_meets_a_scans_file_voxel_for_voxel(tmp_path, mask):
    given = InMemory([save(tmp_path / "a.nii", noisy(ball(), 0))], [mask])
    config = OwnDataConfig(validation_fraction=0, test_fraction=0)
    train = load_own(config, {"input": "volume"}, given=given).dataset.train
    assert dice(train.masks[0], train.cases[0][..., 0] > 50) == 1


def test_the_flag_settles_masks_that_are_several_files_too(tmp_path):
    for k in range(2):
        save(tmp_path / f"images/{k}.nii", noisy(ball(), k))
        for name, mask in {"core": ball(radius=3), "rim": ball() - ball(radius=3)}.items():
            save(tmp_path / f"masks/{name}/{k}.nii", mask, np.diag([1.5, 2, 2, 1]))
    with pytest.raises(CapsjaxError, match="--geometry=index"):
        load(tmp_path)
    train = load(tmp_path, geometry="index").dataset.train
    assert dice(train.masks[0], train.cases[0][..., 0] > 50) == 1


@pytest.mark.parametrize("suffix", ["nrrd", "mhd"])
def test_a_remote_file_is_read_from_a_copy(tmp_path, monkeypatch, suffix):
    wanted = upright(scan := save(tmp_path / f"a.{suffix}", ball()))
    monkeypatch.setattr(itk, "is_remote", lambda path: True)
    np.testing.assert_array_equal(upright(scan), wanted)


def test_objects_keep_their_size_when_scans_of_different_spacing_are_classified(tmp_path):
    for name, step in {"fine": 1, "coarse": 1.5}.items():
        save(tmp_path / f"{name}/0.nii", ball(square(step), (20, 20, 20)), square(step))
    one, other = (load(tmp_path).dataset.train.arrays["image"] > 0.5).sum((1, 2, 3, 4))
    assert one == pytest.approx(other, rel=0.15)


def test_modalities_are_channels_on_the_first_ones_grid(tmp_path):
    first = save(tmp_path / "ct.nii", ball())
    other = save(tmp_path / "pet.mha", ball(square(1), (20, 20, 20)), square(1))
    values = VolumeInput().open(Channels((first, other)))
    np.testing.assert_array_equal(values[..., :1], upright(first))
    assert dice(values[..., 0], values[..., 1] > 0.5) > 0.9


def test_each_channel_has_its_own_scale(tmp_path):
    for k in range(4):
        values = noisy(ball(), k)[..., None] * np.array([10, 0.01], "f4")
        save(tmp_path / f"{k % 2}/{k}.nrrd", values)
    data = load(tmp_path)
    stored = data.dataset.train.arrays["image"]
    input = data.input.fitted(data.dataset.train, capsjax.data.AugmentationConfig(), None)
    np.testing.assert_allclose(input.seen(stored).max((0, 1, 2, 3)), 1, atol=0.02)
    np.testing.assert_allclose(input(stored).std((0, 1, 2, 3)), 1, atol=0.02)


def two_balls(affine=TURNED, sides=SIDES):
    return np.stack([ball(affine, sides), ball(affine, sides, 4, (29, -12, 17))], -1)


def test_each_region_is_scored_even_in_a_combination_that_training_lacks(tmp_path):
    nested = np.stack([ball(), ball(radius=3), ball(radius=0)], -1)
    for split, mask in {"train": nested, "test": nested[..., [1, 0, 2]]}.items():
        save(tmp_path / f"{split}/images/0.nii", noisy(ball(), len(split)))
        save(tmp_path / f"{split}/masks/0.nii", mask)
    data = load(tmp_path)
    assert data.kind.class_names == ("none", "1", "1+2")
    predicted, batch = (x.batch(np.arange(1)) for x in (data.dataset.train, data.dataset.test))
    rows = data.kind.figures(data.kind.kept({"classes": predicted["label"]}, batch))["classes"]
    expected = pytest.approx(dice(ball(), ball(radius=3)))
    assert [row.get("dice") for row in rows] == [expected, expected, None]


def test_slicers_segments_are_told_by_their_names(tmp_path):
    inner = ball(radius=3)
    for k, names in enumerate((("core", "rim"), ("rim", "core"))):
        save(tmp_path / f"images/{k}.nrrd", noisy(ball(), k))
        values = ball() * np.where(inner, 1 + k, 2 - k).astype("u1")
        image = SimpleITK.ReadImage(path := str(save(tmp_path / f"masks/{k}.seg.nrrd", values)))
        for n, name in enumerate(names):
            for key, value in {"Name": name, "Layer": 0, "LabelValue": n + 1}.items():
                image.SetMetaData(f"Segment{n}_{key}", str(value))
        SimpleITK.WriteImage(image, path)
    data = load(tmp_path)
    assert data.kind.region_names == ("core", "rim")
    np.testing.assert_array_equal(*data.dataset.train.masks)


@pytest.mark.parametrize("suffix", ["nii", "nrrd", "mha", "tif"])
def test_regions_are_written_with_a_channel_each(tmp_path, suffix):
    scan = save(tmp_path / f"scan.{suffix}", ball())
    regions = upright(scan).astype("u1") * np.array([1, 0, 1], "u1")
    ending, data = volumes.encoded_like(regions, scan, regions=("a", "b", "c"))
    (path := tmp_path / f"mask{ending}").write_bytes(data)
    np.testing.assert_array_equal(upright(path), regions)
    assert not volumes.read(epath.Path(path)).is_colour


@pytest.mark.slow
def test_regions_in_scans_of_mixed_spacing_are_learnt_and_written_back(command, tmp_path):
    for k in range(6):
        affine, sides = (TURNED, SIDES) if k == 5 else (square(2.5), (8, 8, 8))
        save(tmp_path / f"d/images/{k}.nii", noisy(two_balls(affine, sides).sum(-1), k), affine)
        save(tmp_path / f"d/masks/{k}.nii", two_balls(affine, sides), affine)
    flags = ("--model=unet", "--width=4", "--patch_size=8", "--steps=2", "--nofigures")
    outcome = succeed(command, "train", "--data_dir=d", "--workdir=run", *flags)
    assert "to 2.5×2.5×2.5 mm" in " ".join(outcome.out.split())
    assert 0 <= result_of("run")["test_dice"] <= 1
    succeed(command, "predict", "--workdir=run", "d/images/5.nii")
    (row,) = rows_of("predicted_masks/masks.csv")
    mask = nibabel.load(row["mask"])
    np.testing.assert_allclose(mask.affine, TURNED)
    assert mask.shape == (*SIDES, 2) and int(row["pixels_of_2"]) == mask.get_fdata()[..., 1].sum()
    np.testing.assert_array_equal(
        capsjax.load("run").predict("d/images/5.nii")["mask"][0], mask.get_fdata()
    )


@pytest.mark.parametrize("flag", [{"patch_size": (512,)}, {"image_size": (257,)}])
def test_a_size_past_the_limit_is_refused_by_its_flag(tmp_path, flag):
    for folder in ("images", "masks") if "patch_size" in flag else "ab":
        save(tmp_path / f"{folder}/0.nii", ball())
    with pytest.raises(CapsjaxError, match=f"--{min(flag)} asks for"):
        load(tmp_path, **flag)
