"""Small pictures that are easy to tell apart, and folders of them."""

import io

import numpy as np
from PIL import Image

from capsjax.data.own import OwnDataConfig
from capsjax.tasks.preparing import load_own
from tests.helpers import everything, write_files


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def picture(label, number, size=12):
    """Noise, in which the class's own colour channel is bright."""
    pixels = np.random.default_rng([label, number]).integers(100, size=(size, size, 3))
    pixels[..., label] += 150
    return pixels.astype(np.uint8)


def class_files(names=("cat", "dog"), count=10, prefix="", size=12, first=0):
    return {
        f"{prefix}{name}/{number}.png": encoded(picture(label, number, size))
        for label, name in enumerate(names)
        for number in range(first, first + count)
    }


def read(folder, files=None, **settings):
    write_files(folder, files or {})
    return load_own(OwnDataConfig().override(**{"data_dir": str(folder)} | settings))[0]


def contents(dataset):
    return [everything(x) for x in (dataset.train, dataset.validation, dataset.test)]
