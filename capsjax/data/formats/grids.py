"""A volume on its grid: its spacing, origin and direction, and its values on any other grid."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from capsjax.errors import import_extra

LPS = np.diag([-1.0, -1, 1, 1])
"""To and from the frame of DICOM and ITK, which count leftwards and backwards."""
ZYX = [2, 1, 0, 3]
"""Reverses the three sides, of an array with channels or of an affine's columns."""
_UPRIGHT = np.eye(4)[:, ZYX]
_SAME_PLACE = 0.1  # of a voxel


class Uneven(NamedTuple):
    """Slices that lie on no grid, as their gaps differ or the gantry was tilted.

    Attributes:
        places: `[slices, 3]`, where each starts, in voxels of the grid that they are put on.
        sides: of that grid.
    """

    places: np.ndarray
    sides: tuple[int, ...]

    def evened(self, values: np.ndarray, is_mask: bool) -> np.ndarray:
        """`[slices, rows, columns, C]` on that grid."""
        if values.shape[1:3] != self.sides[1:]:
            moves = (affine_of(np.eye(3), -place * [0, 1, 1]) for place in self.places)
            pairs = zip(values[:, None], moves, strict=True)
            values = np.concatenate([moved(*x, (1, *self.sides[1:]), is_mask) for x in pairs])
        at = np.interp(np.arange(self.sides[0]), self.places[:, 0], np.arange(len(values)))
        if is_mask:
            return values[np.round(at).astype(int)]
        share = (at % 1).astype(np.float32)[:, None, None, None]
        return (1 - share) * values[at.astype(int)] + share * values[np.ceil(at).astype(int)]


@dataclasses.dataclass(frozen=True)
class Volume:
    """What a file's header says, and the way to its values.

    Attributes:
        shape: three sides in the file's own order, and the channels.
        load: decodes that many values.
        affine: from those axes to lengths rightwards, forwards and upwards, if they have a way up.
        steps: the lengths of a voxel's sides in millimetres, if they are known.
        has_place: false if the affine is only what a reader assumes.
        slices_first: whether the first axis counts the slices or the last does, if that is known.
        is_colour: whether the channels are red, green and blue.
        segments: the channel and the value of each region that the file names.
        uneven: if it is given, `affine` and `steps` are those of the grid that it makes.
        header: that of a NIfTI file.
    """

    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]
    affine: np.ndarray | None = None
    steps: Sequence[float] | None = None
    has_place: bool = False
    slices_first: bool | None = None
    is_colour: bool = False
    segments: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    uneven: Uneven | None = None
    header: Any = None

    @property
    def sides(self) -> tuple[int, ...]:
        """Those of its grid, in its own order."""
        return self.uneven.sides if self.uneven else self.shape[:3]

    def on_grid(self, values: np.ndarray | None = None, is_mask: bool = False) -> np.ndarray:
        """Its values, or others of its stored shape, as `[*sides, C]`."""
        values = self.load().reshape(self.shape) if values is None else values
        return self.uneven.evened(values, is_mask) if self.uneven else values

    def upright(self, values: np.ndarray | None = None) -> np.ndarray:
        """Its values, or others on its grid, as `[D, H, W, C]`. Any affine makes it axial."""
        values = self.on_grid() if values is None else values
        return values if self.affine is None else turned(values, self.affine, _UPRIGHT)

    def in_upright_order(self, of_each_axis: Sequence[Any]) -> tuple[Any, ...]:
        """Its sides or its steps, for `D`, `H` and `W`."""
        if self.affine is None:
            return tuple(of_each_axis)
        return tuple(of_each_axis[k] for k in np.argsort(-orientation(self.affine)[:, 0]))

    def in_own_order(self, upright: np.ndarray) -> np.ndarray:
        """The inverse of `upright`."""
        if self.affine is None:
            return upright
        return turned(upright, _UPRIGHT, self.affine)


def orientation(affine: np.ndarray) -> np.ndarray:
    """For each axis, the nearest of right, forwards and up, and whether it runs that way."""
    return nibabel().io_orientation(affine)


def turned(values: np.ndarray, affine: np.ndarray, other: np.ndarray) -> np.ndarray:
    """With their axes swapped and mirrored, so that they run as those of the `other` affine."""
    tools = nibabel().orientations
    return tools.apply_orientation(values, tools.ornt_transform(*map(orientation, (affine, other))))


def steps_of(affine: np.ndarray) -> np.ndarray:
    """The lengths of a voxel's sides."""
    return np.linalg.norm(affine[:3, :3], axis=0)


def corners(affine: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """`[8, 3]`: where the outer corners of a grid are."""
    found = np.array(list(itertools.product(*((-0.5, side - 0.5) for side in sides))))
    return found @ affine[:3, :3].T + affine[:3, 3]


def fill_one_box(affine: np.ndarray, sides: Sequence[int], other: Volume) -> bool:
    """Whether a grid has the corners of the `other`, in whatever order."""
    assert other.affine is not None
    own = corners(np.linalg.solve(other.affine, affine), sides)
    apart = abs(own[:, None] - corners(np.eye(4), other.sides)[None]).max(-1)
    return bool((apart.min(0) < _SAME_PLACE).all())


def moved(values: np.ndarray, back: np.ndarray, sides: Sequence[int], is_mask: bool) -> np.ndarray:
    """`[*sides, C]`, given the affine from its voxels `back` to those of `values`.

    Where those do not reach, a mask is 0 and a scan has its least value.
    """
    from scipy import ndimage

    def of(plane: np.ndarray, order: int, mode: str, fill: float = 0) -> np.ndarray:
        shape = tuple(sides)
        return ndimage.affine_transform(plane, back, 0, shape, None, order, mode, fill)

    planes = np.moveaxis(values if is_mask else values.astype(np.float32), -1, 0)
    if is_mask:
        return np.stack([of(x, 0, "grid-constant") for x in planes], -1)
    is_inside = of(np.ones(values.shape[:3], np.uint8), 0, "grid-constant")
    return np.stack([np.where(is_inside, of(x, 1, "nearest"), x.min()) for x in planes], -1)


def resized(values: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """`[*sides, C]` over the same extent, by linear interpolation and without aliasing."""
    if values.shape[:3] == tuple(sides):
        return values
    from scipy import ndimage

    zooms = np.append(np.divide(sides, values.shape[:3]), 1)
    smooth = ndimage.gaussian_filter(values.astype(np.float32), np.maximum(1 / zooms - 1, 0) / 2)
    return ndimage.zoom(smooth, zooms, order=1, mode="nearest", grid_mode=True)


def resized_mask(values: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """`resized`, with the value of the nearest voxel.

    >>> resized_mask(np.array([0, 7]), [6]).tolist()
    [0, 0, 0, 7, 7, 7]
    """
    for axis, (own, side) in enumerate(zip(values.shape, sides, strict=False)):
        if own != side:
            values = values.take((2 * np.arange(side) + 1) * own // (2 * side), axis)
    return values


def nibabel() -> Any:
    """It turns the scans of every format."""
    return import_extra("nibabel", "Reading a scan")


def affine_of(axes: Any, origin: Any) -> np.ndarray:
    """From a row for one step along each axis, and the place of the first voxel."""
    return np.vstack([np.column_stack([*axes, origin]), [0, 0, 0, 1]]).astype(float)
