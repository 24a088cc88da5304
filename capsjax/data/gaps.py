"""The pixels of a raster that hold no measurement, but NaN or a marker such as -9999."""

from collections.abc import Sequence

import numpy as np

NO_DATA = -(2.0**127)
"""Stands for NaN in a user's arrays until they reach their input, as readers refuse NaN."""
_LOW_MARKERS, _HIGH_MARKERS = (-999, -9999, -32767, -32768, -99999, -999999), (9999, 32767, 65535)
_HIGHEST_LOW, _HUGE, _MOST = -99, 1e19, float(np.finfo(np.float32).max)


def marked(array: np.ndarray) -> np.ndarray:
    """With `NO_DATA` for whatever is no finite float32."""
    if array.dtype.kind != "f" or not array.size:
        return array
    if float(array.min()) >= -_MOST and float(array.max()) <= _MOST:
        return array
    wide = array.astype(np.promote_types(array.dtype, np.float32))
    return np.where(np.abs(wide) <= _MOST, wide, NO_DATA)


def missing(values: np.ndarray, tagged: Sequence[float] = (), markers: bool = True) -> np.ndarray:
    """Which values of one picture are no data: NaN, and with `markers` the `tagged` and the usual.

    >>> missing(np.array([[-9999, 0.2, np.nan, 0.4]])).tolist()
    [[True, False, True, False]]
    """
    is_float = values.dtype.kind == "f"
    found = ~np.isfinite(values)
    with np.errstate(over="ignore"):
        for value in (*[NO_DATA] * is_float, *(tagged if markers else ())):
            found |= values == value
    rest = values[~found]
    for end in (np.min, np.max, np.min) if markers else ():
        if rest.size and not _HIGHEST_LOW < float(value := end(rest)) < _HIGH_MARKERS[0]:
            others = rest[rest != value]
            corners = values[np.ix_([0, -1], [0, -1])]
            if _is_a_marker(float(value), others, bool((corners == value).any())):
                found, rest = found | (values == value), others
    return found


def filled(pictures: np.ndarray, markers: bool, tagged: Sequence[float] = ()) -> np.ndarray:
    """`[N, H, W, C]`, with each gap at the nearer end of its own band's values in its picture."""
    if pictures.dtype.itemsize == 1 or not pictures.size:
        return pictures
    least, most = float(pictures.min()), float(pictures.max())
    if not tagged and least > _HIGHEST_LOW and most < _HIGH_MARKERS[0]:
        return pictures
    result = pictures
    for index, band in np.ndindex(pictures.shape[::3]):
        values = pictures[index, ..., band]
        if (found := missing(values, tagged, markers)).any():
            result = pictures.copy() if result is pictures else result
            known = values[~found] if not found.all() else np.zeros(1, values.dtype)
            result[index, ..., band] = np.fmin(np.fmax(values, known.min()), known.max())
    return result


def _is_a_marker(value: float, others: np.ndarray, is_in_a_corner: bool) -> bool:
    """The less usual it is as a marker, the further it must stand from the other values."""
    is_usual = value in _LOW_MARKERS or abs(value) >= _HUGE
    if not others.size:
        return is_usual
    least, most = float(others.min()), float(others.max())
    distance, span = max(least - value, value - most), most - least
    if is_usual:
        return distance > span / 4
    if value in _HIGH_MARKERS:  # which a saturated sensor gives too
        return is_in_a_corner and distance > 4 * span > 0
    return is_in_a_corner and value < 0 and distance > 10 * span > 0
