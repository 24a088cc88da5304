"""Masks in which each object has a number of its own, and how they are told from classes.

An object's number is one region, and says nothing of how it looks. Such numbers mostly run from 1
to as many objects as each picture has. A class has its own look, size or place.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import scipy

from capsjax.data.formats import masks
from capsjax.data.patches import IGNORED
from capsjax.errors import CapsjaxError

ALL_VALUES = "all"
"""As `--mask_values`: the numbers are classes, whatever they look like."""
_MOST_MEASURED, _FEWEST_MASKS, _MANY_IN_A_MASK, _MANY_NUMBERS = 200, 8, 5, 32


def are_objects(
    sample: Iterable[masks.Mask], holders: Mapping[float, int], palette: Sequence[int]
) -> bool:
    """Whether numbers name objects. `holders` counts the masks that have each of the foreground."""
    if len(holders) < 3:
        return False
    held, rows = [], list[list[float]]()
    for mask in sample:
        codes = mask.placing.applied(mask.codes, None) if mask.placing else mask.codes
        found, places = np.unique(codes, return_inverse=True)
        if numbers := [code for code in found.tolist() if code in holders]:
            held.append(numbers)
            rows += _measured(found, places.reshape(codes.shape), mask.pixels, holders)
    counts = [len(numbers) for numbers in held]
    if max(counts, default=0) < 3:
        return False
    table = np.array(rows)
    sides, in_one_piece = codes.ndim, table[:, 1].mean()
    if in_one_piece < 0.8:  # one object may hide the middle of another
        return False
    are_unique = len(holders) >= _MANY_NUMBERS and np.median(list(holders.values())) <= 1
    if len(holders) >= IGNORED - 1 or (are_unique and len(held) > 4 and np.median(counts) >= 3):
        return True

    size, *others = _is_told_by(table[:, 0], table[:, 2:])
    if any(others[sides:]):
        return False
    is_placed = size or all(others[:sides])
    varies = len(set(counts)) >= 3 and counts.count(max(counts)) < len(counts) / 2
    if varies and _are_runs(held, holders, palette):
        if max(counts) >= _MANY_IN_A_MASK and not is_placed:
            return True
        is_doubtful = len(held) >= _FEWEST_MASKS
    else:
        are_many = np.median(counts) >= _MANY_IN_A_MASK or len(holders) >= _MANY_NUMBERS
        has_looks = np.ptp(table[:, 3 + sides :], axis=0).any()
        is_doubtful = are_many and in_one_piece >= 0.95 and has_looks and not is_placed
    if is_doubtful:
        raise CapsjaxError(
            f"The masks have {len(holders)} values beside the background, each for one region of a "
            "mask.\nPass --mask_threshold=0 if they number the objects, which are then one class, "
            f"or --mask_values={ALL_VALUES} if each is a class."
        )
    return False


def _measured(
    found: np.ndarray, places: np.ndarray, pixels: np.ndarray | None, wanted: Collection[float]
) -> Iterator[list[float]]:
    """Of each region: its code, whether it is in one piece, its size, its place and its colour."""
    boxes = list(enumerate(scipy.ndimage.find_objects(places + 1)))
    for index, box in boxes[:: len(boxes) // _MOST_MEASURED + 1]:
        if found[index] in wanted:
            inside = places[box] == index
            pieces = scipy.ndimage.label(inside, np.ones([3] * inside.ndim))[1]
            place = [(x.start + x.stop) / side for x, side in zip(box, places.shape, strict=True)]
            colour = [0] if pixels is None else pixels[box][inside].mean(0, np.float64)
            yield [found[index], pieces == 1, np.log(inside.sum()), *place, *colour]


def _is_told_by(codes: np.ndarray, features: np.ndarray) -> list[bool]:
    """For each feature, whether a region's code accounts for most of its variance."""
    _, groups, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(groups, x) / sizes for x in features.T], 1)
    freedom = len(codes) - len(sizes)
    within = np.square(features - means[groups]).sum(0) / max(freedom, 1)
    varies = np.ptp(features, axis=0) > 0
    return (varies & (within < features.var(0) / 2) & (freedom > 0)).tolist()


def _are_runs(
    held: Sequence[Sequence[float]], holders: Mapping[float, int], palette: Sequence[int]
) -> bool:
    """Whether the masks use the first few of one list of numbers or colours, with hardly a gap."""

    def place(code: float) -> float:
        if code in palette:
            return palette.index(code)
        return -holders[code] if max(holders) >= masks.COLOUR else code

    ranks = {code: rank for rank, code in enumerate(sorted(holders, key=place), 1)}
    is_a_run = [max(map(ranks.__getitem__, x)) <= 1.15 * len(x) for x in held]
    return bool(np.mean(is_a_run) >= 0.9)
