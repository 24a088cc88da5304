"""Splits that are one heap of files and a table, beside class folders in `train`."""

import dataclasses
from collections.abc import Callable
from typing import Any

from etils import epath

from capsjax.data.formats.parts import paths_of
from capsjax.data.labelled import (
    Files,
    FileType,
    Labelled,
    NothingFound,
    listed,
    split_called,
    split_within,
)
from capsjax.data.pairing.matching import EXAMPLE_WORDS
from capsjax.data.readers.options import OF_TABLES, Options
from capsjax.data.readers.walking import subfolders
from capsjax.data.tables import table
from capsjax.errors import CapsjaxError

_TRIED_COLUMNS = 4


Flat = dict[epath.Path, list[table.Source]]
"""Each such folder, and the tables that may be for it."""


def find(
    root: epath.Path, kind: FileType, tables_in: Callable[[epath.Path], list[epath.Path]]
) -> Flat:
    """Those that have a table, and a test that keeps its unlabelled files in `images`."""
    folders = subfolders(root)
    if len(folders) == 1 and not split_called(folders[0].name):  # an archive's own top folder
        return find(folders[0], kind, tables_in)
    splits = {path: split for path in folders if (split := split_called(path.name))}
    inner = {x: {y.name for y in subfolders(x) if not kind.matches(y)} for x in splits}
    classes = {name for path in splits if splits[path] == "train" for name in inner[path]}
    flat = {}
    for folder, split in splits.items():
        if len(classes) > 1 and inner[folder] <= {*EXAMPLE_WORDS, folder.name} - classes:
            beside = [path for path in tables_in(root) if split_within(path.stem) == split]
            sources = [table.Source(path, folder, split) for path in tables_in(folder) + beside]
            if sources or (split == "test" and inner[folder] & EXAMPLE_WORDS):
                flat[folder] = sources
    return flat


def joined(
    labelled: Labelled, flat: Flat, kind: FileType, options: Options
) -> tuple[Labelled, list[epath.Path]]:
    """With the examples that the tables label, and the tables that did."""
    read = []
    for source in (sources[0] for sources in flat.values() if sources):
        if part := _read(source, labelled, kind, options):
            files: Any = [x.inputs for x in (labelled, part)]
            labelled = dataclasses.replace(
                labelled,
                inputs=Files([*files[0].items, *files[1].items], kind.open),
                labels=[*labelled.labels, *part.labels],
                splits=[*labelled.splits, *[source.split or ""] * len(part.splits)],
            )
            origin = f"{labelled.account.splits}, and from {source.path.name}"
            labelled = labelled.accounting(splits=origin).reading(*OF_TABLES)
            read.append(source.path)
    return labelled, read


def _read(
    source: table.Source, trained: Labelled, kind: FileType, options: Options
) -> Labelled | None:
    """The labels are in the column that has the folders' names."""
    classes, faults = {name.casefold() for name in trained.class_names}, list[CapsjaxError]()
    numbers = [str(number) for number in range(1, _TRIED_COLUMNS + 1)]
    for column in [options.label_column] if options.label_column else [None, *numbers]:
        try:
            found = table.read_tables([source], kind, options._replace(label_column=column))
            if paths_of(found.labelled.labels[0]):
                continue
            part = found.as_classes()
        except CapsjaxError as fault:
            faults.append(fault)
            continue
        names = {name for label in part.labels for name in label}
        if isinstance(part.inputs, Files) and classes & {name.casefold() for name in names}:
            return part
        faults.append(
            CapsjaxError(
                f"{source.path} has labels such as {listed(names, 3)}, but the class folders are "
                f"{listed(trained.class_names, 3)}.\nName the column that has those with "
                "--label_column, or leave the table out with --folders_only."
            )
        )
    # It may be a table of something else, and a test may well have no labels.
    if (
        not faults
        or isinstance(faults[0], NothingFound)
        or (source.split == "test" and not options.label_column)
    ):
        return None
    raise faults[0]
