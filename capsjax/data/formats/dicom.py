"""A DICOM series: a folder with a file for each slice, or one file with many frames."""

import io
from typing import Any

import numpy as np
from etils import epath

from capsjax.data.formats.raw import contents, explaining, listing
from capsjax.errors import import_extra
from capsjax.storage.files import reading

_LOOKED_AT = 4
# DICOM counts leftwards and backwards.
_TO_RAS = np.diag([-1.0, -1, 1, 1])


def is_series(path: epath.Path) -> bool:
    """Whether this is a DICOM file, or a folder of them."""
    return any(map(_is_dicom, listing(path)[:_LOOKED_AT] if path.is_dir() else [path]))


def read_series(path: epath.Path) -> tuple[np.ndarray, np.ndarray]:
    """`[slices, rows, columns]` in the scanner's units, and their affine as NIfTI has it."""
    pydicom = import_extra("pydicom", f"Reading {path}")
    slices = []
    for file in filter(_is_dicom, listing(path) if path.is_dir() else [path]):
        with explaining(f"the slice {file}"):
            header = pydicom.dcmread(io.BytesIO(contents(file)))
            slices.append((header, pydicom.pixels.apply_rescale(header.pixel_array, header)))
    headers = [header for header, _ in slices]
    if len({header.get("SeriesInstanceUID") for header in headers}) > 1:
        raise ValueError("it holds several series. Give each a folder of its own")
    if len(shapes := {pixels.shape for _, pixels in slices}) > 1:
        raise ValueError(f"its slices differ in shape: {sorted(shapes)}")
    if len(slices) == 1:
        if int(headers[0].get("NumberOfFrames") or 1) == 1:
            raise ValueError("it is a single slice. Give each series a folder of its own")
        return slices[0][1], _affine(headers)
    places = _places(headers)
    order = np.argsort(places, kind="stable")
    gaps = np.diff(places[order])
    if gaps.min() <= 0 or gaps.max() > 1.9 * np.median(gaps):
        raise ValueError("its slices are not evenly spaced, so one is missing or repeated")
    values = np.stack([slices[k][1] for k in order])
    return values, _affine([headers[k] for k in order])


def _is_dicom(path: epath.Path) -> bool:
    if path.name.upper() == "DICOMDIR" or path.is_dir() or not path.exists():
        return False
    if path.suffix.lower() in (".dcm", ".dicom"):
        return True
    with reading(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _directions(header: Any) -> np.ndarray:
    """Along the slices, down a column, and along a row."""
    along, down = np.reshape(header.get("ImageOrientationPatient") or [1, 0, 0, 0, 1, 0], (2, 3))
    return np.array([np.cross(along, down), down, along], float)


def _places(headers: list[Any]) -> np.ndarray:
    """How far along each slice lies. Names and numbers of files often say otherwise."""
    if all("ImagePositionPatient" in header for header in headers):
        positions = np.array([header.ImagePositionPatient for header in headers], float)
        return positions @ _directions(headers[0])[0]
    return np.array(
        [header.get("InstanceNumber") or k for k, header in enumerate(headers, 1)], float
    )


def _affine(headers: list[Any]) -> np.ndarray:
    first, last = headers[0], headers[-1]
    spacing = [first.get("SliceThickness") or 1, *(first.get("PixelSpacing") or (1, 1))]
    affine = np.eye(4)
    affine[:3, :3] = _directions(first).T * np.array(spacing, float)
    if "ImagePositionPatient" in first:
        affine[:3, 3] = first.ImagePositionPatient
        if steps := len(headers) - 1:
            affine[:3, 0] = (np.array(last.ImagePositionPatient, float) - affine[:3, 3]) / steps
    return _TO_RAS @ affine
