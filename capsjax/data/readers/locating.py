"""Finds the file that a table means, though the table was written on another machine."""

import collections
import functools
import posixpath
import re

from etils import epath

from capsjax.data.labelled import FileType, clean_name
from capsjax.data.pairing.pairing import paired
from capsjax.data.readers.options import Options
from capsjax.data.readers.walking import files_below
from capsjax.data.readers.walking import without_suffix as without_suffix

FILE_AND_CLASS = re.compile(r"(.+\.[A-Za-z]{3,4})_([^.]+)")  # as in `a.jpg_3`


class Locator:
    """Resolves written paths against some folders, the first of which may be searched."""

    def __init__(self, kind: FileType, *roots: epath.Path) -> None:
        self.kind = kind
        self.roots = list(dict.fromkeys(roots))

    def find(self, written: str) -> list[epath.Path]:
        """The files that `written` could mean: none, one, or several if it is ambiguous."""
        found = self._candidates(written)
        return [x for x in found if x not in self._masks] or found if found[1:] else found

    def _candidates(self, written: str) -> list[epath.Path]:
        path = posixpath.normpath(written.replace("\\", "/"))
        if not written or "://" in written or len(path) > 1024 or "\0" in path:
            return []
        # Of an absolute path from elsewhere, the longest ending that exists here is meant.
        is_absolute = re.match(r"/|[A-Za-z]:/", path)
        parts = path.split("/")
        endings = ["/".join(parts[k:]) for k in range(1, len(parts))] if is_absolute else []
        for ending in [path, *endings]:
            if found := [x for root in self.roots if self.is_example(x := root / ending)]:
                return found[:1]
            if (ending == path or "/" in ending) and (like := self._index.get(_folded(ending))):
                return like
        both = FILE_AND_CLASS.fullmatch(path)
        return self._candidates(both[1]) if both else self._index.get(_number(path), [])

    def is_example(self, path: epath.Path) -> bool:
        """Whether a file is there, or a folder that is one example."""
        try:
            return path.exists() and (not path.is_dir() or self.kind.matches(path))
        except OSError:  # such as a title that is too long to be a name
            return False

    @functools.cached_property
    def _files(self) -> list[epath.Path]:
        return list(files_below(self.roots[0], self.kind))

    @functools.cached_property
    def _masks(self) -> set[epath.Path]:
        """A name that a picture shares with its mask means the picture."""
        found = paired(self._files, self.kind, Options(modalities=()))
        return {mask.path for mask in found.masks} if found else set()

    @functools.cached_property
    def _index(self) -> dict[str, list[epath.Path]]:
        """Each file by its path and by its name, with and without a suffix, in any case.

        A name that is a number is also there without its leading zeros, which spreadsheets drop.
        """
        index = collections.defaultdict(list)
        for path in self._files:
            names = (str(path).removeprefix(str(self.roots[0])).lstrip("/"), path.name)
            for key in {_folded(x) for name in names for x in (name, without_suffix(name))}:
                index[key].append(path)
            if number := _number(path.name.partition(".")[0]):
                index[number].append(path)
        return dict(index)


def _number(name: str) -> str:
    """A key that no path has, or nothing if the name is no whole number."""
    digits = re.fullmatch(r"0*([0-9]+)(\.0)?", name)
    return f"\0{digits[1]}" if digits else ""


def _folded(name: str) -> str:
    return clean_name(name).casefold()
