"""Tells a mask from a photograph or a scan by its pixels, where names leave that open."""

import contextlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from etils import epath

from capsjax.data.labelled import FileType
from capsjax.errors import CapsjaxError, MissingExtra

T = TypeVar("T")
_MOST_PIXELS, _FEW_VALUES = 2**20, 8


def spread(items: Sequence[T], count: int = 5) -> Sequence[T]:
    """At most `count` of them, evenly apart."""
    return items[:: -(-len(items) // count) or 1]


def pixels_of(path: epath.Path, kind: FileType) -> np.ndarray | None:
    """With channels last. A damaged file has none, and is left to fail by name when it is read."""
    try:
        picture: Any = kind.open(path)
    except MissingExtra:
        raise
    except CapsjaxError:
        return None
    with contextlib.suppress(TypeError, ValueError):  # a plugin's examples may be anything
        values = np.asarray(getattr(picture, "values", picture))
        return np.atleast_3d(values) if values.ndim > 1 and values.dtype.kind in "biuf" else None
    return None


def is_flat(pixels: np.ndarray | None) -> bool:
    """Whether they are regions of one value each, or black and white with some blur between."""
    if pixels is None:
        return False
    rows = pixels.reshape(-1, *pixels.shape[-2:])
    rows = rows[:: rows.size // _MOST_PIXELS + 1].astype(np.float32)
    values = rows @ np.sqrt(np.arange(1, rows.shape[-1] + 1, dtype=np.float32))
    found, counts = np.unique(values, return_counts=True)
    if len(found) <= _FEW_VALUES:
        return True
    is_drawn = values[:, 1:] != found[counts.argmax()]
    if (values[:, 1:] == values[:, :-1])[is_drawn].sum() > 0.7 * is_drawn.sum():
        return True
    brightness = rows.max(-1)
    dark, light = (brightness <= brightness.max() / 16), (brightness >= brightness.max() * 15 / 16)
    return bool((~dark & ~light).sum() < min(dark.sum(), light.sum()) / 2)


def is_mask_of(path: epath.Path, other: epath.Path, kind: FileType) -> bool:
    """Whether a file is flat, and the other is of its size and is not."""
    if not is_flat(own := pixels_of(path, kind)) or (theirs := pixels_of(other, kind)) is None:
        return False
    return (
        own is not None
        and sorted(own.shape[:-1]) == sorted(theirs.shape[:-1])
        and not is_flat(theirs)
    )


def follows(path: epath.Path, other: epath.Path, kind: FileType) -> bool:
    """Whether a mask's edges lie where the other file's pixels change, unlike a sketch's."""
    own, theirs = (pixels_of(x, kind) for x in (path, other))
    if own is None or theirs is None or own.shape[:-1] != theirs.shape[:-1]:
        return False
    is_edge, changes = np.diff(own.sum(-1)) != 0, abs(np.diff(theirs.mean(-1)))
    return bool(is_edge.any() and changes[is_edge].mean() > 1.2 * changes.mean())


def overlap(paths: Sequence[epath.Path], kind: FileType) -> bool:
    """Whether two of these masks mostly cover each other, as those of two raters do."""
    found = [x.max(-1) for path in paths[:6] if (x := pixels_of(path, kind)) is not None]
    marked = [x > (x.max() / 2 if x.max() > 127 else x.min()) for x in found]
    pairs = ((a, b) for k, a in enumerate(marked) for b in marked[:k] if a.shape == b.shape)
    return any((a & b).sum() > (a | b).sum() / 2 for a, b in pairs)
