"""Tables of examples and their labels: one, or one for each split."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from capsjax.console import counted, warn
from capsjax.data.labelled import (
    Account,
    Files,
    FileType,
    Found,
    Labelled,
    NothingFound,
    listed,
    split_within,
)
from capsjax.data.readers import arrays
from capsjax.data.readers.locating import Locator
from capsjax.data.readers.options import ALL_COLUMNS, NO_COLUMN, Options
from capsjax.data.tables import (
    categories,
    cells,
    columns,
    features,
    findings,
    inline,
    margins,
    paths,
    records,
    workbook,
)
from capsjax.data.tables.columns import NoLabels, Table
from capsjax.data.tables.delimited import Row, read_rows
from capsjax.errors import CapsjaxError

SUFFIXES = (".csv", ".tsv", ".txt", *workbook.SUFFIXES, *records.SUFFIXES)
FEWEST_MEASUREMENTS = 2
_ANY_FILE = FileType("file", lambda path: not path.is_dir(), lambda path: None)


class Source(NamedTuple):
    """A table's file, the folder that its paths start from, and the split that it is for."""

    path: epath.Path
    root: epath.Path
    split: str | None = None


class Part(NamedTuple):
    """One table's examples, each one's place, and the columns that may group them or are unused."""

    labelled: Labelled
    places: list[str]
    identifiers: dict[str, list[str]]
    unused: list[str]
    example_columns: list[int]
    label_columns: list[int]


def read_tables(sources: Sequence[Source], kind: FileType, options: Options) -> Found:
    """The examples of all the tables. They may be files, numbers or text."""
    parts, unused = [], list[str]()
    locator = functools.cache(functools.partial(Locator, kind))
    for source in sources:
        for name, rows, split in sheets_of(source, options, unused):
            try:
                roots = (source.root, source.path.parent)
                parts.append(_read(name, rows, split, locator(*roots), options))
            except (NoLabels, NothingFound):
                if split != "test" or not parts:
                    raise
                unused.append(f"{name}, which has no labels")
            first = parts[0].labelled  # the other tables' columns may come in another order
            options = options._replace(layout=first.layout, **first.account.settings)
    labelled = grouped(_joined([part.labelled for part in parts], sources), parts, options)
    labelled = labelled.passing_over(*unused)
    titles = {",".join(part.labelled.class_names) for part in parts}
    if labelled.layout == arrays.COLUMNS and len(titles) == 1:  # another may have more columns
        labelled = labelled.telling(label_column=options.label_column or titles.pop())
    places = [place for part in parts for place in part.places]
    _check_one_split_each(labelled, places)
    tested = labelled.where("test")
    # A competition keeps the test's labels to itself.
    if 0 < len(tested) < len(places) and all(labelled.labels[k] == ("",) for k in tested):
        kept = np.setdiff1d(np.arange(len(places)), tested)
        labelled = labelled.only(kept).passing_over(counted(len(tested), "unlabelled test row"))
        places = [places[k] for k in kept]
    labelled = findings.spread(labelled, options)
    return Found(labelled, functools.partial(cells.as_classes, labelled, places, options))


def read_labels(path: epath.Path, array: np.ndarray, source: epath.Path, options: Options) -> Found:
    """A table that has a row of labels for each example in `array`, which is from `source`."""
    layout = options.layout or arrays.layout_of(array, options.input)
    examples, count = arrays.as_examples(array, layout, source), len(array)
    name, rows, _ = next(sheets_of(Source(path, path.parent), options, notes := list[str]()))
    if len(rows) - count not in (0, 1):
        raise CapsjaxError(f"{name} has {len(rows):,} rows, for {count:,} examples.")
    table = Table(name, rows[0] if len(rows) > count else None, rows[-count:])
    part = part_of(table, [], examples, source.name, options)
    labelled = grouped(dataclasses.replace(part.labelled, layout=layout), [part], options)
    labelled = labelled.not_reading("text_column", "input_columns").passing_over(*notes)
    labelled = findings.spread(labelled, options)
    return Found(labelled, functools.partial(cells.as_classes, labelled, part.places, options))


def sheets_of(
    source: Source, options: Options, unused: list[str]
) -> Iterator[tuple[str, list[Row], str | None]]:
    """The name, the rows and the split of each table in a file. The rest is added to `unused`."""
    path = source.path
    if path.suffix.lower() in workbook.SUFFIXES:
        sheets = workbook.read_sheets(path, options.memory_mb, options.tidy_tables)
    elif path.suffix.lower() in records.SUFFIXES:
        sheets = {"": records.read_rows(path, options.encoding, options.memory_mb)}
    else:
        sheets = {"": read_rows(path, options.encoding, options.memory_mb, options.tidy_tables)}
    if not any(sheets.values()):
        raise CapsjaxError(f"{path} is empty.")
    splits = {title: split for title in sheets if (split := split_within(title))}
    sizes = {title: sum(len(row.cells) for row in rows) for title, rows in sheets.items()}
    least = max(sizes.values()) / 10 if options.tidy_tables else 0  # unlike a sheet of notes
    first = next(title for title in sheets if sizes[title] >= least)
    chosen: Any = splits if len(splits) > 1 else {first: source.split}
    if others := sheets.keys() - chosen.keys():
        unused.append(f"the sheets {listed(others)} of {path.name}")
    for title, split in chosen.items():
        name, rows = f"{path}, sheet '{title}'" if len(sheets) > 1 else str(path), sheets[title]
        yield name, margins.without(name, rows, unused) if options.tidy_tables else rows, split


def _read(
    name: str, rows: list[Row], split: str | None, locator: Locator, options: Options
) -> Part:
    within = inline.find_start(name, rows, options)
    # Any number or word may happen to be the name of a file nearby.
    is_plain = within and inline.is_unmistakable(*within, options)
    start = None if is_plain else paths.find_start(name, rows, locator)
    if start and not options.skip_unreadable and paths.is_by_chance(*start, locator):
        within = within or _few_numbers(name, rows, locator, options)
        start = None if within else start
    if start and not (within and _is_rather_text(*within, *start, locator)):
        return _of_files(tidied(start[0], split, start[1]), start[1], locator, options)
    if within := within or _few_numbers(name, rows, locator, options):
        return of_cells(tidied(within[0], split), within[1], options)
    if len(rows) == 1 and not any(map(paths.FILE_NAME.search, rows[0].cells)):
        raise NothingFound(f"{name} has a header, but no rows.")
    raise NothingFound(
        f"No row of {name} has both a label and {'an' if locator.kind.noun[0] in 'aeiou' else 'a'} "
        f"{locator.kind.noun} in {locator.roots[0]}, such as line {rows[-1].line}: "
        f"{listed(rows[-1].cells[:3])}.\nPass the folder from which its paths start as "
        "--data_dir. If its examples are text, name their column with --text_column."
    )


def _few_numbers(
    name: str, rows: list[Row], locator: Locator, options: Options
) -> tuple[Table, list[int]] | None:
    """A few numbers are the examples, unless they are notes on files of some other type."""
    table = inline.below_any_title(name, rows, options)
    anything = Locator(_ANY_FILE, *locator.roots)
    for column, title in enumerate(table.titles):
        if re.search("image|img|file|path", title.lower()) and columns.names_paths(title):
            return None
        is_name = columns.names_paths(title) or columns.names_identifiers(title)
        if is_name and all(map(anything.find, table.cells(column, 5))):
            return None
    return inline.find_start(name, rows, options, FEWEST_MEASUREMENTS)


def of_cells(table: Table, held: list[int], options: Options) -> Part:
    """The examples that are texts or numbers in the columns `held`."""
    examples, layout, held, options = inline.examples(table, held, options)
    part = part_of(table, held, examples, _described(table, held, layout, options), options)
    labelled = dataclasses.replace(part.labelled, layout=layout)
    if layout:  # the steps of a signal need no names, unless they alone tell them from the rest
        needs_names = layout == arrays.COLUMNS or part.identifiers
        names = tuple(map(table.title, held)) if needs_names else ALL_COLUMNS
        labelled = labelled.telling(input_columns=options.input_columns or names)
    else:
        labelled = labelled.not_reading("layout", "input_columns", "categories")
    return part._replace(labelled=labelled)


def _described(table: Table, held: list[int], layout: str | None, options: Options) -> str:
    """The columns of the examples, in words."""
    if not (layout and held[1:]):
        titles = " and ".join(listed([table.title(k)]) for k in held)
        return f"the {'numbers' if layout else 'text'} in {titles}"
    words = [x for x in map(table.title, held) if categories.known(x, options)]
    count = len(held) - len(words)
    parts = {
        f"{counted(count, 'column')} of numbers": count,
        f"the categories in {listed(words)}": words,
    }
    return ", ".join(phrase for phrase, has_any in parts.items() if has_any)


def _is_rather_text(
    table: Table, held: list[int], of_files: Table, column: int, locator: Locator
) -> bool:
    """A table of texts often numbers its rows, and some files nearby may have those numbers."""
    names = of_files.cells(column)
    if not inline.names_text(table.titles[held[0]]) or any(map(paths.FILE_NAME.search, names)):
        return False
    if paths.is_by_chance(of_files, column, locator):
        return True
    text = table.title(held[0])
    warn(
        f"The column '{of_files.title(column)}' of {table.name} is read as the names of "
        f"{locator.kind.noun}s. To learn from '{text}' instead, pass --text_column='{text}'."
    )
    return False


def tidied(table: Table, split: str | None = None, least: int = 0) -> Table:
    """Without the headers of tables that were joined end to end. No row may be too long."""
    rows = [row for row in table.rows if not table.header or row.cells != table.header.cells]
    width = max(len(table.titles), least + 1)
    for row in rows:
        if any(row.cells[width:]):
            raise CapsjaxError(
                f"{table.name}, line {row.line} has {len(row.cells)} cells, not {width}. Quote any "
                "with the separator, and close every quote."
            )
    return Table(table.name, table.header, rows, split)


def _of_files(table: Table, column: int, locator: Locator, options: Options) -> Part:
    what = f"the {locator.kind.noun}s in '{table.title(column)}'"
    part = part_of(table, [column], Files((), locator.kind.open), what, options)
    labelled, places, *_ = part

    def files_of(written: Sequence[str]) -> list[epath.Path]:
        rows = zip(written, labelled.splits, places, strict=True)
        return [paths.located(locator, *row, options.skip_unreadable) for row in rows]

    files = files_of(table.cells(column))
    labelled = labelled.not_reading("layout", "input_columns", "categories")
    labelled = dataclasses.replace(labelled, inputs=Files(files, locator.kind.open))
    if all(len(x) == 1 and paths.FILE_NAME.search(x[0]) for x in labelled.labels[:3]) and any(
        locator.find(x[0]) for x in labelled.labels[:3]
    ):
        masks = files_of([row[0] for row in labelled.labels])
        labelled = dataclasses.replace(labelled, labels=masks, class_names=())
    splits = [paths.folder_split(path, locator.roots[0]) for path in files]
    is_divided = None not in splits and "train" in splits and len(set(splits)) > 1
    if is_divided and options.looks_for_splits and not labelled.account.splits and not table.split:
        labelled = dataclasses.replace(labelled, splits=splits)  # type: ignore[arg-type]
        labelled = labelled.accounting(splits="from the files' folders")
    return part._replace(labelled=labelled)


def part_of(
    table: Table, held: list[int], examples: Files | np.ndarray, what: str, options: Options
) -> Part:
    """The `examples`, which are `what` the columns `held` hold, and what the others say of them."""
    grouping = table.group_columns(options)
    chosen = columns.choose(table, {*held, *grouping}, options)
    titles = [table.title(k) for k in chosen.labels]
    what += f" and the labels in {listed(titles)}" if titles else ""
    account = Account(f"{table.name.rpartition('/')[2]}, with {what}", chosen.splits_from)
    labelled = Labelled(
        examples,
        list(zip(*map(table.cells, chosen.labels), strict=True)),
        chosen.splits or [table.split or "train"] * len(table.rows),
        titles,
        account=account,
        groups=table.cells(grouping[0]) if grouping else (),
        decimal=table.decimal(options),
    )
    told = {x: getattr(options, x) for x in ("categories", "decimal", "text_column")}
    labelled = labelled.telling(**{name: x for name, x in told.items() if x is not None})
    holds_text = isinstance(examples, np.ndarray) and examples.ndim == 1
    holds_numbers = bool(held) and isinstance(examples, np.ndarray) and not holds_text
    identifiers = {
        table.title(k): table.cells(k)
        for k in range(len(table.titles))
        if k not in (*held, *chosen.labels)
        and (columns.names_patients(table.titles[k]) or holds_numbers)
        and features.is_identifier(table, k)
        and not (holds_text and columns.word(table.titles[k]) == "subject")  # a topic
    }
    places, unused = list(map(table.place, table.rows)), list(map(table.title, chosen.unused))
    return Part(labelled, places, identifiers, unused, held, chosen.labels)


def grouped(labelled: Labelled, parts: list[Part], options: Options) -> Labelled:
    """With the groups of an identifier that repeats, unless the user has said what they are."""
    shared = [x for x in parts[0].identifiers if all(x in part.identifiers for part in parts)]
    labels = [str(row[0]) if isinstance(row, tuple) and row else "" for row in labelled.labels]
    chosen, label_title = options.group_column, " ".join(labelled.class_names)
    for title in sorted(shared, key=lambda x: not columns.names_patients(x)):
        names = [name for part in parts for name in part.identifiers[title]]
        if not chosen and columns.are_groups(title, names, labelled.splits, labels, label_title):
            labelled, chosen = dataclasses.replace(labelled, groups=names), title
    if unused := {title for part in parts for title in part.unused} - {chosen}:
        labelled = labelled.passing_over(f"the columns {listed(unused)}")
    return labelled.telling(group_column=chosen or NO_COLUMN)


def _joined(parts: list[Labelled], sources: Sequence[Source]) -> Labelled:
    first, *others = parts
    if not others:
        return first
    names = listed(str(x.path).removeprefix(f"{sources[0].root.parent}/") for x in sources)
    labels = list(first.labels)
    for part in others:
        if _form(part) != _form(first):
            raise CapsjaxError(f"The tables {names} differ in their columns. Give them the same.")
        order = [part.class_names.index(x) for x in first.class_names if x in part.class_names]
        labels += [tuple(x[k] for k in order) for x in part.labels] if order[1:] else part.labels
    if isinstance(first.inputs, Files):
        files = [item for part in parts for item in part.inputs.items]  # type: ignore[union-attr]
        inputs: Any = Files(files, first.inputs.open)
    else:
        inputs = np.concatenate([part.inputs for part in parts])  # type: ignore[misc]
    splits = [split for part in parts for split in part.splits]
    groups = [group for part in parts for group in part.groups]
    joined = dataclasses.replace(first, inputs=inputs, labels=labels, splits=splits, groups=groups)
    return joined.accounting(splits=first.account.splits or f"from {names}")


def _form(part: Labelled) -> tuple:
    shape = None if isinstance(part.inputs, Files) else part.inputs.shape[1:]
    return shape, sorted(part.class_names) if len(part.class_names) > 1 else None


def _check_one_split_each(labelled: Labelled, places: list[str]) -> None:
    splits: dict[Any, str] = {}
    files = labelled.inputs.items if isinstance(labelled.inputs, Files) else ()
    for path, split, place in zip(files, labelled.splits, places, strict=False):
        if splits.setdefault(path, split) != split:
            raise CapsjaxError(
                f"{place}: {path.name} needs one split, but is in both {splits[path]} and {split}."
            )
