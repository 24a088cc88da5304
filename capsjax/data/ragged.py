"""Examples that each have a size of their own, as an array of arrays."""

import tempfile
from collections.abc import Iterable

import numpy as np

from capsjax.data.examples import checksum_of
from capsjax.data.formats.raw import spare_bytes
from capsjax.errors import CapsjaxError


def gathered(arrays: Iterable[np.ndarray], memory_mb: int) -> np.ndarray:
    """Those that come after `memory_mb` is full are mapped from a temporary file."""
    room = min(memory_mb * 2**20, spare_bytes())
    kept, spilled = [], []
    with tempfile.TemporaryFile(prefix="capsjax-") as file:
        for array in arrays:
            if (room := room - array.nbytes) >= 0:
                kept.append(array)
                continue
            spilled.append((array.shape, array.dtype, file.tell()))
            try:
                file.write(array.tobytes() + bytes(-array.nbytes % 8))
                file.flush()
            except OSError as error:
                raise CapsjaxError(
                    f"Cannot keep the examples in {tempfile.gettempdir()}: {error.strerror}. Set "
                    "TMPDIR to a larger disk, or raise --memory_mb."
                ) from error
        if spilled:
            mapped = np.memmap(file, mode="r")
            kept += [np.ndarray(shape, dtype, mapped, start) for shape, dtype, start in spilled]
    return np.fromiter(kept, object, len(kept))


def checksum(example: np.ndarray) -> np.uint64:
    """It is the same for a grey image in one channel and in three."""
    is_grey = example.shape[-1] == 3 and bool((example == example[..., :1]).all())
    return checksum_of((example[..., 0] if is_grey else example).tobytes())


def usual_sides(examples: Iterable[np.ndarray]) -> np.ndarray:
    """The median of each side of `[..., C]`."""
    return np.median([example.shape[:-1] for example in examples], axis=0)
