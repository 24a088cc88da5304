"""Images whose channels are measurements of their own, each with its own scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from capsjax.data import gaps
from capsjax.data.formats.deep import Bands, DeepPicture, as_bytes
from capsjax.data.formats.images import Picture, values_of
from capsjax.data.levels import BYTES, SLACK, Survey
from capsjax.data.ranges import MANY, MANY_IN_A_SPLIT, Extremes, Scale, in_words
from capsjax.errors import CapsjaxError

BandLevels = Sequence[Sequence[float]]
"""For each band, the values that become black and white."""
Surveys = Sequence[Sequence[Survey]]
"""For each band, one for each depth of file."""


def count_in(picture: Picture) -> int:
    """The number of its bands, or 0 if it looks like greys or colours."""
    return picture.values.shape[2] if isinstance(picture, Bands) and _are_bands(picture) else 0


def surveys_of(item: Any, picture: Picture) -> list[Survey | None]:
    """One for each band."""
    planes, no_data = np.moveaxis(values_of(picture), 2, 0), getattr(picture, "no_data", ())
    return [Survey.of(item, DeepPicture(plane, no_data=no_data)) for plane in planes]


def are_bytes(levels: BandLevels) -> bool:
    """Whether 8-bit values stay as they are."""
    return all(tuple(x) == (0, 255) for x in levels)


def chosen(surveys: Surveys) -> tuple[BandLevels, float]:
    """The levels for these training files, and the share that the faintest of them span."""
    levels, shares = [], []
    for band in surveys:
        extremes = band[0].extremes if band else Extremes.of(np.zeros((1, 1)))
        low, high = extremes.usual_range(SLACK)
        is_bytes = band and band[0].depth == BYTES
        levels.append((0, 255) if is_bytes else (low, high if high > low else low + 1))
        shares += [extremes.faintest(levels[-1])] * (high > low and not is_bytes)
    faintest = min(shares, default=0)
    check(levels, faintest, [band[1:] for band in surveys], MANY_IN_A_SPLIT)
    return tuple(levels), faintest


def check(levels: BandLevels, faintest: float, surveys: Surveys, many: int = MANY) -> None:
    """Refuses files on another scale. One band in a few may differ by nature, as with clouds."""
    faults = []
    for number, (known, band) in enumerate(zip(levels, surveys, strict=True), 1):
        scale = Scale(known, faintest, "")
        others = (x for x in band if x.depth != BYTES or tuple(known) != (0, 255))
        if other := next((x for x in others if scale.rules_out(x.extremes, x.depth, many)), None):
            faults.append(
                f"Band {number} of the training data is on a scale of {in_words(known)}, but "
                f"{other.example} is among images where it is {other.words}."
            )
    if 2 * len(faults) >= len(levels):
        raise CapsjaxError(f"{faults[0]}\nSave them with the training data's bands and scale.")


def in_bytes(values: np.ndarray, levels: BandLevels) -> np.ndarray:
    """`[..., C]` as uint8, each band on its own scale."""
    return np.stack([as_bytes(values[..., k], x) for k, x in enumerate(levels)], -1)


def _are_bands(picture: Bands) -> bool:
    values = picture.values
    if picture.has_alpha:  # whatever is seen through true alpha is mostly opaque
        opacity = values[..., -1][values[..., -1] > 0]
        whites = (1, 255, 65535) if values.dtype.kind == "f" else (np.iinfo(values.dtype).max,)
        return 2 * int(np.isin(opacity, whites).sum()) <= opacity.size
    if values.shape[2] != 3:
        return True
    if values.dtype == np.uint8:
        return False
    # Three can be colours, unless some would be lost on one scale for all.
    known = (x[~gaps.missing(x, picture.no_data)] for x in np.moveaxis(values, 2, 0))
    ends = np.array([(x.min(), x.max()) for x in known if x.size] or [(0, 0)], float)
    return any(0 < 4 * span < np.ptp(ends) for span in np.ptp(ends, axis=1))
