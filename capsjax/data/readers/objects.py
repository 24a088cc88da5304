"""Examples that are Python's objects: arrays, pictures, strings and paths, alone or in lists."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from operator import attrgetter
from typing import Any

import numpy as np
from etils import epath
from PIL import Image

from capsjax.data import gaps
from capsjax.data.formats import deep, images
from capsjax.data.labelled import IMAGES, Files, FileType, NothingFound
from capsjax.data.readers import arrays
from capsjax.data.readers.options import Options
from capsjax.data.scans import volumes
from capsjax.data.tables import inline
from capsjax.data.tables.paths import FILE_NAME
from capsjax.errors import CapsjaxError
from capsjax.storage.files import as_path

SOURCE = "`data`"
COLOURS = (1, 3, 4)
"""The channels that a picture may have."""
_SAMPLED = 50


def is_pandas(value: Any, *classes: str) -> bool:
    """Whether it is of one of those classes, which it cannot be if pandas was never imported."""
    pandas = sys.modules.get("pandas")
    return bool(pandas) and isinstance(value, tuple(attrgetter(x)(pandas) for x in classes))


def is_missing(value: Any) -> bool:
    """None, NaN, or what pandas has for those."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def sequence_of(given: Any, name: str) -> np.ndarray | list:
    """An array of numbers, or else a list with an entry for each example."""
    sort = type(given).__name__
    if hasattr(given, "toarray"):
        raise CapsjaxError(f"`{name}` is sparse. Make an array of it with .toarray().")
    if isinstance(given, Iterator | Set | Mapping):
        raise CapsjaxError(
            f"`{name}` must be an array, a list or a pandas object, with an entry for each "
            f"example in order, not a {sort}."
        )
    if is_pandas(given, "Series", "Index", "api.extensions.ExtensionArray"):
        is_plain = isinstance(given.dtype, np.dtype) and given.dtype.kind in "biuf"
        return given.to_numpy() if is_plain else given.tolist()
    if isinstance(given, Sequence) and not isinstance(given, str | bytes):
        return list(given)
    if not hasattr(given, "__array__") or not (array := array_of(given, f"`{name}`")).ndim:
        raise CapsjaxError(f"`{name}` must have an entry for each example, but is one {sort}.")
    if array.dtype.kind not in "OUST":
        return array
    return (array.ravel() if array.shape[1:] == (1,) else array).tolist()


def array_of(value: Any, name: str) -> np.ndarray:
    """It shares the memory of `value` where it can. What is masked becomes NaN."""
    if isinstance(value, np.ma.MaskedArray) and value.mask.any() and value.dtype.kind in "biuf":
        return np.ma.filled(value.astype(np.float64), math.nan)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # uneven rows, or a tensor on a GPU
        raise CapsjaxError(f"Cannot make an array of {name}: {error}") from error
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def examples_of(data: Any, kind: FileType, options: Options) -> Files | np.ndarray:
    """Files, or texts `[N]`, or numbers whose axes are still as the user has them."""
    entries = sequence_of(data, "data")
    if isinstance(entries, np.ndarray):
        return gaps.marked(entries) if options.input == "image" else entries
    present = [x for x in entries if not is_missing(x)]
    if present and all(isinstance(x, str | bytes | os.PathLike) for x in present):
        written = ["" if is_missing(x) else _decoded(x) for x in entries]
        if options.input != "text" and are_paths(written, kind):
            return Files(_files(written, kind, options.skip_unreadable), kind.open)
        if not all(isinstance(x, str) for x in written):
            raise CapsjaxError("`data` holds paths, not texts. Pass the files' contents.")
        return inline.as_texts(written)
    if kind.noun == IMAGES.noun and any(isinstance(x, Image.Image) for x in entries):
        return one_by_one(entries, kind, options.layout)
    each = [_numbers(x, f"data[{index}]") for index, x in enumerate(entries)]
    # Pictures of bytes and of floats are on two scales, which stacking would mix.
    if len({(x.shape, x.ndim > 1 and x.dtype == np.uint8) for x in each}) < 2:
        return examples_of(np.array(each), kind, options)
    _check_no_signals([x.shape for x in each], options)
    return one_by_one(each, kind, options.layout, options.input == "image")


def stored(
    examples: Files | np.ndarray, options: Options, labels: tuple[int, ...] = ()
) -> tuple[Files | np.ndarray, str | None]:
    """With any numbers in the stored order of axes, and their layout. `labels` is a shape."""
    if isinstance(examples, Files) or examples.dtype == object:
        return examples, None
    array = examples[:, None] if examples.ndim == 1 else examples
    are_volumes = options.input == "volume"
    layout = options.layout or arrays.layout_of(array, options.input, labels, are_volumes)
    return as_examples(array, layout, SOURCE), layout


def as_examples(batch: np.ndarray, layout: str | None, source: object) -> np.ndarray:
    """`arrays.as_examples`, but in an image NaN marks a pixel with no data."""
    are_images = layout in ("NHW", "NHWC", "NCHW")
    return arrays.as_examples(gaps.marked(batch) if are_images else batch, layout, source)


def are_paths(written: Sequence[Any], kind: FileType) -> bool:
    """Whether strings name files, though some or all of those may be missing."""
    if any(isinstance(x, os.PathLike) for x in written):
        return True
    sample = [x for x in written[:: len(written) // _SAMPLED + 1] if x]
    if sum(bool(FILE_NAME.search(x)) or "/" in x for x in sample) <= len(sample) / 2:
        return bool(sample) and all((path := existing(x)) and kind.matches(path) for x in sample)
    suffixes = (*images.SUFFIXES, *volumes.SUFFIXES)
    return any(map(existing, sample)) or all(x.lower().endswith(suffixes) for x in sample)


def existing(name: str | os.PathLike) -> epath.Path | None:
    """The path, if there is anything there."""
    with contextlib.suppress(OSError, ValueError):  # a text may be no possible name
        if name and (path := as_path(name)).exists():
            return path
    return None


def one_by_one(
    entries: Sequence[Any], kind: FileType, layout: str | None, are_images: bool = False
) -> Files:
    """Examples of different sizes, which are then read as their files would be."""
    examples = {}
    for index, entry in enumerate(entries):
        example, noun = _example(entry, f"data[{index}]", layout, kind, are_images)
        if kind.noun not in (noun, "array"):
            raise NothingFound(f"data[{index}] is of the input '{noun}', not '{kind.noun}'.")
        examples[f"example {index}"] = example

    def open_example(name: str) -> Any:
        return _picture(examples[name]) if kind.noun == IMAGES.noun else examples[name]

    return Files(list(examples), open_example)


def _decoded(name: Any) -> Any:
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def _files(written: Sequence[Any], kind: FileType, skip: bool) -> list[epath.Path]:
    found = list(map(existing, written))
    if None in found and not (skip and any(found)):
        index = found.index(None)
        raise CapsjaxError(
            f"There is no file '{written[index]}', which example {index} names. Mend or remove it, "
            "or pass --skip_unreadable. If these are texts, pass --input=text."
        )
    if not any(path and kind.matches(path) for path in found[:_SAMPLED]):
        raise NothingFound(f"`data` names files such as {written[0]}, which are no {kind.noun}s.")
    return [path or as_path(name) for path, name in zip(found, written, strict=True)]


def _numbers(entry: Any, name: str) -> np.ndarray:
    array = array_of(entry, name)
    if array.dtype.kind in "biufc":
        return array
    values = [math.nan if is_missing(x) else x for x in array.ravel().tolist()]
    if others := [x for x in values if not isinstance(x, int | float | np.number | np.bool_)]:
        raise CapsjaxError(
            f"{name} holds {others[0]!r:.60}, which is no number. The examples must all be "
            "numbers, images, texts or paths."
        )
    return np.array(values, np.float64).reshape(array.shape)


def _check_no_signals(shapes: list[tuple[int, ...]], options: Options) -> None:
    layouts = {options.layout or arrays.guess_layout((1, *shape)) or "" for shape in shapes}
    have_rows = options.input == "image" or any("H" in layout for layout in layouts)
    others = [k for k, shape in enumerate(shapes) if shape != shapes[0]]
    if others and (not have_rows or min(map(len, shapes)) < 2):
        raise CapsjaxError(
            f"data[0] has the shape {shapes[0]} and data[{others[0]}] {shapes[others[0]]}, but "
            "only images and volumes may differ in size. Cut or pad them to one length. If they "
            "are grey images, pass --input=image."
        )


def _example(
    entry: Any, name: str, layout: str | None, kind: FileType, is_image: bool
) -> tuple[Any, str]:
    """One example in the stored order of its axes, and the noun of the input that reads it."""
    if isinstance(entry, Image.Image):
        try:
            entry.load()  # now, as several threads may open it later
        except Exception as error:  # each of Pillow's decoders fails in its own way
            raise CapsjaxError(f"Cannot read the image {name}: {error}.") from error
        if not deep.is_deep(entry):
            return entry, IMAGES.noun
    batch = _numbers(entry, name)[None]
    if not layout or len(layout) != batch.ndim:
        is_thick = min(batch.shape[1:], default=0) > max(COLOURS)
        is_volume = kind.noun == "volume" or (is_thick and not is_image)
        layout = "NHW" if batch.ndim == 3 else arrays.guess_layout(batch.shape, (), is_volume)
    example = as_examples(batch, layout, name)[0]
    if example.ndim == 4:
        return example.astype(np.float32, copy=False), "volume"
    return example, IMAGES.noun


def _picture(example: Image.Image | np.ndarray) -> images.Picture:
    if isinstance(example, Image.Image):
        return images.upright(example)
    if example.shape[-1] == 1:
        return images.in_colours(deep.DeepPicture(example[..., 0]))
    return deep.Bands(example, has_alpha=example.shape[-1] == 4)
