"""The MATLAB files of SVHN and affNIST."""

import io
import zipfile
from typing import Any

import numpy as np
import scipy
from etils import epath

from capsjax.data.formats.raw import Split, Splits, contents, damaged, labelled_images, listing
from capsjax.errors import CapsjaxError

_MNIST_TEST_COUNTS = (980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009)


def read_svhn(folder: epath.Path) -> Splits | None:
    """Reads `train_32x32.mat` and `test_32x32.mat`, where the digit 0 has the label 10."""
    paths = {split: folder / f"{split}_32x32.mat" for split in ("train", "test")}
    if not any(path.exists() for path in paths.values()):
        return None
    splits = {}
    for split, path in paths.items():
        stored = _load(path)
        if not {"X", "y"} <= set(stored) or stored["X"].ndim != 4:
            raise damaged(path, "it lacks SVHN's images X [32, 32, 3, N] or its labels y")
        images = np.ascontiguousarray(np.moveaxis(stored["X"], -1, 0))
        splits[split] = labelled_images(images, stored["y"].astype(np.int32) % 10, path)
    return splits


def read_affnist(folder: epath.Path) -> Split | None:
    """Reads affNIST's test images: `test.mat`, or the numbered files of `test_batches`."""
    paths = [path for path in (folder / "test.mat", folder / "test.mat.zip") if path.exists()][:1]
    if not paths:
        files = listing(folder / "test_batches") or listing(folder)
        paths = [path for path in files if path.suffix == ".mat" and path.stem.isdecimal()]
        paths.sort(key=lambda path: int(path.stem))
    if not paths:
        return None
    parts = [_affnist_part(path) for path in paths]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def is_the_affnist_test(split: Split) -> bool:
    """Whether these are its 320,000 images: 32 of each of MNIST's test digits.

    Its other files have the same names and the same form, but other numbers of each digit.
    """
    return np.bincount(split["label"]).tolist() == [32 * count for count in _MNIST_TEST_COUNTS]


def _affnist_part(path: epath.Path) -> Split:
    stored = _load(path)
    try:
        columns, labels = (stored["affNISTdata"][name].item() for name in ("image", "label_int"))
        images = columns.T.reshape(columns.shape[1], 40, 40)
    except (KeyError, IndexError, ValueError, AttributeError) as error:
        raise damaged(path, "it lacks affNISTdata.image [1600, N] or its label_int") from error
    if not np.isin(labels, range(10)).all():
        raise CapsjaxError(f"{path} has labels that are not digits.")
    return labelled_images(images, labels.astype(np.int32), path)


def _load(path: epath.Path) -> dict[str, Any]:
    file: Any = io.BytesIO(contents(path))
    try:
        if path.suffix == ".zip":
            file = io.BytesIO(zipfile.ZipFile(file).read(path.stem))
        return scipy.io.loadmat(file)
    except Exception as error:  # SciPy reports a cut file in half a dozen ways
        raise damaged(path, f"it is cut short or no MATLAB file ({error})") from error
