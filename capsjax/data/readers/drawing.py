"""From the named regions of each example to masks, however those regions were saved."""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from capsjax.console import counted
from capsjax.data.formats.regions import VOID, Painted, Region
from capsjax.data.labelled import Account, Files, FileType, Labelled, natural_order, split_within
from capsjax.data.readers.locating import Locator
from capsjax.data.readers.options import OF_TABLES_OR_ARRAYS, Options
from capsjax.data.readers.walking import entries
from capsjax.errors import CapsjaxError
from capsjax.storage.files import is_remote

UNNAMED, UNLABELLED, BACKGROUND = "object", "__ignore__", "background"


class Sketch(NamedTuple):
    """An example, and its mask as a `Painted` has it, but with names in place of numbers."""

    example: Any
    split: str | None
    paths: tuple[epath.Path, ...]
    regions: Sequence[tuple[str, Region]] = ()
    size: tuple[int, ...] = ()
    is_in_order: bool = False


def drawn(sketches: Sequence[Sketch], layout: str, kind: FileType, options: Options) -> Labelled:
    """The run stores the order of the names, so that other data are numbered in the same way."""
    found = {name for sketch in sketches for name, _ in sketch.regions}
    numbers = {name: 0 for name in found if name.strip("_").lower() == BACKGROUND}
    numbers |= dict.fromkeys((UNLABELLED, *options.ignore_labels), VOID)
    new = sorted(found - numbers.keys(), key=natural_order)
    names = tuple(dict.fromkeys((*(options.mask_classes or ()), *new)))
    numbers = {name: number for number, name in enumerate(names, 1)} | numbers
    masks = [
        Painted(x.paths, [(numbers[name], each) for name, each in x.regions], x.size, x.is_in_order)
        for x in sketches
    ]
    labelled = with_masks(
        [x.example for x in sketches], masks, [x.split for x in sketches], layout, kind
    )
    return dataclasses.replace(labelled, class_names=(BACKGROUND, *names)).telling(
        mask_classes=names
    )


def with_masks(
    examples: Sequence, masks: Sequence, splits: Sequence[str | None], layout: str, kind: FileType
) -> Labelled:
    """Examples that are in no split are for training."""
    named = [split or "train" for split in splits]
    origin = "from the names of the folders or the files" if len(set(named)) > 1 else ""
    account = Account(layout, origin, unread=OF_TABLES_OR_ARRAYS)
    return Labelled(Files(examples, kind.open), masks, named, account=account)


def check_none_lacks(
    lacking: Sequence[object], where: object, options: Options, more: str = ""
) -> None:
    """An example with no mask may show nothing, or may never have been looked at."""
    if lacking and not options.missing_masks:
        raise CapsjaxError(
            f"{lacking[0]} has no mask in {where}"
            f"{f', nor have {len(lacking) - 1:,} more' * (len(lacking) > 1)}.\nPass "
            "--missing_masks=skip to leave those out, or --missing_masks=empty if they show only "
            f"background.{more}"
        )


def of_listed(
    sketches: Sequence[Sketch], skipped: int, layout: str, kind: FileType, options: Options
) -> Labelled:
    """`drawn`, for examples that a file lists. Some were `skipped`, as they are not there."""
    if not any(sketch.regions for sketch in sketches):
        raise CapsjaxError(f"Nothing is marked on any {kind.noun} that is there ({layout}).")
    marked = {sketch.split for sketch in sketches if sketch.regions}
    kept = [x for x in sketches if x.split != "test" or "test" in marked]  # as in a competition
    labelled = drawn(kept, layout, kind, options).reading("encoding")
    labelled = labelled.not_reading("masks", "several_masks", "modalities")
    return labelled.passing_over(*[f"{counted(skipped, f'missing {kind.noun}')}"] * bool(skipped))


def with_unlisted(
    sketches: Sequence[Sketch], root: epath.Path, kind: FileType, options: Options
) -> list[Sketch]:
    """With the other examples of their folders, if the user says that those show nothing."""
    known, folders = (
        {x.example for x in sketches},
        dict.fromkeys(x.example.parent for x in sketches),
    )
    lacking = [
        Sketch(path, split_of(path, root), (path,))
        for folder in folders
        for path in entries(folder)
        if path not in known and kind.matches(path)
    ]
    check_none_lacks([x.example for x in lacking], sketches and sketches[0].paths[0], options)
    return [*sketches, *(lacking if options.missing_masks == "empty" else ())]


def located(
    locator: Locator, written: str, source: epath.Path, split: str | None, options: Options
) -> epath.Path | None:
    """The example that the file `source` means, or None if it is missing and may be skipped."""
    path = written.replace("\\", "/")
    near = source.parent / path
    if source.parent != locator.roots[0] and locator.is_example(near):
        return near if is_remote(near) else epath.Path(os.path.normpath(near))
    found = locator.find(path) or locator.find(path.rpartition("/")[2])
    if len(found) > 1:  # each split's folder may count from 0
        found = [x for x in found if split_of(x, locator.roots[0]) == (split or "train")] or found
    if len(found) > 1:
        raise CapsjaxError(f"{source}: '{written}' could be {found[0]} or {found[1]}. Say which.")
    if not found and not options.skip_unreadable:
        raise CapsjaxError(
            f"{source}: there is no {locator.kind.noun} '{written}' in {locator.roots[0]}.\nPass "
            "the folder that holds it as --data_dir, or pass --skip_unreadable."
        )
    return found[0] if found else None


def split_of(path: epath.Path, root: epath.Path, *, by_name: bool = False) -> str | None:
    """The split that a file's folders below `root` mention, as `val2017` does, or else its name."""
    *folders, name = str(path).removeprefix(f"{root}/").split("/")
    names = [
        *([name] if by_name else []),
        *(reversed(folders) if path.is_relative_to(root) else ()),
    ]
    return next(filter(None, (split_within(re.sub(r"\d", " ", x)) for x in names)), None)
