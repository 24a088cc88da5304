"""Tables with a column of run lengths, as Kaggle's `EncodedPixels`: starts and lengths."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from capsjax.data.formats.raw import explaining
from capsjax.data.labelled import FileType, Labelled, clean_name, listed
from capsjax.data.pairing import drawing, looks, regions
from capsjax.data.readers.locating import FILE_AND_CLASS, Locator
from capsjax.data.readers.options import Options
from capsjax.data.tables import columns, table
from capsjax.data.tables.delimited import read_rows
from capsjax.errors import CapsjaxError
from capsjax.storage.files import reading

_PLAIN = re.compile(r"encodedpixels|(mask)?rle(mask|encoding)?s?|runlengths?(encoding)?")
_OTHER = re.compile(r"annotation|segmentation|mask|encoding|encodedmask")
_CLASS = re.compile(r"(class|category|label)(id|name)?|celltype|organ|type")
_RUNS = re.compile(r"\d+( \d+){7}")
_PAIRS = re.compile(r"\d{1,15} +\d{1,15}( +\d{1,15} +\d{1,15})*")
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
    tables, locator = [_table(path, options) for path in paths], Locator(kind, root)
    rows = [row for x in zip(paths, tables, strict=True) for row in _rows(*x, locator, options)]
    runs = _as_runs([row.numbers for row in rows])
    is_kaggles = "encodedpixels" in map(columns.word, tables[0].titles)
    order = options.run_order or _order(rows, runs, is_kaggles, kind)
    found = collections.defaultdict[epath.Path, list](list)
    for row, (starts, lengths) in zip(rows, runs, strict=True):
        if len(starts):
            region = functools.partial(regions.of_runs, starts, lengths, _ORDERS[order])
            found[row.example].append((row.name, region))
    own = {row.example: row for row in rows}
    sketches = [drawing.Sketch(x, row.split, (row.source,), found[x]) for x, row in own.items()]
    sketches = drawing.with_unlisted(sketches, root, kind, options)
    layout = f"{kind.noun}s and their run lengths, by {order}, in {listed(x.name for x in paths)}"
    labelled = drawing.drawn(sketches, layout, kind, options).telling(run_order=order)
    for column in _group_columns(tables[0], options):
        groups = [own[x].group if x in own else "" for x in labelled.inputs.items]  # type: ignore[union-attr]
        labelled = dataclasses.replace(labelled, groups=groups)
        labelled = labelled.telling(group_column=tables[0].title(column))
    return labelled.reading("label_column", "split_column")


def _table(path: epath.Path, options: Options) -> columns.Table:
    header, *rows = read_rows(path, options.encoding, options.memory_mb)
    if not rows or len(header.cells) < 2:
        raise CapsjaxError(f"{path} needs rows that each have the name of a file and its runs.")
    return table.tidied(columns.Table(str(path), header, rows))


def _group_columns(given: columns.Table, options: Options) -> list[int]:
    if options.group_column:
        return given.group_columns(options)
    return [k for k, title in enumerate(given.titles) if columns.names_patients(title)][:1]


def _rows(
    path: epath.Path, given: columns.Table, locator: Locator, options: Options
) -> Iterator[_Row]:
    def called(pattern: re.Pattern) -> list[int]:
        return [k for k, title in enumerate(given.titles) if pattern.fullmatch(columns.word(title))]

    def cells(found: list[int]) -> list[str]:
        return given.cells(found[0]) if found else [""] * len(given.rows)

    def likeness_to_files(column: int) -> tuple[bool, ...]:
        """Numbers of rows or of classes may be those of files too, so the header has a say."""
        title, names = given.titles[column].lower(), given.cells(column, 200)
        are_files = any(map(locator.find, names))
        is_named = bool(re.search("im(g|age)|file|path", title))
        return are_files, is_named, columns.names_paths(title), column not in called(_CLASS)

    of_runs, root = (called(_PLAIN) or called(_OTHER))[0], locator.roots[0]
    of_files = max((k for k in range(len(given.titles)) if k != of_runs), key=likeness_to_files)
    named = given.named(options.label_column, "label_column") if options.label_column else []
    of_classes = [k for k in (*named, *called(_CLASS)) if k != of_runs]
    chosen = columns.choose(given, {of_files}, options._replace(label_column=given.title(of_runs)))
    by_name: Any = drawing.split_named_by(path, root)
    splits = chosen.splits or [by_name] * len(given.rows)
    parts = ([of_files], [of_runs], of_classes, _group_columns(given, options))
    for row, split, file, runs, name, group in zip(
        given.rows, splits, *map(cells, parts), strict=True
    ):
        if both := FILE_AND_CLASS.fullmatch(file):
            file, name = both.groups()
        runs = "" if runs.lower() in _NOTHING else runs
        if runs and not _PAIRS.fullmatch(runs):
            raise CapsjaxError(f"{given.place(row)}: runs need pairs of a start and a length.")
        example = drawing.located(locator, file, path, split, options)
        split, name = split or drawing.split_of(example, root), clean_name(name) or drawing.UNNAMED
        yield _Row(example, split, path, name, group, np.array(runs.split(), int).reshape(-1, 2))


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
