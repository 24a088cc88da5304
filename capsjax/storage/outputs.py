"""Files that a command writes where the user asks. It replaces only its own, untouched output."""

import dataclasses
import functools
import os
import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from etils import epath

from capsjax.errors import CapsjaxError
from capsjax.storage.directory import RunDirectory, run_that_owns
from capsjax.storage.files import as_path, is_remote, read_file, write_file, writing

Address = str | os.PathLike


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Guards one command's writing.

    An output's checksum is kept in a hidden file beside it, so that the output itself stays plain.

    Attributes:
        command: its name. Another command's output is not this one's to replace.
        inputs: the files and folders that it reads. None stands for a flag not given.
        overwrite: whether a file that is not ours may be replaced. An input, a listed file, a
            user's file below an input, or a run's own file never may.
        listed: gives the files of the examples, wherever they lie. As they may be many, it is
            called only if an output exists.
        fills_folder: whether the outputs share a folder, and one record of their checksums in it.
    """

    command: str
    inputs: Sequence[Address | None] = ()
    overwrite: bool = False
    listed: Callable[[], Iterable[Address]] = tuple
    fills_folder: bool = False

    def sparing(self, config: Mapping[str, Any], workdir: Address | None) -> "Outputs":
        """Guards the data of the run with these settings too. A pretrained one has no `workdir`."""

        def listed() -> list[Address]:
            return [*self.listed(), *(RunDirectory(workdir).listed_files() if workdir else ())]

        inputs = [*self.inputs, config.get("data_dir"), config.get("labels")]
        return dataclasses.replace(self, inputs=inputs, listed=listed)

    def check(self, address: Address, ours: Collection[str | None] = ()) -> None:
        """Raises if writing to `address` would destroy something. Call it before long work.

        A file with one of the checksums in `ours` counts as an earlier output too.
        """
        path = as_path(address)
        if is_stream(path):
            return
        real = _target(path)
        if _identity(real) in self._inputs:
            raise CapsjaxError(f"{address} is one of the inputs, and would be lost. Name another.")
        if run := run_that_owns(real):
            raise CapsjaxError(f"{address} belongs to the run in {run}. Name another file.")
        if real.is_dir():
            raise CapsjaxError(f"{address} is a folder. Name a file.")
        if not real.exists():
            return
        # A folder of data may hold links, and a link from elsewhere may lead into it.
        places = [_identity(x) for x in (real, *real.parents, *path.parents)]
        if not self._listed.isdisjoint(places):
            raise CapsjaxError(f"{address} is among the data, and would be lost. Name another.")
        data = next((self._inputs[x] for x in places if x in self._inputs), None)
        if (self.overwrite and not data) or not (content := read_file(real)):
            return
        recorded = self._recorded(self._record_of(real)).get(self._entry(real))
        if checksum(content) in (recorded, *ours):
            return
        if data:
            raise CapsjaxError(
                f"{address} is among the data in {data}, and would be lost. Name another output."
            )
        why = "exists, and is no earlier output of this command"
        why = "has been changed since this command wrote it" if recorded else why
        raise CapsjaxError(f"{address} {why}. Name another, or pass --overwrite.")

    def write(self, files: Mapping[Any, bytes]) -> None:
        """Checks all the addresses, and then writes each one's bytes and records their checksum."""
        for address, data in files.items():
            self.check(address, [checksum(data)])
        changed = set()
        for address, data in files.items():
            write_through(path := as_path(address), data)
            if not is_stream(path):
                changed.add(record := self._record_of(real := _target(path)))
                self._recorded(record)[self._entry(real)] = checksum(data)
        for record in changed:
            lines = (f"{x} {entry}\n" for entry, x in self._recorded(record).items())
            write_file(record, "".join(lines).encode())

    @functools.cached_property
    def _inputs(self) -> dict[Hashable, Address]:
        return {_identity(x): x for x in self.inputs if x}

    @functools.cached_property
    def _listed(self) -> set[Hashable]:
        return set(map(_identity, self.listed()))

    @functools.cached_property
    def _recorded(self) -> Callable[[epath.Path], dict[str, str]]:
        return functools.cache(_read_record)

    def _record_of(self, path: epath.Path) -> epath.Path:
        return path.parent / (".capsjax" if self.fills_folder else f".{path.name}.capsjax")

    def _entry(self, path: epath.Path) -> str:
        return f"{self.command} {path.name!a}"


def checksum(data: bytes) -> str:
    """What tells an output from an edited one. No spreadsheet takes it for a number."""
    return f"crc{zlib.crc32(data):08x}"


def write_through(path: epath.Path, data: bytes) -> None:
    """Writes with no check. A link, a pipe or a device stays what it is."""
    if is_stream(path):
        with writing(path), open(path, "ab") as file:
            file.write(data)
    else:
        write_file(_target(path), data)


def is_stream(path: epath.Path) -> bool:
    """Whether `path` is a pipe or a device, or names one of this process's open files."""
    if is_remote(path):
        return False
    if str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _read_record(path: epath.Path) -> dict[str, str]:
    lines = (read_file(path) or b"").decode(errors="replace").splitlines()
    return {entry: x for x, _, entry in (line.partition(" ") for line in lines)}


def _target(path: epath.Path) -> epath.Path:
    return path if is_remote(path) else epath.Path(os.path.realpath(path))


def _identity(address: Address) -> Hashable:
    """What all the names of one file or folder share."""
    if is_remote(address):
        return os.fspath(address).rstrip("/")
    path = os.path.abspath(os.path.expanduser(address))
    try:
        status = os.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino
