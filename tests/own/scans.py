"""A ball in space, as scans on any grid and in any format."""

import nibabel
import numpy as np
import pydicom
import SimpleITK
from etils import epath

from capsjax.data.own import OwnDataConfig
from capsjax.data.scans import volumes
from capsjax.tasks.preparing import load_own

CENTRE = np.array([26.0, -14, 17])
SIDES = (14, 12, 10)
TURNED = np.array([[0, -2, 0, 40], [1.5, 0, 0, -21], [0, 0, -2, 28], [0, 0, 0, 1]])


def ball(affine=TURNED, sides=SIDES, radius=5.2, centre=CENTRE):
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(sides), 0, -1))
    return (np.linalg.norm(places - centre, axis=-1) < radius).astype(np.uint8)


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return epath.Path(path)


def save(path, values, affine=TURNED, compressed=False):
    """NIfTI through nibabel, and the other formats through ITK."""
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(values, affine), place(path))
        return epath.Path(path)
    image = SimpleITK.GetImageFromArray(values.swapaxes(0, 2), isVector=values.ndim > 3)
    if affine is not None:
        lps = np.diag([-1, -1, 1, 1]) @ affine
        image.SetSpacing(steps := np.linalg.norm(lps[:3, :3], axis=0))
        image.SetDirection((lps[:3, :3] / steps).ravel())
        image.SetOrigin(lps[:3, 3])
    SimpleITK.WriteImage(image, str(place(path)), compressed)
    return epath.Path(path)


def slice_of(pixels, position=None, greys="MONOCHROME2", **elements):
    header = pydicom.Dataset()
    header.set_pixel_data(pixels, greys, 12 if pixels.itemsize == 2 else 8)
    header.SOPClassUID, header.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    if position is not None:
        header.ImageOrientationPatient, header.PixelSpacing = [1, 0, 0, 0, 1, 0], [1, 1]
        header.ImagePositionPatient = [float(x) for x in position]
    header.update(elements)
    return header


def save_slices(folder, headers, prefix="IM"):
    for number, header in enumerate(headers):
        header.save_as(place(folder / f"{prefix}{number}"), enforce_file_format=True)
    return epath.Path(folder)


def upright(path, **how):
    return volumes.read_scan(epath.Path(path), volumes.How(**how))[0]


def mask_of(path, scan, **how):
    sides = upright(scan, **how).shape[:3]
    return volumes.read_mask(epath.Path(path), sides, scan, volumes.How(**how)).values[..., 0]


def dice(one, other):
    return 2 * ((one > 0) & (other > 0)).sum() / ((one > 0).sum() + (other > 0).sum())


def load(folder, **settings):
    held_out = {"validation_fraction": 0, "test_fraction": 0, "data_dir": str(folder)}
    return load_own(OwnDataConfig.from_dict(held_out | settings), settings)
