"""Files, folders and data in Python as a run's stored examples."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from capsjax.console import warn
from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import Files, FileType
from capsjax.data.memory import unlabelled
from capsjax.data.pairing import pairing
from capsjax.data.readers import archives
from capsjax.data.readers.options import Options
from capsjax.data.readers.walking import files_below, passed_over
from capsjax.data.tables import table
from capsjax.data.tables import unlabelled as tables
from capsjax.errors import CapsjaxError
from capsjax.inputs import ImageInput, Input
from capsjax.storage.files import as_path

BATCH_SIZE = 128
Sizes = Sequence[tuple[int, ...]]
_ARRAYS = FileType("array", archives.is_array_file, lambda path: None)
_TABLES = FileType("table", tables.is_of_examples, lambda path: None)


class Name(str):
    """What an example is called. It is that string to all who ask no more.

    Attributes:
        identifiers: the cells that identify its row, if it is from a table.
        size: its `(H, W)` before it was resized, if it is an image.
    """

    identifiers: Mapping[str, str]
    size: tuple[int, ...] | None

    @classmethod
    def of(
        cls, name: str, size: tuple[int, ...] | None, identifiers: Mapping[str, str] | None = None
    ) -> "Name":
        """A name with these attributes."""
        named = cls(name)
        named.size, named.identifiers = size, identifiers or {}
        return named


def sizes_of(names: Sequence[str]) -> Sizes | None:
    """Those of the examples that `read_batches` gave these names, if they are images."""
    sizes: list[Any] = [getattr(name, "size", None) for name in names]
    return sizes if all(sizes) else None


def stored_examples(data: Any, input: Input, options: Options) -> tuple[Any, Sizes | None]:
    """Data in Python, or one example, and their sizes if they are images that were resized.

    Those that keep their sizes come as a list.
    """
    if input.preprocessing is None:
        return data, None
    is_stored = isinstance(data, np.ndarray) and data.dtype == np.uint8 and data.ndim == 4
    if is_stored and data.shape[1:] == input.scale.image_shape and options.layout != "NCHW":
        return data, None
    found = unlabelled(data, input.file_type, options, input.accepted_shape)
    if isinstance(found, Files):
        _, examples, sizes = zip(*_read(input, found, skip=False), strict=True)
        return list(examples) if input.keeps_size else np.stack(examples), sizes if all(
            sizes
        ) else None
    if not len(found) or found.shape[1:] == input.scale.image_shape or input.keeps_size:
        return found, None
    return input.conformed(found), [found.shape[1:3]] * len(found)


def in_batches(
    function: Callable[[Any], Any], stored: np.ndarray, most: int, always_full: bool = False
) -> Any:
    """`function` of all the examples. Batches are filled to a power of two, so few are compiled."""
    size = most if always_full else min(most, 1 << max(len(stored) - 1, 0).bit_length())
    parts = []
    for start in range(0, max(len(stored), 1), size):
        batch = stored[start : start + size]
        if len(batch) < size:
            batch = np.pad(batch, [(0, size - len(batch))] + [(0, 0)] * (batch.ndim - 1))
        parts.append(function(batch))
    if len(parts) == 1:
        return jax.tree.map(lambda rows: np.array(rows)[: len(stored)], parts[0])
    return jax.tree.map(lambda *rows: np.concatenate(rows)[: len(stored)], *parts)


def are_places(data: Any, input: Input) -> bool:
    """Whether these are paths. To a run on text, a string is one only if it names a table."""
    if input.preprocessing and len(input.accepted_shape) == 1 and isinstance(data, str):
        return data.lower().endswith(tuple(table.SUFFIXES)) and os.path.isfile(data)
    if isinstance(data, list | tuple) and data:
        return all(isinstance(x, os.PathLike) for x in data)
    return isinstance(data, str | os.PathLike)


def read_batches(
    paths: Sequence[str | os.PathLike], input: Input, options: Options
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Names and examples. A name is a path as it was given, `ARRAYS[INDEX]` or `TABLE:LINE`."""
    kind = input.file_type
    files = [entry for path in paths for entry in _files(os.fspath(path), kind)]
    files = pairing.to_predict(files, kind, options, {os.fspath(x) for x in paths})
    found = False
    for hold_many, group in itertools.groupby(files, lambda x: _holds_many(x[1], kind)):
        names, places = zip(*group, strict=True)
        if hold_many:
            each = (_examples_in(*file, input, options) for file in zip(names, places, strict=True))
            examples: Iterator[tuple[str, np.ndarray]] = itertools.chain.from_iterable(each)
        else:
            read = _read(input, Files(places, kind.open), options.skip_unreadable)
            examples = ((Name.of(names[index], size), x) for index, x, size in read)
        while batch := list(itertools.islice(examples, 1 if input.keeps_size else BATCH_SIZE)):
            found = True
            # Stacking would make a resampled scan forget its own size.
            stacked = batch[0][1][None] if input.keeps_size else np.stack([x for _, x in batch])
            yield [name for name, _ in batch], stacked
    if files and not found:
        raise CapsjaxError(f"None of the {kind.noun}s can be read.")


def _read(input: Input, files: Files, skip: bool) -> Iterator[tuple[int, np.ndarray, Any]]:
    """`input.read`, with the `(H, W)` that each picture came in, or else None."""
    if not isinstance(input, ImageInput) or input.framing:
        return ((index, example, None) for index, example in input.read(files, skip))
    sizes = {}

    def measuring(item: Any) -> Any:
        picture = files.open(item)
        sizes[id(item)] = picture.size[::-1]
        return picture

    items = list(files.items)
    read = input.read(Files(items, measuring), skip)
    return ((index, example, sizes[id(items[index])]) for index, example in read)


def _holds_many(path: epath.Path, kind: FileType) -> bool:
    path = paths_of(path)[0]
    is_collection = archives.is_array_file(path) or path.suffix.lower() in table.SUFFIXES
    return is_collection and not kind.matches(path)


def _examples_in(
    name: str, path: epath.Path, input: Input, options: Options
) -> Iterator[tuple[str, np.ndarray]]:
    if archives.is_array_file(path):
        examples = archives.read_inputs(path, options.layout, input.accepted_shape)
        names = (Name.of(f"{name}[{index}]", examples.shape[1:3]) for index in range(len(examples)))
        yield from zip(names, input.conformed(examples), strict=True)
        return
    for rows in tables.read(path, input.file_type, options, len(input.accepted_shape) == 1):
        if isinstance(files := rows.examples, Files):
            for index, example, size in _read(input, files, options.skip_unreadable):
                place = str(files.items[index]).removeprefix(f"{path.parent}/")
                place = os.path.join(os.path.dirname(name), place)
                yield Name.of(place, size, rows.identifiers[index]), example
        else:
            each = zip(rows.places, rows.identifiers, input.conformed(files), strict=True)
            yield from (
                (Name.of(f"{name}:{place}", None, x), example) for place, x, example in each
            )


def listed_in(paths: Sequence[str], input: Input) -> Iterator[epath.Path]:
    """The files that the tables among `paths` name."""
    kind, options = input.file_type, Options(skip_unreadable=True)
    for path in map(as_path, paths):
        if path.suffix.lower() in table.SUFFIXES and len(input.accepted_shape) > 1:
            with contextlib.suppress(CapsjaxError):  # the prediction itself says what is wrong
                for rows in tables.read(path, kind, options, is_text=False):
                    yield from rows.examples.items if isinstance(rows.examples, Files) else ()


def _files(given: str, kind: FileType) -> list[tuple[str, epath.Path]]:
    path = as_path(given)
    if not path.exists():
        hint = " Pass texts in a table, or a line each in a .txt file." * (kind.noun == "text")
        raise CapsjaxError(f"{given} does not exist.{hint}")
    if not path.is_dir() or kind.matches(path):
        return [(given, path)]
    found = next(filter(None, (list(files_below(path, x)) for x in (kind, _ARRAYS, _TABLES))), [])
    if not found:
        raise CapsjaxError(f"This run takes {kind.noun}s, and {given} holds none.")
    if unused := passed_over(path, found, kind):
        warn(f"Passed over in {given}: {'; '.join(unused)}.")
    return [(os.path.join(given, str(x).removeprefix(str(path)).lstrip("/")), x) for x in found]
