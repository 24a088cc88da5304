"""The folder in which `capsjax predict` puts a file for each example, and its table of them."""

import csv
import io
import os
import re
from collections.abc import Sequence

from etils import epath

from capsjax.data.readers.locating import without_suffix
from capsjax.storage.files import as_path, read_file
from capsjax.storage.outputs import Outputs, checksum, write_through

DEFAULT_FOLDER, TABLE = "predicted_masks", "masks.csv"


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
        earlier = (read_file(as_path(self.table)) or b"").decode(errors="replace")
        self._earlier = {row.get("checksum") for row in csv.DictReader(io.StringIO(earlier))}

    @staticmethod
    def source_of(name: str) -> epath.Path | None:
        """An example's file, unless it is one of an array's."""
        return None if re.search(r"\.np[yz]\[\d+\]$", name) else as_path(name)

    def write(self, name: str, suffix: str, data: bytes) -> dict[str, str]:
        """Writes the file of the example `name`, and returns its cells of the table."""
        stem = base = self._stem(name)
        while stem in self._taken:
            stem = f"{base}-{len(self._taken)}"
        self._taken.add(stem)
        path = f"{self.folder}/{stem}{suffix}"
        self._outputs.check(path, {*self._earlier, checksum(data)})
        write_through(as_path(path), data)
        return {"mask": path, "checksum": checksum(data)}

    def _stem(self, name: str) -> str:
        """The example's path below the folder that was given, so that equal names stay apart."""
        folders = [x.rstrip("/") + "/" for x in self._given if name.startswith(x.rstrip("/") + "/")]
        below = name.removeprefix(folders[0]) if folders else os.path.basename(name.rstrip("/"))
        if not (source := self.source_of(name)):
            return re.sub(r"\.np[yz]\[(\d+)\]$", r"_\1", below)
        return below if source.is_dir() else without_suffix(below)
