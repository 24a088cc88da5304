"""Finds the examples, the labels and the splits among the arrays of NumPy and IDX files."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from capsjax.console import warn
from capsjax.data.formats import idx, npz
from capsjax.data.labelled import (
    SPLITS,
    Account,
    Found,
    Labelled,
    listed,
    split_called,
    words_of,
)
from capsjax.data.readers import arrays, objects
from capsjax.data.readers.options import NO_COLUMN, OF_TABLES, Options
from capsjax.data.tables import findings
from capsjax.data.tables.columns import are_groups, names_patients, names_splits, split_of
from capsjax.errors import CapsjaxError

SUFFIXES = (".npz", ".npy")
INPUTS, LABELS = "inputs", "labels"
_ROLES = {
    **dict.fromkeys(("x", "image", "images", "imgs", "data", "signal", "signals"), INPUTS),
    **dict.fromkeys(("inputs", "features", "volume", "volumes"), INPUTS),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "mask", "masks"), LABELS),
}
_WEAK_WORDS = {"mask", "masks", "volume", "volumes"}
_PLACES = re.compile(r"(train|val|valid|validation|test)_?(idx|index|indices|mask)", re.IGNORECASE)


class Named(NamedTuple):
    """An array, what it is called in messages, and the part and the split that its name tells."""

    array: np.ndarray
    name: str
    key: str
    role: str | None
    split: str | None


def is_array_file(path: epath.Path) -> bool:
    """Whether its name is that of a NumPy or an IDX file."""
    return path.suffix.lower() in SUFFIXES or bool(idx.rank_of(path))


def role_of(path: epath.Path) -> str | None:
    """What a file of a single array holds, if its name says so."""
    roles = {_ROLES.get(word) for word in _words(path.name)}
    return LABELS if LABELS in roles else INPUTS if INPUTS in roles else None


def named_arrays(
    path: epath.Path, options: Options, role: str | None = None, *, among_others: bool = False
) -> list[Named]:
    """The arrays of a file. `role` is that of an only array, if its name need not tell."""
    rank = idx.rank_of(path)
    found = (
        {npz.UNNAMED: idx.read(path, rank)} if rank else npz.read_arrays(path, options.memory_mb)
    )
    in_the_name = _words(path.name) if among_others else [path.stem]
    split = next(filter(None, map(split_called, in_the_name)), None)
    if len(found) == 1 and (only := role or role_of(path)) and (role or npz.UNNAMED in found):
        return [Named(next(iter(found.values())), path.name, path.stem, only, split)]
    named = []
    for key, array in found.items():
        words = _words(key)
        others = [word for word in words if not split_called(word) and word != "set"]
        own = _ROLES.get(others[0]) if len(others) == 1 else None
        own = {"arr_0": INPUTS, "arr_1": LABELS}.get(key, own)
        own = None if _PLACES.fullmatch(key) and array.ndim == 1 else own
        name = f"{key} of {path.name}" if among_others else key
        name, key = (path.name, path.stem) if len(found) == 1 and among_others else (name, key)
        own = None if key == path.stem and npz.UNNAMED in found else own
        own_split = next(filter(None, map(split_called, words)), split)
        named.append(Named(array, name, key, own, own_split))
    return named


def by_split(named: Sequence[Named], role: str, source: object) -> dict[str, Named]:
    """The arrays that play one part. One called `mask`, say, gives way to one called `y`."""
    groups = collections.defaultdict(list)
    for each in (each for each in named if each.role == role):
        groups[each.split or "train"].append(each)
    for split, group in groups.items():
        groups[split] = [x for x in group if not _WEAK_WORDS & {*_words(x.key)}] or group
        if len(groups[split]) > 1:
            raise CapsjaxError(
                f"In {source}, {listed(x.name for x in groups[split])} could each be the {split} "
                f"{role}. Keep one, or pass one file as --data_dir."
            )
    return {split: groups[split][0] for split in SPLITS if split in groups}


def read_archives(named: Sequence[Named], source: epath.Path, options: Options) -> Found:
    """The examples that these arrays hold. `source` is their file or their folder."""
    inputs, labels = by_split(named, INPUTS, source), by_split(named, LABELS, source)
    if len(inputs) > 1 and "test" not in labels:
        inputs.pop("test", None)  # a competition keeps those labels to itself
    if not inputs or inputs.keys() != labels.keys():
        raise CapsjaxError(
            f"{source} should hold x and y, or x_train, y_train and the like for each split, but "
            f"holds {listed(x.name for x in named)}.\nIf the labels are in another file, pass that "
            "as --labels."
        )
    first = next(iter(inputs))
    layout = options.layout or arrays.layout_of(
        inputs[first].array,
        options.input,
        labels[first].array.shape,
        "volume" in inputs[first].key.lower(),
    )
    examples = [objects.as_examples(each.array, layout, source) for each in inputs.values()]
    for own, answers in zip(examples, labels.values(), strict=True):
        if answers.array.shape[:1] != own.shape[:1]:
            raise CapsjaxError(
                f"{source} has {len(own):,} examples but labels of shape {answers.array.shape}."
            )
    if len(shapes := {x.shape[1:] for x in examples}) > 1:
        raise CapsjaxError(f"The splits in {source} differ in shape: {sorted(shapes)}.")
    used = [*inputs.values(), *labels.values()]
    splits = [split for split, own in zip(inputs, examples, strict=True) for _ in own]
    origin = "from the arrays' names" if len(inputs) > 1 else ""
    rest = [each for each in named if each.role is None]
    if not origin and options.looks_for_splits and (marks := _marks(rest, len(splits), options)):
        splits, used = _marked_splits(marks, len(splits), source), used + marks
        origin = f"from {listed(each.name for each in marks)}"
    names = [each for each in named if each.key == "class_names"][-1:]
    group_column = options.group_column or _patients(rest, inputs, labels)
    used += (grouping := _grouping(rest, inputs, group_column, source))
    unused = {each.name for each in named} - {each.name for each in used + names}
    account = Account(
        f"arrays, with the examples in {listed(x.name for x in inputs.values())} and the labels "
        f"in {listed(x.name for x in labels.values())}",
        origin,
        (f"the arrays {listed(unused)}",) if unused else (),
        {"group_column": group_column},
        OF_TABLES,
    )
    answers_by_split = [each.array for each in labels.values()]
    labelled = Labelled(
        np.concatenate(examples),
        [row for answers in answers_by_split for row in answers],
        splits,
        arrays.texts(names[0].array.ravel(), source) if names else [],
        layout,
        account,
        groups=[name for each in grouping for name in _entries(each.array)],
    )

    def as_classes() -> Labelled:
        known = list(labelled.class_names)
        is_even = len({x.shape[1:] for x in answers_by_split}) == 1
        if is_even and findings.are_partly_known(flags := np.concatenate(answers_by_split)):
            _, classes = arrays.class_labels([flags > 0], known, source)
            return findings.of_array(labelled, flags, classes, options)
        rows, classes = arrays.class_labels(answers_by_split, known, source)
        return dataclasses.replace(labelled, labels=rows, class_names=classes)

    return Found(labelled, as_classes)


def read_inputs(path: epath.Path, layout: str | None, shape: tuple[int, ...]) -> np.ndarray:
    """The inputs of a file, which need have no labels, for a model that takes `shape`."""
    named = named_arrays(path, Options())
    found = by_split(named, INPUTS, path)
    if not found and len(named) != 1:
        raise CapsjaxError(
            f"{path} should hold an array called x, but holds {listed(x.name for x in named)}."
        )
    split = max(found, key=SPLITS.index, default="")
    if len(found) > 1:
        warn(f"{path} holds several splits. Only the {split} split is used.")
    array = (found[split] if found else named[0]).array
    batch, axes = arrays.fitting(array, layout, shape) or (array, arrays.guess_layout(array.shape))
    return objects.as_examples(batch, axes, path)


def _words(name: str) -> list[str]:
    """With `Xtest` and `trainy` as two words each."""
    splits = "train|test|val|valid"
    spaced = re.sub(
        rf"\b([xy])(?={splits})|\b({splits})(?=[xy]\b)", r"\1\2 ", " ".join(words_of(name))
    )
    return ["test" if word == "t10k" else word for word in spaced.split()]


def _marks(named: Sequence[Named], count: int, options: Options) -> list[Named]:
    """The array that gives each example's split, or else those that list each split's examples."""
    for each in (each for each in named if each.array.shape == (count,)):
        if options.split_column:
            if each.key == options.split_column:
                return [each]
        elif names_splits(each.key) or (
            None not in (told := {split_of(x, each.key) for x in _entries(np.unique(each.array))})
            and len(told) > 1
        ):
            return [each]
    if options.split_column:
        raise CapsjaxError(f"There is no array '{options.split_column}' of {count:,} splits.")
    return [x for x in named if _PLACES.fullmatch(x.key) and x.array.dtype.kind in "biu"]


def _patients(named: Sequence[Named], inputs: dict[str, Named], labels: dict[str, Named]) -> str:
    """The name of the arrays that are plainly those of patients or the like, if any are."""
    keys = ("_".join(w for w in _words(x.key) if not split_called(w)) for x in named)
    for key in filter(names_patients, keys):
        with contextlib.suppress(CapsjaxError):
            groups = [x for each in _grouping(named, inputs, key, "") for x in _entries(each.array)]
            answers = [row for each in labels.values() for row in each.array]
            splits = [split for split, each in labels.items() for _ in each.array]
            if are_groups(key, groups, splits, [str(x) if x.ndim < 2 else "" for x in answers], ""):
                return key
    return NO_COLUMN


def _grouping(
    named: Sequence[Named], inputs: dict[str, Named], key: str, source: object
) -> list[Named]:
    """For each split, the array of its examples' groups, such as `patient` or `patient_test`."""
    if key == NO_COLUMN:
        return []
    wanted = (x for x in named if [w for w in _words(x.key) if not split_called(w)] == _words(key))
    found = {each.split or "train": each for each in wanted}
    for split, each in inputs.items():
        if split not in found or found[split].array.shape != each.array.shape[:1]:
            raise CapsjaxError(
                f"For --group_column, {source} needs an array "
                f"'{key}{f'_{split}' * (len(inputs) > 1)}' with a name for each of {each.name}."
            )
    return [found[split] for split in inputs]


def _marked_splits(marks: list[Named], count: int, source: object) -> list[str]:
    remedy = "To ignore it, pass --split_column=none."
    splits = np.full(count, "train", object)
    for each in marks:
        if listing := _PLACES.fullmatch(each.key):
            try:
                splits[each.array] = split_called(listing[1])
            except IndexError as error:
                raise CapsjaxError(f"In {source}, {each.name} does not fit. {remedy}") from error
            continue
        splits[:] = [split_of(entry, each.key) for entry in _entries(each.array)]
        if None in splits:
            raise CapsjaxError(
                f"In {source}, {each.name} should hold train, val and test, not "
                f"{listed(_entries(np.unique(each.array)))}. {remedy}"
            )
    return list(splits)


def _entries(array: np.ndarray) -> list[str]:
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in array.tolist()]
