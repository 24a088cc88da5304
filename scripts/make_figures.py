"""Draws the manual's pictures, from the pretrained model and the library's own routing.

python -m scripts.make_figures
"""

import pathlib

import numpy as np
from matplotlib.figure import Figure

from capsjax.analysis import boats, plots, probes
from capsjax.analysis.gallery import png
from capsjax.data import DataConfig, load_dataset
from capsjax.inference import Run, load_pretrained
from capsjax.routing import trace_dynamic_routing
from experiments.boats import figure_of

FOLDER = pathlib.Path(__file__).parents[1] / "docs/figures"
BLUE, GREY = "#1f77b4", "#aaaaaa"


def network(run: Run, image: np.ndarray) -> Figure:
    """One image's values in each layer."""
    inputs = probes.as_seen(run, image[None])
    features = run.model.apply(run.variables, inputs, method=lambda net, x: net.conv(x))
    maps = np.maximum(np.moveaxis(np.asarray(features)[0], -1, 0), 0)
    inside = probes.look_inside(run, image[None])
    primary = np.moveaxis(inside.input_lengths.reshape(inside.grid), -1, 0)
    prediction = run.predict(image[None])

    figure, axes = plots.panels(5, columns=5, height=2.7)
    figure.set_figwidth(11)
    pictures = {
        0: (inputs[0, ..., 0], "gray"),
        1: (_tiled(maps[np.argsort(-maps.sum((1, 2)))[:9]]), "gray"),
        2: (_tiled(primary), "Blues"),
        4: (probes.reconstructions(run, image[None])[0, ..., 0], "gray"),
    }
    for index, (picture, palette) in pictures.items():
        axes[index].imshow(picture, palette)
        axes[index].set_axis_off()
    colours = [BLUE if digit == prediction.labels[0] else GREY for digit in range(10)]
    axes[3].barh(run.class_names, prediction.scores[0], color=colours)
    axes[3].set(xlim=(0, 1), ylim=(9.6, -0.6), box_aspect=1)
    rows, columns, types = inside.grid
    titles = (
        "Image\n",
        f"→ Convolution\n9 of {len(maps)} maps",
        f"→ Primary capsules\nlengths of {types} kinds, {rows}×{columns}",
        "→ Routing → Class capsules\nlengths",
        "→ Decoder\nfrom the longest capsule",
    )
    for each, title in zip(axes, titles, strict=True):
        each.set_title(title, fontsize=10)
    return figure


def _tiled(maps: np.ndarray) -> np.ndarray:
    """Up to nine maps in three rows, with gaps between them."""
    padded = np.pad(maps, ((0, 9 - len(maps)), (0, 1), (0, 1)), constant_values=np.nan)
    return np.block([list(row) for row in np.split(padded, 3)])[:-1, :-1]


def agreement() -> Figure:
    """The example in `docs/capsules.md`: votes as arrows, as wide as their couplings."""
    angles = np.radians([[20, 90], [35, 200], [45, 330], [55, 140], [70, 20], [230, 255]])
    votes = 0.8 * np.stack([np.cos(angles), np.sin(angles)], -1)
    trace = trace_dynamic_routing(votes, iterations=3)
    figure = Figure((8, 5.2), layout="constrained")
    for (whole, step), axes in np.ndenumerate(figure.subplots(2, 3)):
        arrow = {"length_includes_head": True, "linewidth": 0}
        for part, vote in enumerate(votes[:, whole]):
            width = 0.07 * float(trace.couplings[step, part, whole])
            axes.arrow(0, 0, *vote, width=width, head_width=width + 0.05, color=GREY, **arrow)
            axes.text(*1.13 * vote, str(part + 1), ha="center", va="center", fontsize=9)
        pose = np.asarray(trace.poses[step, whole])
        axes.arrow(0, 0, *pose, width=0.03, head_length=0.08, color=BLUE, **arrow)
        axes.text(0.95, -0.95, f"length {np.hypot(*pose):.2f}", ha="right", color=BLUE)
        axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal", xticks=[], yticks=[])
        axes.set_title("" if whole else f"iteration {step + 1}", fontsize=10)
        axes.set_ylabel("" if step else f"whole {whole + 1}")
    return figure


def reconstructions(run: Run, images: np.ndarray) -> Figure:
    """Each image above the decoder's drawing of it."""
    rows = [probes.as_seen(run, images), probes.reconstructions(run, images)]
    return plots.image_grid(rows, ["input", "redrawn"], cell=0.55)


def perturbations(run: Run, image: np.ndarray, count: int = 6) -> Figure:
    """The dimensions that change the drawing most."""
    grid = probes.perturbations(run, image)
    changes = np.abs(grid[:, 0] - grid[:, -1]).sum((1, 2, 3))
    shown = np.sort(np.argsort(-changes)[:count])
    offsets = [f"{offset:+.2f}" for offset in probes.PERTURBATIONS.round(2) + 0]
    return plots.image_grid(grid[shown], [f"dim {index}" for index in shown], offsets, cell=0.5)


def main() -> None:
    run = load_pretrained("mnist")
    images = load_dataset(DataConfig(dataset="mnist_sample")).test.batch(np.arange(10))["image"]
    figures = {
        "network": network(run, images[2]),
        "agreement": agreement(),
        "boats": figure_of(boats.AMBIGUOUS, boats.route(boats.AMBIGUOUS, 12)),
        "reconstructions": reconstructions(run, images),
        "perturbations": perturbations(run, images[6]),
    }
    for name, figure in figures.items():
        (FOLDER / f"{name}.png").write_bytes(png(figure))


if __name__ == "__main__":
    main()
