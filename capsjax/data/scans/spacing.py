"""The one spacing to which a run brings its scans."""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from etils import epath

from capsjax.data.formats.raw import spare_bytes
from capsjax.data.scans import grids, volumes
from capsjax.data.scans.grids import Volume
from capsjax.errors import CapsjaxError

_SAME, _MOST_ZOOM = 0.01, 50


class Scan(np.ndarray):
    """A scan as a run reads it, which knows the `grid` of its file, for the sake of its mask."""

    grid: Volume | None = None

    @classmethod
    def of(cls, values: np.ndarray, grid: Volume) -> Self:
        """A view of `values`."""
        view = values.view(cls)
        view.grid = grid
        return view

    def __array_finalize__(self, source: object) -> None:
        self.grid = getattr(source, "grid", None)


class Spacing(NamedTuple):
    """How scans are resampled. A volume that has no spacing is taken to have this one.

    Attributes:
        steps: a voxel's depth, height and width in millimetres. Without them nothing is done.
        field: the sides to which a smaller scan is padded, so that its objects keep their size
            when it is brought to the size of the others.
    """

    steps: tuple[float, ...] = ()
    field: tuple[int, ...] = ()

    @classmethod
    def chosen(
        cls, paths: Sequence[epath.Path], how: volumes.How, given: Sequence[float], keeps_size: bool
    ) -> tuple[Self, str]:
        """From the headers of the training scans, with their spacings in words if any changes."""
        found = []
        for path in paths:
            with contextlib.suppress(CapsjaxError):  # it is named when its values are read
                if (scan := volumes.read(path, how)).steps:
                    found.append([scan.in_upright_order(x) for x in (scan.steps, scan.sides)])
        if not found:
            if given:
                raise CapsjaxError("--spacing has no use, as these volumes have no spacing.")
            return cls(), ""
        each, sides = np.swapaxes(found, 0, 1)
        usual = given or np.quantile(each, 0.5, 0, method="lower")
        steps = tuple(float(f"{step:.6g}") for step in usual)
        if not given and (abs(each / steps - 1) <= _SAME).all():
            return cls(steps if keeps_size else ()), ""
        extents = sides * each / steps
        # One scan of a whole body must not make specks of all the others.
        field = np.minimum(extents.max(0), 2 * np.median(extents, 0)).round().astype(int)
        words = " up to ".join(dict.fromkeys(map(in_words, (each.min(0), each.max(0)))))
        return cls(steps, () if keeps_size else tuple(field.tolist())), words

    def applied(self, values: np.ndarray, scan: Volume) -> np.ndarray:
        """The upright `values` of a scan, resampled."""
        if not self.steps or not scan.steps:
            return values
        zooms = np.divide(own := scan.in_upright_order(scan.steps), self.steps)
        zooms[abs(zooms - 1) <= _SAME] = 1
        sides = [max(round(x), 1) for x in (zooms * values.shape[:3]).tolist()]
        size = 8 * math.prod(map(max, sides, self.field or sides)) * values.shape[3]
        if size > spare_bytes() or max(*zooms, *1 / zooms) > _MOST_ZOOM:
            raise CapsjaxError(
                f"{scan.name} has voxels of {in_words(own)}. At the run's {in_words(self.steps)} "
                f"its size would be {'×'.join(map(str, sides))}.\nMend its header, or train with "
                "another --spacing, or with --spacing=0 to resample nothing."
            )
        values = grids.resized(values, sides)
        if not self.field:
            return values
        lacking = np.maximum(np.subtract(self.field, sides), 0)
        least = values.min((0, 1, 2))
        padded = np.full((*(lacking + sides), len(least)), least)
        padded[tuple(map(slice, lacking // 2, lacking // 2 + sides))] = values
        return padded


def in_words(steps: Sequence[float]) -> str:
    """A spacing, for messages.

    >>> in_words((2.5, 0.8, 0.8))
    '2.5×0.8×0.8 mm'
    """
    return "×".join(f"{step:.3g}" for step in steps) + " mm"
