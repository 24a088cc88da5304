"""What was found in a user's data and how it was understood, in a few lines."""

import numpy as np

from capsjax.console import counted, say, warn
from capsjax.data import Dataset, Examples, labels_of
from capsjax.data.examples import count_of
from capsjax.data.labelled import listed
from capsjax.data.patches import Patches
from capsjax.tables import printable
from capsjax.tasks import TASKS, ClassificationTask, TaskKind
from capsjax.tasks.classification import presence
from capsjax.tasks.preparing import OwnData

_MOST_CLASSES_NAMED = 20
_FEWEST_TESTED, _FEWEST_CASES, _FEWEST_GROUPS = 100, 20, 10
_TOLD = ", as told from the labels; if that is wrong, pass --task"


def summary_of(data: OwnData, task_is_given: bool = False) -> dict[str, str]:
    """Headings, each with a line of text."""
    dataset, account = data.dataset, data.account
    inputs = data.input.described()
    if data.layout:
        inputs += f". The axes are read as {data.layout}; if that is wrong, pass --layout"
    summary = {
        "Layout": account.layout or dataset.name,
        "Task": TASKS.name_of(type(data.kind)) + ("" if task_is_given else _TOLD),
        "Inputs": inputs,
        "Splits": f"{sizes_of(dataset)}. {account.splits[:1].upper()}{account.splits[1:]}".rstrip(
            ". "
        ),
    }
    if targets := data.kind.described(dataset.train):
        summary["Targets"] = targets
    elif data.kind.labels_are_classes:
        summary["Classes"] = _classes(labels_of(dataset.train), dataset.class_names)
    return summary | {"Passed over": "; ".join(account.passed_over) or "nothing"}


def sizes_of(dataset: Dataset) -> str:
    """Those of the splits that it has, in words."""
    splits = {"training": dataset.train, "validation": dataset.validation, "test": dataset.test}
    if dataset.test is dataset.validation:
        del splits["test"]
    return ", ".join(f"{count_of(x):,} {name}" for name, x in splits.items() if x)


def say_summary(summary: dict[str, str]) -> None:
    """Prints it, with the headings aligned."""
    width = max(map(len, summary)) + 2
    say("\n".join(f"{heading + ':':{width}}{printable(x)}" for heading, x in summary.items()))


def doubt_test_split(data: OwnData) -> None:
    """Warns if the test split is too small to rest a claim on, or lacks a class."""
    test, groups = data.dataset.test, data.test_groups
    if test is data.dataset.validation or not test:
        return
    advice = "Pass --folds=5 to test on every example."
    doubt_size(data.kind, count_of(test), None if groups is None else len(set(groups)), advice)
    if absent := _absent(data.kind, test):
        warn(
            f"The test split has no {listed(absent)}, so its figures say nothing of that. {advice}"
        )


def doubt_size(kind: TaskKind, examples: int, groups: int | None, advice: str = "") -> None:
    """Warns if figures on so few examples, or so few groups of them, are mostly chance."""
    tested = counted(examples, "example")
    if groups is not None and groups < _FEWEST_GROUPS:
        tested += f" of {counted(groups, 'group')}"
    elif examples >= (_FEWEST_CASES if kind.is_dense else _FEWEST_TESTED):
        return
    warn(f"The test is small, only {tested}, so its intervals are wide. {advice}".strip())


def _absent(kind: TaskKind, examples: Examples) -> list[str]:
    """The classes that none of these examples has."""
    if isinstance(examples, Patches):
        found = {number for mask in examples.masks for number in np.unique(mask).tolist()}
    elif isinstance(kind, ClassificationTask):
        found = {*presence(labels_of(examples), len(kind.class_names)).nonzero()[1].tolist()}
    else:
        return []
    return [name for number, name in enumerate(kind.class_names) if number not in found]


def _classes(targets: np.ndarray, names: tuple[str, ...]) -> str:
    """Their number, and the names with the counts of their training examples.

    >>> _classes(np.array([0, 1, 1]), ("cat", "dog"))
    "2, with their training examples: 'cat' 1, 'dog' 2"
    """
    if targets.shape[1:] == (len(names),):
        counts, rule = (targets > 0).sum(0), ", any number of them to an example"
    elif targets.ndim == 1 and targets.dtype.kind in "iu":
        counts, rule = np.bincount(targets, minlength=len(names)), ""
    else:  # a plugin's own kind of target
        return ", ".join(names[:_MOST_CLASSES_NAMED])
    shown = zip(names[:_MOST_CLASSES_NAMED], counts, strict=False)
    text = ", ".join(f"'{name}' {count:,}" for name, count in shown)
    if len(rest := counts[_MOST_CLASSES_NAMED:]):
        text += f", and {counted(len(rest), 'more', 'more')} with {rest.min():,} to {rest.max():,}"
    return f"{len(names):,}{rule}, with their training examples: {text}"
