"""`splits.jsonl`: each example of a user's data, and the split that a run put it in."""

import collections
import dataclasses
import json
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from etils import epath

from capsjax.errors import CapsjaxError
from capsjax.storage.files import read_file, write_file

FILE = "splits.jsonl"
SPLITS = ("train", "validation", "test")
UNUSED, EARLIER = "unused", "earlier"
LEARNT = ("train", "validation", EARLIER)
"""The examples that shaped the model, here or in a run that it started from. No test has them."""
Places = dict[str, np.ndarray]
"""The indices of each split's examples, in the order in which they are used."""


class Survey(NamedTuple):
    """What splitting must know of each example, in the order in which they were read.

    Attributes:
        names: its file, or else its number.
        masks: the file of its mask, if it has one.
        checksums: of its contents, which it shares with its copies.
        splits: the one that it came in.
        classes: the names of its classes, if the task has any.
        strata: those, or any other labels of which each split is to have its share.
        groups: the name of its patient or the like. Empty if the examples have none.
        fingerprint: gives the `data_fingerprint` of a run with these splits.
    """

    names: Sequence[str]
    masks: Sequence[str | None]
    checksums: np.ndarray
    splits: Sequence[str]
    classes: Sequence[tuple[str, ...]]
    strata: Sequence[Sequence[Hashable]]
    groups: Sequence[str]
    fingerprint: Callable[[Places], str]


@dataclasses.dataclass(frozen=True)
class StoredSplits:
    """A line for each example. They are known by their contents, so files may move."""

    lines: list[dict[str, Any]]

    @classmethod
    def of(cls, survey: Survey, places: Places, folds: np.ndarray | None = None) -> Self:
        """`folds` has each example's fold, counting from 1."""
        lines: list[dict[str, Any]] = [
            {"example": name, "split": UNUSED, "checksum": f"{checksum:016x}"}
            | ({"mask": mask} if mask else {})
            for name, mask, checksum in zip(*survey[:3], strict=True)
        ]
        for split, indices in places.items():
            for position, index in enumerate(indices.tolist()):
                lines[index] |= {"split": split, "position": position}
        for line, fold in zip(lines, () if folds is None else folds.tolist(), strict=False):
            line["fold"] = fold
        for line, group in zip(lines, survey.groups, strict=False):
            line["group"] = group
        return cls(lines)

    @classmethod
    def read(cls, directory: epath.Path) -> Self | None:
        """Those of the run in `directory`, if it has the file."""
        if (data := read_file(directory / FILE)) is None:
            return None
        try:
            return cls.parsed(data)
        except ValueError as error:
            raise CapsjaxError(f"{directory / FILE} is damaged. Restore it from a copy.") from error

    @classmethod
    def parsed(cls, data: bytes) -> Self:
        """From the contents of the file."""
        return cls(json.loads(b"[%s]" % b",".join(data.splitlines())))

    def write(self, directory: epath.Path) -> None:
        """Replaces the file."""
        write_file(directory / FILE, "".join(json.dumps(x) + "\n" for x in self.lines).encode())

    def lines_of(self, checksums: np.ndarray) -> list[dict[str, Any]]:
        """Each example's line, or an empty one if it is new. Copies get theirs in turn."""
        waiting = collections.defaultdict(list)
        for line in (x for x in reversed(self.lines) if x["split"] != EARLIER):
            waiting[int(line["checksum"], 16)].append(line)
        return [waiting[x].pop() if waiting[x] else {} for x in checksums.tolist()]

    def holds(self, survey: Survey, splits: Collection[str]) -> np.ndarray:
        """Whether each example is in these splits. A file is known at any size, by its path."""
        files = {x["example"] for x in self.lines if x["split"] in splits and "/" in x["example"]}
        by_name = np.array([name in files for name in survey.names])
        return by_name | np.isin(survey.checksums, self.checksums(splits))

    def as_earlier(self, splits: Collection[str]) -> Self:
        """The examples in these splits, as a run that starts from this one stores them."""
        lines = (line | {"split": EARLIER} for line in self.lines if line["split"] in splits)
        return type(self)(
            [{k: x for k, x in line.items() if k not in ("position", "fold")} for line in lines]
        )

    def checksums(self, splits: Collection[str] = LEARNT) -> np.ndarray:
        """Those of the examples in these splits."""
        found = [int(line["checksum"], 16) for line in self.lines if line["split"] in splits]
        return np.array(found, np.uint64)


def places_in(lines: Sequence[dict[str, Any]]) -> Places:
    """The splits that `lines_of` tells."""
    order = sorted(range(len(lines)), key=lambda k: lines[k].get("position", 0))
    return {x: np.array([k for k in order if lines[k].get("split") == x], int) for x in SPLITS}
