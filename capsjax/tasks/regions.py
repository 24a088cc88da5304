"""Masks with a channel for each region, so that a voxel may lie in several.

Each combination of regions that the training masks hold is a class of the model. The loss, the
figures and the predicted masks are of the regions.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from capsjax.console import counted, warn
from capsjax.data.patches import IGNORED
from capsjax.data.scans.volumes import Layers
from capsjax.errors import CapsjaxError

MOST_REGIONS = 52  # a bit each, in a code that survives as a float


def regions_of(masks: Iterable[Layers], names: Sequence[str]) -> tuple[str, ...]:
    """The names of the regions, or none if these masks give each voxel one class."""
    named, channels, are_regions = dict[str, tuple[int, int]](), 0, False
    for values, segments, is_colour in masks:
        if segments:  # Slicer numbers the segments of each file in the order of their making
            is_renumbered = any(named.setdefault(k, x) != x for k, x in segments.items())
            are_regions |= is_renumbered or values.shape[3] > 1
            continue
        if is_colour or (channels := values.shape[3]) == 1 or not _are_switches(values):
            return ()
        is_grey = channels == 3 and bool((values == values[..., :1]).all())
        are_regions |= not is_grey and bool((np.count_nonzero(values, -1) != 1).any())
    if not are_regions:
        return ()
    given = names[-channels:] if len(names) - channels in (0, 1) else ()
    found = tuple(named or given or map(str, range(1, channels + 1)))
    if len(found) > MOST_REGIONS:
        raise CapsjaxError(
            f"The masks have {len(found)} regions, and the limit is {MOST_REGIONS}. If they do not "
            "overlap, save each mask as one channel of class numbers."
        )
    return found


def codes_of(name: str, mask: Layers, regions: Sequence[str]) -> np.ndarray:
    """For each voxel, a bit for each region that it lies in."""
    values, segments = mask.values, mask.segments
    if unknown := segments.keys() - {*regions}:
        raise CapsjaxError(f"{name} has the segment '{min(unknown)}', which the run lacks.")
    if not segments and (values.shape[3] != len(regions) or not _are_switches(values)):
        raise CapsjaxError(
            f"{name} must have a channel of ones and zeros for each of {len(regions)} "
            f"regions, but has {counted(values.shape[3], 'channel')}, valued up to {values.max()}."
        )
    codes = np.zeros(values.shape[:3], np.int64)
    for bit, region in enumerate(regions):
        if not segments:
            codes[values[..., bit] != 0] |= 1 << bit
        elif region in segments:
            codes[values[..., segments[region][0]] == segments[region][1]] |= 1 << bit
    return codes


def classes_of(masks: Iterable[np.ndarray]) -> tuple[int, ...]:
    """The codes that the training masks hold, after 0."""
    codes = sorted({0, *(code for mask in masks for code in np.unique(mask).tolist())})
    if not 1 < len(codes) < IGNORED:
        raise CapsjaxError(
            f"The regions of the training masks make {len(codes) - 1:,} combinations, and they "
            f"need from 1 to {IGNORED - 2}. Join some regions, or leave some out."
        )
    return tuple(codes)


def members(codes: Sequence[float], count: int) -> np.ndarray:
    """`[numbers, regions]`: the classes, and then other combinations, which only a test may hold.

    >>> members([0, 3], 2).astype(int).tolist()
    [[0, 0], [1, 1], [1, 0], [0, 1]]
    """
    subsets = (x for n in range(1, count + 1) for x in itertools.combinations(range(count), n))
    others = (code for x in subsets if (code := sum(1 << bit for bit in x)) not in codes)
    every = np.array([*codes, *itertools.islice(others, IGNORED - len(codes))], np.int64)
    return (every[:, None] >> np.arange(count)) & 1 > 0


def numbered(name: str, codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Each voxel's row of the `table` of `members`."""
    rows = {code: k for k, code in enumerate((table @ (1 << np.arange(table.shape[1]))).tolist())}
    found, places = np.unique(codes, return_inverse=True)
    numbers = np.array([rows.get(code, IGNORED) for code in found.tolist()], np.uint8)
    if IGNORED in numbers:
        warn(f"Some voxels of {name} are ignored, as they lie in too many regions at once.")
    return numbers[places].reshape(codes.shape)


def _are_switches(values: np.ndarray) -> bool:
    """Whether each channel is 0 or one whole number, such as 1 or 255."""
    most = values.max((0, 1, 2))
    return not (most % 1).any() and bool(((values == 0) | (values == most)).all())
