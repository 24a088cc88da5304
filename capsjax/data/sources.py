"""Finds a data set: in the user's folder, the cache, a download, or the bundled sample."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from importlib import resources

import numpy as np
from etils import epath

from capsjax.config import Config, option
from capsjax.data import decoding, tfds
from capsjax.data.cache import cached
from capsjax.data.catalog import DATASETS, DIGITS, KnownDataset
from capsjax.data.examples import Arrays, Dataset, Examples, first, select
from capsjax.data.formats import npz
from capsjax.data.formats.images import upright
from capsjax.data.formats.raw import Splits, contents, labelled_images
from capsjax.data.labelled import IMAGES, Files, Labelled
from capsjax.data.readers import folders, prepared
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.order import shuffled
from capsjax.storage.files import as_path

SAMPLE = "mnist_sample"


@dataclasses.dataclass(frozen=True)
class LocationConfig(Config):
    """Which data, and where they are."""

    dataset: str = option("mnist", f"The data set. {SAMPLE} is the part of MNIST in the package.")
    data_dir: str | None = option(
        None, "A folder that holds the data's files.", identity=False, is_path=True
    )
    offline: bool = option(False, "Never download. Also CAPSJAX_OFFLINE=1.", identity=False)

    @property
    def is_offline(self) -> bool:
        """Whether the flag or the environment forbids downloads."""
        variable = os.environ.get("CAPSJAX_OFFLINE", "")
        return self.offline or variable.lower() not in ("", "0", "false", "no")


@dataclasses.dataclass(frozen=True)
class DataConfig(LocationConfig):
    """Which data, and how much of it."""

    train_examples: int | None = option(None, "Train on the first N examples only.", at_least=1)
    validation_examples: int = option(
        0, "Hold out the last N training examples to choose the best checkpoint.", at_least=0
    )
    eval_examples: int | None = option(
        None, "Test on the first N examples only.", at_least=1, identity=False
    )

    def ignored(self) -> dict[str, str]:
        return {"data_dir": f"--dataset={SAMPLE}"} if self.dataset == SAMPLE else {}

    def check_leaves_some(self, available: int) -> None:
        """Refuses to hold all of the training examples out."""
        if self.validation_examples >= available:
            raise CapsjaxError(
                f"--validation_examples={self.validation_examples} leaves nothing of the "
                f"{available:,} training examples."
            )


def load_dataset(config: DataConfig) -> Dataset:
    """The data set that `config` names, with its validation split held out.

    Raises:
        CapsjaxError: if it is not on this machine and cannot be downloaded.

    >>> dataset = load_dataset(DataConfig(dataset="mnist_sample", validation_examples=1000))
    >>> len(dataset.train), len(dataset.validation), len(dataset.test), dataset.image_shape
    (9000, 1000, 2000, (28, 28, 1))
    """
    name = config.dataset
    if name == SAMPLE:
        sample = resources.files("capsjax.data") / SAMPLE / f"{SAMPLE}.npz"
        splits, class_names = npz.read(epath.Path(str(sample))), DIGITS
    else:
        known = DATASETS[name]
        if config.data_dir:
            name, splits = _read_folder(as_path(config.data_dir), name, known)
        else:
            splits = cached(name, lambda: _download(config, known))
        class_names = known.class_names
    train: Examples = Arrays(splits["train"])
    validation = None
    if held := config.validation_examples:
        config.check_leaves_some(len(train))
        train, validation = (select(train, x) for x in np.split(np.arange(len(train)), [-held]))
    test = first(Arrays(splits["test"]), config.eval_examples)
    return Dataset(name, class_names, first(train, config.train_examples), test, validation)


def _download(config: DataConfig, known: KnownDataset) -> Splits:
    try:
        if config.is_offline:
            raise tfds.Unreachable("downloads are switched off")
        return tfds.download(known)
    except tfds.Unreachable as error:
        raise tfds.Unreachable(
            f"{config.dataset} is not in the cache and cannot be downloaded: {error}.\n"
            f"Pass --data_dir with a folder that holds {known.files}."
        ) from error


def _read_folder(folder: epath.Path, name: str, known: KnownDataset) -> tuple[str, Splits]:
    """The name to record, and the data."""
    if not folder.exists():
        raise CapsjaxError(f"--data_dir={folder} does not exist.")
    splits = _find_splits(folder, name, known)
    if splits is None and (copy := _read_image_copy(folder, known)):
        return f"{name}_images", copy  # perhaps lossy, so not to be taken for the original
    if splits is None:
        raise CapsjaxError(
            f"{folder} holds no {name}. --data_dir must be a folder with {known.files}, "
            f"{name}.npz, or a prepared TFDS directory."
        )
    _check_contents(splits, folder, name)
    return name, splits


def _find_splits(folder: epath.Path, name: str, known: KnownDataset) -> Splits | None:
    if not folder.is_dir():
        return npz.read(folder) if folder.suffix == ".npz" else None
    for place in (folder, *(folder / inner for inner in (*known.subfolders, name))):
        if splits := known.read_folder(place):
            return splits
    if (archive := folder / f"{name}.npz").exists():
        return npz.read(archive)
    if version := tfds.find_prepared(folder, known.tfds_name):
        # Decoding it is slow, so the arrays are cached.
        stamp = hashlib.sha256(os.fsencode(version) + contents(version / "dataset_info.json"))
        key = f"{known.tfds_name}-{stamp.hexdigest()[:12]}"
        return cached(key, lambda: _read_prepared(version, known))
    return None


def _read_prepared(folder: epath.Path, known: KnownDataset) -> Splits:
    views = [prepared.read_prepared(folder, key, known.tfds_label) for key in known.tfds_images]
    return _decoded(views, views[0].class_names, folder)


def _read_image_copy(folder: epath.Path, known: KnownDataset) -> Splits | None:
    """A copy that was unpacked into `SPLIT/CLASS/*`. Its classes are mixed in a fixed order."""
    if not (folder / "train" / known.class_names[0]).is_dir():
        return None
    found = folders.read_folders(folder, IMAGES, Options())
    if found is None:
        return None
    assert isinstance(found.inputs, Files)
    paths, labels = found.inputs.items, found.targets(known.class_names, False)
    by_name = (
        sorted(found.where(x), key=lambda k: (labels[k], paths[k])) for x in ("train", "test")
    )
    order = np.concatenate([shuffled(np.array(each, int), 0) for each in by_name])
    return _decoded([found.only(order)], known.class_names, folder)


def _pixels(labelled: Labelled) -> np.ndarray:
    """All the images, in the size and colours of the first."""
    found = labelled.inputs
    assert isinstance(found, Files)
    files = Files(found.items, lambda item: upright(found.open(item)))
    example = files.open(files.items[0])
    shape = (example.height, example.width, len(example.getbands()))
    return np.stack([image for _, image in decoding.readable(files, shape, skip=False)])


def _decoded(views: Sequence[Labelled], class_names: Sequence[str], folder: epath.Path) -> Splits:
    """The views are of the same examples, and become their channels."""
    images = np.concatenate([_pixels(view) for view in views], -1)
    labels = views[0].targets(class_names, False)
    places = {split: views[0].where(split) for split in ("train", "test")}
    return {x: labelled_images(images[k], labels[k], folder / x) for x, k in places.items()}


def _check_contents(splits: Splits, folder: epath.Path, name: str) -> None:
    train, test = splits["train"], splits["test"]
    if train["image"].shape[1:] != test["image"].shape[1:]:
        raise CapsjaxError(
            f"In {folder} the training images are {train['image'].shape[1:]}, "
            f"but the test images {test['image'].shape[1:]}."
        )
    classes = len(DATASETS[name].class_names)
    labels = np.concatenate([train["label"], test["label"]])
    if labels.min() < 0 or labels.max() >= classes:
        raise CapsjaxError(
            f"{folder} has labels from {labels.min()} to {labels.max()}, "
            f"but those of {name} run from 0 to {classes - 1}."
        )
    for other in DATASETS.names():
        start = DATASETS[other].first_labels
        if other != name and start and tuple(labels[: len(start)]) == start:
            raise CapsjaxError(f"{folder} holds {other}, not {name}. Pass --dataset={other}.")
