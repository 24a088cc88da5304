"""tensorflow-datasets without TensorFlow: its checked downloads, and its prepared directories.

It is imported only inside these functions, as it is slow to load and most runs never need it.
"""

import contextlib
import functools
import hashlib
import os
import pathlib
import tempfile
import threading
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
from etils import epath
from tqdm import tqdm

from capsjax.console import say
from capsjax.data.cache import cached
from capsjax.data.catalog import KnownDataset
from capsjax.data.formats.files import Splits, contents, labelled_images, listing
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
    tfds = import_tfds()
    files = registered_files(known)
    check_reachable(next(iter(files)))
    megabytes = sum(info.size for info in files.values()) / 1e6
    say(f"Downloading {known.tfds_name} ({megabytes:.0f} MB).")
    # After one file fails, TFDS's threads may still be writing the others.
    with tempfile.TemporaryDirectory(prefix="capsjax-", ignore_cleanup_errors=True) as folder:
        manager = tfds.download.DownloadManager(
            download_dir=pathlib.Path(folder, "downloads"),
            url_infos=files,
            force_checksums_validation=True,
        )
        with failing_promptly(known.tfds_name):
            paths = manager.download({url: url for url in files})
        for url, path in paths.items():
            os.replace(path, pathlib.Path(folder, files[url].filename))
        splits = known.read_folder(epath.Path(folder))
    if splits is None:
        raise CapsjaxError(f"The download of {known.tfds_name} lacks {known.files}.")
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


@contextlib.contextmanager
def failing_promptly(name: str) -> Iterator[None]:
    """Gives TFDS's requests the timeout that they lack, and its failures a plain message."""
    import requests
    from tensorflow_datasets.core.download import download_manager, downloader, util

    get = functools.partialmethod(requests.Session.get, timeout=STALL_SECONDS)
    remedy = "Try again, or pass --data_dir with a copy of the files."
    try:
        with (
            mock.patch.object(requests.Session, "get", get),
            mock.patch.object(downloader, "MAX_RETRIES", 2),
        ):
            yield
    except download_manager.NonMatchingChecksumError as error:
        raise CapsjaxError(
            f"A downloaded file of {name} has the wrong checksum. {remedy}"
        ) from error
    except (OSError, util.DownloadError) as error:
        raise CapsjaxError(f"The download of {name} broke off ({error}). {remedy}") from error


def find_prepared(folder: epath.Path, name: str) -> epath.Path | None:
    """The newest prepared version of `name`, given a TFDS root, data set or version folder."""
    versions = [*listing(folder), *listing(folder / name)]
    if len(variants := listing(folder / name)) == 1:  # its only configuration
        versions += listing(variants[0])
    versions = [path for path in versions if path.name.replace(".", "").isdigit()]
    versions.sort(key=lambda path: [int(part or 0) for part in path.name.split(".")], reverse=True)
    return next(
        (path for path in [folder, *versions] if (path / "dataset_info.json").exists()), None
    )


def read_prepared(folder: epath.Path, known: KnownDataset) -> Splits:
    """Decodes a prepared directory. That is slow, so the arrays are cached."""
    stamp = hashlib.sha256(os.fsencode(folder) + contents(folder / "dataset_info.json"))
    return cached(f"{known.tfds_name}-{stamp.hexdigest()[:12]}", lambda: _decode(folder, known))


def _decode(folder: epath.Path, known: KnownDataset) -> Splits:
    splits = {}
    for split in ("train", "test"):
        images, labels = [], []
        with explaining(folder):
            records = Records(folder, split)
            examples = list(tqdm(records, f"Decoding {split}", leave=False, disable=None))
        for example in examples:
            images.append(np.concatenate([example[key] for key in known.tfds_images], -1))
            labels.append(example[known.tfds_label])
        splits[split] = labelled_images(np.stack(images), np.array(labels), folder)
    return splits


@contextlib.contextmanager
def explaining(folder: epath.Path) -> Iterator[None]:
    """Turns a failure to read a prepared directory into an error for the user."""
    try:
        yield
    except CapsjaxError:
        raise
    except Exception as error:  # TFDS raises anything from KeyError to RuntimeError
        reason = str(error).strip().partition("\n")[0]
        raise CapsjaxError(f"Cannot read the prepared data in {folder}: {reason}") from error


class Records(Sequence):
    """One split of a prepared directory, in any order. The features `encoded` stay as bytes."""

    def __init__(self, folder: epath.Path, split: str, encoded: Sequence[str] = ()) -> None:
        tfds = import_tfds()
        builder = tfds.builder_from_directory(folder)
        self._features = builder.info.features
        self._decoders = {name: tfds.decode.SkipDecoding() for name in encoded} or None
        self._raw: Any = None
        self._places: list[tuple[epath.Path, int, int]] = []
        if builder.info.file_format.value == "tfrecord":
            self._places = list(_tfrecord_places(builder.info.splits[split]))
        else:
            method = tfds.decode.DeserializeMethod.RAW_BYTES
            self._raw = builder.as_data_source(split, deserialize_method=method)

    def __len__(self) -> int:
        return len(self._places if self._raw is None else self._raw)

    def __getitem__(self, index: Any) -> Any:
        if index >= len(self):
            raise IndexError(index)
        if self._raw is None:
            path, start, size = self._places[index]
            with path.open("rb") as shard:
                shard.seek(start)
                record = shard.read(size)
        else:
            record = self._raw[index]
        return self._features.deserialize_example_np(record, decoders=self._decoders)


def _tfrecord_places(info: Any) -> Iterator[tuple[epath.Path, int, int]]:
    """TFDS reads its default format only with TensorFlow, though the framing is simple."""
    for path, count in zip(info.filepaths, info.shard_lengths, strict=True):
        end, length = 0, path.stat().length
        with path.open("rb") as shard:
            for _ in range(count):
                # A length and its checksum, then the record and its checksum.
                shard.seek(end)
                start, size = end + 12, int.from_bytes(shard.read(8), "little")
                end = start + size + 4
                if end > length:
                    raise EOFError(f"{path.name} is cut short.")
                yield path, start, size
