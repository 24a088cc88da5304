"""The overlapping windows of a convolutional capsule layer, and the competition between them."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import jax.numpy as jnp
from jax import Array, lax


@dataclasses.dataclass(frozen=True)
class Windows:
    """Each parent position sees a window of a grid of children, without padding.

    Attributes:
        grid: the children's rows and columns.
        kernel_size: a window's height and width.
        stride: between windows, along both axes.
    """

    grid: tuple[int, int]
    kernel_size: tuple[int, int]
    stride: int = 1

    def __post_init__(self) -> None:
        if self.stride < 1 or min(*self.kernel_size, *self.parents) < 1:
            raise ValueError(
                f"Windows of {self.kernel_size} at stride {self.stride} "
                f"do not fit the grid {self.grid}."
            )

    @property
    def parents(self) -> tuple[int, int]:
        """The rows and columns of windows."""
        rows, columns = (
            (n - k) // self.stride + 1 for n, k in zip(self.grid, self.kernel_size, strict=True)
        )
        return rows, columns

    @property
    def overlap(self) -> float:
        """The mean number of windows that hold a child, over the children in any."""
        places = [
            [parent * self.stride + tap for parent in range(count) for tap in range(taps)]
            for count, taps in zip(self.parents, self.kernel_size, strict=True)
        ]
        return len(places[0]) * len(places[1]) / (len(set(places[0])) * len(set(places[1])))

    def gather(self, children: Array) -> Array:
        """From `[..., H, W, B, D]` to each window's children, `[..., H', W', K·K·B, D]`."""
        taps = [children[..., rows, columns, :, :] for rows, columns in self._taps()]
        return jnp.concatenate(taps, -2)

    def softmax(self, logits: Array) -> Array:
        """Normalises `[..., H', W', K·K·B, C]` over all of a child's parents, in every window."""
        lowest = float(jnp.finfo(logits.dtype).min)
        largest = self._by_child(
            lax.stop_gradient(logits).max(-1, keepdims=True), jnp.maximum, lowest
        )
        weights = jnp.exp(logits - self.gather(largest))
        return weights / self.gather(self._by_child(weights.sum(-1, keepdims=True), jnp.add, 0))

    def _by_child(self, values: Array, combine: Callable, nothing: float) -> Array:
        """Combines the entries of `[..., H', W', K·K·B, 1]` that belong to the same child."""
        untouched = [(0, 0, 0)]
        placed = []
        for tap, part in zip(
            self._taps(),
            jnp.split(values, self.kernel_size[0] * self.kernel_size[1], -2),
            strict=True,
        ):
            pads = [
                (x.start, n - x.stop, self.stride - 1) for x, n in zip(tap, self.grid, strict=True)
            ]
            padding = untouched * (values.ndim - 4) + pads + untouched * 2
            placed.append(lax.pad(part, jnp.asarray(nothing, values.dtype), padding))
        return functools.reduce(combine, placed)

    def _taps(self) -> Iterator[tuple[slice, ...]]:
        """For each place in a window, the children that the windows have there."""
        for offsets in itertools.product(*map(range, self.kernel_size)):
            yield tuple(
                slice(offset, offset + (count - 1) * self.stride + 1, self.stride)
                for offset, count in zip(offsets, self.parents, strict=True)
            )
