"""The trained models that ship in the package."""

import dataclasses
import json
from importlib import resources

import numpy as np
from flax import traverse_util
from PIL import Image, ImageOps

from capsjax.data.formats.images import upright
from capsjax.errors import CapsjaxError
from capsjax.inference.familiarity import Reference
from capsjax.inference.loading import rebuild
from capsjax.inference.run import Run
from capsjax.storage.directory import FAMILIARITY

PRETRAINED = ("mnist", "equivariant")


def load_pretrained(name: str = "mnist") -> Run:
    """A trained model that needs no download.

    `mnist` is the 2017 CapsNet at a quarter of its width. Its `predict` takes MNIST's own arrays,
    and its `predict_files` any drawing or photograph of one digit. `equivariant` knows a digit
    at any angle. Its pictures are not framed, so that their poses stay as they are.

    >>> run = load_pretrained("mnist")
    >>> run.config["routing_iters"], run.preprocessing.image_shape
    (3, (28, 28, 1))
    """
    from capsjax.data.digits import framed_digit  # SciPy would delay every other command

    if name not in PRETRAINED:
        raise CapsjaxError(
            f"There is no pretrained model called '{name}'. Choose from {', '.join(PRETRAINED)}."
        )
    folder = resources.files("capsjax.inference") / "weights"
    stored = json.loads((folder / f"{name}.json").read_bytes())
    with (folder / f"{name}.npz").open("rb") as file, np.load(file) as halves:
        arrays = {path: array.astype(np.float32) for path, array in halves.items()}
    run = rebuild(stored, traverse_util.unflatten_dict(arrays, sep="/"))
    reference = Reference.from_bytes((folder / f"{name}.{FAMILIARITY}").read_bytes())
    return dataclasses.replace(
        run, framing=framed_digit if name == "mnist" else light_on_dark, reference=reference
    )


def light_on_dark(picture: Image.Image) -> Image.Image:
    """The picture in greys, inverted if most of it is light."""
    grey = upright(picture).convert("L")
    return ImageOps.invert(grey) if np.median(np.asarray(grey)) > 127 else grey
