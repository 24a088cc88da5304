"""Labels that are Python's values. These are exact, so each different value is a class."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from PIL import Image, ImageOps

from capsjax.data.labelled import BLANK, Labelled, listed, natural_order
from capsjax.data.numbers import is_number
from capsjax.data.readers import arrays, objects
from capsjax.data.readers.objects import is_missing, is_pandas
from capsjax.data.readers.options import Options
from capsjax.data.tables import findings
from capsjax.data.tables.columns import names_labels
from capsjax.data.tables.paths import FILE_NAME
from capsjax.errors import CapsjaxError

Scalar = bool | int | float | str
_NAME = "`labels`"


class Labels(NamedTuple):
    """A user's labels.

    Attributes:
        rows: for each example, its values, its row of numbers, its mask, or None if it has none.
        titles: the names of their columns if they are numbers, and else of their classes.
        columns: the user's own names for the columns.
        categories: in order, if they are categorical.
    """

    rows: list[Any]
    titles: Sequence[str] = ()
    columns: Sequence[Scalar] = ()
    categories: Sequence[Scalar] = ()


def read(given: Any, options: Options) -> Labels:
    """Whether they are classes, amounts or masks is for the tasks to tell."""
    if is_pandas(given, "DataFrame") and given.shape[1] == 1:
        given = given.iloc[:, 0]
    columns = _columns(given)
    entries = objects.sequence_of(given, "labels")
    if _are_masks(entries):
        return Labels([_mask(entry, f"labels[{index}]") for index, entry in enumerate(entries)])
    entries = entries.tolist() if isinstance(entries, np.ndarray) else entries
    entries = _with_lists(entries, options)
    rows = [_cells(entry, options.label_separators) for entry in entries]
    if columns[1:] and findings.are_findings({str(x) for row in rows for x in row}):
        rows = [tuple(findings.as_number(x) if type(x) is str else x for x in row) for row in rows]
    categories = list(map(scalar, getattr(getattr(given, "dtype", None), "categories", ())))
    titles = list(map(name_of, columns))
    if categories or any(isinstance(x, Set) for x in entries) or _are_names(rows, titles, options):
        # With the classes as their titles, no task takes them for amounts.
        kept = [_present(row) for row in rows]
        names = sorted({str(x) for row in kept for x in row or ()})
        return Labels(kept, names, columns, categories)
    width = max(map(len, rows))
    if len(columns) < width:  # one column of lists names none of their places
        titles, columns = [], []
    if width > 1 and {x for row in rows for x in row} - {0, 1} in ({None}, {-1}, {-1, None}):
        flags = (None if row == (None,) else np.array(row, np.float64) for row in rows)
        return Labels(list(flags), titles, columns)  # findings, some of which are unknown
    whole = (None if None in row else np.array(row) if row[1:] else row for row in rows)
    return Labels(list(whole), titles, columns)


def as_classes(found: Labelled, labels: Labels, options: Options) -> Labelled:
    """`found`, whose labels are among the `rows` of `labels`, with the names of classes."""
    first = found.labels[0]
    if isinstance(first, epath.Path) or np.ndim(first) > 1:
        raise CapsjaxError("The labels are masks, which are for --task=segmentation.")
    if isinstance(first, np.ndarray):
        known = options.class_names if len(options.class_names) == len(first) else ()
        titles = list(labels.titles or known)
        numbers = np.stack(found.labels).astype(np.float64)
        is_partial = findings.are_partly_known(numbers)
        rows, titles = arrays.class_labels([numbers > 0 if is_partial else numbers], titles, _NAME)
        values = dict(zip(titles, labels.columns or range(len(first)), strict=True))
        found = dataclasses.replace(found, labels=rows, class_names=titles, label_values=values)
        if is_partial:
            return findings.of_array(found, numbers, titles, options)
        told = found.is_multi_label and options.missing_labels is None
        return found.telling(missing_labels=findings.UNKNOWN) if told else found
    values = _by_name(value for row in found.labels for value in row)
    fractions = [x for x in values.values() if isinstance(x, float) and not x.is_integer()]
    if fractions and 2 * len(values) > len(found.labels) and not options.class_names:
        raise CapsjaxError(
            f"The labels, such as {fractions[0]}, hardly repeat, so they are no classes. To "
            "predict them as numbers, pass --task=regression."
        )
    categories = list(map(name_of, labels.categories))
    if unused := set(categories) - values.keys():
        found = found.passing_over(f"the categories {listed(unused)}, which no example has")
    return dataclasses.replace(
        found,
        labels=[tuple(dict.fromkeys(map(name_of, row))) for row in found.labels],
        class_names=[name for name in categories if name in values],
        label_values=values,
    )


def groups_of(given: Any) -> list[str]:
    """The name of each example's group, or an empty one."""
    entries = objects.sequence_of(given, "groups")
    rows = (_present(_cells(entry, None)) or () for entry in entries)
    return [", ".join(name_of(x) for x in row if x != "") for row in rows]


def scalar(value: Any) -> Any:
    """As JSON can hold it, with None for what is missing."""
    if hasattr(value, "item"):  # NumPy's, JAX's or PyTorch's
        value = value.item()
    if is_missing(value):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if type(value) in (bool, int, float, str) else str(value)


def name_of(value: Scalar) -> str:
    """That of its class, as the same label has in a file.

    >>> [name_of(x) for x in (7, 7.0, 0.5, True, "007", "")]
    ['7', '7', '0.5', 'True', '007', '(blank)']
    """
    return str(int(value) if isinstance(value, float) and value.is_integer() else value) or BLANK


def _columns(given: Any) -> list[Scalar]:
    if is_pandas(given, "DataFrame"):
        return list(map(scalar, given.columns))
    return [scalar(given.name)] if is_pandas(given, "Series") and given.name is not None else []


def _with_lists(entries: list, options: Options) -> list:
    """A table that pandas has read still has its lists as text."""
    written = [x for x in entries if not is_missing(x)]
    lists = findings.lists_in(set(written), options) if all(type(x) is str for x in written) else {}
    if all(is_number(x) for each in lists.values() for x in each):
        numbers = {cell: [float(x) for x in each] for cell, each in lists.items()}
        if len(set(map(len, numbers.values()))) == 1:
            return [numbers.get(x) for x in entries]
    return [lists.get(x) for x in entries] if lists else entries


def _cells(entry: Any, separators: str | None) -> tuple:
    if isinstance(entry, str) and separators:
        parts = map(str.strip, re.split(f"[{re.escape(separators)}]", entry))
        return tuple(filter(None, parts))
    if isinstance(entry, Mapping):
        raise CapsjaxError("Each label must be a value or a list of values, not a dict.")
    if isinstance(entry, Set):
        return tuple(sorted(map(scalar, entry), key=natural_order))
    if isinstance(entry, list | tuple):
        return tuple(map(scalar, entry))
    if getattr(entry, "ndim", 0):
        return tuple(map(scalar, objects.array_of(entry, "a label").ravel().tolist()))
    return (scalar(entry),)


def _present(row: tuple) -> tuple | None:
    """An empty row has none of the classes, but one of missing values has no label."""
    return tuple(x for x in row if x is not None) or (None if row else ())


def _are_names(rows: list[tuple], titles: list[str], options: Options) -> bool:
    """Whether the rows list their classes, and are not columns of numbers."""
    widths = {len(row) for row in rows if row != (None,)}
    cells = {cell for row in rows for cell in row}
    if len(widths) > 1 or 0 in widths or any(isinstance(cell, str) for cell in cells):
        return True
    may_list = options.multi_label or (titles[1:] and all(map(names_labels, titles)))
    return bool(may_list) and not cells <= {0, 1, None}


def _by_name(values: Iterable[Scalar]) -> dict[str, Scalar]:
    named: dict[str, Scalar] = {}
    for value in values:
        if isinstance(value, float) and math.isinf(value):
            raise CapsjaxError(f"The labels hold {value}. Write NaN or None for a missing one.")
        if (other := named.setdefault(name_of(value), value)) != value:
            raise CapsjaxError(f"The labels hold both {other!r} and {value!r}. Write them one way.")
    return named


def _are_masks(entries: np.ndarray | list) -> bool:
    first = next((x for x in entries if not is_missing(x)), None)
    if isinstance(first, str):
        return bool(FILE_NAME.search(first)) and any(
            isinstance(x, str) and objects.existing(x) for x in entries[:3]
        )
    if isinstance(first, list | tuple):
        return any(isinstance(x, list | np.ndarray) for x in first)
    return isinstance(first, os.PathLike | Image.Image) or getattr(first, "ndim", 0) > 1


def _mask(entry: Any, name: str) -> epath.Path | np.ndarray | None:
    if is_missing(entry):
        return None
    if isinstance(entry, str | os.PathLike):
        if not (path := objects.existing(entry)):
            raise CapsjaxError(f"There is no mask '{entry}', which {name} names.")
        return path
    if isinstance(entry, Image.Image):
        entry = ImageOps.exif_transpose(entry)
        entry = entry.convert({"1": "L", "LA": "RGBA"}.get(entry.mode, entry.mode))
    return objects.array_of(entry, name)
