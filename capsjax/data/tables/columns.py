"""Which of a table's columns hold the labels and the splits."""

import dataclasses
import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from capsjax.data.labelled import listed, split_called, words_of
from capsjax.data.numbers import UNSURE, amount, has_decimals
from capsjax.data.quantities import names_a_quantity
from capsjax.data.readers.options import Options
from capsjax.data.tables.delimited import Row
from capsjax.data.tables.findings import FLAGS, are_findings
from capsjax.errors import CapsjaxError

_PATH = re.compile(r"(image|img|file)?(path|name|id|file(name|path)?)?s?")
_LABEL = re.compile(r"(label|class(es)?|categor(y|ies)|tag|target)(name|id)?s?\d*")
_ALSO_A_LABEL = re.compile(r"(mask|segmentation|label)(path|file(name)?)?|classlabel|y|intent")
_SPLIT = re.compile(r"split|set|subset|partition")
_PERSON = "patient|subject|subj|participant|person|speaker|writer|donor|volunteer|user|customer"
_NUMBER = "id|no|nr|num|number|code|codenumber|key"
_PATIENT = re.compile(
    rf"({_PERSON})({_NUMBER}|name)?s?|(pat|case|lesion|study|session|animal|family)({_NUMBER})s?"
    "|pid|mrn|groupid"
)
_ROW = re.compile(rf"(row|record|sample|serial|sl|s)({_NUMBER})|no|nr|idx")
_NOTES = re.compile(r"(remark|note|comment|description|bemerkung|date|timestamp|url)(s|en)?")
_FEWEST_PATIENTS, _FEWEST_OTHER_GROUPS, _FEWEST_FINDINGS = 3, 10, 5
# FER2013 has these two.
_TWO_TESTS = {"publictest": "validation", "privatetest": "test"}


class NoLabels(CapsjaxError):
    """A table has no column that could hold labels."""


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of data, and their header if they have one.

    Attributes:
        name: of the file, and of the sheet if need be.
        split: the one that the table's name or place tells, if any.
        has_labels: false if they are given apart from it.
    """

    name: str
    header: Row | None
    rows: list[Row]
    split: str | None = None
    has_labels: bool = True

    @functools.cached_property
    def titles(self) -> list[str]:
        """One for each column, or an empty one."""
        return self.header.cells if self.header else [""] * len(self.rows[0].cells)

    def cells(self, column: int, most: int | None = None) -> list[str]:
        """Those of one column, in the first rows or in all."""
        return [row.cells[column] if column < len(row.cells) else "" for row in self.rows[:most]]

    def values(self, column: int) -> set[str]:
        """The different cells of one column, in lower case."""
        return {cell.lower() for cell in set(self.cells(column))}

    def numbers(self, column: int) -> np.ndarray | None:
        """Those of a column that needs no parsing, with NaN for what is missing."""
        return None

    def is_categorical(self, column: int) -> bool:
        """Whether a column's type says so, whatever its cells are."""
        return False

    def decimal(self, options: Options) -> str | None:
        """What decides whether 1.044 has a fraction. Semicolons go with decimal commas."""
        if options.decimal or not options.tidy_tables:
            return options.decimal or "."
        return UNSURE if self.rows and self.rows[0].separator == ";" else None

    def is_yes_or_no(self, column: int) -> bool:
        """Whether every cell is one of `FLAGS`."""
        return self.values(column) <= FLAGS.keys()

    def title(self, column: int) -> str:
        """What a column is called in messages."""
        return self.titles[column] or str(column + 1)

    def place(self, row: Row) -> str:
        """What a row is called in messages."""
        return f"{self.name}, line {row.line}"

    def group_columns(self, options: Options) -> list[int]:
        """The one that `--group_column` names, if any."""
        return self.named(options.grouped_by, "group_column")[:1] if options.grouped_by else []

    def named(self, wanted: str, flag: str) -> list[int]:
        """The columns that a flag names: by their headers, or else by their numbers from 1."""
        names = {name.strip() for name in (wanted.casefold(), *wanted.casefold().split(","))}
        chosen = [k for k in range(len(self.titles)) if self.title(k).casefold() in names]
        if not chosen:
            known = listed(map(self.title, range(len(self.titles))))
            raise NoLabels(f"{self.name} has no column '{wanted}' for --{flag}. It has {known}.")
        return chosen


class Columns(NamedTuple):
    """The columns of the labels, each row's split, where those came from, and what is not used."""

    labels: list[int]
    splits: list[str] | None
    splits_from: str
    unused: list[int]


def word(title: str) -> str:
    """A header without its case and its punctuation."""
    return re.sub(r"[\W_]", "", title.lower())


def names_paths(title: str) -> bool:
    """Whether a header is a usual one for files or their identifiers."""
    return bool(word(title) and _PATH.fullmatch(word(title)))


def names_labels(title: str) -> bool:
    """Whether a header is a usual one for labels."""
    return bool(_LABEL.fullmatch(word(title)))


def names_notes(title: str) -> bool:
    """Whether a header is that of remarks, which are neither labels nor categories."""
    return bool(_NOTES.fullmatch(word(title)))


def names_patients(title: str) -> bool:
    """Whether a header is a usual one for whoever several examples may come from."""
    is_count = word(title).endswith("s") and "id" not in word(title)  # as in `customers`
    return bool(_PATIENT.fullmatch(word(title))) and not is_count


def names_identifiers(title: str) -> bool:
    """Whether a header is that of numbers that only name something.

    >>> [names_identifiers(x) for x in ["PassengerId", "Subject #", "No.", "uric acid", "NO"]]
    [True, True, True, False, False]
    """
    is_numbering = title != "NO" and _ROW.fullmatch(word(title))  # which is a gas
    ends = {*words_of(title)[:1], *words_of(title)[-1:]}
    return bool(is_numbering or names_patients(title) or ends & {"id", "uid", "uuid", "eid"})


def are_groups(
    title: str, names: Sequence[str], splits: Sequence[str], labels: Sequence[str], label_title: str
) -> bool:
    """Whether identifiers repeat, and are not just topics, or the classes under other names."""
    groups, pairs = len(set(names)), len(set(zip(names, labels, strict=True)))
    repeat = len(set(zip(names, splits, strict=True))) < len(names)  # each split may count from 0
    are_topics = word(title) == "subject" and all(re.fullmatch(r"\D{3,}|", x) for x in set(names))
    fewest = _FEWEST_PATIENTS if names_patients(title) and not are_topics else _FEWEST_OTHER_GROUPS
    are_amounts = names_a_quantity(label_title) or any(map(has_decimals, set(labels)))
    are_classes = groups == pairs == len(set(labels)) and not are_amounts
    return repeat and groups >= fewest and not are_classes


def choose(table: Table, examples: Collection[int], options: Options) -> Columns:
    """The parts that the columns play, beside those that hold the `examples`."""
    others = [k for k in range(len(table.titles)) if k not in examples]
    others = [k for k in others if table.titles[k] or table.values(k) - {""}]
    if table.header:
        others = [k for k in others if table.titles[k]] or others  # not pandas's index
    wanted = table.named(options.label_column, "label_column") if options.label_column else []
    are_known = bool(wanted) or not table.has_labels
    split = _split_column(table, [k for k in others if k not in wanted], are_known, options)
    others = [k for k in others if k != split]
    candidates = [k for k in others if not _is_split(table, k)] or others
    labels = wanted if are_known else _label_columns(table, candidates)
    unused = [k for k in others if k not in labels]
    if split is None:
        return Columns(labels, None, "", unused)
    return Columns(labels, _splits(table, split), f"from the column '{table.title(split)}'", unused)


def split_of(cell: str, title: str) -> str | None:
    """The split that a cell, or an entry of an array, names.

    >>> split_of("Training", "Usage"), split_of("True", "is_valid"), split_of("0", "is_train")
    ('train', 'validation', 'test')
    """
    flagged = word(title).startswith("is") and split_called(word(title)[2:])
    if flagged and cell.lower() in FLAGS:
        return flagged if FLAGS[cell.lower()] else "test" if flagged == "train" else "train"
    return split_called(cell) or _TWO_TESTS.get(word(cell))


def names_splits(title: str) -> bool:
    """Whether a header says that its column holds the splits, whatever its cells are."""
    return bool(_SPLIT.fullmatch(word(title)))


def _is_split(table: Table, column: int) -> bool:
    splits = {split_of(cell, table.titles[column]) for cell in table.values(column)}
    return None not in splits and len(splits) > 1


def _split_column(
    table: Table, others: list[int], has_labels: bool, options: Options
) -> int | None:
    if not options.looks_for_splits:
        return None
    if options.split_column:
        return table.named(options.split_column, "split_column")[0]
    if not table.header:
        later = others if has_labels else others[1:]
        return next((k for k in later if all(map(split_called, table.values(k)))), None)
    found = [k for k in others if names_splits(table.titles[k])]
    if has_labels or len(others) > 1:
        found += [k for k in others if _is_split(table, k) and not names_labels(table.titles[k])]
    return next(iter(found), None)


def _splits(table: Table, column: int) -> list[str]:
    named = {cell: split_of(cell, table.titles[column]) for cell in set(table.cells(column))}
    for row, cell in zip(table.rows, table.cells(column), strict=True):
        if named[cell] is None:
            raise CapsjaxError(
                f"{table.place(row)}, needs a split of train, val and test, not "
                f"'{cell}'. To ignore the column '{table.title(column)}', pass --split_column=none."
            )
    return [named[cell] or "" for cell in table.cells(column)]


def _label_columns(table: Table, others: Sequence[int]) -> list[int]:
    filled = [k for k in others if table.values(k) - {""}]
    is_blank = any(names_labels(table.titles[k]) for k in others if k not in filled)
    are_names = all(names_identifiers(table.titles[k]) for k in filled)
    others = filled if filled and not (is_blank and are_names) else list(others)
    words = {k: word(table.titles[k]) for k in others}
    chosen = [k for k in others if _LABEL.fullmatch(words[k])]
    if len({words[k].rstrip("0123456789") for k in chosen}) > 1:
        chosen = []  # such as class_id beside class_name
    elif not chosen:
        unnamed = [k for k in others if not names_paths(table.titles[k])]
        flags = [k for k in others if table.header and are_findings(table.values(k))]
        if len(others) == 1 or flags == others:
            chosen = others
        elif len(unnamed) == 1 or all(_holds_amounts(table, k) for k in unnamed):
            chosen = unnamed
        elif len(likely := [k for k in others if _ALSO_A_LABEL.fullmatch(words[k])]) == 1:
            chosen = likely if words[likely[0]] != "y" or "x" not in words.values() else []
        elif len(flags) >= max(_FEWEST_FINDINGS, 2 * len(others) / 3):  # beside age, sex and view
            chosen = flags
    rest = [k for k in others if not (names_identifiers(table.titles[k]) or names_notes(words[k]))]
    if not chosen and rest:
        chosen = _label_columns(table, rest) if len(rest) < len(others) else []
    if not others:
        raise NoLabels(f"{table.name} has no column of labels. Add one.")
    if not chosen:
        raise CapsjaxError(
            f"Cannot tell which column of {table.name} has the labels: it may be "
            f"{listed(map(table.title, others))}. Name it with --label_column, or several with "
            "commas between."
        )
    return chosen


def _holds_amounts(table: Table, column: int) -> bool:
    cells = table.values(column) - {""}
    is_place = word(table.titles[column]) in ("x", "y") and {"x", "y"} <= {*map(word, table.titles)}
    found = list(filter(None, map(amount, cells)))
    are_amounts = is_place or any(has_decimals(number) for number, _ in found)
    return len(found) > 0.9 * len(cells) and are_amounts
