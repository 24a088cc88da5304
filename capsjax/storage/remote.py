"""Paths in an object store, which outlast its outages and keep to its limits.

epath's own remote paths would go through TensorFlow wherever that is installed, keep listings for
ever, and take a refused request for a missing folder. These use gcsfs, s3fs or adlfs directly.
"""

import errno
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import fsspec
from etils.epath.gpath import PosixGPath
from etils.epath.stat_utils import StatResult

from capsjax.console import warn
from capsjax.storage.files import waits_for_store

CLIENTS = {"gs": "gcsfs", "s3": "s3fs", "az": "adlfs"}
PATIENCE_SECONDS = 30 * 60.0
RETRY_SECONDS = 5.0
SECONDS_BETWEEN_WRITES = 1.0  # to one object; Cloud Storage answers 429 to more
_REFUSALS = (PermissionError, FileExistsError, IsADirectoryError, ValueError, TypeError)
T = TypeVar("T")


class _Store:
    """The client for one scheme. Every request goes through `ask`."""

    def __init__(self, scheme: str) -> None:
        # Without `finalize_on_close`, a zonal bucket would keep each object open for appending.
        options = {"finalize_on_close": True} if scheme == "gs" else {}
        self.client = fsspec.filesystem(
            scheme, use_listings_cache=False, skip_instance_cache=True, **options
        )
        self._has_answered = False
        self._away_since: float | None = None
        self._written_at: dict[str, float] = {}

    def ask(self, request: Callable[..., T], address: str, *arguments: Any, **options: Any) -> T:
        """Repeats a request while the store is away. Any failure is an `OSError`."""
        while True:
            try:
                answer = request(address, *arguments, **options)
            except FileNotFoundError:
                self._has_answered, self._away_since = True, None
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), address) from None
            except Exception as error:  # each client has errors of its own
                reason = str(error).strip().rpartition("\n")[2].rstrip(".") or type(error).__name__
                is_patient = waits_for_store.get() and self._may_pass(error)
                if not (is_patient and self._wait(address, reason)):
                    raise OSError(errno.EIO, reason, address) from error
            else:
                self._has_answered, self._away_since = True, None
                return answer

    def write(self, address: str, data: bytes) -> None:
        """Replaces an object, though not within a second of the last time."""
        now = time.monotonic()
        time.sleep(max(0, self._written_at.get(address, -1e9) + SECONDS_BETWEEN_WRITES - now))
        self.ask(self.client.pipe_file, address, data)
        self._written_at[address] = time.monotonic()

    def _may_pass(self, error: Exception) -> bool:
        """Whether the store is busy or cut off, as opposed to refusing the request."""
        status = str(getattr(error, "code", None) or getattr(error, "status_code", ""))
        if status.isdecimal():
            return int(status) in (408, 429) or int(status) >= 500
        refused = isinstance(error, _REFUSALS) or str(error).startswith("Forbidden")
        # A store that has never answered is more likely a wrong address than an outage.
        return self._has_answered and not refused

    def _wait(self, address: str, reason: str) -> bool:
        """Pauses before another attempt, unless this outage has lasted too long."""
        since = self._away_since
        if since is None:
            since = self._away_since = time.monotonic()
            minutes = f"{PATIENCE_SECONDS / 60:.0f} minutes"
            warn(f"The store of {address} is away ({reason}). Trying again for up to {minutes}.")
        if time.monotonic() - since > PATIENCE_SECONDS:
            return False
        time.sleep(RETRY_SECONDS)
        return True


@functools.cache
def store_for(scheme: str) -> _Store:
    """The one client of `gs`, `s3` or `az` in this process."""
    return _Store(scheme)


class _Reader(fsspec.spec.AbstractBufferedFile):
    """Reads the parts of an object that are asked for."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs.ask(self.fs.client.cat_file, self.path, start=start, end=end)


class RemotePath(PosixGPath):
    """An address such as `gs://bucket/run`. Nothing is cached, so other writers are seen."""

    # As `os.DirEntry` does, an entry of a listing knows this without another request.
    _listed_as_folder: bool | None = None

    @property
    def _store(self) -> _Store:
        return store_for(str(self).partition("://")[0])

    def _ask(self, request: str, **options: Any) -> Any:
        return self._store.ask(getattr(self._store.client, request), str(self), **options)

    def _kind(self) -> str | None:
        try:
            return self._ask("info")["type"]
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        listed = self._listed_as_folder
        return self._kind() == "directory" if listed is None else listed

    def stat(self) -> StatResult:
        info = self._ask("info")
        mtime = int(info["mtime"].timestamp()) if "mtime" in info else 0
        return StatResult(info["type"] == "directory", info["size"], mtime, None, None, None)

    def iterdir(self) -> Iterator[Self]:
        own_name = str(self).partition("://")[2]
        for entry in self._ask("ls", detail=True):
            if (name := entry["name"].rstrip("/")) != own_name:  # a console's mark for a folder
                child = self / name.rpartition("/")[2]
                child._listed_as_folder = entry["type"] == "directory"
                yield child

    def open(self, mode: str = "r", **options: Any) -> Any:
        if mode == "rb":
            return _Reader(self._store, str(self), size=self.stat().length)
        return self._ask("open", mode=mode, **options)

    def read_bytes(self) -> bytes:
        return self._ask("cat_file")

    def write_bytes(self, data: bytes) -> int:
        self._store.write(str(self), data)
        return len(data)

    def unlink(self, missing_ok: bool = False) -> None:
        self._remove("rm_file", missing_ok)

    def rmtree(self, missing_ok: bool = False) -> None:
        self._remove("rm", missing_ok, recursive=True)

    def _remove(self, request: str, missing_ok: bool, **options: Any) -> None:
        try:
            self._ask(request, **options)
        except FileNotFoundError:
            if not missing_ok:
                raise
