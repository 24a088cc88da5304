"""Text tables as people and spreadsheets save them, in any usual encoding and any separator."""

import codecs
import collections
import csv
import io
import re
from typing import NamedTuple

from etils import epath

from capsjax.errors import CapsjaxError
from capsjax.storage.files import reading

_SEPARATORS = ",;\t|"
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


class Row(NamedTuple):
    """The cells of a row, trimmed, and the line on which it ends."""

    line: int
    cells: list[str]


def read_rows(path: epath.Path) -> list[Row]:
    """The rows that hold anything. They may differ in length, as titles and notes do."""
    with reading(path):
        text = _decoded(path.read_bytes(), path)
    declared = re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE)
    tables, fault = [], None
    for separator in declared[1] if declared else _SEPARATORS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            fault = f"{error}, at line {reader.line_num}"
            continue
        tables.append([row for row in rows[bool(declared) :] if any(row.cells)])
    if not tables:
        raise CapsjaxError(f"Cannot read {path}: {fault}. Look for an unclosed quote.")
    return max(tables, key=_regularity)


def _regularity(rows: list[Row]) -> tuple[int, int]:
    """The right separator cuts most rows, and cuts them into the same number of cells."""
    widths = collections.Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.total(), max(widths.values(), default=0)


def _decoded(data: bytes, path: epath.Path) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CapsjaxError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    encodings = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:200]:
        encodings = ["utf-16-be" if data[:200:2].count(0) > data[1:200:2].count(0) else "utf-16-le"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            return data.decode(encoding).replace("\ufeff", "").rstrip("\x1a\0")
        except UnicodeDecodeError:
            continue
    raise CapsjaxError(f"Cannot read {path}: its encoding is unknown. Save it as UTF-8.")
