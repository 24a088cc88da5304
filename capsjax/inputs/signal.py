"""Signals: sound, sensor readings and other series, stored as one row, `[1, L, C]`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from capsjax.console import counted
from capsjax.data import AugmentationConfig, Examples
from capsjax.errors import CapsjaxError
from capsjax.inputs.base import INPUTS, Input, InputSpec


@INPUTS.register("signal", InputSpec(suits=lambda shape: len(shape) == 3 and shape[0] == 1))
@dataclasses.dataclass(frozen=True)
class SignalInput(Input):
    """Series of one length. The models give a single row kernels of a single row."""

    noun: ClassVar[str] = "signal"

    def fitted(self, train: Examples, change: AugmentationConfig, source: Input | None) -> Self:
        if change.rotation or change.crop:
            raise CapsjaxError("--rotation and --crop are for images, and these data are signals.")
        return super().fitted(train, change, source)

    def described(self) -> str:
        _, length, channels = self.scale.image_shape
        shape = f"{counted(length, 'step')} in {counted(channels, 'channel')}"
        return f"{self.noun}s of {shape}, {self._values_described()}"

    @classmethod
    def aspect(cls, shape: Sequence[int]) -> float:
        return 2.5

    @classmethod
    def draw(cls, axes: Any, seen: np.ndarray) -> None:
        axes.plot(seen[0], linewidth=0.8)
        axes.set_ylim(-0.05, 1.05)
