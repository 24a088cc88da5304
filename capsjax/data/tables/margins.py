"""What people put around a table's rows: a second row of headers, totals, and notes below."""

import math
import re

from capsjax.console import counted
from capsjax.data.numbers import amount, parsed
from capsjax.data.readers.names import may_be_missing
from capsjax.data.tables.columns import names_labels, names_paths
from capsjax.data.tables.delimited import Row
from capsjax.data.tables.inline import names_text
from capsjax.data.tables.paths import FILE_NAME
from capsjax.data.tables.workbook import UNCOMPUTED
from capsjax.errors import CapsjaxError

_SUMMARY = re.compile(
    r"((grand|sub)[ -]?)?totals?|sum(me|a)?|gesamt(summe)?|totale|totaal|итого|合计|合計|"
    r"average|avg|mean|median|min|max|std|count",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"\b(sub-?)?total\b", re.IGNORECASE)
_NOTE = re.compile(
    r"[*†‡#©]|\(?\d\) [^\W\d]|(sources?|notes?|quelle|legend) ?:|\(?\d+ rows\b", re.IGNORECASE
)
_FENCE, _RULE = re.compile(r"```\w*"), re.compile(r"[-= ]+")
_SAMPLED_ROWS, _MOST_ABOVE, _MOST_BELOW = 50, 8, 12


def without(name: str, rows: list[Row], unused: list[str]) -> list[Row]:
    """The header, as one row, and the data. What is left out is added to `unused`."""
    rows = [x for x in rows if not _FENCE.fullmatch("".join(x.cells))] or rows
    if len(rows) > 2 and rows[1].cells[1:] and _RULE.fullmatch("".join(rows[1].cells)):
        del rows[1]
    wide = [row for row in rows if len(_filled(row)) > 1] or rows
    if len(wide) == 1 and wide[0] is rows[-1] and _has_usual_titles(rows[-1]):
        raise CapsjaxError(f"{name} has a header, but no rows.")
    if not rows[0].are_keys:
        body = rows[: _end_of_data(rows)]
        body = _without_sums(body)
        if left := sorted({row.line for row in rows} - {row.line for row in body}):
            first = next(_filled(row)[0] for row in rows if row.line == left[0])
            unused.append(
                f"{counted(len(left), 'row')} of totals or notes in {name.rpartition('/')[2]}, "
                f"such as line {left[0]}, '{first[:40].replace(UNCOMPUTED, '')}'"
            )
        rows = _with_one_header(body, name, unused)
    if not rows[0].separator:
        for cell in (x for row in rows for x in row.cells if x.startswith(UNCOMPUTED)):
            raise CapsjaxError(
                f"The formula in cell {cell.removeprefix(UNCOMPUTED)} of {name} was never "
                "computed. Open the workbook in a spreadsheet program, and save it again."
            )
    return rows


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _column(rows: list[Row], column: int) -> list[str]:
    return [row.cells[column] for row in rows if column < len(row.cells) and row.cells[column]]


def _has_usual_titles(row: Row) -> bool:
    names = (cell for cell in row.cells if not re.search(r"\d", cell))
    is_data = any(FILE_NAME.search(cell) or amount(cell) for cell in row.cells)
    return not is_data and any(names_labels(x) or names_text(x) or names_paths(x) for x in names)


def _end_of_data(rows: list[Row]) -> int:
    """The number of rows above the summaries and the notes that end a table."""
    end, fewest = len(rows), max(len(rows) - _MOST_BELOW, 2)
    sample = rows[: max(fewest, len(rows) // 2 + 1)][-_SAMPLED_ROWS:]
    if sum(len(row.cells) > 1 for row in sample) <= len(sample) / 2:
        return end
    while end > fewest and _is_no_example(rows[end - 1], rows[: end - 1], sample):
        end -= 1
    is_a_name = rows[end:] == rows[-1:] and rows[-1].cells[0].lower() in ("max", "min")
    return len(rows) if is_a_name else end


def _is_no_example(row: Row, above: list[Row], sample: list[Row]) -> bool:
    """Whether it starts with a word such as Total, or is a note of several words."""
    words = {k: x for k, x in enumerate(row.cells) if not (_is_a_value(x) or may_be_missing(x))}
    if not words or any(row.cells[: min(words)]):
        return False
    if any(FILE_NAME.search(x) and " " not in x for x in words.values()):
        return False
    (column, first), filled = next(iter(words.items())), _filled(row)
    is_known = {k: x in _column(above, k) for k, x in enumerate(row.cells) if x}
    is_summary, usual = _SUMMARY.fullmatch(first.rstrip(": ")), _column(sample, column)
    if is_known.pop(column) or not (is_summary or " " in first):
        return False
    if sum(" " in cell for cell in usual) > len(usual) / 4:  # it may well be one of these texts
        is_a_note = not is_known and first[0] not in "#*" and _NOTE.match(first)
        return bool(is_a_note or (is_summary and not all(is_known.values())))
    is_new = not any(is_known.get(k) for k in words)
    if is_summary:
        return is_new and (len(words) == 1 or any(map(_is_a_value, row.cells)))
    is_short = len(row.cells) == 1 or all(len(_filled(x)) > len(filled) for x in sample[1:])
    return bool(_NOTE.match(first)) or (is_new and is_short and len(words) == len(filled))


def _is_a_value(cell: str) -> bool:
    return bool(amount(cell) and not _NOTE.match(cell)) or cell.startswith(UNCOMPUTED)


def _without_sums(rows: list[Row]) -> list[Row]:
    """Less the subtotals, and a last row without a name, if they add up the rows above."""
    kept: list[Row] = []
    start = 0
    for row in rows:
        is_named = any(len(x) < 40 and _TOTAL.search(x) for x in (*row.cells[:3], row.cells[-1]))
        is_last = row is rows[-1] and not row.cells[0]
        if (is_named or is_last) and any(_adds_up(row, kept[k:]) for k in {start, 0}):
            start = len(kept)
        else:
            kept.append(row)
    return kept


def _adds_up(row: Row, rows: list[Row]) -> bool:
    sums = {k: cell for k, cell in enumerate(row.cells) if amount(cell)}
    if len(_filled(row)) > len(sums) + any(map(_TOTAL.search, row.cells)):
        return False
    has_parts = False
    for column, cell in sums.items():
        try:
            total, *parts = parsed([cell, *filter(amount, _column(rows, column))], "", ".")
        except CapsjaxError:
            return False
        if not math.isclose(total, sum(parts), rel_tol=1e-4):
            return False
        has_parts |= sum(map(bool, parts)) > 1
    return has_parts


def _with_one_header(rows: list[Row], name: str, unused: list[str]) -> list[Row]:
    """A row of groups may lie above the columns' names, or one of units below them."""
    sample = rows[len(rows) // 2 + 1 :][-_SAMPLED_ROWS:]
    width = min(max((len(row.cells) for row in sample), default=0), 200)
    written = ([x for x in _column(sample, k) if not may_be_missing(x)] for k in range(width))
    numeric = [k for k, cells in enumerate(written) if cells and all(map(amount, cells))]

    def heads(index: int) -> bool:
        row, below = rows[index], rows[index + 1 :]
        cells = {k: row.cells[k] for k in numeric if k < len(row.cells)}
        words = {k: x for k, x in cells.items() if not may_be_missing(x)}
        if any(map(amount, words.values())) or any(map(FILE_NAME.search, row.cells)):
            return False
        above = rows[index - 1]
        if _has_usual_titles(row) and not (_has_usual_titles(above) and all(above.cells[1:])):
            words = dict(enumerate(row.cells))
        elif any(len(cell.split()) > 3 for cell in row.cells) and len(words) < 2:
            return False  # a text, with a slip for its number
        below = [x for x in below if x.cells != row.cells]
        return bool(words) and not any(x in _column(below, k) for k, x in words.items())

    top = next((k for k, row in enumerate(rows[:_MOST_ABOVE]) if any(row.cells[1:])), len(rows))
    last = top
    while last + 2 < min(len(rows), _MOST_ABOVE + 2) and heads(last + 1):
        last += 1
    if last == top or any(map(FILE_NAME.search, rows[top].cells)):
        return rows
    upper, lower = rows[last - 1], rows[last]
    unused.append(f"line {lower.line} of {name.rpartition('/')[2]}, which is part of the header")
    header = upper._replace(cells=_titles(upper, lower), line=lower.line)
    if header.cells == lower.cells:
        unused.pop()
    return [header, *rows[last + 1 :]]


def _titles(upper: Row, lower: Row) -> list[str]:
    width = max(len(upper.cells), len(lower.cells))
    tops, bottoms = ([*row.cells, *[""] * (width - len(row.cells))] for row in (upper, lower))
    are_names = all(tops[1:]) and len(set(tops)) == width
    if are_names and (_has_usual_titles(upper) or not _has_usual_titles(lower)):
        return tops
    titles, group = [], ""
    for top, bottom in zip(tops, bottoms, strict=True):
        group = top or group
        titles.append(
            f"{group} {bottom}" if bottom and bottoms.count(bottom) > 1 else bottom or top
        )
    return titles
