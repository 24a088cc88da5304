"""Numbers as people write them in tables, with decimal points or commas."""

import re
from collections.abc import Sequence

import numpy as np

from capsjax.errors import CapsjaxError

_GAPS = re.compile(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3})")
_PATTERNS = {
    point: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}(\{group}\d{{3}})+|\d+)(\{point}\d*)?|\{point}\d+)([eE][-+]?\d+)?",
        re.ASCII,
    )
    for point, group in (".,", ",.")
}


def is_number(cell: str) -> bool:
    """Whether a cell is one in either notation."""
    return any(pattern.fullmatch(_tidied(cell)) for pattern in _PATTERNS.values())


def has_decimals(cell: str) -> bool:
    """Whether a cell is a number with a fraction.

    >>> [has_decimals(x) for x in ["0.25", "-3,5", "3.0", "12", "1e-3", "a.5"]]
    [True, True, False, False, True, False]
    """
    return is_number(cell) and bool(re.search(r"[.,]\d*[1-9]\d*$|[eE]-0*[1-9]", cell))


def whole(cell: str) -> float:
    """A number without a fraction, in either notation.

    >>> whole("12,0"), whole("1,000"), whole("−3")
    (12.0, 1000.0, -3.0)
    """
    tidy = _tidied(cell)
    return parsed([tidy], "", "." if _PATTERNS["."].fullmatch(tidy) else ",").item()


def parsed(
    cells: Sequence[str],
    source: str,
    decimal: str | None = None,
    remedy: str = "Pass --decimal=, or --decimal=. to name the decimal mark.",
) -> np.ndarray:
    """The numbers of one column, which all have the same decimal mark.

    `source` is for messages, as is the `remedy` for a mark that cannot be told.

    >>> parsed(["1.234,5", "−2"], "").tolist(), parsed(["1,234.5", "2e3"], "").tolist()
    ([1234.5, -2.0], [1234.5, 2000.0])
    """
    tidy = [_tidied(cell) for cell in cells]
    misfits = {
        point: next((cell for cell in tidy if not _PATTERNS[point].fullmatch(cell)), None)
        for point in decimal or ".,"
    }
    points = [point for point, misfit in misfits.items() if misfit is None]
    if not points:
        raise CapsjaxError(_why_not(tidy, misfits, source))
    if len(points) > 1 and (doubtful := next((cell for cell in tidy if "," in cell), None)):
        raise CapsjaxError(
            f"In {source}, '{doubtful}' may have a decimal comma or a thousands separator. {remedy}"
        )
    table = str.maketrans({points[0]: ".", ".,".replace(points[0], ""): ""})
    return np.array([cell.translate(table) for cell in tidy], np.float64)


def _tidied(cell: str) -> str:
    return _GAPS.sub("", cell).replace("−", "-")


def _why_not(cells: list[str], misfits: dict[str, str | None], source: str) -> str:
    if (word := next((cell for cell in cells if not is_number(cell)), None)) is not None:
        return (
            f"In {source}, '{word}' is not a number. Mend it, or leave such examples out with "
            f"--ignore_labels='{word or '(blank)'}'."
        )
    examples = " and ".join(f"'{cell}'" for cell in misfits.values())
    return f"In {source}, the decimal mark is not the same throughout: see {examples}."
