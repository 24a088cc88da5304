"""The one scale on which a data set's deep image files become 8-bit pixels."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from capsjax.data import gaps
from capsjax.data.formats.deep import DeepPicture, depth_of
from capsjax.data.formats.images import Picture
from capsjax.data.ranges import MANY, MANY_IN_A_SPLIT, Extremes, Scale, in_words, white_of
from capsjax.errors import CapsjaxError

Levels = Mapping[str, Sequence[float]]
"""For each depth of file, such as "16-bit", the values that become black and white.

Either each depth fills a usual scale, such as 0 to 65535, or all share one range of their own.
"""
BYTES = "8-bit"
_WHITES_OF_COPIES = (255, 65535, 255 * 256, 1)
SLACK = 1


@dataclasses.dataclass(frozen=True)
class Survey:
    """The values in some files of one depth.

    Attributes:
        example: names one of the files.
        whites: what 255 may have become, if the files are exact copies of 8-bit ones.
        has_gaps: whether pixels with no data were left out.
    """

    depth: str
    example: Any
    extremes: Extremes
    whites: frozenset[int]
    has_gaps: bool = False

    @classmethod
    def of(cls, item: Any, picture: Picture, markers: bool = True) -> Self | None:
        """Of one file, if it holds any data. `markers` is as for `gaps.missing`."""
        if not isinstance(picture, DeepPicture) or picture.values.dtype == np.uint8:
            return cls(BYTES, item, Extremes.of(np.array([[0, 255]])), frozenset([255]))
        is_missing = gaps.missing(picture.values, picture.no_data, markers)
        if not (values := picture.values[~is_missing]).size:
            return None
        whites = frozenset(x for x in _WHITES_OF_COPIES if _is_a_copy(values, x))
        extremes = Extremes.of(values[None])
        return cls(depth_of(values.dtype), item, extremes, whites, bool(is_missing.any()))

    @classmethod
    def by_depth(cls, files: Iterable[Self | None]) -> list[Self]:
        """One for each depth, the commonest first."""
        groups = collections.defaultdict(list)
        for file in filter(None, files):
            groups[file.depth].append(file)
        return [
            dataclasses.replace(
                group[0],
                extremes=Extremes.joined([x.extremes for x in group]),
                whites=frozenset.intersection(*(x.whites for x in group)),
                has_gaps=any(x.has_gaps for x in group),
            )
            for group in sorted(groups.values(), key=len, reverse=True)
        ]

    @property
    def white(self) -> int | None:
        """The end of the usual scale that these files are on, if they are on one."""
        order = _WHITES_OF_COPIES[::-1] if self.depth == "float" else _WHITES_OF_COPIES
        copied = next((x for x in order if x in self.whites), None)
        return copied or white_of(self.extremes.usual_range(SLACK))

    @property
    def words(self) -> str:
        """Their depth and their range."""
        but = " where they have data" * self.has_gaps
        return f"{self.depth}, valued {in_words(self.extremes.whole_range)}{but}"


def chosen_levels(surveys: Sequence[Survey]) -> tuple[Levels, float]:
    """The levels for these training files, and the share that the faintest deep ones span."""
    if all(x.white for x in surveys):
        levels: Levels = {x.depth: (0, x.white or 0) for x in surveys}
    else:
        first = next(x for x in surveys if not x.white)
        for other in surveys:
            if other is not first and (other.depth == BYTES or _differ(first, other)):
                raise CapsjaxError(
                    f"The images are on two scales: {first.example} is among those that are "
                    f"{first.words}, and {other.example} among those that are {other.words}.\n"
                    "Save them all with one bit depth and scale, or leave one kind out."
                )
        low, high = Extremes.joined([x.extremes for x in surveys]).usual_range(SLACK)
        if low == high:
            raise CapsjaxError(f"Every value in the images is {low:g}: nothing can be learnt.")
        levels = {x.depth: (low, high) for x in surveys}
    shares = [x.extremes.faintest(levels[x.depth]) for x in surveys if x.depth != BYTES]
    return levels, min(shares, default=0)


def extended_levels(
    levels: Levels, faintest: float, surveys: Sequence[Survey], many: int = MANY
) -> Levels:
    """The training files' `levels`, with those of further files. Another scale is refused."""
    trained, extended = described_levels(levels), dict(levels)
    for survey in surveys:
        given = f"{survey.example} is among images that are {survey.words}"
        known = levels.get(survey.depth) or own_range(levels)
        if known and (survey.depth != BYTES or BYTES in levels):
            if survey.depth != BYTES:
                Scale(known, faintest, trained).check(survey.extremes, given, survey.depth, many)
            extended[survey.depth] = known
        elif not known and survey.white:
            extended[survey.depth] = (0, survey.white)
        else:
            raise CapsjaxError(
                f"The training data are {trained}, but {given}.\n"
                "Save these with the bit depth and the scale of the training data."
            )
    return extended


def own_range(levels: Levels) -> Sequence[float] | None:
    """The range that all depths share, unless they are on usual scales."""
    black, white = next(iter(levels.values()))
    return None if black == 0 and white in _WHITES_OF_COPIES else (black, white)


def described_levels(levels: Levels) -> str:
    """The levels in words.

    >>> described_levels({"16-bit": (1030, 1130)})
    '16-bit, on a scale of 1030 to 1130'
    """
    return " or ".join(f"{depth}, on a scale of {in_words(x)}" for depth, x in levels.items())


def _is_a_copy(values: np.ndarray, white: int) -> bool:
    if values.min() < 0 or values.max() > white:
        return False
    # A few values settle it for most files.
    for some in (values.ravel()[:: values.size // 64 + 1], values):
        pixels = some.astype(np.float64) * 255 / white
        if not np.allclose(pixels, np.round(pixels), rtol=1e-6, atol=0):
            return False
    return True


def _differ(first: Survey, other: Survey) -> bool:
    value_range = first.extremes.usual_range(SLACK)
    scale = Scale(value_range, first.extremes.faintest(value_range), first.words)
    return value_range[0] == value_range[1] or scale.rules_out(
        other.extremes, other.depth, MANY_IN_A_SPLIT
    )
