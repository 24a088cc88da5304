"""Puts a mask or a further modality on the grid of its scan: in space, or voxel for voxel."""

import numpy as np

from capsjax.console import warn
from capsjax.data.formats import grids
from capsjax.data.formats.grids import Volume
from capsjax.errors import CapsjaxError

SPACE, INDEX, IGNORED = GEOMETRIES = ("space", "index", "ignored")
_MOST_LOST = 0.1


def aligned(
    volume: Volume, scan: Volume, names: tuple[object, object], geometry: str | None, is_mask: bool
) -> np.ndarray:
    """The values of `volume` as `[*scan.sides, C]`. `names` are those of the two files."""
    values = volume.on_grid(is_mask=is_mask)
    are_placed = volume.has_place and scan.has_place and geometry != INDEX
    if are_placed:
        assert volume.affine is not None and scan.affine is not None
        as_scan = grids.turned(values, volume.affine, scan.affine)
        if as_scan.shape[:3] == scan.sides and grids.fill_one_box(
            volume.affine, volume.sides, scan
        ):
            return as_scan
        is_default = _has_a_default_affine(volume) or _has_the_qform(volume, scan)
        # Converters stack uneven slices as they are, and make up a spacing for them.
        if scan.uneven and as_scan.shape[:3] == scan.shape[:3] and not (geometry or is_default):
            return scan.on_grid(as_scan, is_mask)
    stacked = _by_index(values, volume, scan)
    if are_placed and (geometry == SPACE or stacked is None or not is_default):
        return _in_space(values, volume, scan, names, geometry, is_mask)
    if stacked is None:
        own, other = ("×".join(map(str, x.shape[:3])) for x in (volume, scan))
        raise CapsjaxError(
            f"{names[0]} has the size {own}, but {names[1]} has {other}. Files are matched voxel "
            "for voxel unless both have a place in space."
        )
    return scan.on_grid(stacked, is_mask)


def _has_the_qform(volume: Volume, scan: Volume) -> bool:
    """Where a NIfTI file's two affines differ, some programs give its mask the second."""
    if scan.header is None or not scan.header["qform_code"] or volume.affine is None:
        return False
    return np.allclose(volume.affine, scan.header.get_qform(), atol=1e-3)


def _has_a_default_affine(volume: Volume) -> bool:
    """The identity, in NIfTI's frame or in ITK's, or what nibabel gives an array that has none."""
    assert volume.affine is not None
    steps = grids.steps_of(volume.affine)
    centred = grids.nibabel().volumeutils.shape_zoom_affine(volume.sides, steps, x_flip=True)
    return any(np.allclose(volume.affine, x, atol=1e-4) for x in (np.eye(4), grids.LPS, centred))


def _by_index(values: np.ndarray, volume: Volume, scan: Volume) -> np.ndarray | None:
    """Libraries give a scan's axes in one order or in its reverse, and the sizes may tell which."""
    orders = [values, values.transpose(grids.ZYX)]
    if {volume.slices_first, scan.slices_first} == {True, False}:
        orders.reverse()
    orders.append(np.moveaxis(values, 0, -1))  # channels first
    return next((x for x in orders if x.shape[:3] == scan.shape[:3]), None)


def _in_space(
    values: np.ndarray,
    volume: Volume,
    scan: Volume,
    names: tuple[object, object],
    geometry: str | None,
    is_mask: bool,
) -> np.ndarray:
    assert volume.affine is not None and scan.affine is not None
    back = np.linalg.solve(volume.affine, scan.affine)
    # Of a mask its objects must lie in the scan, and a modality must cover some of it.
    marked = np.flatnonzero(values.any(-1)) if is_mask else np.arange(values[..., 0].size)
    some = np.unravel_index(marked[:: len(marked) // 10**5 + 1], volume.sides)
    places = np.linalg.solve(back, np.stack([*some, np.ones(len(some[0]))]))[:3].T
    is_lost = ((places < -0.5) | (places > np.array(scan.sides) - 0.5)).any(1)
    lost = float(is_lost.mean()) if len(is_lost) else 0
    words = f"By their headers, {lost:.0%} of {'the objects in ' * is_mask}{names[0]} lie"
    words += f"{'s' * (not is_mask)} outside {names[1]}"
    may_be_by_index = geometry != SPACE and _by_index(values, volume, scan) is not None
    if may_be_by_index and lost > (_MOST_LOST if is_mask else 0.5):
        raise CapsjaxError(
            f"{words}, though the two have one size.\nTrain with --geometry={INDEX} if they match "
            f"voxel for voxel, or with --geometry={SPACE} if the headers are right."
        )
    if lost == 1 and not (is_mask and geometry == SPACE):
        anyway = f", or train with --geometry={SPACE} if the headers are right" * is_mask
        raise CapsjaxError(f"{words}.\nCheck that they belong together{anyway}.")
    if lost and is_mask:
        warn(f"{words}, and are left out.")
    return grids.moved(values, back, scan.sides, is_mask)
