"""A user's own data: the flags that point to them, and the reader that suits their layout."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from capsjax.config import Settings, option
from capsjax.console import counted, warn
from capsjax.data import memory, tfds
from capsjax.data.catalog import DATASETS
from capsjax.data.labelled import BLANK, IMAGES, Account, FileType, Found, Labelled, listed
from capsjax.data.numbers import amount
from capsjax.data.readers import arrays, layouts, names, prepared
from capsjax.data.readers.options import ALL_COLUMNS, NO_COLUMN, OF_TABLES_OR_ARRAYS, Options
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
        None, "A table of labels, their .npy file, or COCO's .json.", identity=False, is_path=True
    )
    label_column: str | None = option(None, "The header of its labels, or several with commas.")
    label_separators: str | None = option(
        None, "Each of these separates labels within a cell. By default it is told from the cells."
    )
    missing_labels: tuple[str, ...] | None = option(
        None, "Labels that stand for none. By default nan, ?, an empty cell and the like."
    )
    exact_labels: bool = option(False, "Take spellings such as Cat and cat as different classes.")
    input_columns: tuple[str, ...] | None = option(
        None,
        f"The columns to learn from, or {ALL_COLUMNS[0]} of numbers. By default no identifiers.",
    )
    categories: tuple[str, ...] | None = option(
        None, "The inputs that columns of words give, as COLUMN=VALUE. By default every value."
    )
    decimal: str | None = option(
        None, "A table's decimal mark, if it cannot be told.", choices=(".", ","), identity=False
    )
    tidy_tables: bool = option(
        True, "Mend stray quotes, leave out totals and notes, and read lists and merged cells."
    )
    layout: str | None = option(
        None,
        "The axes of arrays; L is a signal's length, D a volume's depth, and NC a table.",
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
        None, f"The column or array with each example's split, or {NO_COLUMN}."
    )
    text_column: str | None = option(None, "The column of text, or several with commas.")
    group_column: str | None = option(
        None,
        "The column or array with each example's patient or the like, whom no split then parts, "
        f"or {NO_COLUMN}. By default an identifier that repeats.",
    )
    ignore_labels: tuple[str, ...] = option(
        (), f"Leave out examples with these labels. {BLANK} is an empty cell."
    )
    folders: str | None = option(
        None,
        "What the top folders are, even if they are named like splits or masks.",
        choices=("classes",),
    )
    folders_only: bool = option(
        False, "Tell masks by their folders' names alone, and join no table to class folders."
    )
    masks: str | None = option(
        None, "What only the paths of the masks to learn hold, such as rater1 or '*.png'."
    )
    missing_masks: str | None = option(
        None, "Leave out examples with no mask, or take it as empty.", choices=("skip", "empty")
    )
    mask_classes: tuple[str, ...] | None = option(
        None, "The classes of outlines or of several masks, in order, or object for just one."
    )
    run_order: str | None = option(
        None, "Along which a table's run lengths count pixels.", choices=("columns", "rows")
    )
    modalities: tuple[str, ...] | None = option(
        None, "The words, such as t1,t2, in the names of the files that are an example's channels."
    )

    def reading(self, run: Settings | None = None, class_names: Sequence[str] = ()) -> Options:
        """What the readers need of these flags, and of a `run`'s settings and `class_names`."""
        facts: Any = {
            "multi_label": bool(run and run.get("multi_label")),
            "input": run.get("input") if run else None,
            "task": run.get("task") if run else None,
            "class_names": tuple(class_names),
        }
        return Options(**{x: getattr(self, x) for x in Options._fields if x not in facts}, **facts)


@dataclasses.dataclass(frozen=True)
class OwnDataConfig(SourceConfig, DataConfig):
    """The data, and how they are split and sized."""

    image_size: tuple[int, ...] = option(
        (),
        f"SIDE or HEIGHT,WIDTH. By default the median, and at most {LONGEST_DEFAULT_SIDE}.",
        at_least=1,
    )
    channels: int | None = option(
        None, "1, 3 or all the bands. By default 1 if every image is grey.", at_least=1
    )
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
        return super().ignored() | ({"test_fraction": "--folds"} if self.folds else {})


def find_examples(
    config: SourceConfig,
    kind: FileType = IMAGES,
    options: Options | None = None,
    given: memory.InMemory | None = None,
) -> Found:
    """The examples that `config` points to, in the splits that they came in.

    Args:
        config: where they are.
        kind: the files to look for, where each example is a file.
        options: by default, `config.reading()`.
        given: examples to read in place of those.
    """
    options = options or config.reading()
    if given:  # nobody has typed these labels, so they are exact
        missing = tuple(label or BLANK for label in options.missing_labels or ())
        found = memory.read(given, kind, options._replace(exact_labels=True))
        options = options._replace(missing_labels=missing, exact_labels=True, class_names=())
    else:
        found = _find(config, kind, options)
        if config.dataset != OWN:  # its makers have named its classes with care
            options = options._replace(missing_labels=(), exact_labels=True, class_names=())
    return Found(_amounts(found.labelled, options), lambda: _classes(found.as_classes(), options))


def read_labelled(config: SourceConfig, kind: FileType = IMAGES) -> Labelled:
    """`find_examples`, with the labels as names of classes."""
    return find_examples(config, kind).as_classes()


def _find(config: SourceConfig, kind: FileType, options: Options) -> Found:
    if config.dataset != OWN:
        account = Account(f"the data set {config.dataset}", "its own", unread=OF_TABLES_OR_ARRAYS)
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


def _amounts(labelled: Labelled, options: Options) -> Labelled:
    """For a task without classes: less the examples that have an ignored label or lack a number."""
    written = {cell for label in labelled.labels for cell in _cells_of(label)}
    cells = {names.plain(cell) or BLANK for cell in written}
    missing = names.missing_among(cells, options) if any(map(amount, cells)) else ()
    labelled = labelled.not_reading("exact_labels", "label_separators")
    if cells:
        labelled = labelled.telling(missing_labels=missing)
    else:
        labelled = labelled.not_reading("missing_labels")
    return _without(labelled, set(options.ignore_labels), set(missing), whole=True)


def _classes(labelled: Labelled, options: Options) -> Labelled:
    """With one spelling for each class, and less the labels that are ignored or stand for none."""
    counts = collections.Counter(name for label in labelled.labels for name in label)
    missing = names.missing_among(counts, options)
    is_rare = 2 * counts["-1"] < min(counts["0"], counts["1"])
    if options.missing_labels is None and counts.keys() == {"-1", "0", "1"} and is_rare:
        warn("'-1' is taken as a class. If it stands for no label, pass --missing_labels=-1.")
    same = names.spellings((x for x in counts.elements() if x not in missing), options)
    ignored = {*options.ignore_labels, *(same[x] for x in options.ignore_labels if x in same)}
    if same:
        *labels, class_names = (
            tuple(dict.fromkeys(same.get(name, name) for name in each))
            for each in (*labelled.labels, labelled.class_names)
        )
        others = f"the spellings {listed(same)}, which are read as {listed(set(same.values()))}"
        labelled = dataclasses.replace(labelled, labels=labels, class_names=class_names)
        labelled = labelled.passing_over(others)
    told = dict.fromkeys((*labelled.account.settings.get("missing_labels", ()), *missing))
    labelled = labelled.telling(missing_labels=tuple(told))
    return _without(labelled, ignored, set(missing), whole=False)


def _without(labelled: Labelled, ignored: set[str], missing: set[str], whole: bool) -> Labelled:
    """Less those labels, and the examples that had no other. With `whole`, any that had one."""
    if not ignored and not missing:
        return labelled

    def is_dropped(cell: object) -> bool:
        return (str(cell) or BLANK) in ignored or (names.plain(cell) or BLANK) in missing

    counts: collections.Counter[str] = collections.Counter()
    kept, labels = [], []
    for index, label in enumerate(labelled.labels):
        cells = _cells_of(label)
        dropped = [str(cell) or BLANK for cell in cells if is_dropped(cell)]
        if dropped and (whole or len(dropped) == len(cells)):
            counts.update(dropped[:1])
        else:
            kept.append(index)
            labels.append(tuple(x for x in cells if not is_dropped(x)) if dropped else label)
    if not kept:
        if whole and np.size(labelled.labels[0]) > 1:
            return labelled  # such as columns for a second and a third label, which are no amounts
        raise CapsjaxError(f"No examples are left: all have {listed(counts)}, which are left out.")
    classes = [name for name in labelled.class_names if whole or not is_dropped(name)]
    values = {name: x for name, x in labelled.label_values.items() if not is_dropped(name)}
    left = labelled.only(np.array(kept)) if len(kept) < len(labelled.labels) else labelled
    left = dataclasses.replace(left, labels=labels, class_names=classes, label_values=values)
    phrases = (
        f"{counted(n, 'example')} "
        + (f"labelled '{x}'" if x in ignored else f"with no label ('{x}')")
        for x, n in counts.items()
    )
    return left.passing_over(*phrases)


def _cells_of(label: Any) -> list:
    """A mask has none, as there the task leaves out the pixels that have such a value."""
    if isinstance(label, tuple):
        return list(label)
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
