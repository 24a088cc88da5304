"""NIfTI files, of either version."""

import gzip
import io
from typing import Any

import numpy as np
from etils import epath
from numpy.lib import recfunctions

from capsjax.data.formats.raw import contents
from capsjax.data.scans import grids
from capsjax.data.scans.grids import Volume

_LONGEST_HEADER = 544
_MILLIMETRES = {1: 1000, 3: 0.001}  # by the code of the unit


def read(path: epath.Path) -> Volume:
    """Any axes after the third are channels."""
    nibabel = grids.nibabel()
    with path.open("rb") as file:
        stream: Any = file
        while (start := stream.read(_LONGEST_HEADER))[:2] == b"\x1f\x8b":
            stream.seek(0)
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
    kinds = (nibabel.Nifti2Image, nibabel.Nifti1Image)
    if not (kind := next((x for x in kinds if x.header_class.may_contain_header(start)), None)):
        contents(path)  # which may know what it is instead
        raise ValueError("it is no NIfTI file")
    header = kind.header_class(start[: kind.header_class.sizeof_hdr])
    sides, colours = (*header.get_data_shape(), 1), header.get_data_dtype().names

    def load() -> np.ndarray:
        values = np.asanyarray(kind.ImageArrayProxy(io.BytesIO(contents(path)), header))
        return recfunctions.structured_to_unstructured(values) if colours else values

    affine = header.get_best_affine()
    return Volume(
        path,
        (*sides[:3], len(colours) if colours else int(np.prod(sides[3:], dtype=object))),
        load,
        affine,
        (grids.steps_of(affine) * _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)).tolist(),
        has_place=bool(header["sform_code"] or header["qform_code"]),
        slices_first=False,
        is_colour=bool(colours),
        header=header,
    )


def encoded(values: np.ndarray, like: Volume, is_packed: bool = True) -> bytes:
    """A mask `[*sides, C]` on the grid of a scan, which may be of another format."""
    nibabel, affine = grids.nibabel(), like.affine
    assert affine is not None
    if like.slices_first:
        values, affine = values.transpose(grids.ZYX), affine[:, grids.ZYX]
    is_version_2 = isinstance(like.header, nibabel.Nifti2Header)
    image = (nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image)(
        values if values.shape[3] > 1 else values[..., 0], affine, like.header, dtype=values.dtype
    )
    if like.header is None:  # some viewers read one affine, and some the other
        square, shear = np.linalg.qr(affine[:3, :3])  # ITK sets a tilted series square like this
        axes = square.T * np.c_[np.sign(shear.diagonal()) * grids.steps_of(affine)]
        image.set_qform(grids.affine_of(axes, affine[:3, 3]), "scanner")
        image.set_sform(affine, "scanner")
        image.header.set_xyzt_units("mm")
    image.header["cal_min"] = image.header["cal_max"] = 0  # a viewer's window for the scan
    image.header.set_intent("none")
    return gzip.compress(image.to_bytes(), 3, mtime=0) if is_packed else image.to_bytes()
