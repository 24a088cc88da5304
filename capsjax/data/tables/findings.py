"""Labels that say yes, no or nothing of each class: in a column for each, or in a cell's list."""

import dataclasses
import math
import re
from collections.abc import Collection

import numpy as np

from capsjax.console import counted
from capsjax.data.labelled import BLANK, Labelled
from capsjax.data.numbers import amount, has_decimals, is_number
from capsjax.data.readers.names import may_be_missing
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError

FLAGS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "x"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", ""), False),
}
UNKNOWN = (BLANK, "-1")
"""The cells that say nothing, in a table that says no by 0."""
_SPELLINGS = {"y": "1", "✓": "1", "✔": "1", "n": "0", "uncertain": "?", "unknown": "?", "u": "?"}
_LIST = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}|set\(\)")
_CALL = re.compile(r"\b(?:np\.\w+|array|tensor|list)\(([^()]*?)(?:, *(?:dtype|device)=[^()]*)?\)")
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")


def are_findings(cells: Collection[str]) -> bool:
    """Whether each of these different cells is a yes, a no, −1, or a lack of an answer."""
    return all(x in FLAGS or x == "-1" or may_be_missing(x) for x in map(_spelt, cells))


def as_classes(
    found: Labelled, classes: list[str], options: Options
) -> tuple[Labelled, np.ndarray]:
    """From a cell for each class. Gives the examples of which anything is known, and their places.

    Where 0 says no, −1 and an empty cell say nothing. Without it, they are how the table says no.
    """
    spelt = {cell: _spelt(cell) for cell in {cell for row in found.labels for cell in row}}
    rows = [[spelt[cell] for cell in row] for row in found.labels]
    written, missing = set(spelt.values()), options.missing_labels
    if missing is None:
        has_noes = any(FLAGS.get(x) is False for x in written - {""})
        is_one_hot = all(sum(FLAGS.get(x, False) for x in row) == 1 for row in rows)
        missing = UNKNOWN if has_noes else (BLANK,) if "-1" in written else ()
        if is_one_hot and "-1" not in written and not options.multi_label:
            missing = ()
    silent = {x for x in written if x not in FLAGS and x not in ("-1", "-")}
    silent |= {"" if x == BLANK else _spelt(x) for x in missing}
    pairs = [list(zip(classes, row, strict=True)) for row in rows]
    unknown = [tuple(name for name, x in row if x in silent) for row in pairs]
    labels = [tuple(name for name, x in row if FLAGS.get(x)) for row in pairs]
    found = dataclasses.replace(found, labels=labels, class_names=classes, unknown=unknown)
    kept = np.flatnonzero([len(names) < len(classes) for names in unknown])
    if not len(kept):
        raise CapsjaxError("Every label is missing.")
    if lacking := len(rows) - len(kept):
        found = found.only(kept).passing_over(f"{counted(lacking, 'example')} with no label")
    if count := sum(map(len, found.unknown)):
        found = found.passing_over(
            f"{counted(count, 'unknown label')}, in the loss and in every figure (if they mean "
            "no, pass --missing_labels='')"
        )
    return found.telling(missing_labels=missing), kept


def are_partly_known(rows: np.ndarray) -> bool:
    """Whether an array has a column for each class, and −1 or NaN among its ones and zeros."""
    if rows.ndim != 2 or rows.shape[1] < 2 or rows.dtype.kind not in "if":
        return False
    is_unknown = np.isnan(rows) | (rows == -1)
    return bool(is_unknown.any() and np.isin(rows[~is_unknown], (0, 1)).all())


def of_array(found: Labelled, rows: np.ndarray, classes: list[str], options: Options) -> Labelled:
    """`as_classes`, for `rows` that `are_partly_known`."""
    cells = [tuple("" if math.isnan(x) else f"{x:g}" for x in row) for row in rows.tolist()]
    return as_classes(dataclasses.replace(found, labels=cells), classes, options)[0]


def as_number(cell: str) -> int | None:
    """One of the cells that `are_findings`, as an array would have it."""
    spelt = _spelt(cell)
    return int(FLAGS[spelt]) if spelt and spelt in FLAGS else -1 if spelt == "-1" else None


def lists_in(cells: Collection[str], options: Options) -> dict[str, list[str]]:
    """The items of each cell, if all are lists as Python, NumPy, JSON or a database prints them.

    >>> lists_in(["['a, b', 'c']", "[0. 1.]", "{d,e}", "[]", ""], Options())
    {"['a, b', 'c']": ['a, b', 'c'], '[0. 1.]': ['0', '1'], '{d,e}': ['d', 'e'], '[]': []}
    """
    bare = {x: _CALL.sub(r"\1", x) for x in cells if not may_be_missing(x)}
    written = bare.values()
    are_meant = options.tidy_tables and options.label_separators != ""
    if not (are_meant and all(map(_LIST.fullmatch, written))):
        return {}
    if all(cell[0] == "(" and "," not in cell for cell in written):  # (a), or a negative amount
        return {}
    if all(cell[0] == "(" and is_number(cell[1:-1]) for cell in written):
        return {}
    return {cell: _items(x.removeprefix("set")[1:-1]) for cell, x in bare.items()}


def spread(labelled: Labelled, options: Options) -> Labelled:
    """With a column for each place, if every label is a row of as many flags or numbers."""
    if len(labelled.class_names) != 1 or not options.tidy_tables or options.label_separators == "":
        return labelled
    cells = {cell for (cell,) in labelled.labels if not may_be_missing(cell)}
    lists = lists_in(cells, options)
    rows = lists or {cell: re.split(r" *[;|] *|, *| +", cell) for cell in cells}
    widths, items = set(map(len, rows.values())), {x for row in rows.values() for x in row}
    if len(widths) != 1 or (width := widths.pop()) < 2:
        return labelled
    are_flags = {_spelt(x) for x in items} <= {"0", "1", "-1", "true", "false", "nan"}
    if are_flags and (lists or not all(map(is_number, cells))):  # as 0,1 is
        titles = list(options.class_names if len(options.class_names) == width else ())
        titles = titles or [str(k) for k in range(width)]
    elif all(map(is_number, items)) and (
        lists or (all(";" in cell for cell in cells) and any(map(has_decimals, items)))
    ):
        titles = [f"{labelled.class_names[0]}_{k}" for k in range(width)]
    else:
        return labelled
    labels = [tuple(rows.get(cell, ["nan"] * width)) for (cell,) in labelled.labels]
    return dataclasses.replace(labelled, labels=labels, class_names=titles)


def _items(inside: str) -> list[str]:
    if not re.sub(r"np\.str_|[\s,()]", "", _QUOTED.sub("", inside)):
        return [_unescaped(single or double) for single, double in _QUOTED.findall(inside)]
    are_numbers = all(map(is_number, inside.split()))
    parts = inside.split() if are_numbers and "," not in inside else inside.split(",")
    return [re.sub(r"(?<=\d)\.$", "", x.strip().strip("'\"")) for x in parts if x.strip()]


def _unescaped(text: str) -> str:
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), text)
    return (
        re.sub(r"\\(.)", r"\1", text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )


def _spelt(cell: str) -> str:
    text, found = cell.lower(), amount(cell)
    if found and not found[1] and len(parts := re.split("[.,]", found[0])) < 3:
        text = f"{float('.'.join(parts)) + 0:.15g}"
    return _SPELLINGS.get(text, text)
