"""Puts a mask or a further modality on the grid of its scan: in space, or voxel for voxel."""

import numpy as np

from capsjax.console import warn
from capsjax.data.scans import grids
from capsjax.data.scans.grids import Volume
from capsjax.errors import CapsjaxError

SPACE, INDEX, IGNORED = GEOMETRIES = ("space", "index", "ignored")
_SAME_PLACE, _MOST_LOST = 0.05, 0.1  # of a voxel, and of a mask's objects


def aligned(volume: Volume, scan: Volume, geometry: str | None, is_mask: bool) -> np.ndarray:
    """The values of `volume` as `[*scan.sides, C]`."""
    values = volume.on_grid(is_mask=is_mask)
    stacked = _by_index(values, volume, scan)
    if volume.has_place and scan.has_place and geometry != INDEX:
        assert volume.affine is not None and scan.affine is not None
        back = np.linalg.solve(volume.affine, scan.affine)
        as_scan = grids.turned(values, volume.orientation, scan.orientation)
        if as_scan.shape[:3] == scan.sides and _fills(back, scan.sides, volume.sides):
            return as_scan
        if geometry == SPACE or stacked is None or not _is_made_up(volume, scan):
            # Converters stack uneven or tilted slices as they are, on a grid of their own making.
            if scan.slices is not None and as_scan.shape[:3] == scan.shape[:3] and not geometry:
                return scan.on_grid(as_scan, is_mask)
            _check_they_meet(values, volume, scan, geometry, is_mask)
            return grids.moved(values, back, scan.sides, is_mask)
    if stacked is None:
        own, other = ("×".join(map(str, x.shape[:3])) for x in (volume, scan))
        raise CapsjaxError(
            f"{volume.name} has the size {own}, but {scan.name} has {other}. Files are matched "
            "voxel for voxel unless both have a place in space."
        )
    return scan.on_grid(stacked, is_mask)


def _by_index(values: np.ndarray, volume: Volume, scan: Volume) -> np.ndarray | None:
    """Libraries give a scan's axes in one order or in its reverse, and the sizes may tell which."""
    orders = [values, values.transpose(grids.ZYX)]
    if {volume.slices_first, scan.slices_first} == {True, False}:
        orders.reverse()
    orders.append(np.moveaxis(values, 0, -1))  # channels first
    return next((x for x in orders if x.shape[:3] == scan.shape[:3]), None)


def _fills(affine: np.ndarray, sides: tuple[int, ...], others: tuple[int, ...]) -> bool:
    """Whether it takes a grid with these `sides` to just the box of one with the `others`."""
    reach = abs(affine[:3, :3]) @ sides
    centre = affine[:3] @ [*np.subtract(sides, 1) / 2, 1]
    return bool(abs(np.r_[reach - others, centre - np.subtract(others, 1) / 2]).max() < _SAME_PLACE)


def _is_made_up(volume: Volume, scan: Volume) -> bool:
    """Whether its affine is a writer's default: the identity in either frame, or nibabel's own."""
    assert volume.affine is not None
    steps = grids.steps_of(volume.affine)
    centred = grids.nibabel().volumeutils.shape_zoom_affine(volume.sides, steps, x_flip=True)
    defaults = [np.eye(4), grids.LPS, centred]
    if scan.header is not None and scan.header["qform_code"]:
        defaults.append(scan.header.get_qform())  # if a scan's two differ, ITK may copy the second
    return any(np.allclose(volume.affine, x, atol=1e-3) for x in defaults)


def _check_they_meet(
    values: np.ndarray, volume: Volume, scan: Volume, geometry: str | None, is_mask: bool
) -> None:
    """The objects of a mask must lie in the scan, and so must some of a modality."""
    assert volume.affine is not None and scan.affine is not None
    marked = np.flatnonzero(values.any(-1)) if is_mask else np.arange(values[..., 0].size)
    some = np.transpose(np.unravel_index(marked[:: len(marked) // 10**5 + 1], volume.sides))
    places = grids.nibabel().affines.apply_affine(np.linalg.solve(scan.affine, volume.affine), some)
    is_lost = ((places < -0.5) | (places > np.array(scan.sides) - 0.5)).any(1)
    lost = float(is_lost.mean()) if len(is_lost) else 0
    what = "what is marked in " * is_mask
    words = f"By their headers, {lost:.0%} of {what}{volume.name} lies outside {scan.name}"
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
        warn(f"{words}, and is left out.")
