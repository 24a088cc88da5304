"""Tables whose examples are files, which a column names."""

import re

from etils import epath

from capsjax.console import say
from capsjax.data.labelled import split_within
from capsjax.data.readers.locating import Locator
from capsjax.data.tables.columns import Table, names_labels, names_paths, word
from capsjax.data.tables.delimited import Row
from capsjax.errors import CapsjaxError

FILE_NAME = re.compile(r"\.[A-Za-z]{3,4}(\.gz)?$")
_SAMPLED_ROWS, _SEARCHED_ROWS, _SEARCHED_COLUMNS = 20, 1000, 64
_MOST_ROWS_A_FILE = 20


def find_start(name: str, rows: list[Row], locator: Locator) -> tuple[Table, int] | None:
    """The table below any title, and its column of paths, if it names any file that exists."""
    for index, row in enumerate(rows):
        if index > _SEARCHED_ROWS and not any(map(FILE_NAME.search, row.cells)):
            return None
        if len(row.cells) < 2 or not any(map(locator.find, row.cells[:_SEARCHED_COLUMNS])):
            continue
        sample = rows[index : index + _SAMPLED_ROWS]
        above = [k for k in range(index) if sum(map(bool, rows[k].cells)) > 1]
        for k in reversed(above):
            if rows[k].are_keys or any(names_paths(x) or names_labels(x) for x in rows[k].cells):
                table = Table(name, rows[k], rows[k + 1 :])
                return table, _path_column(rows[k].cells, sample, locator)
        # The first files may be missing, and must not then be taken for a title.
        start = next((k for k in above if any(map(FILE_NAME.search, rows[k].cells))), index)
        header = next((rows[k] for k in reversed(above) if k < start), None)
        if header:
            say(f"Line {header.line} of {name} is read as its header.")
        column = _path_column(header.cells if header else [], sample, locator)
        return Table(name, header, rows[start:]), column
    return None


def is_by_chance(table: Table, column: int, locator: Locator) -> bool:
    """Whether some numbers or words merely happen to be the names of a few files nearby."""
    cells = table.cells(column)[:: len(table.rows) // _SEARCHED_ROWS + 1]
    if any(map(FILE_NAME.search, cells)):
        return False
    matching = [cell for cell in cells if locator.find(cell)]
    return len(matching) <= len(cells) / 2 or len(set(matching)) < len(cells) / _MOST_ROWS_A_FILE


def located(locator: Locator, written: str, split: str, place: str, skip: bool) -> epath.Path:
    """The one file that a cell means. With `skip`, a missing one is left for decoding to skip."""
    found = locator.find(written)
    if len(found) > 1:  # each split's folder may count from 0
        found = [x for x in found if folder_split(x, locator.roots[0]) == split] or found
    if not found and skip:
        return locator.roots[0] / written
    if not found:
        raise CapsjaxError(
            f"{place}: there is no {locator.kind.noun} '{written}' in {locator.roots[0]}.\n"
            "Mend or remove the row, or pass --skip_unreadable."
        )
    if len(found) > 1:
        raise CapsjaxError(f"{place}: '{written}' could be {found[0]} or {found[1]}. Say which.")
    return found[0]


def folder_split(path: epath.Path, root: epath.Path) -> str | None:
    """The split that the folders between `root` and a file mention."""
    folders = str(path.parent)
    return split_within(folders[len(str(root)) :]) if folders.startswith(f"{root}/") else None


def _path_column(titles: list[str], rows: list[Row], locator: Locator) -> int:
    """Row numbers and labels can look like files' names, so the header has the first say."""

    def likeness(column: int) -> tuple:
        title = titles[column] if column < len(titles) else ""
        cells = [row.cells[column] for row in rows if column < len(row.cells)]
        files = {path for cell in cells for path in locator.find(cell)}
        is_mask = any(re.search("mask|label|seg", x.lower()) for x in (word(title), *cells[:1]))
        is_named = bool(title) and not names_labels(title)
        return (
            bool(files),
            names_paths(title),
            is_named,
            len(files),
            not is_mask,
            len("".join(cells)),
        )

    return max(range(min(len(rows[0].cells), _SEARCHED_COLUMNS)), key=likeness)
