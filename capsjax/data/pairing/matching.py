"""The rule that gives a mask its example: it has that one's name, less the words for their parts.

Among examples of one name, it is the one whose folders it shares. A mask whose name tells nothing
is for the only example of its folder.
"""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etils import epath

from capsjax.data.formats.images import SUFFIXES
from capsjax.data.formats.parts import Channels
from capsjax.data.labelled import split_called, split_within, words_of
from capsjax.data.readers.walking import without_suffix

EXAMPLE_WORDS = {"image", "images", "img", "imgs", "scans", "volume", "volumes"}
MASK_WORDS = {"annotations", "gt", "label", "labels", "mask", "masks", "seg", "segs"}
MASK_WORDS |= {"segmentation", "segmentations"}
# These are as often meant otherwise, so they count only with the pixels' consent.
HINTS = MASK_WORDS | {"ann", "anno", "annot", "annotation", "groundtruth", "groundtruths", "truth"}
HINTS |= {"gts", "lbl", "manual", "matte", "msk", "segm", "target", "targets", "trimap", "trimaps"}
_PARTS = HINTS | EXAMPLE_WORDS | {"ground"}
_ANY_PART = "|".join(sorted(_PARTS, key=len, reverse=True))
_JOINED = re.compile(rf"(\d+|train|val|test|)({_ANY_PART})(\d*)")
_DECATHLON = {"tr": "train", "ts": "test", "va": "validation"}
Words = tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Name:
    """An example or a mask, its folders below those that all share, and its name in two parts."""

    item: epath.Path | Channels
    folders: Words
    stem: str
    suffix: str

    @property
    def path(self) -> epath.Path:
        """Its first file."""
        return self.item.paths[0] if isinstance(self.item, Channels) else self.item

    @property
    def text(self) -> str:
        """Its folders and its stem, as a path."""
        return "/".join((*self.folders, self.stem))

    @functools.cached_property
    def words(self) -> Words:
        """Those of its folders and its stem."""
        return _words(self.text)

    @property
    def split(self) -> str | None:
        """The first that its folders name."""
        return split_among(self.folders)

    @functools.cached_property
    def key(self) -> Words:
        """Its split and its words, less those that only say what it is."""
        above = words_of("/".join(self.folders))
        stem = words_of(re.sub(r"(?<=\d)_0000$", "", self.stem))
        words = (*(word for word in above if not split_of(word)), *stem)
        own = (word for word in words if word not in MASK_WORDS and word not in EXAMPLE_WORDS)
        return (next(filter(None, map(split_of, above)), "train"), *own)

    @property
    def place(self) -> str:
        """Its topmost folder that names neither a split nor a part, as a class's or a case's."""
        return next((x for x in self.folders if _telling(x) and not split_among((x,))), "")


class Matched(NamedTuple):
    """Each example's masks, and the masks that could be for any of several examples."""

    masks: dict[Name, list[Name]]
    ties: dict[Name, list[Name]]


def named(paths: Sequence[epath.Path], root: epath.Path | None = None) -> list[Name]:
    """Their names below `root`, or else below the folder that holds them all."""
    parts = [str(path).split("/") for path in paths]
    shared = str(root).split("/") if root else shared_start([x[:-1] for x in parts])
    names = []
    for path, (*folders, name) in zip(paths, parts, strict=True):
        stem = without_suffix(name)
        is_series = name[len(stem) :].lower() not in SUFFIXES and path.is_dir()
        stem = name if is_series else stem
        names.append(Name(path, tuple(folders[len(shared) :]), stem, name[len(stem) :].lower()))
    return names


def shared_start(rows: Sequence[Sequence[str]]) -> list[str]:
    """The folders with which all these paths begin."""
    return [x[0] for x in itertools.takewhile(lambda x: len(set(x)) == 1, zip(*rows, strict=False))]


def split_of(word: str) -> str | None:
    """The split that a word of a folder's name stands for."""
    return split_called(word) or _DECATHLON.get(word)


@functools.lru_cache(1024)
def split_among(folders: Words) -> str | None:
    """The first split that these names mention, perhaps with a year."""
    words = (re.sub(r"(19|20)\d\d$", "", word) for word in _words("/".join(folders)))
    return next(filter(None, ("test" if x == "te" else split_of(x) for x in words)), None)


def splits_in_names(names: Sequence[str]) -> list[str] | None:
    """Each file's split, if all their names give one, as `train_1.png` and `testA_1.png` do."""
    splits = [split_within(re.sub(r"\d", " ", name)) or "" for name in names]
    return splits if all(splits) and {"train"} < set(splits) else None


def matched(examples: Sequence[Name], masks: Sequence[Name], *, exactly: bool = False) -> Matched:
    """Gives each mask to its example. To match `exactly`, their keys must be the same."""
    by_key = collections.defaultdict(list)
    for example in examples:
        by_key[example.key].append(example)
    found, index = Matched(collections.defaultdict(list), {}), _Index(examples)
    for mask in masks:
        owners = by_key.get(mask.key) or ([] if exactly else index.owners(mask))
        if len(owners) > 1:
            found.ties[mask] = owners
        elif owners:
            found.masks[owners[0]].append(mask)
    for example, own in found.masks.items():
        # Beside 7.png, a bare 7_1.png is the mask of an example that is gone.
        exact = {mask.folders for mask in own if mask.stem == example.stem}
        gone = re.compile(rf"{re.escape(example.stem)}[\W_]+\d+\W?") if exact and own[1:] else None
        own[:] = [x for x in own if not (gone and x.folders in exact and gone.fullmatch(x.stem))]
    return found._replace(masks=dict(found.masks))


def tag_of(mask: Name, example: Name) -> Words:
    """What a mask's folders and name say, besides whose mask it is."""
    # The seventh mask of example 7 has that number twice.
    numbers = collections.Counter(_words(mask.stem)) - collections.Counter(_words(example.stem))
    words = (x for x in mask.words if x not in example.words or (x.isdigit() and numbers[x]))
    return tuple(filter(_tells, dict.fromkeys(words)))


class _Index:
    """The examples by their names' own words, within each of their folders and within none."""

    def __init__(self, examples: Sequence[Name]) -> None:
        self._examples = examples

    def owners(self, mask: Name) -> list[Name]:
        folders = [x for x in map(_telling, mask.folders) if x and (None, x) in self._by_words]
        for run in self._runs(self._own_words(mask), bool(folders)):
            fewest = min((self._by_words.get((run, x), []) for x in folders or [()]), key=len)
            if run is None and len(fewest) > 1:
                break
            owners = [
                x
                for x in fewest[:100]
                if {*folders} <= {*map(_telling, x.folders)}
                and (x.split == mask.split or not x.split or not mask.split)
            ]
            if owners:
                return [x for x in owners if EXAMPLE_WORDS & {*x.words}] or owners
        return []

    @staticmethod
    def _runs(words: Words, has_folder: bool) -> Iterator[Words | None]:
        """The starts and the ends of a name, longest first, and last `None` for any name."""
        for length in range(len(words), 0, -1):
            yield words[:length]
            if length < len(words) and not words[-length - 1].isdigit():
                yield words[-length:]
        if has_folder:
            yield from ((), None)

    def _own_words(self, name: Name) -> Words:
        return tuple(x.lstrip("0") or "0" for x in _parted(name.stem) if x not in self._shared)

    @functools.cached_property
    def _shared(self) -> set[str]:
        """Such as `sat` in `7_sat.jpg`, which every example has."""
        words = [set(_parted(example.stem)) for example in self._examples] or [set()]
        return {word for word in set.intersection(*words) if not word.isdigit()}

    @functools.cached_property
    def _by_words(self) -> dict[tuple[Words | None, Words], list[Name]]:
        index = collections.defaultdict(list)
        for example in self._examples:
            for folder in {(), *map(_telling, example.folders)}:
                for words in (self._own_words(example), None):
                    index[words, folder].append(example)
        return dict(index)


def _words(text: str) -> Words:
    """With `mask07` and `trainannot` as two words each."""
    parted = ((x.groups() if (x := _JOINED.fullmatch(word)) else [word]) for word in words_of(text))
    return tuple(word for words in parted for word in words if word)


def _parted(stem: str) -> Words:
    """Its telling words, with `t007` and `7m` as two each."""
    parted = (re.sub(r"^(\D+(?=\d+$)|\d+(?=\D+$))", r"\1 ", word) for word in _telling(stem))
    return tuple(" ".join(parted).split())


def _tells(word: str) -> bool:
    return word not in _PARTS and not split_of(word)


@functools.lru_cache(1024)  # as many files share a folder
def _telling(text: str) -> Words:
    return tuple(filter(_tells, _words(text)))
