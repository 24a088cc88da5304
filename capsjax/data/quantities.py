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
    *("years", "months", "days", "hours", "minutes", "seconds", "kg", "cm", "mm"),
}
_OF_SCALES = {"score", "rating", "year", "value"}


def names_a_quantity(title: str) -> bool:
    """Whether a header is that of something measured or counted.

    >>> [names_a_quantity(x) for x in ["Age (years)", "num_cells", "age_group", "image"]]
    [True, True, False, False]
    """
    words = words_of(title)
    counts = len(words) > 1 and (words[0] in ("n", "num") or words[:2] == ["number", "of"])
    return not _OF_CLASSES & {*words} and (counts or bool(_OF_QUANTITIES & {*words}))


def is_quantity(numbers: Sequence[float], title: str) -> bool:
    """Tells from the header, or else from which numbers occur and how often. A doubt is raised.

    >>> is_quantity([*range(100)] * 5, "label"), is_quantity([*range(100)] * 5, "age")
    (False, True)
    """
    values, counts = np.unique(np.array(numbers, np.float64), return_counts=True)
    words, kinds = set(words_of(title)), len(values)
    if words & _OF_CLASSES:
        return False
    if (names_a_quantity(title) and kinds > 3) or (words & _OF_SCALES and kinds > 11):
        return True
    if kinds <= MOST_NUMBERED_CLASSES:
        return False
    if values[1] < 0 or len(numbers) < 2 * kinds:
        return True
    low, high = int(values[0]), int(values[-1])
    filled = kinds / (high - low + 1)
    # A quantity thins out towards both of its ends, and classes have no reason to.
    first, *middle, last = (part.mean() for part in np.array_split(counts, 7))
    if filled > 0.5 and max(first, last) < min(middle[1:-1]) / 2:
        return True
    if low <= 1 and filled >= 0.8:
        return False
    starts_like_classes = low <= 3 or low % 100 <= 1
    is_range = filled > 0.5 and not starts_like_classes and np.ptp(counts) > 1
    if is_range or np.mean(counts == 1) > 0.25:
        return True
    raise CapsjaxError(
        f"Cannot tell whether the labels, {kinds:,} whole numbers from {low} to {high}, are a "
        "quantity or numbered classes. Pass --task=regression or --task=classification."
    )
