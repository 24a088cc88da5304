"""Turns pictures into arrays of one shape: all at once if they fit in memory, else as needed."""

import collections
import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from capsjax.console import Bar, counted, warn
from capsjax.data import ragged
from capsjax.data.examples import Arrays, Batch, Examples, checksum_of
from capsjax.data.formats.deep import Bands
from capsjax.data.formats.images import Picture, UnreadableImage, fitted, padded
from capsjax.data.formats.raw import spare_bytes
from capsjax.data.labelled import Files, Labelled
from capsjax.errors import CapsjaxError

ImageShape = tuple[int, int, int]
_MEASURED = 100
_MOST_NAMED = 20
# Pillow frees the interpreter only while it decodes, so threads slow small images down.
_FEWEST_PIXELS_FOR_THREADS = 96 * 96


@dataclasses.dataclass(frozen=True)
class Streamed:
    """Examples whose images are decoded whenever a batch is asked for."""

    pictures: Files
    shape: ImageShape
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, indices: np.ndarray) -> Batch:
        """The examples at `indices`, stacked."""
        items = [self.pictures.items[index] for index in indices]
        images = _mapped(
            lambda item: fitted(self.pictures.open(item), self.shape), items, _is_large(self.shape)
        )
        return {"image": np.stack(list(images)), "label": self.labels[indices]}


@dataclasses.dataclass(frozen=True)
class Decoded:
    """The readable examples, and the shape of their images. If too large, still pictures.

    `facts` are the values that the input's `fact` fields are to have, as learnt in the reading.
    """

    labelled: Labelled
    shape: Any
    checksums: np.ndarray
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def examples(self, indices: np.ndarray, targets: np.ndarray) -> Examples:
        """Those at `indices`, given all their `targets`."""
        inputs = self.labelled.only(indices).inputs
        if isinstance(inputs, Files):
            return Streamed(inputs, self.shape, targets[indices])
        return Arrays({"image": inputs, "label": targets[indices]})


def at_own_sizes(
    labelled: Labelled, read: Iterable[tuple[int, np.ndarray]], memory_mb: int
) -> Decoded:
    """The examples that `read` gives, each after its index, as they are."""
    indices = []

    def examples() -> Iterator[np.ndarray]:
        for index, example in read:
            indices.append(index)
            yield example

    whole = ragged.gathered(examples(), memory_mb)
    if not indices:
        raise CapsjaxError("None of the files can be read.")
    checksums = np.array([ragged.checksum(example) for example in whole])
    return Decoded(labelled.only(np.array(indices)).read_as(whole), None, checksums)


def checksums_of(examples: np.ndarray) -> np.ndarray:
    """One for each example."""
    return np.array([checksum_of(example.tobytes()) for example in examples])


def usual_size(labelled: Labelled, longest: int) -> tuple[int, int]:
    """The median height and width, scaled down to at most `longest` if they are of pictures."""
    inputs = labelled.inputs
    if isinstance(inputs, np.ndarray):
        return inputs.shape[1], inputs.shape[2]
    sizes = []
    for index in np.unique(np.linspace(0, len(inputs) - 1, _MEASURED).astype(int)):
        try:
            sizes.append(inputs.open(inputs.items[index]).size[::-1])
        except UnreadableImage:
            continue  # `decode` reports it
    median = np.median(sizes or [(1, 1)], axis=0)
    height, width = np.maximum(np.round(median * min(1, longest / median.max())), 1)
    return int(height), int(width)


def decode(
    labelled: Labelled, size: Sequence[int], channels: int | None, *, skip: bool, memory_mb: int
) -> Decoded:
    """Reads every image once, so that a bad one is found now and not hours into training.

    Without `channels`, images get one if all are grey, and else three.
    """
    inputs = labelled.inputs
    assert isinstance(inputs, Files)
    shape = (size[0], size[1], channels or 3)
    fits = len(inputs) * math.prod(shape) <= min(memory_mb * 2**20, spare_bytes())
    pixels = np.empty((len(inputs) if fits else 0, *shape), np.uint8)
    kept: dict[int, np.uint64] = {}  # each readable picture's checksum
    is_grey = channels is None
    for index, image in readable(inputs, shape, skip=skip):
        is_grey = is_grey and bool((image == image[..., :1]).all())
        if fits:
            pixels[len(kept)] = image
        kept[index] = ragged.checksum(image)
    if not kept:
        raise CapsjaxError("None of the images can be read.")
    if is_grey:
        shape, pixels = (size[0], size[1], 1), pixels[..., :1]
    labelled = labelled.only(np.array(list(kept), int))
    if fits:
        labelled = labelled.read_as(pixels[: len(kept)])
    return Decoded(labelled, shape, np.array(list(kept.values())))


def readable(pictures: Files, shape: ImageShape, *, skip: bool) -> Iterator[tuple[int, np.ndarray]]:
    """Each picture's index and pixels. One that is unreadable raises, or is named and skipped."""
    results = _attempts(pictures, lambda _, x: fitted(x, shape), "Reading images", _is_large(shape))
    skipped = 0
    for index, result in enumerate(results):
        if isinstance(result, np.ndarray):
            yield index, result
        elif not skip:
            raise UnreadableImage(f"{result}\nMend or remove it, or pass --skip_unreadable.")
        elif (skipped := skipped + 1) <= _MOST_NAMED:
            warn(str(result))
    if skipped:
        warn(f"Skipped {counted(skipped, 'unreadable image')}.")


def each_readable(
    pictures: Files, function: Callable[[Any, Picture], Any], doing: str
) -> dict[int, Any]:
    """By index, `function` of each item and its picture. It is for `readable` to name the rest."""
    results = enumerate(_attempts(pictures, function, doing, on_threads=True))
    return {index: x for index, x in results if not isinstance(x, UnreadableImage)}


def resized(images: np.ndarray, shape: ImageShape, *, pads: bool) -> np.ndarray:
    """Arrays `[N, H, W, C]` in another shape. All but bytes become float32."""
    if images.shape[1:] == shape:
        return images
    are_colours = {images.shape[3], shape[2]} <= {1, 3}
    has_the_channels = are_colours or images.shape[3] == shape[2]
    if images.shape[1] == 1 or not has_the_channels:
        raise CapsjaxError(
            f"The arrays are read as (H, W, C) = {images.shape[1:]}, but the model takes {shape}. "
            "Signals, which have one row, cannot be resized, and only greys and colours are "
            "converted."
        )
    if (
        needed := len(images) * math.prod(shape) * (1 if images.dtype == np.uint8 else 4)
    ) > spare_bytes():
        raise CapsjaxError(
            f"At {shape[0]}×{shape[1]}, these {len(images):,} arrays take {needed / 1e9:,.1f} GB, "
            "which this machine cannot spare. Pass a smaller --image_size, or fewer arrays."
        )
    pictures: Iterable[Picture] = map(Bands, images)
    if are_colours and images.dtype == np.uint8:
        pictures = map(Image.fromarray, images[..., 0] if images.shape[3] == 1 else images)
    return np.stack([fitted(padded(x, shape) if pads else x, shape) for x in pictures])


def _attempts(
    pictures: Files, function: Callable[[Any, Picture], Any], doing: str, on_threads: bool
) -> Iterable[Any]:
    """`function` of each item and its picture, or else the `UnreadableImage` that says why not."""

    def attempt(item: Any) -> Any:
        try:
            return function(item, pictures.open(item))
        except UnreadableImage as error:
            return error

    results = _mapped(attempt, pictures.items, on_threads)
    return Bar(results, doing, len(pictures), leave=False, delay=1)


def _is_large(shape: ImageShape) -> bool:
    return shape[0] * shape[1] >= _FEWEST_PIXELS_FOR_THREADS


def _mapped(function: Callable[[Any], Any], items: Sequence, on_threads: bool) -> Iterator[Any]:
    """`map`, in order, and perhaps on several threads and a bounded distance ahead."""
    if not on_threads:
        yield from map(function, items)
        return
    threads, ahead = min(os.cpu_count() or 1, 16), collections.deque[Future]()
    with ThreadPoolExecutor(threads) as pool:  # its own `map` would keep every result
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > 4 * threads:
                yield ahead.popleft().result()
        yield from (each.result() for each in ahead)
