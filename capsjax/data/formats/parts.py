"""Examples and masks that are not simply one file each."""

import abc
import dataclasses
from typing import Any

import numpy as np
from etils import epath


@dataclasses.dataclass(frozen=True)
class Channels:
    """One example whose modalities or bands are files of their own, in this order."""

    paths: tuple[epath.Path, ...]

    def __str__(self) -> str:
        return str(self.paths[0])


class Drawn(abc.ABC):
    """A mask that is made when it is read, from outlines, run lengths or several files.

    Attributes:
        paths: the files that it is made from.
    """

    paths: tuple[epath.Path, ...]

    @abc.abstractmethod
    def codes(self, pixels: np.ndarray, example: Any) -> np.ndarray:
        """Each pixel's number, for the example with these `pixels` and this `masks.Source`."""

    def __str__(self) -> str:
        return str(self.paths[0])


def paths_of(item: object) -> tuple[epath.Path, ...]:
    """The files of an example or of a label, if it has any."""
    if isinstance(item, Channels | Drawn):
        return item.paths
    return (item,) if isinstance(item, epath.Path) else ()
