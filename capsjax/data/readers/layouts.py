"""Tells how a user's files are laid out, and hands them to the reader of that layout."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterable

import numpy as np
from etils import epath

from capsjax.console import counted
from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import (
    SPLITS,
    Files,
    FileType,
    Found,
    Labelled,
    NothingFound,
    listed,
    split_within,
)
from capsjax.data.pairing import masked, modalities, outlines
from capsjax.data.pairing.matching import shared_start
from capsjax.data.readers import archives, flat_splits, folders
from capsjax.data.readers.options import Options
from capsjax.data.readers.walking import entries, files_below, passed_over, subfolders
from capsjax.data.tables import records, table
from capsjax.errors import CapsjaxError

_PACKED = re.compile(r"\.(zip|tar|tgz|7z|rar|tar\.(gz|xz|bz2))$", re.IGNORECASE)
_UNPACK = "{} is packed. Unpack it, and pass that folder as --data_dir."
_WITHOUT_MASKS = ("classification", "regression")
_OF_LABELS = re.compile("label|class|annot|truth|target", re.IGNORECASE)


def read_place(root: epath.Path, kind: FileType, options: Options) -> Found:
    """The examples in a folder or a file."""
    if not root.is_dir():
        return _read_file(root, kind, options)
    if not (masks := masked.find(root, kind, options)):
        return _read_folder(root, kind, options)
    if found := _read_past(masks, root, kind, options):
        return found
    labelled, sources = masks.read(), [x for x in _tables(root) if x.path not in masks.files]
    if sources and not options.folders_only:
        with contextlib.suppress(CapsjaxError):  # masks often come with a table of something else
            labelled = _divided_as(labelled, table.read_tables(sources, kind, options).labelled)
    return _segmented(labelled, root, kind, masks.files)


def _divided_as(labelled: Labelled, by_table: Labelled) -> Labelled:
    """With the splits and the groups that a table gives the same files, if it gives any."""
    if not isinstance(by_table.inputs, Files) or not isinstance(labelled.inputs, Files):
        return labelled
    places = {path: index for index, path in enumerate(by_table.inputs.items)}
    rows = [places.get(paths_of(item)[0]) for item in labelled.inputs.items]
    if by_table.account.splits:
        each = zip(rows, labelled.splits, strict=True)
        splits = [own if row is None else by_table.splits[row] for row, own in each]
        labelled = dataclasses.replace(labelled, splits=splits)
        labelled = labelled.accounting(splits=by_table.account.splits)
    if by_table.groups:
        groups = ["" if row is None else by_table.groups[row] for row in rows]
        labelled = dataclasses.replace(labelled, groups=groups)
        labelled = labelled.telling(group_column=by_table.account.settings["group_column"])
    return labelled.reading("split_column", "label_column")


def _read_past(
    masks: masked.Masked, root: epath.Path, kind: FileType, options: Options
) -> Found | None:
    """The examples with the labels of their folders or of a table, unless the masks are meant."""
    is_asked = options.task in _WITHOUT_MASKS or (not options.task and options.folders == "classes")
    if masks.is_declared and not is_asked:
        return None
    options = options._replace(modalities=masks.modalities or options.modalities)
    files = set(masks.files)
    sources = [source for source in _tables(root) if is_asked or source.path not in files]
    by_folders = (masks.are_in_classes and not options.task) or (
        is_asked and (masks.are_in_classes or not sources or options.folders == "classes")
    )
    if by_folders:
        # The classes may be within `images`, and again within `masks`.
        above = shared_start([x.path.parent.parts for x in masks.examples])
        place = root if sources else root.joinpath(*above[len(root.parts) :])
        with contextlib.suppress(NothingFound):
            return _read_folder(place, kind, options, files)
    if sources:
        # Masks often come with a table of something else.
        with contextlib.suppress(*([] if is_asked or options.label_column else [CapsjaxError])):
            found = _read_tables(sources, root, kind, options, files)
            is_of_files = isinstance(found.labelled.inputs, Files)
            if is_asked or paths_of(found.labelled.labels[0]) or (is_of_files and not options.task):
                return found
    if is_asked:
        _no_classes(root)
    return None


def _segmented(
    labelled: Labelled, root: epath.Path, kind: FileType, masks: Collection[epath.Path] = ()
) -> Found:
    found = Found(labelled, lambda: labelled)
    return _accounted(found, root, kind, [], masks=masks)


def _read_folder(
    root: epath.Path, kind: FileType, options: Options, masks: Collection[epath.Path] = ()
) -> Found:
    """The examples of class folders, arrays or tables. The `masks` are none of them."""
    may_be_other = options.folders != "classes"
    sources, fault = [x for x in _tables(root) if x.path not in masks], None
    is_joined = may_be_other and not options.folders_only
    flat = flat_splits.find(root, kind, _likely_tables) if is_joined else {}
    try:
        others = {*masks, *(path for folder in flat for path in files_below(folder, kind))}
        labelled = folders.read_folders(root, kind, options, others)
    except folders.NoClasses as error:
        labelled, fault = None, error
    if labelled and not (may_be_other and sources and len(labelled.class_names) < 2):
        whole, read = flat_splits.joined(labelled, flat, kind, options)
        sources = [source for source in sources if source.path not in read]
        if may_be_other and sources and not options.class_names:
            _check_they_agree(labelled, sources, kind, options)
        whole = modalities.as_channels(whole, options)
        return _accounted(Found(whole, lambda: whole), root, kind, read, masks=masks)
    if not fault and (found := _read_array_files(root, kind, options)):
        return found
    if sources:
        return _read_tables(sources, root, kind, options, masks)
    if len(inner := subfolders(root)) == 1 and not (fault or masks or split_within(inner[0].name)):
        return read_place(inner[0], kind, options)  # an archive's own top folder
    raise fault or NothingFound(_nothing_in(root, kind))


def _read_tables(
    sources: list[table.Source],
    root: epath.Path,
    kind: FileType,
    options: Options,
    masks: Collection[epath.Path],
) -> Found:
    if len({source.split for source in sources}) < len(sources):
        raise CapsjaxError(
            f"{root} has several tables: {listed(source.path.name for source in sources)}. "
            "Pass the one with the labels as --labels."
        )
    found = table.read_tables(sources, kind, options)
    return _accounted(found, root, kind, [source.path for source in sources], masks=masks)


def read_with_labels(
    root: epath.Path | None, labels: epath.Path, kind: FileType, options: Options
) -> Found:
    """The examples that a file of labels is for. `root` holds them, if it is given."""
    if not labels.exists():
        raise CapsjaxError(f"--labels={labels} does not exist.")
    if root and archives.is_array_file(root) and not root.is_dir():
        named = archives.named_arrays(root, options, archives.INPUTS)
        if archives.is_array_file(labels):
            named += archives.named_arrays(labels, options, archives.LABELS)
            named = [each._replace(split=None) for each in named]
            return archives.read_archives(named, root, options)
        if len(inputs := [*archives.by_split(named, archives.INPUTS, root).values()]) != 1:
            raise CapsjaxError(f"With a table of labels, {root} must hold one array of examples.")
        return table.read_labels(labels, inputs[0].array, root, options)
    if archives.is_array_file(labels):
        raise CapsjaxError(f"{labels} is an array, so --data_dir must be the array of examples.")
    may_be_masks = options.task not in _WITHOUT_MASKS
    if may_be_masks and (drawn := masked.read_labels(labels, root, kind, options)):
        return _segmented(drawn, root or labels.parent, kind)
    found = table.read_tables([table.Source(labels, root or labels.parent)], kind, options)
    lacks_masks = options.task == "segmentation" and not paths_of(found.labelled.labels[0])
    if lacks_masks and (masks := masked.find(root or labels.parent, kind, options)):
        labelled = _divided_as(masks.read(), found.labelled)
        return _segmented(labelled, root or labels.parent, kind, masks.files)
    return _accounted(found, root or labels.parent, kind, [labels], deep=root is not None)


def _check_they_agree(
    by_folder: Labelled, sources: list[table.Source], kind: FileType, options: Options
) -> None:
    """A table that lists the same files may sort them otherwise than their folders do."""
    try:
        by_table = table.read_tables(sources, kind, options).labelled
    except CapsjaxError:
        return  # it is a table of something else
    if not isinstance(by_table.inputs, Files) or not isinstance(by_folder.inputs, Files):
        return
    folder_of = dict(zip(by_folder.inputs.items, by_folder.labels, strict=True))
    rows = zip(by_table.inputs.items, by_table.labels, strict=True)
    pairs = {(folder_of[path], str(label).casefold()) for path, label in rows if path in folder_of}
    if len(pairs) > len({folder for folder, _ in pairs}):
        name = str(sources[0].path).removeprefix(f"{sources[0].root}/")
        other = "move it away" if by_folder.account.splits else "pass --folders=classes"
        raise CapsjaxError(
            f"The labels in {sources[0].path} differ from the names of the files' folders.\nTo "
            f"learn the table's, pass --labels='{name}', and for the folders' {other}."
        )


def _read_file(path: epath.Path, kind: FileType, options: Options) -> Found:
    if archives.is_array_file(path):
        return archives.read_archives(archives.named_arrays(path, options), path, options)
    if path.suffix.lower() in table.SUFFIXES or outlines.is_of_coco(path):
        return read_with_labels(None, path, kind, options)
    if _PACKED.search(path.name):
        raise CapsjaxError(_UNPACK.format(path))
    raise CapsjaxError(f"--data_dir takes a folder, a table, or a NumPy file, but not {path.name}.")


def _read_array_files(root: epath.Path, kind: FileType, options: Options) -> Found | None:
    """A folder's archives, and its single arrays if their names say what they are."""
    files = [x for x in entries(root) if archives.is_array_file(x) and not x.is_dir()]
    zipped = [path for path in files if path.suffix.lower() == ".npz"]
    files = [x for x in files if x in zipped or archives.role_of(x) or x.stem == "class_names"]
    if len(zipped) == 1 and not archives.role_of(zipped[0]):
        files = zipped
    if not files:
        return None
    several = len(files) > 1
    named = [
        x for path in files for x in archives.named_arrays(path, options, among_others=several)
    ]
    found = archives.read_archives(named, root if several else files[0], options)
    return _accounted(found, root, kind, files)


def _tables(root: epath.Path) -> list[table.Source]:
    """Those that may hold the labels: in `root`, or else one in each split's folder."""
    if found := _likely_tables(root):
        splits = [split_within(path.stem) for path in found]
        splits = splits if "train" in splits or len(found) > 1 else [None]
        sources = [table.Source(x, root, y) for x, y in zip(found, splits, strict=True)]
    else:
        places = [(x, split) for x in subfolders(root) if (split := split_within(x.name))]
        sources = [table.Source(path, *x) for x in places for path in _likely_tables(x[0])]
    return sorted(sources, key=lambda source: SPLITS.index(source.split or "train"))


def _likely_tables(folder: epath.Path) -> list[epath.Path]:
    paths = [x for x in entries(folder) if x.suffix.lower() in table.SUFFIXES]
    paths = [x for x in paths if not re.search(r"^~\$|submission|^classes.txt", x.name.lower())]
    # Logs are JSON Lines too, and a table is often saved in several formats.
    others = [x for x in paths if x.suffix.lower() in records.SUFFIXES]
    named = [x for x in others if split_within(x.stem) or _OF_LABELS.search(x.stem)]
    return _likeliest([x for x in paths if x not in others]) or _likeliest(named)


def _likeliest(paths: list[epath.Path]) -> list[epath.Path]:
    of_splits = [path for path in paths if split_within(path.stem)]
    of_labels = [path for path in paths if _OF_LABELS.search(path.stem)]
    both = [path for path in of_splits if path in of_labels]
    return both or of_splits or of_labels or [x for x in paths if x.suffix.lower() != ".txt"]


def _accounted(
    found: Found,
    root: epath.Path,
    kind: FileType,
    read: Iterable[epath.Path],
    deep: bool = True,
    masks: Collection[epath.Path] = (),
) -> Found:
    """With every file below `root` that is not used in its account, where `masks` are called so."""
    inputs, labels = found.labelled.inputs, found.labelled.labels
    items = () if isinstance(inputs, np.ndarray) else inputs.items
    used = [*read, *(path for item in (*items, *labels) for path in paths_of(item))]
    unused = sorted(set(masks) - set(used))
    is_listed = deep or isinstance(inputs, Files)
    phrases = passed_over(root, used + unused, kind, deep=deep) if is_listed else []
    are_masks = len(labels) and paths_of(labels[0])
    if unused:
        example = str(unused[0]).removeprefix(f"{root}/")
        count = counted(len(unused), "file of masks", "files of masks")
        use = "" if are_masks else ", which are for --task=segmentation"
        phrases.append(f"{count} (such as {example}){use}")
    read_flags = {*found.labelled.account.settings, *(["masks"] if masks else [])}
    flags = [flag for flag in masked.FLAGS if flag not in read_flags]
    flags += [] if are_masks else ["missing_masks"]

    def told(labelled: Labelled) -> Labelled:
        return labelled.passing_over(*phrases).not_reading(*flags)

    return Found(
        told(found.labelled), lambda: _no_classes(root) if are_masks else told(found.as_classes())
    )


def _no_classes(root: epath.Path) -> Labelled:
    raise CapsjaxError(
        f"{root} holds examples and their masks, which are for --task=segmentation. If those "
        "folders are classes, pass --folders=classes."
    )


def _nothing_in(root: epath.Path, kind: FileType) -> str:
    if packed := [path for path in entries(root) if _PACKED.search(path.name)]:
        return _UNPACK.format(packed[0])
    everything = dataclasses.replace(kind, matches=lambda path: not path.is_dir())
    example = next(files_below(root, everything), None)
    return (
        f"{root} holds no folders of {kind.noun}s, no table and no NumPy file"
        f"{f', but files such as {example.name}' if example else ''}.\nMake a folder for each "
        "class, pass a table as --labels, or name a known data set, as in --dataset=mnist."
    )
