"""The trained models that ship in the package."""

import dataclasses
import json
from importlib import resources

import numpy as np
from flax import traverse_util

from capsjax.errors import CapsjaxError
from capsjax.inference.familiarity import Reference
from capsjax.inference.loading import rebuild
from capsjax.inference.run import Run
from capsjax.storage.directory import FAMILIARITY

PRETRAINED = ("mnist", "equivariant")


def load_pretrained(name: str = "mnist") -> Run:
    """A trained model that needs no download.

    `mnist` is the 2017 CapsNet at a quarter of its width. Its `predict` takes MNIST's own arrays,
    and its `predict_files` any drawing or photograph of one digit. `equivariant` knows white digits
    on black at any angle, and gives their poses. Framing would move them, so it has none.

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
        run, framing=framed_digit if name == "mnist" else None, reference=reference
    )
