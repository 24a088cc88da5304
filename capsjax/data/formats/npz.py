"""NumPy's files, and archives in the layout of Keras's `mnist.npz`, which the cache uses too."""

import io
import math
import zipfile
import zlib
from typing import IO, Any

import numpy as np
from etils import epath

from capsjax.data.formats.raw import Splits, check_room, contents, damaged, labelled_images
from capsjax.errors import CapsjaxError

UNNAMED = "arr_0"
_KEYS = ("x_train", "y_train", "x_test", "y_test")


def read_arrays(path: epath.Path, memory_mb: int = 0) -> dict[str, np.ndarray]:
    """Every array of an archive, or that of a `.npy` file as `arr_0`. Nothing is unpickled."""
    data = contents(path, memory_mb)
    try:
        if data.startswith(np.lib.format.MAGIC_PREFIX):
            shape, dtype = header_of(io.BytesIO(data))
            check_room(path, math.prod(shape) * dtype.itemsize, memory_mb)
            return {UNNAMED: np.load(io.BytesIO(data), allow_pickle=False)}
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as archive:
            assert archive.zip
            check_room(path, sum(member.file_size for member in archive.zip.infolist()), memory_mb)
            return {name: x for name, x in archive.items() if isinstance(x, np.ndarray)}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise damaged(path, f"it is cut short, corrupt or no NumPy file ({error})") from error
    except MemoryError as error:
        raise CapsjaxError(f"{path} has an array that does not fit in memory ({error}).") from error
    except ValueError as error:
        raise CapsjaxError(
            f"Cannot use {path}: it must hold plain arrays of numbers or text ({error})."
        ) from error


def header_of(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the type of a `.npy` file's array."""
    npy = np.lib.format
    is_short = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)
    return shape, dtype


def read(path: epath.Path) -> Splits:
    """The training and test splits of an archive."""
    arrays = read_arrays(path)
    if not set(_KEYS) <= set(arrays):
        raise CapsjaxError(f"{path} should hold {', '.join(_KEYS)}, not {', '.join(arrays)}.")
    return {
        split: labelled_images(arrays[f"x_{split}"], arrays[f"y_{split}"], path)
        for split in ("train", "test")
    }


def encode(splits: Splits) -> bytes:
    """The archive that `read` turns back into `splits`."""
    arrays = (splits[split][name] for split in ("train", "test") for name in ("image", "label"))
    np.savez(buffer := io.BytesIO(), **dict[str, Any](zip(_KEYS, arrays, strict=True)))
    return buffer.getvalue()
