"""Examples whose masks are files: which masks are learnt, their splits and their classes' names."""

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

from etils import epath

from capsjax.data.formats.raw import contents, size_of
from capsjax.data.labelled import FileType, Labelled, listed, split_called, words_of
from capsjax.data.pairing import drawing, looks, regions
from capsjax.data.pairing.matching import Name, splits_in_names, tag_of
from capsjax.data.pairing.pairing import Pairing, is_chosen
from capsjax.data.readers.options import NO_COLUMN, Options
from capsjax.data.readers.walking import without_suffix
from capsjax.errors import CapsjaxError
from capsjax.storage.files import read_json

Masks = dict[Name, list[Name]]
# Each of these gives way to any other mask of its example: they are for the eye, or number objects.
_LESSER = re.compile(
    r"\b(colou?r(ed)?|rgb|vi[sz]|visuali[sz]ations?|overlays?|preview|superpixels|fov|"
    r"instance ?ids)\b"
)
# Where an example has one of these, its others are not wanted: Cityscapes', DRIVE's and VOC's.
_BETTER = re.compile(r"label train ids|manual|segmentation class")
_RATER = re.compile(r"rater|annotator|expert|observer|reader|grader|doctor|radiologist|\b(1st|2nd)")
_CASE = re.compile(
    r"(case|patient|subject|sub|pat|study|scan|sample|volume|video|seq)[\W_]*\d", re.IGNORECASE
)
_FEWEST_OF_A_CLASS = 3
_AS_CLASSES = " If the folders are classes, pass --folders=classes."


def read_pairs(
    found: Pairing, notes: Sequence[epath.Path], kind: FileType, options: Options
) -> Labelled:
    """The examples, with their masks as labels. `notes` are the text files that lie with them."""
    _check_they_match(found)
    masks = found.matched.masks if options.folders_only else _wanted(found, options)
    first = next(iter(masks.values()))[0]
    splits = _splits(found.examples, masks, notes, options)
    examples = [x for x in splits if x in masks or "SegmentationClass" not in first.text]  # VOC's
    more = " If an example is several files, name them with --modalities." + _AS_CLASSES
    lacking = [x.path for x in examples if x not in masks]
    drawing.check_none_lacks(lacking, first.path.parent, options, more)
    examples = [x for x in examples if x in masks or options.missing_masks == "empty"]

    description = _description(first, notes)
    layout = f"{kind.noun}s and their masks, such as {first.text}{first.suffix}"
    if found.modalities:
        titles = description.get("channel_names") or description.get("modality") or {}
        channels = (titles.get(str(int(x)), x) if x.isdigit() else x for x in found.modalities)
        layout += f", with the channels {', '.join(map(str, channels))}"
    if classes := _classes(masks, kind, options.mask_classes or ()):
        sketches = [_sketch(x, splits[x], masks.get(x, []), classes) for x in examples]
        labelled = drawing.drawn(sketches, layout, kind, options)
    else:
        names = _names(description)
        void = names.index("ignore") if "ignore" in names and not options.folders_only else None
        rows = [(x.item, _label(x, masks.get(x, []), void), splits[x]) for x in examples]
        labelled = drawing.with_masks(rows, names, layout, kind)
    labelled = labelled.telling(modalities=found.modalities or None, masks=options.masks)
    places = [x.place for x in examples]
    is_grouped = options.group_column != NO_COLUMN and not options.folders_only
    is_grouped = is_grouped and len(places) == len(labelled.labels) and are_cases(examples)
    if is_grouped and _FEWEST_OF_A_CLASS <= len(set(places)) < len(places):
        labelled = dataclasses.replace(labelled, groups=places).telling(group_column="folder")
    return labelled if options.looks_for_splits else labelled.reading("split_column")


def are_cases(examples: Sequence[Name]) -> bool:
    """Whether their folders are those of patients or the like, and not of classes."""
    places = {x.place for x in examples}
    named = [
        x
        for x in examples
        if _CASE.match(x.place) or (re.search(r"\d\d\d", x.place) and x.stem.startswith(x.place))
    ]
    return len(examples) < _FEWEST_OF_A_CLASS * len(places) or len(named) > len(examples) / 2


def _check_they_match(found: Pairing) -> None:
    if found.is_doubtful:
        raise CapsjaxError(
            f"{found.masks[0].path} looks like the mask of {found.examples[0].path}, and so on.\n"
            f"If they are masks, pass --task=segmentation.{_AS_CLASSES}"
        )
    for mask, (one, other, *_) in found.matched.ties.items():
        if one.key == other.key:
            raise CapsjaxError(f"{one.path} and {other.path} have the same name. Keep one of them.")
        words = [_own_word(one, [other]), _own_word(other, [one])]
        raise CapsjaxError(
            f"{mask.path} could be the mask of {one.path} or of {other.path}.\nTo learn from both "
            f"as channels, pass --modalities={','.join(words)}, and from the first alone "
            f"--modalities={words[0]}."
        )
    if not found.matched.masks:
        raise CapsjaxError(
            f"{found.examples[0].path} has no mask: none is named after an example, such as "
            f"{found.masks[0].path}.\nName them alike, or list the pairs in a table and pass it as "
            "--labels. If an example is several files, name them with --modalities." + _AS_CLASSES
        )


def _wanted(found: Pairing, options: Options) -> Masks:
    """Those that `--masks` names, or else all but those that only go with the real ones."""
    kept: Masks = {}
    for example, own in found.matched.masks.items():
        if options.masks:
            own = [x for x in own if is_chosen(x, options)]
        elif len(own) > 1:
            texts = {x: " ".join(words_of(x.text.replace(example.stem, ""))) for x in own}
            own = [x for x in own if not _LESSER.search(texts[x])] or own
            own = [x for x in own if _BETTER.search(texts[x])] or own
        kept |= {example: own} if own else {}
    if options.masks and not kept:
        raise CapsjaxError(
            f"--masks={options.masks} matches no mask, such as {found.masks[0].path}."
        )
    return kept


def _classes(masks: Masks, kind: FileType, known: Sequence[str]) -> dict[Name, str]:
    """The class of each mask, or nothing if one mask holds all the classes of its example.

    Among an example's masks, words tell classes apart, and numbers objects.
    """
    several = {example: own for example, own in masks.items() if own[1:]}
    if not several and not known:
        return {}
    tags = {x: " ".join(tag_of(x, example)) for example, own in masks.items() for x in own}
    words = {mask: _unnumbered(tag) for mask, tag in tags.items()}
    if known:  # each mask is of the class that it mentions
        held = {
            x: [y for y in known if f" {y.lower()} " in f" {tags[x]} / {words[x]} "] for x in tags
        }
        if not (several or all(held.values()) or drawing.UNNAMED in known):
            return {}
        return {x: max(held[x], key=len, default=words[x] or drawing.UNNAMED) for x in tags}
    some = looks.spread(list(several.values()))
    overlap = 2 * sum(looks.overlap([x.path for x in own], kind) for own in some) >= len(some)
    # The same numbers for every example may as well be those of classes.
    are_fixed = len({frozenset(map(tags.get, own)) for own in masks.values()}) == 1
    are_numbered = len(set(words.values())) == 1 and (are_fixed or "class" in min(words.values()))
    if overlap or are_numbered or any(map(_RATER.search, tags.values())):
        example, (first, *others) = next(iter(several.items()))
        word = _own_word(first, [*others, example])
        word = word or f"*{first.stem.removeprefix(example.stem)}{first.suffix}"
        raise CapsjaxError(
            f"{example.path} has several masks: {listed(x.text for x in (first, *others))}.\n"
            f"To learn only one, name it, as with --masks='{word}'. If each is a class, name them, "
            f"as with --mask_classes='{','.join(tags[x] for x in (first, *others))}'. If they are "
            f"one class together, pass --mask_classes={drawing.UNNAMED}."
        )
    shared = set.intersection(*(set(x.split()) for x in words.values()))
    own = {mask: [x for x in text.split() if x not in shared] for mask, text in words.items()}
    return {mask: " ".join(x) or drawing.UNNAMED for mask, x in own.items()}


def _unnumbered(tag: str) -> str:
    """Less the numbers of objects. A long word with digits is one too."""
    return " ".join(re.sub(r"\b(?=\w*\d)\w{12,}|\d", "", tag).split())


def _own_word(name: Name, others: Sequence[Name]) -> str:
    """A part of its path that the others lack, and that is not of its example's name."""
    words = re.findall(r"[^\W_]+", name.text)
    parts = words + re.findall(r"(?=((?<![^\W_])[^\W_]+[\W_][^\W_]+))", name.text)  # or two
    own = [x for x in parts if not any(x in other.text for other in others)]
    return next((x for x in own if not re.fullmatch(r"[\d\W_]+", x)), "")


def _sketch(
    example: Name, split: str | None, own: list[Name], classes: dict[Name, str]
) -> drawing.Sketch:
    found = [(classes[x], functools.partial(regions.of_file, x.path)) for x in own]
    return drawing.Sketch(example.item, split, tuple(x.path for x in own or [example]), found)


def _label(example: Name, own: list[Name], void: int | None) -> Any:
    if not own:
        return regions.Painted((example.path,))
    return own[0].path if void is None else regions.Voided((own[0].path,), void)


def _splits(
    examples: list[Name], masks: Masks, notes: Sequence[epath.Path], options: Options
) -> dict[Name, str | None]:
    """Each example's, less those of a split that has no masks."""
    splits = {x: x.key[0] if options.folders_only else x.split for x in examples}
    if not any(splits.values()) and options.looks_for_splits:
        lists = _listed_splits(notes, masks)
        in_lists = [lists.get(x.stem) or lists.get(x.path.parent.name) for x in examples]
        in_names = splits_in_names([x.stem for x in examples])
        splits = dict(zip(examples, in_names or in_lists, strict=True))
    # A competition keeps the test's masks to itself, and Cityscapes has blanks in their place.
    blank = () if options.folders_only else ("test",)
    real = (
        x for x, own in masks.items() if splits[x] not in blank or "_gtFine_" not in own[0].stem
    )
    masked = {*map(splits.get, real), "train", None}
    return {example: split for example, split in splits.items() if split in masked}


def _listed_splits(notes: Sequence[epath.Path], masks: Masks) -> dict[str, str]:
    """The examples or the videos that `train.txt` and the like list, as in VOC's `ImageSets`."""
    folders = collections.defaultdict[epath.Path, dict[str, str]](dict)
    for path in sorted(notes, key=lambda x: x.stem != "trainval"):
        split = "train" if path.stem == "trainval" else split_called(path.stem)
        if split and path.suffix == ".txt" and size_of(path):
            lines = contents(path).decode("utf-8-sig", "replace").replace("\\", "/").splitlines()
            names = (line.split()[0].rpartition("/")[2] for line in lines if line.strip())
            folders[path.parent] |= {
                x: split for name in names for x in (name, without_suffix(name))
            }
    stems = {name for x in masks for name in (x.stem, x.path.parent.name)}

    def fit(lists: dict[str, str]) -> float:
        return len(stems & lists.keys()) / len(stems | lists.keys())

    best = max(folders.values(), key=fit, default={})
    return best if "train" in {best.get(stem) for stem in stems} else {}


def _description(mask: Name, notes: Sequence[epath.Path]) -> dict[str, Any]:
    """The nearest `dataset.json` above a mask."""
    above = [x for x in notes if x.name == "dataset.json" and mask.path.is_relative_to(x.parent)]
    return (read_json(max(above, key=lambda x: len(x.parts))) or {}) if above else {}


def _names(description: dict[str, Any]) -> list[str]:
    """Those of the masks' values 0, 1 and so on. nnU-Net has had them either way round."""
    given = description.get("labels")
    pairs = [(str(a), str(b)) for a, b in given.items()] if isinstance(given, dict) else []
    names = dict(pair if pair[0].isdigit() else pair[::-1] for pair in pairs)
    if not names or not all(value.isdigit() and int(value) < 2**16 for value in names):
        return []
    return [names.get(str(value), str(value)) for value in range(max(map(int, names)) + 1)]
