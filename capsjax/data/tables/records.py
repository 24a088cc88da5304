"""JSON Lines and Parquet files, with each value as the text that a CSV file would have."""

import io
import json
from typing import Any

from etils import epath

from capsjax.data.formats.raw import contents
from capsjax.data.tables.delimited import Row, lines_of
from capsjax.errors import CapsjaxError, import_extra

SUFFIXES = (".jsonl", ".ndjson", ".parquet")
_MOST_LISTED = 7
"""A longer list of numbers is a signal, and no list of labels."""


def read_rows(path: epath.Path, encoding: str | None, memory_mb: int) -> list[Row]:
    """The keys as a header, on line 0, and then each record. Parquet's are numbered from 1."""
    if path.suffix.lower() == ".parquet":
        records = dict(enumerate(_parquet(path, memory_mb), 1))
    else:
        lines = enumerate(lines_of(path, encoding, memory_mb), 1)
        records = {number: _record(line, number, path) for number, line in lines if line.strip()}
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [Row(line, [_cell(record.get(key)) for key in keys]) for line, record in records.items()]
    return [row for row in (Row(0, list(map(str.strip, keys))), *rows) if any(row.cells)]


def _parquet(path: epath.Path, memory_mb: int) -> list[dict[str, Any]]:
    parquet = import_extra("pyarrow.parquet", "Reading a Parquet file")
    file = io.BytesIO(contents(path, memory_mb))
    try:
        table = parquet.ParquetFile(file).read()
    except Exception as error:  # each part of the format fails in its own way
        raise CapsjaxError(f"Cannot read {path}: {str(error).strip().rstrip('.')}.") from error
    indices = [name for name in table.column_names if name.startswith("__index_level_")]  # pandas's
    return table.drop_columns(indices).to_pylist()


def _record(line: str, number: int, path: epath.Path) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise CapsjaxError(
            f"{path}, line {number}, is no JSON object. Write each example on a line of its own, "
            'as in {"text": "Fine", "label": "good"}.'
        )
    return record


def _cell(value: Any) -> str:
    """What no cell could hold, such as an image's bytes, is left empty."""
    if isinstance(value, list):
        is_signal = len(value) > _MOST_LISTED and not any(isinstance(x, str) for x in value)
        return (" " if is_signal else ";").join(map(_cell, value))
    return "" if value is None or isinstance(value, dict | bytes) else str(value).strip()
