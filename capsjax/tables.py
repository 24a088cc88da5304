"""Values and rows as people read them, on a terminal, in a report or in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

_PERCENTAGES = ("accuracy", "error", "precision", "recall")
_SPELLINGS = {
    "auc": "AUC",
    "roc": "ROC",
    "f1": "F1",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "dice": "Dice",
}
# Control characters, and those that break a line or turn the text round.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Amount(float):
    """A number in a user's own units, which is shown with all the digits that it is rounded to."""

    def __new__(cls, value: float, decimals: int) -> "Amount":
        return super().__new__(cls, round(value, decimals))


def printable(text: str) -> str:
    r"""A user's name for something, with whatever would steer a terminal spelt out.

    >>> print(printable("red\x1b[31m\ncat"))
    red\x1b[31m\ncat
    """
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shown(value: Any, name: str = "") -> str:
    """A value as people read it. Its `name` tells a fraction that is best read as a percentage.

    >>> shown(0.9943, "test_accuracy"), shown(8215568), shown(0.000123456), shown([512, 1024])
    ('99.43%', '8,215,568', '0.0001235', '512, 1024')
    """
    if value is None:
        return "–"
    if isinstance(value, Amount):
        return f"{value:.15g}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and any(word in name.split("_") for word in _PERCENTAGES):
        return f"{value:.2%}"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"
    if name.endswith("interval") and isinstance(value, list):
        return " to ".join(shown(end, name) for end in value)
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def titled(name: str) -> str:
    """A key as a heading.

    >>> titled("test_macro_f1"), titled("r2")
    ('Test macro F1', 'R²')
    """
    text = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    return text[:1].upper() + text[1:]


def as_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows as aligned text."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[printable(name.replace("_", " ")) for name in names]]
    cells += [[printable(shown(row.get(name), name)) for name in names] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells
    )


def as_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Rows as a file for a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text)
    titles = list(dict.fromkeys(title for row in rows for title in row))
    writer.writerow(map(_cell, titles))
    writer.writerows([_cell(row.get(title, "")) for title in titles] for row in rows)
    return text.getvalue().encode(errors="surrogateescape")


def _cell(value: str | float) -> str:
    """A spreadsheet would run a name that starts like a formula, but not after an apostrophe."""
    if not isinstance(value, str):
        return (
            "" if math.isnan(value) else f"{value:.{15 if isinstance(value, Amount | int) else 7}g}"
        )
    is_formula = re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"-[0-9]+", value)
    return f"'{value}" if is_formula else value
