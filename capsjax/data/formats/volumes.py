"""Volumes: NIfTI files, DICOM series, TIFF stacks and arrays, all turned the same way up."""

import contextlib
import gzip
import io
import math
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from PIL import Image, ImageSequence

from capsjax.data.formats import dicom, npz
from capsjax.data.formats.raw import check_room, contents, explaining
from capsjax.errors import import_extra

SUFFIXES = (".nii", ".nii.gz", ".dcm", ".tif", ".tiff", ".npy")
_MOST_CHANNELS = 4


class Volume(NamedTuple):
    """A volume as its file has it.

    Attributes:
        values: three axes in the file's own order, and then perhaps channels.
        affine: from those axes to millimetres rightwards, forwards and upwards, if it is known.
        header: that of a NIfTI file.
    """

    values: np.ndarray
    affine: np.ndarray | None = None
    header: Any = None

    @property
    def is_placed(self) -> bool:
        """Whether its affine was measured, and is not the one that a script puts in by default."""
        return self.affine is not None and not np.array_equal(self.affine, np.eye(4))

    def upright(self) -> np.ndarray:
        """`[D, H, W, C]`. With an affine, the slices are axial, however they were stored."""
        values = self.values.reshape(*self.values.shape[:3], -1)
        if self.affine is None:
            return values
        turn = _nibabel().orientations.apply_orientation
        return turn(values, _nibabel().io_orientation(self.affine)).transpose(2, 1, 0, 3)

    def in_own_order(self, upright: np.ndarray) -> np.ndarray:
        """The inverse of `upright`, for `[D, H, W]`."""
        if self.affine is None:
            return upright
        tools = _nibabel().orientations
        back = tools.ornt_transform(tools.axcodes2ornt("RAS"), tools.io_orientation(self.affine))
        return tools.apply_orientation(upright.transpose(2, 1, 0), back)


def is_volume(path: epath.Path) -> bool:
    """Whether a file holds a volume, or a folder the slices of one."""
    name = path.name.lower()
    if name.endswith((".nii", ".nii.gz")):
        return True
    if not name.endswith((".tif", ".tiff", ".npy")):
        return dicom.is_series(path)
    # Of a damaged file it cannot be told, so it is left to fail by name when it is read.
    with contextlib.suppress(Exception), path.open("rb") as file:
        if name.endswith(".npy"):
            np.lib.format.read_magic(file)
            shape = np.lib.format.read_array_header_1_0(file)[0]
            return len(shape) == 4 or (len(shape) == 3 and min(shape) > _MOST_CHANNELS)
        sizes = [page.size for page in ImageSequence.Iterator(Image.open(file, formats=["TIFF"]))]
        return len(sizes) > 1 and sizes[0] == sizes[1]
    return True


def read(path: epath.Path) -> Volume:
    """The volume in a file or a folder."""
    name = path.name.lower()
    with explaining(f"the volume {path}"):
        if name.endswith((".nii", ".nii.gz")):
            volume = _nifti(path)
        elif name.endswith(".npy"):
            volume = Volume(npz.read_arrays(path)[npz.UNNAMED])
        elif name.endswith((".tif", ".tiff")):
            pages = ImageSequence.Iterator(Image.open(io.BytesIO(contents(path)), formats=["TIFF"]))
            volume = Volume(np.stack([np.asarray(page) for page in pages]))
        else:
            volume = Volume(*dicom.read_series(path))
        values = volume.values
        if values.ndim < 3 or not values.size or values.dtype.kind not in "biuf":
            raise ValueError(f"it holds {values.dtype} values of the shape {values.shape}")
        if not np.isfinite(values).all():
            raise ValueError("it holds NaN or an infinite value")
        if volume.affine is not None and np.isnan(_nibabel().io_orientation(volume.affine)).any():
            raise ValueError("its affine is singular")
    return volume


def read_mask(path: epath.Path, sides: tuple[int, ...], example: epath.Path | None) -> np.ndarray:
    """`[D, H, W, C]`, for the example in the file `example`, which was read with these `sides`."""
    volume = read(path)
    if example and not volume.is_placed:  # it is then in the order of its example's voxels
        volume = volume._replace(affine=read(example).affine)
    return volume.upright()


def encoded_like(upright: np.ndarray, source: epath.Path) -> tuple[str, bytes]:
    """The suffix and the bytes of `[D, H, W]`, in the format, the order and the place of `source`.

    That of a DICOM series is a NIfTI file.
    """
    like, buffer = read(source), io.BytesIO()
    values = like.in_own_order(upright)
    if like.affine is not None:
        image = _nibabel().Nifti1Image(values, like.affine, like.header, dtype=values.dtype)
        image.header["cal_min"] = image.header["cal_max"] = 0  # a viewer's window for the scan
        if source.suffix.lower() == ".nii":
            return ".nii", image.to_bytes()
        return ".nii.gz", gzip.compress(image.to_bytes(), 3, mtime=0)
    if source.suffix.lower() == ".npy":
        np.save(buffer, values)
        return ".npy", buffer.getvalue()
    first, *others = map(Image.fromarray, values)
    first.save(buffer, "TIFF", save_all=True, append_images=others, compression="tiff_deflate")
    return ".tif", buffer.getvalue()


def _nifti(path: epath.Path) -> Volume:
    nibabel, data = _nibabel(), contents(path)
    is_version_2 = nibabel.Nifti2Header.may_contain_header(data)
    image = (nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image).from_bytes(data)
    check_room(path, 8 * math.prod(image.shape), 0)
    values = np.asanyarray(image.dataobj)
    return Volume(values[..., None] if values.ndim == 2 else values, image.affine, image.header)


def _nibabel() -> Any:
    return import_extra("nibabel", "Reading a scan")
