"""Reads a user's examples and gives each its split: anew, or as a stored run has them."""

import dataclasses
import zlib
from typing import Any, NamedTuple

import numpy as np

from capsjax.console import counted, warn
from capsjax.data import Examples, splitting
from capsjax.data.decoding import Decoded, checksums_of
from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import Labelled, listed, natural_order
from capsjax.data.own import OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.inputs import Input
from capsjax.storage.directory import RunDirectory
from capsjax.storage.splits import LEARNT, SPLITS, Places, StoredSplits, Survey, places_in
from capsjax.tasks.base import TaskKind
from capsjax.tasks.regression import RegressionTask
from capsjax.tasks.segmentation import SegmentationTask


class Surveyed(NamedTuple):
    """Decoded examples, the task with its classes' names, and each example's target."""

    decoded: Decoded
    kind: TaskKind
    targets: np.ndarray
    survey: Survey


def read_all(labelled: Labelled, config: OwnDataConfig, input: Input, kind: TaskKind) -> Surveyed:
    """Reads every example. The task learns from them only if the input is not yet fitted."""
    by_class, is_new = kind.labels_are_classes, not input.preprocessing
    if config.folds:
        labelled = dataclasses.replace(labelled, splits=["train"] * len(labelled.splits))
    # Bad labels are refused before the long wait for the files.
    names = _class_names(labelled) if by_class and is_new else tuple(labelled.class_names)
    decoded = input.decode(labelled, config)
    found, labelled = labelled, decoded.labelled
    if skipped := len(found.splits) - len(labelled.splits):
        labelled = labelled.passing_over(counted(skipped, f"unreadable {input.noun}"))
        decoded = dataclasses.replace(decoded, labelled=labelled)
    if is_new:
        names = _class_names(labelled, names) if by_class else names
        kind = dataclasses.replace(kind, class_names=names).learnt_from(labelled)
    targets, count = kind.targets(labelled), len(labelled.splits)
    _doubt_copies(labelled, decoded.checksums, targets)
    survey = Survey(
        names=[labelled.name_of(k) for k in range(count)],
        masks=[str(x) if paths_of(x) else None for x in labelled.labels],
        checksums=decoded.checksums,
        splits=labelled.splits,
        classes=labelled.labels if by_class else [()] * count,
        strata=labelled.labels if by_class else _strata(kind, targets),
        groups=labelled.groups,
        fingerprint=lambda x: fingerprint(input.encoded(decoded, x["train"]), kind, targets, x),
    )
    return Surveyed(decoded, kind, targets, survey)


def examples_at(
    places: np.ndarray, split: str, decoded: Decoded, kind: TaskKind, targets: np.ndarray
) -> Examples:
    """What the model is given of these examples, which are those of `split`."""
    if isinstance(kind, SegmentationTask):
        return kind.patches(decoded, places, targets, split)
    return decoded.examples(places, targets)


def _strata(kind: TaskKind, targets: np.ndarray) -> list[tuple]:
    """Of which each split is to have its share: a mask's classes, or the fifths of an amount."""
    if kind.is_dense:
        return [tuple(np.unique(mask).tolist()) for mask in targets]
    if not isinstance(kind, RegressionTask):
        return [()] * len(targets)
    fifths = np.digitize(targets[:, 0], np.quantile(targets[:, 0], [0.2, 0.4, 0.6, 0.8]))
    return [(fifth,) for fifth in fifths.tolist()]


def fingerprint(decoded: Decoded, kind: TaskKind, targets: np.ndarray, places: Places) -> str:
    """The number of training examples, and a checksum of all but the test split."""
    used = np.concatenate([places["train"], places["validation"]])
    answers = targets[used]
    answers = checksums_of(answers).astype(np.uint32) if targets.dtype == object else answers
    contents = decoded.checksums[used].astype(np.uint32)
    identity = repr((kind.class_names, answers.tolist(), contents.tolist()))
    return f"{len(places['train'])}-{zlib.crc32(identity.encode()):08x}"


def new_splits(
    survey: Survey, config: OwnDataConfig, folds: np.ndarray | None, source: StoredSplits | None
) -> tuple[Places, np.ndarray | None]:
    """The splits, and each example's fold if there are any.

    `folds` are a stored study's own, and `source` is of the run that this one starts from.
    """
    if config.reading().grouped_by and not survey.groups:
        raise CapsjaxError(
            "--group_column names a column of a table, or an array, and these data have neither. "
            "List each file, its label or mask and its group in a table, and pass it as --labels."
        )
    units, seed = splitting.units_of(survey), config.split_seed
    if config.folds:
        folds = splitting.folds_of(survey, units, seed, config.folds) if folds is None else folds
        splits = np.where(folds == (config.fold or 1), "test", "train").tolist()
        survey = survey._replace(splits=splits)
    config.check_leaves_some(available := list(survey.splits).count("train"))
    validation = config.validation_examples / available or config.validation_fraction
    shares = {
        "validation": min(validation, 0.99 - config.test_fraction),
        "test": config.test_fraction,
    }
    places = splitting.held_out(survey, units, seed, shares)
    if source:
        places = _following(source, survey, units, places, config)
    return places | {"train": places["train"][: config.train_examples]}, folds


def _following(
    source: StoredSplits, survey: Survey, units: np.ndarray, places: Places, config: OwnDataConfig
) -> Places:
    """What that run learnt from is not tested, and what it tested is not learnt from."""
    is_learnt = np.isin(units, units[source.holds(survey, LEARNT)])
    if config.folds and is_learnt.mean() > 0.5:
        raise CapsjaxError(
            "The run of --init_from learnt from most of these examples, so folds of them would be "
            "no test. Leave out one of the two flags."
        )
    is_tested = np.isin(units, units[source.holds(survey, ["test"])]) & ~is_learnt
    may_move = np.array(survey.splits) == "train"
    splits = np.full(len(units), "", object)
    for split, indices in places.items():
        splits[indices] = split
    if not config.folds and (may_move & (splits == "test")).any():
        splits[may_move & is_tested] = "test"
    splits[is_learnt & (splits == "test")] = ""
    splits[may_move & (splits == "")] = "train"
    order = np.concatenate([*places.values()])
    return {split: order[splits[order] == split] for split in places}


def stored_splits(survey: Survey, directory: RunDirectory) -> tuple[Places, np.ndarray | None]:
    """Those of the run in `directory`. Only a test split that the data bring may have grown."""
    stored = directory.read_splits([survey])
    lines = stored.lines_of(survey.checksums) if stored else []
    places, new = places_in(lines), [k for k, line in enumerate(lines) if not line]
    learnt = len(places["train"]) + len(places["validation"])
    if not stored or learnt < len(stored.checksums(SPLITS[:2])):
        raise _other_data(directory, "some of its examples have changed or gone")
    if added := [k for k in new if survey.splits[k] != "test"]:
        raise _other_data(directory, f"{survey.names[added[0]]} is new")
    places["test"] = np.append(places["test"], new).astype(int)
    return places, np.array([x["fold"] for x in lines]) if "fold" in lines[0] else None


def _other_data(directory: RunDirectory, how: str) -> CapsjaxError:
    return CapsjaxError(
        f"The run in {directory} was started on other data: {how}.\nA run never changes its data. "
        "Check --data_dir, or pass another --workdir, perhaps with this run as --init_from."
    )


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
    # Labels from Python are in the order of `np.unique`, which scikit-learn's metrics expect.
    values = labelled.label_values
    order: Any = values.get if len(set(map(type, values.values()))) == 1 else natural_order
    return tuple(dict.fromkeys(labelled.class_names) or sorted(trained, key=order))


def _doubt_copies(labelled: Labelled, checksums: np.ndarray, targets: np.ndarray) -> None:
    """Points out examples that are the same, but have different labels."""
    _, firsts, places = np.unique(checksums, return_index=True, return_inverse=True)
    firsts = firsts[places]
    copies = np.flatnonzero(firsts != np.arange(len(firsts))).tolist()
    if differing := [k for k in copies if not np.array_equal(targets[k], targets[firsts[k]])]:
        warn(
            f"{counted(len(differing), 'example')} repeat another with a different label: "
            f"{labelled.name_of(differing[0])} is {labelled.name_of(firsts[differing[0]])}."
        )
