"""Volumes of every format, and their masks: read upright and aligned, and written back in place."""

import contextlib
import dataclasses
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from etils import epath

from capsjax.data.formats import npz, stacks
from capsjax.data.formats.deep import stretched
from capsjax.data.formats.parts import Channels, paths_of
from capsjax.data.formats.raw import check_room, explaining, listing
from capsjax.data.scans import alignment, dicom, itk, nifti, series
from capsjax.data.scans.grids import Volume

_NIFTI, _TIFF, _ITK = (".nii", ".nii.gz"), (".tif", ".tiff"), (*itk.NRRD, *itk.METAIMAGE)
SUFFIXES = (*_NIFTI, *_ITK, ".dcm", *_TIFF, ".npy")
_BYTES_FOR_EACH = 8  # a voxel as it is stored, and as float32


class How(NamedTuple):
    """The run's `--geometry` and `--series`."""

    geometry: str | None = None
    series: str | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From all its settings."""
        return cls(*map(settings.get, cls._fields))

    @property
    def is_plain(self) -> bool:
        """Whether pages and slices are stacked as they are stored, and only turned upright."""
        return self.geometry == alignment.IGNORED


_USUALLY = How()


class Layers(NamedTuple):
    """One mask, `[D, H, W, C]`, with what its `Volume` knows of the channels."""

    values: np.ndarray
    segments: dict[str, tuple[int, int]]
    is_colour: bool


def is_volume(path: epath.Path, how: How = _USUALLY) -> bool:
    """Whether a file holds a volume, or a folder the slices of one."""
    name = path.name.lower()
    if name.endswith((*_NIFTI, *_ITK)):
        return True
    if name.endswith(_TIFF):
        return stacks.is_stack(path, by_pages=how.is_plain)
    if not name.endswith(".npy"):
        if how.is_plain:
            return any(map(dicom.is_dicom, listing(path)[:4] or [path]))
        return dicom.is_series(path)
    # Of a damaged file it cannot be told, so it is left to fail by name when it is read.
    with contextlib.suppress(Exception), path.open("rb") as file:
        shape, _ = npz.header_of(file)
        return len(shape) == 4 or (len(shape) == 3 and min(shape) > stacks.MOST_CHANNELS)
    return True


def read(path: epath.Path, how: How = _USUALLY) -> Volume:
    """The volume in a file or a folder. Only its header is read until its values are asked for."""
    name, what = path.name.lower(), f"the volume {path}"
    with explaining(what):
        if name.endswith(_NIFTI):
            volume = nifti.read(path)
        elif name.endswith(_ITK):
            volume = itk.read(path)
        elif name.endswith(_TIFF):
            volume = (stacks.read_pages if how.is_plain else stacks.read)(path)
        elif name.endswith(".npy"):
            volume = _array(path, how)
        else:
            volume = series.read(path, how.series, how.is_plain)
        if len(volume.shape) != 4 or min(volume.shape) < 1:
            raise ValueError(f"it has the shape {volume.shape[:-1]}")
        check_room(path, _BYTES_FOR_EACH * math.prod(volume.sides) * volume.shape[3], 0)
        if volume.affine is not None and np.linalg.matrix_rank(volume.affine) < 4:
            raise ValueError("its affine is singular")

    def load() -> np.ndarray:
        with explaining(what):
            values = volume.load().reshape(volume.shape)
            if values.dtype.kind not in "biuf":
                raise ValueError(f"it holds {values.dtype} values")
            if not np.isfinite(values).all():
                raise ValueError("it holds NaN or an infinite value")
        return values

    return dataclasses.replace(volume, load=load)


def read_scan(item: epath.Path | Channels, how: How = _USUALLY) -> tuple[np.ndarray, Volume]:
    """`[D, H, W, C]` in float32, and its grid. Several modalities are put on the first one's."""
    first, *others = paths_of(item)
    scan = read(first, how)
    more = (alignment.aligned(read(x, how), scan, how.geometry, is_mask=False) for x in others)
    channels = [scan.upright(values) for values in (scan.on_grid(), *more)]
    return np.concatenate(channels, -1, dtype=np.float32), scan


def read_mask(
    label: epath.Path | np.ndarray, sides: tuple[int, ...], example: epath.Path | None, how: How
) -> Layers:
    """For the example in the file `example`, which was read with these `sides`."""
    mask = _given(label, sides) if isinstance(label, np.ndarray) else read(label, how)
    is_upright = how.is_plain and isinstance(label, np.ndarray)
    if is_upright or not example or not is_volume(example, how):
        values = mask.upright(mask.on_grid(is_mask=True))
    elif how.is_plain:
        is_placed = mask.affine is not None and not np.array_equal(mask.affine, np.eye(4))
        values = (mask if is_placed else read(example, how)).upright(mask.on_grid())
    else:
        scan = read(example, how)
        values = scan.upright(alignment.aligned(mask, scan, how.geometry, is_mask=True))
        values = stretched(values, sides)
    return Layers(values, mask.segments, mask.is_colour)


def encoded_like(
    upright: np.ndarray, source: epath.Path, how: How = _USUALLY, regions: Sequence[str] = ()
) -> tuple[str, bytes]:
    """The suffix and the bytes of a mask, in the format and on the grid of `source`.

    The mask is `[D, H, W]`, and then perhaps colours or `regions`. That of DICOM is a NIfTI file.
    """
    like, name = read(source, how), source.name.lower()
    values = like.in_own_order(upright.reshape(*upright.shape[:3], -1))
    values = stretched(values, like.sides)
    if name.endswith(_ITK):
        suffix = ".seg" * bool(regions) + ".nrrd" if name.endswith(itk.NRRD) else ".mha"
        return suffix, itk.encoded(values, like, suffix, regions)
    if name.endswith(_TIFF):
        return ".tif", stacks.encoded(values, like, is_colour=upright.ndim > 3 and not regions)
    if name.endswith(".npy"):
        np.save(buffer := io.BytesIO(), values if upright.ndim > 3 else values[..., 0])
        return ".npy", buffer.getvalue()
    is_packed = not name.endswith(".nii")
    return ".nii" + ".gz" * is_packed, nifti.encoded(values, like, is_packed)


def _given(mask: np.ndarray, sides: tuple[int, ...]) -> Volume:
    if mask.shape[:3] != sides and mask.shape[1:] == sides:  # channels first
        mask = np.moveaxis(mask, 0, -1)
    values = mask.reshape(*(*mask.shape, 1, 1)[:3], -1)
    is_colour = values.shape[3] == 3 and values.max() > 1
    return Volume("An array of labels", values.shape, lambda: values, is_colour=is_colour)


def _array(path: epath.Path, how: How) -> Volume:
    with path.open("rb") as file:
        shape, _ = npz.header_of(file)

    def load() -> np.ndarray:
        return npz.read_arrays(path)[npz.UNNAMED]

    if len(shape) == 4 and shape[0] <= stacks.MOST_CHANNELS < shape[3] and not how.is_plain:
        return Volume(path, (*shape[1:], shape[0]), lambda: np.moveaxis(load(), 0, -1))
    return Volume(path, (*shape[:3], math.prod(shape[3:])), load)
