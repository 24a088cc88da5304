"""Writing files so that a kill or a full disk never leaves half of one under its real name."""

import contextlib
import contextvars
import json
import os
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath

from capsjax.errors import CapsjaxError, MissingExtra

waits_for_store = contextvars.ContextVar("waits_for_store", default=True)
"""Whether this thread's requests are repeated while an object store is away."""


def as_path(address: str | os.PathLike) -> epath.Path:
    """An absolute local path, or an address such as `gs://bucket/folder`."""
    address = os.fspath(address)
    if not is_remote(address):
        return epath.Path(os.path.abspath(os.path.expanduser(address)))
    from capsjax.storage.remote import CLIENTS, RemotePath  # a local run need not wait for it

    client = CLIENTS.get(address.partition("://")[0])
    if client is None:
        raise CapsjaxError(f"Cannot open {address}: only gs://, s3:// and az:// are supported.")
    path = RemotePath(address)
    try:
        path.exists()
    except ImportError as error:
        raise MissingExtra(f"{address} needs {client}. Run `pip install {client}`.") from error
    except Exception as error:  # such as a client that finds no credentials
        raise CapsjaxError(f"Cannot open {address}: {_reason(error)}.") from error
    return path


def is_remote(path: str | os.PathLike) -> bool:
    """Whether `path` is in an object store, where nothing can be appended to or locked."""
    return "://" in os.fspath(path)


@contextlib.contextmanager
def reading(path: epath.Path) -> Iterator[None]:
    """Turns a failure to read `path` into an error for the user."""
    try:
        yield
    except OSError as error:
        raise CapsjaxError(f"Cannot read {path}: {_reason(error)}.") from error


@contextlib.contextmanager
def writing(path: epath.Path) -> Iterator[None]:
    """Turns a failure to write `path` into an error for the user."""
    try:
        yield
    except OSError as error:
        raise CapsjaxError(f"Cannot write {path}: {_reason(error)}.") from error


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def make_directory(path: epath.Path) -> None:
    """Makes a local directory. An object store has none, and would make a bucket."""
    if not is_remote(path):
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)


def write_file(path: epath.Path, data: bytes) -> None:
    """Replaces the whole of `path`, or leaves it as it was."""
    make_directory(path.parent)
    with writing(path):
        if is_remote(path):
            path.write_bytes(data)
            return
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
        try:
            with open(draft, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def write_json(path: epath.Path, value: Any) -> None:
    """Replaces `path` with `value`, laid out for people."""
    write_file(path, (json.dumps(value, indent=2) + "\n").encode())


def read_file(path: epath.Path) -> bytes | None:
    """A file's bytes, or None if there is no such file. A failure to read it is an error."""
    with reading(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes()
    return None


def read_json(path: epath.Path) -> dict[str, Any] | None:
    """The object in a JSON file, or None if there is no such file."""
    if (data := read_file(path)) is None:
        return None
    try:
        value = json.loads(data)
    except ValueError as error:
        raise CapsjaxError(f"Cannot read {path}: {error}.") from error
    if not isinstance(value, dict):
        raise CapsjaxError(f"Cannot read {path}: it does not hold a JSON object.")
    return value


class GrowingFile:
    """A log. On a disk it is appended to; in an object store it is rewritten by `flush`."""

    def __init__(self, path: epath.Path, start: bytes = b"") -> None:
        self._path = path
        self._everything = bytearray(start) if is_remote(path) else None
        self._uploaded_bytes: int | None = None
        if self._everything is None:
            write_file(path, start)

    def append(self, data: bytes) -> None:
        """Adds `data`, where readers see it at once on a disk, and after `flush` in a store."""
        if self._everything is None:
            with writing(self._path), open(self._path, "ab") as file:
                file.write(data)
        else:
            self._everything += data

    def flush(self) -> None:
        """Makes everything so far outlast a power cut."""
        if self._everything is None:
            with writing(self._path), open(self._path, "ab") as file:
                os.fsync(file.fileno())
        elif self._uploaded_bytes != len(self._everything):
            write_file(self._path, bytes(self._everything))
            self._uploaded_bytes = len(self._everything)
