"""How much each tested example moves a figure, which is all that its interval needs to know."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_FEWEST_BLOCKS, _MOST_EXAMPLES_SCORED = 40, 200_000


class Influence(NamedTuple):
    """A figure of `N` examples. Each array is `[N]`, and in the figure's own units.

    Attributes:
        shifts: how far each example moves the figure. Their squares sum to its variance.
        earned: what each contributes. Two models earn the same where they do equally well.
        falls, rises: how far each would move a share, had it gone as badly or as well as it can.
        bias: how far the figure is expected to lie above that of endless examples.
    """

    value: float
    shifts: np.ndarray
    earned: np.ndarray
    falls: np.ndarray
    rises: np.ndarray
    bias: float = 0.0

    @classmethod
    def of_shifts(cls, value: float, shifts: np.ndarray, weights: np.ndarray) -> "Influence":
        """For a figure in which the examples have these `weights`, which sum to 1."""
        return cls(value, shifts, shifts + value * weights, value * weights, (1 - value) * weights)

    @classmethod
    def mean(cls, each: Sequence["Influence"]) -> "Influence":
        """That of the mean of several figures of the same examples."""
        return cls(*(np.mean(field, 0) for field in zip(*each, strict=True)))

    def less(self, other: "Influence") -> "Influence":
        """That of the difference of two models' figures. Its `falls` and `rises` mean nothing."""
        return Influence._make(np.subtract(x, y) for x, y in zip(self, other, strict=True))  # type: ignore[call-overload]


def numbers_in(figures: Mapping[str, Any]) -> dict[str, float]:
    """The values of a task's `figures`, without its tables."""
    found = {name: float(x.value) if isinstance(x, Influence) else x for name, x in figures.items()}
    return {name: x for name, x in found.items() if not isinstance(x, list)}


def of_ratio(tops: np.ndarray, bottoms: np.ndarray) -> Influence:
    """That of one sum over the examples divided by another, as a mean is."""
    total = bottoms.sum()
    value = float(tops.sum() / total)
    return Influence.of_shifts(value, (tops - value * bottoms) / total, bottoms / total)


def by_jackknife(
    figures: dict[str, float], of: Callable[[np.ndarray], dict[str, float]], units: np.ndarray
) -> dict[str, Influence]:
    """Those of any `figures`, which `of` computes anew from a mask of the examples.

    Each of the `units` is left out in turn, or blocks of them if that would take too long.
    """
    count = min(units.max() + 1, max(_FEWEST_BLOCKS, _MOST_EXAMPLES_SCORED // len(units)))
    block_of_unit = np.random.default_rng(0).permutation(units.max() + 1) % count
    blocks = block_of_unit[units]
    rests = [of(blocks != block) for block in range(count)]
    portions = 1 / np.bincount(units)[units] / np.sqrt(np.bincount(block_of_unit))[blocks]
    found = {}
    for name, value in figures.items():
        shifts = np.array([value - rest.get(name, value) for rest in rests]) * (1 - 1 / count)
        # Some have no say, as a scan has none in the Dice of a tumour that it lacks.
        counted = (np.abs(shifts) > 1e-9 * np.abs(shifts).max())[blocks] | (not shifts.any())
        found[name] = Influence.of_shifts(value, shifts[blocks] * portions, counted / counted.sum())
    return found
