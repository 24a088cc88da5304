"""MultiMNIST: two overlapping digits an image, made when they are asked for."""

import dataclasses

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from capsjax.data.examples import Batch, Examples
from capsjax.errors import CapsjaxError
from capsjax.order import scramble

MOST_SHIFT = 4


def placed(images: np.ndarray, corners: np.ndarray, margin: int) -> np.ndarray:
    """Each of `[N, H, W, C]` at its `(row, column)` on a canvas `margin` larger all round."""
    count, height, width, channels = images.shape
    canvas = np.zeros((count, height + 2 * margin, width + 2 * margin, channels), images.dtype)
    # NumPy copies whole windows several times as fast as single pixels.
    windows = sliding_window_view(canvas, (height, width), (1, 2), writeable=True)
    windows[np.arange(count), *corners.T] = np.moveaxis(images, -1, 1)
    return canvas


@dataclasses.dataclass
class MultiMnist:
    """Each digit with `partners` digits of other classes, both shifted, added and clipped.

    Example `k` depends on `k` and `seed` alone, and the first `len(digits)` examples have every
    digit once. Besides `image` and multi-hot `label`, a batch has each digit on its own: `parts`
    `[N, 2, H, W, C]` and `part_labels` `[N, 2]`.
    """

    digits: Examples
    classes: int
    partners: int
    seed: int

    def __post_init__(self) -> None:
        everything = self.digits.batch(np.arange(len(self.digits)))
        self._images, self._labels = everything["image"], everything["label"]
        self._by_class = np.argsort(self._labels, kind="stable")
        self._counts = np.bincount(self._labels, minlength=self.classes)
        if np.count_nonzero(self._counts) < 2:
            raise CapsjaxError("Overlapping digits need examples of at least two classes.")

    def __len__(self) -> int:
        return len(self._labels) * self.partners

    def batch(self, indices: np.ndarray) -> Batch:
        """The examples at `indices`, stacked."""

        def draw(purpose: int, below: np.ndarray | int) -> np.ndarray:
            return (scramble(indices, self.seed, purpose) >> np.uint64(1)).astype(np.int64) % below

        first = indices % len(self._labels)
        # A place among the digits sorted by class, which skips those of the first one's class.
        own_count = self._counts[self._labels[first]]
        own_start = np.cumsum(self._counts)[self._labels[first]] - own_count
        place = draw(0, len(self._labels) - own_count)
        pairs = np.stack([first, self._by_class[place + own_count * (place >= own_start)]], 1)
        corners = np.stack([draw(axis, 2 * MOST_SHIFT + 1) for axis in range(1, 5)], 1)
        parts = placed(self._images[pairs.ravel()], corners.reshape(-1, 2), MOST_SHIFT)
        parts = parts.reshape(len(indices), 2, *parts.shape[1:])
        return {
            "image": parts[:, 0] + np.minimum(parts[:, 1], 255 - parts[:, 0]),
            "label": np.eye(self.classes, dtype=np.uint8)[self._labels[pairs]].max(1),
            "parts": parts,
            "part_labels": self._labels[pairs],
        }
