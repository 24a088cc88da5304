"""The rows of the `csv` module, but that a stray quote cannot swallow those below it."""

import collections
import contextlib
import csv
import re
from collections.abc import Iterator

_SAMPLED_LINES = 5000


def records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    r"""The line on which each row ends, from 1, and its cells.

    A quote encloses a cell only if another ends that cell, and no whole rows lie between them.

    >>> list(records(['a,"b, ""c"" d"\n', 'd,"e\n', 'f,"g" h\n'], ","))
    [(1, ['a', 'b, "c" d']), (2, ['d', '"e']), (3, ['f', '"g" h'])]
    """
    usual, start = _usual_marks(lines[:_SAMPLED_LINES], separator), 0
    while start < len(lines):
        cells, end = _record(lines, start, separator)
        # No cell holds a tab, so there two stray quotes may have joined the cells of one line.
        if usual[0] and (end > start + 1 or (separator == "\t" and len(cells) <= usual[0])):
            are_rows = [_marks(x, separator) == usual for x in lines[start:end] if x.strip()]
            if all(are_rows[:1] + are_rows[-1:]) and sum(are_rows) >= len(are_rows) / 2:
                cells = []
        if not cells:
            cells, end = _by_itself(lines[start], separator), start + 1
        yield end, cells
        start = end


def _marks(line: str, separator: str) -> tuple[int, int]:
    """Its separators, and those of them that a space follows, as it does in prose."""
    return line.count(separator), 0 if separator == "\t" else line.count(f"{separator} ")


def _usual_marks(lines: list[str], separator: str) -> tuple[int, int]:
    """Those of a whole row. A table that encloses its separators in quotes is taken at its word."""
    mark = re.escape(separator)
    enclosed = re.compile(rf'(^|{mark}) *"[^"{mark}]*{mark}[^"]*"({mark}|\s*$)')
    if separator != "\t" and any(map(enclosed.search, lines)):
        return 0, 0
    counts = collections.Counter(_marks(x, separator) for x in lines if '"' not in x)
    return max(counts, key=counts.__getitem__, default=(0, 0))


def _record(lines: list[str], start: int, separator: str) -> tuple[list[str], int]:
    """The cells of the row at `start`, or none if its quotes do not close, and where it ends."""
    for escape in (None, "\\"):  # the second is Spark's and MySQL's
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(
            rest, delimiter=separator, skipinitialspace=True, escapechar=escape, strict=True
        )
        with contextlib.suppress(csv.Error):
            return next(reader), start + reader.line_num
    return [], start + 1


def _by_itself(line: str, separator: str) -> list[str]:
    """Quotes count only where they both start and end a cell."""
    mark = re.escape(separator)
    cell = rf'(?: *"((?:[^"\t]|"[^"\t]*")*?)" *|([^{mark}]*)){mark}'
    found = re.findall(cell, line.rstrip("\r\n") + separator)
    return [quoted.replace('""', '"') or plain for quoted, plain in found]
