"""Files, folders and data in Python as a run's stored examples."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from capsjax.console import warn
from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import Files, FileType
from capsjax.data.memory import unlabelled
from capsjax.data.readers import archives, pairing, table
from capsjax.data.readers.options import Options
from capsjax.data.readers.walking import files_below, passed_over
from capsjax.errors import CapsjaxError
from capsjax.inputs import Input
from capsjax.storage.files import as_path

BATCH_SIZE = 128
_ARRAYS = FileType("array", archives.is_array_file, lambda path: None)


def stored_examples(data: Any, input: Input, options: Options) -> Any:
    """Anything that `fit` takes, or one example. Those that keep their sizes come as a list."""
    if input.preprocessing is None:
        return data
    if _are_places(data, input):
        paths = [data] if isinstance(data, str | os.PathLike) else data
        examples = [x for _, batch in read_batches(paths, input, options) for x in batch]
    elif isinstance(
        found := unlabelled(data, input.file_type, options, input.accepted_shape), Files
    ):
        examples = [example for _, example in input.read(found, False)]
    else:
        has_its_size = not len(found) or found.shape[1:] == input.scale.image_shape
        return found if has_its_size or input.keeps_size else input.conformed(found)
    return examples if input.keeps_size else np.stack(examples)


def _are_places(data: Any, input: Input) -> bool:
    """To a run on text, a string is a text unless it names a table that exists."""
    if len(input.accepted_shape) == 1 and isinstance(data, str):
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
            read = input.read(Files(places, kind.open), options.skip_unreadable)
            examples = ((names[index], example) for index, example in read)
        while batch := list(itertools.islice(examples, 1 if input.keeps_size else BATCH_SIZE)):
            found = True
            yield [name for name, _ in batch], np.stack([example for _, example in batch])
    if files and not found:
        raise CapsjaxError(f"None of the {kind.noun}s can be read.")


def _holds_many(path: epath.Path, kind: FileType) -> bool:
    path = paths_of(path)[0]
    is_collection = archives.is_array_file(path) or path.suffix.lower() in table.SUFFIXES
    return is_collection and not kind.matches(path)


def _examples_in(
    name: str, path: epath.Path, input: Input, options: Options
) -> Iterator[tuple[str, np.ndarray]]:
    if archives.is_array_file(path):
        examples = archives.read_inputs(path, options.layout, input.accepted_shape)
        names = [f"{name}[{index}]" for index in range(len(examples))]
    else:
        examples, lines = table.read_inputs(path, options, is_text=len(input.accepted_shape) == 1)
        names = [f"{name}:{line}" for line in lines]
    return zip(names, input.conformed(examples), strict=True)


def _files(given: str, kind: FileType) -> list[tuple[str, epath.Path]]:
    path = as_path(given)
    if not path.exists():
        raise CapsjaxError(f"{given} does not exist.")
    if not path.is_dir() or kind.matches(path):
        return [(given, path)]
    found = list(files_below(path, kind)) or list(files_below(path, _ARRAYS))
    if not found:
        raise CapsjaxError(f"This run takes {kind.noun}s, and {given} holds none.")
    if unused := passed_over(path, found, kind):
        warn(f"Passed over in {given}: {'; '.join(unused)}.")
    return [(os.path.join(given, str(x).removeprefix(str(path)).lstrip("/")), x) for x in found]
