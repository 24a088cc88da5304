"""Whether labels that are whole numbers measure something, or only number the classes."""

from collections.abc import Sequence

import numpy as np

from capsjax.data.labelled import words_of
from capsjax.errors import CapsjaxError

MOST_NUMBERED_CLASSES = 20
"""Without a header that says otherwise, so few different numbers are always classes."""

_OF_CLASSES = {
    *("class", "classes", "classid", "category", "categories", "id", "code", "type", "kind"),
    *("group", "cluster", "species", "breed", "identity", "digit", "intent", "topic"),
}
_OF_QUANTITIES = {
    *("age", "boneage", "count", "counts", "amount", "quantity", "total", "price", "cost"),
    *("salary", "income", "weight", "mass", "height", "width", "length", "depth", "area", "volume"),
    *("distance", "duration", "speed", "angle", "temperature", "pressure", "calories", "percent"),
}
_UNITS = {"years", "months", "days", "hours", "minutes", "seconds", "kg", "cm", "mm"}
_OF_BINS = {"bin", "bins", "binned", "bucket", "bracket", "cat", "band", "range"}
_OF_SCALES = {"score", "rating", "year", "value"}
_FEWEST_EXAMPLES_A_CLASS = 8


def names_a_quantity(title: str) -> bool:
    """Whether a header is that of something measured or counted.

    >>> [names_a_quantity(x) for x in ["Age (years)", "num_cells", "age_group", "image"]]
    [True, True, False, False]
    """
    return _deciding_word(title) in _OF_QUANTITIES | _UNITS


def _deciding_word(title: str) -> str:
    """The last word that means something, as in `cell type count`. A unit only if it is alone."""
    words = words_of(title)
    if len(words) > 1 and (words[0] in ("n", "num") or words[:2] == ["number", "of"]):
        words = ["count", *(x for x in words[-1:] if x in _OF_BINS)]
    telling = [x for x in words if x in _OF_CLASSES | _OF_QUANTITIES | _OF_BINS]
    # Bins are of a quantity. Without one, `range` and `cat` may mean anything.
    telling = telling if {*telling} - _OF_BINS else [x for x in words if x in _UNITS]
    return telling[-1] if telling else ""


def is_quantity(numbers: Sequence[float], title: str) -> bool:
    """Tells from the header, or else from which numbers occur and how often. A doubt is raised.

    >>> is_quantity([*range(100)] * 5, "label"), is_quantity([*range(100)] * 5, "age")
    (False, True)
    """
    values, counts = np.unique(np.array(numbers, np.float64), return_counts=True)
    words, kinds = set(words_of(title)), len(values)
    if _deciding_word(title) in _OF_CLASSES | _OF_BINS:
        return False
    if (names_a_quantity(title) and kinds > 3) or (words & _OF_SCALES and kinds > 11):
        return True
    if kinds <= MOST_NUMBERED_CLASSES:
        return False
    if values[1] < 0 or len(numbers) < 2 * kinds or np.sum(counts == 1) > 0.15 * len(numbers):
        return True
    low, high = int(values[0]), int(values[-1])
    filled = kinds / (high - low + 1)
    # A quantity thins out towards both of its ends, and classes have no reason to.
    first, *middle, last = (part.mean() for part in np.array_split(counts, 7))
    if filled > 0.5 and max(first, last) < min(middle[1:-1]) / 2:
        return True
    is_balanced = np.ptp(counts) <= 1
    starts_like_classes = low <= 1 and counts.mean() >= _FEWEST_EXAMPLES_A_CLASS
    if filled >= 0.8 and (is_balanced or starts_like_classes):
        return False
    raise CapsjaxError(
        f"Cannot tell whether the labels, {kinds:,} whole numbers from {low} to {high}, are a "
        "quantity or numbered classes. Pass --task=regression or --task=classification."
    )
