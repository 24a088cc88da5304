"""What a user's folder holds, less the system's clutter and our own runs."""

import collections
import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator

from etils import epath

from capsjax.console import counted, warn
from capsjax.data.formats.raw import listing
from capsjax.data.labelled import FileType, natural_order
from capsjax.storage.directory import RUNS_OWN, is_a_run
from capsjax.storage.files import is_remote, reading

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}
_NOTES = {"", ".csv", ".json", ".md", ".tsv", ".txt", ".xlsx", ".xml", ".yaml", ".raw", ".zraw"}
_MOST_COUNTED = 200_000


def entries(folder: epath.Path) -> list[epath.Path]:
    """Its files and folders, in natural order."""
    paths = [path for path in listing(folder) if path.name.lower() not in _CLUTTER]
    if any(path.name == "config.json" for path in paths) and is_a_run(folder):
        paths = [path for path in paths if path.name not in RUNS_OWN]
    return sorted(paths, key=lambda path: natural_order(path.name))


def subfolders(folder: epath.Path) -> list[epath.Path]:
    """Those that may hold data."""
    return [path for path in entries(folder) if _may_be_entered(path)]


def files_below(folder: epath.Path, kind: FileType) -> Iterator[epath.Path]:
    """Every such file below `folder`, in natural order. No folder is entered twice by a link."""
    entered = set()

    def walk(place: epath.Path) -> Iterator[epath.Path]:
        entered.add(_real(place))
        for path in entries(place):
            if kind.matches(path):
                yield path
            elif _may_be_entered(path) and _real(path) not in entered:
                yield from walk(path)

    return walk(folder)


def passed_over(
    root: epath.Path, used: Iterable[epath.Path], kind: FileType, *, deep: bool = True
) -> list[str]:
    """A phrase for each sort of file below `root` that is not `used`. Many of one get a warning.

    Unless it is `deep`, only the folders of the used files are looked into.
    """
    taken = {str(path): path for path in used}
    files = FileType("file", lambda path: str(path) in taken or not path.is_dir(), kind.open)
    if deep:
        paths: Iterable[epath.Path] = files_below(root, files)
    else:
        folders = dict.fromkeys(path.parent for path in taken.values())
        paths = (path for folder in folders for path in entries(folder) if files.matches(path))
    by_suffix = collections.defaultdict(list)
    for path in itertools.islice((x for x in paths if str(x) not in taken), _MOST_COUNTED):
        by_suffix[path.suffix.lower()].append(path)
    phrases = []
    for suffix, group in sorted(by_suffix.items(), key=lambda item: -len(item[1])):
        is_example = kind.matches(group[0])
        noun = f"unlabelled {suffix} {kind.noun}" if is_example else f"{suffix or 'other'} file"
        name = str(group[0]).removeprefix(f"{root}/")
        phrases.append(f"{counted(len(group), noun)} ({'such as ' * (len(group) > 1)}{name})")
        if not is_example and suffix not in _NOTES and len(group) > max(2, len(taken) / 20):
            warn(f"These are not read as {kind.noun}s, and so are left out: {phrases[-1]}.")
    return phrases


def without_suffix(name: str) -> str:
    """A name less its suffix, of which `.gz` is only a part.

    >>> without_suffix("a/scan.1.nii.gz")
    'a/scan.1'
    """
    return posixpath.splitext(name.removesuffix(".gz"))[0]


def _may_be_entered(path: epath.Path) -> bool:
    """A link that leads upwards would bring in all the other classes."""
    if not path.is_dir() or f"{_real(path.parent)}/".startswith(f"{_real(path).rstrip('/')}/"):
        return False
    return not _holds_only_runs(path)


def _holds_only_runs(folder: epath.Path, depth: int = 3) -> bool:
    if is_a_run(folder):
        return True
    if not depth or _plainly_holds_a_file(folder):
        return False
    inner = listing(folder)
    return bool(inner) and all(x.is_dir() and _holds_only_runs(x, depth - 1) for x in inner)


def _plainly_holds_a_file(folder: epath.Path) -> bool:
    """This spares listing all the files of a folder on a disk."""
    if is_remote(folder):
        return False
    with reading(folder), os.scandir(folder) as found:
        return any(x.is_file() and not x.name.startswith(".") for x in found)


def _real(path: epath.Path) -> str:
    return str(path) if is_remote(path) else os.path.realpath(path)
