"""A pandas DataFrame, whose columns play the parts that they would in a table's file."""

import dataclasses
import math
import os
from typing import Any

import numpy as np
from PIL import Image

from capsjax.data.labelled import FileType, Labelled, listed
from capsjax.data.readers import arrays, objects, values
from capsjax.data.readers.options import Options
from capsjax.data.tables import features, inline, table
from capsjax.data.tables.columns import Table, names_labels, word
from capsjax.data.tables.delimited import Row
from capsjax.errors import CapsjaxError


@dataclasses.dataclass(frozen=True)
class Frame(Table):
    """Only the cells that are asked for become text. A row's `line` is its position."""

    frame: Any = None

    @classmethod
    def of(cls, frame: Any, has_labels: bool) -> "Frame":
        """The frame's index is not read."""
        header, rows = Row(0, list(map(str, frame))), [Row(k, []) for k in range(len(frame))]
        return cls("the DataFrame", header, rows, has_labels=has_labels, frame=frame)

    def cells(self, column: int, most: int | None = None) -> list[str]:
        chosen = self.frame.iloc[:, column].iloc[[row.line for row in self.rows[:most]]]
        return list(map(_as_written, chosen.tolist()))

    def place(self, row: Row) -> str:
        return f"{self.name}, row {row.line}"

    def named(self, wanted: str, flag: str) -> list[int]:
        return [self.titles.index(wanted)] if wanted in self.titles else super().named(wanted, flag)

    def is_numeric(self, column: int) -> bool:
        """Whether the column's type is one of real numbers."""
        return self.frame.iloc[:, column].dtype.kind in "biuf"

    def is_categorical(self, column: int) -> bool:
        return self.frame.iloc[:, column].dtype.name == "category"

    def numbers(self, column: int) -> np.ndarray | None:
        if not self.is_numeric(column):
            return None
        return self.frame.iloc[:, column].to_numpy(np.float64, na_value=math.nan)


def read(data: Any, given: Any, kind: FileType, options: Options) -> tuple[Labelled, values.Labels]:
    """The examples, and their labels: those `given`, or else the frame's own."""
    frame = Frame.of(data, has_labels=given is None)
    if given is not None:
        options = options._replace(label_column=",".join(_copies(frame, given)) or None)
    held = _example_columns(frame, kind, options)
    if held[1:] or options.text_column or not _holds_wholes(frame, held[0], kind):
        part = table.of_cells(frame, held, options)
    else:
        wholes = objects.examples_of(data.iloc[:, held[0]], kind, options)
        stored, layout = objects.stored(wholes, options)
        what = f"the examples in '{frame.title(held[0])}'"
        part = table.part_of(frame, held, stored, what, options)
        part = part._replace(labelled=dataclasses.replace(part.labelled, layout=layout))
    labelled, examples = part.labelled, part.labelled.inputs
    if given is None:
        given = data.iloc[:, part.label_columns]
        labelled = labelled.telling(label_column=",".join(labelled.class_names))
    labels = values.read(given, options)
    titles = tuple(map(frame.title, part.example_columns))
    if isinstance(examples, np.ndarray) and examples.dtype == object:
        labelled = labelled.telling(text_column=",".join(titles))
    elif isinstance(examples, np.ndarray):
        labelled = labelled.telling(input_columns=titles)
    titled = labelled.class_names or list(map(str, labels.columns))
    labelled = dataclasses.replace(labelled, labels=labels.rows, class_names=titled)
    return table.grouped(labelled, [part], options), labels


def unlabelled(data: Any, kind: FileType, options: Options, shape: tuple[int, ...]) -> Any:
    """The columns that a run takes, as something that `objects.examples_of` reads."""
    frame, options = Frame.of(data, has_labels=False), options._replace(label_column=None)
    held = list(range(len(frame.titles)))
    # A run that was trained on an array knows no names, and takes the columns as they come.
    is_whole = len(held) == math.prod(shape) and all(map(frame.is_numeric, held))
    if options.named_inputs or options.text_column or not is_whole:
        held = _example_columns(frame, kind, options)
    if options.input == "text":
        return inline.texts(frame, *held) if held[1:] else data.iloc[:, held[0]]
    if held[1:] or options.layout == arrays.COLUMNS:
        return features.measurements(frame, held, options)
    return data.iloc[:, held[0]]


def _as_written(value: Any) -> str:
    """Booleans are numbers, as those of `get_dummies` are meant to be."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, np.ndarray | list):  # which is slow to print
        return "array"
    return "" if objects.is_missing(value) else str(value).strip()


def _copies(frame: Frame, labels: Any) -> list[str]:
    """The columns that the labels were taken from, which would give the answer away."""
    if objects.is_pandas(labels, "Series"):
        labels = labels.to_frame()
    if objects.is_pandas(labels, "DataFrame"):
        own = dict(labels.items())
        return [str(name) for name, x in frame.frame.items() if name in own and x.equals(own[name])]
    written = list(map(_as_written, objects.sequence_of(labels, "labels")))
    words = (k for k in range(len(frame.titles)) if not frame.is_numeric(k))
    return [frame.title(k) for k in words if frame.cells(k) == written]


def _example_columns(frame: Frame, kind: FileType, options: Options) -> list[int]:
    if said := inline.said_columns(frame, options):
        return said
    labels = frame.named(options.label_column, "label_column") if options.label_column else []
    others = [k for k in range(len(frame.titles)) if k not in labels]
    likeliest = sorted(others, key=lambda k: _names_masks(frame.titles[k]))
    whole = (k for k in likeliest if options.input != "text" and _holds_wholes(frame, k, kind))
    if (column := next(whole, None)) is not None:
        return [column]
    if len(others) == 1 and (labels or not frame.has_labels):
        return others
    fewest = 2 if frame.has_labels and not labels else 1
    for least in (arrays.FEWEST_STEPS, fewest):
        if held := [k for k in inline.likely_columns(frame, options, least) if k in others]:
            return held
    raise CapsjaxError(
        f"Cannot tell which of the DataFrame's columns, {listed(frame.titles)}, hold the examples "
        "and which the labels. Name them with --input_columns or --text_column, and --label_column."
    )


def _names_masks(title: str) -> bool:
    return names_labels(title) or any(x in word(title) for x in ("mask", "label", "seg"))


def _holds_wholes(frame: Frame, column: int, kind: FileType) -> bool:
    """Whether each of its cells is an example by itself: a path, a picture or an array."""
    if frame.is_numeric(column):
        return False
    first = next(iter(frame.frame.iloc[:, column].dropna()), None)
    if isinstance(first, str):
        return objects.are_paths(frame.cells(column), kind)
    return isinstance(first, os.PathLike | Image.Image) or getattr(first, "ndim", 0) > 0
