"""Examples of any size, cut into overlapping patches of one size."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from capsjax.data.examples import Batch

IGNORED = 255
"""In a mask of class numbers, a pixel that counts for nothing."""
_OVERLAP, WINDOWS_OVERLAP, _TRAINING_OVERLAP = 1 / 4, 1 / 2, 3 / 4
_MOST_REPEATS = 16
Box = tuple[slice, ...]


class Tile(NamedTuple):
    """A patch's `box` in its example, and the part of the example that it answers for."""

    box: Box
    own: Box

    @property
    def own_in_patch(self) -> Box:
        """That part, counted from the patch's corner."""
        pairs = zip(self.own, self.box, strict=True)
        return tuple(slice(x.start - box.start, x.stop - box.start) for x, box in pairs)


def tiles(sides: Sequence[int], size: Sequence[int], overlap: float = _OVERLAP) -> Iterator[Tile]:
    """Evenly spread patches. Each pixel belongs to the one whose centre is nearest.

    >>> [(x.box[0].start, x.own[0].start, x.own[0].stop) for x in tiles([20], [8])]
    [(0, 0, 7), (6, 7, 13), (12, 13, 20)]
    """
    axes = []
    for side, length in zip(sides, size, strict=True):
        room = max(side - length, 0)
        starts = np.linspace(0, room, math.ceil(room / (length * (1 - overlap))) + 1).astype(int)
        edges = [0, *((starts[1:] + starts[:-1] + length) // 2).tolist(), side]
        boxes = (slice(start, start + length) for start in starts.tolist())
        axes.append(list(zip(boxes, map(slice, edges, edges[1:]), strict=True)))
    return (Tile(*zip(*each, strict=True)) for each in itertools.product(*axes))


def cut(example: np.ndarray, box: Box) -> np.ndarray:
    """One patch of `[*sides, C]`. An example that is smaller has its edges repeated."""
    part = example[box]
    lacking = [(0, x.stop - x.start - side) for x, side in zip(box, part.shape, strict=False)]
    return np.pad(part, [*lacking, (0, 0)], "edge")


def stitched(
    examples: Sequence[np.ndarray],
    size: Sequence[int],
    at_once: int,
    score: Callable[[np.ndarray, Sequence[int]], np.ndarray],
) -> list[np.ndarray]:
    """A class number for each pixel. `score` gets a few patches and their examples' indices.

    As in nnU-Net, the patches overlap by half, and their scores are added with Gaussian weights.
    """
    boxes = [[x.box for x in tiles(each.shape[:-1], size, WINDOWS_OVERLAP)] for each in examples]

    def scored() -> Iterator[np.ndarray]:
        remaining = ((k, box) for k, each in enumerate(boxes) for box in each)
        while some := list(itertools.islice(remaining, at_once)):
            yield from score(
                np.stack([cut(examples[k], box) for k, box in some]), [k for k, _ in some]
            )

    scores, weights = scored(), window_weights(size)[..., None]
    return [
        _joined(example.shape[:-1], ((box, weights * next(scores)) for box in own))
        for example, own in zip(examples, boxes, strict=True)
    ]


def window_weights(size: Sequence[int]) -> np.ndarray:
    """A Gaussian around the patch's centre, whose deviation is an eighth of each side."""
    bells = (np.exp(-32 * np.square((np.arange(n) + 0.5) / n - 0.5)) for n in size)
    return functools.reduce(np.multiply.outer, bells).astype(np.float32)


def _joined(sides: Sequence[int], windows: Iterator[tuple[Box, np.ndarray]]) -> np.ndarray:
    """Windows come from the top down, so sums are held for only as many rows as one has."""
    mask, sums, top = np.empty(sides, np.uint8), None, 0
    for (rows, *others), scores in windows:
        if sums is None:
            across = map(max, sides[1:], scores.shape[1:])
            sums = np.zeros((len(scores), *across, scores.shape[-1]), np.float32)
        if done := rows.start - top:
            mask[top : rows.start] = sums.argmax(-1)[:done, *map(slice, sides[1:])]
            sums, top = np.concatenate([sums[done:], np.zeros_like(sums[:done])]), rows.start
        sums[:, *others] += scores
    assert sums is not None
    mask[top:] = sums.argmax(-1)[: sides[0] - top, *map(slice, sides[1:])]
    return mask


@dataclasses.dataclass(frozen=True)
class Patches:
    """`Examples` that are patches of whole ones, each with its mask and its `case`.

    Attributes:
        cases, masks: the whole examples and their class numbers.
        labels: for each patch, the index of its case.
        tiles: where in it the patch is.
    """

    cases: Sequence[np.ndarray]
    masks: Sequence[np.ndarray]
    labels: np.ndarray
    tiles: Sequence[Tile]

    @classmethod
    def to_score(cls, cases: Sequence, masks: Sequence, size: Sequence[int]) -> Self:
        """Few that cover the cases. Each pixel counts in exactly one."""
        found = [(k, tile) for k, mask in enumerate(masks) for tile in tiles(mask.shape, size)]
        return cls(cases, masks, np.array([k for k, _ in found]), [tile for _, tile in found])

    @classmethod
    def to_train(cls, cases: Sequence, masks: Sequence, size: Sequence[int]) -> Self:
        """Many that overlap. Those with some foreground are repeated until they are about half."""
        plain, marked = list[Any](), list[Any]()
        for k, mask in enumerate(masks):
            for box, _ in tiles(mask.shape, size, _TRAINING_OVERLAP):
                inside = tuple(
                    slice(x.start, min(x.stop, n)) for x, n in zip(box, mask.shape, strict=True)
                )
                has_foreground = ((mask[box] > 0) & (mask[box] != IGNORED)).any()
                (marked if has_foreground else plain).append((k, Tile(box, inside)))
        found = plain + marked * min(max(len(plain) // max(len(marked), 1), 1), _MOST_REPEATS)
        return cls(cases, masks, np.array([k for k, _ in found]), [tile for _, tile in found])

    @property
    def whole_examples(self) -> int:
        """The number of cases, which is what a user counts."""
        return len(self.cases)

    def __len__(self) -> int:
        return len(self.tiles)

    def batch(self, indices: np.ndarray) -> Batch:
        """The patches at `indices`, stacked."""
        chosen = [(self.labels[index], self.tiles[index]) for index in indices]
        images = np.stack([cut(self.cases[case], tile.box) for case, tile in chosen])
        masks = np.full(images.shape[:-1], IGNORED, np.uint8)
        for mask, (case, tile) in zip(masks, chosen, strict=True):
            mask[tile.own_in_patch] = self.masks[case][tile.own]
        return {"image": images, "label": masks, "case": self.labels[indices].astype(np.int32)}
