"""tensorflow-datasets without TensorFlow: its catalogue of files, and its prepared directories.

It is imported only inside these functions, as it is slow to load and most runs never need it.
"""

import json
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from etils import epath

from capsjax.console import say
from capsjax.data.catalog import KnownDataset
from capsjax.data.formats import raw
from capsjax.data.formats.raw import Splits, contents, listing, size_of
from capsjax.errors import CapsjaxError

ANSWER_SECONDS = 4
STALL_SECONDS = 20


class Unreachable(CapsjaxError):
    """The data set cannot be downloaded from here."""


def import_tfds() -> ModuleType:
    """The package, kept from looking into its own bucket, and so for credentials."""
    try:
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core import visibility
        from tensorflow_datasets.core.utils import gcs_utils
    except ImportError as error:
        raise Unreachable(f"tensorflow-datasets cannot be imported ({error})") from error
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    gcs_utils._is_gcs_disabled = True  # it has no public switch
    return tfds


def registered_files(known: KnownDataset) -> dict[str, Any]:
    """Maps the address of each file to its registered size, checksum and name."""
    infos = import_tfds().builder_cls(known.tfds_name).url_infos
    return {
        url: info
        for url, info in infos.items()
        if not any(part in info.filename for part in known.unused_files)
    }


def download(known: KnownDataset) -> Splits:
    """Downloads and reads the original files. An interrupted download leaves nothing behind."""
    import pooch  # TFDS's own downloader has no timeout, and retries a dead host for minutes

    files, name = registered_files(known), known.tfds_name
    check_reachable(next(iter(files)))
    say(f"Downloading {name} ({sum(info.size for info in files.values()) / 1e6:.0f} MB).")
    fetch = pooch.HTTPDownloader(progressbar=True, timeout=STALL_SECONDS)
    remedy = "Try again, or pass --data_dir with a copy of the files."
    with tempfile.TemporaryDirectory(prefix="capsjax-") as folder:
        try:
            for url, info in files.items():
                pooch.retrieve(url, info.checksum, info.filename, folder, downloader=fetch)
        except OSError as error:
            raise CapsjaxError(f"The download of {name} broke off ({error}). {remedy}") from error
        except ValueError as error:
            raise CapsjaxError(f"A file of {name} has the wrong checksum. {remedy}") from error
        splits = known.read_folder(epath.Path(folder))
    if splits is None:
        raise CapsjaxError(f"The download of {name} lacks {known.files}.")
    return splits


def check_reachable(url: str) -> None:
    """Raises `Unreachable` within seconds, where TFDS would keep trying for minutes."""
    import requests

    faults = ["no answer"]

    def ask() -> None:
        try:
            with requests.get(url, stream=True, timeout=ANSWER_SECONDS) as response:
                faults[:] = [] if response.ok else [f"HTTP status {response.status_code}"]
        except requests.RequestException:
            faults[:] = ["no connection"]

    # A thread, because no timeout covers the look-up of a host's name.
    asker = threading.Thread(target=ask, daemon=True)
    asker.start()
    asker.join(ANSWER_SECONDS)
    if faults:
        raise Unreachable(f"{faults[0]} for {url}")


def find_prepared(folder: epath.Path, name: str) -> epath.Path | None:
    """The newest prepared version of `name`, given a TFDS root, data set or version folder."""
    versions = [*listing(folder), *listing(folder / name)]
    if len(variants := listing(folder / name)) == 1:  # its only configuration
        versions += listing(variants[0])
    versions = [path for path in versions if path.name.replace(".", "").isdigit()]
    versions.sort(key=lambda path: [int(part or 0) for part in path.name.split(".")], reverse=True)
    found = next((x for x in [folder, *versions] if (x / "dataset_info.json").exists()), None)
    if found:
        with explaining(found):
            held = json.loads(contents(found / "dataset_info.json")).get("name")
        if held and held != re.split("[/:]", name)[0]:
            raise CapsjaxError(f"{found} holds {held}, not {name}. Name that one in --dataset.")
    return found


def explaining(folder: epath.Path) -> AbstractContextManager[None]:
    """Turns a failure to read a prepared directory into an error for the user."""
    return raw.explaining(f"the prepared data in {folder}")


class Records(Sequence):
    """One split of a prepared directory, in any order. The features `encoded` stay as bytes."""

    def __init__(self, folder: epath.Path, split: str, encoded: Sequence[str] = ()) -> None:
        tfds = import_tfds()
        builder = tfds.builder_from_directory(folder)
        self._features = builder.info.features
        self._decoders = {name: tfds.decode.SkipDecoding() for name in encoded} or None
        if builder.info.file_format.value == "tfrecord":
            self._records: Any = list(_tfrecord_places(builder.info.splits[split]))
        else:
            method = tfds.decode.DeserializeMethod.RAW_BYTES
            self._records = builder.as_data_source(split, deserialize_method=method)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: Any) -> Any:
        if index >= len(self):
            raise IndexError(index)
        if isinstance(record := self._records[index], tuple):
            path, start, size = record
            with path.open("rb") as shard:
                shard.seek(start)
                record = shard.read(size)
        return self._features.deserialize_example_np(record, decoders=self._decoders)


def _tfrecord_places(info: Any) -> Iterator[tuple[epath.Path, int, int]]:
    """TFDS reads its default format only with TensorFlow, though the framing is simple."""
    for path, count in zip(info.filepaths, info.shard_lengths, strict=True):
        end, length = 0, size_of(path)
        with path.open("rb") as shard:
            for _ in range(count):
                # A length and its checksum, then the record and its checksum.
                shard.seek(end)
                start, size = end + 12, int.from_bytes(shard.read(8), "little")
                end = start + size + 4
                if end > length:
                    raise EOFError(f"{path.name} is cut short.")
                yield path, start, size
