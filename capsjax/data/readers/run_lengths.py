"""Tables with a column of run lengths, as Kaggle's `EncodedPixels`: starts and lengths."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from capsjax.data.formats import regions
from capsjax.data.formats.raw import contents, explaining
from capsjax.data.labelled import FileType, Labelled, clean_name, listed
from capsjax.data.readers import columns, drawing, looks
from capsjax.data.readers.locating import Locator
from capsjax.data.readers.options import NO_COLUMN, Options
from capsjax.errors import CapsjaxError
from capsjax.storage.files import reading

_PLAIN = re.compile(r"encodedpixels|(mask)?rle(mask|encoding)?s?|runlengths?(encoding)?")
_OTHER = re.compile(r"annotation|segmentation|mask|encoding|encodedmask")
_CLASS = re.compile(r"(class|category|label)(id|name)?|celltype|organ|type")
_RUNS = re.compile(r"\d+( \d+){7}")
_PAIRS = re.compile(r"\d{1,15} +\d{1,15}( +\d{1,15} +\d{1,15})*")
_FILE_AND_CLASS = re.compile(r"(.+\.[A-Za-z]{3,4})_([^.]+)")  # as in `a.jpg_3`
_NOTHING = {"", "-1", "nan", "na", "none", "null", "-"}
_ORDERS = {"columns": "F", "rows": "C"}


class _Row(NamedTuple):
    example: epath.Path
    split: str | None
    source: epath.Path
    name: str
    group: str
    numbers: np.ndarray


def holds_runs(path: epath.Path) -> bool:
    """Whether a table's header names such a column."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return False
    with reading(path), path.open("rb") as file:
        header, _, rows = file.read(2**16).decode(errors="replace").partition("\n")
    titles = [columns.word(title) for title in re.split("[,;\t]", header)]
    is_likely = any(map(_OTHER.fullmatch, titles)) and _RUNS.search(rows)
    return bool(is_likely or any(map(_PLAIN.fullmatch, titles)))


def read_runs(
    paths: Sequence[epath.Path], root: epath.Path, kind: FileType, options: Options
) -> Labelled:
    """An example for each file. It may have several rows, and an empty cell marks nothing."""
    locator, tables = Locator(kind, root), {path: _columns(path, options) for path in paths}
    titles = list(tables[paths[0]])
    group = options.grouped_by or next(filter(columns.names_patients, titles), NO_COLUMN)
    group = NO_COLUMN if options.group_column == NO_COLUMN else group
    every = [row for path, x in tables.items() for row in _rows(path, x, group, locator, options)]
    rows = [row for row in every if row]
    runs = _as_runs([row.numbers for row in rows])
    is_kaggles = "encodedpixels" in map(columns.word, titles)
    order = options.run_order or _order(rows, runs, is_kaggles, kind)
    found = collections.defaultdict[epath.Path, list](list)
    for row, (starts, lengths) in zip(rows, runs, strict=True):
        region = functools.partial(regions.of_runs, starts, lengths, _ORDERS[order])
        found[row.example] += [(row.name, region)] * bool(len(starts))
    own = {row.example: row for row in rows}
    sketches = [drawing.Sketch(x, row.split, (row.source,), found[x]) for x, row in own.items()]
    sketches = drawing.with_unlisted(sketches, root, kind, options)
    layout = f"{kind.noun}s and their run lengths, by {order}, in {listed(x.name for x in paths)}"
    labelled = drawing.of_listed(sketches, len(every) - len(rows), layout, kind, options)
    if group != NO_COLUMN:
        groups = [own[x].group if x in own else "" for x in labelled.inputs.items]  # type: ignore[union-attr]
        labelled = dataclasses.replace(labelled, groups=groups)
    labelled = labelled.reading("label_column", "split_column")
    return labelled.telling(run_order=order, group_column=group)


def _columns(path: epath.Path, options: Options) -> dict[str, list[str]]:
    """By NumPy, as these cells outgrow the limit of the module `csv`."""
    with explaining(f"the table {path}"):
        text = contents(path, options.memory_mb).decode(options.encoding or "utf-8-sig")
        lines = [line for line in text.splitlines() if line.strip()]
        separator = max(",;\t", key=lines[0].count)
        cells = np.loadtxt(lines, object, None, separator, quotechar='"', ndmin=2)
    return {title.strip(): [cell.strip() for cell in column] for title, *column in cells.T.tolist()}


def _rows(
    path: epath.Path, table: dict[str, list[str]], group: str, locator: Locator, options: Options
) -> Iterator[_Row | None]:
    """None stands for a row whose example is skipped."""

    def called(pattern: re.Pattern) -> list[str]:
        return [title for title in table if pattern.fullmatch(columns.word(title))]

    def column(title: str | None, flag: str) -> list[str]:
        if title and title != NO_COLUMN and title not in table:
            raise CapsjaxError(
                f"{path} has no column '{title}' for --{flag}. It has {listed(table)}."
            )
        return table.get(title or NO_COLUMN) or [""] * len(cells)

    def likeness_to_files(title: str) -> tuple[bool, bool]:
        files = {path for cell in looks.spread(table[title], 20) for path in locator.find(cell)}
        return len(files) > 1, columns.names_paths(title)

    title, root = (called(_PLAIN) or called(_OTHER))[0], locator.roots[0]
    cells, others = table[title], [x for x in table if x and x != title]
    if not others:
        raise CapsjaxError(f"{path} has no column that names the {locator.kind.noun}s. Add one.")
    of_classes = options.label_column if options.label_column != title else None
    of_splits = options.split_column or next(filter(columns.names_splits, table), None)
    rows = zip(
        table[max(others, key=likeness_to_files)],
        cells,
        column(of_classes or next(iter(called(_CLASS)), None), "label_column"),
        column(of_splits, "split_column"),
        column(group, "group_column"),
        strict=True,
    )
    by_name = drawing.split_of(path, root, by_name=True)
    for line, (file, cell, name, told, own) in enumerate(rows, 2):
        if both := _FILE_AND_CLASS.fullmatch(file):
            file, name = both.groups()
        cell, split = "" if cell.lower() in _NOTHING else cell, columns.split_of(told, "")
        if cell and not _PAIRS.fullmatch(cell):
            raise CapsjaxError(
                f"{path}, line {line}: '{title}' needs pairs of a start and a length."
            )
        if told and not split:
            raise CapsjaxError(
                f"{path}, line {line}: '{told}' is no split. To ignore its column, pass "
                "--split_column=none."
            )
        example = drawing.located(locator, file, path, split or by_name, options)
        split = split or by_name or (example and drawing.split_of(example, root))
        numbers = np.array(cell.split(), np.int64).reshape(-1, 2)
        yield example and _Row(
            example, split, path, clean_name(name) or drawing.UNNAMED, own, numbers
        )


def _as_runs(cells: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Starts from 0, and lengths. Some tables count from 0, and some from the last run's end."""
    falls = [(np.diff(x[:, 0]) <= 0).any() for x in cells if len(x) > 2]
    if 2 * sum(falls) > len(falls):
        return [(x.sum(1).cumsum() - x[:, 1], x[:, 1]) for x in cells]
    first = all(x[:, 0].all() for x in cells)
    return [(x[:, 0] - first, x[:, 1]) for x in cells]


def _order(
    rows: list[_Row], runs: list[tuple[np.ndarray, np.ndarray]], is_kaggles: bool, kind: FileType
) -> str:
    """The wrong order shreds the regions, or in a square moves them off the picture's edges."""
    lengths, contrasts = np.ones(2), np.full(2, 1e-9)
    marked = [(row, run) for row, run in zip(rows, runs, strict=True) if len(run[0])]
    for row, run in looks.spread(marked, 16):
        if (pixels := looks.pixels_of(row.example, kind)) is None:
            continue
        for index, order in enumerate(_ORDERS.values()):
            with explaining(f"the mask of {row.example} in {row.source}"):
                inside = regions.of_runs(*run, order, pixels)
            for axis in range(inside.ndim):
                is_edge = np.diff(inside, axis=axis)
                lengths[index] += is_edge.sum()
                contrasts[index] += abs(np.diff(pixels.mean(-1), axis=axis)[is_edge]).sum()
    if lengths.max() > 1.3 * lengths.min():
        return list(_ORDERS)[lengths.argmin()]
    if contrasts.max() > (2 if is_kaggles else 1.3) * contrasts.min():
        return list(_ORDERS)[contrasts.argmax()]
    if is_kaggles or not marked:
        return "columns"
    raise CapsjaxError(
        f"Cannot tell which way the runs in {rows[0].source} go.\nPass --run_order=columns if they "
        "go down the columns, as most of Kaggle's do, or else --run_order=rows."
    )
