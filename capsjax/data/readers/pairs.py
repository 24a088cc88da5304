"""A folder of examples beside a folder of their masks, as in the Medical Segmentation Decathlon."""

import re
from collections.abc import Iterator

from etils import epath

from capsjax.data.labelled import Account, Files, FileType, Labelled, split_called, words_of
from capsjax.data.readers.locating import without_suffix
from capsjax.data.readers.options import OF_TABLES_OR_ARRAYS
from capsjax.data.readers.walking import files_below, subfolders
from capsjax.errors import CapsjaxError
from capsjax.storage.files import read_json

_EXAMPLES = {"image", "images", "img", "imgs", "scans", "volume", "volumes"}
_MASKS = {"annotations", "gt", "label", "labels", "mask", "masks", "seg", "segs"}
_MASKS |= {"segmentation", "segmentations"}
_DECATHLON = {"tr": "train", "ts": "test", "va": "validation"}
Key = tuple[str, ...]


def read_pairs(root: epath.Path, kind: FileType) -> Labelled | None:
    """The examples, with their masks' paths as labels, or None if `root` has no such folders."""
    folders = list(_folders(root, depth=3))
    masks = _by_key([path for role, path in folders if role == "mask"], root, kind)
    examples = [path for role, path in folders if role == "example"]
    if masks and not examples:  # such as `train` beside `train_masks`
        examples = [path for path in subfolders(root) if split_called(path.name)]
    if not masks or not (found := _by_key(examples, root, kind)):
        return None
    if not found.keys() & masks.keys() and len(found) != len(masks):
        return None  # classes that happen to have such names
    masked = {key[0] for key in masks} | {"train"}
    found = {key: path for key, path in found.items() if key[0] in masked}
    if lacking := [path for key, path in found.items() if key not in masks]:
        raise CapsjaxError(
            f"{lacking[0]} has no mask of that name in {next(iter(masks.values())).parent}"
            f"{f', nor have {len(lacking) - 1:,} more' * (len(lacking) > 1)}.\nAdd the masks, or "
            f"remove those {kind.noun}s. If the folders are classes, pass --folders=classes."
        )
    splits = [key[0] for key in found]
    layout = f"a folder of {kind.noun}s beside a folder of their masks"
    origin = "from the folders' names" if len(set(splits)) > 1 else ""
    account = Account(layout, origin, unread=OF_TABLES_OR_ARRAYS)
    files = Files(list(found.values()), kind.open)
    return Labelled(files, [masks[key] for key in found], splits, _names(root), account=account)


def _folders(folder: epath.Path, depth: int) -> Iterator[tuple[str, epath.Path]]:
    """The topmost folders whose names say nothing but what they hold, and perhaps a split."""
    inner = subfolders(folder) if depth else []
    for path in inner:
        words = {word for word in words_of(path.name) if not _split(word)}
        if words and words <= _MASKS | _EXAMPLES:
            yield "mask" if words & _MASKS else "example", path
        elif not words or len(inner) == 1:
            yield from _folders(path, depth - 1)


def _by_key(folders: list[epath.Path], root: epath.Path, kind: FileType) -> dict[Key, epath.Path]:
    """By the split, and by what is left of the path without the words for a part or a split."""
    found: dict[Key, epath.Path] = {}
    for path in (path for folder in folders for path in files_below(folder, kind)):
        above = words_of(str(path.parent).removeprefix(str(root)))
        name = path.name if path.is_dir() else without_suffix(path.name)
        words = [
            *(x for x in above if not _split(x)),
            *words_of(re.sub(r"(?<=\d)_0000$", "", name)),
        ]
        split = next(filter(None, map(_split, above)), "train")
        key = (split, *(word for word in words if word not in _MASKS | _EXAMPLES))
        if found.setdefault(key, path) != path:
            raise CapsjaxError(f"{found[key]} and {path} have the same name. Keep one of them.")
    return found


def _split(word: str) -> str | None:
    return split_called(word) or _DECATHLON.get(word)


def _names(root: epath.Path) -> list[str]:
    """Those of the masks' values 0, 1 and so on, if a `dataset.json` has them."""
    given = (read_json(root / "dataset.json") or {}).get("labels")
    pairs = [(str(a), str(b)) for a, b in given.items()] if isinstance(given, dict) else []
    names = dict(pair if pair[0].isdigit() else pair[::-1] for pair in pairs)
    values = [str(value) for value in range(len(names))]
    return [names[value] for value in values] if names.keys() == set(values) else []
