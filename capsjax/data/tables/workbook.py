"""Excel's `.xlsx` files, with each cell as the text that a CSV file would have."""

import datetime
import io
import re
import zipfile
from typing import Any

from etils import epath

from capsjax.data.formats.raw import check_room, contents
from capsjax.data.tables.delimited import Row
from capsjax.errors import CapsjaxError, import_extra

SUFFIXES = (".xlsx", ".xlsm")
UNCOMPUTED = "\0="
"""Starts a cell whose formula has no value. No workbook can hold that character."""


def read_sheets(
    path: epath.Path, memory_mb: int = 0, as_shown: bool = True
) -> dict[str, list[Row]]:
    """The rows of each visible sheet that has any. A formula counts as its last value.

    `as_shown`, merged cells are filled, and numbers keep their leading zeros and percent signs.
    """
    openpyxl = import_extra("openpyxl", "Reading a workbook")
    file = io.BytesIO(contents(path, memory_mb))
    try:
        archive = zipfile.ZipFile(file)
        check_room(path, sum(x.file_size for x in archive.infolist()), memory_mb)
        # Only in this mode does a far cell with a mere format not fill the memory. It lists no
        # merged cells, so those are taken from the sheets' XML.
        reader = openpyxl.reader.excel.ExcelReader(file, read_only=True, data_only=True)
        reader.read()
        is_stale = b'fullCalcOnLoad="1"' in archive.read(reader.parser.workbook_part_name)
        parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        sheets = {}
        for sheet in (x for x in reader.wb.worksheets if x.sheet_state == "visible"):
            cells, xml = _cells(sheet), archive.read(parts[sheet.title]) if as_shown else b""
            texts = {place: _text(cell, as_shown) for place, cell in cells.items()}
            if re.search(rb"<(\w+:)?f[ >]", xml):
                formulas = openpyxl.load_workbook(file, read_only=True)[sheet.title]
                texts |= _uncomputed(cells, _cells(formulas), is_stale)
            merged = re.findall(rb'mergeCell ref="(\w+:\w+)"', xml)
            _fill(texts, [openpyxl.utils.range_boundaries(x.decode()) for x in merged])
            sheets[sheet.title] = _rows(texts)
        return {title: rows for title, rows in sheets.items() if rows}
    except CapsjaxError:
        raise
    except Exception as error:  # it may be the archive, the XML or the workbook that is at fault
        raise CapsjaxError(f"Cannot read the workbook {path}: {error}. Save it as CSV.") from error


def _cells(sheet: Any) -> dict[tuple[int, int], Any]:
    sheet.reset_dimensions()  # some programs declare them wrongly
    return {(x.row, x.column): x for row in sheet.iter_rows() for x in row if hasattr(x, "row")}


def _text(cell: Any, as_shown: bool) -> str:
    """No digit is rounded away, whatever the format hides."""
    value = cell.value
    if as_shown and type(value) in (int, float):
        form = re.sub(r'"[^"]*"|\\.', "", cell.number_format)
        if "%" in form:
            return f"{value * 100:.15g}%"
        if re.fullmatch("00+", form) and value == int(value):
            return f"{int(value):0{len(form)}}"
    if as_shown and isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).strip()


def _uncomputed(values: dict, written: dict, is_stale: bool) -> dict[tuple[int, int], str]:
    """Programs that write formulas leave their values out, or write 0 and ask for a new pass."""
    places = [place for place, cell in written.items() if cell.data_type == "f"]
    if not (is_stale and all(values[x].value == 0 for x in places)):
        places = [x for x in places if values[x].value is None and values[x].data_type == "n"]
    return {place: UNCOMPUTED + written[place].coordinate for place in places}


def _fill(texts: dict[tuple[int, int], str], merged: list[tuple[int, int, int, int]]) -> None:
    """A title or a note that is merged across the sheet stays one cell."""
    height, width = (max((x[k] for x in texts if texts[x]), default=0) for k in (0, 1))
    for left, top, right, bottom in merged:
        is_alone = not any(texts.get((top, k)) for k in range(1, width + 1) if k != left)
        for row in range(top, min(bottom, height) + 1) if not is_alone else ():
            for column in range(left, min(right, width) + 1):
                texts[row, column] = texts.get((top, left), "")


def _rows(texts: dict[tuple[int, int], str]) -> list[Row]:
    widths = dict(sorted(texts))  # each row's last column
    rows = (Row(k, [texts.get((k, x + 1), "") for x in range(n)]) for k, n in widths.items())
    return [row for row in rows if any(row.cells)]
