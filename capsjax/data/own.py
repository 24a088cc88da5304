"""A user's own data: the flags that point to them, and the reader that suits their layout."""

import collections
import dataclasses
from typing import Any

import numpy as np

from capsjax.config import option
from capsjax.console import counted
from capsjax.data import tfds
from capsjax.data.catalog import DATASETS
from capsjax.data.labelled import BLANK, IMAGES, Account, FileType, Found, Labelled, listed
from capsjax.data.readers import arrays, layouts, prepared
from capsjax.data.readers.options import NO_COLUMN, Options
from capsjax.data.sources import DataConfig, LocationConfig, load_dataset
from capsjax.errors import CapsjaxError
from capsjax.storage.files import as_path

OWN = "your_data"
LONGEST_DEFAULT_SIDE = 224


@dataclasses.dataclass(frozen=True)
class SourceConfig(LocationConfig):
    """The data."""

    dataset: str = option(OWN, "A data set by name, such as tfds:beans or fashion_mnist.")
    data_dir: str | None = option(
        None, "A folder of examples, a table, or a NumPy file.", identity=False, is_path=True
    )
    labels: str | None = option(
        None, "A table of labels, or their .npy file.", identity=False, is_path=True
    )
    label_column: str | None = option(None, "The header of its labels, or several with commas.")
    label_separators: str = option(";|,", "Each of these separates labels within a cell.")
    layout: str | None = option(
        None,
        "The axes of arrays; L is a signal's length, and D a volume's depth.",
        choices=arrays.LAYOUTS,
    )
    skip_unreadable: bool = option(
        False, "Leave out images that cannot be read, and go on.", identity=False
    )
    memory_mb: int = option(
        2048,
        "Keep decoded images in memory up to this size, else stream.",
        at_least=0,
        identity=False,
    )
    encoding: str | None = option(
        None, "Of the table, such as cp1251. By default UTF-8, UTF-16 or cp1252.", identity=False
    )
    split_column: str | None = option(
        None, f"The column or array with each example's split, or {NO_COLUMN}.", identity=False
    )
    text_column: str | None = option(
        None, "The column with the examples, if they are text.", identity=False
    )
    group_column: str | None = option(
        None,
        "The column or array with each example's patient or the like, whom no split then parts.",
        identity=False,
    )
    ignore_labels: tuple[str, ...] = option(
        (), f"Leave out examples with these labels. {BLANK} is an empty cell.", identity=False
    )
    folders: str | None = option(
        None,
        "What the top folders are, even if they are named like splits or masks.",
        choices=("classes",),
        identity=False,
    )

    def reading(self, *, multi_label: bool = False) -> Options:
        """What the readers need of these flags. `multi_label` is as for `Options`."""
        facts: Any = {"multi_label": multi_label}
        return Options(**{x: getattr(self, x) for x in Options._fields if x not in facts}, **facts)


@dataclasses.dataclass(frozen=True)
class OwnDataConfig(SourceConfig, DataConfig):
    """The data, and how they are split and sized."""

    image_size: tuple[int, ...] = option(
        (),
        f"SIDE or HEIGHT,WIDTH. By default the median, and at most {LONGEST_DEFAULT_SIDE}.",
        at_least=1,
    )
    channels: int | None = option(None, "1 or 3. By default 1 if every image is grey.", at_least=1)
    validation_fraction: float = option(
        0.1, "Held out of each class if there is no validation split.", at_least=0, at_most=0.45
    )
    validation_examples: int = option(0, "That share as a number, if not 0.", at_least=0)
    test_fraction: float = option(
        0.1, "Held out too if the data come in one piece.", at_least=0, at_most=0.45
    )
    split_seed: int = option(0, "Seeds the held-out examples.", at_least=0, at_most=2**31 - 1)
    folds: int | None = option(
        None, "Cross-validate: test on each of this many parts in turn.", at_least=2, at_most=100
    )
    fold: int | None = option(None, "Train only this one of the --folds, from 1.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fold and self.fold > (self.folds or 0):
            raise CapsjaxError(f"--fold={self.fold} needs --folds of at least that.")

    def ignored(self) -> dict[str, str]:
        return {"test_fraction": "--folds"} if self.folds else {}


def find_examples(
    config: SourceConfig, kind: FileType = IMAGES, options: Options | None = None
) -> Found:
    """The examples that `config` points to, in the splits that they came in.

    Args:
        config: where they are.
        kind: the files to look for, where each example is a file.
        options: by default, `config.reading()`.
    """
    found = _find(config, kind, options or config.reading())
    if not config.ignore_labels:
        return found
    ignored = set(config.ignore_labels)
    return Found(
        _without(found.labelled, ignored, whole=True),
        lambda: _without(found.as_classes(), ignored, whole=False),
    )


def read_labelled(config: SourceConfig, kind: FileType = IMAGES) -> Labelled:
    """`find_examples`, with the labels as names of classes."""
    return find_examples(config, kind).as_classes()


def _find(config: SourceConfig, kind: FileType, options: Options) -> Found:
    if config.dataset != OWN:
        account = Account(f"the data set {config.dataset}", "its own")
        labelled = dataclasses.replace(_by_name(config), account=account)
        return Found(labelled, lambda: labelled)
    if not config.data_dir and not config.labels:
        raise CapsjaxError("Say where the data are, with --data_dir, --labels or --dataset.")
    root = as_path(config.data_dir) if config.data_dir else None
    if root and not root.exists():
        raise CapsjaxError(f"--data_dir={root} does not exist.")
    if not config.labels:
        assert root is not None
        return layouts.read_place(root, kind, options)
    path = as_path(config.labels)
    if root and not path.exists() and (root / config.labels).exists():
        path = root / config.labels
    return layouts.read_with_labels(root, path, kind, options)


def _without(labelled: Labelled, ignored: set[str], whole: bool) -> Labelled:
    """Less those labels, and the examples that had no other. With `whole`, any that had one."""
    counts: collections.Counter[str] = collections.Counter()
    kept, labels = [], []
    for index, label in enumerate(labelled.labels):
        cells = label if isinstance(label, tuple) else _cells_of(label)
        dropped = [name for cell in cells if (name := str(cell) or BLANK) in ignored]
        if dropped and (whole or len(dropped) == len(cells)):
            counts.update(dropped[:1])
        else:
            kept.append(index)
            labels.append(tuple(x for x in cells if x not in ignored) if dropped else label)
    if not kept:
        raise CapsjaxError(f"--ignore_labels leaves no examples: all have {listed(counts)}.")
    names = [name for name in labelled.class_names if whole or name not in ignored]
    left = dataclasses.replace(labelled.only(np.array(kept)), labels=labels, class_names=names)
    phrases = (f"{counted(n, 'example')} labelled '{name}'" for name, n in counts.items())
    return left.passing_over(*phrases)


def _cells_of(label: Any) -> list:
    """A mask has none, as there the task leaves out the pixels that have such a value."""
    is_row = isinstance(label, np.ndarray | np.generic) and label.ndim < 2
    return np.ravel(label).tolist() if is_row else []


def _by_name(config: SourceConfig) -> Labelled:
    name = config.dataset
    if name.startswith("tfds:"):
        name = name.removeprefix("tfds:")
        if folder := prepared.find(name, config.data_dir):
            return prepared.read_prepared(folder)
        # These builders need TensorFlow, but we can read their original files.
        known = {DATASETS[each].tfds_name: each for each in DATASETS.names()}
        if name not in known:
            if config.data_dir:
                raise tfds.Unreachable(f"{config.data_dir} holds no prepared copy of tfds:{name}.")
            return prepared.read_prepared(prepared.prepare(name, config.is_offline))
        name = known[name]
    dataset = load_dataset(DataConfig(name, config.data_dir, config.offline))
    train, test = (x.batch(np.arange(len(x))) for x in (dataset.train, dataset.test))
    return Labelled(
        np.concatenate([train["image"], test["image"]]),
        [(dataset.class_names[label],) for label in (*train["label"], *test["label"])],
        ["train"] * len(dataset.train) + ["test"] * len(dataset.test),
        dataset.class_names,
    )
