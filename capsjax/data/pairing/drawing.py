"""From the named regions of each example to masks, however those regions were saved."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from capsjax.data.labelled import Account, Files, FileType, Labelled, natural_order
from capsjax.data.pairing.matching import split_among
from capsjax.data.pairing.regions import VOID, Painted, Region
from capsjax.data.readers.locating import Locator
from capsjax.data.readers.options import OF_TABLES_OR_ARRAYS, Options
from capsjax.data.readers.walking import entries
from capsjax.data.tables import paths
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
    if not found:
        raise CapsjaxError(f"Nothing is marked on any {kind.noun} ({layout}).")
    numbers = {name: 0 for name in found if name.strip("_").lower() == BACKGROUND}
    numbers |= dict.fromkeys((UNLABELLED, *options.ignore_labels), VOID)
    new = sorted(found - numbers.keys(), key=natural_order)
    if options.mask_classes == (UNNAMED,):
        numbers |= dict.fromkeys(new, 1)
        new = []
    names = tuple(dict.fromkeys((*(options.mask_classes or ()), *new)))
    numbers = {name: number for number, name in enumerate(names, 1)} | numbers

    def painted(sketch: Sketch) -> Painted:
        regions = [(numbers[name], region) for name, region in sketch.regions]
        return Painted(sketch.paths, regions, sketch.size, sketch.is_in_order)

    has_test = any(x.regions for x in sketches if x.split == "test")  # a competition's has none
    rows = [(x.example, painted(x), x.split) for x in sketches if has_test or x.split != "test"]
    labelled = with_masks(rows, (BACKGROUND, *names), layout, kind)
    return labelled.telling(mask_classes=names).reading("encoding")


def with_masks(
    rows: Sequence[tuple[Any, Any, str | None]], names: Sequence[str], layout: str, kind: FileType
) -> Labelled:
    """Each row is an example, its mask and its split. One that is in none is for training."""
    examples, masks = [row[0] for row in rows], [row[1] for row in rows]
    splits = [row[2] or "train" for row in rows]
    origin = "from the names of the folders or the files" if len(set(splits)) > 1 else ""
    account = Account(layout, origin, unread=OF_TABLES_OR_ARRAYS)
    return Labelled(Files(examples, kind.open), masks, splits, names, account=account)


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


def with_unlisted(
    sketches: Sequence[Sketch], root: epath.Path, kind: FileType, options: Options
) -> list[Sketch]:
    """With the other examples of their folders, if the user says that those show nothing."""
    known = {x.example for x in sketches}
    folders = sorted(filter(lambda x: x.is_dir(), {path.parent for path in known}))
    lacking = [x for folder in folders for x in entries(folder) if x not in known]
    lacking = list(filter(kind.matches, lacking))
    check_none_lacks(lacking, sketches[0].paths[0], options)
    empty = lacking if options.missing_masks == "empty" else []
    return [*sketches, *(Sketch(path, split_of(path, root), (path,)) for path in empty)]


def located(
    locator: Locator, written: str, source: epath.Path, split: str | None, options: Options
) -> epath.Path:
    """The example that the file `source` means. Its paths may be those of another machine."""
    path = written.replace("\\", "/")
    if locator.is_example(near := source.parent / path):
        return near if is_remote(near) else epath.Path(os.path.normpath(near))
    path = path if locator.find(path) else path.rpartition("/")[2]
    own = [x for x in locator.find(path) if split_of(x, locator.roots[0]) == (split or "train")]
    if len(own) == 1:  # each split's folder may count from 0
        return own[0]
    return paths.located(locator, path, split or "train", str(source), options.skip_unreadable)


def split_of(path: epath.Path, root: epath.Path) -> str | None:
    """The split that a file's folders below `root` mention, as `val2017` does."""
    return split_among(path.parent.parts[len(root.parts) :]) if path.is_relative_to(root) else None


def split_named_by(source: epath.Path, root: epath.Path) -> str | None:
    """The split that a file of many masks is for."""
    return split_among((source.stem,)) or split_of(source, root)
