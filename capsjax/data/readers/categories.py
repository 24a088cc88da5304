"""Columns of words among measurements. Each word is an input: 1 in the rows that have it."""

import re
import unicodedata

import numpy as np

from capsjax.console import counted, warn
from capsjax.data.labelled import listed
from capsjax.data.readers.columns import Table, names_notes
from capsjax.data.readers.names import may_be_missing, plain
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError

_MOST_BY_DEFAULT, _MOST = 100, 2000
DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b|\d\d?:\d\d|(\w+,? )?(\d\d?\.? \w+\.?|\w+ \d\d?,) \d{4}\b"
)


def are_in(table: Table, column: int, labels: list[int]) -> bool:
    """Whether a column's words come again and again, and are not the labels by other names."""
    cells = _cells(table, column)
    words = set(cells) - {""}
    if not 1 < len(set(cells)) <= min(_MOST_BY_DEFAULT, len(cells) / 2):
        return False
    if names_notes(table.titles[column]) or all(map(DATE.match, words)):
        return False
    answers = list(zip(*(_cells(table, k) for k in labels), strict=True))
    return not len(set(zip(cells, answers, strict=False))) == len(set(cells)) == len(set(answers))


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
    """`[N, len(words)]`. A row with none of them has NaN, as a missing number does."""
    cells = _cells(table, column)
    if new := set(cells) - {"", *words}:
        rows = counted(sum(cell in new for cell in cells), "row")
        warn(
            f"In {rows} of {table.name}, '{table.title(column)}' is {listed(new)}, which the "
            "training table did not have. It counts as missing."
        )
    matches = np.array(cells, object)[:, None] == np.array(words, object)
    return np.where(matches.any(1, keepdims=True), matches, np.nan)


def _word(cell: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    return plain(text).removesuffix(".")


def _cells(table: Table, column: int) -> list[str]:
    cells = table.cells(column)
    words = {x: "" if may_be_missing(x) else _word(x) for x in set(cells)}
    return [words[cell] for cell in cells]
