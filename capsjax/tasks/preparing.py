"""From a user's files to a data set with three splits, for whichever input and task they hold."""

import dataclasses
import zlib
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from capsjax.config import Settings
from capsjax.console import counted
from capsjax.data import Dataset, decoding, doubts, grouping, splitting
from capsjax.data.decoding import checksums_of
from capsjax.data.labelled import (
    SPLITS,
    Account,
    Files,
    Found,
    Labelled,
    NothingFound,
    listed,
    natural_order,
)
from capsjax.data.own import OwnDataConfig, SourceConfig, find_examples
from capsjax.errors import CapsjaxError
from capsjax.inputs import INPUTS, Input, input_for
from capsjax.registry import restored
from capsjax.tasks.base import TASKS, TaskKind
from capsjax.tasks.classification import THRESHOLD, ClassificationTask


class Divided(NamedTuple):
    """Decoded examples, split.

    Attributes:
        kind: the task, with the names of the classes.
        targets: of all the examples.
        places: the indices of each split's examples.
        fingerprint: the number of training examples, and a checksum of all but the test split.
        units: for each example, a number that it shares with its group and its copies.
    """

    decoded: decoding.Decoded
    kind: TaskKind
    targets: np.ndarray
    places: splitting.Places
    fingerprint: str
    units: np.ndarray


class OwnData(NamedTuple):
    """A user's data, the input and the task that they are for, and the layout of any arrays.

    If they have no test examples, the data set's `test` is its `validation`. With
    `--group_column`, `test_groups` numbers the group of each test example.
    """

    dataset: Dataset
    input: Input
    kind: TaskKind
    layout: str | None
    account: Account
    test_groups: np.ndarray | None = None


def load_own(
    config: OwnDataConfig,
    settings: Settings | None = None,
    *,
    source: Input | None = None,
) -> OwnData:
    """Reads and splits the data. `settings` may name the `task`, the `input` and their options.

    `source` is the input of the run that this one starts from.
    """
    settings = settings or {}
    input, found = _find(config, settings)
    name = settings.get("task") or _task_for(found.labelled)
    kind = restored(TASKS, name, settings, settings=settings)
    labelled = found.as_classes() if kind.labels_are_classes else found.labelled
    input = dataclasses.replace(
        input.following(source) if source else input, keeps_size=kind.is_dense
    )
    if kind.is_dense and config.image_size:
        raise CapsjaxError("--image_size would not leave masks at their size. Use --patch_size.")
    if isinstance(kind, ClassificationTask) and labelled.is_multi_label:
        kind = kind.asked(threshold=THRESHOLD)
    divided = divide(labelled, config, input, kind)
    decoded, kind, targets, places, fingerprint, units = divided
    input, account = dataclasses.replace(input, **decoded.facts), decoded.labelled.account
    account = dataclasses.replace(account, splits=_origins(decoded.labelled, places, config))
    places["test"] = places["test"][: config.eval_examples]
    train, validation, test = (
        kind.examples(decoded, places[split], targets, split) if len(places[split]) else None
        for split in SPLITS
    )
    test = test or validation
    if not train or not test:
        raise CapsjaxError(
            "There are too few different examples to hold any out. Add some, or raise "
            "--validation_fraction."
        )
    dataset = Dataset(config.dataset, kind.class_names, train, test, validation, fingerprint)
    groups = units[places["test" if len(places["test"]) else "validation"]]
    return OwnData(
        dataset, input, kind, labelled.layout, account, groups if labelled.groups else None
    )


def divide(labelled: Labelled, config: OwnDataConfig, input: Input, kind: TaskKind) -> Divided:
    """Reads every example, and splits those that are readable."""
    by_class = kind.labels_are_classes
    if config.folds:
        labelled = dataclasses.replace(labelled, splits=["train"] * len(labelled.splits))
    # Bad labels are refused before the long wait for the files.
    names = _class_names(labelled) if by_class else tuple(labelled.class_names)
    decoded = input.decode(labelled, config)
    found, labelled = labelled, decoded.labelled
    if skipped := len(found.splits) - len(labelled.splits):
        labelled = labelled.passing_over(counted(skipped, f"unreadable {input.noun}"))
        decoded = dataclasses.replace(decoded, labelled=labelled)
    if by_class or not input.preprocessing:
        names = _class_names(labelled, names) if by_class else names
        kind = dataclasses.replace(kind, class_names=names)
    kind = kind if input.preprocessing else kind.learnt_from(labelled)
    targets = kind.targets(labelled)
    firsts = doubts.originals(decoded.checksums, decoded.contents)
    doubts.doubt_copies(labelled, firsts, targets, labelled.name_of)
    units = grouping.units_of(labelled, firsts) if _is_grouped(labelled, config) else firsts
    places = _split(labelled, config, kind, targets, units)
    places["train"] = places["train"][: config.train_examples]
    # The models of all the folds must take the same stored examples, to predict together.
    decoded = input.encoded(decoded, labelled.where("train") if config.folds else places["train"])
    used = np.concatenate([places["train"], places["validation"]])
    answers = checksums_of(targets[used]) if targets.dtype == object else targets[used]
    identity = repr((kind.class_names, answers.tolist(), decoded.checksums[used].tolist()))
    fingerprint = f"{len(places['train'])}-{zlib.crc32(identity.encode()):08x}"
    return Divided(decoded, kind, targets, places, fingerprint, units)


def _is_grouped(labelled: Labelled, config: SourceConfig) -> bool:
    return bool(labelled.groups or config.reading().grouped_by)


def _split(
    labelled: Labelled, config: OwnDataConfig, kind: TaskKind, targets: np.ndarray, units: Any
) -> splitting.Places:
    splits, seed, count = labelled.splits, config.split_seed, config.validation_examples
    classes = labelled.labels if kind.labels_are_classes else [()] * len(targets)
    strata = labelled.labels if kind.labels_are_classes else kind.strata(targets)
    shares = {"validation": config.validation_fraction, "test": config.test_fraction}
    if config.folds:
        splits = grouping.with_fold(strata, units, seed, config.folds, config.fold or 1)
    if not labelled.groups:
        return splitting.hold_out_of_each_class(splits, classes, seed, shares, count, units)
    grouping.check_kept_apart(dataclasses.replace(labelled, splits=splits))
    shares["validation"] = min(count / list(splits).count("train"), 0.45) or shares["validation"]
    return grouping.hold_out_groups(splits, strata, seed, shares, units)


def _find(config: SourceConfig, settings: Settings) -> tuple[Input, Found]:
    """The named input's examples, or else those of the first input whose files are there."""
    named = settings.get("input")
    options = config.reading(settings)
    with_files = [name for name in reversed(INPUTS.names()) if INPUTS[name].suffixes]
    faults = []
    for name in [named] if named else ["image", *with_files]:
        input = restored(INPUTS, name, settings)
        try:
            found = find_examples(config, input.file_type, options)
        except NothingFound as fault:
            faults.append(fault)
            continue
        inputs = found.labelled.inputs
        if not named and not isinstance(inputs, Files):
            input = restored(INPUTS, input_for(inputs.shape[1:]), settings)
        elif not named and name == "image" and (other := _claimant(inputs)):
            return _find(config, {**settings, "input": other})
        return input, found
    raise faults[0]


def _claimant(files: Any) -> str | None:
    """The input that claims most of a few of these files, if any does."""
    sample = [x for x in files.items[:: len(files) // 5 + 1] if isinstance(x, epath.Path)]
    claims = {name: sum(map(INPUTS[name].claims, sample)) for name in INPUTS.names()}
    return next((name for name, count in claims.items() if count > len(sample) / 2), None)


def _task_for(labelled: Labelled) -> str:
    """The task that was registered last, of those that recognise these labels."""
    names = reversed(TASKS.names())
    return next((name for name in names if TASKS[name].recognises(labelled)), "classification")


def _origins(labelled: Labelled, places: splitting.Places, config: OwnDataConfig) -> str:
    """Where the splits came from, in words."""
    made = [x for x in SPLITS[1:] if len(places[x]) and not len(labelled.where(x))]
    origins = [f"the splits are {labelled.account.splits}"] if labelled.account.splits else []
    if config.folds:
        pooled = " of all the examples, whatever split they came in" if origins else ""
        origins = [f"the test split is fold {config.fold or 1} of {config.folds}{pooled}"]
        made = made[:-1]
    if made:
        origins += [f"{' and '.join(made)} held out at random (--split_seed={config.split_seed})"]
    words, groups = ", with ".join(origins), counted(len(set(labelled.groups)), "group")
    column = config.group_column or labelled.account.settings.get("group_column")
    return words + f". None of the {groups} in '{column}' is parted" * bool(labelled.groups)


def _class_names(labelled: Labelled, expected: tuple[str, ...] = ()) -> tuple[str, ...]:
    trained = {name for k in labelled.where("train") for name in labelled.labels[k]}
    if not trained:
        raise CapsjaxError("The data have no labelled training examples.")
    named = {name for names in labelled.labels for name in names}
    if empty := {*named, *labelled.class_names, *expected} - trained:
        first = next((k for k, names in enumerate(labelled.labels) if empty & {*names}), None)
        example = "" if first is None else f", which is the class of {labelled.name_of(first)}"
        raise CapsjaxError(
            f"There are no training examples of {listed(empty)}{example}.\nAdd some, or leave "
            f"that out with --ignore_labels='{','.join(sorted(empty)[:8])}'."
        )
    if len(trained) < 2:
        raise CapsjaxError(f"The data have one class, {listed(trained)}. A classifier needs two.")
    return tuple(dict.fromkeys(labelled.class_names) or sorted(trained, key=natural_order))
