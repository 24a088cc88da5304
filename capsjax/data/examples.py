"""Collections of examples, held in memory or made on demand."""

import dataclasses
import hashlib
import zlib
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np

Batch = Any
"""A pytree of arrays whose first axis runs over examples."""


@runtime_checkable
class Examples(Protocol):
    """Anything that gives a batch for a list of indices, and the same batch every time."""

    def __len__(self) -> int: ...

    def batch(self, indices: np.ndarray) -> Batch:
        """The examples at `indices`, stacked."""


class Arrays:
    """Examples in memory. Training keeps them on the device if they are small enough."""

    def __init__(self, arrays: Batch) -> None:
        self.arrays = jax.tree.map(np.asarray, arrays)
        shapes = [leaf.shape for leaf in jax.tree.leaves(self.arrays)]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(f"Arrays of examples must share their first axis, but got {shapes}.")
        self._length = shapes[0][0]

    def __len__(self) -> int:
        return self._length

    def batch(self, indices: np.ndarray) -> Batch:
        """The examples at `indices`, stacked."""
        return jax.tree.map(lambda leaf: leaf[indices], self.arrays)

    @property
    def nbytes(self) -> int:
        """The memory that the arrays take."""
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self.arrays))


@dataclasses.dataclass(frozen=True)
class _Selection:
    source: Examples
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def batch(self, indices: np.ndarray) -> Batch:
        return self.source.batch(self.indices[indices])


def as_examples(examples: Examples | Batch) -> Examples:
    """Wraps a pytree of arrays, and leaves `Examples` as they are."""
    return examples if isinstance(examples, Examples) else Arrays(examples)


def select(examples: Examples, indices: np.ndarray) -> Examples:
    """The examples at `indices`, as a collection of their own."""
    if isinstance(examples, Arrays):
        return Arrays(examples.batch(indices))
    return _Selection(examples, indices)


def first(examples: Examples, count: int | None) -> Examples:
    """The first `count` examples, or all of them if there are fewer or `count` is None."""
    if count is None or count >= len(examples):
        return examples
    return select(examples, np.arange(count))


def count_of(examples: Examples) -> int:
    """How many a user would count: fewer than `len`, if they are parts of `whole_examples`."""
    return getattr(examples, "whole_examples", None) or len(examples)


def labels_of(examples: Examples) -> np.ndarray:
    """All the labels: its `labels`, or else read a little at a time, to spare memory."""
    if isinstance(examples, _Selection) and hasattr(examples.source, "labels"):
        return examples.source.labels[examples.indices]
    if hasattr(examples, "labels"):
        return examples.labels
    chunks = np.array_split(np.arange(len(examples)), len(examples) // 1024 + 1)
    return np.concatenate([examples.batch(chunk)["label"] for chunk in chunks])


def checksum_of(contents: bytes) -> np.uint64:
    """64 bits, so that only copies agree even among millions. The lower half is the CRC-32."""
    return np.uint64(
        int.from_bytes(hashlib.sha256(contents).digest()[:4]) << 32 | zlib.crc32(contents)
    )


def fingerprint(examples: Examples) -> str:
    """The count and a checksum, to notice other data. Of examples made on demand it reads a few."""
    if isinstance(examples, Arrays):
        arrays = examples.arrays
    else:
        indices = np.linspace(0, len(examples) - 1, min(len(examples), 64)).astype(np.int64)
        arrays = examples.batch(indices), getattr(examples, "labels", None)
    checksum = 0
    for leaf in jax.tree.leaves(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data, checksum)
    return f"{len(examples)}-{checksum:08x}"


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled images. A batch is `{"image": uint8 [N, H, W, C], "label": [N] or [N, J]}`.

    A user's own arrays may be float32. `fingerprint` is a task's `data_fingerprint`.
    """

    name: str
    class_names: tuple[str, ...]
    train: Examples
    test: Examples
    validation: Examples | None = None
    fingerprint: str | None = None

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """`(H, W, C)` of the stored images."""
        return self.train.batch(np.zeros(1, int))["image"].shape[1:]

    def map(self, change: Callable[[Examples], Examples]) -> "Dataset":
        """The data set with each of its splits changed."""
        validation = self.validation and change(self.validation)
        return Dataset(
            self.name, self.class_names, change(self.train), change(self.test), validation
        )
