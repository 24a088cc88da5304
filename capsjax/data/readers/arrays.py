"""What a user's arrays mean: the axes of their examples, and the classes of their labels."""

import collections
import itertools
import math
import re

import numpy as np

from capsjax.data.labelled import BLANK, clean_name, listed
from capsjax.data.readers.names import may_be_missing
from capsjax.errors import CapsjaxError

COLUMNS = "NC"
"""The layout of measurements, whose order means nothing."""
LAYOUTS = ("NHWC", "NCHW", "NHW", "NLC", "NCL", "NL", "NDHWC", "NCDHW", "NDHW", COLUMNS)
FEWEST_STEPS = 8
"""Fewer numbers than this are no signal."""
_MOST_CHANNELS, _FEWEST_ROWS = 16, 50


def guess_layout(
    shape: tuple[int, ...], labels: tuple[int, ...] = (), are_volumes: bool = False
) -> str | None:
    """Channels are a short axis. With three axes, a signal is at least four times as long.

    Four axes are volumes only if the array's name says so, or its labels are masks of that shape.

    >>> [guess_layout(x) for x in [(9, 28, 28), (9, 128, 3), (9, 3, 32, 32), (9, 500)]]
    ['NHW', 'NLC', 'NCHW', 'NL']
    """
    if len(shape) == 5:
        return "NCDHW" if shape[1] < min(shape[2:]) else "NDHWC"
    if len(shape) == 4:
        if are_volumes or (labels == shape and min(shape[1:]) > 4):
            return "NDHW"
        return "NCHW" if shape[1] < min(shape[2:]) and shape[1] <= _MOST_CHANNELS else "NHWC"
    if len(shape) == 3:
        short, long = sorted(shape[1:])
        if short > _MOST_CHANNELS or long < 4 * short or labels == shape:
            return "NHW"
        return "NLC" if shape[2] == short else "NCL"
    return "NL" if len(shape) == 2 else None


def layout_of(
    array: np.ndarray, input: str | None, labels: tuple[int, ...] = (), are_volumes: bool = False
) -> str | None:
    """`guess_layout`, but the `input` or else the values tell signals from measurements."""
    if array.ndim == 2 and array.size and array.dtype.kind in "biuf":
        sample = array[:: len(array) // 200 + 1].astype(np.float64)
        if input == "table" or (not input and are_measurements(sample)):
            return COLUMNS
    return guess_layout(array.shape, labels, are_volumes)


def are_measurements(rows: np.ndarray, are_called_so: bool | None = None) -> bool:
    """Whether `[N, C]` is no signal and no pixels, whose neighbours share a scale and are related.

    Columns that `are_called_so` must follow their neighbours closely, to be anything else. With
    False they are called steps, and only their scales count.
    """
    count, known = rows.shape[1], np.ma.masked_invalid(rows)
    if count < FEWEST_STEPS:
        return True
    sides = [math.isqrt(count // n) for n in (1, 3) if math.isqrt(count // n) ** 2 * n == count]
    are_bytes = (known == known.clip(0, 255).round()).all()
    known = known[:, known.std(0).filled(0) > 0]
    is_square = sides and (sides[0] >= 20 or (are_bytes and sides[0] >= 5 and not are_called_so))
    if known.shape[1] < 3:
        return bool(are_called_so and not is_square)
    means, spreads = known.mean(0), known.std(0)
    narrower, wider = np.sort([spreads[1:], spreads[:-1]], axis=0)
    unlike = np.mean((wider > 4 * narrower) | (np.abs(np.diff(means)) > 4 * wider))
    scores = ((known - means) / spreads).filled(0)
    correlation = np.median((scores[:, 1:] * scores[:, :-1]).mean(0))
    if is_square:  # the pixels of a dark margin are unlike their neighbours too
        return bool(unlike > 0.4 and correlation < 0.3 and len(rows) >= _FEWEST_ROWS)
    if unlike > 0.2 or (are_called_so and correlation < 0.7):
        return True
    return are_called_so is None and len(rows) >= _FEWEST_ROWS and _are_unrelated(scores)


def _are_unrelated(scores: np.ndarray) -> bool:
    """Whether each row's autocorrelation is that of noise. Tones would cancel in their mean."""
    energy = np.square(scores).sum(1) + 1e-9
    lagged = [(scores[:, lag:] * scores[:, :-lag]).sum(1) / energy for lag in (1, 2)]
    return bool(np.square(lagged).mean(1).max() * scores.shape[1] < 1.5)  # noise gives 1


def as_examples(array: np.ndarray, layout: str | None, source: object) -> np.ndarray:
    """`[N, H, W, C]` or `[N, D, H, W, C]`, in its own type. A signal is an image of one row."""
    if layout is None or len(layout) != array.ndim or not array.size:
        raise CapsjaxError(
            f"{source} has inputs of shape {array.shape}, which are not {layout or 'examples'}. "
            f"They must be one of {', '.join(LAYOUTS)}; see --layout."
        )
    if array.dtype.kind not in "biuf":
        raise CapsjaxError(f"The inputs in {source} must be real numbers, not {array.dtype}.")
    array = array.astype(np.float32 if array.dtype == bool else array.dtype.name, copy=False)
    if array.dtype.kind == "f":
        # The first two pass over NaN, as a measurement may be missing.
        ends = (np.fmin, np.fmax) if layout == COLUMNS else (np.minimum, np.maximum)
        within = tuple(range(1, array.ndim))
        extremes = [end.reduce(array, within, initial=0) for end in ends]
        with np.errstate(over="ignore"):
            finite = np.isfinite(np.array(extremes, np.float32))
        if len(bad := np.flatnonzero(~finite.all(0))):
            raise CapsjaxError(f"Example {bad[0]} in {source} holds NaN or an infinite value.")
    axes, order = layout.replace("L", "W"), "NDHWC" if "D" in layout else "NHWC"
    axes += "".join(axis for axis in order if axis not in axes)
    array = array.reshape(array.shape + (1,) * (len(order) - array.ndim))
    return np.ascontiguousarray(array.transpose([axes.index(axis) for axis in order]))


def fitting(
    array: np.ndarray, layout: str | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, str] | None:
    """The batch and the layout, if any, that give examples of `shape`. `layout` is tried first.

    One example needs no axis `N`, and a side of 0 may have any length.
    """
    order = "DHWC"[-len(shape) :]
    layouts = [x for x in (layout, *LAYOUTS) if x and ("D" in x) == ("D" in order)]
    layouts = [x for x in layouts if shape[0] or "W" in x]
    for batch, axes in itertools.product((array, array[None]), layouts):
        if len(axes) == batch.ndim:
            sizes = dict(zip(axes.replace("L", "W"), batch.shape, strict=True))
            if all(n in (0, sizes.get(axis, 1)) for axis, n in zip(order, shape, strict=True)):
                return batch, axes
    return None


def class_labels(
    answers: list[np.ndarray], class_names: list[str], source: object
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Each example's class names, from each split's labels, and all the names if they are known."""
    repeated = [name for name, count in collections.Counter(class_names).items() if count > 1]
    if repeated:
        raise CapsjaxError(f"The class_names of {source} repeat {listed(repeated)}. Rename them.")
    labels, columns = [], list[str]()
    for array in answers:
        own, columns = _labels(array, class_names, source)
        labels += own
    are_numbers = not columns and all(array.dtype.kind in "iuf" for array in answers)
    if class_names:
        labels = _by_name(labels, class_names, source, are_numbers)
    return labels, class_names or columns


def texts(array: np.ndarray, source: object) -> list[str]:
    """Names or whole numbers, as names."""
    if array.dtype.kind == "f":
        if not (np.isnan(array) | (np.isfinite(array) & (array == np.round(array)))).all():
            raise CapsjaxError(f"The labels in {source} must be names or whole numbers.")
        return ["nan" if math.isnan(x) else str(int(x)) for x in array.tolist()]
    values = array.tolist()
    return [
        clean_name(x.decode(errors="replace") if isinstance(x, bytes) else str(x)) for x in values
    ]


def _labels(
    array: np.ndarray, class_names: list[str], source: object
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Each example's class names, and those of the columns if the labels are multi-hot."""
    if array.shape[1:] in ((), (1,)):
        return [(text or BLANK,) for text in texts(array.ravel(), source)], []
    if array.ndim != 2 or not np.isin(array, (0, 1)).all():
        raise CapsjaxError(
            f"{source} has {len(array):,} examples but labels of shape {array.shape}. Give one "
            "label an example, or a row of zeros and ones with a column for each class."
        )
    columns = class_names or [str(index) for index in range(array.shape[1])]
    if len(columns) != array.shape[1]:
        raise CapsjaxError(f"{source} has {len(columns)} class_names for {array.shape[1]} columns.")
    return [tuple(columns[k] for k in np.flatnonzero(row)) for row in array], columns


def _by_name(
    labels: list[tuple[str, ...]], class_names: list[str], source: object, are_numbers: bool
) -> list[tuple[str, ...]]:
    """Numbers index the `class_names`, even if those are numbers too."""
    used = {name for names in labels for name in names}
    used -= {name for name in used if may_be_missing(name)}
    if "-1" not in class_names and len(used) != len(class_names):
        used.discard("-1")
    names = {str(index): name for index, name in enumerate(class_names)}
    if used <= set(class_names) and not (are_numbers and used <= names.keys()):
        return labels
    if not used <= names.keys():  # from another start, only a whole set of labels tells the order
        if len(used) != len(class_names) or not all(re.fullmatch(r"-?\d+", x) for x in used):
            raise CapsjaxError(f"The class_names of {source} do not fit its labels {listed(used)}.")
        names = dict(zip(sorted(used, key=int), class_names, strict=True))
    return [tuple(names.get(label, label) for label in each) for each in labels]
