"""Plots of arrays. Each returns a Matplotlib figure, and none touches pyplot's global state."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import cm, colormaps, colors
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from capsjax.inputs import INPUTS, ImageInput, Input, input_for
from capsjax.storage.logs import Record
from capsjax.tables import printable

_NO_CURVES = ("step", "learning_rate", "weight", "gradient_norm")
_MOST_CURVES = 3
_MOST_LABELLED_CLASSES = 25


def panels(count: int, columns: int = 3, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """A figure with `count` plain axes, in rows of at most `columns`."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((max(4.0 * columns, 5.5), height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    return figure, axes


def plain(text: str, width: int = 18) -> str:
    """A user's name for something, shortened, with nothing that Matplotlib takes for maths."""
    text = printable(text)
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def file_label(files: Sequence[str], index: int, width: int = 16) -> str:
    """A line more for the title of a picture: the end of its file's name, if that is known."""
    if not files:
        return ""
    name = printable(files[index].rpartition("/")[2])
    return "\n" + plain(name if len(name) <= width else "…" + name[1 - width :], width)


def image_grid(
    images: Any,
    row_labels: Sequence[str] = (),
    column_labels: Sequence[str] = (),
    titles: Sequence[Sequence[str]] = (),
    cell: float = 0.8,
    input: Input | None = None,
) -> Figure:
    """Rows of images `[H, W, C]` valued 0 to 1. A row may be shorter than the others.

    `input` draws them. By default it is the one that suits their shape.
    """
    rows, columns = len(images), max(map(len, images))
    aspect = _painter(input, images[0][0]).aspect(np.shape(images[0][0]))
    title_lines = max((text.count("\n") + 1 for row in titles for text in row), default=0)
    left = 0.1 + 0.075 * max((len(x) for text in row_labels for x in text.split("\n")), default=0)
    top = 0.05 + 0.18 * max((text.count("\n") + 1 for text in column_labels), default=0)
    pitch_x, pitch_y = cell * aspect + 0.05, cell + 0.05 + 0.16 * title_lines
    size = (left + columns * pitch_x, top + rows * pitch_y)
    figure = Figure(size)
    sheet = figure.add_axes((0, 0, 1, 1))
    sheet.set_axis_off()

    def write(x: float, y: float, text: str, **style: Any) -> None:
        figure.text(x / size[0], y / size[1], text, **style)

    for row, row_images in enumerate(images):
        y = (rows - 1 - row) * pitch_y + 0.05
        if row_labels:
            at = left - 0.06 * cell, y + cell / 2
            write(*at, row_labels[row], fontsize=9, ha="right", va="center")
        for column, image in enumerate(row_images):
            x, width = left + column * pitch_x, cell * aspect
            box = np.divide((x, y, width, cell), 2 * size)
            _draw_in(sheet, box, _painter(input, image), np.asarray(image), aspect)
            heading = [column_labels[column]] if column_labels and not row else []
            if heading := heading + ([titles[row][column]] if titles else []):
                write(x + width / 2, y + cell + 0.04, "\n".join(heading), fontsize=8, ha="center")
    sheet.set(xlim=(0, 1), ylim=(0, 1), aspect="auto")
    return figure


def _draw_in(sheet: Axes, box: np.ndarray, painter: Any, image: np.ndarray, aspect: float) -> None:
    """Axes are slow to make, so plain pictures all share the `sheet`, which covers the figure."""
    x, y, width, height = box
    if ImageInput in (painter, type(painter)):
        painter.draw(sheet, image)
        wider = painter.aspect(image.shape) / aspect  # than its box, in whose middle it goes
        dx, dy = width * max(1 - wider, 0) / 2, height * max(1 - 1 / wider, 0) / 2
        sheet.images[-1].set_extent((x + dx, x + width - dx, y + dy, y + height - dy))
    else:
        axes = sheet.figure.add_axes((x, y, width, height))
        axes.set_axis_off()
        painter.draw(axes, image)


def _painter(input: Input | None, image: Any) -> Any:
    return input or INPUTS[input_for(np.shape(image))]


def learning_curves(runs: Mapping[str, Sequence[Record]]) -> Figure:
    """Each run's training curves as lines, and its validation results as dots."""
    logged = sorted({name for lines in runs.values() for line in lines for name in line})
    metrics = [x for x in logged if x not in _NO_CURVES and not re.search("loss$|^validation_", x)]
    names = [*(["loss"] if "loss" in logged else []), *metrics][:_MOST_CURVES]
    figure, all_axes = panels(max(len(names), 1))
    for axes, name in zip(all_axes, names, strict=False):
        for index, (run, records) in enumerate(runs.items()):
            for key, style, label in [(name, "-", run), (f"validation_{name}", "o", "validation")]:
                points = np.array([(x["step"], x[key]) for x in records if key in x]).reshape(-1, 2)
                if len(points):
                    points = _thinned(points) if style == "-" else points
                    label = plain(label, 30) if style == "-" or len(runs) == 1 else ""
                    style = style if len(points) > 1 else "o"
                    colour = f"C{index}" if len(runs) > 1 or key == name else "C1"
                    axes.plot(*points.T, style, color=colour, markersize=4, label=label)
        axes.set(xlabel="step", ylabel=name)
        if name in ("loss", "mse"):
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if names:
        all_axes[-1].legend(frameon=False, fontsize=8)
    return figure


def _thinned(points: np.ndarray, most: int = 300) -> np.ndarray:
    return np.array([part.mean(0) for part in np.array_split(points, min(most, len(points)))])


def confusion(matrix: np.ndarray, class_names: Sequence[str]) -> Figure:
    """The counts. Right answers have a scale of their own, so as not to outshine the mistakes."""
    figure = Figure((5.6, 5.2), layout="constrained")
    axes = figure.add_subplot()
    mistakes = np.ma.masked_where(np.eye(len(matrix), dtype=bool), matrix)
    darkest = max(mistakes.max(), 1)
    shading = axes.imshow(mistakes, cmap="Reds", vmin=0, vmax=darkest)
    right = np.ma.masked_where(~mistakes.mask, matrix)
    blues = axes.imshow(right, cmap="Blues", vmin=0, vmax=max(right.max(), 1))
    axes.set(xlabel="predicted", ylabel="true")
    if len(matrix) > _MOST_LABELLED_CLASSES:
        figure.colorbar(shading, shrink=0.7, label="mistakes")
        figure.colorbar(blues, shrink=0.7, label="right answers", location="top")
        return figure
    names = [plain(name) for name in class_names]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 2 else {}
    axes.set_xticks(range(len(names)), names, fontsize=8, **slant)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    for row, column in np.argwhere(matrix):
        count = matrix[row, column]
        colour = "white" if count > 0.6 * (right.max() if row == column else darkest) else "black"
        axes.text(column, row, count, ha="center", va="center", fontsize=7, color=colour)
    return figure


def coupling_maps(
    images: np.ndarray,
    maps: np.ndarray,
    row_labels: Sequence[str],
    class_names: Sequence[str],
    classes: int,
) -> Figure:
    """Images beside their maps `[N, J, rows, columns]`, coloured by ratio to 1/`classes`."""
    ratios = np.log2(np.maximum(maps * classes, 1e-6))
    extent = max(np.abs(ratios).max(), 1e-3)
    scale, palette = colors.Normalize(-extent, extent), colormaps["RdBu_r"]
    rows = [
        [image, *palette(scale(row))[..., :3]] for image, row in zip(images, ratios, strict=True)
    ]
    headings = ["input", *(plain(name, 10) for name in class_names)]
    figure = image_grid(rows, [plain(label) for label in row_labels], headings, cell=0.62)
    bar = figure.add_axes((1.02, 0.2, 0.015, 0.6))
    ticks = np.array([-extent, 0, extent])
    figure.colorbar(
        cm.ScalarMappable(scale, palette), bar, ticks=ticks, label="coupling over an equal share"
    )
    bar.set_yticklabels([f"{ratio:.2f}×" for ratio in 2**ticks], fontsize=8)
    return figure


def lines(
    plots: Mapping[str, tuple[Sequence[float], Mapping[str, Any]]],
    ylabel: str | Sequence[str],
) -> Figure:
    """A panel for each `{x label: (x values, {legend entry: y values})}`."""
    figure, all_axes = panels(len(plots))
    ylabels = [ylabel] * len(plots) if isinstance(ylabel, str) else ylabel
    for axes, label, (xlabel, (xs, series)) in zip(all_axes, ylabels, plots.items(), strict=True):
        for name, ys in series.items():
            axes.plot(xs, ys, "o-", markersize=4, label=plain(name, 40))
        axes.set(xlabel=xlabel, ylabel=label, ylim=(0, None))
        if all(float(x).is_integer() for x in xs):
            axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 3, 5, 10]))
    if any(name for _, series in plots.values() for name in series):
        all_axes[0].legend(frameon=False, fontsize=8)
    return figure


def bars(plots: Mapping[str, Mapping[str, float]]) -> Figure:
    """A panel for each `{measure: {name: value}}`."""
    figure, all_axes = panels(len(plots), 2, height=2.4)
    for axes, (measure, values) in zip(all_axes, plots.items(), strict=True):
        drawn = axes.barh([plain(name, 32) for name in values], list(values.values()))
        axes.bar_label(drawn, fmt="{:.3g}", padding=3, fontsize=8)
        axes.set(xlabel=measure.replace("_", " "), xmargin=0.12)
        axes.invert_yaxis()
    return figure
