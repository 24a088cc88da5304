"""Tables whose rows are to be predicted: texts, numbers or files, with what identifies each."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from etils import epath

from capsjax.console import warn
from capsjax.data.labelled import Files, FileType, split_within
from capsjax.data.numbers import has_decimals
from capsjax.data.pairing.run_lengths import holds_runs
from capsjax.data.readers import arrays
from capsjax.data.readers.locating import Locator
from capsjax.data.readers.options import Options
from capsjax.data.tables import columns, features, inline, paths, table
from capsjax.data.tables.columns import Table
from capsjax.data.tables.delimited import Row, read_lines
from capsjax.errors import CapsjaxError


class Rows(NamedTuple):
    """An example for each row, where that row is, and its identifiers by their headers."""

    examples: Files | np.ndarray
    places: list[str]
    identifiers: list[dict[str, str]]


def is_of_examples(path: epath.Path) -> bool:
    """Whether a file in a folder is a table that may hold examples."""
    suffix = path.suffix.lower()
    is_notes = "submission" in path.name or (suffix == ".txt" and not split_within(path.stem))
    return suffix in table.SUFFIXES and not is_notes


def read(path: epath.Path, kind: FileType, options: Options, is_text: bool) -> Iterator[Rows]:
    """Those of each table in the file. It need have no labels."""
    options = options._replace(input="text") if is_text else options
    if is_text and path.suffix.lower() == ".txt":
        lines = read_lines(path, options.encoding)
        if not (lines and _is_a_header(lines[0].cells[0], options)):  # a text on each line
            if options.tidy_tables and "," in (options.text_column or ""):
                raise CapsjaxError(
                    f"This run takes the texts {options.text_column}. Give {path} those headers."
                )
            each = Table(str(path), None, lines)
            yield Rows(inline.texts(each, 0), [str(x.line) for x in lines], [{}] * len(lines))
            return
    unused: list[str] = []
    sheets = list(table.sheets_of(table.Source(path, path.parent), options, unused))
    if unused:
        warn(f"Passed over: {'; '.join(unused)}.")
    locator = Locator(kind, path.parent, epath.Path(os.getcwd()))
    has_runs = holds_runs(path)  # a mask's run lengths would pass for a signal
    for name, rows, split in sheets:
        has_files = not is_text and options.layout != arrays.COLUMNS
        examples: Files | np.ndarray
        if has_files and (start := _of_files(name, rows, locator, options, has_runs)):
            found, column = start
            held, split = list[int](), split or split_within(path.stem) or "test"
            files = [
                paths.located(locator, cell, split, found.place(row), options.skip_unreadable)
                for row, cell in zip(found.rows, found.cells(column), strict=True)
            ]
            examples, kept = Files(files, kind.open), [column]
        else:
            found, held = _of_cells(name, rows, kind, options)
            examples, _, held, _ = inline.examples(found, held, options)
            kept = []
        places = [f"{split}:{x.line}" if sheets[1:] else str(x.line) for x in found.rows]
        yield Rows(examples, places, _identifiers(found, held, kept))


def _is_a_header(line: str, options: Options) -> bool:
    cells = [cell.strip(' "') for cell in re.split("[\t,;|]", line)]
    is_terse = len(cells) > 1 and all(re.fullmatch(r"[\w#-]*( \w+)?", cell) for cell in cells)
    has_others = any(columns.names_labels(x) or columns.names_identifiers(x) for x in cells)
    texts = sum(_names_text(cell, options) for cell in cells)
    return is_terse and texts > 0 and (has_others or texts > 1 or "\t" in line)


def _names_text(title: str, options: Options) -> bool:
    given = (options.text_column or "").casefold().split(",")
    return bool(title) and (inline.names_text(title) or title.casefold() in given)


def _of_files(
    name: str, rows: list[Row], locator: Locator, options: Options, has_runs: bool
) -> tuple[Table, int] | None:
    if all(len(row.cells) == 1 for row in rows):
        first = rows[0].cells[0]
        has_header = not (locator.find(first) or paths.FILE_NAME.search(first))
        found = Table(name, rows[0] if has_header else None, rows[has_header:])
        return (found, 0) if any(map(locator.find, found.cells(0, 50))) else None
    within = inline.find_start(name, rows, options)
    if within and not has_runs and not inline.holds_text(*within, options):
        return None  # pixels or a signal, whose rows may be numbered as some files nearby are
    start = paths.find_start(name, rows, locator)
    return start and (table.tidied(start[0], least=start[1]), start[1])


def _of_cells(
    name: str, rows: list[Row], kind: FileType, options: Options
) -> tuple[Table, list[int]]:
    is_text = options.input == "text"
    if is_text and len(rows[0].cells) == 1 and _names_text(rows[0].cells[0], options):
        # A lone column is often saved without quotes around its commas.
        whole = [Row(row.line, [f"{row.separator} ".join(row.cells)]) for row in rows[1:]]
        return Table(name, rows[0], whole), [0]
    fewest = table.FEWEST_MEASUREMENTS if options.layout == arrays.COLUMNS else arrays.FEWEST_STEPS
    start = inline.find_start(name, rows, options, fewest)
    if not start or inline.holds_text(*start, options) != is_text:
        raise CapsjaxError(
            f"{name} has no column of text that is named as in training, or `text`."
            if is_text
            else f"The rows of {name} hold no examples as numbers, and name no {kind.noun}s in its "
            "folder. If they name files elsewhere, give their whole paths, or move the table there."
        )
    return table.tidied(start[0]), start[1]


def _identifiers(found: Table, held: list[int], kept: list[int]) -> list[dict[str, str]]:
    """The columns that are headed so, or else a first one whose cells all differ."""
    others = [k for k in range(len(found.titles)) if k not in held and found.header]
    kept = [k for k in others if k in kept or features.is_identifier(found, k)]
    if not kept and 0 in others and not columns.names_labels(found.titles[0]):
        cells = found.cells(0)
        kept = [0] if len(set(cells)) == len(cells) and not any(map(has_decimals, cells)) else []
    named = {found.titles[k] or "index": found.cells(k) for k in kept}
    return [{title: x[k] for title, x in named.items()} for k in range(len(found.rows))]
