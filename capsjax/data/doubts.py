"""Warnings about data that can be trained on, but that may not be what the user meant."""

import hashlib
from collections.abc import Callable

import numpy as np

from capsjax.console import counted, warn
from capsjax.data.labelled import SPLITS, Labelled


def originals(checksums: np.ndarray, contents: Callable[[int], bytes]) -> np.ndarray:
    """For each example, the index of the first that is the same: usually its own.

    Among many examples some checksums agree by chance, so their `contents` decide.
    """
    _, places, counts = np.unique(checksums, return_inverse=True, return_counts=True)
    firsts, seen = np.arange(len(checksums)), dict[bytes, int]()
    for index in np.flatnonzero(counts[places] > 1).tolist():
        firsts[index] = seen.setdefault(hashlib.sha256(contents(index)).digest(), index)
    return firsts


def doubt_copies(
    labelled: Labelled, firsts: np.ndarray, targets: np.ndarray, name: Callable[[int], str]
) -> None:
    """Points out examples that are in two of the user's splits, or that have two labels."""
    for later, split in enumerate(SPLITS[1:], 1):
        own = labelled.where(split)
        earlier = {firsts[k]: k for x in SPLITS[:later] for k in labelled.where(x)}
        if leaked := [k for k in own if firsts[k] in earlier]:
            warn(
                f"{len(leaked):,} of the {len(own):,} {split} examples are copies of "
                f"{'training' if later == 1 else 'training or validation'} examples, which "
                f"flatters the result: {name(leaked[0])} is {name(earlier[firsts[leaked[0]]])}."
            )
    copies = np.flatnonzero(firsts != np.arange(len(firsts))).tolist()
    if differing := [k for k in copies if not np.array_equal(targets[k], targets[firsts[k]])]:
        warn(
            f"{counted(len(differing), 'example')} repeat another with a different label: "
            f"{name(differing[0])} is {name(firsts[differing[0]])}."
        )
