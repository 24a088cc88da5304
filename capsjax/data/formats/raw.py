"""What all readers share: finding files, unpacking them, and checking what they hold."""

import contextlib
import gzip
import io
import os
import textwrap
import zlib
from collections.abc import Iterator

import numpy as np
import psutil
from etils import epath

from capsjax.errors import CapsjaxError
from capsjax.storage.files import is_remote, reading

Split = dict[str, np.ndarray]
Splits = dict[str, Split]
_HARMLESS_BYTES = 2**18  # gzip expands at most a thousand times


def listing(folder: epath.Path) -> list[epath.Path]:
    """What `folder` holds, in order and without hidden files. Nothing if it is no folder."""
    if not folder.is_dir():
        return []
    with reading(folder):
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def spare_bytes() -> int:
    """A third of the free memory, as examples are copied into their splits and onto the device."""
    return psutil.virtual_memory().available // 3


def check_room(path: epath.Path, size: int, memory_mb: int) -> None:
    """Refuses a file that takes `size` bytes once read, if that is more than we may have.

    A reader that `--memory_mb` does not reach passes 0, and the flag is then not advised.
    """
    if size > (room := max(spare_bytes(), memory_mb * 2**20)):
        flag = " If the memory is there, raise --memory_mb." * bool(memory_mb)
        raise CapsjaxError(
            f"Once read, {path} takes {size / 1e9:,.1f} GB or more, and this machine can spare "
            f"{room / 1e9:,.1f}.\nCrop it, scale it down or save it in several files.{flag}"
        )


def size_of(path: epath.Path) -> int:
    """In bytes. `epath`'s own `stat` fails on a local file whose owner has no name."""
    with reading(path):
        return path.stat().length if is_remote(path) else os.path.getsize(path)


def contents(path: epath.Path, memory_mb: int = 0) -> bytes:
    """A file's bytes, gunzipped if they are gzip, whatever the name says."""
    check_room(path, size_of(path), memory_mb)
    with reading(path):
        data = path.read_bytes()
    while data[:2] == b"\x1f\x8b":  # some servers compress a .gz once more
        try:
            with gzip.open(io.BytesIO(data)) as file:  # measured first, in little memory
                while len(data) > _HARMLESS_BYTES and file.read(2**26):
                    check_room(path, file.tell(), memory_mb)
            data = gzip.decompress(data)
        except (EOFError, OSError, zlib.error) as error:
            raise damaged(path, f"its compression is cut short or corrupt ({error})") from error
    if not data:
        raise damaged(path, "it is empty")
    start = data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise damaged(path, "it is a web page, not data")
    if start.startswith(b"version https://git-lfs"):
        raise damaged(path, "it is a Git LFS pointer, not data")
    return data


def damaged(path: epath.Path, reason: str) -> CapsjaxError:
    """The error for a file that is not what its name promises."""
    return CapsjaxError(f"Cannot use {path}: {reason}. Download it again.")


@contextlib.contextmanager
def explaining(what: str) -> Iterator[None]:
    """Names `what` if it cannot be read. Each library has its own ways to fail on a bad file."""
    try:
        yield
    except CapsjaxError:
        raise
    except Exception as error:
        reason = textwrap.shorten(str(error), 400).rstrip(".")
        raise CapsjaxError(f"Cannot read {what}: {reason}.") from error


def labelled_images(images: np.ndarray, labels: np.ndarray, source: object) -> Split:
    """A split from images `[N, H, W]` or `[N, H, W, C]` and their labels, checked."""
    if images.dtype != np.uint8 or images.ndim not in (3, 4) or not images.size:
        raise CapsjaxError(
            f"{source} should hold uint8 images [N, H, W], but has {images.dtype} {images.shape}."
        )
    if labels.size != len(images) or labels.dtype.kind not in "iu":
        raise CapsjaxError(
            f"{source} has {len(images):,} images but {labels.size:,} {labels.dtype} labels; "
            "each image needs one whole number."
        )
    images = images if images.ndim == 4 else images[..., None]
    return {"image": images, "label": labels.ravel().astype(np.int32)}
