"""A DICOM series as a volume: a folder with a file for each slice, or one file with many frames."""

import collections
import itertools
import math

import numpy as np
from etils import epath

from capsjax.console import warn
from capsjax.data.formats.raw import check_room, listing
from capsjax.data.scans import dicom, grids
from capsjax.data.scans.dicom import Frame
from capsjax.data.scans.grids import Volume

_AXIAL = [1, 0, 0, 0, 1, 0]
_DERIVED = ("SEG", "RTDOSE")
# What tells apart the frames that lie in one place.
_REPEATS = ["TemporalPositionIndex", "TemporalPositionIdentifier", "EchoNumbers"]
_REPEATS += ["EffectiveEchoTime", "DiffusionBValue", "AcquisitionNumber", "InstanceNumber"]
_ONE_PLACE, _ONE_PLANE, _FEWEST_SLICES = 1e-3, 0.02, 4


def read(path: epath.Path, wanted: str | None = None, is_plain: bool = False) -> Volume:
    """Slices in one place, as of several echoes or times, are channels.

    Args:
        path: the folder or the file.
        wanted: the number or some of the description of the series, if there are several.
        is_plain: whether to stack the slices as they are stored, however they lie.
    """
    files = filter(dicom.is_dicom, listing(path) if path.is_dir() else [path])
    frames = [x for file in files for x in _frames(file, is_plain)]
    frames = frames if is_plain else _one_series(frames, wanted, path)
    first = frames[0]
    if len(shapes := {(x.get("Rows"), x.get("Columns")) for x in frames}) > 1:
        raise ValueError(f"its slices differ in shape: {sorted(shapes)}")
    along, down = np.reshape(first.get("ImageOrientationPatient", _AXIAL), (2, 3)).astype(float)
    spacing = first.get("PixelSpacing")
    thickness = abs(float(first.get("SpacingBetweenSlices") or first.get("SliceThickness") or 1))
    axes = np.array([np.cross(along, down), down, along]) * np.c_[[1, *(spacing or (1, 1))]]
    positions, has_place = _positions(frames, axes[0] * thickness)
    places = np.linalg.solve(axes.T, (positions - positions[0]).T).T
    segments = {x.SegmentNumber: x.SegmentLabel for x in first.get("SegmentSequence", ())}
    if segments:
        cells, places = _sparse(frames, places, thickness, list(segments))
    else:
        cells, places = _dense(frames, places)
    if len(places) == 1 and not segments:
        raise ValueError("it is a single slice. Give each series a folder of its own")
    step, slices = (np.array([thickness, 0, 0]), None) if len(places) == 1 else _grid(places)
    if not is_plain and abs(np.cross(places - places[0], step)).max() > np.linalg.norm(step):
        raise ValueError("its slices are shifted against each other, and lie on no grid")
    affine = grids.affine_of([step @ axes, *axes[1:]], positions[0] + places[0] @ axes)
    is_colour = first.get("SamplesPerPixel") == 3 or (
        first.get("PhotometricInterpretation") == "PALETTE COLOR" and not is_plain
    )
    layers = len(segments) or 1 + max(layer for _, layer in cells)
    shape = (len(places), first.get("Rows"), first.get("Columns"), layers, 3 if is_colour else 1)

    def load() -> np.ndarray:
        values = np.zeros(shape, np.float32)
        for _, group in itertools.groupby(zip(frames, cells, strict=True), lambda x: x[0].file):
            own, where = zip(*group, strict=True)
            for (k, layer), x in zip(where, dicom.values_of([*own], not is_plain), strict=True):
                values[k, :, :, layer] = x
        gaps = np.pad(np.diff(places[:, 0]), 1)
        if len(gaps) > 3 and (gaps[1:-1] > 1.5 * np.maximum(gaps[:-2], gaps[2:])).any():
            warn(f"Slices are missing from {path}. They are filled in from those beside them.")
        return values

    return Volume(
        path,
        (*shape[:3], math.prod(shape[3:])),
        load,
        grids.LPS @ affine,
        grids.steps_of(affine).tolist() if spacing else None,
        has_place,
        slices_first=True,
        is_colour=is_colour,
        segments={name: (k, 1) for k, name in enumerate(segments.values())},
        slices=None if is_plain else slices,
    )


def _frames(file: epath.Path, is_plain: bool) -> list[Frame]:
    frames = dicom.frames_of(file, with_groups=not is_plain)
    if not (first := next(frames, None)):
        return []
    count = int(first.get("NumberOfFrames") or 1)
    check_room(file, count * (8 * first.get("Rows") * first.get("Columns") + 1000), 0)
    return [first, *frames]


def _one_series(frames: list[Frame], wanted: str | None, path: epath.Path) -> list[Frame]:
    """Less the scouts, screenshots and copies that are exported with a scan."""
    found, seen = collections.defaultdict[tuple, list[Frame]](list), set()
    for frame in frames:
        place = frame.get("ImagePositionPatient")
        identity = (frame.get("SOPInstanceUID", frame.file), frame.number, str(place))
        own = tuple(map(float, frame.get("ImageOrientationPatient", _AXIAL)))
        plane = next((x for _, x in found if math.dist(x, own) < _ONE_PLANE), own)
        if identity not in seen or place is None:
            found[frame.get("SeriesInstanceUID"), plane].append(frame)
        seen.add(identity)
    if not (every := list(found.values())):
        raise ValueError("it holds no DICOM image")
    scans = [x for x in every if _is_a_scan(x)] or every
    if wanted and len(every) > 1:
        exact = [x for x in every if wanted.casefold() in _names(x)]
        scans = exact or [x for x in scans if wanted.casefold() in _names(x)[1]]
    if len(scans) != 1:
        raise ValueError(
            f"it holds several series: {'; '.join(map(_title, every[:6]))}. Give each a folder of "
            "its own, or train with --series, as the number or some of the description of one"
        )
    if len(every) > 1 and not wanted:
        warn(f"Of the series in {path}, only {_title(scans[0])} is a scan, and is read.")
    return scans[0]


def _is_a_scan(frames: list[Frame]) -> bool:
    is_scout = "LOCALIZER" in frames[0].get("ImageType", ())
    return (
        len(frames) >= _FEWEST_SLICES and not is_scout and frames[0].get("Modality") not in _DERIVED
    )


def _names(frames: list[Frame]) -> list[str]:
    return [str(frames[0].get(x, "")).casefold() for x in ("SeriesNumber", "SeriesDescription")]


def _title(frames: list[Frame]) -> str:
    number, words = frames[0].get("SeriesNumber", "?"), frames[0].get("SeriesDescription", "")
    return f"number {number} ('{words}', {len(frames)} slices)"


def _positions(frames: list[Frame], step: np.ndarray) -> tuple[np.ndarray, bool]:
    """Where each frame is, and whether the files say so. Their names often say otherwise."""
    given = [frame.get("ImagePositionPatient") for frame in frames]
    has_place = all(x is not None for x in given)
    starts = np.array(given, float) if has_place else np.zeros((len(frames), 3))
    if frames[0].file == frames[-1].file and not np.ptp(starts, axis=0).any():
        if any("ImagePositionPatient" in x for x in frames[0].about[:-1]):
            return starts, True
        if offsets := frames[0].get("GridFrameOffsetVector"):
            along = np.atleast_1d(offsets).astype(float)
            return starts + np.outer(along - along[0], step / np.linalg.norm(step)), has_place
        return starts + np.outer(range(len(frames)), step), has_place
    if has_place:
        return starts, True
    numbers = [(frame.get("InstanceNumber", 0), frame.number) for frame in frames]
    order = sorted(range(len(frames)), key=numbers.__getitem__)
    return np.outer(np.argsort(order), step), False


def _dense(frames: list[Frame], places: np.ndarray) -> tuple[list[tuple[int, int]], np.ndarray]:
    """Each frame's slice and layer, and the places of the slices."""
    order = np.argsort(places[:, 0], kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(places[order, 0]) > _ONE_PLACE) + 1)
    if len({len(group) for group in groups}) > 1:
        raise ValueError("some of its places have more slices than others. Keep one acquisition")
    cells: dict[int, tuple[int, int]] = {}
    for k, group in enumerate(groups):
        in_order = sorted(group, key=lambda n: [np.ravel(frames[n].get(x, 0))[0] for x in _REPEATS])
        cells |= {n: (k, layer) for layer, n in enumerate(in_order)}
    return [cells[n] for n in range(len(frames))], places[[group[0] for group in groups]]


def _sparse(
    frames: list[Frame], places: np.ndarray, step: float, segments: list[int]
) -> tuple[list[tuple[int, int]], np.ndarray]:
    """`_dense`, for a segmentation. It leaves out the frames in which a segment is empty."""
    start, gaps = places[places[:, 0].argmin()], np.diff(np.unique(places[:, 0].round(3)))
    if len(gaps) and abs(gaps / step - (gaps / step).round()).max() > 0.1:
        step = gaps.min()
    slices = np.round((places[:, 0] - start[0]) / step).astype(int).tolist()
    layers = (segments.index(frame.get("ReferencedSegmentNumber")) for frame in frames)
    every = start + np.outer(range(max(slices) + 1), [step, 0, 0])
    return list(zip(slices, layers, strict=True)), every


def _grid(places: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """One step along an even grid through these slices, and `Volume.slices`."""
    heights, whole = places[:, 0] - places[0, 0], places[-1] - places[0]
    numbers, gaps = np.arange(len(places)), np.diff(heights)
    if abs(heights / gaps.mean() - numbers).max() < 0.1:
        is_tilted = abs(whole[1:]).max() >= 0.5
        return whole / len(gaps), numbers if is_tilted else None
    # The thinnest slices set the step, unless two all but coincide.
    count = round(whole[0] / gaps[gaps >= np.median(gaps) / 4].min())
    return whole / count, np.interp(np.linspace(0, whole[0], count + 1), heights, numbers)
