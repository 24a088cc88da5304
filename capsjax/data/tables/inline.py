"""Tables that hold their examples themselves: as a row of numbers, or as a cell of text."""

import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from capsjax.console import say
from capsjax.data.labelled import clean_name
from capsjax.data.numbers import amount, is_number
from capsjax.data.readers.arrays import FEWEST_STEPS
from capsjax.data.readers.options import Options
from capsjax.data.tables import categories, features
from capsjax.data.tables.columns import NoLabels, Table, names_labels, names_paths, word
from capsjax.data.tables.delimited import Row
from capsjax.data.tables.findings import are_findings
from capsjax.data.tables.paths import FILE_NAME

BETWEEN_TEXTS = " ␞ "
"""Joins the texts of an example that has several, such as a premise and a hypothesis."""
_SAMPLED_ROWS, _FEWEST_WORDS = 50, 6
_PAIRS = re.compile(
    r"premise hypothesis|(question|query) (passage|sentence|context)|"
    r"(text|sentence|sent|question)[1a] \3[2b]"
)
_TEXT = re.compile(
    r"(text|sentence|review|message|comment|tweet|utterance|query|question|content|body)(text)?s?"
)
_ALSO_TEXT = re.compile("headline|summary|description|caption|abstract|phrase")
# Spaces between words, or a script that has none.
_PROSE = re.compile(r"\w\W* \W*\w|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")
_WORD = re.compile(r"[^\W\d_]")
_PACKED = re.compile(rf"[-+.\deE]+( +[-+.\deE]+){{{FEWEST_STEPS - 1},}}")


class Cells(NamedTuple):
    """Examples, their layout if they are numbers, their columns, and how those were read."""

    examples: np.ndarray
    layout: str | None
    columns: list[int]
    options: Options


def below_any_title(name: str, rows: list[Row], options: Options) -> Table:
    """The rows of data, and their header if they have one."""
    if rows[0].are_keys and rows[1:]:
        return Table(name, rows[0], rows[1:])
    widths = collections.Counter(len(row.cells) for row in rows[:_SAMPLED_ROWS])
    width = max(widths, key=lambda each: (widths[each], each))
    start = next(k for k, row in enumerate(rows) if len(row.cells) >= width)
    if width > 1:  # a spreadsheet fills a title's row up with empty cells
        filled = (k for k, row in enumerate(rows[:_SAMPLED_ROWS]) if sum(map(bool, row.cells)) > 1)
        start = max(start, next(filled, start))
    table = Table(name, None, rows[start:])
    if len(table.rows) > 1 and _is_a_header(table, options):
        table = Table(name, rows[start], rows[start + 1 :])
    return table


def find_start(
    name: str, rows: list[Row], options: Options, fewest: int = FEWEST_STEPS
) -> tuple[Table, list[int]] | None:
    """The table below any title, and the columns of its examples: text, or `fewest` numbers."""
    table = below_any_title(name, rows, options)
    if said := said_columns(table, options):
        return table, said
    has_text = any(map(names_text, table.titles))
    if not has_text and _has_file_names(table):
        return None  # its files are missing
    columns = likely_columns(table, options, fewest)
    return (table, columns) if columns else None


def said_columns(table: Table, options: Options) -> list[int]:
    """Those that the user has said hold the examples."""
    if options.text_column:
        if not options.tidy_tables or options.text_column in table.titles:
            return table.named(options.text_column, "text_column")[:1]
        return [table.named(name, "text_column")[0] for name in options.text_column.split(",")]
    return features.named_columns(table, options.named_inputs) if options.named_inputs else []


def likely_columns(table: Table, options: Options, fewest: int) -> list[int]:
    """Those that seem to hold the examples: at least `fewest` of numbers, or else text."""
    numbers = _value_columns(table, options, fewest)
    if not options.tidy_tables:
        return numbers or _text_column(table)
    if numbers and not all(are_findings(table.values(k)) for k in numbers):
        return numbers
    texts = _pair(table) or _text_column(table)
    with contextlib.suppress(NoLabels):
        texts = [] if texts and _are_names_of_rows(table, texts, options) else texts
    if texts:
        return texts
    if numbers or fewest >= FEWEST_STEPS:
        return numbers
    mixed = features.mixed_columns(table, options)
    return mixed if len(mixed) >= fewest else []


def examples(table: Table, columns: list[int], options: Options) -> Cells:
    """The texts in these columns, or else their numbers and those of any columns of categories."""
    if holds_text(table, columns, options):
        names = ",".join(map(table.title, columns)) if columns[1:] else None
        options = options._replace(text_column=options.text_column or names)
        return Cells(texts(table, *columns), None, columns, options)
    columns, options = features.settled(table, columns, options)
    return Cells(*features.values(table, columns, options), columns, options)


def is_unmistakable(table: Table, columns: list[int], options: Options) -> bool:
    """Whether these are the examples, even if some other cells could be names of files."""
    is_named = not holds_text(table, columns, options) or names_text(table.titles[columns[0]])
    names_files = any(map(names_paths, table.titles)) or _has_file_names(table)
    return bool(options.text_column or options.named_inputs or (is_named and not names_files))


def names_text(title: str) -> bool:
    """Whether a header is a usual one for text."""
    return bool(_TEXT.fullmatch(word(title)))


def holds_text(table: Table, columns: list[int], options: Options) -> bool:
    """Whether the examples in these columns are text, and not numbers."""
    if options.text_column or len(columns) > 1 or options.named_inputs:
        return bool(options.text_column) or (not options.named_inputs and columns == _pair(table))
    is_a_number = _mostly(amount, table, columns[0]) and not names_text(table.titles[columns[0]])
    return not (is_a_number or _mostly(_PACKED.fullmatch, table, columns[0]))


def texts(table: Table, *columns: int) -> np.ndarray:
    """Those of each row, joined."""
    return as_texts(map(BETWEEN_TEXTS.join, zip(*map(table.cells, columns), strict=True)))


def as_texts(written: Iterable[str]) -> np.ndarray:
    """`[N]` strings. A line break is as good as a space."""
    return np.array([clean_name(" ".join(text.split())) for text in written], object)


def _is_a_header(table: Table, options: Options) -> bool:
    first, below = table.rows[0].cells, Table(table.name, None, table.rows[1:])
    given = (*(options.text_column or "").split(","), options.label_column, options.grouped_by)
    named = {x.casefold() for x in (*given, *options.named_inputs) if x and not is_number(x)}
    if any(names_labels(x) or names_text(x) or x.casefold() in named for x in first):
        return not all(map(is_number, first))
    if len(first) > FEWEST_STEPS:
        numbers = [cell for cell in first if is_number(cell)]
        counts = numbers == [str(k) for k in range(len(numbers))]  # as pandas heads an array
        if options.tidy_tables and not (numbers and counts) and len(numbers) < len(first) / 2:
            others = Table(table.name, None, [x for x in below.rows[:1000] if x.cells != first])
            again = sum(cell in others.cells(k) for k, cell in enumerate(first) if cell)
            return again < len(first) / 4  # or it is a row of categories
        return counts or len(numbers) < len(first) / 2
    # A label is no header if it comes again, or if it is a number.
    shortest = min(range(len(first)), key=lambda k: len(below.values(k)))
    is_header = not is_number(first[shortest]) and first[shortest] not in below.cells(shortest)
    if is_header := is_header and len(first) > 1:
        say(f"Line {table.rows[0].line} of {table.name} is read as its header.")
    return is_header


def _value_columns(table: Table, options: Options, fewest: int) -> list[int]:
    columns = range(len(table.titles))
    if len(columns) <= FEWEST_STEPS:
        unlabelled = (k for k in columns if not names_labels(table.titles[k]))
        packed = [k for k in unlabelled if _mostly(_PACKED.fullmatch, table, k)][:1]
        if packed or fewest >= FEWEST_STEPS:
            return packed
    return features.value_columns(table, options, fewest)


def _text_column(table: Table) -> list[int]:
    columns = [k for k in range(len(table.titles)) if not names_labels(table.titles[k])]
    named = [k for k in columns if names_text(table.titles[k])]
    candidates = named or [k for k in columns if _is_prose(table, k)]
    return sorted(candidates, key=lambda k: -sum(map(len, table.values(k))))[:1]


def _pair(table: Table) -> list[int]:
    words = dict(enumerate(map(word, table.titles[:_SAMPLED_ROWS])))
    pairs = itertools.permutations(words, 2)
    return next(([j, k] for j, k in pairs if _PAIRS.fullmatch(f"{words[j]} {words[k]}")), [])


def _are_names_of_rows(table: Table, texts: list[int], options: Options) -> bool:
    """As are the passengers' or the cars' names in a table of their measurements."""
    column, title = texts[0], table.titles[texts[0]]
    if texts[1:] or names_text(title) or _ALSO_TEXT.search(word(title)) or options.input == "text":
        return False
    if _mostly(categories.DATE.match, table, column):
        return True
    if _mostly(lambda cell: len(cell.split()) >= _FEWEST_WORDS or len(cell) > 40, table, column):
        return False
    numbers = features.value_columns(dataclasses.replace(table, has_labels=False), options, 1)
    count = sum(not are_findings(table.values(k)) for k in numbers)
    if categories.are_in(table, column, []):  # one column of numbers may be the labels
        return count > 1 or len(features.mixed_columns(table, options)) > 1
    return count > 2


def _has_file_names(table: Table) -> bool:
    return any(_mostly(FILE_NAME.search, table, k) for k in range(len(table.titles)))


def _is_prose(table: Table, column: int) -> bool:
    is_varied = len(table.values(column)) > len(table.rows) / 4
    # Unlike a date and a time, or a number and its unit.
    has_words = _mostly(_WORD.search, table, column) and not _mostly(amount, table, column)
    return is_varied and has_words and _mostly(_PROSE.search, table, column)


def _mostly(matches: Callable[[str], object], table: Table, column: int) -> bool:
    cells = table.cells(column, _SAMPLED_ROWS)
    return sum(bool(matches(cell)) for cell in cells) > len(cells) / 2
