"""Numbers as people write them in tables, with decimal points or commas, and with units."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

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
_AMOUNT = re.compile(r"(\D*?)([.,]?\d(?:[\d.,]*\d)?(?:[eE][-+]?\d+)?)(?:[.,]-+)?(\D*|\D+[23])")
_CURRENCY = re.compile(
    r"[A-Z]{0,2}[$£¥€¢\u20a0-\u20c0]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|Rs\.?|Rp|kr\.?|zł"
)
_UNIT = re.compile(r"[%‰]|[°º] ?[CF]?|[^\W\d_]{1,12}\.?( ?/ ?[^\W\d_]{1,6})?\^?[23]?")
_LAKHS = re.compile(r"\d\d?(,\d\d)+,\d{3}(\.\d+)?")
_MOST_UNITS, _MOST_CODES = 4, 20

LARGEST = 1e36
"""The limit of float32, with room for sums."""
UNSURE = "?"
"""As a decimal mark: the table is of a kind in which a point may well separate thousands."""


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


def amount(cell: str) -> tuple[str, str] | None:
    """A cell's number, still in its own notation, and its unit or currency.

    >>> [amount(x) for x in ["12.5%", "($1,200)", "1 044,5 €", "3", "7.png"]]
    [('12.5', '%'), ('-1,200', '$'), ('1044,5', '€'), ('3', ''), None]
    """
    if _PATTERNS["."].fullmatch(cell):
        return cell, ""
    text = " ".join(unicodedata.normalize("NFKC", cell).split()).replace("–", "-")
    if is_number(text):
        return _tidied(text), ""
    if not (found := _AMOUNT.fullmatch(_tidied(text))):
        return None
    before, number, after = found.groups()
    is_negative = "-" in before or after.endswith("-") or ("(" in before and ")" in after)
    currency, unit = before.strip("()+-' "), after.rstrip("-").strip("() ")
    number = number.replace(",", "") if _LAKHS.fullmatch(number) else number
    is_known = not unit or _UNIT.fullmatch(unit) or _CURRENCY.fullmatch(unit)
    if not (is_known and is_number(number)) or (currency and not _CURRENCY.fullmatch(currency)):
        return None
    return "-" * is_negative + number, currency + re.sub(r"(?<=\w{3})s$", "", unit)


def is_money_or_a_share(unit: str) -> bool:
    """Whether the unit of an `amount` is a currency or a percent sign."""
    return unit == "%" or bool(_CURRENCY.fullmatch(unit))


def are_amounts(cells: Collection[str]) -> bool:
    """Whether different cells are mostly numbers, and no codes such as 1st and 2nd, or 12A."""
    found = list(filter(None, map(amount, cells)))
    units = {unit for _, unit in found if unit}
    most = _MOST_UNITS if len(cells) > _MOST_CODES else 1
    return bool(found) and len(found) >= 0.8 * len(cells) and len(units) <= most


def without_units(cells: Sequence[str], source: str) -> list[str]:
    """The numbers of one column, which must all have one unit. 12.5% is 12.5."""
    if all(map(_PATTERNS["."].fullmatch, cells)):
        return list(cells)
    found = {cell: amount(cell) for cell in dict.fromkeys(cells)}
    numbers = {cell: each[0] if each else cell for cell, each in found.items()}
    units = {each[1]: cell for cell, each in found.items() if each and each[0].strip("0.,")}
    if any(map(_CURRENCY.fullmatch, units)):  # which is often written in some rows only
        units.pop("", None)
    if len(units) > 1:
        first, second, *_ = units.values()
        raise CapsjaxError(
            f"In {source}, '{first}' and '{second}' are not in the same unit. Write them in one."
        )
    return [numbers[cell] for cell in cells]


def decimal_mark(columns: Iterable[Sequence[str]], source: str, decimal: str | None) -> str:
    """The one that all the cells fit. If they fit both, `decimal` decides, or a doubt is raised."""
    written = list(columns)
    bare = [without_units(column, source) for column in written]
    cells = [cell for column in bare for cell in column]
    misfits = {x: next((y for y in cells if not _PATTERNS[x].fullmatch(y)), None) for x in ".,"}
    points = [point for point, misfit in misfits.items() if misfit is None]
    if not points:
        raise CapsjaxError(_why_not(cells, misfits, source))
    if len(points) == 1 or decimal in points:
        return decimal if decimal in points else points[0]
    if any(re.match(r"\W*[$£¥₹]", cell) for column in written for cell in column):
        return "."
    doubtful = [cell for cell in cells if "," in cell] or [
        cell for x in bare if decimal == UNSURE or _may_be_thousands(x) for cell in x if "." in cell
    ]
    if doubtful:
        mark = "comma" if "," in doubtful[0] else "point"
        raise CapsjaxError(
            f"In {source}, '{doubtful[0]}' may have a decimal {mark} or a thousands separator. "
            "Pass --decimal=, or --decimal=. to name the decimal mark."
        )
    return "."


def parsed(cells: Sequence[str], source: str, decimal: str | None = None) -> np.ndarray:
    """The numbers of one column, which all have the same decimal mark. `source` is for messages.

    >>> parsed(["1.234,5", "−2"], "").tolist(), parsed(["$1,234.5", "2e3"], "").tolist()
    ([1234.5, -2.0], [1234.5, 2000.0])
    """
    return values_of(cells, source, decimal_mark([cells], source, decimal))


def values_of(cells: Sequence[str], source: str, point: str) -> np.ndarray:
    """Those of one column, whose `decimal_mark` is `point`."""
    group, bare = ".,".replace(point, ""), without_units(cells, source)
    return np.array([cell.replace(group, "").replace(point, ".") for cell in bare], np.float64)


def _may_be_thousands(cells: list[str]) -> bool:
    """As 1.044 and 8.972 are, beside 998: fractions would not all lie below the whole numbers."""
    pointed = [abs(float(cell)) for cell in set(cells) if "." in cell]
    wholes = [abs(float(cell)) for cell in cells if "." not in cell]
    return len(pointed) > 1 and max(wholes, default=0) > max(99, np.median(pointed))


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
