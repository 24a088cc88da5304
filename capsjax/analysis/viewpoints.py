"""What a model of upright digits makes of others: their angles, scenes, scrambles and strangers."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from capsjax.data.generated import viewpoints
from capsjax.data.generated.viewpoints import Scene
from capsjax.inference import Run
from capsjax.inference.objects import Found

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NEAR = 4
"""The pixels within which an object's centre counts as found."""


def angle_error(run: Run, upright: np.ndarray) -> float:
    """The median, in degrees, of the change in each one's angle less the turn that it was given."""
    angles = viewpoints.angles_for(len(upright))
    before, after = (run.predictions(x) for x in (upright, viewpoints.turned_by(upright, angles)))
    return float(np.median(np.abs((after["angles"] - before["angles"] - angles + 180) % 360 - 180)))


def separation(usual: np.ndarray, others: np.ndarray) -> float:
    """The area under the ROC curve: how often a usual value is above one of the others.

    >>> separation(np.array([2, 3]), np.array([1, 2]))
    0.875
    """
    return float(np.sign(np.subtract.outer(usual, others)).mean() / 2 + 0.5)


def is_solved(scene: Scene, found: Sequence[Found]) -> bool:
    """Whether these are the scene's objects and no more, each with its class and in its place."""
    return len(found) == len(scene.labels) and any(
        all(
            int(x.name) == label and np.hypot(x.x - centre[0], x.y - centre[1]) <= NEAR
            for x, label, centre in zip(order, scene.labels, scene.centres, strict=True)
        )
        for order in itertools.permutations(found)
    )


def share_of_scenes(run: Run, scenes: Sequence[Scene]) -> float:
    """Those that are solved. A model that cannot search is given a crop at each true position."""
    if hasattr(run.model, "objects"):
        found = run.objects(np.stack([scene.image for scene in scenes]), most=4)
        return float(np.mean(list(map(is_solved, scenes, found))))
    side = run.input.scale.image_shape[0]

    def is_named(scene: Scene) -> bool:
        wide = np.pad(scene.image, [(side, side), (side, side), (0, 0)])
        corners = np.round(scene.centres + (side + 1) / 2).astype(int)
        crops = np.stack([wide[y : y + side, x : x + side] for x, y in corners])
        return (run.predictions(crops)["scores"].argmax(-1) == scene.labels).all()

    return float(np.mean(list(map(is_named, scenes))))


def turning(run: Run, digits: np.ndarray, steps: int = 8) -> "Figure":
    """A row for each digit as it turns, under its capsule's frame, and one for what that draws."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    rows, side = len(digits) * (1 + run.has_decoder), digits.shape[1]
    figure = Figure((1.15 * steps, 1.3 * rows), layout="constrained")
    grid = iter(figure.subplots(rows, steps, squeeze=False))
    for digit in digits:
        images = viewpoints.turned_by(np.stack([digit] * steps), np.arange(steps) * 360 / steps)
        found = run.predict(images)
        assert found.angles is not None and found.positions is not None and found.sizes is not None
        for k, axes in enumerate(next(grid)):
            (x, y), angle, half = found.positions[k], found.angles[k], 0.36 * side * found.sizes[k]
            axes.imshow(images[k, ..., 0], cmap="gray", interpolation="bicubic")
            box = {"angle": -angle, "rotation_point": "center", "fill": False, "color": "C1"}
            axes.add_patch(Rectangle((x - half, y - half), 2 * half, 2 * half, **box))
            up = -half * np.array([np.sin(np.radians(angle)), np.cos(np.radians(angle))])
            axes.arrow(x, y, *up, color="C1", width=0.3, head_width=2, length_includes_head=True)
            axes.set_title(f"{found.names[k]} at {round(angle) % 360}°", fontsize=9, pad=3)
        if run.has_decoder:
            for axes, drawn in zip(next(grid), run.draw(found.poses, found.labels), strict=True):
                axes.imshow(drawn[..., 0], cmap="gray", vmin=0, vmax=1, interpolation="bicubic")
    for index, axes in enumerate(figure.axes):
        axes.set(xticks=[], yticks=[], xlim=(-0.5, side - 0.5), ylim=(side - 0.5, -0.5))
        if not index % steps:
            axes.set_ylabel("redrawn" if run.has_decoder and index // steps % 2 else "input")
    return figure
