"""Files and folders as a run's inputs, a batch at a time."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from PIL import Image

from capsjax.console import say
from capsjax.data.catalog import DATASETS
from capsjax.data.formats.images import UnreadableImage
from capsjax.data.order import example_indices
from capsjax.data.own import OwnDataConfig, SourceConfig, arrays, decoding, read_labelled
from capsjax.data.own.folders import image_files
from capsjax.data.own.labelled import Pictures
from capsjax.data.own.loading import split_indices
from capsjax.data.own.reading import NothingFound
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
            images = decoding.readable(_taken(Pictures(places), shape, framing), shape, skip=skip)
            examples = ((names[index], image) for index, image in images)
        while batch := list(itertools.islice(examples, BATCH_SIZE)):
            yield [name for name, _ in batch], np.stack([image for _, image in batch])


def read_examples(
    config: SourceConfig,
    settings: Mapping[str, Any],
    shape: decoding.ImageShape,
    split: str | None,
    framing: Framing | None,
) -> tuple[str, decoding.Decoded]:
    """One split of labelled data, and its name, for a run with these `settings` and `shape`."""
    trained = OwnDataConfig.from_dict(settings)
    config = config.override(layout=config.layout or trained.layout)
    if config.label_separators == SourceConfig.label_separators:
        config = config.override(label_separators=trained.label_separators)
    try:
        labelled = read_labelled(config)
    except NothingFound:
        # The folder may hold the original files of the data set that the run was trained on.
        name = str(settings.get("dataset")).removesuffix("_sample")
        if name not in DATASETS.names():
            raise
        labelled = read_labelled(config.override(dataset=name))
    split = split or next((x for x in ("test", "validation") if x in labelled.splits), "all")
    if isinstance(labelled.inputs, Pictures):
        labelled = dataclasses.replace(labelled, inputs=_taken(labelled.inputs, shape, framing))
    if (size := decoding.usual_size(labelled, 10**9)) != shape[:2]:
        say(f"Resizing from {size[0]}×{size[1]} to the run's {shape[0]}×{shape[1]}.")

    places = np.arange(len(labelled.labels)) if split == "all" else labelled.where(split)
    # On the data of its training, a run's settings give the examples that it held out.
    if not len(places) and "split_seed" in settings and not config.skip_unreadable:
        places = split_indices(labelled, trained)[split]
    if not len(places):
        raise CapsjaxError(f"The data have no {split} split.")
    if config.eval_examples and config.eval_examples < len(places):  # classes come one by one
        places = places[example_indices(0, np.arange(config.eval_examples), len(places))]
    skip, memory_mb = config.skip_unreadable, config.memory_mb
    return split, decoding.decode(
        labelled.only(places), shape[:2], shape[2], skip=skip, memory_mb=memory_mb
    )


def _taken(pictures: Pictures, shape: decoding.ImageShape, framing: Framing | None) -> Pictures:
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
