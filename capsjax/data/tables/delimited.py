"""Text tables as people and spreadsheets save them, in any usual encoding and any separator."""

import collections
import csv
import io
import re
from typing import NamedTuple

import charset_normalizer
from etils import epath

from capsjax.console import say, warn
from capsjax.data.formats.raw import check_room, contents, size_of
from capsjax.data.tables import quoting
from capsjax.errors import CapsjaxError
from capsjax.storage.files import reading

MOST_COLUMNS = 200_000
BYTES_FOR_EACH = 12
"""About how much memory a table takes, for each byte of its text."""
_SEPARATORS = ",;\t|"
_SAMPLED_LINES, _LONGEST_CELL = 500, 2**31 - 1
_LISTED = re.compile(r"([^,;\t|]+?\.[A-Za-z]\w{1,3}(\.gz)?) +(?=[^\s,;|])")
_NUMBERS = re.compile(r" *[-+.\deE]+( +[-+.\deE]+)+\s*")
_PREFIXED = re.compile(r"(?<!\S)__label__([^\s,]+)(?: ?,)?")
# Among more encodings than these, a short table cannot be told.
_USUAL_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


class Row(NamedTuple):
    """The cells of a row, trimmed, the line on which it ends, and what separated them."""

    line: int
    cells: list[str]
    separator: str = ""

    @property
    def are_keys(self) -> bool:
        """Whether it is the header of a format that names its columns, and so is on no line."""
        return not self.line


def read_rows(
    path: epath.Path, encoding: str | None = None, memory_mb: int = 0, mends: bool = True
) -> list[Row]:
    """The rows that hold anything. They may differ in length, as titles and notes do.

    Unless it `mends` them, a stray quote opens a cell that runs on to the next one.
    """
    lines = lines_of(path, encoding, memory_mb)
    if mends and path.suffix.lower() == ".txt" and (rows := _prefixed(lines)):
        return rows
    for number, line in enumerate(lines, 1):
        if len(line) > MOST_COLUMNS and max(map(line.count, _SEPARATORS)) > MOST_COLUMNS:
            raise CapsjaxError(
                f"{path}, line {number}, has more than the limit of {MOST_COLUMNS:,} cells. Give "
                "each example a line of its own, or save the values with numpy.savez."
            )
    declared = re.match(r'"?sep=(.)"?[\r\n]', "".join(lines[:1]), re.IGNORECASE)
    likeliest = "\t" if path.suffix.lower() == ".tsv" else ","
    separator = declared[1] if declared else _separator(lines[:_SAMPLED_LINES], likeliest, mends)
    if separator is None:
        return [Row(k, _words(line)) for k, line in enumerate(lines, 1) if line.strip()]
    return _rows(lines, separator, mends)[bool(declared) :]


def read_lines(path: epath.Path, encoding: str | None = None) -> list[Row]:
    """Each line that holds anything, as a row of one cell, less any of fastText's labels."""
    lines = io.StringIO(_decoded(contents(path), path, encoding), newline="")
    return [Row(k, [_PREFIXED.sub("", x).strip()]) for k, x in enumerate(lines, 1) if x.strip()]


def lines_of(path: epath.Path, encoding: str | None, memory_mb: int) -> list[str]:
    """Those of a table's file, with their ends."""
    check_room(path, BYTES_FOR_EACH * size_of(path), memory_mb)
    with reading(path):
        return io.StringIO(_decoded(path.read_bytes(), path, encoding), newline="").readlines()


def _rows(lines: list[str], separator: str, mends: bool) -> list[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    found = quoting.records(lines, separator) if mends else ((reader.line_num, x) for x in reader)
    limit = csv.field_size_limit(_LONGEST_CELL)  # no reader has one of its own
    try:
        rows = [Row(line, list(map(str.strip, cells)), separator) for line, cells in found]
    finally:
        csv.field_size_limit(limit)
    return [row for row in rows if any(row.cells)]


def _prefixed(lines: list[str]) -> list[Row]:
    """fastText's form, in which words that start with `__label__` are the labels."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    marked = [bool(_PREFIXED.search(line)) for _, line in filled[:_SAMPLED_LINES]]
    if sum(marked) <= len(marked) / 2 or not marked[0]:
        return []
    rows = (
        Row(k, [_PREFIXED.sub("", x).strip(), ";".join(_PREFIXED.findall(x))]) for k, x in filled
    )
    return [Row(0, ["text", "label"]), *rows]


def _separator(lines: list[str], likeliest: str, mends: bool) -> str | None:
    """`likeliest` wins a tie. None stands for spaces, as in a list of paths and their labels."""
    scores = {x: _regularity(_rows(lines, x, mends)) for x in _SEPARATORS}
    best = max(scores, key=lambda x: (scores[x], x == likeliest))
    filled = [line for line in lines if line.strip()]
    listed = sum(bool(_LISTED.match(line) or _NUMBERS.fullmatch(line)) for line in filled)
    return None if listed > max(scores[best][0], len(filled) / 2) else best


def _words(line: str) -> list[str]:
    """A path may have spaces of its own."""
    path = _LISTED.match(line)
    return [path[1].strip(), *line[path.end() :].split()] if path else line.split()


def _regularity(rows: list[Row]) -> tuple[int, int]:
    """The right separator cuts most rows, and cuts them into the same number of cells."""
    widths = collections.Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.total(), max(widths.values(), default=0)


def _decoded(data: bytes, path: epath.Path, encoding: str | None) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CapsjaxError(f"{path} is an archive or an old workbook. Save it as CSV or .xlsx.")
    allowed = [encoding] if encoding else _USUAL_ENCODINGS
    # Paths and numbers look like noise to it, so no text is refused for that.
    readings = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=1e9)
    # It ranks them by looks, and may put rare characters in valid UTF-8 behind their garbled form.
    text = min(readings, key=lambda x: x.encoding != "utf_8" or "\0" in str(x), default=None)
    if text is None:
        raise CapsjaxError(
            f"{path} is not in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Name its encoding, "
            "as in --encoding=shift_jis, or save it as UTF-8."
        )
    if not encoding and text.encoding == "cp1252" and not data.isascii():
        word = re.findall(r"\w*[^\0-\x7f]\w*", str(text))[0]
        warn(
            f"{path} is not in UTF-8, and is read as cp1252. If '{word}' looks wrong, name its "
            "encoding, as in --encoding=cp1251."
        )
    elif not encoding and text.encoding not in ("utf_8", "ascii"):
        say(f"{path} is read as {text.encoding}.")
    return str(text).replace("\ufeff", "").rstrip("\x1a\0")
