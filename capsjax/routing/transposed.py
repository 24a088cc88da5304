"""The windows of a transposed capsule layer, in which each child votes for a window of parents.

A parent's *phase* is its position modulo the stride. The parents of one phase form a grid as large
as the children's, and all use the same few taps of the kernel. With a kernel of 3 and stride 2:

    parent 2p       gets child p − 1 through tap 2, and child p through tap 0
    parent 2p + 1   gets child p through tap 1

So each phase is a small convolution of stride 1, and no zeros need to be put between the children.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.routing.implicit import Votes, votes_of

Shape = tuple[int, ...]


class _Link(NamedTuple):
    """The parents of a phase get the children this far from their own places, through this tap."""

    offset: Shape
    tap: int


@dataclasses.dataclass(frozen=True)
class TransposedWindows:
    """Child `p` votes for the parents `p · stride + k − (K − stride) // 2`, for `k` below `K`.

    These are the pairs of the `Windows` with "SAME" padding that go from the larger grid to the
    smaller. Each parent has `S` slots for children, as many as any parent needs, filled in
    row-major order of the children. Each slot has the `B` types of one position.

    Attributes:
        grid: the number of children along each axis.
        kernel_size: `K`, along each axis.
        stride: along each axis.

    >>> windows = TransposedWindows(grid=(2,), kernel_size=(3,), stride=(2,))
    >>> windows.gather(jnp.array([7, 8]).reshape(2, 1, 1))[..., 0].tolist()
    [[0, 7], [7, 0], [7, 8], [8, 0]]
    """

    grid: Shape
    kernel_size: Shape
    stride: Shape

    def __post_init__(self) -> None:
        if not len(self.grid) == len(self.kernel_size) == len(self.stride):
            raise ValueError(f"Expected a size and a stride for each axis, but got {self}.")
        if not all(1 <= s <= k for s, k in zip(self.stride, self.kernel_size, strict=True)):
            raise ValueError(
                f"The stride must be from 1 to the kernel's size, {self.kernel_size}, so that "
                f"every parent has a child, but got {self.stride}."
            )

    @property
    def parents(self) -> Shape:
        """The number of parents along each axis."""
        return tuple(size * stride for size, stride in zip(self.grid, self.stride, strict=True))

    @property
    def children(self) -> float:
        """The mean number of positions that vote for a parent."""
        return int(self.mask(1).sum()) / math.prod(self.parents)

    @property
    def overlap(self) -> float:
        """The mean number of positions that a child votes for."""
        return int(self.mask(1).sum()) / math.prod(self.grid)

    def mask(self, types: int) -> np.ndarray:
        """`[*parents, S·B]` for `B` types, false where a slot has no child."""
        mask = np.zeros((*self.parents, self._slots), bool)
        places = np.moveaxis(np.indices(self.grid), 0, -1)
        for phase, links in zip(np.ndindex(self.stride), self._links, strict=True):
            parents = tuple(map(slice, phase, self.parents, self.stride))
            for slot, link in enumerate(links):
                child = places + link.offset
                mask[..., slot][parents] = ((child >= 0) & (child < self.grid)).all(-1)
        return mask.repeat(types, -1)

    def gather(self, children: Array) -> Array:
        """From `[..., *grid, B, D]` to each parent's children, `[..., *parents, S·B, D]`."""
        return _interleave(self._by_phase(children), self.stride)

    def votes(self, children: Array, weights: Array, *, matrix: bool = False) -> Votes:
        """The votes `[..., *parents, S·B, C, E]`, by `weights` `[T·B, C, D, E]` of all `T` taps."""
        by_tap = jnp.split(weights, math.prod(self.kernel_size))
        phases = [
            votes_of(poses, jnp.concatenate([by_tap[link.tap] for link in links]), matrix=matrix)
            for poses, links in zip(self._by_phase(children), self._links, strict=True)
        ]
        return InterleavedVotes(phases, self.stride)

    def softmax(self, logits: Array) -> Array:
        """Normalises `[..., *parents, S·B, C]` over all of a child's parents. Empty slots get 0."""
        types = logits.shape[-2] // self._slots
        mask = jnp.broadcast_to(self.mask(types)[..., None], logits.shape)
        lowest = float(jnp.finfo(logits.dtype).min)
        largest = lax.stop_gradient(logits).max(-1, keepdims=True)
        largest = self.gather(self._by_child(largest, jnp.maximum, lowest))
        weights = jnp.exp(jnp.where(mask, logits - largest, -jnp.inf))
        totals = self.gather(self._by_child(weights.sum(-1, keepdims=True), jnp.add, 0))
        return weights / jnp.where(mask, totals, 1)

    def _by_phase(self, children: Array) -> list[Array]:
        """For each phase, the children of its parents: `[..., *grid, links·B, D]`."""
        return [
            jnp.concatenate([_shift(children, link.offset, 0) for link in links], -2)
            for links in self._links
        ]

    def _by_child(self, values: Array, combine: Callable, nothing: float) -> Array:
        """Combines the entries of `[..., *parents, S·B, 1]` that belong to the same child."""
        placed = []
        for phase, links in zip(_deinterleave(values, self.stride), self._links, strict=True):
            for part, link in zip(jnp.split(phase, self._slots, -2), links, strict=False):
                placed.append(_shift(part, [-x for x in link.offset], nothing))
        return functools.reduce(combine, placed)

    @property
    def _slots(self) -> int:
        return max(map(len, self._links))

    @functools.cached_property
    def _links(self) -> list[list[_Link]]:
        """Those of each phase, in row-major order of the phases and of the children."""
        links: dict[Shape, list[_Link]] = {phase: [] for phase in np.ndindex(self.stride)}
        before = np.subtract(self.kernel_size, self.stride) // 2
        for tap, place in enumerate(itertools.product(*map(range, self.kernel_size))):
            ahead, phase = np.divmod(place - before, self.stride)
            links[tuple(phase)].append(_Link(tuple((-ahead).tolist()), tap))
        return [sorted(each) for each in links.values()]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class InterleavedVotes(Votes):
    """The votes for a grid of parents, from those of each phase, which may have fewer inputs."""

    phases: list[Votes]  # each [..., *grid, inputs, J, E]
    stride: Shape = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> Shape:
        *leading, _, outputs, size = self.phases[0].shape
        for axis, stride in enumerate(self.stride, -len(self.stride)):
            leading[axis] *= stride
        return (*leading, max(phase.shape[-3] for phase in self.phases), outputs, size)

    def array(self) -> Array:
        flat = [lax.collapse(phase.array(), -2) for phase in self.phases]
        return _interleave(flat, self.stride).reshape(self.shape)

    def masked(self, mask: Array | None) -> Self:
        if mask is None:
            return self
        phases = [votes.masked(part[..., 0]) for votes, part in self._by_input(mask[..., None])]
        return dataclasses.replace(self, phases=phases)

    def with_outputs(self, output_mask: Array | None) -> Self:
        if output_mask is None:
            return self
        parts = self._by_output(output_mask[..., None])
        phases = [votes.with_outputs(part[..., 0]) for votes, part in parts]
        return dataclasses.replace(self, phases=phases)

    def pool(self, shares: Array, precision: lax.PrecisionLike = None) -> Array:
        totals = [votes.pool(part, precision) for votes, part in self._by_input(shares)]
        return _interleave(totals, self.stride)

    def agree(self, query: Array, precision: lax.PrecisionLike = None) -> Array:
        logits = [votes.agree(part, precision) for votes, part in self._by_output(query)]
        return _interleave(logits, self.stride)

    def moments(self, shares: Array, mass: Array) -> tuple[Array, Array]:
        moments = [votes.moments(part, part.sum(-2)) for votes, part in self._by_input(shares)]
        means, variances = zip(*moments, strict=True)
        return _interleave(means, self.stride), _interleave(variances, self.stride)

    def distances(self, means: Array, variances: Array) -> Array:
        distances = [votes.distances(*parts) for votes, *parts in self._by_output(means, variances)]
        return _interleave(distances, self.stride)

    def _by_output(self, *arrays: Array) -> list[Any]:
        """Each phase's votes, and its part of each array `[..., *parents, J, E]`."""
        parts = (_deinterleave(array, self.stride) for array in arrays)
        return list(zip(self.phases, *parts, strict=True))

    def _by_input(self, array: Array) -> list[tuple[Votes, Array]]:
        """Each phase's votes, and its part of `[..., *parents, I, J]` without the unused slots."""
        return [(votes, part[..., : votes.shape[-3], :]) for votes, part in self._by_output(array)]


def _shift(array: Array, offset: Sequence[int], fill: float) -> Array:
    """Each position of `[..., *grid, X, Y]` takes the values at `offset` from it, or `fill`."""
    untouched = [(0, 0, 0)]
    pads = untouched * (array.ndim - len(offset) - 2) + [(-x, x, 0) for x in offset] + untouched * 2
    return lax.pad(array, jnp.asarray(fill, array.dtype), pads)


def _interleave(phases: Sequence[Array], stride: Shape) -> Array:
    """From each phase's `[..., *grid, X, Y]` to `[..., *parents, X, Y]`, padded to the widest X."""
    widest = max(phase.shape[-2] for phase in phases)
    leading = [(0, 0)] * (phases[0].ndim - 2)
    parts = [jnp.pad(x, [*leading, (0, widest - x.shape[-2]), (0, 0)]) for x in phases]
    for axis, count in reversed(list(enumerate(stride, len(leading) - len(stride)))):
        groups = (parts[start : start + count] for start in range(0, len(parts), count))
        parts = [lax.collapse(jnp.stack(group, axis + 1), axis, axis + 2) for group in groups]
    return parts[0]


def _deinterleave(array: Array, stride: Shape) -> list[Array]:
    """From `[..., *parents, X, Y]` to each phase's `[..., *grid, X, Y]`."""
    parts = [array]
    for axis, count in enumerate(stride, array.ndim - len(stride) - 2):
        size, shape = parts[0].shape[axis], parts[0].shape
        split = (*shape[:axis], size // count, count, *shape[axis + 1 :])
        parts = [x for part in parts for x in jnp.unstack(part.reshape(split), axis=axis + 1)]
    return parts
