"""A folder for each class, with a folder for each split above them, within them, or nowhere."""

import re
from collections.abc import Collection

from etils import epath

from capsjax.console import counted, warn
from capsjax.data.labelled import (
    Account,
    Files,
    FileType,
    Labelled,
    NothingFound,
    clean_name,
    listed,
    natural_order,
    split_called,
    split_within,
)
from capsjax.data.pairing.matching import splits_in_names
from capsjax.data.readers.options import OF_TABLES, OF_TABLES_OR_ARRAYS, Options
from capsjax.data.readers.walking import entries, files_below, subfolders
from capsjax.errors import CapsjaxError

_AS_CLASSES = "pass --folders=classes"


class NoClasses(NothingFound):
    """There are folders of examples, but their names are no classes."""


def read_folders(
    root: epath.Path, kind: FileType, options: Options, others: Collection[epath.Path] = ()
) -> Labelled | None:
    """The files below each class's folder but for some `others`, or None if there are none."""
    inner = [path for path in subfolders(root) if not kind.matches(path)]
    if len(inner) == 1 and not split_called(inner[0].name) and len(subfolders(inner[0])) > 1:
        return read_folders(inner[0], kind, options, others)  # an archive's own top folder
    are_classes = options.folders == "classes"
    of_splits = [] if are_classes else _split_folders(inner)
    places = [(split, _unwrapped(path)) for split, path in of_splits]
    within = [subfolders(place) for _, place in places]
    if any(not kind.matches(x) for folders in within for x in folders):
        layout = "a folder for each class, within a folder for each split"
        used = (path.name for (_, path), folders in zip(of_splits, within, strict=True) if folders)
        account = Account(layout, f"from the folders {listed(used)}")
    else:
        if not are_classes:
            _doubt_splits_as_classes(root, inner, of_splits, kind, options)
        places, account = [("train", root)], Account("a folder for each class")

    rows, empty, loose, class_names = [], [], {}, set()
    for split, place in places:
        classes = [path for path in subfolders(place) if not kind.matches(path)]
        loose[place] = sum(kind.matches(x) and x not in others for x in entries(place))
        for folder in classes:
            name, every = clean_name(folder.name), list(files_below(folder, kind))
            paths = [path for path in every if path not in others] if others else every
            if every and not paths:
                continue
            rows += [(path, folder, split) for path in paths]
            is_trained = split == "train" and name not in options.ignore_labels
            class_names |= {name} if is_trained else set()
            empty += [folder] if is_trained and not paths else []
    if not rows:
        return None
    if empty:
        raise NoClasses(
            f"The class folder {empty[0]} holds no {kind.noun}s. Fill it, remove it, or pass "
            f"--ignore_labels='{empty[0].name}'."
        )
    for place, count in loose.items():
        if count:
            warn(f"Left out, for being in no class folder: {counted(count, kind.noun)} in {place}.")
    files, folders, splits = zip(*rows, strict=True)
    may_have_splits = places == [("train", root)] and options.looks_for_splits and not are_classes
    if may_have_splits and (own := _inner_splits(files, folders)):
        layout = "a folder for each split, within a folder for each class"
        splits, account = own, Account(layout, "from those folders")
    elif may_have_splits and not options.folders_only and (told := _named_splits(files, folders)):
        splits, account = told, Account(account.layout, "from the files' names")
    labels = [(clean_name(folder.name),) for folder in folders]
    names = sorted(class_names, key=natural_order)
    labelled = Labelled(Files(files, kind.open), labels, splits, names, account=account)
    # Here --split_column=none passes over the splits within the classes' folders.
    unread = OF_TABLES_OR_ARRAYS if options.looks_for_splits else (*OF_TABLES, "layout")
    return labelled.not_reading(*unread)


def _split_folders(folders: list[epath.Path]) -> list[tuple[str, epath.Path]]:
    """Those named for a split. Longer names, as in `training_set`, count only beside each other."""
    exact = [(split, path) for path in folders if (split := split_called(path.name))]
    words = [(word, path) for path in folders for word in re.split(r"[\W_]+", path.name)]
    partly = [(split, path) for word, path in words if (split := split_called(word))]
    return exact if exact or len(dict(partly)) < 2 else partly


def _unwrapped(folder: epath.Path) -> epath.Path:
    """An archive of one split is often unpacked into a folder of the same name."""
    inner = subfolders(folder)
    if len(inner) == 1 and inner[0].name.casefold() == folder.name.casefold():
        return _unwrapped(inner[0])
    return folder


def _doubt_splits_as_classes(
    root: epath.Path,
    inner: list[epath.Path],
    of_splits: list[tuple[str, epath.Path]],
    kind: FileType,
    options: Options,
) -> None:
    """One class may be called "train", as among vehicles. Two such names are splits."""
    filled = [path for path in inner if next(files_below(path, kind), None)]
    named = [path for _, path in of_splits if path in filled]
    alike = [path for path in filled if split_within(re.sub(r"\d", " ", path.name))]
    if named and len(alike) > len(filled) / 2:  # as `train` beside `test1`
        named = alike
    if len(named) > 1 or (named and len(inner) == 1):
        raise NoClasses(
            f"The folders {listed(path.name for path in named)} of {root} are named like splits, "
            "and hold no class folders.\nSort their files into a folder for each class, or pass "
            f"the table of labels as --labels. If they are classes, {_AS_CLASSES}."
        )
    # Beside classes, `train` is no split, but `test` may well hold the unlabelled examples.
    settled = {*options.ignore_labels, *options.class_names}
    for path in named:
        if re.match("test|val$|validation", path.name.lower()) and path.name not in settled:
            raise CapsjaxError(
                f"Cannot tell whether the folder {path} is a class or a split.\nTo leave it out, "
                f"pass --ignore_labels='{path.name}'. If it is a class, {_AS_CLASSES}."
            )


def _named_splits(files: tuple, folders: tuple) -> tuple[str, ...]:
    """Those in the files' names. A class called `train` may name its files after itself."""
    names = (x.name.removeprefix(folder.name) for x, folder in zip(files, folders, strict=True))
    return tuple(splits_in_names(list(names)) or ())


def _inner_splits(files: tuple, folders: tuple) -> tuple[str, ...] | None:
    """Each file's split, if the class folders have folders of splits."""
    firsts = [
        str(path).removeprefix(f"{folder}/").rpartition("/")[0].partition("/")[0]
        for path, folder in zip(files, folders, strict=True)
    ]
    named = {first: split_within(first) for first in set(firsts)}
    if len(set(filter(None, named.values()))) < 2:
        return None
    if outside := [path for path, first in zip(files, firsts, strict=True) if not named[first]]:
        raise CapsjaxError(
            f"The class folders have folders named like splits, but {outside[0]} is in none.\n"
            f"Move it into one. To ignore those splits, {_AS_CLASSES}."
        )
    return tuple(named[first] or "" for first in firsts)
