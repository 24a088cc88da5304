"""Finds the masks below a folder, in whichever form they are."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from etils import epath

from capsjax.data.labelled import FileType, Labelled, NothingFound
from capsjax.data.pairing import looks, outlines, pairs, run_lengths
from capsjax.data.pairing.matching import Name, named
from capsjax.data.pairing.pairing import paired
from capsjax.data.readers.options import Options
from capsjax.data.readers.walking import entries, files_below

FLAGS = ("masks", "mask_classes", "run_order", "modalities")
_NOTES = (".json", ".txt", ".csv", ".tsv")
_SCAN = re.compile(r"\.(nii|nii\.gz|nrrd|mha|mhd)$", re.IGNORECASE)
_PORTION = re.compile(r"(set|part|fold|batch|dataset|site|cent(er|re))[\W_]*\d+", re.IGNORECASE)
_MOST_OPENED, _FAR_MORE = 40, 10


class Masked(NamedTuple):
    """Examples that have masks, which they may or may not be read with.

    Attributes:
        files: those that hold the masks.
        read: gives the examples with their masks as labels, or names a doubt about those.
        are_in_classes: whether each lies with its mask in what looks like a class's folder.
        is_declared, modalities: as in a `Pairing`.
    """

    examples: Sequence[Name]
    files: Sequence[epath.Path]
    read: Callable[[], Labelled]
    is_declared: bool = False
    are_in_classes: bool = False
    modalities: tuple[str, ...] = ()


def find(root: epath.Path, kind: FileType, options: Options) -> Masked | None:
    """The masks that are files, or else the outlines or the run lengths."""

    def is_other(path: epath.Path) -> bool:
        return path.suffix.lower() in _NOTES and not path.is_dir()

    def is_wanted(path: epath.Path) -> bool:
        return is_other(path) or kind.matches(path) or bool(_SCAN.search(path.name))

    every = list(files_below(root, dataclasses.replace(kind, matches=is_wanted)))
    notes = [path for path in every if is_other(path)]
    files = [path for path in every if not is_other(path) and kind.matches(path)]
    if not options.input and len(every) - len(notes) > _FAR_MORE * len(files):
        # Any table here is about the scans, and is to be read with them.
        raise NothingFound(f"{root} holds scans, but no folders of them and no table of them.")
    if found := paired(files, kind, options, root):
        read = functools.partial(pairs.read_pairs, found, notes, kind, options)
        owned = [*found.matched.masks.items(), *found.matched.ties.items()]
        is_inside = {x.place == others[0].place for x, others in owned} == {True}
        in_classes = is_inside and _are_in_classes(found.examples)
        masks = [mask.path for mask in found.masks]
        return Masked(found.examples, masks, read, found.is_declared, in_classes, found.modalities)
    notes = [path for path in notes if not re.search("submission|solution", path.name.lower())]
    if options.folders_only or not (listing := _listing(notes)):
        return None
    (reader, paths), examples = listing, named(files)
    if not files and reader is not outlines.read_labelme:  # whose files may hold their pictures
        return None
    read = functools.partial(reader, paths, root, kind, options)
    return Masked(examples, paths, read, False, _are_in_classes(examples))


def read_labels(
    labels: epath.Path, root: epath.Path | None, kind: FileType, options: Options
) -> Labelled | None:
    """The examples below `root` with the masks in `labels`, if that file or folder holds any."""
    if options.folders_only:
        return None
    listing = _listing(entries(labels) if labels.is_dir() else [labels])
    if not listing and labels.suffix.lower() == ".json" and b'"categories"' in labels.read_bytes():
        listing = outlines.read_coco, [labels]  # which may have only boxes
    if not listing:
        return None
    if not root:  # COCO keeps its files in a folder beside those of the images
        root = (
            labels.parent.parent if labels.parent.name.lower() == "annotations" else labels.parent
        )
    return listing[0](listing[1], root, kind, options)


def _listing(
    notes: Sequence[epath.Path],
) -> tuple[Callable[..., Labelled], list[epath.Path]] | None:
    """A reader and its files. Where each example has a note of its own, only some are opened."""
    jsons = [path for path in notes if path.suffix.lower() == ".json"]
    tables = [path for path in notes if path.suffix.lower() in (".csv", ".tsv")]
    for reader, is_for_it, paths in (
        (outlines.read_labelme, outlines.is_of_labelme, jsons),
        (outlines.read_coco, outlines.is_of_coco, jsons),
        (run_lengths.read_runs, run_lengths.holds_runs, tables),
    ):
        if any(map(is_for_it, looks.spread(paths, _MOST_OPENED))):
            return reader, list(filter(is_for_it, paths))
    return None


def _are_in_classes(examples: Sequence[Name]) -> bool:
    places = {x.place for x in examples if not _PORTION.fullmatch(x.place)}
    return len(places - {""}) > 1 and not pairs.are_cases(examples)
