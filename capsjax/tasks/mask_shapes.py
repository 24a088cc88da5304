"""Whole masks, on the host: their stray islands, and the distance between their surfaces."""

from collections.abc import Iterable, Sequence

import numpy as np
import scipy

from capsjax.data.patches import IGNORED

_WHOLE, _MOST_LOST = 0.9, 0.01


def without_islands(classes: np.ndarray, numbers: Iterable[int]) -> np.ndarray:
    """With only the largest piece of each of these classes. The others become background."""
    for number in numbers:
        classes = np.where(_islands(classes == number), 0, classes)
    return classes


def has_stray_islands(
    number: int, predicted: Sequence[np.ndarray], true: Sequence[np.ndarray], learnt: Sequence
) -> bool:
    """Whether a class is one piece in all true masks, and held-out ones gain by making it so."""
    every = (mask == number for mask in (*true, *learnt))
    if any(_islands(x).sum() > (1 - _WHOLE) * x.sum() for x in every):
        return False
    gains = []
    for classes, truth in zip(predicted, true, strict=True):
        found, real, counted = classes == number, truth == number, truth != IGNORED
        before, after = (_dice(x & counted, real) for x in (found, found & ~_islands(found)))
        gains.append(after - before)
    return bool(np.mean(gains) > 0 and min(gains) > -_MOST_LOST)


def surface_distances(found: np.ndarray, real: np.ndarray, steps: Sequence[float]) -> list[float]:
    """The mean distance between two regions' surfaces, both ways, and its 95th percentile.

    >>> surface_distances(np.array([[1, 0, 0]]) > 0, np.array([[0, 0, 1]]) > 0, (1, 0.5))
    [1.0, 1.0]
    """
    if not (found.any() and real.any()):
        return [np.nan, np.nan]
    ours, theirs = (
        np.argwhere(x & ~scipy.ndimage.binary_erosion(x)) * steps for x in (found, real)
    )
    pairs = ((ours, theirs), (theirs, ours))
    gaps = np.concatenate([scipy.spatial.KDTree(x).query(y)[0] for x, y in pairs])
    return [float(gaps.mean()), float(np.percentile(gaps, 95))]


def _islands(region: np.ndarray) -> np.ndarray:
    pieces, count = scipy.ndimage.label(region, np.ones((3,) * region.ndim))
    if count < 2:
        return np.zeros_like(region)
    return region & (pieces != np.bincount(pieces[region]).argmax())


def _dice(found: np.ndarray, real: np.ndarray) -> float:
    return 2 * (found & real).sum() / total if (total := found.sum() + real.sum()) else 1.0
