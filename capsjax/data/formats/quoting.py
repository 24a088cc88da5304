"""Cuts lines into cells, where a quote may enclose a cell or be a mere part of a text.

The `csv` module, like pandas, lets a stray quote swallow the rows below it, and limits a cell's
length by a global setting.
"""

import bisect
import collections
import itertools
import re
from collections.abc import Iterator

Record = tuple[int, list[str]]
"""The line on which a row ends, from 1, and its cells."""

_SAMPLED_LINES = 5000


def records(lines: list[str], separator: str) -> Iterator[Record]:
    r"""A quote encloses a cell only if another ends that cell, and no whole rows lie between.

    >>> list(records(['a,"b, ""c"" d"\n', 'd,"e\n', 'f,"g" h\n'], ","))
    [(1, ['a', 'b, "c" d']), (2, ['d', '"e']), (3, ['f', '"g" h'])]
    """
    text, starts = "".join(lines), [0, *itertools.accumulate(map(len, lines))]
    mark = re.escape(separator)
    cell = re.compile(
        rf'(?: *"(?:(?P<doubled>(?:[^"]++|"")*+)|(?P<escaped>(?:[^"\\]++|\\[\s\S])*+)'
        rf'|(?P<nested>[^"\t\r\n]*+(?:"[^"\t\r\n]*+"[^"\t\r\n]*+)+?))" *'
        rf"|(?P<plain>[^{mark}\r\n]*+))(?={mark}|[\r\n]|\Z)"
    )
    unquoted = _Unquoted(lines, separator)
    index = 0
    while index < len(lines):
        if '"' not in lines[index]:
            yield index + 1, unquoted.cells(lines[index])
            index += 1
            continue
        cells, position = [], starts[index]
        while found := cell.match(text, position):
            content = found[found.lastgroup or 0]
            if found.lastgroup == "escaped":
                content = re.sub(r'\\(["\\])', r"\1", content)
            cells.append(content.replace('""', '"') if found.lastgroup == "doubled" else content)
            position = found.end() + 1
            if not text.startswith(separator, found.end()):
                break
        end = min(bisect.bisect_right(starts, position - 1), len(lines))
        may_swallow = end > index + 1 or (separator == "\t" and len(cells) < unquoted.width)
        if may_swallow and unquoted.are_rows(lines[index:end]):
            cells, end = unquoted.cells(lines[index]), index + 1
        yield end, cells
        index = end


class _Unquoted:
    """What the lines without quotes show of a table's rows."""

    def __init__(self, lines: list[str], separator: str) -> None:
        self._separator = separator
        self._lines = [x for x in lines[:_SAMPLED_LINES] if '"' not in x and separator in x]
        widths = collections.Counter(line.count(separator) + 1 for line in self._lines)
        self.width = max(widths, key=widths.__getitem__, default=0)
        self._known: list[set[str]] = []

    def cells(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self._separator)

    def are_rows(self, lines: list[str]) -> bool:
        """Whether each line is a whole row. Prose has commas too, so a column must bear it out."""
        rows = [self.cells(line) for line in lines if line.strip()]
        if any(len(row) != self.width for row in rows):
            return False
        if not self._known:
            whole = (row for row in map(self.cells, self._lines) if len(row) == self.width)
            self._known = [set(map(_form, column)) - {""} for column in zip(*whole, strict=True)]
        columns = zip(zip(*rows, strict=True), self._known, strict=True)
        is_borne_out = any(set(map(_form, column)) <= known for column, known in columns)
        return is_borne_out or self._separator == "\t"


def _form(cell: str) -> str:
    return re.sub(r"\d+", "0", cell.strip())
