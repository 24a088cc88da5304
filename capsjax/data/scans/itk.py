"""NRRD and MetaImage, the formats of 3D Slicer and ITK, through SimpleITK."""

import contextlib
import math
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from capsjax.data.formats.raw import listing
from capsjax.data.scans import grids
from capsjax.data.scans.grids import Volume
from capsjax.errors import import_extra
from capsjax.storage.files import is_remote

NRRD, METAIMAGE = (".nrrd", ".nhdr"), (".mha", ".mhd")
_CHUNK_BYTES = 2**16


def read(path: epath.Path) -> Volume:
    """A picture is one slice. A fourth axis holds channels, or the layers of Slicer's segments."""
    with _reader_of(path) as header:
        header.ReadImageInformation()
    size, rank = header.GetSize(), header.GetDimension()
    about = {key: header.GetMetaData(key) for key in header.GetMetaDataKeys()}
    axes = np.eye(4)
    axes[:rank, :rank] = np.reshape(header.GetDirection(), (rank, rank)) * [header.GetSpacing()]
    affine = grids.LPS @ grids.affine_of(axes[:3, :3].T, (*header.GetOrigin(), 0)[:3])
    has_place = path.suffix.lower() in METAIMAGE or "NRRD_space" in about

    def load() -> np.ndarray:
        with _reader_of(path) as reader:
            values = _sitk().GetArrayFromImage(reader.Execute())
        _check_compressed(path)
        return values.transpose(*reversed(range(rank)), *range(rank, values.ndim))

    return Volume(
        path,
        (*(*size, 1)[:3], math.prod(size[3:]) * header.GetNumberOfComponents()),
        load,
        affine,
        grids.steps_of(affine).tolist() if has_place or {*header.GetSpacing()} != {1} else None,
        has_place,
        slices_first=False,
        segments=_segments(about),
    )


def encoded(values: np.ndarray, like: Volume, suffix: str, regions: Sequence[str]) -> bytes:
    """A mask `[*sides, C]` on the grid of a scan, with `regions` as Slicer's segments."""
    stored, affine = values.transpose(grids.ZYX), grids.LPS @ like.affine
    has_channels, steps = values.shape[3] > 1, grids.steps_of(affine)
    image = _sitk().GetImageFromArray(stored if has_channels else stored[..., 0], has_channels)
    image.SetSpacing(steps)
    image.SetDirection((affine[:3, :3] / steps).ravel())
    image.SetOrigin(affine[:3, 3])
    for layer, name in enumerate(regions):
        for key, value in {"ID": name, "Name": name, "Layer": layer, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{layer}_{key}", str(value))
    with tempfile.TemporaryDirectory(prefix="capsjax-") as folder:
        file = epath.Path(folder) / f"mask{suffix}"
        _sitk().WriteImage(image, str(file), useCompression=True)
        return file.read_bytes()


def _check_compressed(path: epath.Path) -> None:
    """ITK stops before the checksum of compressed values, and so would read damaged ones."""
    header, *rest = re.split(rb"(?<=LOCAL)\r?\n|\r?\n\r?\n", path.read_bytes(), maxsplit=1)
    if not re.search(rb"(?im)^(encoding: *gz|CompressedData *= *true)", header):
        return
    named = re.search(rb"(?im)^(?:data ?file:|ElementDataFile *=) *(.*\S)", header)
    beside = path.parent / os.fsdecode(named[1]) if named and named[1] != b"LOCAL" else None
    data = beside.read_bytes() if beside and beside.exists() else b"".join(rest)
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip's header, or zlib's
    for start in range(0, len(data), _CHUNK_BYTES):
        stream.decompress(data[start : start + _CHUNK_BYTES])


def _segments(about: dict[str, str]) -> dict[str, tuple[int, int]]:
    segments = {}
    for number in range(len(about)):
        key = f"Segment{number}_"
        if name := about.get(f"{key}Name") or about.get(f"{key}ID"):
            # Before Slicer 4.11, each segment had a layer of its own.
            place = int(about.get(f"{key}Layer", number)), int(about.get(f"{key}LabelValue", 1))
            segments[f"{name} ({number})" if name in segments else name] = place
    return segments


@contextlib.contextmanager
def _reader_of(path: epath.Path) -> Iterator[Any]:
    """ITK reads only local files. A header may keep its values in another file of its name."""
    reader = _sitk().ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in NRRD else "MetaImageIO")
    with tempfile.TemporaryDirectory(prefix="capsjax-") as folder:
        for file in listing(path.parent) if is_remote(path) else ():
            if file.name.startswith(f"{path.stem}."):
                epath.Path(folder, file.name).write_bytes(file.read_bytes())
        reader.SetFileName(f"{folder}/{path.name}" if is_remote(path) else str(path))
        try:
            yield reader
        except RuntimeError as error:
            reason = str(error).strip().rpartition("\n")[2].rpartition("): ")[2]
            if reason.startswith("Reason:"):  # of a MetaImage, it is that of some earlier error
                reason = "it is damaged, or the file with its values is missing"
            raise ValueError(reason) from error


def _sitk() -> Any:
    return import_extra("SimpleITK", "Reading NRRD or MetaImage")
