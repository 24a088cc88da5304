"""Data that are already in Python, read as the same data in files would be."""

import dataclasses
import math
import os
from typing import Any

import numpy as np
from PIL import Image

from capsjax.console import counted
from capsjax.data.labelled import IMAGES, Account, Files, FileType, Found, Labelled
from capsjax.data.readers import arrays, objects, values
from capsjax.data.readers.objects import COLOURS, SOURCE, is_pandas
from capsjax.data.readers.options import NO_COLUMN, Options
from capsjax.data.tables import cells, frames, inline
from capsjax.errors import CapsjaxError

_OF_FRAMES = ("label_column", "text_column", "input_columns", "categories", "split_column")


@dataclasses.dataclass(frozen=True, eq=False)
class InMemory:
    """A user's examples, which are never changed.

    Attributes:
        data: an array; a list or a Series of arrays, pictures, texts or paths; or a DataFrame.
        labels: for each example a class, several, some numbers or a mask. Or a column's name.
        groups: for each example its patient or the like, whom no split parts. Or a column's name.
    """

    data: Any
    labels: Any = None
    groups: Any = None


def read(given: InMemory, kind: FileType, options: Options) -> Found:
    """The examples that have labels."""
    is_one = np.isscalar(given.labels) or getattr(given.labels, "shape", None) == ()
    if is_one and options.class_names and not is_pandas(given.data, "DataFrame"):
        # A trained run may be scored on a single example.
        given = InMemory(_as_row(given.data, options, [given.data]), [given.labels])
    is_frame = is_pandas(given.data, "DataFrame")
    if is_frame:
        given, options = _with_columns_named(given, options)
    elif given.labels is None:
        raise CapsjaxError("There are no `labels`. Pass one for each example.")
    _check_they_line_up(given)
    if is_frame:
        try:
            labelled, labels = frames.read(given.data, given.labels, kind, options)
        except CapsjaxError as error:  # a caller in Python has other names for these
            text = str(error).replace("--label_column", "--labels")
            error.args = (text.replace("--group_column", "--groups"),)
            raise
    else:
        labels = values.read(given.labels, options)
        labelled = _examples(given.data, labels, kind, options)
    labelled = dataclasses.replace(labelled, labels=labels.rows, class_names=labels.titles)
    if given.groups is not None:
        labelled = dataclasses.replace(labelled, groups=values.groups_of(given.groups))
        labelled = labelled.telling(group_column="groups")
    kept = np.flatnonzero([row is not None for row in labels.rows])
    if not len(kept):
        raise CapsjaxError("Every label is missing.")
    if lacking := len(labels.rows) - len(kept):
        labelled = labelled.only(kept).passing_over(f"{counted(lacking, 'example')} with no label")

    def as_classes() -> Labelled:
        named = values.as_classes(labelled, labels, options)
        if not is_frame:
            return named
        places = [f"the DataFrame, row {k}" for k in kept]
        exact = options._replace(missing_labels=options.missing_labels or ())
        return cells.merged(named, named.labels, places, exact)  # it may have a row a label

    return Found(labelled.not_reading("encoding"), as_classes)


def unlabelled(
    data: Any, kind: FileType, options: Options, shape: tuple[int, ...]
) -> Files | np.ndarray:
    """Examples, or just one, for a run whose input accepts `shape`. They are not yet resized.

    A `shape` of one side is that of text, and a side of 0 may have any length.
    """
    is_text = len(shape) == 1
    options = options._replace(input="text") if is_text else options
    is_one = isinstance(data, str | bytes | os.PathLike | Image.Image)
    data = [data] if is_one else _as_row(data, options, data)
    if is_pandas(data, "DataFrame") and len(data):
        data = frames.unlabelled(data, kind, options, shape)
    examples = objects.examples_of(_joined_texts(data), kind, options)
    if not len(examples):
        return np.zeros(0, object) if is_text else np.zeros((0, *shape), _type_of(data))
    if isinstance(examples, Files) or is_text:
        return examples
    if examples.dtype == object:
        raise CapsjaxError(
            f"This run takes {kind.noun}s, and '{examples[0][:60]}' names no file of one."
        )
    is_listed = isinstance(data, list | tuple) and isinstance(data[0], np.ndarray)
    examples = _for_shape(examples, options.layout, shape, is_listed)
    if kind.noun == IMAGES.noun and _only_fit_as_pictures(examples, shape):
        return objects.one_by_one(list(examples), kind, "NHWC")
    return examples


def _with_columns_named(given: InMemory, options: Options) -> tuple[InMemory, Options]:
    """Names of columns go from `labels` and `groups` to the options."""
    frame, labels, groups = given.data, given.labels, given.groups
    is_short = isinstance(labels, list) and 0 < len(labels) < len(frame)
    if is_short and all(isinstance(x, str) and x in frame.columns for x in labels):
        labels = ",".join(labels)
    if isinstance(labels, str | int):
        labels, options = None, options._replace(label_column=str(labels))
    elif labels is not None:
        options = options._replace(label_column=None)
    if isinstance(groups, str | int):
        groups, options = None, options._replace(group_column=str(groups))
    elif groups is not None:
        options = options._replace(group_column=NO_COLUMN)
    return InMemory(frame, labels, groups), options


def _check_they_line_up(given: InMemory) -> None:
    if not (count := _length(given.data, "data")):
        raise CapsjaxError("`data` is empty.")
    for name, other in (("labels", given.labels), ("groups", given.groups)):
        if other is not None and (length := _length(other, name)) != count:
            raise CapsjaxError(f"`data` has {counted(count, 'example')}, but `{name}` {length:,}.")
        if all(is_pandas(x, "Series", "DataFrame") for x in (given.data, other)):
            ours, theirs = given.data.index, other.index
            if not ours.equals(theirs) and set(ours) == set(theirs):
                raise CapsjaxError(
                    f"`{name}` has the index of `data` in another order. To pair them by that, "
                    f"pass {name}.loc[data.index], and by position {name}.to_numpy()."
                )


def _length(given: Any, name: str) -> int:
    return len(given if is_pandas(given, "DataFrame") else objects.sequence_of(given, name))


def _examples(data: Any, labels: values.Labels, kind: FileType, options: Options) -> Labelled:
    first = labels.rows[0]
    masks = (len(labels.rows), *first.shape) if isinstance(first, np.ndarray) else ()
    found = objects.examples_of(_joined_texts(data), kind, options)
    examples, layout = objects.stored(found, options, masks)
    what = "an array" if layout else "a list of texts"
    what = f"a list of {kind.noun}s" if isinstance(examples, Files) else what
    told = {"group_column": options.group_column or NO_COLUMN}
    account = Account(f"{what} in memory", settings=told, unread=_OF_FRAMES)
    return Labelled(examples, (), ["train"] * len(examples), layout=layout, account=account)


def _joined_texts(data: Any) -> Any:
    """A list of pairs of texts, as a table's two columns would be read."""
    are_pairs = isinstance(data, list) and all(
        isinstance(x, tuple) and all(isinstance(text, str) for text in x) for x in data
    )
    return list(map(inline.BETWEEN_TEXTS.join, data)) if are_pairs else data


def _as_row(data: Any, options: Options, otherwise: Any) -> Any:
    """A DataFrame of one row, if `data` is a Series whose index names columns and not examples."""
    names = {x for x in data.index if isinstance(x, str)} if is_pandas(data, "Series") else set()
    wanted = options.named_inputs
    is_a_row = names & {*wanted, options.text_column, *str(options.text_column).split(",")} or (
        names and len(wanted) > 1
    )
    return data.to_frame().T.infer_objects() if is_a_row else otherwise


def _type_of(empty: Any) -> Any:
    is_numeric = isinstance(empty, np.ndarray) and empty.dtype.kind in "iuf"
    return empty.dtype if is_numeric else np.float32


def _for_shape(
    array: np.ndarray, layout: str | None, shape: tuple[int, ...], is_batch: bool
) -> np.ndarray:
    """In the stored order of axes. A picture may have another size, and may come alone."""
    if shape[0] == 1 and len(shape) == 3:  # a signal, or a row of a table
        array = array[:, None] if array.ndim == 1 and math.prod(shape) == 1 else array
        layout = arrays.COLUMNS if shape[1] == 1 else layout
    elif array.ndim < 3 and array.shape[-1] == math.prod(shape):  # a table's rows of pixels
        array = array.reshape(-1, *(np.roll(shape, 1) if layout == "NCHW" else shape))
    elif array.ndim == len(shape) and not is_batch and array.shape[-1] in (shape[-1], *COLOURS):
        array = array if shape[0] and arrays.fitting(array, layout, shape) else array[None]
    if found := arrays.fitting(array, layout, shape):
        return arrays.as_examples(*found, SOURCE)
    if len(shape) == 3 and shape[0] != 1 and array.ndim in (2, 3, 4):
        is_alone = array.ndim == 2 or (array.ndim == 3 and len(array) == shape[-1] and not is_batch)
        batch = array[None] if is_alone else array
        layout = "NHW" if batch.ndim == 3 else arrays.guess_layout(batch.shape)
        return arrays.as_examples(batch, layout, SOURCE)
    sides = ", ".join(str(side or "any") for side in shape if side != 1) or "1"
    raise CapsjaxError(f"This run takes [N, {sides}], but `data` has the shape {array.shape}.")


def _only_fit_as_pictures(examples: np.ndarray, shape: tuple[int, ...]) -> bool:
    """An input resizes only arrays of bytes, but pictures of any depth."""
    own = examples.shape[1:]
    fits = all(side in (0, n) for side, n in zip(shape, own, strict=True))
    are_resized = examples.dtype == np.uint8 and own[-1] < 4 and shape[0]
    return not (fits or are_resized) and own[-1] in COLOURS and shape[-1] in (1, 3)
