"""The folder in which `capsjax predict` puts a file for each example, and its table of them."""

import csv
import io
import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

from etils import epath

from capsjax.data.readers.locating import without_suffix
from capsjax.storage.files import as_path, read_file
from capsjax.storage.outputs import Outputs, checksum, write_through

DEFAULT_FOLDER, TABLE = "predicted_masks", "masks.csv"
_OWN_COLUMNS = ("path", "mask", "checksum")


class MaskFolder:
    """Its table has each file's checksum, so a mask that was corrected by hand is never replaced.

    Args:
        output: the folder, or a `.csv` file beside which the masks are to go.
        given: the files and folders that are predicted.
    """

    def __init__(self, output: str | None, given: Sequence[str], outputs: Outputs) -> None:
        output = output or DEFAULT_FOLDER
        self.folder, self.table = output.rstrip("/"), f"{output.rstrip('/')}/{TABLE}"
        if output.lower().endswith(".csv"):
            self.folder, self.table = os.path.join(os.path.dirname(output), DEFAULT_FOLDER), output
        self._given, self._outputs, self._taken = given, outputs, set[str]()
        earlier = (read_file(as_path(self.table)) or b"").decode(errors="surrogateescape")
        rows = csv.DictReader(io.StringIO(earlier, newline=""))
        self._earlier = {
            self._below(row["mask"]): row for row in rows if all(map(row.get, _OWN_COLUMNS))
        }
        self._checksums = {row["checksum"] for row in self._earlier.values()}

    @staticmethod
    def source_of(name: str) -> epath.Path | None:
        """An example's file, unless it is one of an array's."""
        return None if re.search(r"\.np[yz]\[\d+\]$", name) else as_path(name)

    def write(self, name: str, suffix: str, data: bytes) -> dict[str, str]:
        """Writes the file of the example `name`, and returns its cells of the table."""
        stem = base = self._stem(name)
        numbers = itertools.count(max(len(self._taken), 1))
        while stem in self._taken or self._is_of_another(stem + suffix, name):
            stem = f"{base}-{next(numbers)}"
        self._taken.add(stem)
        path = f"{self.folder}/{stem}{suffix}"
        self._outputs.check(path, {*self._checksums, checksum(data)})
        write_through(as_path(path), data)
        return {"mask": path, "checksum": checksum(data)}

    def with_earlier(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The whole table: these rows, after those of the earlier masks that are still there."""
        new = {self._below(row["mask"]) for row in rows}
        kept = [x for name, x in self._earlier.items() if name not in new and self._has(name)]
        columns = dict.fromkeys(column for row in (*rows, *kept) for column in row if column)
        return [{column: row.get(column, "") for column in columns} for row in (*kept, *rows)]

    def _has(self, file: str) -> bool:
        return as_path(f"{self.folder}/{file}").exists()

    def _below(self, mask: str) -> str:
        """A mask's path within the folder, which each command may have spelt in its own way."""
        mask, name = mask.removeprefix("'"), os.path.basename(os.path.abspath(self.folder))
        if mask.startswith(f"{self.folder}/"):
            return mask.removeprefix(f"{self.folder}/")
        return f"/{mask}".rpartition(f"/{name}/")[2].removeprefix("/./")

    def _is_of_another(self, file: str, name: str) -> bool:
        """Whether an earlier command wrote it, for another example of the same name."""
        if file not in self._earlier or not self._has(file):
            return False
        earlier = self._earlier[file]["path"].removeprefix("'")
        return os.path.realpath(earlier) != os.path.realpath(name)

    def _stem(self, name: str) -> str:
        """The example's path below the folder that was given, so that equal names stay apart."""
        folders = [x.rstrip("/") + "/" for x in self._given if name.startswith(x.rstrip("/") + "/")]
        below = name.removeprefix(folders[0]) if folders else os.path.basename(name.rstrip("/"))
        if not (source := self.source_of(name)):
            return re.sub(r"\.np[yz]\[(\d+)\]$", r"_\1", below)
        return below if source.is_dir() else without_suffix(below)
