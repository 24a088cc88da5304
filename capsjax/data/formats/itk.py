"""NRRD and MetaImage, the formats of 3D Slicer and ITK: a header of text, and then the values."""

import io
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from capsjax.data.formats import grids
from capsjax.data.formats.grids import Volume
from capsjax.data.formats.raw import size_of
from capsjax.errors import import_extra

_SIGNS = {"right-anterior-superior": [1, 1, 1], "left-anterior-superior": [-1, 1, 1]}
_SIGNS |= {"ras": [1, 1, 1], "las": [-1, 1, 1]}
_TYPES = {"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8"}
_TYPES |= {f"U{name}": code.replace("i", "u") for name, code in _TYPES.items()}
_TYPES |= {"FLOAT": "f4", "DOUBLE": "f8"}


def read_nrrd(path: epath.Path) -> Volume:
    """An axis that is not in space holds channels, or the layers of Slicer's segments."""
    nrrd = import_extra("nrrd", f"Reading {path}")
    with path.open("rb") as file:
        header = nrrd.read_header(file)
        start = file.tell()
    sizes, kinds = header["sizes"].tolist(), header.get("kinds") or ["domain"] * header["dimension"]
    axes = [k for k, kind in enumerate(kinds) if kind in ("domain", "space", "???", "none")]
    if (rows := header.get("space directions")) is not None:
        axes = [k for k, row in enumerate(rows) if row is not None and np.isfinite(row).all()]
    axes = axes[:3]
    if rows is None:
        steps = np.nan_to_num(header.get("spacings", np.ones(len(sizes))), nan=1)
        directions = np.diag(steps[axes])
    else:
        directions = np.array([rows[k] for k in axes])
    affine = _affine(directions, header.get("space origin", ()))
    signs = _SIGNS.get(header.get("space", "").lower().removesuffix("-time"), [-1, -1, 1])
    sides = (*(sizes[k] for k in axes), 1)[:3]

    def load() -> np.ndarray:
        own = {k: x for k, x in header.items() if k not in ("data file", "datafile")}
        data = _values_after(path, start, header.get("data file", header.get("datafile")))
        return np.moveaxis(nrrd.read_data(own, io.BytesIO(data)), axes, range(len(axes)))

    segments = {}
    for number in range(len(header)):
        key = f"Segment{number}_"
        if name := header.get(f"{key}Name") or header.get(f"{key}ID"):
            # Before Slicer 4.11, each segment had a layer of its own.
            place = int(header.get(f"{key}Layer", number)), int(header.get(f"{key}LabelValue", 1))
            segments[f"{name} ({number})" if name in segments else name] = place
    return Volume(
        (*sides, math.prod(sizes) // math.prod(sides)),
        load,
        np.diag([*signs, 1]) @ affine,
        grids.steps_of(affine).tolist() if rows is not None or "spacings" in header else None,
        has_place=rows is not None,
        slices_first=False,
        is_colour=any(kind.endswith("color") for kind in kinds),
        segments=segments,
    )


def encoded_nrrd(values: np.ndarray, like: Volume, regions: Sequence[str]) -> bytes:
    """A mask `[*sides, C]` on the grid of a scan. Slicer opens `regions` as named segments."""
    *directions, origin = (grids.LPS @ like.affine)[:3].T
    header: dict[str, Any] = {"space": "left-posterior-superior", "space origin": origin}
    header |= {"space directions": np.array(directions), "kinds": ["domain"] * 3}
    if values.shape[3] > 1:
        header["space directions"] = np.array([[np.nan] * 3, *directions])
        header["kinds"].insert(0, "list" if regions else "RGB-color")
    for layer, name in enumerate(regions):
        fields = {"ID": name, "Name": name, "Layer": layer, "LabelValue": 1}
        header |= {f"Segment{layer}_{key}": x for key, x in fields.items()}
    stored = np.moveaxis(values, -1, 0) if values.shape[3] > 1 else values[..., 0]
    import_extra("nrrd", "Writing a mask").write(buffer := io.BytesIO(), stored, header)
    # Without the comments, which have the time, the same mask is the same file.
    text, _, data = buffer.getvalue().partition(b"\n\n")
    return b"\n".join([*(x for x in text.split(b"\n") if x[:1] != b"#"), b"", data])


def read_metaimage(path: epath.Path) -> Volume:
    """A `.mha` file, or a `.mhd` file and the one that it names."""
    header: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in header:  # which is always last
            key, sign, value = file.readline(2**16).decode(errors="replace").partition("=")
            if not key or (not sign and key.strip()):
                raise ValueError("it has no MetaImage header")
            header[key.strip()] = value.strip()
        start = file.tell()

    def numbers(*keys: str) -> np.ndarray:
        return np.array(next((header[x] for x in keys if x in header), "").split(), float)

    def is_set(*keys: str) -> bool:
        return any(header.get(key, "").lower() in ("true", "1") for key in keys)

    sizes = numbers("DimSize").astype(int).tolist()
    channels, rank = int(header.get("ElementNumberOfChannels", 1)), len(sizes)
    order = ">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    name = header["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")
    dtype, count = np.dtype(order + _TYPES[name]), math.prod(sizes) * channels
    steps = numbers("ElementSpacing", "ElementSize")
    turn = numbers("TransformMatrix", "Rotation", "Orientation")
    origin = numbers("Offset", "Position", "Origin")
    directions = turn.reshape(rank, rank) if len(turn) else np.eye(rank)
    affine = _affine(directions * (steps[:, None] if len(steps) else 1), origin)

    def load() -> np.ndarray:
        other = header["ElementDataFile"]
        data = _values_after(path, start, None if other.upper() == "LOCAL" else other)
        if header.get("BinaryData", "true").lower() == "false":
            data = np.array(data.split()).astype(dtype).tobytes()
        size, skipped = count * dtype.itemsize, int(header.get("HeaderSize", 0))
        data = data[skipped if skipped >= 0 else -size :]
        if is_set("CompressedData"):
            data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, size)
        if len(data) < size:
            raise ValueError("it is cut short")
        values = np.frombuffer(data, dtype, count).reshape(*sizes[::-1], channels)
        return np.moveaxis(values.T, 0, -1)

    return Volume(
        (*(*sizes, 1)[:3], math.prod(sizes[3:]) * channels),
        load,
        grids.LPS @ affine,
        grids.steps_of(affine).tolist() if len(steps) else None,
        has_place=bool(len(turn) or len(origin)),
        slices_first=False,
    )


def encoded_metaimage(values: np.ndarray, like: Volume) -> bytes:
    """A mask `[*sides, C]` on the grid of a scan."""
    affine = grids.LPS @ like.affine
    steps = grids.steps_of(affine)
    data = zlib.compress(np.moveaxis(values, -1, 0).T.tobytes(), 3)
    name = next(k for k, code in _TYPES.items() if values.dtype == code)
    header: dict[str, Any] = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": not np.little_endian,
        "CompressedData": True,
        "CompressedDataSize": len(data),
        "TransformMatrix": (affine[:3, :3] / steps).T,
        "Offset": affine[:3, 3],
        "ElementSpacing": steps,
        "DimSize": values.shape[:3],
        "ElementNumberOfChannels": values.shape[3],
        "ElementType": f"MET_{name}",
        "ElementDataFile": "LOCAL",
    }
    lines = (f"{key} = {' '.join(map(str, np.ravel(x).tolist()))}\n" for key, x in header.items())
    return "".join(lines).encode() + data


def _affine(directions: np.ndarray, origin: Any) -> np.ndarray:
    """A picture is one slice, and time is no direction."""
    axes, (rows, columns) = np.eye(3), directions[:3, :3].shape
    axes[:rows, :columns] = directions[:3, :3]
    if rows == 2:
        normal = np.cross(*axes[:2])
        axes[2] = normal / np.linalg.norm(normal)
    return grids.affine_of(axes, [*origin, 0, 0, 0][:3])


def _values_after(path: epath.Path, start: int, other: str | None) -> bytes:
    """The bytes that follow a header, or else those of the `other` file that it names."""
    if other:
        if other.startswith("LIST") or "%" in other:
            raise ValueError("its values are in a list of files. Save it as one file")
        path, start = path.parent / other, 0
        if not path.exists():
            raise ValueError(f"its values are in {path}, which does not exist")
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size_of(path))
