"""Small photographs with their masks, and what the readers make of them."""

import io

import numpy as np
from PIL import Image

from capsjax.data.formats import masks
from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import IMAGES
from capsjax.data.own import SourceConfig, find_examples
from tests.helpers import write_files

SIDES = (16, 20)


def region(number, left=2, sides=SIDES):
    inside = np.zeros(sides, bool)
    inside[1 + number % 7 : 7 + number % 7, left : left + 5] = True
    return inside


def saved(name, pixels):
    kind = Image.registered_extensions()["." + name.rpartition(".")[2].lower()]
    Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def photos(pattern, numbers=range(6), sides=SIDES):
    def photo(k):
        return np.random.default_rng(k).integers(90, size=sides) + 150 * region(k, sides=sides)

    return {pattern.format(k): saved(pattern, photo(k)) for k in numbers}


def drawings(pattern, numbers=range(6), left=2, value=255):
    return {pattern.format(k): saved(pattern, value * region(k, left)) for k in numbers}


def find(folder, files=None, kind=IMAGES, task=None, **flags):
    config = SourceConfig(data_dir=str(write_files(folder, files or {}))).override(**flags)
    return find_examples(config, kind, config.reading({"task": task}))


def below(folder, item):
    return "+".join(str(path).removeprefix(f"{folder}/") for path in paths_of(item))


def pairs_of(folder, found):
    rows = zip(found.labelled.inputs.items, found.labelled.labels, strict=True)
    return {below(folder, example): below(folder, mask) for example, mask in rows}


def codes_of(found, index=0, sides=SIDES):
    example = paths_of(found.labelled.inputs.items[index])[0]
    return masks.read(
        found.labelled.labels[index], np.zeros((*sides, 1)), masks.Source(example)
    ).codes
