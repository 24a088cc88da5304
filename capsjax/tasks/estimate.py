"""From a figure and its variance to a 95% confidence interval.

A variance says nothing of what a small test happened not to hold. So each end allows for one more
unit that pulls its way, with the random weight that the Bayesian bootstrap would give it. That is
Gaffke's interval, and for coin flips it is Clopper and Pearson's.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_TAIL = 0.025
Cumulative = Callable[[np.ndarray], np.ndarray]


class Estimate(NamedTuple):
    """A figure, or the difference of two.

    Attributes:
        size: the number of units that it rests on, where those of little weight count for little.
        floor, ceiling: what the figure would be if all of those went badly, or well.
        limits: the values that it can have. A share's are 0 and 1.
        bias: how far it is expected to lie above the truth. That end reaches so much farther.
    """

    value: float
    variance: float
    size: float
    floor: float
    ceiling: float
    limits: tuple[float, float] = (-math.inf, math.inf)
    bias: float = 0.0

    def interval(self) -> list[float] | None:
        """None if nothing tells the uncertainty.

        >>> np.round(Estimate(1.0, 0.0, 30, 0, 1, (0, 1)).interval(), 3).tolist()
        [0.884, 1.0]
        """
        if not math.isfinite(self.variance):
            return None
        low, high = self.limits
        mirrored = Estimate(-self.value, self.variance, self.size, -self.ceiling, 0, (-high, -low))
        ends = [
            self._lower_end() - max(self.bias, 0),
            -mirrored._lower_end() - min(self.bias, 0),
        ]
        ends = np.clip([min(ends[0], self.value), max(ends[1], self.value)], low, high).tolist()
        return ends if ends[1] - ends[0] > 1e-6 * abs(self.value) else None

    def _lower_end(self) -> float:
        from scipy import special

        value, deviation, size = self.value, math.sqrt(self.variance), self.size
        low, high = self.limits
        room = min(value - low, high - value)
        if room <= 0 or deviation <= 1e-6 * min(room, abs(value)):
            return self.floor + (value - self.floor) * _TAIL ** (1 / size)
        start = value - 10 * deviation
        if math.isfinite(high - low):  # Korn and Graubard's: as many flips as have this variance
            flips = (value - low) * (high - value) / self.variance
            heads, size, start = flips * (value - low) / (high - low), min(size, flips), low

            def below(x: np.ndarray) -> np.ndarray:
                return special.betainc(
                    heads, flips - heads, np.clip((x - low) / (high - low), 0, 1)
                )

        elif math.isfinite(room):  # an error, which is about normal on the log scale
            edge, sign = (low, 1) if math.isfinite(low) else (high, -1)
            start = edge + sign * room * math.exp(-sign * min(10 * deviation / room, 20))

            def below(x: np.ndarray) -> np.ndarray:
                logs = np.log(np.maximum(sign * (x - edge) / room, 1e-300))
                return special.ndtr(sign * logs * room / deviation)

        else:

            def below(x: np.ndarray) -> np.ndarray:
                return special.ndtr((x - value) / deviation)

        kept = _chances()[0] ** (1 / size)  # the weight that the one more unit leaves to the rest
        return _quantile(below, self.floor, kept, min(start, self.floor), value)


def paired_flips(wins: int, losses: int, count: int) -> list[float]:
    """The interval of (wins − losses) / count. It holds 0 unless the exact McNemar test rejects.

    >>> np.round(paired_flips(4, 0, 100), 3).tolist()
    [-0.009, 0.099]
    """
    from scipy import special

    def lower_end(wins: int, losses: int) -> float:
        split, alike = wins + losses + 1, count - wins - losses
        if not wins:
            return -special.betaincinv(split, alike, 1 - _TAIL) if alike else -1.0

        def below(lead: np.ndarray) -> np.ndarray:
            return special.betainc(wins, losses + 1, np.clip((1 + lead) / 2, 0, 1))

        differing = special.betaincinv(split, alike, _chances()[0]) if alike else np.ones(1)
        return _quantile(below, 0, differing, -1, 1)

    return [float(lower_end(wins, losses)), -float(lower_end(losses, wins))]


def widened(variance: float, freedom: float) -> float:
    """A variance that gives Student's interval when it is used as if it were known."""
    from scipy import special

    return variance * (special.stdtrit(freedom, _TAIL) / special.ndtri(_TAIL)) ** 2


def _quantile(
    below: Cumulative, pivot: float, scales: np.ndarray, low: float, high: float
) -> float:
    """The lower 2.5% point of `pivot + scale · (x − pivot)`. `scales` are at the `_chances`."""
    from scipy import optimize

    scales = np.maximum(scales, 1e-100)

    def excess(end: float) -> float:
        return np.sum(below(pivot + (end - pivot) / scales) * _chances()[1]) - _TAIL

    if excess(low) >= 0 or excess(high) <= 0:
        return low if excess(low) >= 0 else high
    return optimize.brentq(excess, low, high, xtol=1e-300, rtol=1e-7, disp=False)


@functools.cache
def _chances() -> tuple[np.ndarray, np.ndarray]:
    """Points between 0 and 1 to integrate over, and their weights. They are dense in the tails."""
    normal = np.linspace(-5, 5, 201)
    weights = np.exp(-(normal**2) / 2)
    return np.array([math.erfc(-x / math.sqrt(2)) / 2 for x in normal]), weights / weights.sum()
