"""Columns of words among measurements. Each word is an input: 1 in the rows that have it."""

import re
import unicodedata

import numpy as np

from capsjax.console import counted, warn
from capsjax.data.labelled import listed
from capsjax.data.readers.names import may_be_missing, plain
from capsjax.data.readers.options import Options
from capsjax.data.tables.columns import Table, names_notes
from capsjax.errors import CapsjaxError

_FEW, _MOST_BY_DEFAULT, _MOST = 5, 100, 2000
DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b|\d\d?:\d\d|(\w+,? )?(\d\d?\.? \w+\.?|\w+ \d\d?,) \d{4}\b"
)


def are_in(table: Table, column: int, labels: list[int]) -> bool:
    """Whether a column's words come again and again, and are not the labels by other names."""
    cells = _cells(table, column)
    count, words = len(set(cells)), set(cells) - {""}
    if not 1 < count <= min(_MOST_BY_DEFAULT, max(len(cells) / 2, _FEW), len(cells) - 1):
        return False
    if names_notes(table.titles[column]) or all(map(DATE.match, words)):
        return False
    answers = list(zip(*(_cells(table, k) for k in labels), strict=True))
    return not len(set(zip(cells, answers, strict=False))) == count == len(set(answers))


def of(table: Table, column: int, name: str) -> list[str]:
    """Those of a column, as `--categories` has them."""
    words = sorted(set(_cells(table, column)) - {""})
    if len(words) > _MOST:
        raise CapsjaxError(
            f"The column '{name}' of {table.name} has {len(words):,} different words, and the "
            f"limit for categories is {_MOST:,}. If it is text, name it with --text_column."
        )
    return [f"{name}={word}" for word in words]


def known(name: str, options: Options) -> list[str]:
    """The categories of the column `name`. It has none if it holds numbers."""
    start = f"{name}=".casefold()
    entries = (entry.casefold() for entry in options.categories or ())
    return [entry.removeprefix(start) for entry in entries if entry.startswith(start)]


def flags(table: Table, column: int, words: list[str]) -> np.ndarray:
    """`[N, len(words)]`. A row may have none of them."""
    cells = _cells(table, column)
    if new := set(cells) - {"", *words}:
        rows = counted(sum(cell in new for cell in cells), "row")
        warn(
            f"In {rows} of {table.name}, '{table.title(column)}' is {listed(new)}, which the "
            "training table did not have. It counts as an empty cell."
        )
    return (np.array(cells, object)[:, None] == np.array(words, object)).astype(np.float64)


def _word(cell: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    return plain(text).removesuffix(".")


def _cells(table: Table, column: int) -> list[str]:
    cells = table.cells(column)
    words = {x: "" if may_be_missing(x) else _word(x) for x in set(cells)}
    return [words[cell] for cell in cells]
