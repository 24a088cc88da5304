"""Volumes in each format, classified and segmented."""

import gzip
import io
import sys

import nibabel
import numpy as np
import pydicom
import pytest
from etils import epath
from PIL import Image

from capsjax.data.scans import volumes
from capsjax.errors import CapsjaxError
from tests.helpers import write_files
from tests.tasks.commands import refusal, result_of, rows_of, succeed

TURNED = np.array([[0, -2, 0, 30], [1.5, 0, 0, -7], [0, 0, -1, 11], [0, 0, 0, 1]])


def blob(number, sides=(10, 12, 9), size=(4, 4, 4)):
    """A bright box in noise, on a scale of its own, and where it is."""
    random, inside = np.random.default_rng(number), np.zeros(sides, np.uint8)
    corner = [random.integers(side - n + 1) for side, n in zip(sides, size, strict=True)]
    inside[tuple(slice(x, x + n) for x, n in zip(corner, size, strict=True))] = 1
    return (10 ** (number % 3) * (20 * inside + random.integers(8, size=sides))).astype(
        "i2"
    ), inside


def nifti(values, affine=TURNED):
    return gzip.compress(nibabel.Nifti1Image(values, affine).to_bytes())


def tiff(values, **options):
    first, *others = map(Image.fromarray, values.astype(np.uint16))
    first.save(buffer := io.BytesIO(), "TIFF", save_all=True, append_images=others, **options)
    return buffer.getvalue()


def series(values, folder, greys="MONOCHROME2"):
    """Axial slices, in files whose names are out of order."""
    files = {}
    for place, pixels in enumerate(values):
        header = pydicom.Dataset()
        header.set_pixel_data((pixels + 1000).astype(np.uint16), greys, 16)
        header.SOPClassUID, header.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
        header.RescaleSlope, header.RescaleIntercept = 1, -1000
        header.ImageOrientationPatient = [-1, 0, 0, 0, -1, 0]
        header.ImagePositionPatient, header.PixelSpacing = [0, 0, 2.5 * place], [1, 1]
        header.save_as(buffer := io.BytesIO(), enforce_file_format=True)
        files[f"{folder}/IM{place * 7 % len(values)}"] = buffer.getvalue()
    return files


def test_every_format_gives_the_same_volume_and_takes_a_mask_back(tmp_path):
    values, inside = blob(0)
    np.save(tmp_path / "a.npy", values)
    flipped = nifti(values.T[::-1], np.diag([-2.0, 1, 1, 1]))
    write_files(tmp_path, {"a.tif": tiff(values), "a.nii.gz": flipped} | series(values, "scan"))
    for name in ("a.npy", "a.tif", "a.nii.gz", "scan"):
        path = epath.Path(tmp_path / name)
        np.testing.assert_array_equal(volumes.read(path).upright()[..., 0], values)
        suffix, data = volumes.encoded_like(inside, path)
        (mask := epath.Path(tmp_path / f"mask{suffix}")).write_bytes(data)
        np.testing.assert_array_equal(volumes.read(mask).upright()[..., 0], inside)


def test_less_usual_files_give_the_values_that_they_hold(tmp_path):
    """Libraries differ on each of these, and a run knows its examples by their checksums."""
    values, sheared = blob(0)[0], np.eye(4)
    sheared[1, 2] = 0.3  # as from a tilted gantry
    disputed = nibabel.Nifti1Image(values.T, np.diag([2.0, 1, 1, 1]))
    disputed.set_qform(TURNED, "scanner", update_affine=False)
    files = {
        "sheared.nii.gz": nifti(values.T, sheared),
        "version_2.nii": nibabel.Nifti2Image(values.T, np.eye(4)).to_bytes(),
        "two_affines.nii": disputed.to_bytes(),
        "unplaced.nii.gz": nifti(values.T[::-1], None),
        "lzw.tif": tiff(values, compression="tiff_lzw"),
    }
    write_files(tmp_path, files | series(values, "negative", "MONOCHROME1"))
    for name in (*files, "negative"):
        how = volumes.How("ignored" if name == "negative" else None)
        found = volumes.read(epath.Path(tmp_path / name), how).upright()
        np.testing.assert_array_equal(found[..., 0], values, name)


def test_a_damaged_volume_is_named(tmp_path):
    values = blob(0)[0]
    files = {"cut.nii.gz": nifti(values)[:-40], "nan.nii.gz": nifti(np.full((4, 4, 4), np.nan))}
    files["cut.nii"] = gzip.decompress(nifti(values))[:-40]
    write_files(tmp_path, files | {"short.tif": tiff(values)[:300]} | series(values, "torn"))
    (tmp_path / "torn/IM8").write_bytes((tmp_path / "torn/IM8").read_bytes()[:-40])
    for name in (*files, "short.tif", "torn"):
        with pytest.raises(CapsjaxError, match=name):
            volumes.read_scan(epath.Path(tmp_path / name))


def test_a_missing_reader_is_named_with_its_command(command, tmp_path, monkeypatch):
    write_files(tmp_path, {f"d/{x}/{k}.nii.gz": nifti(blob(k)[0]) for x in "ab" for k in range(3)})
    monkeypatch.setitem(sys.modules, "nibabel", None)
    assert "pip install nibabel" in refusal(command, "train", "--data_dir=d", "--skip_unreadable")


def test_a_mix_of_channels_is_named(command, tmp_path):
    files = {f"d/{x}/{k}.nii.gz": nifti(blob(k)[0]) for x in "ab" for k in range(3)}
    write_files(tmp_path, files | {"d/b/2.nii.gz": nifti(np.ones((5, 5, 5, 2), "i2"))})
    assert "b/2.nii.gz has the shape" in refusal(command, "train", "--data_dir=d")


def test_volumes_of_differing_sizes_and_ranges_are_classified(command, tmp_path):
    shapes = {"rod": (8, 3, 3), "slab": (2, 7, 7)}
    files = {
        f"d/{name}/{k}.nii.gz": nifti(blob(k, (8 + k % 2, 8, 8), size)[0])
        for name, size in shapes.items()
        for k in range(40)
    }
    write_files(tmp_path, files)
    flags = ("--width=4", "--depth=0", "--stage_strides=2", "--primary_types=2", "--steps=80")
    outcome = succeed(command, "train", "--data_dir=d", "--workdir=run", *flags, "--image_size=8")
    assert "each scaled by its own values" in outcome.out
    assert result_of("run")["test_accuracy"] > 0.85
    assert "slab " in succeed(command, "predict", "--workdir=run", "d/slab/0.nii.gz").out


@pytest.mark.slow
def test_the_decathlons_layout_is_segmented_and_a_mask_keeps_its_scans_place(command, tmp_path):
    files = {"d/dataset.json": b'{"labels": {"0": "background", "1": "lesion"}}'}
    for k in range(12):
        values, inside = blob(k, (8, 8 + k % 3, 8))
        files |= {
            f"d/imagesTr/c_{k}.nii.gz": nifti(values),
            f"d/labelsTr/c_{k}.nii.gz": nifti(inside),
        }
    values, inside = blob(50, (9, 14, 8))
    write_files(tmp_path, files | {"d/imagesTs/new.nii.gz": nifti(values)})
    flags = ("--width=4", "--patch_size=8", "--steps=200", "--learning_rate=0.03")
    succeed(command, "train", "--data_dir=d", "--workdir=run", *flags, "--checkpoint_every=200")
    succeed(command, "predict", "--workdir=run", "d/imagesTs")
    (row,) = rows_of("predicted_masks/masks.csv")
    mask = nibabel.load(row["mask"])
    np.testing.assert_allclose(mask.affine, TURNED)
    assert (mask.get_fdata() != inside).sum() < 16 < int(row["pixels_of_lesion"])
