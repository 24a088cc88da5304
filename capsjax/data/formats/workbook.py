"""Excel's `.xlsx` files, with each cell as the text that a CSV file would have."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from etils import epath

from capsjax.data.formats.delimited import Row
from capsjax.data.formats.raw import check_room, contents
from capsjax.errors import CapsjaxError, import_extra

SUFFIXES = (".xlsx", ".xlsm")


def read_sheets(path: epath.Path, memory_mb: int = 0) -> dict[str, list[Row]]:
    """The rows of each visible sheet that has any. A formula counts as its last value."""
    openpyxl = import_extra("openpyxl", "Reading a workbook")
    file = io.BytesIO(contents(path, memory_mb))
    try:
        check_room(path, sum(x.file_size for x in zipfile.ZipFile(file).infolist()), memory_mb)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        return {sheet.title: rows for sheet in visible if (rows := list(_rows(sheet)))}
    except CapsjaxError:
        raise
    except Exception as error:  # it may be the archive, the XML or the workbook that is at fault
        raise CapsjaxError(f"Cannot read the workbook {path}: {error}. Save it as CSV.") from error


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs declare them wrongly
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(cells := ["" if value is None else str(value).strip() for value in values]):
            yield Row(number, cells)
