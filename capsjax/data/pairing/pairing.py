"""Which of some files are masks, and whose. Names say which could be, and pixels settle it."""

import collections
import fnmatch
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from capsjax.console import counted, warn
from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import FileType, split_called, words_of
from capsjax.data.pairing import looks, modalities
from capsjax.data.pairing.matching import (
    EXAMPLE_WORDS,
    HINTS,
    MASK_WORDS,
    Matched,
    Name,
    matched,
    named,
    split_of,
)
from capsjax.data.readers.options import Options
from capsjax.data.readers.walking import files_below, subfolders

_MOST_ALIKE, _SAMPLED = 6, 8
_ANY_HINT = re.compile("|".join(HINTS), re.IGNORECASE)
_BETWEEN_WORDS = re.compile(r"[-_. ]+|(?<=\d)(?=[^\W\d_])|(?<=[^\W\d_])(?=\d)")
_LAST_WORD = re.compile(r"[-_. ][^\W\d_]+$")


class Pairing(NamedTuple):
    """The examples, all the masks, and which are whose.

    Attributes:
        modalities: the words that tell the files of one example apart, if it has several.
        is_declared: whether the folders' names or the user say that these are for segmentation.
        is_doubtful: whether the masks' folder could as well be a class.
    """

    examples: list[Name]
    masks: list[Name]
    matched: Matched
    modalities: tuple[str, ...]
    is_declared: bool
    is_doubtful: bool = False


def paired(
    files: Sequence[epath.Path], kind: FileType, options: Options, root: epath.Path | None = None
) -> Pairing | None:
    """None if there is no mask among the `files`, which may be all those below a `root`."""
    may_be_parts = root is not None and options.folders != "classes"
    in_folders = _in_named_folders(root, kind) if root and may_be_parts else ([], [])
    if options.folders_only:
        examples, masks = (named(x, root) for x in in_folders)
        found = matched(examples, masks, exactly=True)
        return Pairing(examples, masks, found, (), True) if masks else None
    names = named(list(dict.fromkeys([*files, *in_folders[0], *in_folders[1]])))
    listed_examples, listed_masks = map(set, in_folders)
    sure = {x for x in names if x.item in listed_masks or is_chosen(x, options)}
    hinted = _hinted([x for x in names if x not in sure], names, kind)
    if listed_examples <= {name.item for name in hinted}:  # they are flat, but have their own masks
        hinted = {name for name in hinted if name.item not in listed_examples}
    every = sure | hinted
    every |= _beside([x for x in names if x not in every], kind)
    every = every or _nearby(names, kind, options, within_places=True)
    may_be_apart = not every and may_be_parts and options.task in (None, "segmentation")
    if may_be_apart:
        every = _nearby(names, kind, options, within_places=False)
    examples = [
        x for x in names if x not in every and (x.item in listed_examples or not listed_masks)
    ]
    if not every or not examples:
        return None
    masks = [name for name in names if name in every]
    examples, found, words = _with_modalities(examples, masks, options)
    pairs = [(example, mask) for example, own in found.masks.items() for mask in own]
    pairs += [(owners[0], mask) for mask, owners in found.ties.items()]
    if options.folders == "classes":  # no class is then the masks of another
        pairs = [(x, mask) for x, mask in pairs if x.folders[:1] == mask.folders[:1]]
    # As many flat pictures called masks as others are no class, even if their names match none.
    are_strays = len(masks) == len(examples) and MASK_WORDS & {*masks[0].words} and not pairs
    if are_strays and may_be_parts and not _are_drawings([(examples[0], masks[0])], kind):
        return Pairing(examples, masks, found, words, bool(sure))
    if not sure and options.task != "segmentation":
        if not pairs or _are_drawings(pairs, kind):
            return None
        # A flat picture that is nobody's mask is an example, whatever it is called.
        used = {(mask.folders, mask.suffix) for _, mask in pairs}
        masks = [mask for mask in masks if (mask.folders, mask.suffix) in used]
    return Pairing(examples, masks, found, words, bool(sure), may_be_apart and not options.task)


def to_predict(
    files: Sequence[tuple[str, epath.Path]],
    kind: FileType,
    options: Options,
    given: Collection[str] = (),
) -> list[tuple[str, Any]]:
    """Named files, less the masks of others, and with the modalities of an example as one.

    A file whose own name was `given` is never passed over as a mask.
    """
    paths = list(dict.fromkeys(path for _, path in files if kind.matches(path)))
    plain = options._replace(task=None, masks=None, modalities=options.modalities or ())
    found = None if all(name in given for name, _ in files) else paired(paths, kind, plain)
    masks = {mask.path for mask in found.masks} if found else set()
    masks -= {path for name, path in files if name in given}
    if masks:
        warn(f"Passed over: {counted(len(masks), 'mask')}, such as {min(masks)}.")
    names = named([path for path in paths if path not in masks])
    items = {x.path: x.item for x in modalities.joined(names, options.modalities or ())}
    if unused := len(names) - sum(len(paths_of(item)) for item in items.values()):
        warn(f"Passed over: {counted(unused, kind.noun)} of none of the run's modalities.")
    known = set(paths)
    return [(name, items.get(x, x)) for name, x in files if x in items or x not in known]


def is_chosen(name: Name, options: Options) -> bool:
    """Whether `--masks` names it."""
    patterns = [x if "*" in x else f"*{x}*" for x in (options.masks or "").lower().split(",") if x]
    return any(fnmatch.fnmatchcase(f"{name.text}{name.suffix}".lower(), x) for x in patterns)


def _in_named_folders(
    root: epath.Path, kind: FileType
) -> tuple[list[epath.Path], list[epath.Path]]:
    """The examples and the masks, if there are folders that are called just that."""
    folders = list(_named_folders(root, depth=3))
    masks = [path for is_masks, x in folders if is_masks for path in files_below(x, kind)]
    if not masks:
        return [], []
    places = [path for is_masks, path in folders if not is_masks]
    of_splits = (x for x in subfolders(root) if split_called(x.name))  # as beside `train_masks`
    taken = set(masks)
    examples = [
        path for x in places or of_splits for path in files_below(x, kind) if path not in taken
    ]
    keys, mask_keys = ({name.key for name in named(x, root)} for x in (examples, masks))
    # Classes may happen to have such names.
    are_pairs = keys & mask_keys or (places and len(keys) == len(mask_keys))
    return (examples, masks) if are_pairs else ([], [])


def _named_folders(folder: epath.Path, depth: int) -> Iterator[tuple[bool, epath.Path]]:
    """The topmost whose names say only what they hold, and perhaps a split. True is for masks."""
    inner = subfolders(folder) if depth else []
    for path in inner:
        words = {word for word in words_of(path.name) if not split_of(word)}
        if words and words <= MASK_WORDS | EXAMPLE_WORDS:
            yield bool(words & MASK_WORDS), path
        elif not words or len(inner) == 1:
            yield from _named_folders(path, depth - 1)


def _hinted(names: Sequence[Name], every: Sequence[Name], kind: FileType) -> set[Name]:
    """Those that are called masks and are flat, unlike photographs of face masks."""

    def hints(name: Name) -> tuple[str, ...]:
        return tuple(x for x in name.words if x in HINTS) if _ANY_HINT.search(name.text) else ()

    if len({hints(name) for name in every}) < 2:
        return set()
    series = collections.defaultdict(list)
    for name in filter(hints, names):
        series[hints(name), name.suffix, bool(EXAMPLE_WORDS & {*name.words})].append(name)

    def are_flat(group: list[Name]) -> bool:
        flat = [looks.is_flat(looks.pixels_of(x.path, kind)) for x in looks.spread(group)]
        return 2 * sum(flat) > len(flat)

    return {name for group in series.values() if are_flat(group) for name in group}


def _beside(names: Sequence[Name], kind: FileType) -> set[Name]:
    """The masks that have a neighbour's name, but for their suffix or some words at one end."""
    by_stem = collections.defaultdict(list)
    for name in names:
        by_stem[name.folders, name.stem].append(name)
    series = collections.defaultdict(list)
    for name in names:
        ends = [(name.stem, "")]
        for gap in _BETWEEN_WORDS.finditer(name.stem):
            start, end = name.stem[: gap.start()], name.stem[gap.end() :]
            ends += [(start, end), (end, start)]
        for stem, rest in ends:
            for other in (x for x in by_stem.get((name.folders, stem), ()) if x is not name):
                form = re.sub(r"\d", "", rest), name.suffix, other.suffix
                series[form].append((name, other))

    masks = set()
    for pairs in series.values():  # a few speak for all, unless they disagree
        verdicts = {
            looks.is_mask_of(a.path, b.path, kind) for a, b in looks.spread(pairs, _SAMPLED)
        }
        if any(verdicts):
            masks |= {
                a for a, b in pairs if all(verdicts) or looks.is_mask_of(a.path, b.path, kind)
            }
    return masks


def _nearby(
    names: Sequence[Name], kind: FileType, options: Options, *, within_places: bool
) -> set[Name]:
    """The masks that differ from their examples in a last word, or in their folder.

    That is weak evidence, so there must be many, and their edges must be those of the examples.
    """
    groups = collections.defaultdict(list)
    for name in names:
        stem = _LAST_WORD.sub("", name.stem)
        place = name.place if within_places else ""
        above = words_of(re.sub(r"\d", " ", "/".join(name.folders).replace(place, "")))
        form = name.stem[len(stem) :], *(x for x in above if not split_of(x))
        groups[name.split, place, stem].append((form, name))
    series = collections.defaultdict(list)
    for group in (x for x in groups.values() if len(x) <= _MOST_ALIKE):
        for (form, name), (other_form, other) in itertools.permutations(group, 2):
            if form != other_form:
                series[form, other_form].append((name, other))

    def are_masks(pairs: list[tuple[Name, Name]]) -> bool:
        some = [(name.path, other.path, kind) for name, other in looks.spread(pairs, _SAMPLED)]
        return all(looks.is_mask_of(*each) for each in some) and (
            options.task == "segmentation" or 2 * sum(looks.follows(*x) for x in some) >= len(some)
        )

    common = (pairs for pairs in series.values() if len(pairs) >= len(names) / (2 * _MOST_ALIKE))
    return {name for pairs in common if are_masks(pairs) for name, _ in pairs}


def _with_modalities(
    examples: list[Name], masks: list[Name], options: Options
) -> tuple[list[Name], Matched, tuple[str, ...]]:
    """Files are modalities if they are named so, and share their masks."""
    words = options.modalities or ()
    examples = modalities.joined(examples, words)
    found = matched(examples, masks)
    is_open = options.modalities is None and len(found.masks) < len(examples)
    if is_open and (usual := modalities.usual_among(examples)):
        whole = modalities.joined(examples, usual, strictly=False)
        if len(matched(whole, masks).masks) >= max(len(found.masks), 1):
            return _with_modalities(examples, masks, options._replace(modalities=usual))
    return examples, found, words


def _are_drawings(pairs: Sequence[tuple[Name, Name]], kind: FileType) -> bool:
    """A class called `mask` may be one of several that are all flat, with their files numbered."""
    return all(
        example.place != mask.place
        and not EXAMPLE_WORDS & {*example.words}
        and looks.is_flat(looks.pixels_of(example.path, kind))
        for example, mask in looks.spread(pairs)
    )
