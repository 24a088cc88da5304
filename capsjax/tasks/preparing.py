"""From a user's files to a data set with three splits, for whichever input and task they hold."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from capsjax.config import Settings
from capsjax.console import counted
from capsjax.data import Dataset, first, splitting
from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import (
    SPLITS,
    Account,
    Files,
    Found,
    Labelled,
    NothingFound,
)
from capsjax.data.memory import InMemory
from capsjax.data.own import OwnDataConfig, SourceConfig, find_examples
from capsjax.data.readers import archives
from capsjax.data.tables import table
from capsjax.errors import CapsjaxError
from capsjax.inputs import INPUTS, Input, TextInput, input_for
from capsjax.registry import restored
from capsjax.storage.directory import RunDirectory
from capsjax.storage.splits import EARLIER, LEARNT, Places, StoredSplits, Survey
from capsjax.tasks import dividing
from capsjax.tasks.base import TASKS, TaskKind


class Earlier(NamedTuple):
    """A stored run on the same data, with its fitted input and task.

    Attributes:
        has_same_splits: false for another fold of its study, which shares only the folds.
    """

    directory: RunDirectory
    input: Input
    kind: TaskKind
    has_same_splits: bool = True


class OwnData(NamedTuple):
    """A user's data, the input and the task that they are for, and the layout of any arrays.

    If they have no test examples, the data set's `test` is its `validation`, or else empty.

    Attributes:
        splits: the examples of each split, for the run to store.
        test_groups: numbers the group of each test example, if they have groups.
    """

    dataset: Dataset
    input: Input
    kind: TaskKind
    layout: str | None
    account: Account
    splits: StoredSplits
    test_groups: np.ndarray | None = None


def data_or_place(data: Any, labels: Any, groups: Any) -> tuple[InMemory | None, dict[str, Any]]:
    """The data themselves, or else the settings that say where they are."""
    if data is not None and not isinstance(data, str | os.PathLike):
        return InMemory(data, labels, groups), {}
    if not all(x is None or isinstance(x, str | os.PathLike) for x in (labels, groups)):
        raise CapsjaxError(
            "Data in a file or a folder take their labels and groups from a table or a column. To "
            "pass those as arrays, pass the examples or a list of their files too."
        )
    suffixes = (*table.SUFFIXES, *archives.SUFFIXES, ".json", ".gz", "-ubyte")
    is_column = isinstance(labels, str) and not labels.lower().endswith(suffixes)
    is_column = is_column and not (os.sep in labels and os.path.exists(labels))
    place = {"data_dir": data, "label_column" if is_column else "labels": labels}
    return None, {
        k: os.fspath(x) for k, x in (place | {"group_column": groups}).items() if x is not None
    }


def load_own(
    config: OwnDataConfig,
    settings: Settings | None = None,
    *,
    given: InMemory | None = None,
    source: Input | None = None,
    source_splits: StoredSplits | None = None,
    earlier: Earlier | None = None,
    tokenizer_for: Callable[[Any], Settings] = lambda texts: {},
) -> OwnData:
    """Reads and splits the data.

    Args:
        config: where they are, and how to split them.
        settings: may name the `task`, the `input` and their options.
        given: the data themselves, if they are not in files.
        source: the input of the run that this one starts from.
        source_splits: that run's. What it learnt from is in no test.
        earlier: a run whose reading and splits to keep.
        tokenizer_for: for new training texts, gives any `backbone` and its `tokenizer`.
    """
    settings = settings or {}
    input, found = _find(config, settings, given, earlier.kind.class_names if earlier else ())
    if earlier:
        input, kind = earlier.input, earlier.kind
    else:
        name = settings.get("task") or _task_for(found.labelled)
        kind = restored(TASKS, name, settings, settings=settings)
        if isinstance(input, TextInput) and isinstance(source, TextInput):
            # Its layers know those tokens.
            input = dataclasses.replace(input, tokenizer=source.tokenizer, backbone=source.backbone)
        input = dataclasses.replace(input, keeps_size=kind.is_dense)
    labelled = found.as_classes() if kind.labels_are_classes else found.labelled
    if kind.is_dense and config.image_size:
        raise CapsjaxError("--image_size would not leave masks at their size. Use --patch_size.")
    decoded, kind, targets, survey = dividing.read_all(labelled, config, input, kind)
    places, splits = _divided(survey, config, earlier, source_splits)

    # The models of all the folds must take the same stored examples, to predict together.
    learnt = decoded.labelled.where("train") if config.folds else places["train"]
    if isinstance(input, TextInput) and not input.tokenizer:
        input = dataclasses.replace(input, **tokenizer_for(decoded.labelled.only(learnt).inputs))
    decoded = input.encoded(decoded, learnt)
    input = input if earlier else dataclasses.replace(input, **decoded.facts)
    account = decoded.labelled.passing_over(*_left_out(survey, places)).account
    account = dataclasses.replace(account, splits=_origins(decoded.labelled, places, config))
    places["test"] = places["test"][: config.eval_examples]
    train, validation, test = (
        dividing.examples_at(places[x], x, decoded, kind, targets) if len(places[x]) else None
        for x in SPLITS
    )
    test = test or validation
    if not train or (not test and (config.validation_fraction or config.test_fraction)):
        raise CapsjaxError(
            "There are too few different examples to hold any out. Add some, or train on them all "
            "with --validation_fraction=0 --test_fraction=0."
        )
    fingerprint = dividing.fingerprint(decoded, kind, targets, places)
    test = test or first(train, 0)
    dataset = Dataset(config.dataset, kind.class_names, train, test, validation, fingerprint)
    tested = places["test" if len(places["test"]) else "validation"]
    groups = splitting.units_of(survey)[tested] if survey.groups else None
    return OwnData(dataset, input, kind, labelled.layout, account, splits, groups)


def _divided(
    survey: Survey, config: OwnDataConfig, earlier: Earlier | None, source: StoredSplits | None
) -> tuple[Places, StoredSplits]:
    places, folds = dividing.stored_splits(survey, earlier.directory) if earlier else ({}, None)
    if not (earlier and earlier.has_same_splits):
        places, folds = dividing.new_splits(survey, config, folds, source)
    before = source.as_earlier(LEARNT) if source else StoredSplits([])
    if earlier and not source and (own := earlier.directory.read_splits()):
        before = own.as_earlier([EARLIER])
    # A test split that the data bring may have gained copies since it was stored.
    learnt = survey.checksums[np.concatenate([places["train"], places["validation"]])]
    is_copy = np.isin(survey.checksums, np.concatenate([learnt, before.checksums()]))
    places["test"] = places["test"][~is_copy[places["test"]]]
    return places, StoredSplits(StoredSplits.of(survey, places, folds).lines + before.lines)


def _left_out(survey: Survey, places: Places) -> list[str]:
    """In words, the examples of a user's own validation or test split that are not used."""
    held = np.flatnonzero(np.array(survey.splits) != "train")
    if not len(unused := np.setdiff1d(held, np.concatenate([*places.values()]))):
        return []
    copies = counted(
        len(unused), "held-out example that is a copy", "held-out examples that are copies"
    )
    return [f"{copies} of training examples, such as {survey.names[unused[0]]}"]


def _find(
    config: SourceConfig, settings: Settings, given: InMemory | None, class_names: Sequence[str]
) -> tuple[Input, Found]:
    """The named input's examples, or else those of the first input whose files are there."""
    named = settings.get("input")
    options = config.reading(settings, class_names)
    with_files = [name for name in reversed(INPUTS.names()) if INPUTS[name].suffixes]
    faults = []
    for name in [named] if named else ["image", *with_files]:
        input = restored(INPUTS, name, settings)
        try:
            found = find_examples(config, input.file_type, options, given)
        except NothingFound as fault:
            faults.append(fault)
            continue
        inputs = found.labelled.inputs
        if not named and not isinstance(inputs, Files):
            input = restored(INPUTS, input_for(inputs.shape[1:]), settings)
        elif not named and name == "image" and (other := _claimant(inputs)):
            return _find(config, {**settings, "input": other}, given, class_names)
        return input, found
    raise faults[0]


def _claimant(files: Any) -> str | None:
    """The input that claims most of a few of these files, if any does."""
    sample = [path for x in files.items[:: len(files) // 5 + 1] for path in paths_of(x)[:1]]
    claims = {name: sum(map(INPUTS.spec(name).claims, sample)) for name in INPUTS.names()}
    return next((name for name, count in claims.items() if count > len(sample) / 2), None)


def _task_for(labelled: Labelled) -> str:
    """The task that was registered last, of those that recognise these labels."""
    names = reversed(TASKS.names())
    return next((name for name in names if TASKS.spec(name).recognises(labelled)), "classification")


def _origins(labelled: Labelled, places: Places, config: OwnDataConfig) -> str:
    """Where the splits came from, in words."""
    came_in = {x: labelled.splits[places[x][0]] for x in SPLITS[1:] if len(places[x])}
    made = [split for split, origin in came_in.items() if origin == "train"]
    origins = [f"the splits are {labelled.account.splits}"] if labelled.account.splits else []
    if came_in.get("test") == "validation":
        origins += ["your validation split as the test"]
    if config.folds:
        pooled = " of all the examples, whatever split they came in" if origins else ""
        origins = [f"the test split is fold {config.fold or 1} of {config.folds}{pooled}"]
        made = made[:-1]
    if made:
        origins += [f"{' and '.join(made)} held out at random (--split_seed={config.split_seed})"]
    words = ", with ".join(origins)
    if labelled.groups:
        names = list(map(splitting.group_name, labelled.groups))
        groups = counted(len(set(names) - {""}), "group")
        column = config.group_column or labelled.account.settings.get("group_column")
        words += f". None of the {groups} in '{column}' is parted"
        words += f", and each of the {names.count(''):,} rows without one stands alone" * (
            "" in names
        )
    return words
