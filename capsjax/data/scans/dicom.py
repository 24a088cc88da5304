"""DICOM files: which of them are pictures, their frames, and the values of those."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from capsjax.data.formats.raw import check_room, contents, explaining, listing
from capsjax.errors import MissingExtra, import_extra
from capsjax.storage.files import reading

_LOOKED_AT, _COMPARED = 4, 48
# The views of these share a series, but are no slices.
_PROJECTIONS = ("CR", "DX", "MG", "IO", "PX", "RG")
# The transfer syntaxes that pydicom cannot decode with Pillow, and imagecodecs's decoder for each.
_CODECS = {"51": "jpeg8", "57": "jpeg8", "70": "jpeg8", "80": "jpegls", "81": "jpegls"}
_CODECS |= dict.fromkeys(("201", "202", "203"), "jpeg2k")
_JPEG = "1.2.840.10008.1.2.4."


class Frame(NamedTuple):
    """One slice: its file and its index there, and the data sets that describe it, in order."""

    file: epath.Path
    number: int
    about: tuple[Any, ...]

    def get(self, keyword: str, default: Any = None) -> Any:
        """The value of an element, from the frame's own functional groups if it has any."""
        values = (each.get(keyword) for each in self.about)
        return next((x for x in values if x is not None and x != ""), default)


def is_series(path: epath.Path) -> bool:
    """Whether this is a DICOM file of many frames, or a folder with the slices of a series."""
    files = listing(path) if path.is_dir() else [path]
    if not any(map(is_dicom, files[:_LOOKED_AT])):
        return False
    places, whole = dict[str, str](), 0
    for file in filter(is_dicom, files[:_COMPARED]):
        try:
            count = _frame_count(header := header_of(file))
        except MissingExtra:
            raise
        except ValueError:  # it is left to fail by name when it is read
            continue
        if count > 1:
            whole += 1
        elif "Rows" in header and header.get("Modality") not in _PROJECTIONS:
            place = str([header.get(x) for x in ("ImagePositionPatient", "InstanceNumber")])
            if places.setdefault(header.get("SeriesInstanceUID"), place) != place:
                return True
    return whole == 1  # several such files are an example each


def is_picture(path: epath.Path) -> bool:
    """Whether this is a DICOM file of one frame."""
    return is_dicom(path) and not is_series(path)


def is_dicom(path: epath.Path) -> bool:
    """By its suffix, or else by its contents."""
    if path.name.upper() == "DICOMDIR" or path.is_dir() or not path.exists():
        return False
    if path.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    with reading(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def header_of(path: epath.Path) -> Any:
    """All but the pixels."""
    with explaining(f"the DICOM file {path}"), path.open("rb") as file:
        header = _pydicom().dcmread(file, stop_before_pixels=True, force=True)
        if "SOPClassUID" not in header and "Rows" not in header:
            raise ValueError("it is cut short, or no DICOM file")
        return header


def frames_of(path: epath.Path, with_groups: bool = True) -> Iterator[Frame]:
    """None if it holds no image, as a report does not."""
    header = header_of(path)
    shared = header.get("SharedFunctionalGroupsSequence") or []
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    for number in range(_frame_count(header) if "Rows" in header else 0):
        groups = [*own[number : number + 1], *shared] if with_groups else []
        items = (x.value[0] for group in groups for x in group if x.VR == "SQ" and x.value)
        yield Frame(path, number, (*items, header))


def values_of(frames: list[Frame], inverts: bool = True) -> list[np.ndarray]:
    """`[rows, columns, C]` for some frames of one file, in the scanner's units."""
    pydicom, path = _pydicom(), frames[0].file
    with explaining(f"the DICOM file {path}"):
        data = pydicom.dcmread(io.BytesIO(contents(path)), force=True)
        stored = _decoded(data).reshape(-1, data.Rows, data.Columns, data.SamplesPerPixel)
        if inverts and data.PhotometricInterpretation == "PALETTE COLOR":
            stored = pydicom.pixels.apply_color_lut(stored[..., 0], data)
        if inverts and data.PhotometricInterpretation == "MONOCHROME1":
            stored = ~stored if data.PixelRepresentation else (2**data.BitsStored - 1) - stored
        scales = (next((x for x in each.about if "RescaleSlope" in x), data) for each in frames)
        pairs = zip(frames, scales, strict=True)
        return [pydicom.pixels.apply_rescale(stored[x.number], scale) for x, scale in pairs]


def read_picture(path: epath.Path) -> np.ndarray:
    """`[rows, columns, C]`, of a file with one frame."""
    with explaining(f"the DICOM file {path}"):
        if len(frames := list(frames_of(path))) != 1:
            raise ValueError(f"it holds {len(frames)} pictures, not one")
        check_room(path, 24 * frames[0].get("Rows") * frames[0].get("Columns"), 0)
        return values_of(frames)[0]


def _decoded(data: Any) -> np.ndarray:
    pydicom = _pydicom()
    if "TransferSyntaxUID" not in data.file_meta:  # as in files without the preamble
        is_implicit, _ = data.original_encoding
        kind = "ImplicitVRLittleEndian" if is_implicit else "ExplicitVRLittleEndian"
        data.file_meta.TransferSyntaxUID = getattr(pydicom.uid, kind)
    codec = _CODECS.get(data.file_meta.TransferSyntaxUID.removeprefix(_JPEG))
    if codec and not (data.file_meta.TransferSyntaxUID == f"{_JPEG}51" and data.BitsStored == 8):
        decode = getattr(import_extra("imagecodecs", "Reading compressed DICOM"), f"{codec}_decode")
        frames = pydicom.encaps.generate_frames(data.PixelData, number_of_frames=_frame_count(data))
        values = np.stack([decode(_whole(frame)) for frame in frames])
        # pydicom goes on from here, with the signs, the unused bits and the colours.
        data.PixelData = values.astype(f"<u{data.BitsAllocated // 8}").tobytes()
        data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        data.PlanarConfiguration = 0
    return data.pixel_array


def _whole(frame: bytes) -> bytes:
    """A JPEG decoder fills in whatever is missing."""
    if b"\xff\xd9" not in frame[-16:]:
        raise ValueError("its compressed pixels are cut short")
    return frame


def _frame_count(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _pydicom() -> Any:
    return import_extra("pydicom", "Reading DICOM")
