"""The range of a data set's values, and whether other examples are on the same scale."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from capsjax.console import warn
from capsjax.errors import CapsjaxError

WHITES = (1, 255, 65535)
"""Where the usual scales of pixels end."""
MANY, MANY_IN_A_SPLIT = 8, 3
"""Fewer examples than this may all be dark, quiet or loud by chance."""
_FEWEST_SPECKS = 3


@dataclasses.dataclass(frozen=True)
class Extremes:
    """Of each example: its least and most, and its `low` and `high` without a few specks."""

    least: np.ndarray
    low: np.ndarray
    high: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, examples: np.ndarray) -> Self:
        """Of arrays `[N, ...]`."""
        rows = examples.reshape(len(examples), -1)
        size = rows.shape[1]
        specks = min(max(_FEWEST_SPECKS, size // 1000), size // 16)
        places = [0, specks, size - 1 - specks, size - 1]
        chunks = np.array_split(rows, min(len(rows), rows.size // 2**22 + 1))
        found = np.concatenate([np.sort(chunk)[:, places] for chunk in chunks])
        return cls(*found.T.astype(np.float64))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Those of several collections, as one."""
        return cls(*np.concatenate([dataclasses.astuple(part) for part in parts], axis=1))

    @property
    def whole_range(self) -> tuple[float, float]:
        """The least and the most of all."""
        return float(self.least.min()), float(self.most.max())

    def usual_range(self, slack: float, specks: bool = True) -> tuple[float, float]:
        """The whole range, less the values more than `slack` times its bulk's width beyond it.

        The bulk leaves out the most extreme 1% of the examples, and with `specks` those of each.
        """
        lows, highs = (self.low, self.high) if specks else (self.least, self.most)
        odd = max(1, len(lows) // 100) if len(lows) >= MANY else 0
        low, high = np.sort(lows)[odd], np.sort(highs)[-1 - odd]
        if high <= low:
            return self.whole_range
        values, reach = np.concatenate(dataclasses.astuple(self)), slack * (high - low)
        kept = values[(low - reach <= values) & (values <= high + reach)]
        return float(kept.min()), float(kept.max())

    def faintest(self, value_range: Sequence[float]) -> float:
        """The share of `value_range` that the faintest examples span, bar blank and odd ones."""
        spans = (self.most - self.least)[self.most > self.least]
        span = np.quantile(spans, 0.01, method="higher") if len(spans) else 0
        return min(1.0, float(span / (value_range[1] - value_range[0] or 1)))


def white_of(value_range: Sequence[float]) -> int | None:
    """The end of the usual scale that this range fills a good part of, if there is one."""
    low, high = value_range
    return next((x for x in WHITES if low >= 0 and high <= x <= 3 * (high - low)), None)


def in_words(value_range: Sequence[float]) -> str:
    """A range, with the digits that it takes to tell its ends apart.

    >>> in_words((0, 0.99999994)), in_words((1e9 - 2.5, 1e9 + 3))
    ('0 to 1', '999999997.5 to 1000000003')
    """
    low, high = value_range
    shared = np.log10(max(abs(low), abs(high)) / (high - low)) if high > low else 0
    digits = max(5, 3 + int(shared))
    return f"{low + 0:.{digits}g} to {high + 0:.{digits}g}"


@dataclasses.dataclass(frozen=True)
class Scale:
    """What the values of the training examples were like.

    Attributes:
        value_range: that which is mapped to 0 to 1.
        faintest: as `Extremes.faintest` gives it, or 0 if it is not known.
        words: the scale, for messages.
    """

    value_range: Sequence[float]
    faintest: float
    words: str

    def check(
        self, given: Extremes, words: str, depth: str, many: int = MANY, aloud: bool = True
    ) -> None:
        """Refuses examples that are on another scale, and with `aloud` warns of those that may be.

        `words` says what they are and how they are valued, and `depth` names their type.
        """
        both = f"The training data are {self.words}, but {words}."
        if self.rules_out(given, depth, many):
            raise CapsjaxError(f"{both}\nBring them to the scale of the training data.")
        if aloud and (self._excess(given) > 0.5 or self._faintness(given) > 8):
            warn(f"{both} If that is another scale, their results mean nothing.")

    def rules_out(self, given: Extremes, depth: str, many: int = MANY) -> bool:
        """Whether these examples cannot be on this scale. A few odd ones among them can."""
        (low, high), (least, most) = self.value_range, given.whole_range
        count, span = np.count_nonzero(given.most > given.least), high - low
        if not count:
            return False
        is_apart = max(low - most, least - high) > 4 * span
        if depth == "8-bit" and (most > 4 * max(-low, high) or self._dwarfs(255) or is_apart):
            return True
        is_normalised = most <= (1 if least >= 0 else 16)  # to 0 to 1, or standardised
        if depth == "float" and is_normalised and low >= 0 and self._dwarfs(16):
            return True
        if count < many:
            return is_apart or self._excess(given) > 50
        white = white_of(self.value_range)
        if white and self.faintest and (theirs := white_of((least, most))) and self._dwarfs(theirs):
            return True
        return self._excess(given) > (0.5 if white else 4) or self._faintness(given) > 100

    def _dwarfs(self, white: float) -> bool:
        """Whether even the faintest training examples go well beyond a scale that ends there."""
        return (self.faintest or 1) * (self.value_range[1] - self.value_range[0]) > 4 * white

    def _excess(self, given: Extremes) -> float:
        """By how many times the range's width most of the examples go beyond it."""
        low, high = self.value_range
        excess = np.maximum(low - given.low, given.high - high) / (high - low)
        excess = excess[given.most > given.least]
        return float(np.quantile(excess, 0.5, method="lower")) if len(excess) else 0

    def _faintness(self, given: Extremes) -> float:
        """How many times fainter than the faintest training examples nearly all of these are."""
        spans = (given.most - given.least)[given.most > given.least]
        faintest = self.faintest * (self.value_range[1] - self.value_range[0])
        return faintest / float(np.quantile(spans, 0.9, method="lower")) if len(spans) else 0
