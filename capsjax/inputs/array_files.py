"""Images or signals that are each a `.npy` file."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from etils import epath

from capsjax.data.formats import npz
from capsjax.data.readers import arrays, objects
from capsjax.inputs.base import INPUTS, Input, input_for


@INPUTS.register("npy")
@dataclasses.dataclass(frozen=True)
class ArrayFileInput(Input):
    """Their axes are told as those of a whole array of examples are."""

    suffixes: ClassVar[tuple[str, ...]] = (".npy",)

    def open(self, path: epath.Path) -> np.ndarray:
        batch = npz.read_arrays(path)[npz.UNNAMED][None]
        return objects.as_examples(batch, arrays.guess_layout(batch.shape), path)[0]

    @classmethod
    def aspect(cls, shape: Sequence[int]) -> float:
        return INPUTS[input_for(shape)].aspect(shape)

    @classmethod
    def draw(cls, axes: Any, seen: np.ndarray) -> None:
        INPUTS[input_for(seen.shape)].draw(axes, seen)
