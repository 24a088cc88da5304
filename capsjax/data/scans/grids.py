"""A volume on its grid: its spacing, origin and direction, and its values on any other grid."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy
from etils import epath

from capsjax.errors import import_extra

LPS = np.diag([-1.0, -1, 1, 1])
"""To and from the frame of DICOM and ITK, which count leftwards and backwards."""
ZYX = [2, 1, 0, 3]
"""Reverses the three sides, of an array with channels or of an affine's columns."""
_UPRIGHT = np.array([[2, 1], [1, 1], [0, 1]])


@dataclasses.dataclass(frozen=True)
class Volume:
    """What a file's header says, and the way to its values.

    Attributes:
        name: for messages.
        shape: three sides in the file's own order, and the channels.
        load: decodes that many values.
        affine: from those axes to lengths rightwards, forwards and upwards, if they have a way up.
        steps: the lengths of a voxel's sides in millimetres, if they are known.
        has_place: false if the affine is only what a reader assumes.
        slices_first: whether the first axis counts the slices or the last does, if that is known.
        is_colour: whether the channels are red, green and blue.
        segments: the channel and the value of each region that the file names.
        slices: of a series that is uneven or tilted, where each slice of its grid lies among the
            stored ones. `affine` and `steps` are those of the grid.
        header: that of a NIfTI file.
    """

    name: epath.Path | str
    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]
    affine: np.ndarray | None = None
    steps: Sequence[float] | None = None
    has_place: bool = False
    slices_first: bool | None = None
    is_colour: bool = False
    segments: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    slices: np.ndarray | None = None
    header: Any = None

    @property
    def sides(self) -> tuple[int, ...]:
        """Those of its grid, in its own order."""
        return self.shape[:3] if self.slices is None else (len(self.slices), *self.shape[1:3])

    @property
    def orientation(self) -> np.ndarray:
        """For each axis, the nearest of right, forwards and up, and whether it runs that way."""
        return _UPRIGHT if self.affine is None else _orientation(*self.affine[:3, :3].flat)

    def on_grid(self, values: np.ndarray | None = None, is_mask: bool = False) -> np.ndarray:
        """Its values, or others of its stored shape, as `[*sides, C]`."""
        values, at = self.load() if values is None else values, self.slices
        if at is None:
            return values
        if is_mask:
            return values[np.round(at).astype(int)]
        share = (at % 1).astype(np.float32)[:, None, None, None]
        return (1 - share) * values[at.astype(int)] + share * values[np.ceil(at).astype(int)]

    def upright(self, values: np.ndarray | None = None) -> np.ndarray:
        """Its values, or others on its grid, as `[D, H, W, C]`. Any affine makes it axial."""
        return turned(self.on_grid() if values is None else values, self.orientation, _UPRIGHT)

    def in_upright_order(self, of_each_axis: Sequence[Any]) -> tuple[Any, ...]:
        """Its sides or its steps, for `D`, `H` and `W`."""
        return tuple(of_each_axis[k] for k in np.argsort(-self.orientation[:, 0]))

    def in_own_order(self, upright: np.ndarray) -> np.ndarray:
        """The inverse of `upright`."""
        return turned(upright, _UPRIGHT, self.orientation)


def turned(values: np.ndarray, orientation: np.ndarray, other: np.ndarray) -> np.ndarray:
    """With their axes swapped and mirrored, from one orientation to the `other`."""
    if np.array_equal(orientation, other):  # so an array needs no extra
        return values
    tools = nibabel().orientations
    return tools.apply_orientation(values, tools.ornt_transform(orientation, other))


def moved(values: np.ndarray, back: np.ndarray, sides: Sequence[int], is_mask: bool) -> np.ndarray:
    """`[*sides, C]`, given the affine from its voxels `back` to those of `values`.

    Where those do not reach, a mask is 0 and a scan has its least value.
    """
    move = functools.partial(scipy.ndimage.affine_transform, matrix=back, output_shape=tuple(sides))
    nearest = functools.partial(move, order=0, mode="grid-constant")
    if is_mask:
        return np.stack([nearest(x) for x in np.moveaxis(values, -1, 0)], -1)
    is_inside = nearest(np.ones(values.shape[:3], np.uint8))
    planes = np.moveaxis(values.astype(np.float32), -1, 0)
    filled = [np.where(is_inside, move(x, order=1, mode="nearest"), x.min()) for x in planes]
    return np.stack(filled, -1)


def resized(values: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """`[*sides, C]` over the same extent, by linear interpolation and without aliasing."""
    if values.shape[:3] == tuple(sides):
        return values
    zooms = np.append(np.divide(sides, values.shape[:3]), 1)
    blur = np.maximum(1 / zooms - 1, 0) / 2
    smooth = scipy.ndimage.gaussian_filter(values.astype(np.float32), blur)
    return scipy.ndimage.zoom(smooth, zooms, order=1, mode="nearest", grid_mode=True)


def affine_of(axes: Any, origin: Any) -> np.ndarray:
    """From a row for one step along each axis, and the place of the first voxel."""
    return np.vstack([np.column_stack([*axes, origin]), [0, 0, 0, 1]]).astype(float)


def steps_of(affine: np.ndarray) -> np.ndarray:
    """The lengths of a voxel's sides."""
    return np.linalg.norm(affine[:3, :3], axis=0)


def nibabel() -> Any:
    """It turns the scans of every format."""
    return import_extra("nibabel", "Reading a scan")


@functools.lru_cache
def _orientation(*axes: float) -> np.ndarray:
    """It is slow to find, and a scan shares it with its mask."""
    return nibabel().io_orientation(affine_of(np.reshape(axes, (3, 3)).T, np.zeros(3)))
