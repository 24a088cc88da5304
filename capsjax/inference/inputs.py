"""Files and folders as a run's inputs, a batch at a time."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath
from PIL import Image

from capsjax.data.formats.images import UnreadableImage
from capsjax.data.own import arrays, decoding
from capsjax.data.own.folders import image_files
from capsjax.data.own.labelled import Pictures
from capsjax.errors import CapsjaxError
from capsjax.storage.files import as_path

BATCH_SIZE = 128
Framing = Callable[[Image.Image], Image.Image]


def read_batches(
    paths: Sequence[str | os.PathLike],
    shape: decoding.ImageShape,
    layout: str | None,
    skip: bool,
    framing: Framing | None,
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Names and stored images. A name is a path as it was given, or `ARCHIVE.npz[INDEX]`."""
    files = [entry for path in paths for entry in _files(os.fspath(path))]
    found = False
    for are_arrays, group in itertools.groupby(files, lambda x: x[1].suffix.lower() == ".npz"):
        names, places = zip(*group, strict=True)
        if are_arrays:
            examples: Iterator[tuple[str, np.ndarray]] = (
                (f"{name}[{index}]", image)
                for name, place in zip(names, places, strict=True)
                for index, image in enumerate(
                    decoding.resized(arrays.read_inputs(place, layout, shape), shape)
                )
            )
        else:
            images = decoding.readable(as_taken(Pictures(places), shape, framing), shape, skip=skip)
            examples = ((names[index], image) for index, image in images)
        while batch := list(itertools.islice(examples, BATCH_SIZE)):
            found = True
            yield [name for name, _ in batch], np.stack([image for _, image in batch])
    if files and not found:
        raise CapsjaxError(decoding.NONE_READABLE)


def as_taken(pictures: Pictures, shape: decoding.ImageShape, framing: Framing | None) -> Pictures:
    """The pictures as a run with this shape and framing opens them."""
    if shape[0] == 1:
        raise CapsjaxError("This run takes signals, not images. Pass them in a .npz file.")
    if framing is None:
        return pictures

    def open_framed(item: Any) -> Image.Image:
        picture = pictures.open(item)
        try:
            return framing(picture)
        except UnreadableImage as error:
            raise UnreadableImage(f"Cannot use the image {item}: {error}.") from error

    return Pictures(pictures.items, open_framed)


def _files(given: str) -> list[tuple[str, epath.Path]]:
    path = as_path(given)
    if not path.exists():
        raise CapsjaxError(f"{given} does not exist.")
    if path.suffix.lower() == ".npy":
        raise CapsjaxError(f"{given} is a bare array. Save it with numpy.savez, as x.")
    if not path.is_dir():
        return [(given, path)]
    found = list(image_files(path))
    if not found:
        raise CapsjaxError(f"{given} holds no images.")
    return [(os.path.join(given, str(x).removeprefix(str(path)).lstrip("/")), x) for x in found]
