"""The few real values under a mask's blur, which JPEG, resizing or smoothed edges leave.

The number of values does not tell blur from many classes. Where they lie does: blur is on the
slopes between regions, or ripples about a region's value.
"""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from capsjax.data.formats import masks

Counts = Mapping[float, int]
"""Pixels by their code."""

# These are shares of the contrast, which is the range of the masks' values.
NEAR = 1 / 10
_STEEP, _GENTLE, _PEAK_WIDTHS = 1 / 8, 1 / 64, (1 / 20, 1 / 64)
_FEWEST_PIXELS, _MOST_CANDIDATES = 12, 2000
_REACH, _LUMA = 7, np.array([0.299, 0.587, 0.114])


def counts_of(codes: np.ndarray) -> collections.Counter[float]:
    """How many pixels have each code."""
    found, counts = np.unique(codes, return_counts=True)
    return collections.Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))


def contrast_of(codes: Iterable[float]) -> float:
    """The range of these values. For fractions between class indices, it is one class's step."""
    values = masks.channels(np.array(list(codes)))
    is_fractional = (values % 1).any() and values.max() < 32
    return 1.0 if is_fractional else max(float(np.ptp(values, axis=0).max()), 1.0)


def distances(codes: Sequence[float], others: Sequence[float]) -> np.ndarray:
    """`[codes, others]`, in the channel that differs most."""
    values = masks.channels(np.array([*codes, *others]))
    return np.abs(values[: len(codes), None] - values[None, len(codes) :]).max(-1)


def joined(codes: np.ndarray) -> np.ndarray:
    """Whether each pixel is part of a line or a region, and so no speck."""
    padded = np.pad(codes.astype(float), 1, constant_values=np.nan)
    around = np.lib.stride_tricks.sliding_window_view(padded, codes.shape)
    return sum(around[k] == codes for k in np.ndindex(around.shape[: codes.ndim])) > 2  # type: ignore[return-value]


def inside(codes: np.ndarray, side: int) -> np.ndarray:
    """Whether each pixel is the centre of a square of one value. It may be one slice thick."""
    size = (1, side, side)[-codes.ndim :]
    lowest = scipy.ndimage.minimum_filter(codes, size, mode="constant", cval=codes.min() - 1.0)
    return lowest == scipy.ndimage.maximum_filter(codes, size)


def wider_than_ripples(codes: np.ndarray) -> collections.Counter[float]:
    """The counts of the pixels inside regions that are too wide for JPEG to have made them."""
    return counts_of(codes[scipy.ndimage.maximum_filter(inside(codes, 5), 5)])


def steepest(codes: np.ndarray) -> float:
    """The largest step from a pixel to the next."""
    return max(float(sizes.max(initial=0)) for _, sizes, _ in _steps(codes))


def strays(sample: Iterable[np.ndarray], contrast: float) -> set[float]:
    """The values that fill no region, and mostly lie between their neighbours' or next to one."""
    pixels, solid, soft = (collections.Counter[float]() for _ in range(3))
    for codes in sample:
        values, (lowest, highest) = masks.channels(codes), _extremes(codes)
        is_between = ((lowest < values) & (values < highest)).any(-1)
        spread = (highest - lowest).max(-1)
        is_soft = is_between | ((spread > 0) & (spread < NEAR * contrast))
        is_solid = np.ones(codes.shape, bool)
        for axis, sizes, _ in list(_steps(codes))[-2:]:  # a region may be one slice thick
            is_level = np.pad(sizes == 0, [(1, 1)] + [(0, 0)] * (codes.ndim - 1))
            is_solid &= np.moveaxis(is_level[1:] | is_level[:-1], 0, axis)
        pixels.update(counts_of(codes))
        solid.update(counts_of(codes[is_solid]))
        soft.update(counts_of(codes[is_soft]))
    return {code for code, n in pixels.items() if solid[code] < n / 2 <= soft[code]}


def settled(codes: np.ndarray, contrast: float) -> collections.Counter[float]:
    """The counts of the pixels inside regions, which are flat but for any ripples."""
    counts, ripples, edges = counts_of(codes), 0, 0
    background = distances(list(counts), [max(counts, key=counts.__getitem__)])[:, 0]
    is_background = np.isin(codes, np.array(list(counts))[background < NEAR * contrast])
    for axis, sizes, onward in _steps(codes):
        is_small = (sizes > 0) & (sizes < NEAR * contrast)
        turns = is_small[1:] & is_small[:-1] & (onward == 0)
        ripples += int(np.count_nonzero(turns & np.moveaxis(is_background, axis, 0)[1:-1]))
        edges += int(np.count_nonzero(sizes >= NEAR * contrast))
    if ripples > edges / 20:
        return counts_of(codes[~scipy.ndimage.maximum_filter(_slopes(codes, contrast), 3)])
    return counts_of(codes[np.equal(*_extremes(codes)).all(-1)])


def peaks(settled: Counts, pixels: Counts, contrast: float) -> dict[float, int]:
    """The values about which the `settled` pixels gather, each with the number of those."""
    codes = sorted(pixels, key=lambda code: (-settled.get(code, 0), code))
    values = masks.channels(np.array(codes))
    calm, every = (np.array([x.get(code, 0) for code in codes]) for x in (settled, pixels))
    found = dict[float, int]()
    for share in _PEAK_WIDTHS:  # the second parts classes that are close together
        width, is_tried = share * contrast, calm == 0
        if found:
            is_tried |= distances(codes, list(found)).min(1) <= 3 * width
        for index in range(min(len(codes), _MOST_CANDIDATES)):
            if is_tried[index]:
                continue
            centre, away = values[index], np.abs(values - values[index]).max(1)
            is_exact = calm[index] > calm[away <= width].sum() / 2
            for _ in range(0 if is_exact else 3):
                near = away <= 1.5 * width
                centre = _quantile(values[near], calm[near], 0.5) if calm[near].any() else centre
                away = np.abs(values - centre).max(1)
            within, around = calm[away <= width].sum(), calm[away <= 2 * width].sum()
            is_tried |= away <= width
            code = _rounded(centre, contrast, _GENTLE if is_exact else NEAR)
            fewest = every[away <= width].sum() / (100 if is_exact else 4)
            if (
                (is_exact or share == _PEAK_WIDTHS[0])
                and within >= max(_FEWEST_PIXELS, fewest, 0.6 * around)
                and not (found and distances([code], list(found)).min() <= 2 * width)
            ):
                found[code] = int(within)
    return found


def by_hue(found: Counts, pixels: Counts, contrast: float) -> Counts:
    """The `peaks` of colours, or if those fit few pixels, the purest colour of each hue.

    JPEG keeps colour at half the resolution, which washes out thin objects but leaves their hue.
    """
    codes, counts = np.array(list(pixels)), np.array(list(pixels.values()))
    background = max(found, key=found.__getitem__)
    is_object = distances(list(pixels), [background])[:, 0] > contrast / 3
    fits = distances(list(pixels), list(found)).min(1) <= NEAR * contrast
    if counts[is_object & fits].sum() >= counts[is_object].sum() / 2:
        return found
    values = masks.channels(np.append(codes[is_object], background))
    chroma = (values[:-1] - values[-1]) @ np.exp(2j * np.pi * np.arange(3) / 3)
    weights = counts[is_object] * (np.abs(chroma) > contrast / 4)
    kept = {code: n for code, n in found.items() if code < masks.COLOUR or code == background}
    fewest, hues = max(weights.sum() / 50, _FEWEST_PIXELS), np.exp(2j * np.pi * np.arange(36) / 36)
    turns = np.abs(np.angle(chroma[None] / hues[:, None], deg=True))
    while (sizes := (turns < 10) @ weights).max() >= fewest:
        own = weights * (turns[sizes.argmax()] < 10)
        is_pure = np.abs(chroma) >= _quantile(np.abs(chroma), own, 0.95)
        code = _rounded(_quantile(values[:-1], own * is_pure, 0.5), contrast, NEAR)
        alike = (x for x in found if distances([x], [code]).max() <= NEAR * contrast)
        kept[next(alike, code)] = int(own.sum())
        weights = weights * (turns[sizes.argmax()] > 35)
    return kept


def nearest(codes: np.ndarray, real: Sequence[float]) -> np.ndarray:
    """For each pixel, the index of the `real` value that it stands for."""
    found, places = np.unique(codes, return_inverse=True)
    places, values = places.reshape(codes.shape), masks.channels(np.append(found, real))
    if values.shape[1] == 3:  # JPEG keeps brightness far better than colour
        values = np.column_stack([values, 3 * values @ _LUMA])
    # Of two values that are equally near, the later one wins, as one half is rounded up.
    gaps = np.linalg.norm(values[: len(found), None] - values[None, len(found) :], axis=-1)
    gaps -= 1e-4 * np.arange(len(real))
    chosen = gaps.argmin(1)[places]
    if len(real) == 2:
        return chosen
    # Half way from black to white is not the grey class, unless some of that lies close by.
    is_slope = _slopes(codes, contrast_of(real) / (len(real) - 1))
    options = np.full((np.count_nonzero(is_slope), len(real)), np.inf)
    for k in np.unique(chosen[~is_slope]):
        is_close = scipy.ndimage.maximum_filter((chosen == k) & ~is_slope, _REACH)[is_slope]
        options[is_close, k] = gaps[places[is_slope][is_close], k]
    chosen[is_slope] = np.where(options.min(1) < np.inf, options.argmin(1), chosen[is_slope])
    return chosen


def _steps(codes: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each axis, moved first: its steps' sizes, and the lesser of two in a row that go one way."""
    values = masks.channels(codes)
    for axis in range(codes.ndim):
        steps = np.diff(np.moveaxis(values, axis, 0), axis=0)
        sizes, goes_on = np.abs(steps).max(-1), (steps[1:] * steps[:-1]).sum(-1) > 0
        yield axis, sizes, goes_on * np.minimum(sizes[1:], sizes[:-1])


def _slopes(codes: np.ndarray, contrast: float) -> np.ndarray:
    """True between two steep steps that go one way, or amid four gentle ones."""
    slopes = np.zeros(codes.shape, bool)
    for axis, _, onward in _steps(codes):
        own, is_gentle = np.moveaxis(slopes, axis, 0), onward > _GENTLE * contrast
        own[1:-1] |= onward > _STEEP * contrast
        own[2:-2] |= is_gentle[2:] & is_gentle[1:-1] & is_gentle[:-2]
    return slopes


def _extremes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's lowest and highest value among each pixel and its neighbours."""
    values, size = masks.channels(codes), (*[3] * codes.ndim, 1)
    return scipy.ndimage.minimum_filter(values, size), scipy.ndimage.maximum_filter(values, size)


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    return np.quantile(values, share, axis=0, weights=weights, method="inverted_cdf")


def _rounded(centre: Any, contrast: float, doubt: float) -> float:
    """The code of a peak. JPEG shifts a value a little, but it was hardly 254 to begin with."""
    if contrast == 1:
        value = round(float(centre[0]), 2)
        return round(value) if abs(value - round(value)) < NEAR else value
    for end in (0, 255):
        centre = np.where(np.abs(centre - end) <= doubt * contrast, end, centre)
    return int(masks.packed(centre) if len(centre) == 3 else np.round(centre[0]))
