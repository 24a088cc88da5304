"""Tables whose examples are rows of numbers: measurements, a signal's steps, or pixels."""

import collections
import dataclasses
import math
import re
from collections.abc import Sequence

import numpy as np

from capsjax.data.labelled import listed
from capsjax.data.numbers import (
    LARGEST,
    amount,
    are_amounts,
    decimal_mark,
    is_money_or_a_share,
    is_number,
    parsed,
    values_of,
)
from capsjax.data.readers import arrays
from capsjax.data.readers.names import may_be_missing
from capsjax.data.readers.options import ALL_COLUMNS, Options
from capsjax.data.tables import categories
from capsjax.data.tables.columns import (
    NoLabels,
    Table,
    choose,
    names_identifiers,
    names_labels,
    names_paths,
    names_splits,
    word,
)
from capsjax.errors import CapsjaxError

_SAMPLED_ROWS, _FEWEST_COUNTED_ROWS, _MOST_GRADES = 200, 20, 12
_OF_FEATURES = {"f", "feat", "feature", "var", "variable", "attr", "attribute"}
_OF_ANSWERS = {"y", "outcome", "result", "price", "survived", "churn"}
_OF_TRAITS = {"sex", "gender", "region", "city", "country", "state"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_OF_STEPS = {"t", "time", "step", "sample", "ms", "nm", "hz"}


def named_columns(table: Table, names: tuple[str, ...]) -> list[int]:
    """The `--input_columns`, in their order. A table with no header may hold just those."""
    if not table.header and len(table.titles) == len(names):
        return list(range(len(names)))
    free, chosen = collections.defaultdict(list), []
    for column in range(len(table.titles)):
        free[table.title(column).casefold()].append(column)
    for name in names:
        if not (alike := free[name.casefold()]):
            raise CapsjaxError(
                f"{table.name} has no column '{name}', which is one of the inputs. It has "
                f"{listed(map(table.title, range(len(table.titles))))}."
            )
        chosen.append(next((k for k in alike if table.title(k) == name), alike[0]))
        alike.remove(chosen[-1])
    return chosen


def value_columns(table: Table, options: Options, fewest: int) -> list[int]:
    """The columns of numbers that play no other part, if there are at least `fewest`."""
    columns = range(len(table.titles))
    if len(columns) < fewest:
        return []
    try:
        labels = table.named(options.label_column, "label_column") if options.label_column else []
    except NoLabels:
        if len(columns) > arrays.FEWEST_STEPS:
            raise
        return []
    said = {k for k in columns if table.header and _has_another_part(table.titles[k])}
    said |= {k for k in columns if table.title(k).casefold() == str(options.grouped_by).casefold()}
    numeric = [k for k in columns if any(map(is_number, table.cells(k, 3)))]
    if options.input_columns != ALL_COLUMNS:
        said |= {k for k in columns if is_identifier(table, k) and k not in labels}
        said -= {k for k in columns if word(table.titles[k]) == "s"}  # as in h, s and v
        numeric = [k for k in columns if holds_numbers(table, k)]
    chosen = [k for k in numeric if k not in said and k not in labels]
    # A few columns of ones and zeros are labels. Very many are a drawing.
    are_labels = len(chosen) < arrays.FEWEST_STEPS**2 and all(map(table.is_yes_or_no, chosen))
    if len(chosen) < fewest or (are_labels and table.has_labels):
        return []
    return _less_the_labels(table, chosen, labels, said, options) if table.has_labels else chosen


def mixed_columns(table: Table, options: Options) -> list[int]:
    """Those of numbers and of categories, where the column of labels is known."""
    columns = range(len(table.titles))
    labels = [k for k in columns if names_labels(table.titles[k])]
    if options.label_column:
        labels = table.named(options.label_column, "label_column")
    if options.input_columns or (table.has_labels and not labels):
        return []
    unused = choose(table, table.group_columns(options), options).unused
    numeric = value_columns(dataclasses.replace(table, has_labels=False), options, 0)
    return [k for k in unused if k in numeric or _holds_categories(table, k, labels)]


def settled(table: Table, columns: list[int], options: Options) -> tuple[list[int], Options]:
    """Measurements are joined by the columns of categories. The options say how all are read."""
    if is_packed(table, columns) or options.layout not in (None, arrays.COLUMNS):
        return columns, options
    numeric = [k for k in columns if holds_numbers(table, k) or not any(table.cells(k))]
    if not (options.layout or numeric != columns or _are_measurements(table, columns, options)):
        return columns, options
    if not options.input_columns and options.categories != ():
        chosen = choose(table, {*columns, *table.group_columns(options)}, options)
        more = [k for k in chosen.unused if _holds_categories(table, k, chosen.labels)]
        columns = sorted([*columns, *more])
    if options.categories is None:
        named = zip(columns, _names(table, columns, options), strict=True)
        words = [(k, x) for k, x in named if k not in numeric and not _holds_truths(table, k)]
        found = tuple(x for k, name in words for x in categories.of(table, k, name))
        options = options._replace(categories=found)
    written = [k for k in numeric if table.numbers(k) is None]
    if not options.decimal and any("," in "".join(table.cells(k)) for k in written):
        amounts = [list(filter(amount, _written(table, k))) for k in written]
        options = options._replace(decimal=decimal_mark(amounts, table.name, None))
    return columns, options._replace(layout=arrays.COLUMNS)


def is_packed(table: Table, columns: list[int]) -> bool:
    """Whether one column has all of an example's numbers, with spaces between them."""
    cells = [] if columns[1:] else table.cells(columns[0], 1)[0].split()
    return len(cells) >= arrays.FEWEST_STEPS and any(map(is_number, cells))


def is_identifier(table: Table, column: int) -> bool:
    """Whether its header says so, or it is the first column and only counts the rows."""
    if column or len(table.rows) < _FEWEST_COUNTED_ROWS:
        return names_identifiers(table.titles[column])
    counts = any(
        table.cells(0) == [str(k + start) for k in range(len(table.rows))] for start in (0, 1)
    )
    return counts or names_identifiers(table.titles[column])


def values(table: Table, columns: list[int], options: Options) -> tuple[np.ndarray, str]:
    """`[N, H, W, C]` and its layout. A square number of whole numbers up to 255 is an image.

    The `options` are those that were `settled`.
    """
    layout = options.layout
    if layout == arrays.COLUMNS:
        return arrays.as_examples(measurements(table, columns, options), layout, table.name), layout
    is_frame = table.numbers(columns[0]) is not None
    flat = measurements(table, columns, options) if is_frame else _steps(table, columns)
    count = flat.shape[1]
    side, colour_side = math.isqrt(count), math.isqrt(count // 3)
    are_bytes = bool((flat == flat.clip(0, 255).round()).all())
    shapes = {"NL": (count,), "NHW": (side, side), "NHWC": (colour_side, colour_side, 3)}
    shapes["NCHW"] = (3, colour_side, colour_side)
    fitting = [name for name, shape in shapes.items() if math.prod(shape) == count]
    if layout is None and not (are_bytes and "NHWC" in fitting):
        layout = "NHW" if "NHW" in fitting and (are_bytes or side >= 20) else "NL"
    if layout not in fitting:
        raise CapsjaxError(
            f"Each row of {table.name} has {count:,} values. Name their order with --layout, as "
            f"one of {', '.join(fitting)}, or as {arrays.COLUMNS} if it means nothing."
        )
    shaped = (flat.astype(np.uint8) if are_bytes else flat).reshape(-1, *shapes[layout])
    return arrays.as_examples(shaped, layout, table.name), layout


def _are_measurements(table: Table, columns: list[int], options: Options) -> bool:
    """Steps and pixels are numbered, and measurements have names or else their own units."""
    if options.input:
        return options.input == "table"
    stems = {re.sub(r"\d", "", word(table.titles[k])) for k in columns}
    if len(stems) > len(columns) / 2 or len(columns) < arrays.FEWEST_STEPS:
        return True
    sample = dataclasses.replace(table, rows=table.rows[:: len(table.rows) // _SAMPLED_ROWS + 1])
    cells = [[_roughly(cell) for cell in sample.cells(k)] for k in columns]
    are_called_so = True if stems <= _OF_FEATURES else False if stems <= _OF_STEPS else None
    return arrays.are_measurements(np.array(cells).T, are_called_so)


def _roughly(cell: str) -> float:
    try:
        return float(cell.replace("−", "-").replace(",", "."))
    except ValueError:
        return math.nan


def measurements(table: Table, columns: list[int], options: Options) -> np.ndarray:
    """`[N, C]`, with NaN where a value is missing. Each category is a column of ones and zeros."""
    found, written = {}, {}
    for k, name in zip(columns, _names(table, columns, options), strict=True):
        if known := categories.known(name, options):
            found[k] = categories.flags(table, k, known)
        elif (numbers := table.numbers(k)) is not None:
            found[k] = numbers
        else:
            written[k] = [x for x in _written(table, k) if x.lower() not in _TRUTHS]
            if (other := next((x for x in written[k] if not amount(x)), None)) is not None:
                raise CapsjaxError(
                    f"{table.place(table.rows[table.cells(k).index(other)])}, has '{other}' among "
                    f"the numbers of '{table.title(k)}'. Mend it, leave that cell empty, or name "
                    "the columns to learn from with --input_columns."
                )
    point = decimal_mark(written.values(), table.name, table.decimal(options))
    for k, cells in written.items():
        parts = dict(zip(cells, values_of(cells, table.name, point).tolist(), strict=True))
        found[k] = np.array(
            [parts.get(x, _TRUTHS.get(x.lower(), math.nan)) for x in table.cells(k)]
        )
    if huge := [k for k in columns if (np.abs(found[k]) > LARGEST).any()]:
        raise CapsjaxError(
            f"'{table.title(huge[0])}' in {table.name} has a value beyond the limit of "
            f"±{LARGEST:g}. Write it in a larger unit, or leave the cell empty if it is no value."
        )
    return np.column_stack([found[k] for k in columns])


def _names(table: Table, columns: list[int], options: Options) -> Sequence[str]:
    return options.named_inputs or list(map(table.title, columns))


def _written(table: Table, column: int, most: int | None = None) -> list[str]:
    cells = dict.fromkeys(table.cells(column, most))
    return [x for x in cells if x[-1:].isdigit() or not may_be_missing(x)]


def _holds_truths(table: Table, column: int) -> bool:
    return {cell.lower() for cell in _written(table, column)} <= _TRUTHS.keys()


def _holds_categories(table: Table, column: int, labels: list[int]) -> bool:
    title = table.titles[column]
    may_be_an_answer = names_labels(title) and word(title).startswith(("label", "target"))
    if may_be_an_answer or names_splits(title) or is_identifier(table, column):
        return False
    if table.is_categorical(column):
        return True
    return not holds_numbers(table, column) and categories.are_in(table, column, labels)


def _steps(table: Table, columns: list[int]) -> np.ndarray:
    """`[N, L]`, from a column for each step, or from one that has them all between spaces."""
    written = ([row.cells[k] if k < len(row.cells) else "" for k in columns] for row in table.rows)
    if len(columns) == 1:
        written = (cell.split() for cell in table.cells(columns[0]))
    rows = []
    for row, cells in zip(table.rows, written, strict=True):
        rows.append(_numbers(cells, table.place(row)))
        if len(cells) != len(rows[0]):
            raise CapsjaxError(
                f"{table.place(row)}, has {len(cells):,} values, and the first row "
                f"{len(rows[0]):,}."
            )
    return np.stack(rows)


def _numbers(cells: list[str], place: str) -> np.ndarray:
    try:
        return np.array([cell.replace("−", "-") for cell in cells], np.float64)
    except ValueError:
        if (other := next((cell for cell in cells if not amount(cell)), None)) is not None:
            raise CapsjaxError(f"{place}, has '{other}' among its numbers.") from None
        return parsed(cells, place, ",")


def holds_numbers(table: Table, column: int) -> bool:
    """Whether it does, but for a slip or two. Many words, or grades such as 2 and 3+, do not."""
    if table.is_categorical(column):
        return False
    if table.numbers(column) is not None:
        return True
    cells = _written(table, column, _SAMPLED_ROWS) or _written(table, column)
    amounts = list(filter(amount, cells))
    if len(cells) <= _MOST_GRADES and any(map(is_number, cells)):
        others = (x for x in cells if not is_number(x) and not is_money_or_a_share(_unit(x)))
        if any(table.cells(column).count(x) > 1 for x in others):
            return False
    most_words = max(min(len(cells) / 2, 3), len(cells) / 10)
    return len(cells) - len(amounts) <= most_words and are_amounts(amounts)


def _unit(cell: str) -> str:
    return (amount(cell) or ("", ""))[1]


def _less_the_labels(
    table: Table, chosen: list[int], labels: list[int], said: set[int], options: Options
) -> list[int]:
    """If no other column can hold the labels, they are at the one end that looks like classes."""
    others = set(range(len(table.titles))) - {*chosen, *said}
    if labels or any(names_labels(table.titles[k]) for k in said):
        return chosen
    if others:
        is_inside = all(chosen[0] < k < chosen[-1] for k in others)
        are_traits = max(others) < chosen[-1] and (
            word(table.titles[chosen[-1]]) in _OF_ANSWERS
            or all(word(table.titles[k]) in _OF_TRAITS for k in others)
        )
        if (is_inside or are_traits) and options.input_columns != ALL_COLUMNS:  # such as M and F
            raise CapsjaxError(
                f"Cannot tell which column of {table.name} has the labels. Name it, as in "
                f"--label_column='{table.title(chosen[-1])}'."
            )
        return chosen
    stems = [word(table.titles[k]).rstrip("0123456789") for k in chosen]
    ends = [k for k, stem in ((chosen[0], stems[0]), (chosen[-1], stems[-1])) if stem != stems[1]]
    if len(chosen) == 2:  # neither is the odd one out
        ends = chosen
    if len(ends) > 1 and stems[-1] in ("y", "outcome"):
        ends = ends[1:]
    elif not ends and not stems[1]:
        ends = [k for k in (chosen[0], chosen[-1]) if _looks_like_classes(table.values(k), 100)]
    elif len(ends) > 1:
        is_first, is_last = (_looks_like_classes(table.values(k), 10) for k in ends)
        if is_last and not is_first:
            ends = ends[1:]
    if len(ends) > 1:
        raise CapsjaxError(
            f"Cannot tell whether the first or the last column of {table.name} has the labels. "
            f"Pass --label_column='{table.title(ends[0])}' or "
            f"--label_column='{table.title(ends[1])}'."
        )
    return [k for k in chosen if k not in ends]


def _looks_like_classes(cells: set[str], most: int) -> bool:
    try:
        return 1 < len(cells) <= most and all(float(cell).is_integer() for cell in cells)
    except ValueError:
        return False


def _has_another_part(title: str) -> bool:
    is_index = word(title) in ("", "index", "unnamed0")
    return is_index or names_paths(title) or names_labels(title) or names_splits(title)
